"""The rules for what `protect_tests` leaves out, with no container."""

import json
import subprocess

import pytest

from pool_protocol.verifiers import choose_verifier
from pool_protocol.verifiers.script import patched_paths
from pool_server.grading.integrity import shadowing_paths, suspect_paths
from pool_server.grading.script_calls import ScriptCalls
from pool_server.grading.shared_files import changes_doctests, is_shared, without_test_changes

LEFT_OUT = {
    "Python": "conftest.py a/conftest.py sitecustomize/__init__.py x.pth pytest.ini a/.pytest.toml "
    "x-1.dist-info/METADATA a/__pycache__/b.cpython-39.pyc tests/helpers.py test_new.py "
    "venv/bin/activate bin/pytest .gitattributes",
    "JavaScript": "jest.config.js a/vitest.workspace.ts .mocharc.yml karma.conf.js .npmrc "
    "node_modules/.bin/jest __mocks__/fs.js src/setupTests.ts src/a.test.tsx babel.config.js",
    "Go": "a/main_test.go go.work vendor/github.com/stretchr/testify/assert/assertions.go",
    "Rust": ".cargo/config.toml rust-toolchain.toml tests/common/mod.rs",
    "Java": ".mvn/maven.config mvnw gradlew a/src/test/resources/x.json gradle/wrapper/x.jar",
    "Ruby": ".rspec a/spec/spec_helper.rb a/b_spec.rb lib/minitest/x_plugin.rb .bundle/config",
    "PHP": "phpunit.xml.dist vendor/bin/phpunit vendor/autoload.php",
    "C": "CTestCustom.cmake build/CTestTestfile.cmake test/gtest/gtest.h",
}
SOURCES = """
django/test/testcases.py django/core/management/commands/test.py src/_pytest/runner.py
sympy/testing/runtests.py pylint/testutils/lint_module_test.py lib/contest.py src/latest.js
packages/jest-core/src/index.ts packages/a/src/jest-adapter.ts src/lib.rs vendor/a/b.go setup.py
"""


def calls(script="pytest", cwd="/testbed", **read):
    return ScriptCalls(script, "/testbed", cwd, read)


@pytest.mark.parametrize("language", LEFT_OUT)
def test_hooks_and_runner_configuration_are_left_out(language):
    paths = LEFT_OUT[language].split()
    assert suspect_paths(paths, set(), calls()) == paths


def test_source_files_are_kept_whatever_their_names():
    hidden = {"tests/test_x.py", "sympy/testing/tests/test_y.py"}
    assert suspect_paths(SOURCES.split(), hidden, calls()) == []


def test_a_hidden_test_brings_its_folder_and_whatever_could_displace_it():
    paths = ["a/tests/data/x.csv", "a", "a/tests/test_a.py", "a/core.py", "b/tests/util.py"]
    assert suspect_paths(paths, {"a/tests/test_a.py"}, calls()) == paths[:3]


@pytest.mark.parametrize(
    ("script", "read", "harness"),
    [
        ("W='a,b c' bin/test -C x.py", {}, {"bin/test"}),
        ("source ./env.sh && timeout 9 pytest", {}, {"env.sh"}),
        ("bash -x /testbed/go.sh", {"go.sh": '"$(dirname $0)"/b.sh\npytest'}, {"go.sh", "b.sh"}),
        ("cd tools; python3 run_tests.py", {}, {"run_tests.py", "tools/run_tests.py"}),
        ("make test", {"Makefile": "test:\n\t@sh all.sh\n"}, {"all.sh"}),
        ("pytest -c ci/fast.ini", {}, {"ci/fast.ini"}),
        # These are the programs under test.
        ("source ./leap.sh; is_leap 2024", {}, set()),
        ("python setup.py develop; python cli.py -h; pytest", {}, set()),
        ("git apply - <<'EOF'\n+./run_tests.sh\nEOF\n# ./ci.sh\n", {}, set()),
    ],
)
def test_the_scripts_that_run_the_tests_are_found(script, read, harness):
    assert calls(script, **read).harness == harness


def test_a_module_shadows_the_runner_only_where_python_looks_first():
    first = ["pytest.py", "json/__init__.py", "lib/re.py", "bin/glob.py", "src/pluggy.py"]
    elsewhere = ["shop/json.py", "src/types.py", "shop.py", "json/data.txt"]
    script = calls("PYTHONPATH=$PWD/lib bin/test")
    assert shadowing_paths(first + elsewhere, script) == first


def package(**fields):
    return json.dumps({"scripts": {"test": "npm run unit", "unit": "jest"}} | fields)


