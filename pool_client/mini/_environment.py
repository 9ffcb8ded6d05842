"""An environment for mini-swe-agent whose container is a lease."""

import os
import platform
import shlex
from typing import Any, Self

from pydantic import BaseModel

from pool_client import BadRequest, ExecResult, PoolError, SyncPool
from pool_protocol.fields import Variables
from pool_protocol.wire import AllocateRequest

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_BASH = (["bash", "-c"], ["bash", "-lc"])


class PoolEnvironmentConfig(BaseModel):
    """The Docker environment's keys, and a lease's. It is saved in trajectories."""

    image: str
    cwd: str = "/"
    env: Variables = {}
    forward_env: list[str] = []
    """Names of this process's variables to pass on. `env` wins over them."""
    timeout: int | float = 30
    interpreter: list[str] = ["bash", "-lc"]
    """It is given the command as its last argument."""

    instance_id: str | None = None
    network: str | None = None
    allow: list[str] | None = None
    memory: int | str | None = None
    cpus: float | None = None
    disk: int | str | None = None
    setup: str | None = None
    hide_future: bool | None = None
    run: str | None = None
    group: str | None = None
    labels: dict[str, str | int | float] | None = None
    ttl: float | None = None
    wait: float | None = None


class PoolEnvironment:
    """The lease ends with `cleanup`, a `with` block, this object or the process.

    `url` and `token` default to SWE_ENV_SERVER_URL and SWE_POOL_TOKEN, and stay out of `config`.
    """

    def __init__(self, *, url: str | None = None, token: str | None = None, **config: Any) -> None:
        if not config.get("image"):
            raise BadRequest(
                "environment.image is not set. mini-swe-agent's batch runner gives no image to "
                "this class: start it as `swe-pool mini`"
            )
        self.config = PoolEnvironmentConfig(**config)
        self.fault: PoolError | None = None
        """Why the pool could not run a command. The episode then says nothing of the agent."""
        options = self.config.model_dump(
            include=set(AllocateRequest.model_fields) - {"env", "image"}
        )
        if self.config.cwd == "/":
            del options["cwd"]
        self._box = SyncPool(url, token).open(self.config.image, **options)
        self.lease_id = self._box.lease_id
        try:
            self._make_cwd()
        except BaseException:
            self.cleanup()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def execute(
        self, action: dict[str, Any], cwd: str = "", *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Raises `Submitted` when the agent is done, and `PoolError` when the pool fails."""
        config, command = self.config, action.get("command", "")
        if config.interpreter not in _BASH:
            command = shlex.join([*config.interpreter, command])
        forwarded = {name: os.environ[name] for name in config.forward_env if name in os.environ}
        timeout = timeout or config.timeout
        try:
            result = self._box.exec(
                command,
                cwd=cwd or config.cwd,
                timeout=timeout,
                env=forwarded | config.env,
                streams="separate",
            )
        except BadRequest as error:  # The agent's doing: a NUL in its command, its folder removed.
            return _failure("", type(error).__name__, str(error))
        except PoolError as error:
            self.fault = error
            raise
        if result.timed_out:
            return _failure(result.output, "TimeoutExpired", f"timed out after {timeout:g} seconds")
        return _submit_or_report(result)

    def get_template_vars(self, **variables: Any) -> dict[str, Any]:
        return self.config.model_dump() | platform.uname()._asdict() | variables

    def serialize(self) -> dict[str, Any]:
        kind = type(self)
        module = __package__ if kind.__module__ == __name__ else kind.__module__
        config = {
            "environment": self.config.model_dump(mode="json"),
            "environment_type": f"{module}.{kind.__name__}",
        }
        return {"info": {"config": config, "lease_id": self.lease_id}}

    def cleanup(self) -> None:
        self._box.close()

    def _make_cwd(self) -> None:
        """As `docker run -w` does. Without it every command would fail, as if by the agent."""
        made = self._box.exec(["mkdir", "-p", "--", self.config.cwd], cwd="/")
        if made.returncode:
            raise BadRequest(f"environment.cwd: {made.output.strip()}")


def _submit_or_report(result: ExecResult) -> dict[str, Any]:
    # From stdout alone, so that a warning can neither hide a submission nor land in its patch.
    first, _, submission = (result.stdout or "").lstrip().partition("\n")
    if result.returncode or first.strip() != SUBMIT:
        return {"output": result.output, "returncode": result.returncode, "exception_info": ""}
    if result.truncated:
        return _failure("", "TooLarge", "the submission is too large, and was not accepted")
    from minisweagent.exceptions import Submitted  # Importing that package prints a greeting.

    extra = {"exit_status": "Submitted", "submission": submission}
    raise Submitted({"role": "exit", "content": submission, "extra": extra})


def _failure(output: str, kind: str, message: str) -> dict[str, Any]:
    return {
        "output": output,
        "returncode": -1,
        "exception_info": f"The command failed: {message}",
        "extra": {"exception_type": kind, "exception": message},
    }
