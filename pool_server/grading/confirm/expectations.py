"""What the verifier and its script say about the tests, before any is run again."""

import re
from collections import defaultdict

from pool_protocol.verifiers import AnyVerifier, Verifier
from pool_protocol.verifiers.script import patched_paths
from pool_server.grading.confirm.findings import Targets
from pool_server.grading.script_calls import PYTHON_RUNNER, ScriptCalls

_TEST_FUNCTION = re.compile(r"(?:async +)?def +(test\w*)")
_BUILD_INPUT = re.compile(
    r"(?:.*/)?(?:setup\.(?:py|cfg)|pyproject\.toml|requirements[^/]*\.txt)"
    r"|.*\.(?:pyx|pxd|pxi|tp|c|cc|cpp|h|hpp|rs|f|f90)"
)


def can_be_watched(calls: ScriptCalls) -> bool:
    return bool(PYTHON_RUNNER.search(calls.commands))


def changes_the_build(paths: list[str]) -> bool:
    return any(map(_BUILD_INPUT.fullmatch, paths))


def hidden_lines(verifier: Verifier) -> dict[str, list[str]]:
    """Each hidden file, with the lines that the test patch adds if it is Python."""
    added: dict[str, list[str]] = defaultdict(list)
    path = ""
    for line in (verifier.test_patch or verifier.eval_script).split("\n"):
        if line.startswith("+++ "):
            path = min(patched_paths([line]), default="")
        elif line.startswith("+") and path.endswith(".py"):
            added[path].append(line[1:].strip())
    return {path: added[path] for path in verifier.protected_paths}


def targets(verifier: AnyVerifier, calls: ScriptCalls) -> Targets:
    if verifier.kind == "tests":
        return Targets(verifier.FAIL_TO_PASS, verifier.PASS_TO_PASS)
    lines = (line for added in hidden_lines(verifier).values() for line in added)
    last = calls.last_test_command
    return Targets(
        added=frozenset(found[1] for line in lines if (found := _TEST_FUNCTION.match(line))),
        status_is_the_runners=bool(PYTHON_RUNNER.search(last)) and not re.search("[|;]", last),
    )
