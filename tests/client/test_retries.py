"""What is tried again, for how long, and what the caller hears in the end."""

import asyncio
import base64
import json
import logging
import pickle
import time
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pool_client
from pool_client import (
    BadRequest,
    EngineUnavailable,
    Pool,
    PoolError,
    PoolFull,
    PoolUnreachable,
    SweEnvClient,
    _background,
)
from pool_client._retry import LONGEST_PAUSE, Policy, Retries
from pool_protocol.errors import ERRORS_BY_CODE
from tests.support.pools import free_port
from tests.support.waiting import eventually

RAN = (200, {"ok": True, "returncode": 0, "output": "hi"})
GRANT = (200, {"ok": True, "lease_id": "L", "container_id": "c", "node_url": "n", "ttl": 900})
SECRET = "s3cr3t-t0ken"


def refusal(kind, **headers):
    return kind.status, kind("the reason").to_wire(), headers


def keys(stub):
    return [request.headers["Idempotency-Key"] for request in stub.seen]


def pauses(retries, error, took=0.0, silent=False):
    return list(iter(lambda: retries.pause_after(error, took, silent), None))


@given(st.floats(0, 600), st.integers(1, 12), st.none() | st.floats(0, 30))
def test_an_outage_is_sat_out_in_both_time_and_count(patience, tries, retry_after):
    slept = pauses(Retries(Policy(patience, tries), None), EngineUnavailable("", retry_after))
    assert len(slept) >= tries - 1
    assert sum(slept) >= patience - (retry_after or 0) - 1e-6
    assert all(0 <= pause <= (retry_after or 0) + LONGEST_PAUSE for pause in slept)
    if tries == 1:
        assert sum(slept) <= patience + 1e-6
        assert all(pause >= (retry_after or 0) for pause in slept)


def test_pauses_grow_and_differ_between_callers():
    first, second = (pauses(Retries(Policy(60), None), PoolUnreachable("")) for _ in range(2))
    assert first[:7] == sorted(first[:7]) and first[0] <= 0.05 and first[6] >= 1.6
    assert first != second


def test_hours_of_work_before_a_failure_leave_the_patience_whole():
    retries = Retries(Policy(120), None)
    assert retries.pause_after(PoolUnreachable(""), 7200, False) is not None
    assert sum(pauses(retries, PoolUnreachable(""))) > 100


@pytest.mark.parametrize("took", [5, 30, 100, 500])
def test_slow_refusals_use_up_the_patience(took):
    retries = Retries(Policy(120), None)
    waits = pauses(retries, EngineUnavailable(""), took=took)
    assert 120 <= sum(waits) + took * (len(waits) + 1) <= max(121 + took, 2 * took + 1)


def test_one_slow_refusal_leaves_the_patience_whole():
    retries = Retries(Policy(120), None)
    assert retries.pause_after(EngineUnavailable("stopping"), 200, False) is not None
    assert sum(pauses(retries, PoolUnreachable(""))) > 100


def test_a_full_pool_that_used_up_the_wait_is_not_asked_again():
    assert pauses(Retries(Policy(120), wait=1), PoolFull("", 1), took=1.0) == []


async def test_an_early_refusal_is_retried_with_what_is_left_of_the_wait(stub):
    stub.replies = [refusal(PoolFull), GRANT]
    async with Pool(stub.url, patience=0).lease("image", wait=100):
        first, second = (json.loads(request.body)["wait"] for request in stub.seen)
    assert first == 100 and 0 < second < 100


@pytest.mark.parametrize("kind", ERRORS_BY_CODE.values())
async def test_each_error_comes_typed_and_only_a_retryable_one_is_retried(stub, kind):
    stub.replies = [refusal(kind), RAN]
    box = Pool(stub.url).attach("L")
    if kind.retryable:
        assert (await box.exec("ls")).output == "hi"
        return
    with pytest.raises(PoolError, match="the reason") as caught:
        await box.exec("ls")
    assert type(caught.value) is kind is getattr(pool_client, kind.__name__)
    assert len(stub.seen) == 1


async def test_a_proxys_failures_are_retried_under_one_key_and_each_call_has_its_own(stub):
    stub.replies = [(502, b"<h1>Bad</h1>"), (503, b""), (504, b"[]"), RAN]
    box = Pool(stub.url).attach("L")
    await box.exec("ls")
    await box.exec("ls")
    *first, second = keys(stub)
    assert len(first) == 4 and len(set(first)) == 1 and second not in (None, *first)


