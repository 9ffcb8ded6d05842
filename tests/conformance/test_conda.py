"""An image whose .bashrc activates conda, as SWE-bench's do."""

import pytest

from tests.conformance.shell import muted_signals, sh

pytestmark = pytest.mark.slow  # The image takes minutes to build.

TESTBED = "/opt/miniconda3/envs/testbed"
WHICH_PYTHON = "python -c 'import sys; print(sys.prefix)'"


@pytest.fixture(scope="module")
def conda_box(backend, pool, conda_image):
    with pool.lease(backend.provide(conda_image)) as lease:
        yield lease


def test_a_command_gets_the_activated_python(conda_box):
    assert sh(conda_box, f"{WHICH_PYTHON}; echo $CONDA_DEFAULT_ENV") == f"{TESTBED}\ntestbed\n"


def test_the_images_path_comes_after_the_activated_one(conda_box):
    path = sh(conda_box, "echo $PATH").split(":")
    assert path.index("/opt/miniconda3/bin") > path.index(f"{TESTBED}/bin") == 0


def test_conda_activate_works_and_does_not_carry_over(conda_box):
    assert sh(conda_box, f"conda activate base && {WHICH_PYTHON}") == "/opt/miniconda3\n"
    assert sh(conda_box, WHICH_PYTHON) == f"{TESTBED}\n"


def test_variables_and_functions_are_those_of_a_new_login_shell(conda_box):
    describe = (
        "env | grep -v -e ^_= -e ^SHLVL= -e ^PATH= | sort; declare -f; umask; echo $- $SHELLOPTS"
    )
    # The first process has the container's own environment, untouched by any profile.
    afresh = 'mapfile -d \'\' first </proc/1/environ; env -i HOME=~ "${first[@]}" bash -lc "$(cat)"'
    assert sh(conda_box, describe) == sh(conda_box, afresh, stdin=describe)


def test_there_is_no_terminal_no_input_and_no_ignored_signal(conda_box):
    assert sh(conda_box, "tty; cat", timeout=60) == "not a tty\n"
    assert muted_signals(conda_box) == 0


def test_a_large_tree_is_diffed_and_graded_with_that_python(conda_box):
    assert conda_box.diff() == ""
    sh(conda_box, "echo 'EDITED = 1' >>sympy/release.py")
    patch = conda_box.diff()
    assert patch.count("diff --git") == 1
    script = "conda activate testbed; python sympy/release.py && grep EDITED sympy/release.py"
    verdict = conda_box.evaluate(patch, f"set -e; {script}; {WHICH_PYTHON}")
    assert verdict.resolved, verdict
    assert TESTBED in verdict.output
