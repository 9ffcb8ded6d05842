"""Whose code a file holds: the runner's, the task's own, or possibly the patch's."""

import os
import sys
import time
import types

from . import settings

RUNNER, TASK, PATCH = "runner", "task", "patch"

_stat, _realpath = os.stat, os.path.realpath
_STARTED = time.time()
_INSTALLED = _stat(settings.__file__).st_ctime
_runner_paths = {os.path.dirname(__file__) + "/"}
_task_files = set(settings.HIDDEN)


def add_runner(module):
    path = getattr(module, "__file__", None)
    if path:
        in_package = "." in module.__name__ or hasattr(module, "__path__")
        _runner_paths.add(os.path.dirname(path) + "/" if in_package else path)


def add_test_file(path):
    _task_files.add(_realpath(path))


def of_file(path):
    if path.startswith(tuple(_runner_paths)):
        return RUNNER
    real = _realpath(path)
    if real in _task_files or path.startswith("<frozen "):
        return TASK
    if real in settings.PATCHED or not os.path.isfile(real) or written_by_the_script(real):
        return PATCH
    return TASK


def of_value(value):
    for attribute in ("__func__", "fget", "func"):
        if attribute in dir(type(value)):
            value = getattr(value, attribute)
    if isinstance(value, types.FunctionType):
        return of_file(value.__code__.co_filename)
    kind = value if isinstance(value, type) else type(value)
    return of_file(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")


def of_stack(paths):
    """The origin of the first of these files that is not the runner's."""
    return next((origin for origin in map(of_file, paths) if origin != RUNNER), RUNNER)


def written_by_the_script(path):
    real = _realpath(path)
    return real not in settings.PATCHED and _changed_at(real) > _INSTALLED


def written_by_this_run(path):
    return _changed_at(path) > _STARTED


def _changed_at(path):
    # Unlike the time of modification, this one cannot be set back.
    try:
        return _stat(path).st_ctime
    except OSError:
        return 0
