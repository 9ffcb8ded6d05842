"""The server's flags, variables and .env file."""

import pytest

from pool_protocol.errors import BadRequest
from pool_server.config.flags import parse_settings
from pool_server.startup import make_runtime
from tests.support.pools import clean_environment


@pytest.fixture(autouse=True)
def elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", clean_environment())


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_file(monkeypatch, tmp_path):
    lines = "SWE_POOL_PORT=1\r\nSWE_POOL_LEASE_TTL=1\r\nSWE_POOL_MEMORY=1g\r\n"
    (tmp_path / ".env").write_text(lines, encoding="utf-8-sig")
    monkeypatch.setenv("SWE_POOL_PORT", "2")
    monkeypatch.setenv("SWE_POOL_LEASE_TTL", "2")
    found = parse_settings(["--port", "3"], "serve")
    assert (found.port, found.lease_ttl, found.memory) == (3, 2, 1 << 30)


def test_values_stay_as_they_were_typed():
    words = ["--env", "A=b,c=d", "--env", 'B= "e" [', "--env", '{"C": "f"}', "--token", "null"]
    words += ["--cap-add", "X,Y", "--cap-add", "Z", "--tasks", "[a].json", "--no-hide-future"]
    found = parse_settings(words, "serve")
    assert found.env == {"A": "b,c=d", "B": ' "e" [', "C": "f"}
    assert (found.token.get_secret_value(), found.tasks) == ("null", ["[a].json"])
    assert (found.cap_add, found.hide_future) == (["X", "Y", "Z"], False)
    assert parse_settings(["--host", "0.0.0.0", "--no-auth"], "serve").no_auth


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--lease-tl", "5"], "--lease-tl"),
        (["--memory", "lots"], "--memory (SWE_POOL_MEMORY): must be a number of bytes"),
        (["--env", "A"], "NAME=VALUE"),
        (["--runtime", "other"], "--runtime"),
    ],
)
def test_a_wrong_flag_is_named(words, named, capsys):
    with pytest.raises(SystemExit):
        parse_settings(words, "serve")
    assert named in capsys.readouterr().err


@pytest.mark.parametrize("words", [["--oci-runtime", "runsc"], ["--pids-limit", "99"]])
async def test_a_setting_that_the_runtime_cannot_enforce_is_refused(words):
    with pytest.raises(BadRequest, match=f"{words[0]}: this pool's runtime cannot"):
        make_runtime(parse_settings(["--runtime", "kubernetes", *words], "serve"), "pool")
