"""The package as a user gets it: plain or with one extra, and far from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.batch import kit
from tests.support.paths import ROOT
from tests.support.pools import clean_environment, free_port
from tests.tasks.rows import row

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
WORKFLOW = ROOT / ".github/workflows/ci.yml"
# For an extra: the package that it brings, and a part of the name of the modules that may need it.
NEEDED_AT_IMPORT = {
    "swebench": ("swebench", "pool_protocol.verifiers.swebench_rule"),
    "kubernetes": ("kubernetes_asyncio", "pool_server.runtime.kubernetes."),
}
PLUG_INS = ("pool_client.harbor", "pool_client.inspect", "pool_client.nemo_gym")
"""Only their frameworks import these."""
IMPORT_ALL = """
import importlib, json, sys
failed = {}
for module in sys.argv[1:]:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        failed[module] = error.name
print(json.dumps(failed))
"""


def run(*command, cwd, status=0, **variables):
    environment = clean_environment(**variables)
    del environment["PYTHONPATH"]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + (result.stderr if status else "")


def uv(*arguments, cwd):
    """uv links packages from its cache, so an install takes seconds. It gets pip's index."""
    ask = [sys.executable, "-m", "pip", "config", "get", "global.index-url"]
    index = os.getenv("PIP_INDEX_URL") or subprocess.run(ask, capture_output=True).stdout.decode()
    named = {"UV_DEFAULT_INDEX": index.strip()} if index else {}
    if {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & set(os.environ):
        named = {}
    pins = str(ROOT / "constraints.txt")
    command = Path(sys.executable).with_name("uv")
    run(command, *arguments, cwd=cwd, UV_CONSTRAINT=pins, UV_BUILD_CONSTRAINT=pins, **named)


def install(wanted, folder):
    """Install into an empty environment, and give its `python` and its `swe-pool`."""
    python = folder / "venv/bin/python"
    uv("venv", "--python", sys.executable, "venv", cwd=folder)
    uv("pip", "install", "--python", python, wanted, cwd=folder)
    return python, python.with_name("swe-pool")


def install_and_import(wheel, extra, folder):
    """Every module must import, but for those that belong to another extra."""
    python, command = install(f"{wheel}[{extra}]" if extra else wheel, folder)
    names = zipfile.ZipFile(wheel).namelist()
    modules = [name[:-3].replace("/", ".") for name in names if name.endswith(".py")]
    modules = [name.removesuffix(".__init__") for name in modules if "__main__" not in name]
    modules = [name for name in modules if ".confirm.probe" not in name]  # It runs in containers.
    modules = [name for name in modules if not name.startswith(PLUG_INS)]
    failed = json.loads(run(python, "-c", IMPORT_ALL, *modules, cwd=folder))
    excused = {needs: where for name, (needs, where) in NEEDED_AT_IMPORT.items() if name != extra}
    assert not {
        module: missing
        for module, missing in failed.items()
        if missing not in excused or excused[missing] not in module
    }
    return python, command


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, folder)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All")):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, repository, cwd=folder)
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_has_every_file_of_the_packages_and_no_other(repository, wheel):
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    paths = (path for name in PACKAGES for path in (repository / name).rglob("*"))
    assert shipped == {str(path.relative_to(repository)) for path in paths if path.is_file()}
    assert {f"{name}/py.typed" for name in PACKAGES} <= shipped


def test_a_plain_install_imports_and_runs_the_demo(wheel, start_engine, tmp_path):
    _, command = install_and_import(wheel, None, tmp_path)
    host = start_engine().host
    assert "resolved" in run(command, "demo", cwd=tmp_path, DOCKER_HOST=host)
    flags = ("--port", "0", "--min-free-disk", "1m")
    advice = run(command, "doctor", *flags, cwd=tmp_path, DOCKER_HOST=host)
    assert "pip install 'swe-pool[swebench]'" in advice


def test_an_install_from_git_has_every_file_of_the_wheel(repository, wheel, tmp_path):
    _, command = install(f"git+{repository.as_uri()}", tmp_path)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages")
    assert [
        name for name in zipfile.ZipFile(wheel).namelist() if not (installed / name).exists()
    ] == []
    assert "demo" in run(command, "--help", cwd=tmp_path)


def test_the_swebench_extra_grades_by_test_lists(wheel, tmp_path):
    _, command = install_and_import(wheel, "swebench", tmp_path)
    run(command, *kit.arguments(tmp_path, [kit.task("a")], None), cwd=tmp_path)
    assert kit.report(tmp_path / "out")["resolved_ids"] == ["a"]
    assert "graded by tests" in (tmp_path / "out/report.html").read_text()


def test_the_datasets_extra_reads_a_dataset_and_parquet(wheel, tmp_path):
    python, _ = install_and_import(wheel, "datasets", tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/README.md").write_text("A card.")
    program = f"""
import pool_tasks, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{row()!r}]), "folder/rows.parquet")
tasks = pool_tasks.TaskSet.open("folder")
tasks.write(tasks.ids, "tasks.parquet")
print(*pool_tasks.TaskSet.open("tasks.parquet").ids)
"""
    assert run(python, "-c", program, cwd=tmp_path, HF_HUB_OFFLINE="1") == "acme__calc-1\n"


def test_the_kubernetes_extra_calls_the_cluster_of_a_kubeconfig(wheel, tmp_path):
    _, command = install_and_import(wheel, "kubernetes", tmp_path)
    nowhere = f"127.0.0.1:{free_port()}"
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": f"http://{nowhere}"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    flags = ("--runtime", "kubernetes", "--kube-config", "config", "--port", "0")
    assert nowhere in run(command, "doctor", *flags, cwd=tmp_path, status=1)


def test_the_mini_extra_loads_the_batch_runner(wheel, tmp_path):
    _, command = install_and_import(wheel, "mini", tmp_path)
    own = {"MSWEA_GLOBAL_CONFIG_DIR": str(tmp_path), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    # Only the runner's own parser knows that this option needs a value.
    refusal = run(command, "mini", "--subset", cwd=tmp_path, status=2, **own)
    assert "requires an argument" in refusal


def test_the_workflow_calls_the_targets_of_the_ci_script():
    targets = yaml.safe_load(WORKFLOW.read_text())["jobs"]["make"]["strategy"]["matrix"]["target"]
    in_script = re.findall(r"\bmake ([\w-]+)", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    assert set(targets) == set(in_script) - {"images", "install"}  # The tests build what they need.


def test_actionlint_accepts_the_workflow(tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba, which `make test-all` installs")
    prefix = tmp_path / "tools"
    run(
        "micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "actionlint", cwd=tmp_path
    )
    assert run(prefix / "bin/actionlint", WORKFLOW, cwd=ROOT) == ""
