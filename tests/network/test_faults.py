"""No death or restart leaves a lease more open than it was."""

import json
import shlex

import pytest

from pool_client import BadRequest, ContainerLost, Pool
from pool_server.config.docker import DockerSettings
from pool_server.runtime import ContainerSpec
from pool_server.runtime.docker.runtime import DockerRuntime
from tests.network import lab as labs
from tests.network.lab import HOST, INDEX, MODEL, PUBLIC, as_targets, dial, reached
from tests.operator.kit import swe_pool
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
TARGETS = (*PUBLIC, HOST[0], INDEX, MODEL)


def helpers(lab, server):
    return lab.engine.docker("ps", "-aq", f"--filter=label=swe-pool.helper={server.name}").split()


async def test_the_rules_outlast_the_pool_and_the_engine(root, slim_image):
    with labs.lab(slim_image, live_restore=True) as lab, lab.pool() as server:
        pool = Pool(server.url)
        wanted = {"image": slim_image, "network": "public", "allow": ["model.test", INDEX]}
        granted = await pool.request("POST", "/allocate", wanted)
        box, container = pool.attach(granted["lease_id"]), granted["container_id"]
        await box.narrow(["model.test"])

        def seen_from_outside():
            return as_targets(lab.engine.docker("exec", container, "sh", "-c", dial(*TARGETS)))

        server.kill()
        await eventually(lambda: not helpers(lab, server))
        assert seen_from_outside() == [*PUBLIC, MODEL]
        lab.engine.restart()
        assert seen_from_outside() == [*PUBLIC, MODEL]

        server.start()
        with pytest.raises(BadRequest, match="only be narrowed"):
            await box.narrow([INDEX])
        await box.narrow(["model.test"], network="none")
        assert await reached(box, *TARGETS) == [MODEL]

        lab.engine.restart()  # With a helper running.
        async with pool.lease(slim_image, allow=[INDEX]) as new:
            assert await reached(new, *TARGETS) == [INDEX]
        assert len(helpers(lab, server)) == 1


async def test_a_container_that_is_started_again_is_lost(lab, lab_pool, slim_image):
    async with lab_pool.lease(slim_image, network="public") as box:
        lab.engine.docker("restart", "--time=0", box.container_id)
        with pytest.raises(ContainerLost):
            await box.exec("true")


async def test_a_helper_that_is_removed_with_its_image_comes_back(
    lab, lab_server, lab_pool, slim_image
):
    async with lab_pool.lease(slim_image, allow=[INDEX, MODEL]) as box:
        lab.engine.docker("rm", "--force", *helpers(lab, lab_server))
        lab.engine.docker("rmi", "--force", lab.engine.docker("images", "-q", "*/swe-pool.helper"))
        await box.narrow([MODEL])
        assert await reached(box, *TARGETS) == [MODEL]


def test_doctor_proves_each_policy_or_names_the_cure(lab, tmp_path):
    def networks(*flags):
        flags += ("--docker-host", lab.engine.host, "--state-dir", tmp_path)
        findings = json.loads(swe_pool("doctor", "--json", *flags, cwd=tmp_path).stdout)
        return {each["check"]: each for each in findings if each["check"].startswith("net ")}

    before = lab.engine.docker("ps", "-aq")
    results = {check: each["result"] for check, each in networks().items()}
    assert results == {"net none": "ok", "net public": "ok", "net allow": "ok"}
    refused = networks("--cap-add", "NET_RAW")["net public"]
    assert refused["result"] == "fail" and "--cap-add" in refused["cure"]
    assert set(lab.engine.docker("ps", "-aq").split()) <= set(before.split())


@pytest.mark.parametrize("move", ["unshare -n", "unshare -Urn"])
async def test_rules_never_go_to_a_namespace_that_the_container_made(lab, slim_image, move):
    """Rules there would leave the container's real network as it was."""
    settings = DockerSettings(docker_host=lab.engine.host, cap_add=["SYS_ADMIN"])
    runtime = DockerRuntime(settings, "moving")
    lo_up = "import fcntl, socket, struct\n"
    lo_up += "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
    moved = shlex.quote(f"python3 -c {shlex.quote(lo_up)}; touch /moved; sleep 99")
    main = ["bash", "-c", f"until [ -e /go ]; do sleep 0.05; done; exec {move} bash -c {moved}"]
    try:
        await runtime.create("moving", ContainerSpec(slim_image, "public", 1 << 28, 1), main)
        wait = "touch /go; until [ -e /moved ]; do sleep 0.05; done"
        lab.engine.docker("exec", "moving", "sh", "-c", wait)
        with pytest.raises(ContainerLost, match="left its network"):
            await runtime.narrow("moving", "none", [])
    finally:
        await runtime.remove("moving")
        await runtime.close()
