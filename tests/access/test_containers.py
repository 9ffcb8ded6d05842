"""What a leased container is given, and what it is not."""

import json
import shlex
import shutil
from contextlib import closing

import pytest

from pool_client import BadRequest, Pool
from tests.faults.kit import Api
from tests.grading.scripts import RIGHT, WRONG, marked
from tests.support import images
from tests.support.engines import PrivateEngine
from tests.support.pools import PoolProcess

NET_RAW, SYS_PTRACE, SYS_ADMIN = 1 << 13, 1 << 19, 1 << 21
PYTEST = "python3 -B -c 'import test_calc; test_calc.test_add()'"
# Prints the status and the body of the reply, or the error in connecting.
POST = """
import http.client, sys
host, port, path, body = sys.argv[1:]
try:
    connection = http.client.HTTPConnection(host, port, timeout=100)
    connection.request("POST", path, body, {"Authorization": "Bearer token"})
    reply = connection.getresponse()
    print(reply.status, reply.read().decode())
except OSError as error:
    print(0, error)
"""


@pytest.fixture(scope="module")
def engine(root):
    runtimes = {"other": {"path": shutil.which("runc")}}
    if runsc := shutil.which("runsc"):
        # On a newer kernel, Debian 12's runsc takes any network namespace for the host's.
        runtimes["runsc"] = {"path": runsc, "runtimeArgs": ["--network=none"]}
    with PrivateEngine(images.plain(), settings={"runtimes": runtimes}) as engine:
        yield engine


@pytest.fixture(scope="module")
def tuned(engine):
    flags = (
        "--memory 256m --max-memory 512m --cpus 1 --max-cpus 1.5 --pids-limit 100 "
        "--allow-networks none "
        "--env LAYER=operator --env ONLY=operator --cap-add sys_ptrace --oci-runtime other"
    )
    with PoolProcess(*flags.split(), engine=engine) as server:
        yield server


def inspect(server, container_id):
    with closing(server.docker()) as client:
        return client.api.inspect_container(container_id)


async def capabilities(box):
    return int((await box.exec("grep CapEff /proc/self/status")).output.split()[1], 16)


async def test_no_request_gains_a_privilege_or_a_mount(server, pool, plain_image, tmp_path):
    greedy = {
        "privileged": True,
        "cap_add": ["SYS_ADMIN"],
        "volumes": [f"{tmp_path}:/host"],
        "run_args": ["--privileged"],
        "pids_limit": -1,
        "HostConfig": {"Privileged": True, "Binds": [f"{tmp_path}:/host"]},
    }
    granted = await pool.request("POST", "/allocate", {"image": plain_image, **greedy})
    box, found = pool.attach(granted["lease_id"]), inspect(server, granted["container_id"])
    limits = found["HostConfig"]
    assert not (limits["Privileged"] or limits["Devices"] or limits["PidMode"] or found["Mounts"])
    assert limits["Memory"] == limits["MemorySwap"] > 0 and limits["CpuQuota"] > 0
    assert limits["PidsLimit"] == 4096
    assert not await capabilities(box) & (NET_RAW | SYS_PTRACE | SYS_ADMIN)
    assert (await box.exec("grep NoNewPrivs /proc/self/status")).output.split()[1] == "1"
    assert (await box.exec("find /run /var/run -type s")).output == ""
    await box.close()


@pytest.mark.parametrize(
    "asked",
    [
        {"memory": "513m"},
        {"memory": 0},
        {"cpus": 1.6},
        {"network": "host"},
        {"network": "bridge"},
        {"network": "container:other"},
    ],
    ids=str,
)
async def test_a_request_beyond_the_operators_ceilings_is_refused(tuned, plain_image, asked):
    with pytest.raises(BadRequest, match=f"^{next(iter(asked))}"):
        await Pool(tuned.url).request("POST", "/allocate", {"image": plain_image, **asked})


