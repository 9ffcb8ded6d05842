"""Settings, manifests, and the statuses that the test cluster cannot give. No cluster needed."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pool_protocol.errors import (
    BadRequest,
    EngineUnavailable,
    ImageNotFound,
    PoolFull,
    RegistryUnavailable,
)
from pool_server.config.kubernetes import KubernetesSettings, parse_tolerations
from pool_server.runtime import ContainerSpec
from pool_server.runtime.kubernetes.admission import why_not_created
from pool_server.runtime.kubernetes.api import Refusal
from pool_server.runtime.kubernetes.manifest import pod_manifest, pool_label
from pool_server.runtime.kubernetes.network import opens_by_accident
from pool_server.runtime.kubernetes.status import read_pod


def manifest(network="bridge", memory=4 * 1024**3, cpus=2, **settings):
    spec = ContainerSpec("task", network, memory, cpus)
    settings = KubernetesSettings(**settings)
    return pod_manifest("swe-pool-1", spec, ["bash"], settings=settings, pool="p")


def pod_with(state=None, **status):
    pod = manifest()
    pod["metadata"]["uid"] = "1"
    containers = [{"name": "lease", "state": state}] if state else []
    sidecar = {"name": "mesh", "state": {"running": {}}}
    return read_pod(pod | {"status": {"containerStatuses": [sidecar, *containers], **status}})


def test_tolerations_are_written_as_taints_are():
    assert parse_tolerations("a=b:NoSchedule, x.io/y:NoExecute,z") == [
        {"key": "a", "operator": "Equal", "value": "b", "effect": "NoSchedule"},
        {"key": "x.io/y", "operator": "Exists", "effect": "NoExecute"},
        {"key": "z", "operator": "Exists"},
    ]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("kube_node_selector", "pool"),
        ("kube_tolerations", "a=b:Never"),
        ("kube_pull_secrets", "My Secret"),
        ("kube_namespace", "../other"),
        ("kube_memory_request", "lots"),
    ],
)
def test_a_bad_setting_is_refused_by_name(field, value):
    with pytest.raises(ValidationError, match=field):
        KubernetesSettings(**{field: value})


def test_a_request_never_passes_its_limit_and_zero_is_no_limit():
    (container,) = manifest(memory=0, cpus=0.1)["spec"]["containers"]
    assert container["resources"] == {
        "limits": {"cpu": "100m"},
        "requests": {"cpu": "100m", "memory": str(1024**3), "ephemeral-storage": str(128 << 20)},
    }


def test_a_docker_network_is_refused():
    with pytest.raises(BadRequest, match="'host'"):
        manifest(network="host")


@given(st.text(min_size=1), st.text(min_size=1))
def test_every_pool_name_has_a_label_of_its_own(one, other):
    assert re.fullmatch(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?", pool_label(one))
    assert (pool_label(one) == pool_label(other)) == (one == other)


@pytest.mark.parametrize(
    ("message", "failure"),
    [
        ("pull access denied, repository does not exist", ImageNotFound),
        ("failed to pull: 503 Service Unavailable", RegistryUnavailable),
        ("dial tcp: lookup registry: no such host", RegistryUnavailable),
        ('failed to resolve reference "r.test/a:1": r.test/a:1: not found', ImageNotFound),
        ("reading manifest 1 in r.test/a: manifest unknown", ImageNotFound),
        ("failed to authorize: unexpected status: 403 Forbidden", ImageNotFound),
        ('failed to unpack image "a": lease does not exist: not found', RegistryUnavailable),
        ("failed to extract layer: content digest sha256:1: not found", RegistryUnavailable),
        ("mkdir /var/lib/containerd/tmpmounts: permission denied", RegistryUnavailable),
        ("denied: retry-after: 2s, allowed: 44000/minute", RegistryUnavailable),
        ("pull QPS exceeded", None),
    ],
)
def test_a_pull_fails_for_good_only_on_the_registrys_word(message, failure):
    assert pod_with({"waiting": {"reason": "ErrImagePull", "message": message}}).failure is failure


def test_a_node_that_turns_a_pod_away_is_pool_full():
    assert pod_with(phase="Failed", reason="OutOfmemory").failure is PoolFull


@pytest.mark.parametrize("reason", ["PreemptionByScheduler", "DeletionByPodGC"])
def test_a_disruption_is_never_the_pods_own_memory(reason):
    pod = pod_with(
        {"terminated": {"reason": "OOMKilled"}},
        phase="Failed",
        conditions=[{"type": "DisruptionTarget", "status": "True", "reason": reason}],
    )
    assert (pod.state.running, pod.state.out_of_memory) == (False, False)
    assert reason in pod.state.reason
    assert pod.failure is EngineUnavailable


@pytest.mark.parametrize(
    ("message", "own"),
    [
        ("Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.", True),
        ('Container lease exceeded its local ephemeral storage limit "1Gi".', True),
        ("The node was low on resource: ephemeral-storage. Container lease was using 1Gi", False),
    ],
)
def test_only_its_own_limit_makes_a_pod_out_of_disk(message, own):
    assert pod_with(phase="Failed", reason="Evicted", message=message).state.out_of_disk is own


def test_a_sidecar_does_not_make_a_pod_count_as_running():
    assert not pod_with({"waiting": {"reason": "ContainerCreating"}}, phase="Running").state.running


@pytest.mark.parametrize(
    ("reason", "message", "error"),
    [
        ("", 'admission webhook "policy.test" denied the request: no root', BadRequest),
        ("Forbidden", "ValidatingAdmissionPolicy 'p' with binding 'b' denied request", BadRequest),
        ("Forbidden", "failed quota: test: must specify limits.ephemeral-storage", BadRequest),
        ("Forbidden", "exceeded quota: test, requested: pods=1", PoolFull),
        ("Forbidden", "status unknown for quota: test", EngineUnavailable),
        ("Forbidden", 'User "pool" cannot create resource "pods"', EngineUnavailable),
        ("InternalError", 'failed calling webhook "policy.test": timeout', EngineUnavailable),
    ],
)
def test_a_pod_that_would_be_refused_again_is_not_worth_a_retry(reason, message, error):
    assert isinstance(why_not_created(Refusal({"reason": reason, "message": message})), error)


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "opens"),
    [
        ({}, True),
        ({"matchLabels": {"swe-pool.pool": "p"}}, True),
        ({"matchLabels": {"app": "proxy"}}, False),
        (term("app", "NotIn", "proxy"), True),
        (term("app", "DoesNotExist"), True),
        (term("app", "Exists"), False),
        (term("swe-pool.pool", "Exists"), True),
        (term("swe-pool.pool", "NotIn", "p"), False),
        (term("swe-pool.network", "DoesNotExist"), False),
        ({"matchLabels": {"swe-pool.network": "none"}}, False),
    ],
)
def test_only_a_policy_that_names_the_network_label_may_let_leases_out(selector, opens):
    labels = manifest(network="none")["metadata"]["labels"]
    policy = {"podSelector": selector, "policyTypes": ["Egress"], "egress": [{}]}
    assert opens_by_accident(policy, labels) is opens
    assert not opens_by_accident(policy | {"egress": []}, labels)
    assert not opens_by_accident(policy | {"policyTypes": ["Ingress"]}, labels)
