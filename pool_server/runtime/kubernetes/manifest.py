"""The pod that a container of the pool becomes."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from pool_protocol.errors import BadRequest
from pool_server.config.kubernetes import (
    KubernetesSettings,
    parse_labels,
    parse_names,
    parse_tolerations,
)
from pool_server.runtime import POOL_LABEL, ContainerSpec
from pool_server.runtime.cores import ONLINE, views

CONTAINER = "lease"
_CORES = "swe-pool.cores"
NETWORK_LABEL = "swe-pool.network"
DISK_REQUEST = 128 << 20
"""Most leases write little. With no request, the scheduler would set aside the whole limit."""
GRACE_SECONDS = 1
"""With 0, the API server would forget a pod before its node has stopped it."""


def pool_label(pool_name: str) -> str:
    """The pool's name, or its digest where a label's value cannot hold it."""
    if re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", pool_name, re.ASCII):
        return pool_name
    return hashlib.sha256(pool_name.encode()).hexdigest()[:32]


def _resources(spec: ContainerSpec, settings: KubernetesSettings) -> dict[str, dict[str, str]]:
    limits, requests = {}, {}
    for resource, unit, limit, request in (
        ("cpu", "m", round(spec.cpus * 1000), round(settings.kube_cpu_request * 1000)),
        ("memory", "", spec.memory, settings.kube_memory_request),
        ("ephemeral-storage", "", spec.disk, DISK_REQUEST),
    ):
        requests[resource] = f"{min(request, limit or request)}{unit}"
        if limit:
            limits[resource] = f"{limit}{unit}"
    return {"limits": limits, "requests": requests}


def pod_manifest(
    name: str,
    spec: ContainerSpec,
    main: Sequence[str],
    *,
    settings: KubernetesSettings,
    pool: str,
) -> dict[str, Any]:
    if spec.network not in ("none", "public", "bridge"):
        raise BadRequest(
            f"network {spec.network!r} does not exist on Kubernetes: "
            "use 'none', 'public', or 'bridge' for the cluster's network"
        )
    added = [capability.upper().removeprefix("CAP_") for capability in settings.cap_add]
    # It counts as memory, so it must not take it all.
    shm_limit = {"sizeLimit": str(spec.memory // 2)} if spec.memory else {}
    # The node is not known yet, so the list of its cores has the right length and no more.
    online = views(range(spec.cores))[ONLINE]
    annotation = {"fieldPath": f"metadata.annotations['{_CORES}']"}
    container = {
        "name": CONTAINER,
        "image": spec.image,
        "imagePullPolicy": settings.kube_pull_policy,
        # The kubelet expands $(NAME) and turns $$ into $. An empty command is the image's own.
        "command": [word.replace("$", "$$") for word in main],
        "env": [{"name": key, "value": value.replace("$", "$$")} for key, value in spec.env],
        "resources": _resources(spec, settings),
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": "cores", "mountPath": ONLINE, "subPath": "online", "readOnly": True},
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            # With raw sockets a pod could pose as another address.
            "capabilities": {"add": added, "drop": [] if "NET_RAW" in added else ["NET_RAW"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {POOL_LABEL: pool, NETWORK_LABEL: spec.network},
            "annotations": {_CORES: online},
        },
        "spec": {
            "containers": [container],
            "volumes": [
                {"name": "shm", "emptyDir": {"medium": "Memory", **shm_limit}},
                {
                    "name": "cores",
                    "downwardAPI": {"items": [{"path": "online", "fieldRef": annotation}]},
                },
            ],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "nodeSelector": parse_labels(settings.kube_node_selector),
            "tolerations": parse_tolerations(settings.kube_tolerations),
            "runtimeClassName": settings.kube_runtime_class,
            "imagePullSecrets": [
                {"name": secret} for secret in parse_names(settings.kube_pull_secrets)
            ],
        },
    }
