"""A batch sends its whole task, and reuses a verdict only while all that gave it is the same."""

import subprocess
import uuid

import pytest

from tests.batch import kit
from tests.batch.kit import arguments, prediction, report, results, task
from tests.support import images

CHEAT = kit.edit("conftest.py", None, "import calc\ncalc.sub = lambda a, b: 2\n")


def test_a_parser_gets_its_rows_version(tmp_path, server):
    row = task("a", log_parser="parse_log_lighthouse", version="9.5", eval_script="echo '✓ a'")
    kit.run(*arguments(tmp_path, [row], None, "--url", server.url, "--official"))
    assert report(tmp_path / "out")["completed_ids"] == ["a"]


@pytest.mark.slow
def test_other_defaults_at_the_pool_grade_everything_again(tmp_path, start_pool):
    lax, strict = start_pool("--no-protect-tests", "--no-confirm"), start_pool()

    def resolved(pool, *more):
        kit.run(
            *arguments(tmp_path, [task("a")], [prediction("a", CHEAT)], "--url", pool.url, *more)
        )
        return report(tmp_path / "out")["resolved_ids"]

    assert (resolved(lax), resolved(strict), resolved(lax)) == (["a"], [], ["a"])
    assert len(results(tmp_path / "out")) == 2


@pytest.mark.slow
def test_a_new_image_under_the_same_name_is_graded_again(tmp_path, server):
    name = f"swe-pool-test/moving:{uuid.uuid4().hex}"
    fixed = images.derive("already-fixed", "RUN echo 'sub = lambda a, b: a - b' >>/testbed/calc.py")
    patch = prediction("a", kit.edit("notes", None, "Nothing.\n"))

    def resolved_on(image):
        subprocess.run(["docker", "tag", image, name], check=True)
        kit.run(*arguments(tmp_path, [task("a", image=name)], [patch], "--url", server.url))
        return report(tmp_path / "out")["resolved_ids"]

    try:
        assert (resolved_on(fixed), resolved_on(images.plain())) == (["a"], [])
    finally:
        subprocess.run(["docker", "rmi", name], check=True)


def test_a_finished_report_is_replaced_only_when_asked(tmp_path, server):
    def run(model, *more, status=0):
        patches = [prediction(name, "", model) for name in "ab"]
        command = arguments(tmp_path, [task("a"), task("b")], patches, "--url", server.url, *more)
        return kit.run(*command, status=status).stderr

    run("first")
    finished = report(tmp_path / "out")
    assert finished["model_name_or_path"] == "first"
    assert "leaves out" in run("first", "--id", "a", status=1)
    assert "the results of first" in run("second", status=1)
    assert report(tmp_path / "out") == finished
    run("second", "--replace")
    assert report(tmp_path / "out")["model_name_or_path"] == "second"
