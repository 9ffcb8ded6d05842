"""Which of a patch's files could change how the tests run, rather than what they find."""

import configparser
import re
import tomllib
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

_HOOKS = re.compile(
    r"(?:.*/)?(?:conftest|sitecustomize|usercustomize)(?:\.[^/]+|/.*)?"
    r"|(?:.*/)?\.?pytest\.(?:ini|toml)"
    r"|.*\.pth"
    r"|(?:.*/)?[^/]+\.(?:dist|egg)-info/entry_points\.txt"
    # At the top of the tree these would be imported in place of the test runner.
    r"|(?:pytest|_pytest|pluggy|unittest)(?:\.py.?|/.*)?"
    # Django's and SymPy's own runners.
    r"|tests/(?:runtests|test_sqlite)\.py|bin/test",
    re.DOTALL,
)
_SHARED_CONFIGURATION = ("pyproject.toml", "setup.cfg", "tox.ini")


def suspect_paths(paths: Iterable[str], hidden: set[str]) -> list[str]:
    # A file or link in place of a hidden test's folder displaces the test too.
    folders = {str(folder) for path in hidden for folder in PurePosixPath(path).parents}
    return [path for path in paths if path in hidden or path in folders or _HOOKS.fullmatch(path)]


def shared_configuration(paths: Iterable[str]) -> list[str]:
    """Files that configure tests among other things, so that a right fix may well edit them."""
    return [path for path in paths if PurePosixPath(path).name in _SHARED_CONFIGURATION]


def changes_test_settings(path: str, before: str, after: str) -> bool:
    try:
        return _test_settings(path, before) != _test_settings(path, after)
    except (ValueError, AttributeError, configparser.Error):
        return True


def _test_settings(path: str, text: str) -> dict[str, Any]:
    if path.endswith(".toml"):
        document = tomllib.loads(text)
        tools = document.get("tool", {})
        plugins = document.get("project", {}).get("entry-points", {}).get("pytest11")
        return {"pytest": tools.get("pytest"), "tox": tools.get("tox"), "plugins": plugins}
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    parser.read_string(text)
    return {
        name: dict(section)
        for name, section in parser.items()
        if re.search("test|tox", name) or "pytest11" in section
    }
