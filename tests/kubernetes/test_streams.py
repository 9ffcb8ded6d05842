"""Processes in a pod: their users, their input and their ends."""

import asyncio
import hashlib
import random

import pytest

from pool_protocol.errors import (
    BadRequest,
)
from pool_server.runtime.kubernetes import stream as stream_module
from tests.kubernetes import cluster
from tests.kubernetes.kit import MIB, run, start
from tests.support import images
from tests.support.waiting import eventually


async def test_a_command_runs_as_the_user_asked_for(runtime, pod):
    who = 'echo "$(id -u):$(id -g):$(id -G):$HOME:$PWD"'
    cwd = (await run(runtime, pod, "pwd"))[0].strip()
    for user, expected in {
        "root": "0:0:0:/root",
        "nobody": "65534:65534:65534:/nonexistent",
        "nobody:daemon": "65534:1:1:/nonexistent",
        "1234": "1234:0:0:/",
        "1234:99": "1234:99:99:/",
    }.items():
        assert await run(runtime, pod, who, user) == (f"{expected}:{cwd}\n", "", 0)
    for user, complaint in {"ghost": "no such user", "root:ghosts": "no such group"}.items():
        with pytest.raises(BadRequest, match=complaint):
            await run(runtime, pod, who, user)


@pytest.mark.slow
async def test_an_image_that_is_not_root_cannot_become_root(runtime):
    pod = await start(runtime, cluster.load(images.derive("kubernetes-nobody", "USER nobody")))
    assert await run(runtime, pod, "id -un", "nobody") == ("nobody\n", "", 0)
    with pytest.raises(BadRequest, match="runs as root"):
        await run(runtime, pod, "id", "root")


@pytest.mark.slow
async def test_a_large_transfer_arrives_whole_and_waits_for_its_reader(runtime, pod):
    data = random.Random(1).randbytes(MIB) * 200
    stream = await runtime.open_stream(pod, ["cat"], None)
    writing = asyncio.create_task(stream.write(data))
    await asyncio.wait([writing], timeout=3)
    assert not writing.done()

    digest, size = hashlib.sha256(), 0
    while size < len(data):
        _, piece = await stream.read()
        digest.update(piece)
        size += len(piece)
    await writing
    assert digest.digest() == hashlib.sha256(data).digest()


@pytest.mark.slow
async def test_closing_frees_a_writer_whose_process_does_not_read(runtime, pod):
    stream = await runtime.open_stream(pod, ["sleep", "600"], None)
    writing = asyncio.create_task(stream.write(bytes(200 * MIB)))
    await asyncio.wait([writing], timeout=2)
    assert not writing.done()
    stream.close()
    await asyncio.wait_for(writing, 20)


async def test_hanging_up_ends_the_input(runtime, pod):
    stream = await runtime.open_stream(pod, ["bash", "-c", "cat; touch /ended"], None)
    assert (await run(runtime, pod, "test -e /ended"))[2] == 1
    stream.close()

    async def ended():
        return (await run(runtime, pod, "test -e /ended"))[2] == 0

    await eventually(ended)


@pytest.mark.slow
async def test_an_idle_stream_stays_open_and_sees_its_end_unread(runtime, pod, monkeypatch):
    monkeypatch.setattr(stream_module, "QUIET_SECONDS", 2)
    stream = await runtime.open_stream(pod, ["cat"], None)
    await asyncio.sleep(9)
    assert not stream.closed
    await run(runtime, pod, "pkill -9 cat")
    await eventually(lambda: stream.closed)
    assert await stream.exit_status() == 137
    assert (await runtime.inspect(pod)).running


async def test_a_pod_that_lost_its_bash_still_counts_as_running(runtime, pod):
    await run(runtime, pod, "rm /usr/bin/bash")
    said, _, status = await run(runtime, pod, "true")
    assert (status, "bash" in said) == (127, True)
    assert (await runtime.inspect(pod)).running
