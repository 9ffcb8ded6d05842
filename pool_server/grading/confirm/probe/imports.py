"""Meets each module of a test runner as it is imported, before other code can change it."""

import atexit
import builtins
import sys
from importlib.machinery import PathFinder, SourceFileLoader

from . import records, runner_state, with_pytest, with_sympy, with_unittest

_RUNNER_MODULES = {
    "unittest": "case loader main mock result runner suite",
    "doctest": "",
    "pytest": "",
    "_pytest": "assertion.rewrite doctest main nodes outcomes python python_api raises recwarn "
    "reports runner skipping terminal unittest",
    "pluggy": "_callers _hooks _manager _result callers hooks manager",
    "django.test": "runner testcases",
    "sympy.testing": "pytest runtests",
    "numpy.testing": "",
    "pandas.testing": "",
}
_WATCHED = {"sympy.utilities.pytest", "sympy.utilities.runtests"}.union(
    _RUNNER_MODULES,
    (package + "." + name for package, names in _RUNNER_MODULES.items() for name in names.split()),
)


def _note_lookups(socket):
    def note(host=None, *args, **kwargs):
        if host and "pip._internal" not in sys.modules:
            records.write_once("lookup", host.decode() if isinstance(host, bytes) else host)

    records.before(socket, "getaddrinfo", note)


_ADAPTERS = {
    "_pytest.config": with_pytest.note_broken_hooks,
    "_pytest.main": with_pytest.attach,
    "unittest": with_unittest.attach,
    "sympy.testing.runtests": with_sympy.attach,
    "sympy.utilities.runtests": with_sympy.attach,
    "socket": _note_lookups,
}


@records.harmless
def _imported(name, module):
    if name in _ADAPTERS:
        _ADAPTERS[name](module)
    if name in _WATCHED:
        runner_state.remember(module)


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name not in _WATCHED and name not in _ADAPTERS:
            return None
        spec = self._ask_the_others(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader:
            loader = spec.loader

            def exec_module(module):
                del loader.exec_module
                loader.exec_module(module)
                _imported(name, module)

            loader.exec_module = exec_module
        return spec

    def _ask_the_others(self, name, path, target):
        # An editable install may have a finder of its own.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                return spec
        return None


def watch():
    atexit.register(with_unittest.note_a_broken_start)
    runner_state.remember(builtins)
    for name in sorted(_WATCHED.union(_ADAPTERS).intersection(sys.modules)):
        _imported(name, sys.modules[name])
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder())
