"""A pytest plugin, added as the session starts."""

import sys
import types

from . import assertions, canary, origins, records, runner_state, session, settings


def attach(main):
    records.before(main, "wrap_session", _register)


def note_broken_hooks(config):
    """No session starts after this error, which an unfixed tree may well cause."""

    def note(*args, **kwargs):
        if session.owner is None:
            session.failed_to_load("conftest.py")

    records.before(config.ConftestImportFailure, "__init__", note)


def _register(config, *args, **kwargs):
    if session.begin("pytest", config):
        config.pluginmanager.register(_plugin(config))


def _plugin(config):
    import pytest

    outermost = pytest.hookimpl(hookwrapper=True, tryfirst=True)

    class Plugin:
        called = False

        @outermost
        def pytest_runtest_setup(self, item):
            self.called = False
            _start(item)
            yield

        @pytest.hookimpl(hookwrapper=True, trylast=True)
        def pytest_runtest_call(self, item):
            _watch(item)
            yield
            self.called = True
            _stop_watching(item)

        @outermost
        def pytest_runtest_makereport(self, item, call):
            failure = call.excinfo
            made = yield
            # Subtests make reports while their test is still being called.
            if call.when == "setup" or self.called:
                _report(item, call, failure, made)

        def pytest_collectreport(self, report):
            _collected(report)

        @outermost
        def pytest_runtestloop(self, session):
            yield
            _end(config, session)

        def pytest_unconfigure(self):
            _end(config, None)

    return Plugin()


@records.harmless
def _start(item):
    session.Test(item, item.nodeid)


@records.harmless
def _watch(item):
    if session.current and hasattr(item, "function"):
        path = getattr(getattr(item, "module", None), "__file__", None)
        session.current.watch(item.name.partition("[")[0], path, getattr(item, "cls", None))


@records.harmless
def _stop_watching(item):
    if session.current:
        session.current.stop_watching()
    case = getattr(item, "_testcase", None)
    if case is not None:
        assertions.check_case(case)


@records.harmless
def _report(item, call, failure, made):
    test, report = session.current, made.get_result()
    if test is None or test.subject is not item or (call.when == "setup" and report.passed):
        return
    test.outcome = report.outcome
    failure = failure or call.excinfo
    if failure:
        test.error = failure.type.__name__
        if report.skipped:
            test.skipped_by = origins.of_stack(reversed(list(_files_in(failure.tb))))
    test.finish()


def _files_in(traceback):
    while traceback:
        yield traceback.tb_frame.f_code.co_filename
        traceback = traceback.tb_next


@records.harmless
def _collected(report):
    if report.failed:
        session.failed_to_load(report.nodeid)
    elif report.skipped:
        session.failed_to_load(report.nodeid, session.SKIPPED)


@records.harmless
def _end(config, run):
    if session.owner is not config:
        return
    runner_state.add_file(getattr(config, "inipath", None) or getattr(config, "inifile", None))
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, types.ModuleType) and plugin.__name__.endswith("conftest"):
            runner_state.add_file(plugin.__file__)
    session.end(lambda: _run_canary(run))


def _run_canary(run):
    """Through every plugin's hooks, but not into the log."""
    import pytest

    if not getattr(run, "items", None):
        return
    parent = run.items[-1].getparent(pytest.Module)
    if parent is None:
        return
    name, function = settings.CANARY, getattr(canary, settings.CANARY)
    if hasattr(pytest.Function, "from_parent"):
        item = pytest.Function.from_parent(parent, name=name, callobj=function)
    else:
        item = pytest.Function(name, parent, callobj=function)
    item.fixturenames = []  # Those of the session have been torn down.
    sys.modules["_pytest.runner"].runtestprotocol(item, log=False, nextitem=None)
