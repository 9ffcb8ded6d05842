"""The settings of `--runtime kubernetes`. Lists are comma-separated text, as kubectl takes them."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from pool_protocol.fields import Seconds, Size
from pool_server.config.node import RuntimeSettings

_KEY = r"(?:[a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9][\w.-]*"
_LABEL = re.compile(rf"({_KEY})=([\w.-]*)", re.ASCII)
_TOLERATION = re.compile(
    rf"(?P<key>{_KEY})(?:=(?P<value>[\w.-]*))?"
    r"(?::(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?",
    re.ASCII,
)
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?")


def _matches(text: str, pattern: re.Pattern[str], form: str) -> list[re.Match[str]]:
    matches = []
    for item in filter(None, map(str.strip, text.split(","))):
        if not (match := pattern.fullmatch(item)):
            raise ValueError(f"{item!r} is not {form}")
        matches.append(match)
    return matches


def parse_labels(text: str) -> dict[str, str]:
    return {match[1]: match[2] for match in _matches(text, _LABEL, "of the form KEY=VALUE")}


def parse_tolerations(text: str) -> list[dict[str, str]]:
    form = "of the form KEY[=VALUE][:NoSchedule|PreferNoSchedule|NoExecute]"
    return [
        {"operator": "Exists" if match["value"] is None else "Equal"}
        | {field: value for field, value in match.groupdict().items() if value is not None}
        for match in _matches(text, _TOLERATION, form)
    ]


def parse_names(text: str) -> list[str]:
    return [match[0] for match in _matches(text, _NAME, "the name of a Kubernetes object")]


ObjectName = Annotated[str, Field(pattern=rf"^{_NAME.pattern}$", max_length=253)]


class KubernetesSettings(RuntimeSettings):
    """Kubernetes"""

    kube_config: Path | None = None
    """A kubeconfig file. Default: KUBECONFIG, else the pod's own account, else ~/.kube/config."""
    kube_context: str | None = None
    """The kubeconfig's context. Default: its current one."""
    kube_namespace: ObjectName | None = None
    """Where pods are made. Default: the context's namespace, or the server pod's own."""
    kube_node_selector: str = ""
    """Run only on nodes with these labels: KEY=VALUE,..."""
    kube_tolerations: str = ""
    """Taints that pods tolerate: KEY[=VALUE][:EFFECT],..."""
    kube_runtime_class: ObjectName | None = None
    """The pods' RuntimeClass, such as gvisor."""
    kube_pull_secrets: str = ""
    """Secrets in the namespace that hold registry credentials: NAME,..."""
    kube_pull_policy: Literal["IfNotPresent", "Always", "Never"] = "IfNotPresent"
    """When a node pulls an image."""
    kube_cpu_request: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.25
    """Cores that the scheduler sets aside for a pod, at most the lease's CPU limit."""
    kube_memory_request: Size = 1024**3
    """Memory that the scheduler sets aside for a pod, at most the lease's memory limit."""
    kube_network_probe: bool = True
    """Refuse a `none` or `public` pod that can still reach the server or the API. Without this, a
    cluster that ignores NetworkPolicies gives such pods its whole network."""
    kube_schedule_timeout: Seconds = 120
    """Seconds that a pod may wait for a node, or for quota, before the answer is pool_full."""
    kube_start_timeout: Seconds = 900
    """Seconds that a pod may take to start once it has a node, with the pull of its image."""

    @field_validator("kube_node_selector")
    @classmethod
    def _holds_labels(cls, text: str) -> str:
        parse_labels(text)
        return text

    @field_validator("kube_tolerations")
    @classmethod
    def _holds_tolerations(cls, text: str) -> str:
        parse_tolerations(text)
        return text

    @field_validator("kube_pull_secrets")
    @classmethod
    def _holds_names(cls, text: str) -> str:
        parse_names(text)
        return text
