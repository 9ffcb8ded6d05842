"""Nothing that an agent puts in its container makes a call hang, or blames the engine."""

import asyncio

import pytest

from pool_client import EngineUnavailable, Pool, PoolError
from tests.support.engines import PrivateEngine
from tests.support.pools import PoolProcess
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
SHORT_WAITS = {
    "pool_server.sandbox.patience.SECONDS": 4,
    "pool_server.sandbox.channel._OPEN_TIMEOUT": 4,
    "pool_server.sandbox.channel._GRACE": 2,
    "pool_server.sandbox.login.AGENTS_PROFILE_SECONDS": 4,
    "pool_server.pool.pristine.INSIDE_HEAD_START": 2,
}
A_HANG = 90
"""Seconds. Far past what any call needs, and far short of the traps' sleep."""
HANGS = "cd /usr/bin; printf '#!/bin/dash\\nexec sleep 600\\n' >x; chmod +x x; mv x {}"
TRAPS = {
    **{name: HANGS.format(name) for name in ("dd", "cat", "tar", "rm", "mkdir", "bash")},
    "users are a pipe": "rm /etc/passwd; mkfifo /etc/passwd",
    "profile is a pipe": "rm -f ~/.bashrc ~/.profile; mkfifo ~/.bashrc ~/.profile",
    "saved login is a pipe": "cd /dev/shm/.swe-pool-0 && rm login && mkfifo login",
    "all is stopped": "setsid bash -c 'sleep 0.3; kill -STOP -1' &>/dev/null &",
}


async def in_a_shell(box, _):
    async with box.shell() as shell:
        await shell.exec("true", timeout=2)


async def a_process(box, _):
    await (await box.start("true", timeout=2)).wait()


async def a_fork(box, _):
    async with box.fork():
        pass


CALLS = {
    "exec": lambda box, _: box.exec("true", timeout=2),
    "exec with input": lambda box, _: box.exec("wc", stdin="x", timeout=2),
    "write": lambda box, _: box.write_file("/tmp/new", b"x" * (4 << 20)),
    "read": lambda box, _: box.read_file("/testbed/calc.py"),
    "upload a folder": lambda box, folder: box.upload_folder(folder, "/tmp/folder"),
    "download a folder": lambda box, folder: box.download_folder("/testbed/pkg", folder / "pkg"),
    "shell": in_a_shell,
    "process": a_process,
    "diff": lambda box, _: box.diff(),
    "fork": a_fork,
}


@pytest.fixture(scope="module")
def impatient(root, slim_image):
    """With an engine of its own, since some traps catch the engine too."""
    with (
        PrivateEngine(slim_image) as engine,
        PoolProcess(engine=engine, constants=SHORT_WAITS) as server,
    ):
        yield server


async def ending(call):
    try:
        await asyncio.wait_for(call, A_HANG)
    except TimeoutError:
        return "hung"
    except PoolError as error:
        return f"blamed the engine: {error}" if isinstance(error, EngineUnavailable) else "ended"
    return "ended"


@pytest.mark.timeout(300)
@pytest.mark.parametrize("trap", TRAPS)
async def test_every_call_ends_and_the_fix_is_graded(impatient, slim_image, tmp_path, trap):
    async with Pool(impatient.url, patience=0).lease(slim_image) as box:
        assert (await box.exec(f"echo '# fixed' >>calc.py; {TRAPS[trap]}")).returncode == 0
        await asyncio.sleep(1)
        endings = await asyncio.gather(*(ending(call(box, tmp_path)) for call in CALLS.values()))
        assert dict(zip(CALLS, endings, strict=True)) == dict.fromkeys(CALLS, "ended")
        assert (await box.submit("grep fixed calc.py")).resolved
    await asyncio.to_thread(wait_until, lambda: not impatient.containers())


async def test_a_program_that_prints_for_ever_does_not_hold_up_a_write(impatient, slim_image):
    async with Pool(impatient.url).lease(slim_image) as box:
        await box.exec(HANGS.replace("sleep 600", "yes").format("mkdir"))
        assert await ending(box.write_file("/tmp/new", "x")) == "ended"


async def test_a_slow_reader_is_not_taken_for_a_hang(impatient, slim_image):
    async with Pool(impatient.url).lease(slim_image) as box:
        await box.exec("head -c 40M /dev/zero >/tmp/big")
        reader, writer = await asyncio.open_connection("127.0.0.1", impatient.port)
        target = f"/files?lease_id={box.lease_id}&path=/tmp/big"
        writer.write(f"GET {target} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(7)
        assert len(await reader.read()) == 40 << 20
        writer.close()
