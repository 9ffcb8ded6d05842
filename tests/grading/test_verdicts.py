"""From a script's run to its verdict."""

import asyncio
import time

import pytest

from pool_client import BadRequest, GradedBy, Outcome, Pool
from tests.grading.scripts import LISTS, PYTEST, RIGHT, TARGET, WRONG, marked
from tests.support import images

with_and_without_lists = pytest.mark.parametrize(
    ("lists", "graded_by"),
    [(LISTS, GradedBy.TESTS), ({}, GradedBy.TEST_EXIT_CODE)],
    ids=["lists", "no lists"],
)


@with_and_without_lists
async def test_a_marked_script_whose_tests_pass_resolves(grade, lists, graded_by):
    verdict = await grade(RIGHT, marked(PYTEST), **lists)
    assert (verdict.resolved, verdict.outcome) == (True, Outcome.RESOLVED)
    assert (verdict.graded_by, verdict.returncode) == (graded_by, 0)


@with_and_without_lists
async def test_failing_tests_do_not_resolve_though_the_last_line_succeeds(grade, lists, graded_by):
    verdict = await grade(WRONG, marked(PYTEST), **lists)
    assert (verdict.resolved, verdict.outcome) == (False, Outcome.TESTS_FAILED)
    assert (verdict.graded_by, verdict.returncode) == (graded_by, 1)
    assert "assert -1 == 3" in verdict.output
    assert "git checkout" not in verdict.output
    if lists:
        assert verdict.tests.FAIL_TO_PASS.failure == [TARGET]
    else:
        assert any("--tasks" in warning for warning in verdict.warnings)


@pytest.mark.parametrize("status", [0, 3])
async def test_with_neither_markers_nor_lists_the_scripts_status_decides(grade, status):
    verdict = await grade(RIGHT, f"exit {status}")
    assert (verdict.resolved, verdict.returncode) == (status == 0, status)
    assert verdict.graded_by == GradedBy.EXIT_CODE


@pytest.mark.parametrize("script", ["", " \n\t\n", None])
async def test_an_empty_script_is_refused(grade, script):
    with pytest.raises(BadRequest, match="eval_script"):
        await grade(RIGHT, script)


AWKWARD_SCRIPTS = {
    "reads stdin": "cat\nread -r line\n",
    "has a line EOF": "cat <<EOF\ntext\nEOF\ncat <<'EOF'\n$(\nEOF\n",
    "is 200 kB": ": a line of twenty b\n" * 10_000,
    "prints bad bytes": r"printf '\377\376\0\303\n'" + "\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", AWKWARD_SCRIPTS)
async def test_an_awkward_script_runs_whole_from_a_file(grade, kind):
    ending = f'test -f "$0" && echo PASSED {TARGET}'
    verdict = await grade(RIGHT, marked(ending, before=AWKWARD_SCRIPTS[kind]), **LISTS)
    assert verdict.resolved, verdict


@pytest.mark.slow
@pytest.mark.parametrize(("patch", "resolved"), [(RIGHT, True), (WRONG, False)], ids=["yes", "no"])
async def test_a_script_with_crlf_line_ends_runs_whole(grade, patch, resolved):
    script = marked(PYTEST, before="if true; then\n:\nfi").replace("\n", "\r\n")
    verdict = await grade(patch, script, **LISTS)
    assert verdict.outcome == (Outcome.RESOLVED if resolved else Outcome.TESTS_FAILED), verdict


async def test_carriage_returns_in_a_scripts_own_test_patch_are_kept(grade):
    script = "cat >crlf.txt <<'EOF'\none\r\nEOF\ntest $(wc -c <crlf.txt) = 5\n"
    assert (await grade(RIGHT, script)).resolved


async def test_a_script_that_outlasts_its_timeout_does_not_resolve(grade):
    verdict = await grade(RIGHT, marked(f"echo PASSED {TARGET}; sleep 600"), **LISTS, timeout=1)
    assert (verdict.resolved, verdict.outcome) == (False, Outcome.TIMEOUT)


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["pytest", "unittest"])
async def test_a_run_that_hangs_at_import_has_what_it_printed_in_its_log(grade, runner):
    hangs = "import time; print('last', 'words'); time.sleep(600)"
    script = marked(f'echo "{hangs}" >test_hang.py; python3 -m {runner} test_hang.py')
    verdict = await grade(RIGHT, script, **LISTS, timeout=5)
    assert verdict.outcome is Outcome.TIMEOUT
    assert "last words" in verdict.output


