"""Tests that need a capability get it or a refusal, and never a failed verdict."""

import pytest

from pool_client import BadRequest, Pool
from pool_server.grading.capabilities import shows_a_denied_sandbox
from tests.batch import kit

LISTS = {"FAIL_TO_PASS": [kit.TEST_SUB], "log_parser": "parse_log_pytest", "confirm": False}
# The call with which a browser makes its sandbox. Without it, the hidden test fails.
BROWSER = kit.script(
    "setpriv --reuid 65534 unshare --user true || echo 'def sub(a, b): pass' >>calc.py"
)


async def test_a_task_that_needs_a_sandbox_is_refused_by_name(pool, plain_image):
    with pytest.raises(BadRequest, match="--cap-add SYS_ADMIN"):
        await pool.evaluate(kit.FIX, BROWSER, image=plain_image, **LISTS)


@pytest.mark.slow
async def test_the_cure_that_it_names_works(start_pool, plain_image):
    pool = Pool(start_pool("--cap-add", "SYS_ADMIN").url)
    assert (await pool.evaluate(kit.FIX, BROWSER, image=plain_image, **LISTS)).resolved


@pytest.mark.slow
async def test_a_patch_cannot_dodge_its_failure_with_a_browsers_words(pool, plain_image):
    patch = kit.edit("calc.py", kit.CALC, f"{kit.CALC}def sub(a, b): print('No usable sandbox!')\n")
    verdict = await pool.evaluate(patch, kit.script(), image=plain_image, **LISTS)
    assert (verdict.outcome, "No usable sandbox!" in verdict.output) == ("tests_failed", True)


@pytest.mark.parametrize("before", [0, (1 << 20) - 5, 3 << 20])
def test_the_complaint_is_found_anywhere_in_a_log(tmp_path, before):
    (log := tmp_path / "log").write_bytes(bytes(before) + b"No usable sandbox!" + bytes(1 << 20))
    assert shows_a_denied_sandbox(log)
    log.write_bytes(bytes(before) + b"No usable sandbox")
    assert not shows_a_denied_sandbox(log)
