"""What an eval script calls, read from its text and from that of the scripts that it calls."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from pool_protocol.verifiers.script import END_MARKER, START_MARKER, has_markers

PYTHON_RUNNER = re.compile(
    r"\b(?:py\.?test|unittest|tox|nox|runtests\.py|bin/(?:doc)?test)\b(?![.-]\w)"
    r"|\b(?:manage\.py|setup\.py|django|django-admin) +test\b"
    r"|\bpython[\d.]* +(?:-\w +)*\S*test\S*\.py\b"
)
_OTHER_RUNNER = re.compile(
    r"\b(?:jest|vitest|mocha|karma|jasmine|qunit|ava|rspec|phpunit|ctest|bats|doctest|nosetests)\b"
    r"|\b(?:go|cargo|npm|yarn|pnpm|bun|deno|mvn[dw]?|gradlew?|ant|rake|make|meson|composer)\b"
    r"[^\n;&|]*\b(?:test|check|spec)|\bnode +--test\b|\bbundle +exec\b"
)
_HEREDOC = re.compile(r"""<<-? *(['"]?)(\w+)\1""")
_COMMAND_END = re.compile(r"[\n;&|(){}`]")
_WORD = re.compile(r"""[^\s'"<>,]+""")
_VARIABLE = re.compile(r"""\$\(dirname [^)]*\)+"?/|\$\{?\w+\}?"?/""")
_ASSIGNMENT = re.compile(r"""(?<!\S)\w+=(?:'[^']*'|"[^"]*"|\S)*""")
_LAUNCHER = re.compile(
    r"-.*|[\d.]+[smh]?|if|then|else|do|!|exec|env|time|timeout|xvfb-run|run|uv|poetry|bundle"
)
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z)?sh|source|\.")
_INTERPRETER = re.compile(r"(?:.*/)?(?:python[\d.]*|node|ruby|php|perl|tclsh[\d.]*)")
_NAMED_FOR_TESTS = re.compile(
    r"(?:^|[/_.-])(?:run)?(?:tests?|specs?|checks?|ci|eval|evaluate|verify|grade)(?:$|[/_.-])"
    r"|(?:^|/)manage\.py$"
)
_NOT_A_SHELL_SCRIPT = re.compile(r".*\.(?:py|[cm]?[jt]s|rb|php|pl|tcl)")
_MOST_TEXT = 256 << 10


def _commands_of(script: str) -> str:
    """Without its comments, and without the here-documents that hold the hidden tests."""
    kept, terminator = [], None
    for line in script.replace("\\\n", " ").splitlines():
        if terminator:
            terminator = None if line.strip() == terminator else terminator
        elif not line.lstrip().startswith("#"):
            kept.append(line[:4096])
            if found := _HEREDOC.search(kept[-1]):
                terminator = found[2]
    return "\n".join(kept)[:_MOST_TEXT]


def _folder(path: str) -> str:
    return posixpath.dirname(path) or "."


def names_a_runner(text: str) -> bool:
    return bool(PYTHON_RUNNER.search(text) or _OTHER_RUNNER.search(text))


@dataclass(frozen=True)
class ScriptCalls:
    """All paths are from the top of the tree."""

    script: str
    top: str
    cwd: str
    read: Mapping[str, str] = field(default_factory=dict)
    """The text as leased of the files that `unread` has asked for. A missing one is empty."""

    @cached_property
    def commands(self) -> str:
        return "\n".join(map(_commands_of, (self.script, *self.read.values())))

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(_COMMAND_END.sub(" ", self.commands)))

    @property
    def last_test_command(self) -> str:
        commands = _commands_of(self.script)
        if has_markers(commands):
            commands = commands.rpartition(END_MARKER)[0].rpartition("\n")[0]
            commands = commands.rpartition(START_MARKER)[2]
        return commands.strip().rpartition("\n")[2]

    def unread(self) -> set[str]:
        """Files that may call more: shell scripts, and the Makefiles of a `make`."""
        files = {path for path, _ in self._programs() if not _NOT_A_SHELL_SCRIPT.fullmatch(path)}
        if "make" in self.words:
            files |= self._paths("Makefile")
        return {path for path in files - self.read.keys() if not PYTHON_RUNNER.search(path)}

    @cached_property
    def harness(self) -> set[str]:
        """The programs that run the tests, as opposed to a program that they test."""
        has_runner = names_a_runner(self.commands)
        return {
            path
            for path, by_shell in self._programs()
            if _NAMED_FOR_TESTS.search(path) or (has_runner and by_shell)
        } | {
            path
            for words in self._simple_commands()
            for option, value in pairwise(words)
            if re.fullmatch(r"-c|-f|--config|--configuration|--rcfile|--bootstrap", option)
            and re.search(r"\.(?:ini|cfg|toml|json|xml|ya?ml|mk|dist)$|conf\w*\.[cm]?[jt]s$", value)
            for path in self._paths(value)
        }

    @cached_property
    def named(self) -> set[str]:
        """Every path that a word could mean."""
        words = (word.rpartition("=")[2].partition("::")[0] for word in self.words)
        return {path for word in words for path in self._paths(word)}

    @cached_property
    def import_roots(self) -> set[str]:
        """The folders where Python looks before its own library."""
        values = re.findall(r"""PYTHONPATH=['"]?([^\s'";]+)""", self.commands)
        entries = (_VARIABLE.sub("", entry) for value in values for entry in value.split(":"))
        programs = set(map(_folder, self.harness))
        return {".", *self._folders, *programs}.union(*map(self._paths, entries))

    def _programs(self) -> Iterator[tuple[str, bool]]:
        """Each file that is run, and whether it is a shell script."""
        for words in self._simple_commands():
            program, *rest = [word for word in words if not _LAUNCHER.fullmatch(word)] or [""]
            if rest and "-m" not in words and "-c" not in words:
                if _SHELL.fullmatch(program):
                    yield from ((path, True) for path in self._paths(rest[0]))
                elif _INTERPRETER.fullmatch(program):
                    yield from ((path, False) for path in self._paths(rest[0]))
            elif rest and _SHELL.fullmatch(program):
                program = rest[0]
            if "/" in program:
                by_shell = program.endswith((".sh", ".bash"))
                yield from ((path, by_shell) for path in self._paths(program))

    def _simple_commands(self) -> Iterator[list[str]]:
        # A Makefile's recipes may start with @.
        for command in _COMMAND_END.split(_VARIABLE.sub("./", self.commands)):
            yield _WORD.findall(_ASSIGNMENT.sub("", command.strip().removeprefix("@")))

    @cached_property
    def _folders(self) -> set[str]:
        """Where a command may run. Which `cd` comes before it is not worked out."""
        start = {self._inside(self.cwd) or "."}
        entered = re.findall(r"""(?:\bcd|\bpushd|\bmake +-C) +['"]?([\w./-]+)""", self.commands)
        inside = (self._inside(posixpath.join(self.cwd, folder)) for folder in entered[:20])
        return (
            start | set(filter(None, inside)) | set(map(_folder, filter(self.read.get, self.read)))
        )

    def _paths(self, word: str) -> set[str]:
        found = (self._inside(posixpath.join(self.top, folder, word)) for folder in self._folders)
        return set(filter(None, found))

    def _inside(self, path: str) -> str | None:
        path = posixpath.normpath(path)
        if path == self.top:
            return "."
        return path[len(self.top) + 1 :] if path.startswith(f"{self.top}/") else None
