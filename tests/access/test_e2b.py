"""Who gets in under `/e2b`, in plain HTTP. tests/adapters has the tests with E2B's SDK."""

import json

import httpx
import pytest

from tests.support.pools import PoolProcess

TOKEN, READ_TOKEN, FRIEND = "full-s3cret", "read-s3cret", "127.0.0.2"
KEY = {"X-API-Key": TOKEN}


@pytest.fixture(scope="module")
def guarded():
    env = {"SWE_POOL_TOKEN": TOKEN, "SWE_POOL_READ_TOKEN": READ_TOKEN}
    with PoolProcess("--allow-from", FRIEND, env=env) as server:
        yield server


@pytest.fixture(scope="module")
def sandboxes(guarded, http, plain_image):
    """The headers of two."""
    asked = {"templateID": plain_image, "allow_internet_access": False}
    made = [http.post(f"{guarded.url}/e2b/v2/sandboxes", json=asked, headers=KEY) for _ in "ab"]
    return [
        {"E2b-Sandbox-Id": each["sandboxID"], "X-Access-Token": each["envdAccessToken"]}
        for each in (reply.raise_for_status().json() for reply in made)
    ]


def listing(server, key, source="127.0.0.1"):
    with httpx.Client(transport=httpx.HTTPTransport(local_address=source, verify=False)) as client:
        return client.get(f"{server.url}/e2b/v2/sandboxes", headers={"X-API-Key": key}).status_code


def test_the_api_key_is_the_token_in_either_form(guarded):
    for key in (TOKEN, f"e2b_{TOKEN.encode().hex()}"):
        assert listing(guarded, key) == 200
    for key in ("", "e2b_", "e2b_00", TOKEN[:-1], READ_TOKEN):
        assert listing(guarded, key) == 401
    assert listing(guarded, "e2b_00", FRIEND) == 200


def test_with_only_a_list_of_addresses_no_key_or_token_lets_another_in(start_pool, http):
    server = start_pool("--allow-from", FRIEND)
    assert (listing(server, "any", FRIEND), listing(server, "any")) == (200, 403)
    assert http.get(f"{server.url}/e2b/health").status_code == 403


def test_an_access_token_opens_its_own_sandbox_and_nothing_else(guarded, sandboxes, http):
    mine, other = sandboxes
    token, url = mine["X-Access-Token"], f"{guarded.url}/e2b"
    assert "def add" in http.get(f"{url}/files?path=/testbed/calc.py", headers=mine).text
    for route in (
        "GET /health",
        "GET /files?path=/testbed/calc.py",
        "POST /files?path=/tmp/file",
        "POST /process.Process/Start",
        "POST /filesystem.Filesystem/Remove",
    ):
        method, path = route.split()
        for wrong in (token, TOKEN, ""):
            headers = other | {"X-Access-Token": wrong}
            assert http.request(method, url + path, headers=headers).status_code == 401
    everywhere = mine | {"X-API-Key": token, "Authorization": f"Bearer {token}"}
    own = f"{url}/sandboxes/{mine['E2b-Sandbox-Id']}"
    for target in (f"{own}/timeout", f"{url}/v2/sandboxes", f"{guarded.url}/exec"):
        assert http.post(target, json={}, headers=everywhere).status_code == 401
    assert token not in guarded.log()


def test_a_command_streams_its_events(guarded, sandboxes, http):
    body = json.dumps({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "echo hi; exit 3"]}})
    headers = sandboxes[0] | {"Content-Type": "application/connect+json"}
    frame = b"\0" + len(body).to_bytes(4) + body.encode()
    url = f"{guarded.url}/e2b/process.Process/Start"
    reply = http.post(url, content=frame, headers=headers).content
    assert b'"stdout": "aGkK"' in reply and b'"exitCode": 3' in reply
    assert reply.endswith(b"\2\0\0\0\2{}")
    assert b"invalid_argument" in http.post(url, content=frame[:-1], headers=headers).content


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/netwrok=none/sandboxes", {"templateID": "x"}, 400, "netwrok is none of"),
        ("/allow=a%20b/sandboxes", {"templateID": "x"}, 400, "E2B_API_URL: allow"),
        ("/sandboxes", {"templateID": "x", "timeout": -1}, 400, "timeout"),
        ("/sandboxes", {"templateID": "not an image"}, 400, "not an image name"),
        ("/sandboxes/x/timeout", {}, 404, "was not found"),
        ("/sandboxes/x/pause", {}, 501, "does not serve"),
    ],
)
def test_refusals_come_in_e2bs_form(guarded, http, path, body, status, words):
    reply = http.post(f"{guarded.url}/e2b{path}", json=body, headers=KEY)
    assert reply.status_code == reply.json()["code"] == status
    assert words in reply.json()["message"]