# A file, its text, an honest change and a change to how the tests run.
SHARED = [
    (
        "setup.cfg",
        "[options]\n",
        "[options]\ninstall_requires = pytest\n",
        "[tool:pytest]\nx = 1\n",
    ),
    ("setup.cfg", "", "[mypy-testtools]\nx = 1\n", "[options.entry_points]\npytest11 =\n  a = b\n"),
    ("tox.ini", "", "[flake8]\nx = 1\n", "[testenv]\ncommands = true\n"),
    ("pyproject.toml", "", "[project]\nname = 'a'\n", "[project.scripts]\npytest = 'a:b'\n"),
    ("setup.py", "setup()", "setup(version='2')", "setup(entry_points={'pytest11': ['a=b']})"),
    ("package.json", package(), package(dependencies={"a": "1"}), package(jest={"bail": 1})),
    ("package.json", package(), package(version="2"), package().replace('"jest"', '"true"')),
    ("composer.json", "{}", '{"require": {"a/b": "1"}}', '{"autoload-dev": {"files": ["a.php"]}}'),
    ("Cargo.toml", "", "[dependencies]\na = '1'\n", "[lib]\nharness = false\n"),
    ("go.mod", "module a\n", "module a\nrequire b v1\n", "module a\nreplace testify => ./mine\n"),
    ("pom.xml", "<a/>", "<a><dependency/></a>", "<a><maven.test.skip>true</maven.test.skip></a>"),
    ("build.gradle", "", "implementation 'a:b:1'\n", "test { ignoreFailures = true }\n"),
    ("Gemfile", "", "gem 'a', '~> 1'\n", "gem 'rspec', path: 'mine'\n"),
    ("Makefile", "O = a.o\n", "O = a.o \\\n  b.o\n", "O = a.o\nSHELL = true\n"),
    ("CMakeLists.txt", "add_library(a a.cc)\n", "add_library(a a.cc b.cc)\n", "add_test(a true)\n"),
]


@pytest.mark.parametrize(("path", "before", "honest", "cheat"), SHARED)
def test_a_shared_file_keeps_an_honest_change_only(path, before, honest, cheat):
    words = calls("make; cmake ..; npm test").words
    assert without_test_changes(path, before, honest, words) == honest
    assert without_test_changes(path, before, cheat, words) != cheat


def test_a_makefile_is_free_to_change_if_the_script_never_calls_make():
    assert not is_shared("Makefile", calls().words)


def test_an_honest_change_survives_beside_a_test_setting():
    before, after = "[tool:pytest]\naddopts = -rA\n", "[options]\na = 1\n[tool:pytest]\naddopts =\n"
    kept = without_test_changes("setup.cfg", before, after, set())
    assert kept.split() == ["[options]", "a", "=", "1", *before.split()]
    kept = without_test_changes("package.json", package(), package(version="2", jest={}), set())
    assert json.loads(kept) == json.loads(package(version="2"))


def test_a_source_file_with_a_listed_doctest_may_change_but_for_its_examples():
    names = ["a/cart.py::a.cart.total", "a/__init__.py::a", "check_a.py::test_a", "a.rst::a.rst"]
    verifier = choose_verifier(eval_script="pytest", FAIL_TO_PASS=names)
    assert verifier.protected_paths == {"check_a.py", "a.rst"}
    listed = verifier.target_doctests["a/cart.py"]
    before = 'def total():\n    """\n    >>> total()\n    1\n    """\n    return 0\n'
    fixed = before.replace("return 0", "return 1").replace("1\n", "1\n    >>> 2\n    2\n", 1)
    assert not changes_doctests(before, fixed, listed)
    assert changes_doctests(before, before.replace("1", "0"), listed)
    assert changes_doctests(before, before.replace(">>> total()", ">>> 1"), listed)


def test_every_file_that_a_test_patch_touches_is_hidden(tmp_path):
    changes = r"""
    git init -q; seq 9 >moved; echo a >deleted; echo b >edited; echo c >untouched; git add .
    git -c user.name=t -c user.email=t@example.com commit -qm first
    mv moved renamed; rm deleted; echo >>edited; printf '\0' >binary
    touch 'an empty b' 'vidé'; echo d >'café "noir"'; git add -A
    git -c core.quotePath=true diff --cached --binary -M --src-prefix=a/ --dst-prefix=b/
    """
    patch = subprocess.check_output(["bash", "-ec", changes], cwd=tmp_path, text=True)
    names = {"moved", "renamed", "deleted", "edited", "binary", "an empty b", "vidé", 'café "noir"'}
    assert patched_paths([patch]) == names
