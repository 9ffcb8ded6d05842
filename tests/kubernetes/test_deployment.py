"""The shipped Deployment, running in the cluster with its own service account.

Its image is a stand-in, because the real one builds on a registry's: Debian's Python, with this
checkout and its packages mounted in.
"""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from pool_client import BadRequest, Pool, Unauthorized
from tests.kubernetes import cluster
from tests.kubernetes.cluster import kubectl
from tests.support import images
from tests.support.paths import ROOT

TOKEN = "a-token-for-this-test"
STAND_IN = """
ENV PYTHONPATH=/code:/packages LD_LIBRARY_PATH=/libraries
ENTRYPOINT ["python3", "-c", "from pool_cli.main import main; main()"]
"""
LIBRARIES = cluster.FOLDER / "libraries"
SOURCES = {
    "code": str(ROOT),
    "packages": sysconfig.get_path("purelib"),
    "libraries": str(LIBRARIES),
}


def volume(name, **source):
    room = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "20Gi"}}
    claim = {"claimRef": {"namespace": "swe-pool", "name": name}}
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": room | claim | source}


def claim(name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}}
    return {"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def scale(replicas):
    kubectl("scale", "deployment/swe-pool", f"--replicas={replicas}")


def server_url():
    """The server pod's own address, once it is ready: the test cluster has no kube-proxy."""
    kubectl("rollout", "status", "deployment/swe-pool", "--timeout=170s")
    (found,) = json.loads(kubectl("get", "endpointslices", "--output=json"))["items"]
    return f"http://{found['endpoints'][0]['addresses'][0]}:{found['ports'][0]['port']}"


@pytest.fixture
def deployment(image):
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the stand-in image has Python 3.11, and runs this Python's packages")
    state = cluster.FOLDER / "state"
    state.mkdir(exist_ok=True)
    LIBRARIES.mkdir(exist_ok=True)
    # Some wheels need it. Any image with apt has it, and ours has no apt.
    shutil.copy(next(Path("/usr/lib").glob("*-linux-gnu/libstdc++.so.6")), LIBRARIES)
    anywhere = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]
    on_node = {"required": {"nodeSelectorTerms": anywhere}}
    objects = [
        {"kind": "Secret", "metadata": {"name": "swe-pool-token"}, "stringData": {"token": TOKEN}},
        volume("swe-pool-state", local={"path": str(state)}, nodeAffinity=on_node),
        *(volume(name, hostPath={"path": path}) for name, path in SOURCES.items()),
        *map(claim, SOURCES),
    ]
    kubectl(
        *("apply", "--filename=-"),
        stdin="\n".join(json.dumps({"apiVersion": "v1", **each}) for each in objects),
    )
    server = {
        "name": "server",
        "image": cluster.load(images.derive("kubernetes-stand-in", STAND_IN)),
        "volumeMounts": [{"name": n, "mountPath": f"/{n}", "readOnly": True} for n in SOURCES],
    }
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in SOURCES]
    patch = {"spec": {"template": {"spec": {"containers": [server], "volumes": volumes}}}}
    kubectl("patch", "deployment/swe-pool", "--patch", json.dumps(patch))
    scale(1)
    yield
    print(kubectl("describe", "pods"))
    scale(0)
    cluster.remove_pods("swe-pool")


@pytest.mark.timeout(600)
async def test_the_deployment_serves_and_its_leases_outlive_its_pod(deployment, image):
    url = server_url()
    with pytest.raises(Unauthorized):
        await Pool(url, "wrong").status()
    pool = Pool(url, TOKEN)
    with pytest.raises(BadRequest, match="this cluster does not enforce 'none'"):
        await pool.request("POST", "/allocate", {"image": image})
    unfiltered = {"image": image, "network": "bridge"}
    lease_id = (await pool.request("POST", "/allocate", unfiltered))["lease_id"]
    await pool.attach(lease_id).exec("echo kept >note")

    kubectl("delete", "pod", "--selector=app.kubernetes.io/name=swe-pool")

    box = Pool(server_url(), TOKEN).attach(lease_id)
    assert (await box.exec("cat note")).output == "kept\n"
    assert TOKEN not in (await box.exec("env; cat /proc/1/environ")).output
    await box.close()


@pytest.mark.parametrize(
    "action",
    [
        "get secrets",
        "patch pods",
        "create pods --namespace=default",
        "delete networkpolicies/swe-pool-no-network",
        "list nodes",
    ],
)
def test_the_role_allows_no_more_than_the_pool_needs(image, action):
    as_pool = "--as=system:serviceaccount:swe-pool:swe-pool"
    assert kubectl("auth", "can-i", "create", "pods", as_pool) == "yes\n"
    with pytest.raises(AssertionError, match="exited 1: no"):
        kubectl("auth", "can-i", *action.split(), as_pool)
