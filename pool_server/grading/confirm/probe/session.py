"""One run of a test runner, and the test that it is running."""

import os
import sys
import threading
from opcode import opname

from . import assertions, origins, records, runner_state, settings, sources

PASSED, FAILED, SKIPPED, UNREPORTED = "passed", "failed", "skipped", "unreported"
# Comparing the runner's functions takes a few milliseconds.
_TESTS_CHECKED_ONE_BY_ONE = 20

_setprofile, _getprofile = sys.setprofile, sys.getprofile
owner = None
"""The runner's object that began the session. Runs nested in it are not watched."""
current = None
ever_began = False
_count = 0


def begin(runner, by):
    global owner, ever_began
    if owner is not None or current is not None:
        return False
    owner, ever_began = by, True
    records.write("began", runner)
    runner_state.check_files()
    return True


def end(run_canary):
    global owner
    try:
        runner_state.check_functions()
        runner_state.check_files()
        assertions.check_helpers()
        records.harmless(run_canary)()
    finally:
        owner = None
        os.environ.pop(settings.INSIDE_A_TEST, None)
        records.write("ended")


class Test:
    """Finds out whether a test's own code ran, and whether it ran to its end.

    A profile function waits for the test's frame, keeps it and removes itself, so the test runs at
    full speed. Afterwards the frame's last instruction shows whether it returned or raised.
    """

    def __init__(self, subject, *names):
        global current, _count
        self.subject, self.names = subject, names
        self.outcome, self.error, self.skipped_by = UNREPORTED, "", ""
        self._definitions, self._frames, self._profile = [], [], None
        self._armed = False
        current, _count = self, _count + 1
        os.environ[settings.INSIDE_A_TEST] = "1"
        if _count <= _TESTS_CHECKED_ONE_BY_ONE:
            runner_state.check_functions()

    @records.harmless
    def watch(self, name, path, cls=None):
        self._definitions = sources.definitions(name, path, cls)
        if self._definitions:
            self._armed, self._profile = True, _getprofile()
            threading.setprofile(self._on_event)
            _setprofile(self._on_event)

    def _on_event(self, frame, event, argument):
        if self._frames or not self._armed:
            _setprofile(None)  # In another thread.
        elif event == "call" and sources.is_one_of(frame.f_code, self._definitions):
            while frame:
                self._frames.append(frame)
                frame = frame.f_back
            self.stop_watching()

    def stop_watching(self):
        if self._armed:
            self._armed = False
            threading.setprofile(None)
            _setprofile(self._profile if callable(self._profile) else None)

    @records.harmless
    def finish(self):
        global current
        current = None
        self.stop_watching()
        try:
            body = self._body()
            records.write("test", self.outcome, body, self.error, self.skipped_by, *self.names)
        finally:
            self._frames = []  # They keep the test's variables alive.

    def _body(self):
        if not self._definitions:
            return "unknown"
        if not self._frames:
            return "not_called"
        runner_state.check_tracer(self._frames[0].f_trace)
        if _returned(self._frames[0]):
            return "returned"
        # A decorator of the task may expect the exception, or try the test again.
        catchers = (frame.f_code.co_filename for frame in self._frames[1:] if _returned(frame))
        return "caught" if origins.of_stack(catchers) == origins.TASK else "raised"


def _returned(frame):
    return opname[frame.f_code.co_code[frame.f_lasti]] in ("RETURN_VALUE", "RETURN_CONST")


def failed_to_load(name, outcome=FAILED):
    """A file or class whose tests never started."""
    records.write("test", outcome, "not_loaded", "", "", name)
