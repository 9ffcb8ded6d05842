"""Whatever is sent, the answer is JSON that names the mistake."""

import gzip
import json
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool_client import Pool
from pool_protocol import wire

LIMIT = 64 << 20
POSTS = {
    "/allocate": wire.AllocateRequest,
    "/allocate_group": wire.AllocateGroupRequest,
    "/prewarm": wire.PrewarmRequest,
    "/fork": wire.ForkRequest,
    "/heartbeat": wire.LeaseRequest,
    "/exec": wire.ExecRequest,
    "/diff": wire.DiffRequest,
    "/evaluate": wire.EvaluateRequest,
    "/close": wire.CloseRequest,
}
# With a network that no pool allows, even a well-formed request starts and pulls nothing.
HARMLESS = {"image": "any", "network": "host", "lease_id": "none", "command": "", "patch": ""}


def complaint(reply, status=400, code="bad_request"):
    assert reply.status_code == status, reply.text
    assert reply.headers["Content-Type"].startswith("application/json")
    body = reply.json()
    assert (body["ok"], body["code"], body["retryable"]) == (False, code, False)
    return body["error"]


@pytest.mark.parametrize("path", POSTS)
def test_a_body_that_is_no_json_object_is_refused(server, http, path):
    for body in (b"", b"{", b"[1]", b"null", b"\xff\xfe", b"[" * 100_000, b'{"a": "\\ud800"}'):
        assert "the body" in complaint(http.post(server.url + path, content=body))


@pytest.mark.parametrize(
    ("path", "field", "value"),
    [
        ("/allocate", "image", "--help"),
        ("/allocate", "image", "a b"),
        ("/allocate", "image", "../../containers/json"),
        ("/allocate", "image", 5),
        ("/allocate", "image", None),
        ("/allocate", "ttl", 0),
        ("/allocate", "wait", float("inf")),
        ("/allocate", "memory", "lots"),
        pytest.param("/allocate", "memory", "9" * 400, id="endless-memory"),
        ("/allocate", "cpus", -1),
        ("/allocate", "port", 70000),
        ("/allocate", "env", {"A=B": "c"}),
        ("/allocate_group", "count", 0),
        ("/allocate_group", "count", True),
        ("/exec", "timeout", -1),
        ("/exec", "timeout", float("nan")),
        ("/exec", "timeout", "soon"),
        ("/exec", "command", ["ls", 1]),
        ("/exec", "user", "--privileged"),
        ("/exec", "streams", "both"),
        ("/heartbeat", "lease_id", {}),
        ("/evaluate", "patch", 1),
        ("/evaluate", "FAIL_TO_PASS", "not json"),
        pytest.param("/evaluate", "FAIL_TO_PASS", "[" * 100_000, id="endless-list"),
    ],
)
def test_a_bad_field_is_named(server, http, path, field, value):
    body = json.dumps(HARMLESS | {"count": 1, field: value})
    assert complaint(http.post(server.url + path, content=body)).startswith(field)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=300)
@given(path=st.sampled_from(list(POSTS)), data=st.data())
def test_no_value_in_any_field_gives_a_500(server, http, path, data):
    fields = st.sampled_from(sorted(POSTS[path].model_fields.keys() - {"network"}))
    body = HARMLESS | {"count": 1} | data.draw(st.dictionaries(fields, VALUES, max_size=2))
    reply = http.post(server.url + path, content=json.dumps(body))
    assert reply.status_code in (200, 400, 404) and reply.json()["ok"] == reply.is_success


def test_mistakes_outside_the_body_are_json_too(server, http):
    assert "openapi.json" in complaint(http.get(f"{server.url}/nowhere"), 404)
    wrong_method = http.get(f"{server.url}/exec")
    assert complaint(wrong_method, 405) and wrong_method.headers["Allow"] == "POST,PUT"
    assert "path" in complaint(http.get(f"{server.url}/files?lease_id=none"))
    assert "path" in complaint(http.put(f"{server.url}/files?lease_id=none&path=a%00b"))
    complaint(http.get(f"{server.url}/evaluations/..%2Fstate.db/log"), 404, "file_not_found")
    for headers, named in [
        ({"Idempotency-Key": "k" * 257}, "Idempotency-Key"),
        ({"Content-Encoding": "gzip"}, "the body"),
    ]:
        assert named in complaint(http.post(f"{server.url}/exec", json=HARMLESS, headers=headers))


@pytest.mark.parametrize(
    ("line", "limit"), [("POST /exec", LIMIT), ("PUT /files?lease_id=none&path=file", 1 << 30)]
)
def test_a_body_past_the_limit_is_refused_before_it_is_sent(server, line, limit):
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {limit + 1}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(head.encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_the_limit_holds_for_a_body_of_no_stated_length_and_after_unpacking(server, http):
    url, padding = f"{server.url}/heartbeat", b" " * (LIMIT - 19)
    at_the_limit = b'{"lease_id":"none"}' + padding
    complaint(http.post(url, content=at_the_limit), 404, "lease_not_found")
    chunked = http.post(url, content=iter([at_the_limit, b" "]))
    assert "--max-body" in complaint(chunked, 413, "too_large")
    packed = gzip.compress(at_the_limit + b" ", 1)
    complaint(
        http.post(url, content=packed, headers={"Content-Encoding": "gzip"}), 413, "too_large"
    )


async def test_an_upload_that_passes_the_limit_or_is_cut_short_leaves_the_old_file(
    start_pool, http, slim_image
):
    server = start_pool("--max-upload", LIMIT)
    box = await Pool(server.url).open(slim_image)
    await box.write_file("/tmp/file", "old")
    target = f"/files?lease_id={box.lease_id}&path=/tmp/file"
    complaint(http.put(server.url + target, content=iter([bytes(LIMIT + 1)])), 413, "too_large")
    head = f"PUT {target} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {LIMIT}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(head.encode() + bytes(8 << 20))
    assert (await box.exec("sleep 0.5; head -c 9 /tmp/file")).output == "old"
    await box.close()
