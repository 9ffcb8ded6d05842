"""Who is let in."""

import base64
import hmac
import json
import socket

import httpx
import pytest
from aiohttp.test_utils import make_mocked_request

from pool_client import Forbidden, Pool, Unauthorized
from pool_server.api.access import Access
from pool_server.config.settings import Settings
from tests.support.pools import PoolExited, PoolProcess
from tests.support.waiting import eventually

TOKEN, READ_TOKEN, WRONG = "full-s3cret", "read-s3cret", "wrong-s3cret"
FRIEND = "127.0.0.2"


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def basic(token):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{token}".encode()).decode()}


def status_of(server, headers=None, source="127.0.0.1"):
    """Of a call that needs full access."""
    transport = httpx.HTTPTransport(local_address=source, verify=False)
    with httpx.Client(transport=transport, timeout=120) as client:
        return client.post(f"{server.url}/close", json={"run": "x"}, headers=headers).status_code


@pytest.fixture(scope="module")
def guarded():
    env = {"SWE_POOL_TOKEN": TOKEN, "SWE_POOL_READ_TOKEN": READ_TOKEN}
    with PoolProcess("--allow-from", FRIEND, "--log-level", "debug", env=env) as server:
        yield server


def test_a_public_address_needs_a_token_or_a_list(start_engine, start_pool):
    engine = start_engine()  # Its network is closed, so an open pool there is open to nobody.
    with pytest.raises(PoolExited) as exited:
        start_pool("--host", "0.0.0.0", engine=engine, prefix=engine.prefix)
    for cure in ("SWE_POOL_TOKEN", "--allow-from", "--no-auth"):
        assert cure in exited.value.log
    assert "Traceback" not in exited.value.log


def test_only_the_right_token_gets_in(guarded, http):
    for form in (bearer, basic):
        assert status_of(guarded, form(TOKEN)) == 200
        for wrong in (WRONG, TOKEN[:-1], TOKEN + "x", TOKEN.upper()):
            assert status_of(guarded, form(wrong)) == 401
    for odd in (b"Bearer", b"Basic !!!", b"Basic a", b"Bearer \xff"):
        assert status_of(guarded, {"Authorization": odd}) == 401
    refused = http.get(f"{guarded.url}/status")
    assert (refused.status_code, refused.json()["code"]) == (401, "unauthorized")
    assert refused.headers["WWW-Authenticate"] == "Bearer"
    assert http.get(f"{guarded.url}/healthz").status_code == 200


def test_every_route_that_is_not_meant_to_be_public_needs_a_token(guarded, http):
    reads = ["/status", "/images", "/metrics", "/leases", "/evaluations", "/evaluations/x/log"]
    for path in reads:
        assert http.get(guarded.url + path).status_code == 401, path
        assert http.get(guarded.url + path, headers=bearer(READ_TOKEN)).status_code in (200, 404)
    posts = "allocate allocate_group prewarm fork heartbeat exec diff evaluate close drain"
    for method, path in [("GET", "files"), ("PUT", "files"), *(("POST", p) for p in posts.split())]:
        url = f"{guarded.url}/{path}"
        assert http.request(method, url).status_code == 401, path
        assert http.request(method, url, headers=bearer(READ_TOKEN)).status_code == 403, path


def test_tokens_are_compared_in_constant_time_as_digests_of_one_length(monkeypatch):
    lengths = []
    monkeypatch.setattr(hmac, "compare_digest", lambda *pair: lengths.append([*map(len, pair)]))
    access = Access(Settings(token=TOKEN, read_token=READ_TOKEN))
    with pytest.raises(Unauthorized):  # So nothing but that function lets the right token in.
        access.check(make_mocked_request("POST", "/exec", headers=bearer(TOKEN)))
    assert lengths == [[32, 32]] * 3


