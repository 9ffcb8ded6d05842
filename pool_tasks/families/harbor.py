"""Harbor's tasks, such as Terminal-Bench 2, in the rows that `folders.py` makes of them."""

import re
import tomllib
from shlex import quote
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pool_protocol.fields import Size, Variables, complaints
from pool_protocol.network import NONE, PUBLIC
from pool_protocol.task import BUILT, IMAGES_FOLDER, SOLUTION, Build, Environment, Task
from pool_protocol.verifiers.reward_file import RewardFile
from pool_tasks import fields
from pool_tasks.row import TaskRow

NAME = "harbor"
_LOGS = "/logs/verifier"
_ASKS_FOR = {
    "steps": "several steps",
    "artifacts": "files to be collected",
    "verifier.environment": "a separate container for the verifier",
    "verifier.collect": "commands that collect files for the verifier",
    "environment.gpus": "a GPU",
    "environment.tpu": "a TPU",
    "environment.mcp_servers": "MCP servers",
    "environment.skills_dir": "skills",
    "environment.healthcheck": "a health check",
}
_FROM_THE_HOST = re.compile(r"\$\{[^}:]+(?::-(.*))?\}", re.DOTALL)
_ENTRYPOINT = re.compile(r"^[ \t]*ENTRYPOINT[ \t]+(?!\[\s*\])", re.MULTILINE | re.IGNORECASE)
# The last lines of nearly every script of Terminal-Bench.
_BY_PYTEST = re.compile(
    r"^(?!.*-qq)[^#\n]*\bpytest [^\n|>&;]*?(/tests/[\w./-]+\.py|(?<= )test\w+\.py)[^\n|>&;]*\n"
    rf"\s*if \[ \$\? -eq 0 \]; then\s+echo 1 > {_LOGS}/reward.txt\s+"
    rf"else\s+echo 0 > {_LOGS}/reward.txt\s+fi\s*\Z",
    re.MULTILINE,
)
_DOWNLOADS = re.compile(
    r"^[^#\n]*\b(?:(?:curl|wget) .*https?://(?!localhost|127\.)|uvx|uv (?:run|sync|add)|git clone"
    r"|(?:apt|apt-get|pip3?|npm) .*install)",
    re.MULTILINE,
)


class _Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    timeout_sec: float | None = None
    user: str | None = None
    env: Variables = {}
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[str] = []
    environment_mode: str | None = None

    @property
    def variables(self) -> dict[str, str]:
        """Harbor fills in `${NAME}` from the host. A pool keeps its own variables to itself."""
        found = dict(self.env)
        for name, value in self.env.items():
            if template := _FROM_THE_HOST.fullmatch(value):
                if template[1] is None:
                    raise ValueError(f"its variable {name} takes its value from the host: {value}")
                found[name] = template[1]
        return found

    @property
    def exports(self) -> str:
        return "".join(f"export {name}={quote(value)}\n" for name, value in self.variables.items())


class _Container(_Section):
    docker_image: str | None = None
    build_timeout_sec: float = 600
    os: Literal["linux"] = "linux"
    workdir: str = IMAGES_FOLDER
    cpus: float | None = None
    memory: Size | None = None
    memory_mb: int | None = None
    storage: Size | None = None
    storage_mb: int | None = None
    allow_internet: bool = True


class _Config(BaseModel):
    environment: _Container = Field(default_factory=_Container)
    agent: _Section = Field(default_factory=_Section)
    verifier: _Section = Field(default_factory=_Section)
    solution: _Section = Field(default_factory=_Section)

    def network(self, phase: _Section) -> tuple[str, list[str]]:
        source = phase if phase.network_mode else self.environment
        mode = source.network_mode or (PUBLIC if self.environment.allow_internet else NONE)
        return PUBLIC if mode == PUBLIC else NONE, source.allowed_hosts * (mode == "allowlist")


def recognises(row: TaskRow) -> bool:
    return row.has("task_toml")


