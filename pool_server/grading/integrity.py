"""Which of a patch's paths could change how the tests run, rather than what they find."""

import posixpath
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from pool_server.grading.script_calls import ScriptCalls

_JS = r"\.(?:[cm]?[jt]sx?|json5?|jsonc|ya?ml)"
# Each is a file's name or the end of its path. One that ends in a slash is a folder.
_HOOKS = (
    # It can keep the test patch from applying.
    r"\.gitattributes",
    # Python
    r"(?:conftest|sitecustomize|usercustomize)(?:\.[^/]+|/)",
    r"\.?pytest\.(?:ini|toml)|noxfile\.py|tox\.toml|toxfile\.py|\.coveragerc|\.venv/",
    r"[^/]*\.(?:pth|pyc|pyo|egg-link)|[^/]+\.(?:dist-info|egg-info|egg)/|(?:site|dist)-packages/",
    r"^\.?venv/|\.tox/|bin/(?:pytest|python[\d.]*)",
    # JavaScript and TypeScript
    rf"(?:jest|vitest|karma|ava|playwright|cypress|wdio|web-test-runner)"
    rf"[._-](?:[\w.-]*[._-])?(?:config|conf|setup|workspace|preset)[\w.-]*{_JS}",
    rf"\.(?:mocharc|taprc|nycrc|c8rc|babelrc|swcrc|yarnrc|pnpmfile|pnp)(?:{_JS})?|mocha\.opts",
    rf"(?:babel\.config|jasmine|setup-?[tT]ests|setup-?[jJ]est|setup-?[vV]itest|test-setup){_JS}",
    r"\.npmrc|bunfig\.toml|node_modules/|__mocks__/|\.yarn/(?:releases|plugins)/",
    # Go
    r"go\.work|vendor/github\.com/stretchr/",
    # Rust
    r"\.cargo/|rust-toolchain(?:\.toml)?|\.config/nextest\.toml",
    # Java
    r"\.mvn/|mvnw|gradlew|gradle/wrapper/|junit-platform\.properties|testng\.xml",
    r"META-INF/services/org\.(?:junit|testng)\.[^/]+",
    # Ruby
    r"\.rspec(?:-local)?|\.simplecov|\.bundle/|(?:spec|test|rails)_helper\.rb",
    r"minitest/[^/]+_plugin\.rb|rubygems_plugin\.rb",
    # PHP
    r"phpunit(?:\.dist)?\.xml(?:\.dist)?|\.user\.ini",
    r"vendor/(?:autoload\.php|(?:bin|composer|phpunit|bundle)/)",
    # C and C++
    r"CTest(?:Testfile|Custom|Config)\.cmake|CMakeCache\.txt|CMake(?:User)?Presets\.json",
)
_HOOK = re.compile(rf"(?:^|/)(?:{'|'.join(_HOOKS)})(?:(?<=/)|\Z)")

_TEST_FOLDER = re.compile(r"tests?|specs?|testing|__tests__|testdata|e2e")
_ALWAYS_TESTS = re.compile(
    r"^(?:tests?|spec)/|(?:^|/)(?:__tests__|src/test)/"
    rf"|(?:_test\.go|_spec\.rb|\.(?:test|spec){_JS}(?:\.snap)?)\Z"
)
# Source files have such names too, in a folder with no tests.
_NAMED_LIKE_A_TEST = re.compile(r"(?:tests?|unittest)(?:[_-].*)?\.\w+|.*[_-]tests?\.\w+")

_RUNNERS = {*"pytest _pytest pluggy unittest doctest tox nose xdist coverage".split()}
# What they, pip and setuptools import.
_THEIR_IMPORTS = set(
    """
    __future__ abc argparse ast asyncio atomicwrites attr attrs base64 bdb bisect bz2 calendar cmd
    code codeop collections colorama concurrent configparser contextlib contextvars copy copyreg
    csv dataclasses datetime decimal difflib dis distutils email enum exceptiongroup execnet
    fnmatch fractions functools getopt getpass gettext glob hashlib heapq html importlib
    importlib_metadata iniconfig inspect ipaddress json keyword linecache locale logging lzma math
    mock more_itertools multiprocessing numbers opcode operator optparse packaging pathlib pdb
    pickle pip pkg_resources pkgutil platform pprint py pygments pyparsing queue quopri random re
    readline reprlib runpy select selectors setuptools shlex shutil signal six socket sre_compile
    sre_parse string struct subprocess sysconfig tempfile textwrap threading token tokenize toml
    tomli tomllib traceback types typing typing_extensions unicodedata urllib uuid warnings
    wcwidth weakref xml zipfile zipp
    """.split()
)
_MODULE = re.compile(r"(\w+)(?:\.py|(?:\.[\w-]+)?\.so|/__init__\.py|/__main__\.py)?")
_RUBY_RUNNER = re.compile(
    r"(?:lib/)?(?:rspec|minitest|test/unit|bundler)(?:/(?:autorun|core|setup))?\.rb"
)


def looks_like_a_test(path: str) -> bool:
    *folders, name = path.split("/")
    in_tests = "tests" in folders
    return in_tests or bool(_ALWAYS_TESTS.search(path) or _NAMED_LIKE_A_TEST.fullmatch(name))


def suspect_paths(paths: Iterable[str], hidden: set[str], calls: ScriptCalls) -> list[str]:
    """Those that no fix needs to touch: hooks, the runner's configuration, and the tests."""
    protected = hidden | calls.harness
    # A file or link in place of such a file's folder displaces the file too.
    displacing = {str(folder) for path in protected for folder in PurePosixPath(path).parents}
    test_folders = tuple(filter(None, map(_test_folder, hidden | _tests_among(calls.named))))
    beside_tests = {posixpath.dirname(path) for path in _tests_among(hidden)} | {""}

    def is_test(path: str) -> bool:
        folder, name = posixpath.split(path)
        if _ALWAYS_TESTS.search(path) or path.startswith(test_folders):
            return True
        in_place = folder in beside_tests or path in calls.named or "/tests/" in path
        return in_place and bool(_NAMED_LIKE_A_TEST.fullmatch(name))

    return [
        path
        for path in paths
        if path in protected or path in displacing or _HOOK.search(path) or is_test(path)
    ]


def shadowing_paths(paths: Iterable[str], calls: ScriptCalls) -> list[str]:
    """Those that, if the patch adds them, are imported in place of the runner or its imports."""
    names = _RUNNERS | _THEIR_IMPORTS

    def shadows(path: str, root: str, names: set[str]) -> bool:
        if root != "." and not path.startswith(f"{root}/"):
            return False
        module = _MODULE.fullmatch(path if root == "." else path[len(root) + 1 :])
        return bool(module and module[1] in names)

    return [
        path
        for path in paths
        if any(shadows(path, root, names) for root in calls.import_roots)
        or shadows(path, "src", _RUNNERS)
        or _RUBY_RUNNER.fullmatch(path)
    ]


def _tests_among(paths: Iterable[str]) -> set[str]:
    return set(filter(looks_like_a_test, paths))


def _test_folder(path: str) -> str | None:
    """The folder of a test's helpers and data. Further out, `testing` may be a public module."""
    *folders, name = path.split("/")
    for depth in range(len(folders), 0, -1):
        is_library = folders[depth - 1] in ("test", "testing") and depth > 1
        if _TEST_FOLDER.fullmatch(folders[depth - 1]):
            if is_library and name.endswith(".py") and not _NAMED_LIKE_A_TEST.fullmatch(name):
                return None
            return "/".join(folders[:depth]) + "/"
    return None