def test_a_listed_address_needs_no_token_and_no_header_can_claim_one(guarded, start_pool):
    assert status_of(guarded, source=FRIEND) == 200
    assert status_of(guarded, bearer(WRONG), source=FRIEND) == 401
    claims = {"X-Forwarded-For": FRIEND, "X-Real-IP": FRIEND, "Forwarded": f"for={FRIEND}"}
    assert status_of(guarded, claims) == 401
    listed_only = start_pool("--allow-from", f"{FRIEND}/31")
    assert [status_of(listed_only, source=f"127.0.0.{n}") for n in (1, 2, 3)] == [403, 200, 200]


async def test_our_client_raises_typed_refusals(guarded):
    with pytest.raises(Unauthorized):
        await Pool(guarded.url, WRONG).status()
    with pytest.raises(Forbidden):
        await Pool(guarded.url, READ_TOKEN).drain()


def test_a_web_page_cannot_drive_the_pool(server, guarded):
    for origin in ("http://pages.example", "null", "http://127.0.0.1:1", f"{server.url}.example"):
        assert status_of(server, {"Origin": origin}) == 403
        assert status_of(guarded, {"Origin": origin} | bearer(TOKEN)) == 403
    assert status_of(server, {"Origin": server.url}) == 200
    for host in ("pages.example", "127.0.0.1.pages.example:80", "localhost.pages.example", "["):
        assert status_of(server, {"Host": host}) == 403
    for host in ("localhost", f"localhost:{server.port}", "[::1]:80", "127.0.0.1"):
        assert status_of(server, {"Host": host}) == 200


def test_a_page_that_points_its_name_at_the_pool_does_not_ride_on_a_listed_address(guarded):
    page = {"Host": "pages.example:80", "Origin": "http://pages.example:80"}
    assert status_of(guarded, page, source=FRIEND) == 403
    assert status_of(guarded, page | bearer(TOKEN), source=FRIEND) == 200
    assert status_of(guarded, {"Origin": guarded.url}, source=FRIEND) == 200


@pytest.mark.parametrize("gateway", [False, True])
def test_a_listed_address_must_name_the_pool_as_no_stranger_can(start_pool, server, http, gateway):
    flags = ["--exec-server-urls", server.url] * gateway
    flags += ["--allow-from", "127.0.0.1", "--allow-hosts", "Pool.example"]
    url = start_pool(*flags, env={"SWE_POOL_TOKEN": TOKEN}).url

    def reading(host, **more):
        return http.get(f"{url}/status", headers={"Host": host, **more})

    own = [socket.gethostname(), f"{socket.getfqdn()}:80", "POOL.example.:80", "node7:18090"]
    for host in (*own, "10.1.2.3:80", "[fd00::1]", "swe-pool.rl.svc", "a.rl.svc.cluster.local"):
        assert reading(host).status_code == 200, host
    for host in ("pages.example", "pool.example.pages.example", "node7.pages.example", "ai.", "["):
        refused = reading(host)
        assert (refused.status_code, "--allow-hosts" in refused.text) == (403, True), host
        assert reading(host, **bearer(TOKEN)).status_code == 200


async def test_tokens_reach_no_log_metric_container_or_state_file(guarded, http, plain_image):
    async with Pool(guarded.url, TOKEN).lease(plain_image, instance_id="task-7") as box:
        seen = (await box.exec("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")).output
        assert "PATH=" in seen
        with guarded.docker().api as api:
            seen += json.dumps(api.inspect_container(box.container_id))
        verdict = await box.evaluate("", "env", allow_empty_patch=True)
    seen += verdict.output + http.get(f"{guarded.url}/status", headers=bearer(WRONG)).text
    with socket.create_connection(("127.0.0.1", guarded.port), 60) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(4096)
    await eventually(lambda: "aiohttp" in guarded.log() and "lease closed" in guarded.log())
    seen += guarded.log() + "".join(guarded.metrics())
    for path in guarded.state_dir.rglob("*"):
        seen += path.read_text("latin-1") if path.is_file() else ""
    assert "s3cret" not in seen and basic(TOKEN)["Authorization"] not in seen
    assert guarded.state_dir.stat().st_mode & 0o077 == 0