async def test_retry_after_is_obeyed(stub):
    stub.replies = [refusal(EngineUnavailable, **{"Retry-After": "0.4"}), RAN]
    began = time.monotonic()
    await Pool(stub.url).attach("L").exec("ls")
    assert time.monotonic() - began >= 0.4


@pytest.mark.parametrize(
    "reply",
    [(200, b"<html>"), (200, {"ok": True}), (200, {**RAN[1], "ok": False}), (404, b""), (302, b"")],
)
async def test_a_reply_from_something_else_is_a_clear_error_at_once(stub, reply):
    stub.replies = [reply]
    with pytest.raises(PoolError, match=f"HTTP {reply[0]}, and not as a swe-pool does"):
        await Pool(stub.url).attach("L").exec("ls")
    assert len(stub.seen) == 1


async def test_a_hung_pool_is_rejoined_by_key_and_then_given_up(stub):
    stub.replies = ["silence"]
    with pytest.raises(PoolUnreachable, match="timed out"):
        await Pool(stub.url, slack=0.2).attach("L").exec("ls", timeout=0.1)
    await eventually(lambda: len(stub.seen) == 3)
    assert len(set(keys(stub))) == 1


async def test_a_cut_download_starts_again_and_a_failed_one_keeps_the_old_file(stub, tmp_path):
    cut = (200, b"x" * 50_000, {"Content-Length": 60_000, "Connection": "close"})
    target = tmp_path / "file"
    stub.replies = [cut, (200, b"whole"), cut]
    await Pool(stub.url).attach("L").download("/file", target)
    with pytest.raises(PoolUnreachable):
        await Pool(stub.url, patience=0).attach("L").download("/file", target)
    assert list(tmp_path.iterdir()) == [target] and target.read_bytes() == b"whole"


async def test_a_failed_diff_is_never_taken_for_an_empty_patch(stub):
    stub.replies = [(200, {"ok": True, "patch": "", "returncode": 128, "error": "disk full"})]
    with pytest.raises(PoolError, match="disk full"):
        await Pool(stub.url).attach("L").diff()


async def test_a_failed_release_is_logged_and_hides_nothing(stub, caplog):
    stub.replies = [GRANT, (500, b""), GRANT, (500, b"")]
    async with Pool(stub.url).lease("image"):
        pass
    with pytest.raises(ZeroDivisionError):
        async with Pool(stub.url).lease("image"):
            raise ZeroDivisionError
    assert caplog.text.count("left to expire") == 2


async def test_a_release_goes_on_through_an_outage_after_the_block_has_ended(stub, monkeypatch):
    monkeypatch.setattr(_background, "RELEASE_GRACE", 0.01)
    stub.replies = [GRANT, (502, b"")]
    async with Pool(stub.url).lease("image"):
        pass
    assert _background.background().releases
    stub.replies = [(200, {"ok": True})]
    await eventually(lambda: not _background.background().releases)


async def test_an_allocation_whose_replies_were_all_lost_is_closed_by_its_key(stub):
    stub.replies = [(504, b""), (200, {"ok": True})]
    with pytest.raises(PoolUnreachable):
        async with Pool(stub.url, patience=0).lease("image"):
            pass
    await eventually(lambda: len(stub.seen) == 2)
    assert json.loads(stub.seen[1].body) == {"key": keys(stub)[0]}


async def test_a_prefix_and_credentials_are_taken_from_the_url_or_the_environment(
    stub, monkeypatch
):
    monkeypatch.setenv("SWE_ENV_SERVER_URL", f"{stub.url}/pools/a/")
    monkeypatch.setenv("SWE_POOL_TOKEN", "variable\n")
    with_password = stub.url.replace("//", "//me:p%40ss@")
    for pool in Pool(), Pool(with_password), Pool(with_password, "argument"):
        await pool.request("GET", "/leases", params={"run": "a&b"})
    assert [(request.path, request.headers["Authorization"]) for request in stub.seen] == [
        ("/pools/a/leases?run=a%26b", "Bearer variable"),
        ("/leases?run=a%26b", f"Basic {base64.b64encode(b'me:p@ss').decode()}"),
        ("/leases?run=a%26b", "Bearer argument"),
    ]


