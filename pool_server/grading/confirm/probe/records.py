"""The file that the server reads after the run: one record a line, with tabs between fields."""

import functools
import os

# Tests mock these.
_open, _write, _close, _getpid = os.open, os.write, os.close, os.getpid
_PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "records")
_said = set()


def write(kind, *fields):
    escaped = [str(field)[:2000].encode("unicode_escape") for field in (kind, _getpid()) + fields]
    # Opened each time, because tests close and count descriptors.
    descriptor = _open(_PATH, os.O_WRONLY | os.O_APPEND)
    try:
        _write(descriptor, b"\t".join(escaped) + b"\n")
    finally:
        _close(descriptor)


def write_once(*record):
    if record not in _said:
        _said.add(record)
        write(*record)


def harmless(function):
    """A mistake of the probe must not fail a test."""

    @functools.wraps(function)
    def guarded(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except Exception as error:
            try:
                write_once("fault", "{}: {!r}".format(function.__name__, error))
            except Exception:
                return None

    return guarded


def before(owner, name, observer):
    """Call `observer` with the arguments of every call of `owner.name`."""
    original, observer = getattr(owner, name, None), harmless(observer)
    if original is None:
        return

    @functools.wraps(original)
    def observed(*args, **kwargs):
        observer(*args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, observed)
