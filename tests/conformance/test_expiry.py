"""A lease lasts as long as it is used, and no longer."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pool_client import LeaseExpired, SyncPool
from tests.conformance.shell import sh
from tests.support.waiting import wait_until

TTL = 6

CALLS = {
    "heartbeat": lambda box: box.heartbeat(),
    "exec": lambda box: box.exec("true"),
    "diff": lambda box: box.diff(),
    "evaluate": lambda box: box.evaluate("", "true", allow_empty_patch=True, confirm=False),
    "read": lambda box: box.read_file("/testbed/calc.py"),
    "write": lambda box: box.write_file("/tmp/file", "text"),
}


def lease_without_heartbeats(pool, image, **options):
    return pool.attach(pool.request("POST", "/allocate", {"image": image, **options})["lease_id"])


def test_an_idle_lease_loses_its_container_and_later_calls_say_why(backend, image):
    with backend.pool("--lease-ttl", str(TTL)) as server:
        pool = SyncPool(server.url, patience=0)
        box = lease_without_heartbeats(pool, image)
        assert len(server.containers()) == 1
        wait_until(lambda: not server.containers(), what="the container to go")
        for call in CALLS.values():
            with pytest.raises(LeaseExpired):
                call(box)
        box.close()
        assert pool.status().total_leases == 0


@pytest.mark.slow
def test_any_call_renews_a_lease_and_one_in_flight_holds_it(server, pool, image):
    """One test, so that the waits overlap."""

    def outlive_the_ttl(call):
        box = lease_without_heartbeats(pool, image, ttl=TTL)
        deadline = time.monotonic() + TTL + 1
        while time.monotonic() < deadline:
            call(box)
            time.sleep(1.5)  # Also enough for a sweep that counted from a long call's start.
        assert sh(box, "echo alive") == "alive\n"
        return box

    def long_call(box):
        assert sh(box, f"sleep {TTL + 1}; echo finished") == "finished\n"

    with ThreadPoolExecutor(len(CALLS) + 1) as threads:
        *renewed, held = threads.map(outlive_the_ttl, [*CALLS.values(), long_call])
    for box in renewed:
        box.close()
    wait_until(lambda: not server.containers(), what="the last container to go")
    with pytest.raises(LeaseExpired):
        held.heartbeat()


def test_a_lifetime_can_be_moved_and_ends_a_lease_that_is_in_use(pool, image):
    with pool.lease(image, lifetime=600) as box:
        terms = box.terms()
        assert terms.ends_at == terms.granted_at + 600
        assert box.terms(lifetime=1).ends_at <= time.time() + 1
        with pytest.raises(LeaseExpired, match="lifetime"):
            box.exec("sleep 100")
