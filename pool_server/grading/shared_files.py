"""Files that configure the tests among other things, so that a right fix may well edit them."""

import ast
import configparser
import doctest
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Set
from typing import Any

# What an install may leave in the runner's way.
_PLANTS = re.compile(
    r"pytest11|\.pth\b|(?:site|user)customize|conftest|\bpy\.?test['\"]? *= *['\"]?[\w.]+:"
)
_TEST_SECTION = re.compile(
    r"(?:tool[:.])?(?:pytest|tox|testenv|coverage|nosetests)\b.*|.*pytest11\W*"
    r"|test|profile\b.*|patch\b.*"
)
_SECTION_START = re.compile(r"^(?=\[)", re.MULTILINE)
_JS_RUNNERS = {*"jest mocha ava vitest jasmine karma tap qunit nyc c8 babel".split()}
_ELSEWHERE = re.compile(r"(?:file|link|npm|portal|patch):|[./]")
_SOURCE_FILE = re.compile(
    r"(?<!\S)(?![^\s]*test)[\w./-]+\.(?:c|cc|cpp|cxx|h|hh|hpp|o|lo|S)(?![\w.])"
)
_UNREADABLE = (ValueError, AttributeError, TypeError, RecursionError, configparser.Error)
_LONGEST = 4 << 20

Words = Set[str]
"""Those of the eval script and of the scripts that it calls."""


def is_shared(path: str, words: Words) -> bool:
    return _reader(path, words) is not None


def without_test_changes(path: str, before: str, after: str, words: Words) -> str:
    """The text to grade: with the patch's other changes, where they can be told apart."""
    settings = _reader(path, words)
    assert settings
    if len(after) > _LONGEST:
        return before
    try:
        wanted = settings(before, words)
        if settings(after, words) == wanted:
            return after
        if path.endswith(".json"):
            spliced = _splice_json(before, after, words, settings)
        else:
            spliced = _splice_sections(before, after)
        return spliced if spliced and settings(spliced, words) == wanted else before
    except _UNREADABLE:
        return before


def changes_doctests(before: str, after: str, names: Iterable[str]) -> bool:
    """Whether one of these doctests has lost an example, or now expects something else."""
    try:
        old, new = _doctests(before), _doctests(after)
    except (SyntaxError, *_UNREADABLE):
        return False  # Newer than our Python, or broken, and then no test passes.
    for name in names:
        owner = max((each for each in old if f".{name}".endswith(each)), key=len, default="")
        kept = iter(new.get(owner, []))
        if not all(example in kept for example in old.get(owner, [])):
            return True
    return False


def _doctests(source: str) -> dict[str, list[tuple[str, str, object]]]:
    """By names such as `.Class.method`. The module's own has the empty name."""
    found: dict[str, list[tuple[str, str, object]]] = {}
    scopes: list[tuple[str, Any]] = [("", ast.parse(source))]
    for name, scope in scopes:
        examples = doctest.DocTestParser().get_examples(ast.get_docstring(scope) or "")
        found[name] = [(each.source, each.want, each.options) for each in examples]
        for node in scope.body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                scopes.append((f"{name}.{node.name}", node))
    return found


def _lines(pattern: str) -> Callable[[str, Words], object]:
    matches = re.compile(pattern).search
    return lambda text, _: [line.strip() for line in text.splitlines() if matches(line)]


_planting_lines = _lines(_PLANTS.pattern)


def _ini(text: str, words: Words) -> object:
    parser = configparser.RawConfigParser(strict=False, allow_no_value=True)
    parser.read_string(text)
    tests = {name: dict(keys) for name, keys in parser.items() if _TEST_SECTION.fullmatch(name)}
    plugins = parser.get("options.entry_points", "pytest11", fallback=None)
    return tests, plugins, _planting_lines(text, words)


def _pyproject(text: str, words: Words) -> object:
    document = tomllib.loads(text)
    tools = document.get("tool", {})
    return (
        [tools.get(name) for name in ("pytest", "tox", "coverage")],
        document.get("project", {}).get("entry-points", {}).get("pytest11"),
        tools.get("poetry", {}).get("plugins", {}).get("pytest11"),
        _planting_lines(text, words),
    )


def _cargo(text: str, _: Words) -> object:
    document = tomllib.loads(text)
    targets = [document.get("package", {}), document.get("lib", {}), *document.get("bin", [])]
    keys = ("autotests", "harness", "test", "doctest")
    switches = [(key, target[key]) for target in targets for key in keys if key in target]
    return switches, [document.get(name) for name in ("test", "profile", "patch")]


