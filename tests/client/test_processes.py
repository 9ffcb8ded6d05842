"""Threads, loops, forks, Ctrl-C and exit, mostly in programs where any warning is an error."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from pool_client import LeaseExpired, LeaseNotFound, SyncPool


@pytest.fixture(scope="module")
def lease(server, plain_image):
    with SyncPool(server.url) as pool, pool.lease(plain_image) as box:
        yield box


@pytest.fixture
def program(python, server, lease, plain_image):
    return lambda text: python(text, lease.lease_id, plain_image, SWE_ENV_SERVER_URL=server.url)


def assert_released(server, lease_id):
    with pytest.raises((LeaseNotFound, LeaseExpired)):
        SyncPool(server.url).attach(lease_id.strip()).heartbeat()


def test_blocking_calls_from_many_threads_run_at_once(lease):
    meet = (
        "touch /tmp/met.{0}; until [ $(ls /tmp/met.* | wc -l) = 6 ]; do sleep .05; done; echo {0}"
    )
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(lambda n: lease.exec(meet.format(n), timeout=60), range(6))
    assert [result.output for result in results] == [f"{n}\n" for n in range(6)]


async def test_blocking_calls_work_inside_a_running_loop(lease):
    assert lease.exec("echo hi").output == "hi\n"


def test_a_box_can_be_sent_to_another_worker(lease):
    assert pickle.loads(pickle.dumps(lease)).exec("echo hi").output == "hi\n"


def test_clients_that_nobody_closes_neither_leak_nor_warn(program):
    program("""
        import asyncio, gc, os, sys, threading, uvloop
        from pool_client import Pool, SweEnvClient

        async def rollout():
            await SweEnvClient().heartbeat(sys.argv[1])
            await Pool().attach(sys.argv[1]).heartbeat()

        async def in_a_block():
            async with Pool():
                await rollout()

        def by_hand(work):
            loop = asyncio.new_event_loop()
            loop.run_until_complete(work)
            loop.close()

        def in_a_thread(work):
            thread = threading.Thread(target=asyncio.run, args=[work])
            thread.start()
            thread.join()

        def usage_after(rounds):
            for _ in range(rounds):
                for run in asyncio.run, uvloop.run, by_hand, in_a_thread:
                    run(rollout())
                    run(in_a_block())
            gc.collect()
            kinds = ("pool_client", "aiohttp.client", "aiohttp.connector", "asyncio.unix", "uvloop")
            kept = sum(str(type(it).__module__).startswith(kinds) for it in gc.get_objects())
            return len(os.listdir("/dev/fd")), threading.active_count(), kept

        before, after = usage_after(2), usage_after(8)
        # 64 more loops and 128 more clients have come and gone.
        assert all(now < then + 5 for now, then in zip(after, before)), (before, after)
    """)


def test_forked_children_work_and_leave_the_parents_lease_and_connections_alone(program, server):
    printed = program("""
        import gc, multiprocessing, os, sys, warnings
        from pool_client import SyncPool

        warnings.filterwarnings("ignore", ".*use of fork")
        def shout(word):
            return box.exec(f"echo {word}").output

        with SyncPool(patience=0, slack=20).lease(sys.argv[2]) as box:
            with multiprocessing.get_context("fork").Pool(2) as workers:
                assert workers.map(shout, "abcd") == ["a\\n", "b\\n", "c\\n", "d\\n"]
            if not (child := os.fork()):
                gc.collect()
                sys.exit(shout("child") != "child\\n")  # Through the block, and every finaliser.
            assert os.waitpid(child, 0)[1] == 0
            box.heartbeat()
            print(box.lease_id)
    """)
    assert_released(server, printed)


def test_ctrl_c_interrupts_a_blocking_call_and_releases_the_lease(program, server):
    printed = program("""
        import os, signal, sys, threading
        from pool_client import SyncPool

        def interrupt(box):
            box.exec("until [ -e /tmp/started ]; do sleep .02; done")
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        pool = SyncPool()
        try:
            with pool.lease(sys.argv[2]) as box:
                threading.Thread(target=interrupt, args=[box]).start()
                box.exec("touch /tmp/started; sleep 600")
        except KeyboardInterrupt:
            pool.health()
            print(box.lease_id)
    """)
    assert_released(server, printed)


def test_a_process_exits_quietly_and_releases_what_its_daemon_threads_hold(program, server):
    printed = program("""
        import sys, threading
        from pool_client import SyncPool

        def episode():
            with SyncPool().lease(sys.argv[2]) as box:
                print(box.lease_id)
                inside.set()
                box.exec("sleep 600")

        inside = threading.Event()
        threading.Thread(target=episode, daemon=True).start()
        inside.wait()
    """)
    assert_released(server, printed)


def test_calls_work_after_the_main_thread_has_ended_and_in_exit_handlers(program):
    printed = program("""
        import atexit, os, sys, threading
        from pool_client import SyncPool

        by_name = os.environ["SWE_ENV_SERVER_URL"].replace("127.0.0.1", "localhost")
        box = SyncPool(by_name).attach(sys.argv[1])

        def late():
            threading.main_thread().join()
            print(box.exec("printf thread").output)

        threading.Thread(target=late).start()
        atexit.register(lambda: print(box.exec("printf handler").output))
    """)
    assert printed.split() == ["thread", "handler"]


@pytest.mark.slow
def test_an_opened_lease_lasts_across_loops_until_it_is_closed_dropped_or_left(program, server):
    lease_id = program("""
        import asyncio, pickle, sys, time
        from pool_client import LeaseNotFound, Pool, SyncPool

        def has_ended(lease_id):
            try:
                SyncPool().attach(lease_id).heartbeat()
            except LeaseNotFound:
                return True

        left = asyncio.run(Pool().open(sys.argv[2], ttl=4))
        pickle.loads(pickle.dumps(left))
        idle_until = time.monotonic() + 5

        (closed := SyncPool().open(sys.argv[2])).close()
        assert has_ended(closed.lease_id)
        dropped = SyncPool().open(sys.argv[2]).lease_id
        while not has_ended(dropped):
            time.sleep(0.05)

        time.sleep(max(0, idle_until - time.monotonic()))
        assert asyncio.run(left.exec("echo hi")).output == "hi\\n"
        print(left.lease_id)
    """)
    assert_released(server, lease_id)
