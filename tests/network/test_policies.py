"""What a container reaches under each policy, among the lab's own servers."""

import pytest

from pool_client import BadRequest, Pool, SyncPool
from pool_tasks import TaskSet
from tests.harbor.kit import write_task
from tests.network.lab import (
    HOST,
    INDEX,
    MODEL,
    NAME_SERVER,
    OTHER_PORT,
    PEER,
    PORT,
    PRIVATE,
    PUBLIC,
    as_targets,
    dial,
    reached,
)
from tests.support import images
from tests.support.pools import PoolProcess

EVERYTHING = (*PUBLIC, *PRIVATE, *HOST, "site.test", "inward.test", "index.test")
SOME = (PUBLIC[0], PRIVATE[0])


async def test_a_lease_has_only_loopback_and_finds_its_own_name_there(box):
    assert (await box.exec("ls /sys/class/net")).output.split() == ["lo"]
    own = "import socket; print(socket.gethostbyname(socket.gethostname()))"
    assert (await box.exec(f"python3 -c '{own}'")).output == "127.0.0.1\n"


@pytest.mark.slow
async def test_public_reaches_the_internet_and_the_operators_index_and_no_more(
    lab, lab_pool, slim_image
):
    rules = lab.engine.run("nft", "list", "ruleset")
    async with (
        lab_pool.lease(slim_image, network="bridge") as other,
        lab_pool.lease(slim_image, network="public") as box,
    ):
        await other.write_file("/peer.py", PEER)
        await other.exec(f"sleep 999 | python3 /peer.py serve {PORT} >/up &")
        await other.exec("until [ -s /up ]; do sleep 0.05; done")
        others = (await other.exec("hostname -I")).output.split()
        targets = [*EVERYTHING, *others, (INDEX, OTHER_PORT), NAME_SERVER]
        assert len(others) == 2 and await reached(other, *targets) == targets
        assert await reached(box, *targets) == [*PUBLIC, "site.test", "index.test"]
        assert lab.engine.run("nft", "list", "ruleset") == rules
        # Some of SWE-bench's tests expect this, rather than a refusal.
        assert (await box.exec(f"timeout 0.3 bash -c ': </dev/tcp/{MODEL}/80'")).returncode == 124


async def test_allow_gives_its_servers_alone_and_can_only_be_narrowed(lab_pool, slim_image):
    model = [("model.test", PORT), ("model.test", OTHER_PORT)]
    targets = [*EVERYTHING, *model, (PRIVATE[-1], OTHER_PORT)]
    allow = [f"model.test:{PORT}", "fd09::/64", f"{HOST[0]}:{PORT}"]
    async with lab_pool.lease(slim_image, allow=allow) as box:
        assert await reached(box, *targets) == [PRIVATE[-1], HOST[0], model[0], targets[-1]]
        assert (await box.exec("getent hosts site.test")).returncode == 2

        await box.narrow([f"model.test:{PORT}", f"[fd09::10]:{PORT}"])
        assert await reached(box, *targets) == [PRIVATE[-1], model[0]]
        for wider in ({"allow": allow}, {"allow": [], "network": "public"}):
            with pytest.raises(BadRequest, match="only be narrowed"):
                await box.narrow(**wider)

        # A connection that is open is cut too.
        await box.exec(
            f"mkfifo /go /said; (exec 3<>/dev/tcp/{MODEL}/{PORT}; while read -r word </go; do "
            "(echo $word >&3; head -n 1 <&3) >/said; done) &>/dev/null &"
        )
        assert (await box.exec("echo before >/go; cat /said")).output == "before\n"
        await box.narrow([])
        assert "after" not in (await box.exec("echo after >/go; timeout 3 cat /said")).output
        assert await reached(box, *targets) == []


async def test_a_narrowing_for_now_can_be_undone_within_the_grant(lab_pool, slim_image):
    targets = (PUBLIC[0], MODEL, PRIVATE[0])
    async with lab_pool.lease(slim_image, network="public", allow=[MODEL]) as box:
        await box.narrow([], network="none", for_now=True)
        assert await reached(box, *targets) == []
        with pytest.raises(BadRequest, match="only be narrowed"):
            await box.narrow([PRIVATE[0]], for_now=True)
        await box.narrow([MODEL], for_now=True)
        assert await reached(box, *targets) == [PUBLIC[0], MODEL]