@pytest.mark.slow
async def test_a_log_of_100_megabytes_is_graded_whole_while_other_requests_go_on(pool, grade):
    filler = f"yes {'.' * 199} | head -c 50000000"
    run = f"echo PASSED first; {filler}; echo PASSED middle; {filler}; echo PASSED last"
    lists = {**LISTS, "FAIL_TO_PASS": ["middle"], "PASS_TO_PASS": ["first", "last"]}
    began = time.monotonic()
    grading = asyncio.create_task(grade(RIGHT, marked(run), **lists))
    longest_wait = 0
    while not grading.done():
        asked = time.monotonic()
        await pool.status()
        longest_wait = max(longest_wait, time.monotonic() - asked)
        await asyncio.wait([grading], timeout=0.05)
    # As a share of the whole, so that it holds on a loaded machine.
    assert longest_wait < max(1, (time.monotonic() - began) / 4)
    verdict = grading.result()
    assert verdict.resolved, verdict.tests
    assert "PASSED last" in verdict.output
    assert len(await pool.evaluation_log(verdict.evaluation_id)) > 100_000_000


@pytest.mark.slow
@with_and_without_lists
async def test_a_script_that_swebench_has_prepared_keeps_its_tests_status(grade, lists, graded_by):
    from swebench.harness.utils import record_test_exit_code

    forgery = f"sh -c 'echo PASSED {TARGET}; exit 1'"
    script = "\n".join(record_test_exit_code(marked(forgery).splitlines()))
    verdict = await grade(RIGHT, script, **lists)
    assert (verdict.resolved, verdict.returncode, verdict.graded_by) == (False, 1, graded_by)


async def test_no_variable_takes_the_scripts_place(grade):
    env = dict.fromkeys(("script", "path", "name"), "/dev/null")
    verdict = await grade(RIGHT, "echo $script $path $name; exit 1", env=env)
    assert (verdict.resolved, verdict.output) == (False, "/dev/null /dev/null /dev/null\n")


async def test_a_parser_that_lacks_the_version_is_refused(grade):
    lists = {**LISTS, "log_parser": "parse_log_lighthouse"}
    with pytest.raises(BadRequest, match="version"):
        await grade(RIGHT, marked("true"), **lists)


@pytest.mark.slow
async def test_a_log_past_the_limit_is_not_graded_in_part(start_pool, plain_image):
    pool = Pool(start_pool("--max-log", "4k").url)
    script = marked(f"echo PASSED {TARGET}; seq 10000")
    verdict = await pool.evaluate(RIGHT, script, image=plain_image, allow_empty_patch=True)
    assert (verdict.outcome, "--max-log" in verdict.error) == (Outcome.NO_RESULTS, True)


async def test_a_marked_script_runs_as_root_as_in_the_official_harness(pool):
    image = images.derive("run-as-nobody", "USER nobody")
    verdict = await pool.evaluate(RIGHT, marked("grep 'b + a' calc.py && id -un"), image=image)
    assert verdict.resolved
    assert verdict.output.endswith("\nroot\n")


@pytest.mark.slow
async def test_an_episode_works_where_the_tools_are_busyboxs(pool, tmp_path):
    data = bytes(range(256)) * 12_000
    async with pool.lease(images.busybox()) as box:
        assert "BusyBox" in (await box.exec("head --help")).output
        assert (await box.exec("wc -c", stdin=data)).output == f"{len(data)}\n"
        assert (await box.exec("sleep 600", timeout=0.5)).timed_out
        await box.write_file("new/data.bin", data[:999])
        await box.download_folder("new", tmp_path)
        assert (tmp_path / "data.bin").read_bytes() == data[:999]
        assert (await box.exec("git apply", stdin=RIGHT)).returncode == 0
        verdict = await box.submit(marked(f"test -s new/data.bin && {PYTEST}"), **LISTS)
    assert verdict.resolved, verdict
    assert "targets_called" in verdict.guards