async def test_the_operators_settings_reach_every_container(tuned, plain_image):
    async with Pool(tuned.url).lease(plain_image, env={"LAYER": "lease"}) as box:
        limits = inspect(tuned, box.container_id)["HostConfig"]
        assert (limits["Memory"], limits["CpuQuota"]) == (256 << 20, limits["CpuPeriod"])
        assert limits["Runtime"] == "other"
        assert await capabilities(box) & (SYS_PTRACE | SYS_ADMIN) == SYS_PTRACE
        assert (await box.exec("ls /sys/class/net")).output == "lo\n"
        show = "echo $ONLY $LAYER"
        assert (await box.exec(show)).output == "operator lease\n"
        assert (await box.exec(show, env={"LAYER": "call"})).output == "operator call\n"
        assert (
            await box.evaluate(RIGHT, show, allow_empty_patch=True)
        ).output == "operator lease\n"


async def test_a_leases_own_limits_are_enforced(tuned, plain_image):
    async with Pool(tuned.url).lease(plain_image, memory="64m", cpus=1.5) as box:
        limits = inspect(tuned, box.container_id)["HostConfig"]
        assert limits["CpuQuota"] == 1.5 * limits["CpuPeriod"]
        assert (await box.exec("python3 -c 'b\"x\" * (128 << 20)'")).oom_killed
        thread = "threading.Thread(target=time.sleep, args=[600], daemon=True).start()"
        program = f"import threading, time\nfor _ in range(150): {thread}"
        crowded = await box.exec("python3", stdin=program)
        assert "can't start new thread" in crowded.output


async def test_a_runtime_that_the_engine_lacks_is_named(engine, start_pool, plain_image):
    server = start_pool("--oci-runtime", "absent", engine=engine)
    assert "absent" in (await Api(server.url).post("/allocate", image=plain_image))["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--no-auth"], {}),
        pytest.param(["--allow-from", "0.0.0.0/0"], {}, marks=pytest.mark.slow),
        pytest.param([], {"SWE_POOL_TOKEN": "token"}, marks=pytest.mark.slow),
    ],
    ids=["no-auth", "allow-from", "token"],
)
def test_a_leased_container_cannot_call_the_pool(engine, start_pool, plain_image, flags, env):
    """The pool, the bridge and the containers are all in the engine's closed network."""
    server = start_pool("--host", "0.0.0.0", *flags, env=env, engine=engine, prefix=engine.prefix)
    bridge = json.loads(engine.run("ip", "-json", "-4", "address", "show", "docker0"))
    address = bridge[0]["addr_info"][0]["local"]

    def command(path, **body):
        return ["python3", "-c", POST, address, str(server.port), path, json.dumps(body)]

    def post(path, **body):
        status, _, reply = engine.run(*command(path, **body)).partition(" ")
        assert status == "200", reply
        return json.loads(reply)

    def from_inside(lease_id):
        inner = shlex.join(command("/close", lease_id=lease_id))
        return post("/exec", lease_id=lease_id, command=inner)["output"]

    leased = post("/allocate", image=plain_image, network="bridge")["lease_id"]
    assert from_inside(leased).startswith("403 ")
    server.restart()
    assert "a leased container may not call the pool" in from_inside(leased)
    cut_off = post("/allocate", image=plain_image)["lease_id"]
    assert "Network is unreachable" in from_inside(cut_off)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("runsc"), reason="needs gVisor's runsc")
async def test_an_episode_runs_under_gvisor(engine, start_pool, plain_image):
    server = start_pool("--oci-runtime", "runsc", "--eval-network", "none", engine=engine)
    pool = Pool(server.url, patience=0)
    async with pool.lease(plain_image) as box:
        assert "gVisor" in (await box.exec("dmesg")).output
        assert (await box.exec("setsid sleep 99 & sleep 99", timeout=1)).timed_out
        assert (await box.exec("pgrep sleep")).output == ""
        await box.exec("sed -i 's/a + b/b + a/' calc.py")
        assert (await box.submit(marked(PYTEST), allow_empty_patch=True)).resolved
    wrong = await pool.evaluate(WRONG, marked(PYTEST), image=plain_image, allow_empty_patch=True)
    assert wrong.outcome == "tests_failed"
