"""The cluster that cluster.sh runs, as seen from a command under `cluster.sh exec`."""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.pools import POOL_LABEL, PoolProcess

SCRIPT = Path(__file__).with_name("cluster.sh")
FOLDER = Path(os.environ.get("SWE_POOL_CLUSTER", "/nonexistent"))
POOL_CREDENTIALS = FOLDER / "pool.yaml"
"""A kubeconfig with the shipped service account's rights, and no more."""


def is_reachable():
    return POOL_CREDENTIALS.exists() and os.environ.get("KUBECONFIG") == str(FOLDER / "admin.yaml")


def kubectl(*arguments, stdin=""):
    """Run kubectl as the test cluster's administrator, and return its output."""
    argv = ["kubectl", "--kubeconfig", FOLDER / "admin.yaml", *arguments]
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, f"{arguments} exited {done.returncode}: {done.stdout}{done.stderr}"
    return done.stdout


@cache
def load(image):
    """Copy an image from the machine's Docker engine to the node, and return its name."""
    subprocess.run([SCRIPT, "load", image], check=True, timeout=600)
    return image


@contextmanager
def second_node(*images):
    subprocess.run([SCRIPT, "join"], check=True, timeout=400)
    try:
        subprocess.run([SCRIPT, "second", "load", *images], check=True, timeout=600)
        yield
    finally:
        kill_second_node()
        subprocess.run(["ip", "link", "delete", "link0"], capture_output=True, check=False)
        kubectl("delete", "node", "second", "--ignore-not-found")


def kill_second_node():
    subprocess.run([SCRIPT, "second", "down"], check=True, timeout=400)


def pods(pool_name):
    found = kubectl("get", "pods", "--selector", f"{POOL_LABEL}={pool_name}", "--output=json")
    return json.loads(found)["items"]


def remove_pods(pool_name):
    kubectl("delete", "pods", "--selector", f"{POOL_LABEL}={pool_name}", "--wait=false")


def evict(name):
    """What `kubectl drain` does to a pod."""
    body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    path = f"/api/v1/namespaces/swe-pool/pods/{name}/eviction"
    kubectl("create", "--raw", path, "--filename=-", stdin=body)


@contextmanager
def applied(kind, spec, api="v1"):
    """An object in the pool's namespace, for the length of a block."""
    body = {"apiVersion": api, "kind": kind, "metadata": {"name": "test"}, "spec": spec}
    kubectl("create", "--filename=-", stdin=json.dumps(body))
    try:
        yield
    finally:
        kubectl("delete", kind, "test")


class KubernetesPool(PoolProcess):
    """A `PoolProcess` on the cluster."""

    def __init__(self, *flags, env=None):
        defaults = {
            "SWE_POOL_RUNTIME": "kubernetes",
            "SWE_POOL_KUBE_CONFIG": str(POOL_CREDENTIALS),
            "SWE_POOL_KUBE_NETWORK_PROBE": "false",  # Only test_policies.py starts a plugin.
            "SWE_POOL_KUBE_PULL_POLICY": "Never",
            "SWE_POOL_KUBE_CPU_REQUEST": "0.01",
            "SWE_POOL_KUBE_MEMORY_REQUEST": "16m",
        }
        super().__init__(*flags, env=defaults | (env or {}))

    def pods(self):
        return pods(self.name)

    def containers(self):
        return [pod["metadata"]["uid"] for pod in self.pods()]

    def pod_of(self, box):
        """The name of a lease's pod."""
        names = {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in self.pods()}
        return names[box.container_id]

    def remove_leftovers(self):
        remove_pods(self.name)
