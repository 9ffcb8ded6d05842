"""SWE-bench's verifier: a parser reads the log, and two lists name the tests that must pass."""

import re
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ValidationError

from pool_protocol.fields import Label, PathName, TestNames, complaints
from pool_protocol.verifiers import list_rules
from pool_protocol.verifiers.base import LOG_IS_CUT, Outcome, Run, Score, Verifier

_TEST_PATH = re.compile(
    r"(?:^|/)(?:[Tt]ests?|specs?|__tests__|e2e|test-?data)/|[._-](?:tests?|spec|unittest)\.\w+$"
)


class _Report(BaseModel):
    class Test(BaseModel):
        name: str
        status: str

    tests: list[Test]


class TestLists(Verifier):
    kind: Literal["tests"] = "tests"
    FAIL_TO_PASS: TestNames = []
    PASS_TO_PASS: TestNames = []
    eval_type: Literal["pass_and_fail", "fail_only"] = "pass_and_fail"
    log_parser: Label | None = None
    """One of swebench's. Without it `repo` chooses, then `instance_id`, and last it is pytest's."""
    repo: Label = ""
    version: Label = ""
    instance_id: Label = ""
    parser_files: dict[PathName, str] = {}
    """In place of `log_parser`. `python3 parser.py STDOUT STDERR REPORT` must write the JSON
    `{"tests": [{"name": ..., "status": "PASSED"}]}`."""
    rule: list_rules.Rule | None = None
    """Without one it is swebench's, or for `parser_files`, that every listed test passed."""
    bug_paths: list[PathName] = []
    """Set where the image was built from the fixed code, and these files were then changed. A patch
    that disabled the build would pass on what the image holds, so it may change only sources."""
    source_suffixes: list[Label] = []

    @property
    def flaw(self) -> str | None:
        if not self.FAIL_TO_PASS:
            return "it has no FAIL_TO_PASS tests, so a patch that fixes nothing would pass"
        return super().flaw

    @property
    def protected_paths(self) -> set[str]:
        tests = filter(_is_in_a_test_file, (*self.FAIL_TO_PASS, *self.PASS_TO_PASS))
        return super().protected_paths | {name.partition("::")[0] for name in tests}

    def protects(self, path: str) -> bool:
        if not self.bug_paths or path in self.bug_paths:
            return False
        return not path.endswith(tuple(self.source_suffixes)) or bool(_TEST_PATH.search(path))

    @property
    def target_doctests(self) -> dict[str, list[str]]:
        doctests: dict[str, list[str]] = {}
        for name in filter(_is_a_doctest, self.FAIL_TO_PASS):
            path, _, dotted = name.partition("::")
            doctests.setdefault(path, []).append(dotted)
        return doctests

    @property
    def parser(self) -> tuple[str | None, ...]:
        return () if self.own_parser else (self.log_parser, self.repo, self.version)

    @property
    def own_parser(self) -> Mapping[str, str]:
        return {} if self.log_parser else self.parser_files

    def check_parser(self) -> None:
        from pool_protocol.verifiers import swebench_rule  # swebench is an extra.

        swebench_rule.check_parser(self)

    def judge(self, run: Run, test_status: int | None) -> Score:
        if run.log_is_cut:
            return LOG_IS_CUT
        if not self.own_parser:
            from pool_protocol.verifiers import swebench_rule

            return swebench_rule.judge(self, run.log, test_status)
        try:
            tests = _Report.model_validate_json(run.report).tests
        except ValidationError as invalid:
            why = run.parser_error or complaints(invalid)
            return Score(outcome=Outcome.NO_RESULTS, error=f"the task's parser failed: {why}")
        return self.by_rule({test.name: test.status for test in tests})

    def by_rule(self, statuses: Mapping[str, str]) -> Score:
        lists = self.FAIL_TO_PASS, self.PASS_TO_PASS
        return list_rules.judge(self.rule or "all_passed", statuses, lists, self.official)


def _is_a_doctest(name: str) -> bool:
    """pytest names one by its module and function, as in `shop/cart.py::shop.cart.total`."""
    path, found, dotted = name.partition(".py::")
    module = path.removesuffix("/__init__").rpartition("/")[2]
    # `test_a.py::test_a` is an ordinary test.
    return bool(found) and module in dotted.split(".") and not dotted.startswith("test")


def _is_in_a_test_file(name: str) -> bool:
    """Doctests and linters' checks, such as `shop/cart.py::flake8`, are in source files."""
    if ".py::" in name:
        return "test" in name.lower() and not _is_a_doctest(name)
    return "::" in name