def read(row: TaskRow) -> Task:
    if not recognises(row):  # Only its dataset's name has the word.
        return row.task()
    try:
        return _task(row)
    except ValueError as problem:
        said = complaints(problem) if isinstance(problem, ValidationError) else ""
        return Task(
            instance_id=row.instance_id,
            environment=Environment(image=f"{BUILT}none"),
            verifier=RewardFile(reward_file=_LOGS),
            obstacle=f"task.toml: {said}" if said else str(problem),
        )


def _task(row: TaskRow) -> Task:
    toml = tomllib.loads(row.word("task_toml"))
    config = _Config.model_validate(toml)
    _refuse_what_is_not_done(toml, config, row)
    script = row.word("test_sh")
    is_online = config.network(config.verifier) != (NONE, [])
    verifier = RewardFile(
        eval_script=f"{config.verifier.exports}/tests/test.sh\n",
        folders={"/tests": row.word("tests_tar"), _LOGS: ""},
        reward_file=f"{_LOGS}/reward.txt",
        reward_json=f"{_LOGS}/reward.json",
        pytest_file=_pytest_file(script),
        calls_the_agent=bool(re.search(r"localhost|127\.0\.0\.1|0\.0\.0\.0", script)),
        downloads=is_online and bool(_DOWNLOADS.search(script)),
        timeout=config.verifier.timeout_sec or 600,
        user=config.verifier.user,
        login=False,
    )
    gold = ""
    if solution := row.word("solution_tar"):
        gold = (
            f"base64 -d <<'END' | tar -xzf - -C {SOLUTION}\n{solution}\nEND\n"
            f"export DEBIAN_FRONTEND=noninteractive\n{config.solution.exports}{SOLUTION}/solve.sh\n"
        )
    return Task(
        instance_id=row.instance_id,
        problem_statement=fields.text(row.fields, "problem_statement"),
        patch=gold,
        environment=_environment(config, row),
        verifier=verifier,
    )


def _pytest_file(script: str) -> str | None:
    if not (found := _BY_PYTEST.search(script)):
        return None
    if found[1].startswith("/"):
        return found[1]
    folders = re.findall(r"\bcd +(\S+)", script)
    return f"/tests/{found[1]}" if folders[-1:] == ["/tests"] else None


def _environment(config: _Config, row: TaskRow) -> Environment:
    asked = config.environment
    build = Build(context=row.word("environment_tar"), timeout=asked.build_timeout_sec)
    network, allow = config.network(config.agent)
    grading_network, grading_allow = config.network(config.verifier)
    if grading_allow and grading_allow != allow:
        raise ValueError("it asks for an allow list for the verifier that is not the agent's")
    return Environment.model_validate(
        {
            "image": asked.docker_image or build.image,
            "build": None if asked.docker_image else build,
            "cwd": asked.workdir,
            "env": asked.variables or None,
            "user": config.agent.user,
            "time_limit": config.agent.timeout_sec,
            "memory": asked.memory_mb << 20 if asked.memory_mb else asked.memory,
            "cpus": asked.cpus,
            "disk": asked.storage_mb << 20 if asked.storage_mb else asked.storage,
            "network": network,
            "allow": allow or None,
            "grading_network": None if grading_allow else grading_network,
            "hide_future": False if row.word("history") else None,
        }
    )


def _refuse_what_is_not_done(toml: dict[str, Any], config: _Config, row: TaskRow) -> None:
    for key, what in _ASKS_FOR.items():
        section, _, name = key.rpartition(".")
        if (toml.get(section, {}) if section else toml).get(name):
            raise ValueError(f"it asks for {what} ({key}), which swe-pool does not provide")
    if config.verifier.environment_mode not in (None, "shared"):
        raise ValueError(f"it asks for {_ASKS_FOR['verifier.environment']} (environment_mode)")
    if obstacle := row.word("obstacle"):
        raise ValueError(obstacle)
    if not row.word("tests_tar"):
        raise ValueError("it has no tests_tar")
    if not (config.environment.docker_image or row.word("environment_tar")):
        raise ValueError("it has neither a docker_image nor an environment_tar")
    if _ENTRYPOINT.search(row.word("dockerfile")):
        raise ValueError("its Dockerfile has an ENTRYPOINT, which a lease does not run")
