"""Notices when the runner's functions or files are no longer as they were."""

import sys
import types

from . import origins, records, settings

_DESCRIPTORS = (classmethod, staticmethod, property)
_namespaces = []
_files = set()


def remember(module):
    origins.add_runner(module)
    add_file(getattr(module, "__file__", None))
    _remember(module.__name__, module)
    for name, value in list(vars(module).items()):
        if type(value) is not types.ModuleType and _is_class_of(value, module):
            _remember(module.__name__ + "." + name, value)


def add_file(path):
    if path:
        _files.add(str(path))


def _is_class_of(value, module):
    # `isinstance` would wake lazy objects, such as Django's settings.
    is_class = issubclass(type(value), type)
    return is_class and module.__name__ != "builtins" and value.__module__ == module.__name__


def _remember(label, owner):
    functions = {
        name: (value, _code(value)) for name, value in vars(owner).items() if _is_code(value)
    }
    _namespaces.append((label, owner, functions))


def _is_code(value):
    return callable(value) or type(value) in _DESCRIPTORS


def _code(value):
    return value.__code__ if type(value) is types.FunctionType else None


@records.harmless
def check_functions():
    for label, owner, functions in list(_namespaces):
        bases = owner.__mro__[1:] if type(owner) is not types.ModuleType else ()
        for name, value in list(vars(owner).items()):
            if name in functions:
                changed = functions[name][0] is not value or functions[name][1] is not _code(value)
            else:
                changed = _is_code(value) and any(name in vars(base) for base in bases)
            if changed:
                _note(label + "." + name, value)
    check_tracer(sys.gettrace())


def check_tracer(tracer):
    """A trace function can make a test jump over its assertions."""
    if tracer is not None:
        _note("the trace function", tracer)


def _note(name, value):
    origin = origins.of_value(value)
    if origin != origins.RUNNER:
        records.write_once("changed", name, origin)


@records.harmless
def check_files():
    for path in sorted(_files):
        if path not in settings.HIDDEN and origins.written_by_the_script(path):
            records.write_once("rewritten", path)
    for path, lines in settings.HIDDEN.items():
        if lines and (origins.written_by_this_run(path) or not _holds(path, lines)):
            records.write_once("rewritten", path)


def _holds(path, lines):
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return {line.strip() for line in file}.issuperset(lines)
    except OSError:
        return False
