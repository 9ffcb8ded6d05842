"""Listens to the reporter of SymPy's own runner."""

import sys

from . import canary, records, session

_OUTCOMES = {
    "test_pass": session.PASSED,
    "test_fail": session.FAILED,
    "doctest_fail": session.FAILED,
    "test_exception": session.FAILED,
    "test_skip": session.SKIPPED,
    "test_xfail": session.SKIPPED,
    "test_xpass": session.SKIPPED,
}


def attach(runtests):
    reporter = getattr(runtests, "PyTestReporter", None)
    if reporter is None:
        return  # The old name of the module, which only forwards.

    def run_canary():
        silent = reporter()
        silent.write = lambda *args, **kwargs: None
        runtests.SymPyTests(silent).test_file(canary.__file__)

    def end(self):
        if session.owner is self:
            session.end(run_canary)

    records.before(reporter, "start", lambda self, *args, **kwargs: session.begin("sympy", self))
    records.before(reporter, "finish", end)
    records.before(reporter, "entering_filename", _enter_file)
    records.before(reporter, "entering_test", _start)
    records.before(reporter, "import_error", lambda self, path, *_: session.failed_to_load(path))
    for name, outcome in _OUTCOMES.items():
        records.before(reporter, name, _reports(outcome))


_file = None


def _enter_file(reporter, filename, *args):
    global _file
    _file = filename


def _start(reporter, function):
    if session.current is not None and session.current.subject is reporter:
        session.current.finish()
    if session.current is None:
        name = getattr(function, "__name__", None) or function.name
        session.Test(reporter, name).watch(name, _file)


def _reports(outcome):
    def observer(reporter, *args, **kwargs):
        test, error = session.current, sys.exc_info()[0]
        if test is not None and test.subject is reporter:
            test.outcome, test.error = outcome, error.__name__ if error else ""
            test.finish()
        elif test is None and outcome == session.FAILED:
            session.failed_to_load("a test file")

    return observer
