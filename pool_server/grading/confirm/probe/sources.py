"""What a test's file says the test is, whatever the module in memory says."""

import sys
import types
import warnings

from . import origins, records

_open, _compile = open, compile
_compiled = {}


def definitions(name, path, cls=None):
    """The code of the `def` behind a test. Generated tests have none."""
    scope = []
    if cls is not None:
        cls = next((base for base in cls.__mro__ if name in vars(base)), cls)
        path = getattr(sys.modules.get(cls.__module__), "__file__", None)
        scope = [part for part in cls.__qualname__.split(".") if part != "<locals>"]
    if not path or not path.endswith(".py"):
        return []
    found = [_module_code(path)]
    for part in scope + [name]:
        found = [inner for code in found for inner in _inner(code) if inner.co_name == part]
    return found


def is_one_of(code, definitions):
    """pytest rewrites assertions, so the code that runs may use more names, but no fewer."""
    for known in definitions:
        if code.co_firstlineno == known.co_firstlineno and code.co_name == known.co_name:
            return set(known.co_names) <= set(code.co_names) | {"AssertionError"}
    return False


def _inner(code):
    return [value for value in code.co_consts if isinstance(value, types.CodeType)]


def _module_code(path):
    if path not in _compiled:
        origins.add_test_file(path)
        if origins.written_by_this_run(path):
            records.write_once("rewritten", path)
        with _open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = _compiled[path] = _compile(file.read(), path, "exec", dont_inherit=True)
        for outer in [code] + _inner(code):
            for inner in _inner(outer):
                if inner.co_name.startswith("test"):
                    records.write("defined", inner.co_name)
    return _compiled[path]
