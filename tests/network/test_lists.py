"""What an `allow` list may say, and what narrows it."""

import ipaddress
from pathlib import Path

import pytest
import yaml

from pool_client import BadRequest
from pool_protocol.task import ContainerOptions
from pool_server.config.flags import parse_settings
from pool_server.config.proxies import proxies_and_indexes
from pool_server.runtime import ContainerSpec
from pool_server.runtime.network import PRIVATE, require_narrower
from tests.support.paths import ROOT


def parse_allow(entries):
    return tuple(ContainerOptions(allow=list(entries)).allow)


def test_equal_lists_have_one_spelling():
    given = ["LLM.internal:8000", "10.1.2.3/16", "10.0.0.1/32:80", "[FD00:0::5]:443", "fd00::/8"]
    tidy = ("10.0.0.1:80", "10.1.0.0/16", "[fd00::5]:443", "fd00::/8", "llm.internal:8000")
    assert parse_allow(given * 2) == parse_allow(tidy) == tidy


@pytest.mark.parametrize(
    "entry",
    [
        *("", "*", "*.example.test", "http://model.test", "model.test/v1", "a b", "a\n", "é.test"),
        *("model.test:0", "model.test:65536", "model.test:http", "model.test:", ":80"),
        *("10.0.0.0/33", "10.1", "2130706433", "10.0.0.256", "fe80::1%eth0", "a." * 200 + "a"),
    ],
)
def test_an_entry_that_is_no_host_or_range_is_refused_with_examples(entry):
    with pytest.raises(ValueError, match=r"such as llm\.internal:8000"):
        parse_allow([entry])


def test_the_flag_takes_the_same_entries():
    flags = ["--network-allow", "[fd00::5]:443,Index.test", "--network-allow", "10.0.0.0/8"]
    expected = ["10.0.0.0/8", "[fd00::5]:443", "index.test"]
    assert parse_settings(flags, "serve").network_allow == expected


GRANTED = ["10.1.0.0/16", "10.2.0.0/16:443", "model.test:8000", "files.test"]


def test_a_list_narrows_only_to_parts_of_its_entries():
    old = ContainerSpec("image", "none", 0, 0, allow=tuple(GRANTED))
    require_narrower(old, "none", ["10.1.2.0/24:80", "10.2.0.9:443", "files.test:22", *GRANTED])
    for wider in ("10.0.0.0/8", "10.2.0.9", "10.2.0.9:80", "model.test", "a.files.test", "::/0"):
        with pytest.raises(BadRequest, match="can only be narrowed"):
            require_narrower(old, "none", [wider])


def test_the_operators_proxies_and_indexes_are_read_from_the_usual_variables():
    server = {
        "https_proxy": "http://user:secret@Proxy.test:3128",
        "HTTP_PROXY": "10.0.0.3:8080",
        "GOPROXY": "https://go.test,direct",
        "NO_PROXY": "inside.test",
        "DATABASE_URL": "http://db.test",
        "ALL_PROXY": "http://broken:port",
    }
    given = {"PIP_EXTRA_INDEX_URL": "http://a.test/simple https://[fd00::1]/ file:///wheels"}
    expected = ["10.0.0.3:8080", "[fd00::1]:443", "a.test:80", "go.test:443", "proxy.test:3128"]
    assert proxies_and_indexes(server, given) == expected


def test_kubernetes_closes_the_same_ranges_as_docker():
    text = Path(ROOT, "deploy/kubernetes/network-policies.yaml").read_text()
    policies = {each["metadata"]["name"]: each["spec"] for each in yaml.safe_load_all(text)}
    rules = (policies[name]["egress"][0] for name in ("swe-pool-public", "swe-pool-public-ipv6"))
    blocks = [peer["ipBlock"] for rule in rules for peer in rule["to"]]
    closed = [ipaddress.ip_network(each) for block in blocks for each in block["except"]]
    assert closed == list(PRIVATE)
    assert "egress" not in policies["swe-pool-no-network"]
