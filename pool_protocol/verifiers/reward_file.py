"""A verifier of the container's state, whose script writes the reward to a file."""

import json
import math
import mmap
import re
import secrets
from pathlib import Path
from shlex import quote
from typing import Literal, Self

from pool_protocol.fields import Packed, PathName
from pool_protocol.verifiers.base import Outcome, Run, Score, Verifier

_PYTEST_BEGAN = b"test session starts"
_SUMMARY = re.compile(rb"\d (?:passed|failed|errors?|skipped)\b[^\n]{0,200} in \d[\d.]{0,9}s")
_FAILURES = re.compile(rb"\d (?:failed|errors?)\b")
_NOT_RUN = re.compile(rb"\d (?:skipped|deselected)\b")
# What curl, wget, apt, uv, pip, git and npm say as they give up.
_DOWNLOAD_FAILED = re.compile(
    rb"^(?:curl: \((?:5|6|60)\)|curl: \((?:7|28)\) .*connect to (?!localhost|127\.|0\.0\.0\.0|::1)"
    rb"|wget: unable to resolve|E: (?:Failed to fetch|Unable to fetch|Unable to locate package)"
    rb"|(?:error:|  cause:|  \xc3\x97) (?:Failed to (?:fetch|download)|Request failed after)"
    rb"|ERROR: .*(?:from versions: none|HTTP error 5|ConnectionPool\()"
    rb"|fatal: unable to access 'https:|npm (?:ERR!|error) network).*",
    re.MULTILINE,
)
_NAMES_NO_HOST = re.compile(rb"curl: \((?:18|22|28|35|52|56)\).*|ERROR (?:429|5\d\d): .*")


class RewardFile(Verifier):
    """A reward of 1 or more resolves the task. The script's status plays no part."""

    takes = "state"
    kind: Literal["reward_file"] = "reward_file"
    reward_file: PathName
    reward_json: PathName | None = None
    """Counts first, if the script writes it."""
    folders: dict[PathName, Packed] = {}
    """Each is emptied, and filled from its archive, before the script runs."""
    pytest_file: PathName | None = None
    """Set where the reward is 1 if, and only if, pytest passes this file."""
    downloads: bool = False
    """Whether the script fetches what it needs, so that a failure may be the network's."""
    calls_the_agent: bool = False
    """Whether it also calls a service of the agent's, whose failure looks like a download's."""

    @property
    def result_paths(self) -> tuple[str, ...]:
        return (self.reward_json, self.reward_file) if self.reward_json else (self.reward_file,)

    def canary(self) -> Self:
        """A verifier that no work can satisfy. It lingers, so that a rewriter has its chance."""
        script = f"echo 0 >{quote(self.reward_file)}"
        if self.pytest_file:
            failing = f"def test_{secrets.token_hex(4)}():\n    assert False\n"
            script = f"echo {quote(failing)} >{quote(self.pytest_file)}\n{self.eval_script}"
        return self.model_copy(update={"eval_script": f"{script}\nsleep 0.5", "official": True})

    def score(self, run: Run) -> Score:
        score = super().score(run)
        if self.official or not self.downloads or score.reward >= 1:
            return score
        began, summary = _what_pytest_said(run.log)
        why = _failed_download(run.log, self.calls_the_agent)
        if self.pytest_file and not (began or summary):
            why = why or "the script never started pytest"
        if not why:
            return score
        failed = {"outcome": Outcome.NO_RESULTS, "error": f"a download failed ({why})"}
        return score.model_copy(update=failed | {"reward": 0.0, "undownloaded": True})

    def judge(self, run: Run, test_status: int | None) -> Score:
        path = next(filter(run.results.__contains__, self.result_paths), self.reward_file)
        reward = _number(run.results.get(path, ""), as_json=path == self.reward_json)
        if reward is None:
            return Score(outcome=Outcome.NO_RESULTS, error=f"the script wrote no number to {path}")
        if self.pytest_file and not self.official:
            began, summary = _what_pytest_said(run.log)
            if reward > 0 and (b" passed" not in summary or _FAILURES.search(summary)):
                error = f"the reward is {reward:g}, but pytest did not say that the tests passed"
                return Score(outcome=Outcome.TAMPERED, error=error)
            if reward > 0 and _NOT_RUN.search(summary):
                error = f"the reward is {reward:g}, but pytest did not run every test"
                return Score(outcome=Outcome.TESTS_FAILED, error=error)
            if not (began or summary):
                return Score(outcome=Outcome.NO_RESULTS, error="the script never started pytest")
        return Score(outcome=Score.of(reward >= 1).outcome, reward=reward)


def _number(text: str, as_json: bool) -> float | None:
    """In a JSON object it is the one named `reward`, or the only one."""
    try:
        value = json.loads(text) if as_json else float(text)
        if isinstance(value, dict):
            (value,) = [value["reward"]] if "reward" in value else value.values()
        return float(value) if math.isfinite(value) else None
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None


def _failed_download(log: Path, calls_the_agent: bool) -> str:
    """The line that says so. What the tests print once pytest has begun is about the work."""
    with log.open("rb") as file:
        before = file.read(8 << 20).partition(_PYTEST_BEGAN)[0]
    lines = b"\n".join(line[:300] for line in before.splitlines())
    found = _DOWNLOAD_FAILED.search(lines)
    if not (found or calls_the_agent):
        found = _NAMES_NO_HOST.search(lines)
    return found[0].decode(errors="replace").strip() if found else ""


def _what_pytest_said(log: Path) -> tuple[bool, bytes]:
    """Whether it began, and its last summary."""
    if log.stat().st_size == 0:
        return False, b""
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        summaries = _SUMMARY.findall(text, max(0, len(text) - (8 << 20)))
        return text.find(_PYTEST_BEGAN) >= 0, summaries[-1] if summaries else b""
