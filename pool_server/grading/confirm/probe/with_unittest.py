"""Listens to unittest's results, which Django's runner uses too."""

import io
import os
import sys

from . import assertions, canary, origins, records, session, settings

_STARTS_A_RUNNER = ("unittest.main(", "main(module=None)", "get_runner(", "from_command_line(")


def attach(unittest):
    observers = {
        "startTestRun": lambda result: session.begin("unittest", result),
        "stopTestRun": _end,
        "startTest": _start,
        "stopTest": _stop,
        "addSuccess": _reports(session.PASSED),
        "addSkip": _reports(session.SKIPPED),
        "addExpectedFailure": _reports(session.SKIPPED),
        "addError": _failed,
        "addFailure": _failed,
        "addSubTest": lambda result, test, subtest, err: err and _failed(result, test, err),
    }
    for name, observer in observers.items():
        records.before(unittest.TestResult, name, observer)
    unittest.SkipTest.__init__ = _note_skip


@records.harmless
def note_a_broken_start():
    """At exit. An unfixed tree may fail on import, before the runner has begun."""
    if hasattr(sys, "last_value") and not session.ever_began and os.path.isfile(sys.argv[0]):
        with open(sys.argv[0], errors="replace") as program:
            text = program.read()
        if any(sign in text for sign in _STARTS_A_RUNNER):
            session.failed_to_load(sys.argv[0])


def _note_skip(skip, *args):
    Exception.__init__(skip, *args)
    _blame(sys._getframe(1).f_code.co_filename)


@records.harmless
def _blame(path):
    if session.current:
        session.current.skipped_by = origins.of_file(path)


def _running(test):
    return session.current is not None and session.current.subject is test


def _start(result, test):
    if session.current is None:
        # The log names a test by its docstring, where it has one.
        watched = session.Test(test, str(test), test.shortDescription() or "")
        watched.watch(getattr(test, "_testMethodName", ""), None, type(test))


def _stop(result, test):
    if _running(test):
        session.current.finish()
        assertions.check_case(test)


def _reports(outcome):
    def observer(result, test, *details, **named):
        if _running(test) and session.current.outcome != session.FAILED:
            session.current.outcome = outcome

    return observer


def _failed(result, test, err):
    if _running(test):
        session.current.outcome, session.current.error = session.FAILED, err[0].__name__
    elif session.current is None:
        session.failed_to_load(str(test))


def _end(result):
    if session.owner is result:
        session.end(_run_canary)


def _run_canary():
    import unittest

    name = settings.CANARY
    case = type(name, (unittest.TestCase,), {name: getattr(canary, name)})
    unittest.TextTestRunner(stream=io.StringIO()).run(unittest.TestSuite([case(name)]))
