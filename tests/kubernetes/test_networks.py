"""A cluster that would not hold `none` or `public` is found out. This one has no plugin."""

import json
import subprocess
import uuid
from contextlib import contextmanager

import pytest

from pool_protocol.errors import (
    BadRequest,
    EngineUnavailable,
)
from pool_server.runtime import ContainerSpec
from pool_server.runtime.kubernetes import network as network_module
from pool_server.sandbox.programs import MAIN_PROCESS
from tests.kubernetes import cluster
from tests.kubernetes.cluster import kubectl
from tests.kubernetes.kit import MIB, run, start


async def test_no_network_is_refused_where_the_policy_is_missing(connect, image):
    runtime = connect(kube_config=cluster.FOLDER / "admin.yaml", kube_namespace="default")
    with pytest.raises(BadRequest, match="NetworkPolicy"):
        await start(runtime, image, network="none")


@pytest.fixture
async def probing(connect, monkeypatch):
    monkeypatch.setattr(network_module, "SETTLING_SECONDS", 1)
    return connect(kube_network_probe=True)


@contextmanager
def dropping(*match):
    """It stands in for a plugin, in the cluster's own network namespace."""
    rule = ["INPUT", "-i", "cni0", "-p", "tcp", "--syn", *match, "-j", "DROP"]
    subprocess.run(["iptables", "--insert", *rule], check=True)
    try:
        yield
    finally:
        subprocess.run(["iptables", "--delete", *rule], check=True)


async def test_a_pod_is_handed_out_only_once_it_is_held(probing, image):
    with pytest.raises(BadRequest, match=r"does not enforce 'public'.*network plugin"):
        await start(probing, image, network="public")

    with dropping():
        pod = await start(probing, image, network="public")
    assert "swe-pool" not in (await run(probing, pod, "pgrep -af dev/[t]cp"))[0]
    found = json.loads(kubectl("get", "pod", pod, "--output=json"))["metadata"]
    policy = json.loads(kubectl("get", "networkpolicy", "swe-pool-public", "--output=json"))
    assert policy["spec"]["podSelector"]["matchLabels"].items() <= found["labels"].items()
    assert found["ownerReferences"][0]["uid"] == policy["metadata"]["uid"]

    # A plugin that has worked before is down, and may come back.
    with pytest.raises(EngineUnavailable, match="earlier pods were held"):
        await start(probing, image, network="public")


@pytest.mark.parametrize("network", ["none", "public"])
async def test_a_server_that_pods_cannot_reach_still_finds_the_cluster_out(probing, image, network):
    with dropping("!", "--dport", "443"), pytest.raises(BadRequest, match=r"10\.96\.0\.1:443\. "):
        await start(probing, image, network=network)


@pytest.mark.slow
async def test_a_pod_that_is_short_of_cpu_does_not_pass_for_held(probing, image):
    spec = ContainerSpec(image, "none", 256 * MIB, cpus=0.02)
    with pytest.raises(BadRequest, match="does not enforce"):
        await probing.create(f"swe-pool-{uuid.uuid4().hex[:16]}", spec, MAIN_PROCESS)


async def test_a_policy_that_lets_every_pod_out_is_named(runtime, image):
    to_the_internet = {"podSelector": {}, "egress": [{"ports": [{"port": 443}]}]}
    with (
        cluster.applied("NetworkPolicy", to_the_internet, "networking.k8s.io/v1"),
        pytest.raises(BadRequest, match="NetworkPolicy test would let 'none' leases out"),
    ):
        await start(runtime, image, network="none")
    assert await runtime.containers() == []