@pytest.mark.slow
async def test_setup_and_evaluations_get_public_while_the_lease_has_none(lab_pool, slim_image):
    async with lab_pool.lease(slim_image, setup=f"{dial(*SOME)} >/seen") as box:
        assert as_targets((await box.exec("cat /seen")).output) == [PUBLIC[0]]
        assert await reached(box, *SOME) == []
        for network, expected in ((None, [PUBLIC[0]]), ("none", []), ("bridge", list(SOME))):
            verdict = await box.evaluate("", dial(*SOME), network=network, allow_empty_patch=True)
            assert as_targets(verdict.output) == expected


@pytest.mark.slow
async def test_a_lease_with_a_port_gets_public(lab, lab_pool):
    instructions = 'RUN touch /health\nWORKDIR /\nCMD ["python3", "-m", "http.server", "8000"]'
    lab.engine.load(image := images.derive("health-file", instructions))
    async with lab_pool.lease(image, port=8000) as box:
        assert await reached(box, *SOME) == [PUBLIC[0]]


@pytest.mark.slow
async def test_a_fork_is_as_narrow_as_its_parent_from_its_first_instruction(lab_pool, slim_image):
    """The first process of a fork is the parent's bash, whatever the parent made of that."""
    early = (
        f"if [ $$ = 1 ]; then while ! {{ /bin/real -c ': </dev/tcp/{PRIVATE[0]}/{PORT}' && touch"
    )
    early += " /got; }; do touch /tried; done & fi"
    async with lab_pool.lease(slim_image, network="public", allow=[PRIVATE[0], MODEL]) as box:
        await box.write_file("/new", f'#!/bin/dash\n{early}\nexec /bin/real "$@"\n')
        await box.exec("cp /bin/bash /bin/real && chmod +x /new && mv /new /bin/bash")
        await box.narrow([MODEL], network="none")
        assert await reached(box, *SOME, MODEL) == [MODEL]
        async with box.fork(1) as (fork,):
            assert await reached(fork, *SOME, MODEL) == [MODEL]
            assert (await fork.exec("ls /tried /got 2>/dev/null")).output == "/tried\n"


@pytest.mark.slow
def test_a_list_is_narrowed_through_a_gateway_by_the_blocking_client(lab_server, slim_image):
    with (
        PoolProcess("--exec-server-urls", lab_server.url) as gateway,
        SyncPool(gateway.url).lease(slim_image, allow=[MODEL, INDEX]) as box,
    ):
        box.narrow([INDEX])
        assert as_targets(box.exec(dial(MODEL, INDEX)).output) == [INDEX]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"allow": ["unknown.test"]}, "cannot look up unknown.test"),
        ({"allow": ["127.0.0.1:8000"]}, "means the lease itself"),
        ({"allow": [MODEL], "network": "bridge"}, "only with network `none` or `public`"),
        ({"network": "elsewhere"}, "--allow-networks"),
    ],
)
async def test_a_request_that_cannot_be_obeyed_is_refused(lab_pool, slim_image, options, complaint):
    with pytest.raises(BadRequest, match=complaint):
        async with lab_pool.lease(slim_image, **options):
            pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "cure"),
    [
        (["--cap-add", "NET_ADMIN"], "Take that out of --cap-add"),
        (["--oci-runtime", "runsc"], "Use --oci-runtime runc"),
        (["--allow-networks", "none"], "--allow-networks"),
    ],
)
async def test_what_a_pool_cannot_enforce_or_does_not_offer_is_refused(
    lab, start_pool, slim_image, flags, cure
):
    server = start_pool(*flags, engine=lab.engine)
    for options in ({"network": "public"}, {"allow": [MODEL]}):
        with pytest.raises(BadRequest, match=cure):
            async with Pool(server.url).lease(slim_image, **options):
                pass
    assert server.containers() == []


@pytest.mark.slow
async def test_a_tasks_tests_get_their_network_and_its_agent_does_not(
    lab_pool, slim_image, tmp_path
):
    toml = f"agent.network_mode = 'no-network'\nenvironment.docker_image = '{slim_image}'"
    test_sh = f"{dial(*SOME, 'index.test')}\necho 0 >/logs/verifier/reward.txt"
    with TaskSet.open(write_task(tmp_path, toml, files={"tests/test.sh": test_sh})) as tasks:
        (task,) = tasks
    async with lab_pool.lease(task=task) as box:
        assert await reached(box, *SOME, "index.test") == []
        assert as_targets((await box.submit(task=task)).output) == [PUBLIC[0], "index.test"]
