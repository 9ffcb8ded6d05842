"""The manual is true: its links, command lines, tables and Python examples.

Every Python block runs against a real pool, with `pool`, `box`, `image`, `patch`, `eval_script`,
the client's names and a `tasks.jsonl` at hand. Its images and task ids are swapped for the test's.
One below a `<!-- fragment -->` line is only compiled, and its imports from this project checked.
"""

import ast
import asyncio
import inspect
import re
import shlex
from functools import cache
from urllib.parse import unquote

import pytest
import typer
from markdown_it import MarkdownIt

import pool_client
from pool_cli.main import app
from pool_server.config.flags import flag
from pool_server.config.settings import Settings
from tests.batch import kit
from tests.support import tables
from tests.support.paths import ROOT
from tests.support.pools import PoolProcess

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
OURS = ("pool_client", "pool_server", "eval_scripts", "pool_cli")
COMMANDS = typer.main.get_command(app).commands
# At the start of a command, so not in `pip install swe-pool` or `kubectl -n swe-pool get`.
CALL = re.compile(
    r"(?:^|[|&;] )\s*(?:\$ |\w+=\S* +)*(?:\S*bin/)?swe-pool +([^|&;\n]+)", re.MULTILINE
)
IMAGE = re.compile(
    r"""((?:\.lease|\.group|\.prewarm|pool\.open)\(\s*|\bimage ?= ?)(["'])[^"'\n]+\2"""
)
PATCH = (
    "diff --git a/new b/new\nnew file mode 100644\n--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n"
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def with_a_task(tmp_path_factory):
    tasks = tmp_path_factory.mktemp("examples") / "tasks.jsonl"
    kit.save(tasks, [kit.task("calc-1")])
    with PoolProcess("--tasks", tasks) as server:
        yield server, tasks.parent


def tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        yield token
        yield from token.children or ()


@cache
def anchors(page):
    parsed = MarkdownIt().parse(page.read_text())
    titles = [parsed[i + 1].content for i, each in enumerate(parsed) if each.type == "heading_open"]
    generated = set(re.findall(r"^::: (\S+)", page.read_text(), re.MULTILINE))
    return generated | {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles}


def examples():
    for page in PAGES:
        lines = page.read_text().splitlines()
        for token in tokens(page):
            if token.type == "fence" and token.info == "python":
                start = token.map[0]
                fragment = "<!-- fragment -->" in "".join(lines[max(start - 2, 0) : start])
                yield pytest.param(token.content, fragment, id=f"{page.name}:{start + 1}")


def flags_of(name):
    known = {"--help", "-h"}
    commands = getattr(COMMANDS[name], "commands", {name: COMMANDS[name]})
    for parameter in (each for command in commands.values() for each in command.params):
        known |= {*parameter.opts, *parameter.secondary_opts}
    if name in ("serve", "doctor"):
        for setting, field in Settings.model_fields.items():
            known |= {flag(setting), flag(f"no_{setting}" if field.annotation is bool else setting)}
    return known


@every_page
def test_relative_links_resolve(page):
    for token in tokens(page):
        target = token.attrGet("href") or token.attrGet("src")
        if target and not re.match(r"\w+:", target):
            name, _, anchor = unquote(target).partition("#")
            path = (page.parent / name).resolve() if name else page
            assert path.exists() and path.is_relative_to(ROOT), target
            assert not anchor or path.suffix != ".md" or anchor in anchors(path), target


@every_page
def test_command_lines_name_real_commands_and_flags(page):
    for token in tokens(page):
        if token.type == "code_inline" or token.info in ("sh", "bash", "shell", "console"):
            for line in CALL.findall(token.content.replace("\\\n", " ")):
                name, *words = shlex.split(line, comments=True)
                assert name in (*COMMANDS, "--help", "--version", "COMMAND"), line
                if name in COMMANDS and name != "mini":  # That one passes its flags on.
                    used = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
                    assert used <= flags_of(name), line


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_tables_match_the_code(page):
    assert page.read_text() == tables.up_to_date(page), "run: python -m tests.support.tables"


def test_every_alert_has_its_cure():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    assert re.findall(r"`(SwePool\w+)`", (ROOT / "docs/operations.md").read_text()) == alerts


@pytest.mark.slow
@pytest.mark.parametrize(("source", "fragment"), list(examples()))
def test_python_examples_run(source, fragment, request, monkeypatch):
    if fragment:
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                line = ast.unparse(node)
                if line.split()[1].startswith(OURS):
                    exec(line, {})
        return
    server, folder = request.getfixturevalue("with_a_task")
    image = request.getfixturevalue("plain_image")
    monkeypatch.setenv("SWE_ENV_SERVER_URL", server.url)
    monkeypatch.delenv("SWE_POOL_TOKEN", raising=False)
    monkeypatch.chdir(folder)
    source = IMAGE.sub(lambda found: f"{found[1]}{image!r}", source)
    source = re.sub(r"""Pool\((["'])http[^"']+\1""", f"Pool({server.url!r}", source)
    source = re.sub(r'task_id="[^"]+"', 'task_id="calc-1"', source)
    code = compile(source, request.node.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    pool = pool_client.Pool(server.url)
    names = {name: getattr(pool_client, name) for name in pool_client.__all__}
    names |= {"__name__": "__main__", "pool": pool, "image": image}
    names |= {"patch": PATCH, "eval_script": "test -f new"}
    blocking, lease_id = pool_client.SyncPool(server.url), None
    if re.search(r"\bbox\b", source) and "as box" not in source:
        lease_id = blocking.request("POST", "/allocate", {"image": image})["lease_id"]
        names["box"] = pool.attach(lease_id)
    try:
        if inspect.iscoroutine(result := eval(code, names)):
            asyncio.run(result)
    finally:
        if lease_id:
            blocking.close_lease(lease_id)
