"""What a pod's status means for the pool."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pool_protocol.errors import (
    BadRequest,
    EngineUnavailable,
    ImageNotFound,
    PoolError,
    PoolFull,
    RegistryUnavailable,
)
from pool_server.runtime import ContainerState
from pool_server.runtime.kubernetes.manifest import CONTAINER
from pool_server.runtime.pulling import pull_error

_EVICTED = "the pod was evicted"
# A node that is short of disk says "was low on resource", and may evict any pod.
_OVER_ITS_DISK = re.compile(r"ephemeral local storage usage exceeds|exceeded its local ephemeral")
CANNOT_EXECUTE = re.compile(r"executable file .*not found|exec(:| /).*(no such file|denied|format)")


@dataclass(frozen=True, slots=True)
class Pod:
    state: ContainerState
    scheduled: bool
    failure: type[PoolError] | None
    """Set once the pod will not run, or not again: the error for whoever waits for its start."""

    @property
    def evicted(self) -> bool:
        return self.state.reason.startswith(_EVICTED)


def _explain(part: dict[str, Any]) -> str:
    return ": ".join(filter(None, (part.get("reason"), part.get("message", "").strip())))


def _ours(containers: list[dict[str, Any]]) -> dict[str, Any]:
    # An admission webhook may have added others.
    return next((found for found in containers if found["name"] == CONTAINER), {})


def _ended_from_outside(pod: dict[str, Any]) -> tuple[type[PoolError], str] | None:
    status = pod.get("status", {})
    deleted = "deletionTimestamp" in pod["metadata"]
    ended = deleted or status.get("phase") in ("Failed", "Succeeded")
    if not ended:
        return None
    if status.get("reason", "").startswith("OutOf"):
        return PoolFull, f"its node had no room for the pod ({_explain(status)})"
    for condition in status.get("conditions", ()):
        if condition["type"] == "DisruptionTarget" and condition["status"] == "True":
            return EngineUnavailable, f"{_EVICTED} ({_explain(condition)})"
    if status.get("reason"):
        return EngineUnavailable, f"{_EVICTED} ({_explain(status)})"
    return (EngineUnavailable, "the pod was deleted") if deleted else None


def _ended_by_itself(ending: dict[str, Any], image: str) -> tuple[type[PoolError], str]:
    reason = ending.get("reason")
    if reason == "OOMKilled":
        return BadRequest, "the pod ran out of memory"
    if CANNOT_EXECUTE.search(ending.get("message", "")):
        return BadRequest, f"{image} cannot run; an image needs bash ({_explain(ending)})"
    if reason in ("Completed", "Error"):
        return BadRequest, f"the first process of {image} exited with {ending.get('exitCode')}"
    return EngineUnavailable, f"the node could not run the pod ({_explain(ending)})"


def _waiting_failure(waiting: dict[str, Any], image: str) -> type[PoolError] | None:
    reason, message = waiting.get("reason"), waiting.get("message", "")
    if reason in ("ErrImageNeverPull", "InvalidImageName"):
        return ImageNotFound
    if reason in ("ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"):
        if "QPS exceeded" in message:  # The node is pacing its own pulls, and will try again.
            return None
        missing = isinstance(pull_error(image, message), ImageNotFound)
        return ImageNotFound if missing else RegistryUnavailable
    if reason == "CreateContainerConfigError" or "no command specified" in message:
        return BadRequest
    return None


def read_pod(pod: dict[str, Any]) -> Pod:
    status = pod.get("status", {})
    image = _ours(pod["spec"]["containers"]).get("image", "")
    container = _ours(status.get("containerStatuses", []))
    state = container.get("state", {})
    failure: type[PoolError] | None = None
    running = out_of_memory = ended_inside = False
    killed_at = 0.0
    # What came from outside goes first: an evicted container may be marked OOMKilled as well.
    if outside := _ended_from_outside(pod):
        failure, reason = outside
    elif ending := state.get("terminated"):
        failure, reason = _ended_by_itself(ending, image)
        out_of_memory = ending.get("reason") == "OOMKilled"
        ended_inside = ending.get("reason") in ("OOMKilled", "Completed", "Error")
        if ending.get("exitCode") == 137 and ending.get("finishedAt"):
            killed_at = datetime.fromisoformat(ending["finishedAt"]).timestamp()
    elif status.get("phase") in ("Failed", "Succeeded"):
        failure, reason = EngineUnavailable, "the pod has ended"
    elif "running" in state:
        running, reason = True, ""
    elif waiting := state.get("waiting"):
        failure = _waiting_failure(waiting, image)
        reason = f"the pod for {image} has not started ({_explain(waiting)})"
    else:
        scheduling = [c for c in status.get("conditions", ()) if c["type"] == "PodScheduled"]
        reason = "; ".join(map(_explain, scheduling)) or "the pod is pending"
    return Pod(
        ContainerState(
            name=pod["metadata"]["name"],
            id=pod["metadata"]["uid"],
            running=running,
            image_id=container.get("imageID", ""),
            addresses=tuple(address["ip"] for address in status.get("podIPs", ())),
            out_of_memory=out_of_memory,
            out_of_disk=bool(outside and _OVER_ITS_DISK.search(status.get("message", ""))),
            reason=reason,
            ended_inside=ended_inside,
            killed_at=killed_at,
        ),
        scheduled=bool(pod["spec"].get("nodeName")),
        failure=failure,
    )
