"""A real pool server in a process of its own."""

import itertools
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import closing, suppress
from pathlib import Path

import docker
import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forking import Forked
from tests.support.paths import ROOT
from tests.support.waiting import wait_until

POOL_LABEL = "swe-pool.pool"
_SET_CONSTANTS = """import importlib
for name, value in {!r}.items():
    module, _, constant = name.rpartition(".")
    setattr(importlib.import_module(module), constant, value)"""
_SERVER = "import runpy; runpy.run_module('pool_server', run_name='__main__')"
PLAIN_HTTP = {"verify": False, "trust_env": False, "timeout": 120}
"""For httpx, which would otherwise load every certificate for each client."""
# A port stays unbound while its server starts, so no worker may draw one that is given out.
_FIRST_PORT = 20000 + 1500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8)
_PORTS = itertools.cycle(random.SystemRandom().sample(range(_FIRST_PORT, _FIRST_PORT + 1500), 1500))


class PoolExited(Exception):
    """The server ended before it served. The message is its log."""

    def __init__(self, returncode, log):
        super().__init__(f"the pool exited with status {returncode}:\n{log}")
        self.returncode, self.log = returncode, log


def free_port():
    """A port below the ephemeral range, so no outgoing connection takes it during a restart."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", next(_PORTS)))
            return probe.getsockname()[1]


def clean_environment(**variables):
    """This process's environment, less any setting meant for the developer's own pool."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("SWE_")}
    return {**kept, "PYTHONPATH": str(ROOT), **variables}


class PoolProcess:
    """`python -m pool_server FLAGS`, with its own port, state folder and pool name.

    `with PoolProcess(...) as server:` starts it, and afterwards removes all that it made.
    The defaults are set as variables, so both `flags` and `env` override them.
    `engine` is a `PrivateEngine`, and `prefix` a command to run the server under.
    """

    running = set()
    forks = False
    """Tests fork their servers, to save the imports. Benchmarks measure a whole process."""

    def __init__(self, *flags, env=None, engine=None, prefix=(), constants=None):
        # Such as {"pool_server.pool.calls.KEY_TTL": 1}, to reach a bound that no flag moves.
        self._code = f"{_SET_CONSTANTS.format(constants or {})}\n{_SERVER}"
        self._constants = constants
        self.flags = [str(flag) for flag in flags]
        self.engine = engine
        self.prefix = list(prefix)
        self.name = f"test-{uuid.uuid4().hex[:12]}"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="swe-pool-"))
        self.state_dir = self.folder / "state"
        self.log_path = self.folder / "log"
        self.log_path.touch()
        self.env = {
            "SWE_POOL_PORT": str(self.port),
            "SWE_POOL_STATE_DIR": str(self.state_dir),
            "SWE_POOL_POOL_NAME": self.name,
            "SWE_POOL_WARM_PER_IMAGE": "0",
            "SWE_POOL_MAX_CONTAINERS_PER_NODE": "32",
            **({"DOCKER_HOST": engine.host} if engine else {}),
            **(env or {}),
        }
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def pid(self):
        return self.process.pid

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    def start(self, wait=True):
        """Start on the same port and state as before. Raises `PoolExited` if it will not serve."""
        assert not self.alive, "the pool is already running"
        self.kill()
        url_file = self.folder / "url"
        url_file.unlink(missing_ok=True)
        # With --exit-with-stdin, a test run that is killed takes its servers with it.
        flags = ["--exit-with-stdin", "--url-file", url_file, *self.flags]
        with self.log_path.open("ab") as log:
            env = clean_environment(**self.env)
            options = {"cwd": self.folder, "env": env, "stdout": log, "stderr": log}
            if self.forks and not self.prefix:
                self.process = Forked(self._code, *flags, **options)
            else:
                program = ("-c", self._code) if self._constants else ("-m", "pool_server")
                argv = [*self.prefix, sys.executable, *program, *flags]
                self.process = subprocess.Popen(argv, stdin=subprocess.PIPE, **options)
        self.running.add(self)
        if wait:
            wait_until(lambda: url_file.exists() or not self.alive, 120, "the pool to serve")
            if not url_file.exists():
                raise PoolExited(self.process.returncode, self.log())
        return self

    def kill(self):
        """`kill -9`."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process.stdin.close()

    def terminate(self, timeout=90):
        """Send SIGTERM, wait, and return the exit status."""
        self.process.terminate()
        return self.process.wait(timeout)

    def restart(self):
        """`kill -9`, then start again."""
        self.kill()
        return self.start()

    def log(self):
        """Everything that the server has printed, over all its starts."""
        return self.log_path.read_text(errors="replace")

    def docker(self):
        """A new docker-py client of this pool's engine."""
        return self.engine.client() if self.engine else docker.from_env()

    def containers(self):
        """The full ids of the pool's containers, running or not, as the engine lists them."""
        with closing(self.docker()) as client:
            return [found["Id"] for found in client.api.containers(all=True, filters=self._mine)]

    def metrics(self):
        """Every sample, keyed as `name` or `name{a="1",b="2"}` with the labels sorted."""
        token = self.env.get("SWE_POOL_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        reply = httpx.get(f"{self.url}/metrics", headers=headers, **PLAIN_HTTP)
        samples = {}
        for family in text_string_to_metric_families(reply.raise_for_status().text):
            for sample in family.samples:
                labels = ",".join(f'{k}="{v}"' for k, v in sorted(sample.labels.items()))
                samples[f"{sample.name}{{{labels}}}" if labels else sample.name] = sample.value
        return samples

    def close(self):
        """Stop the server, and remove its containers, its images and its folder."""
        try:
            if self.alive:
                # SIGTERM first: a create that is under way would otherwise land after the sweep.
                with suppress(subprocess.TimeoutExpired):
                    self.terminate(timeout=5)
            self.kill()
            if self.process:
                self.remove_leftovers()
        finally:
            self.running.discard(self)
            shutil.rmtree(self.folder, ignore_errors=True)

    def remove_leftovers(self):
        if self.engine and not self.engine.answering:
            return  # They go with the engine.
        with closing(self.docker()) as client:
            wait_until(lambda: self._swept(client.api), 120, f"the removal of pool {self.name}")

    @property
    def _mine(self):
        return {"label": f"{POOL_LABEL}={self.name}"}

    def _swept(self, api):
        containers = api.containers(all=True, filters=self._mine)
        for container in containers:
            with suppress(docker.errors.APIError):  # Already on its way out: look again.
                api.remove_container(container["Id"], force=True, v=True)
        # A snapshot inherits the labels of its container.
        images = api.images(filters=self._mine)
        for image in images:
            with suppress(docker.errors.APIError):  # Its children must go first.
                api.remove_image(image["Id"], force=True)
        return not containers and not images
