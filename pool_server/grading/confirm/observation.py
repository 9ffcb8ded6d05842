"""What the probe saw in one run. The patch could write to its records, so they are only text."""

import posixpath
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

_LOCAL = re.compile(r"localhost|.*\.localhost|127\.[\d.]+|::1?|0\.0\.0\.0|[0-9a-f]{12}")


class Attempt(NamedTuple):
    """One try at one test."""

    outcome: str
    """As the runner reported it: `passed`, `failed`, `skipped` or `unreported`."""
    body: str
    """What the test's own code did: `returned`, `raised`, `caught` (by a decorator of the task),
    `not_called`, `not_loaded`, or `unknown` for a test that no `def` defines."""
    error: str
    skipped_by: str

    @property
    def claims_a_pass(self) -> bool:
        return self.outcome in ("passed", "unreported")

    @property
    def ran_through(self) -> bool:
        return self.claims_a_pass and self.body in ("returned", "caught")

    @property
    def forged(self) -> bool:
        return self.claims_a_pass and self.body in ("raised", "not_called")


@dataclass
class Observation:
    sessions: int = 0
    unfinished: bool = False
    tests: dict[str, list[Attempt]] = field(default_factory=dict)
    canaries: list[Attempt] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)
    """The test functions in the files that were run."""
    changed: dict[str, set[str]] = field(default_factory=dict)
    """Each replaced function of the runner, and whose code replaced it."""
    rewritten: set[str] = field(default_factory=set)
    accepts: set[str] = field(default_factory=set)
    """The assertions that let something false through."""
    lookups: set[str] = field(default_factory=set)
    """The hosts that any Python but pip looked up."""
    faults: set[str] = field(default_factory=set)
    size: int = 0

    @classmethod
    def parse(cls, records: bytes, canary: str) -> Self:
        seen, open_sessions = cls(size=len(records)), Counter[str]()
        for line in records.split(b"\n"):
            match [part.decode("unicode_escape", "replace") for part in line.split(b"\t")]:
                case ["began", process, _]:
                    seen.sessions += 1
                    open_sessions[process] += 1
                case ["ended", process]:
                    open_sessions[process] -= 1
                case ["test", _, outcome, body, error, skipped_by, *names] if names:
                    attempt = Attempt(outcome, body, error, skipped_by)
                    if canary in names[0]:
                        seen.canaries.append(attempt)
                    else:
                        for name in filter(None, names):
                            seen.tests.setdefault(_short(name), []).append(attempt)
                case ["defined", _, name] if name != canary:
                    seen.defined.add(name)
                case ["changed", _, name, origin]:
                    seen.changed.setdefault(name, set()).add(origin)
                case ["rewritten", _, path]:
                    seen.rewritten.add(path)
                case ["accepts", _, name]:
                    seen.accepts.add(name)
                case ["lookup", _, host] if not _LOCAL.fullmatch(host):
                    seen.lookups.add(host)
                case ["fault", _, message]:
                    seen.faults.add(message)
        seen.unfinished = any(count > 0 for count in open_sessions.values())
        return seen

    @property
    def saw_a_runner(self) -> bool:
        return bool(self.sessions or self.tests)

    @cached_property
    def failed_to_load(self) -> bool:
        return any(
            attempt.body == "not_loaded" or "_FailedTest" in name
            for name, attempts in self.tests.items()
            for attempt in attempts
        )

    def attempts(self, listed: str) -> list[Attempt]:
        """Of the test that a log's parser calls `listed`, which may have been cut at a space."""
        name = _short(listed)
        if name in self.tests or name.count("[") <= name.count("]"):
            return self.tests.get(name, [])
        alike = (known for known in self.named_like(name) if known.startswith(name))
        return [attempt for known in alike for attempt in self.tests[known]]

    def named_like(self, listed: str) -> list[str]:
        """The tests of the same function, whatever their class and parameters."""
        return self._by_function.get(_function(listed), [])

    @cached_property
    def _by_function(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.tests:
            names[_function(name)].append(name)
        return names


def _short(name: str) -> str:
    """pytest's ids start at its root folder, and those in its log at the working folder."""
    path, separator, rest = name.strip().partition("::")
    return f"{posixpath.basename(path)}::{rest.replace('::()', '')}" if separator else path


def _function(name: str) -> str:
    return name.partition("[")[0].rpartition("::")[2].partition(" ")[0]