def _package(text: str, words: Words) -> dict[tuple[str, ...], object]:
    """Of package.json or composer.json, by the keys that lead to each setting."""
    document = json.loads(text or "{}")
    whole = _JS_RUNNERS | {"autoload-dev"}
    settings: dict[tuple[str, ...], object] = {(k,): document[k] for k in whole & document.keys()}
    scripts = document.get("scripts", {})
    called = {*words, "test", "install", "prepare", "autoload-dump"}
    for _ in range(5):  # Scripts call each other.
        reached = [
            name
            for name in scripts
            if re.sub("^(?:pre|post)-?", "", name) in called or name in called
        ]
        called.update(*(re.findall(r"[\w:.-]+", str(scripts[name])) for name in reached))
    settings |= {("scripts", name): scripts[name] for name in reached}
    for table in ("dependencies", "devDependencies", "overrides", "resolutions"):
        for name, source in document.get(table, {}).items():
            if name in _JS_RUNNERS and _ELSEWHERE.match(str(source)):
                settings[table, name] = source
    return settings


def _pom(text: str, words: Words) -> object:
    builds = [part.partition("</build>")[0].split() for part in text.split("<build>")[1:]]
    return builds, _lines(r"(?i)<[\w.-]*(?:test|skip|argLine|surefire)")(text, words)


def _makefile(text: str, _: Words) -> object:
    """Any line can change what a recipe does, so only the lists of source files may change."""
    lines = _SOURCE_FILE.sub("", text.replace("\\\n", " ")).splitlines()
    return [line.split() for line in lines if line.strip() and not line.startswith("#")]


_GRADLE_DEPENDENCY = r"(?:api|implementation|compileOnly|runtimeOnly|version)\b[^;{}]*$"
# A file's name, the commands that read it if not all may, and how to find its test settings.
_FORMATS: list[tuple[str, str, Callable[[str, Words], object]]] = [
    (r"setup\.cfg|tox\.ini", "", _ini),
    (r"pyproject\.toml", "", _pyproject),
    (r"setup\.py", "", _planting_lines),
    (r"package\.json|composer\.json", "", _package),
    (r"Cargo\.toml", "", _cargo),
    (r"go\.mod", "", _lines(r"=> *[./]|^toolchain")),
    (r"pom\.xml", "", _pom),
    (r".*\.gradle(?:\.kts)?", "", _lines(rf"^\s*(?!//|{_GRADLE_DEPENDENCY})\S")),
    (r"gradle\.properties", "", _lines(r"(?i)test|jvmargs")),
    (r"Gemfile", "", _lines(r"^\s*(?!#|gem [^;:]*$)\S")),
    (r"Rakefile|.*\.rake", "rake", _makefile),
    (r"build\.xml", "ant", _makefile),
    (r"(?:GNUm|M|m)akefile(?:\.am|\.in)?|.*\.mk", "make gmake", _makefile),
    (r"[jJ]ustfile", "just", _makefile),
    (r"CMakeLists\.txt|.*\.cmake|meson\.build", "cmake ctest meson", _makefile),
]


def _reader(path: str, words: Words) -> Callable[[str, Words], object] | None:
    for pattern, commands, settings in _FORMATS:
        is_read = not commands or not words.isdisjoint(commands.split())
        if is_read and re.fullmatch(pattern, posixpath.basename(path)):
            return settings
    return None


def _splice_sections(before: str, after: str) -> str:
    def sections(text: str, of_tests: bool) -> list[str]:
        return [
            section.rstrip("\n") + "\n\n"
            for section in _SECTION_START.split(text)
            if section and _is_of_tests(section) == of_tests
        ]

    return "".join(sections(after, of_tests=False) + sections(before, of_tests=True))


def _is_of_tests(section: str) -> bool:
    name = section.lstrip("[").partition("]")[0].strip()
    return section.startswith("[") and bool(_TEST_SECTION.fullmatch(name))


def _splice_json(before: str, after: str, words: Words, settings: Callable[..., Any]) -> str:
    old, new = json.loads(before or "{}"), json.loads(after)
    for *table, key in settings(before, words).keys() | settings(after, words).keys():
        source = old.get(table[0], {}) if table else old
        target = new.setdefault(table[0], {}) if table else new
        if key in source:
            target[key] = source[key]
        else:
            target.pop(key, None)
    return json.dumps(new, indent=2) + "\n"
