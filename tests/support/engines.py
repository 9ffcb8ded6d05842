"""A Docker engine of a test's own, which it may stop, freeze and kill. It needs root."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import docker

from tests.support.building import NAMESPACE, locked, run
from tests.support.waiting import wait_until

CONTAINERD_STORE = os.environ.get("TEST_IMAGE_STORE") == "containerd"
"""Set by `make test-newest-docker`, which also puts its dockerd first on PATH."""


def _only_child(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    return int(wait_until(children.read_text, what=f"the child of {process.args[0]}"))


def _data_root_holding(images):
    """The files of a stopped engine with these images. Copying them beats `load` tenfold."""
    ids = run("docker", "image", "inspect", "--format={{.Id}}", *images)
    version = run("dockerd", "--version") + " containerd" * CONTAINERD_STORE
    key = hashlib.sha256(repr([images, ids, version]).encode()).hexdigest()
    template = Path(tempfile.gettempdir(), f"{NAMESPACE}-engine-{key[:16]}")
    with locked(template.name):
        if not template.exists():
            with PrivateEngine() as engine:
                engine.load(*images)
                engine.stop()
                # Only the layers and their index: the rest names this one engine's paths.
                (engine.folder / "kept").mkdir()
                for part in engine.folder.glob("data/*"):
                    if part.name in {"image", "containerd", "overlay2", "fuse-overlayfs", "vfs"}:
                        part.rename(engine.folder / "kept" / part.name)
                (engine.folder / "kept").rename(template)
    return template


class PrivateEngine:
    """A dockerd in network, mount and process namespaces of its own, with no outside network.

    `with PrivateEngine(*images) as engine:` starts it with those images of the machine's engine.
    The namespaces outlive a restart of dockerd, and end with `close` or with this process.
    `settings` are further keys of daemon.json.
    """

    def __init__(self, *images, live_restore=False, settings=None):
        self._images = images
        self.folder = Path(tempfile.mkdtemp(prefix="swe-engine-"))
        self.host = f"unix://{self.folder}/docker.sock"
        self.log_path = self.folder / "log"
        # No storage driver is named: dockerd tries overlay2, the fastest, first.
        self.settings = {
            "hosts": [self.host],
            "data-root": str(self.folder / "data"),
            "exec-root": "/run/docker",
            "pidfile": "/run/docker.pid",
            "cgroup-parent": self.folder.name,
            "exec-opts": ["native.cgroupdriver=cgroupfs"],
            "iptables": False,
            "ip-forward": False,
            "ip-masq": False,
            "live-restore": live_restore,
            "shutdown-timeout": 2,
            **({"features": {"containerd-snapshotter": True}} if CONTAINERD_STORE else {}),
            **(settings or {}),
        }
        self.prefix = []
        """Put this before a command to run it in the engine's network."""
        self._namespaces = self._daemon = None
        self._enter_all = []
        self._frozen = False
        self._spawned = []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def answering(self):
        return self._daemon is not None and self._daemon.poll() is None and not self._frozen

    def client(self, timeout=60):
        return docker.DockerClient(self.host, version="auto", timeout=timeout)

    def start(self):
        if self._namespaces is None:
            self._copy_images()
            self._make_namespaces()
        elif not self.settings["live-restore"]:
            self._unmount_leftovers()
        config = self.folder / "daemon.json"
        config.write_text(json.dumps(self.settings))
        self._daemon = self.spawn("dockerd", "--config-file", config)
        wait_until(self._pings, 120, "the private engine to answer")
        return self

    def stop(self):
        """SIGTERM, as `systemctl stop` sends. Containers stop too, unless live-restore is on."""
        self._end(signal.SIGTERM)

    def kill(self):
        """`kill -9` of dockerd alone."""
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def freeze(self):
        """Make the engine hang: it takes connections and answers none."""
        os.kill(_only_child(self._daemon), signal.SIGSTOP)
        self._frozen = True
        # nsenter follows its child into the stop. A thaw before it has would be lost.
        os.waitid(os.P_PID, self._daemon.pid, os.WSTOPPED)

    def thaw(self):
        if self._frozen:
            self._daemon.send_signal(signal.SIGCONT)  # nsenter passes it on.
            self._frozen = False

    def load(self, *images):
        """Copy images from the machine's engine into the running one. It takes seconds."""
        with subprocess.Popen(["docker", "save", *images], stdout=subprocess.PIPE) as save:
            self.docker("load", "--quiet", stdin=save.stdout)

    def docker(self, *arguments, stdin=subprocess.DEVNULL):
        """Run the docker command against this engine, and return its output."""
        return self.run("docker", "--host", self.host, *arguments, stdin=stdin)

    def run(self, *command, stdin=subprocess.DEVNULL):
        """Run a command in the engine's network, and return its output."""
        argv = [*self.prefix, *map(str, command)]
        done = subprocess.run(argv, stdin=stdin, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{command} exited {done.returncode}: {done.stderr}"
        return done.stdout.strip()

    def spawn(self, *command, env=None):
        """Start a program, such as a registry, in the engine's namespaces. It ends with them."""
        with self.log_path.open("ab") as log:
            process = subprocess.Popen(
                [*self._enter_all, *map(str, command)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **(env or {})},
            )
        self._spawned.append(process)
        return process

    def log(self):
        return self.log_path.read_text(errors="replace")

    def close(self):
        self.thaw()
        if self._namespaces:
            self._namespaces.communicate(timeout=120)
        for process in self._spawned:
            process.wait(60)
        self._namespaces = None
        self._remove_cgroups()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _copy_images(self):
        data = self.folder / "data"
        data.mkdir()
        for part in _data_root_holding(self._images).iterdir() if self._images else ():
            # An image's layers are never written to, so links will do.
            run("cp", "--archive", *(["--link"] if "overlay" in part.name else []), part, data)

    def _make_namespaces(self):
        unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--propagation=slave"]
        self._namespaces = subprocess.Popen(
            [*unshare, "bash", Path(__file__).with_name("namespace.sh")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._namespaces.stdout.readline(), "cannot make namespaces: this needs root and ip"
        self.prefix = ["nsenter", f"--target={_only_child(self._namespaces)}", "--net"]
        self._enter_all = [*self.prefix, "--mount", "--pid"]

    def _unmount_leftovers(self):
        """A dockerd that exits as it starts a container leaves a mount, and can never remove it."""
        # One may be hidden below another, so it goes on until none of them can be unmounted.
        again = (
            'went=1; while ((went)); do went=0; while read -r _ at _; do [[ $at == "$0"/data* ]] '
            '&& umount --lazy "$at" && went=1; done <<<"$(cat /proc/self/mounts)"; done'
        )
        self.spawn("bash", "-c", again, self.folder).wait(60)

    def _pings(self):
        assert self._daemon.poll() is None, f"dockerd exited:\n{self.log()[-4000:]}"
        with suppress(docker.errors.DockerException, OSError), closing(self.client(5)) as client:
            return client.ping()

    def _end(self, signal_number):
        self.thaw()
        os.kill(_only_child(self._daemon), signal_number)
        self._daemon.wait(120)

    def _remove_cgroups(self):
        for folder, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
            if self.folder.name in Path(folder).parts:
                with suppress(OSError):
                    Path(folder).rmdir()
