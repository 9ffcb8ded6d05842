"""Pods and commands through `KubernetesRuntime` itself, with no server."""

import uuid

from pool_server.runtime import STDERR, STDOUT, ContainerSpec
from pool_server.sandbox.programs import MAIN_PROCESS

MIB = 1024**2


async def start(runtime, image, main=MAIN_PROCESS, network="bridge", memory=256 * MIB, disk=0):
    name = f"swe-pool-{uuid.uuid4().hex[:16]}"
    state = await runtime.create(
        name, ContainerSpec(image, network, memory, cpus=2, disk=disk), main
    )
    assert state.running
    assert state.image_id
    return name


async def drain(stream):
    output = {STDOUT: b"", STDERR: b""}
    while piece := await stream.read():
        output[piece[0]] += piece[1]
    return output[STDOUT].decode(), output[STDERR].decode(), await stream.exit_status()


async def run(runtime, pod, command, user=None):
    return await drain(await runtime.open_stream(pod, ["bash", "-c", command], user))