@pytest.mark.parametrize("in_url", [False, True])
async def test_credentials_show_in_no_error_repr_or_log(stub, caplog, in_url):
    caplog.set_level(logging.DEBUG)
    stub.replies = [(502, f"you sent {SECRET}".encode())]
    shown = []
    for url in stub.url, f"http://127.0.0.1:{free_port()}":
        url, token = (url.replace("//", f"//me:{SECRET}@"), None) if in_url else (url, SECRET)
        pool = Pool(url, token, patience=0.1)
        with pytest.raises(PoolUnreachable) as caught:
            await pool.status()
        assert caught.value.__context__ is caught.value.__cause__ is None
        shown += [repr(pool), pool.url, repr(pool.attach("L")), repr(SweEnvClient(url))]
        shown += traceback.format_exception(caught.value)
    assert "you sent ***" in "".join(shown)
    assert SECRET not in "".join(shown) + caplog.text


@pytest.mark.parametrize(
    "url",
    ["localhost:18090", "ftp://h", "http://", "http://h:99999", "http://[", "http://h/?a=b"]
    + [f"http://me:{password}@h" for password in (f"{SECRET}/x", f"1/{SECRET}", f"1#{SECRET}")],
)
def test_a_bad_url_is_explained_without_its_password(url):
    with pytest.raises(BadRequest, match="not of the form") as caught:
        Pool(url)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_token_cannot_add_a_header():
    with pytest.raises(BadRequest, match="control character"):
        Pool("http://127.0.0.1", "a\r\nHost: b")


def test_errors_cross_process_boundaries_whole():
    for kind in (*ERRORS_BY_CODE.values(), PoolUnreachable):
        copy = pickle.loads(pickle.dumps(kind("why", 3.0)))
        assert (type(copy), str(copy), copy.retry_after) == (kind, "why", 3.0)


async def test_a_workers_client_outlasts_its_count_of_tries(stub):
    stub.replies = [(502, b"")] * 4 + [(200, {"ok": True, "resolved": True})]
    client = SweEnvClient(stub.url)
    assert client.evaluate_max_retries == 3
    assert (await client.evaluate("L", "patch", "script"))["resolved"]


async def test_a_workers_lowered_count_and_timeout_are_taken_at_their_word(stub, monkeypatch):
    monkeypatch.setenv("SWE_ENV_HTTP_MAX_RETRIES", "2")
    monkeypatch.setenv("SWE_ENV_HTTP_TIMEOUT", "0.2")
    stub.replies = ["silence"]
    with pytest.raises(PoolUnreachable, match="timed out"):
        await SweEnvClient(stub.url).exec("L", "ls")
    await eventually(lambda: len(stub.seen) == 2)


async def test_a_workers_long_calls_starve_no_heartbeat_and_no_close(stub, monkeypatch):
    monkeypatch.setenv("SWE_ENV_HTTP_MAX_CONNECTIONS", "2")
    client = SweEnvClient(stub.url)
    stub.replies = ["silence"]
    stuck = [asyncio.create_task(client.evaluate("L", "patch", "script")) for _ in range(5)]
    await eventually(lambda: len(stub.seen) == 2)
    stub.replies = [(200, {"ok": True})]
    await client.heartbeat("L")
    await client.close("L")
    assert [request.path for request in stub.seen] == ["/evaluate"] * 2 + ["/heartbeat", "/close"]
    for task in stuck:
        task.cancel()


async def test_a_proxy_variable_counts_only_when_trusted(stub, monkeypatch):
    nobody = f"http://127.0.0.1:{free_port()}"
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", stub.url)
    monkeypatch.setenv("SWE_ENV_HTTP_MAX_RETRIES", "1")
    with pytest.raises(PoolUnreachable):
        await SweEnvClient(nobody).heartbeat("L")
    monkeypatch.setenv("SWE_ENV_HTTP_TRUST_ENV", "yes")
    await SweEnvClient(nobody).heartbeat("L")
    assert [request.path for request in stub.seen] == [f"{nobody}/heartbeat"]


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("SWE_EVALUATE_MAX_RETRIES", "many")
    with pytest.raises(ValueError, match="SWE_EVALUATE_MAX_RETRIES must be a number"):
        SweEnvClient()
