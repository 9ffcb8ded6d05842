"""Live processes behind a gateway, over a lossy network, and across a restart."""

import asyncio
import gc
import random

import pytest

from pool_client import LeaseNotFound, Pool, ProcessNotFound
from tests.gateway.kit import gateway_to, wait_for_nodes
from tests.support.proxy import LossyProxy
from tests.support.waiting import eventually


async def everything(process):
    return b"".join([data async for data in process.output()])


async def sleepers(box, wanted):
    async def counted():
        return int((await box.exec("pgrep -cfx 'sleep 90.'")).output) == wanted

    await eventually(counted, what=f"{wanted} sleepers")


async def test_lost_replies_lose_and_repeat_nothing(server, box):
    pieces = [random.Random(n).randbytes(n * 1000 + 1) for n in range(25)]
    with LossyProxy(server.url, rate=0.3) as proxy:
        proxy.drop_next("/processes/start")
        process = await Pool(proxy.url).attach(box.lease_id).start(["cat"])
        reader = asyncio.create_task(everything(process))
        for number, piece in enumerate(pieces):
            await process.write(piece)
            if number % 8 == 0:
                proxy.disconnect()
        await process.close_stdin()
        assert await reader == b"".join(pieces)
        assert proxy.dropped > 5
    assert [each.id for each in await box.processes()] == [process.id]


async def test_a_dropped_connection_does_not_cancel_a_command(server, box):
    with LossyProxy(server.url) as proxy:
        command = "echo once >>/tmp/ran; sleep 900; cat /tmp/ran"
        running = asyncio.create_task(Pool(proxy.url).attach(box.lease_id).exec(command))
        await sleepers(box, 1)
        proxy.disconnect()
        assert (await box.exec("sleep 0.3; pkill -fx 'sleep 900'")).returncode == 0
        assert (await running).output.startswith("once\n") and (await running).returncode == 0
    assert await box.read_file("/tmp/ran") == b"once\n"


async def test_a_cancel_that_overtakes_its_command_keeps_it_from_starting(pool, box):
    await pool.request("POST", "/cancel", {"lease_id": box.lease_id, "key": "early"})
    late = {"lease_id": box.lease_id, "command": "touch /tmp/ran"}
    assert (await pool.request("POST", "/exec", late, key="early"))["returncode"] == 137
    assert (await box.exec("test -e /tmp/ran")).returncode == 1


@pytest.mark.slow
async def test_all_of_it_works_through_a_gateway(server, plain_image):
    with gateway_to([server.url]) as gateway:
        wait_for_nodes(gateway)
        async with Pool(gateway.url).lease(plain_image) as box, box.shell() as shell:
            await box.start("read; stty size; sleep 901", tty=True)
            (process,) = await box.processes()
            await process.resize(33, 11)
            await process.write("\n")
            await sleepers(box, 1)
            await process.signal("TERM")
            assert await everything(process) == b"\r\n11 33\r\n"
            assert await process.wait() == 143

            await shell.exec("cd /usr")
            running = asyncio.create_task(shell.exec("sleep 902"))
            await sleepers(box, 1)
            running.cancel()
            await sleepers(box, 0)
            assert (await shell.exec("pwd")).output == "/usr\n"


@pytest.mark.slow
async def test_a_restart_kills_processes_says_so_and_keeps_shells(start_pool, plain_image):
    server = start_pool()
    async with Pool(server.url).lease(plain_image) as box, box.shell() as shell:
        await shell.exec("kept=yes; sleep 903 &")
        process = await box.start("setsid -f sleep 904; sleep 905")
        await process.write(b"x" * 200_000)  # Its input is full.
        await box.start(["sleep", "906"], tty=True)
        await sleepers(box, 4)
        waiting = asyncio.create_task(process.wait())
        await asyncio.to_thread(server.restart)
        with pytest.raises(ProcessNotFound, match="restart"):
            await waiting
        await sleepers(box, 1)
        assert await box.processes() == []
        assert (await shell.exec("echo $kept")).output == "yes\n"


async def test_a_process_keeps_its_opened_box_from_being_collected(pool, plain_image):
    process = await (await pool.open(plain_image, run="collected")).start(["cat"])
    gc.collect()
    await process.write("still here")
    assert await anext(process.output()) == b"still here"
    assert await pool.close_run("collected") == 1


async def test_closing_the_lease_ends_a_wait(box):
    process = await box.start("sleep 907")
    waiting = asyncio.create_task(process.wait())
    await process.refresh()
    await box.close()
    with pytest.raises(LeaseNotFound):
        await waiting
