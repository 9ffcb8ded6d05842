"""Starts a container: `unshare`, then `launch.sh`, then bwrap, then `init.sh`. It blocks."""

import contextlib
import itertools
import os
import re
import resource
import signal
import socket
import stat
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_server.config.node import RuntimeSettings
from pool_server.runtime import ContainerSpec, cores
from pool_server.runtime.rootless import seccomp, users
from pool_server.runtime.rootless.cgroups import Cgroups
from pool_server.runtime.rootless.container import Container
from pool_server.runtime.rootless.host import Host
from pool_server.runtime.rootless.images import Image, RootlessImages
from pool_server.runtime.rootless.network import resolver_settings
from pool_server.runtime.rootless.process import Process

_LAUNCH, _INIT = (
    files(__package__).joinpath(name).read_text() for name in ("launch.sh", "init.sh")
)
# Docker's, less NET_RAW and those that mean nothing in a user namespace.
_CAPABILITIES = """CHOWN DAC_OVERRIDE FOWNER FSETID KILL NET_BIND_SERVICE SETFCAP SETGID SETPCAP
SETUID SYS_CHROOT""".split()
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_HOSTS = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_CPUS = "/sys/devices/system/cpu"
_SECONDS = 120
_OFTEN_IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_NICE = 10


class Launcher:
    def __init__(
        self, host: Host, images: RootlessImages, settings: RuntimeSettings, folder: Path
    ) -> None:
        self._host = host
        self._images = images
        self.cgroups = Cgroups()
        self.cap_add = [name.upper().removeprefix("CAP_") for name in settings.cap_add]
        self._pids = settings.pids_limit
        # RLIMIT_NPROC spares root, and before Linux 5.14 it counts all of a user's processes.
        linux = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        self._by_rlimit = "pids" not in self.cgroups.parents and os.geteuid() and linux >= (5, 14)
        self.limits_processes = bool("pids" in self.cgroups.parents or self._by_rlimit)
        self._cores = sorted(os.sched_getaffinity(0))
        self._every_core = cores.of_this_machine()
        self._turns = itertools.count()
        for number in _OFTEN_IGNORED:
            # As under nohup. Children inherit an ignored signal, and not a handled one.
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, lambda *_: None)
        nested = bool({"ALL", "SYS_ADMIN"} & set(self.cap_add))
        (folder / ".seccomp").write_bytes(seccomp.compiled(nested_containers=nested))

    def start(self, container: Container, spec: ContainerSpec) -> None:
        record = container.record
        container.folder.mkdir()
        if found := self._images.find(spec.image):
            (container.folder / "l").symlink_to(self._images.folder(found.id))
        if not (found and self._images.folder(found.id).exists()):
            raise EngineUnavailable(f"the image {spec.image} was just removed")
        record.image, record.groups = found, self.cgroups.of(container.name)
        if self._host.why_one_id and found.user:  # The one id is then the image's user's.
            record.user = users.look_up(found.user, container.layers)[:2]
        if record.groups:
            container.save()
            self.cgroups.make(record.groups, spec, self._pids)
        own_cores = cores.window(self._cores, spec.cores, next(self._turns))
        _lay_out(container)
        arguments = (*self._isolation(container, found), *self._mounts(container, spec, own_cores))
        (container.folder / "arguments").write_bytes(b"\0".join(map(os.fsencode, arguments)))

        layers = ":".join(f"l/{number}" for number in range(len(found.layers)))
        argv = [*self._host.as_root, "/bin/sh", "-c", _LAUNCH, "swe-pool", self._host.mount]
        argv += [self._host.bwrap, layers, *self.cgroups.entrances(record.groups)]
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                container.keeper = container.spawn(argv, theirs.fileno(), theirs.fileno())
            ours.settimeout(_SECONDS)
            pid = int(_hear(ours, rb'"child-pid": (\d+)[^}]*}')[1])
            # bwrap waits for a byte before it runs anything of the image. If it has failed
            # instead, it says why.
            with contextlib.suppress(ProcessLookupError, FileNotFoundError, ConnectionError):
                container.first = Process(pid)
                self._limit(pid, spec, own_cores)
                container.save()
                ours.send(b"\n")
            _hear(ours, rb"ready\n")

    def _limit(self, pid: int, spec: ContainerSpec, own_cores: Sequence[int]) -> None:
        os.sched_setaffinity(pid, own_cores)
        limits = {resource.RLIMIT_FSIZE: spec.disk} if spec.disk else {}
        if self._by_rlimit:
            # The kernel counts by user namespace. Half of the user's own limit is left to the rest.
            most = resource.getrlimit(resource.RLIMIT_NPROC)[0]
            limits[resource.RLIMIT_NPROC] = min(self._pids, most // 2) if most > 0 else self._pids
        for kind, value in limits.items():
            if not 0 <= resource.getrlimit(kind)[1] < value:
                resource.prlimit(pid, kind, (value, value))
        if "cpu" not in self.cgroups.parents:
            os.setpriority(os.PRIO_PROCESS, pid, max(_NICE, os.getpriority(os.PRIO_PROCESS, 0)))

    def _isolation(self, container: Container, image: Image) -> Iterator[str]:
        yield from (f"--unshare-{each}" for each in ("ipc", "pid", "net", "uts", "cgroup-try"))
        yield from ("--as-pid-1", "--new-session", "--hostname", container.name, "--chdir", "/")
        yield from ("--cap-drop", "ALL")
        uid, gid = container.record.user
        if uid or gid:
            yield from ("--unshare-user", "--uid", str(uid), "--gid", str(gid))
        for name in () if uid else (*_CAPABILITIES, *self.cap_add):
            yield from ("--cap-add", name if name == "ALL" else f"CAP_{name}")
        yield "--clearenv"
        own = (each.partition("=")[::2] for each in image.env if "\0" not in each)
        for name, value in {"PATH": _PATH, "HOSTNAME": container.name, **dict(own)}.items():
            yield from ("--setenv", name, value) if name else ()

    def _mounts(
        self, container: Container, spec: ContainerSpec, own_cores: Sequence[int]
    ) -> Iterator[str]:
        yield from ("--bind", "root", "/", "--proc", "/proc", "--dev", "/dev")
        for name in _DEVICES if os.geteuid() == 0 else ():
            # The host's own are root's, so a container of root's could change their modes.
            node = container.folder / name
            os.mknod(node, stat.S_IFCHR, Path("/dev", name).stat().st_rdev)
            node.chmod(0o666)
            yield from ("--dev-bind", name, f"/dev/{name}")
        # It counts as memory, so it must not take it all.
        yield from ("--perms", "1777", "--size", str(spec.memory // 2), "--tmpfs", "/dev/shm")
        yield from ("--ro-bind", "door", "/dev/.swe-pool", "--size", "4096", "--tmpfs", "/sys")
        shown = [(_CPUS, _CPUS), *self.cgroups.views(container.record.groups)]
        if len(own_cores) < (os.cpu_count() or 1):
            for path, text in cores.views(own_cores, self._every_core).items():
                (container.folder / Path(path).name).write_text(text)
                shown.append((Path(path).name, path))
        for source, target in shown:
            yield from ("--ro-bind", source, target)
        yield from ("--remount-ro", "/dev")  # It is memory, and has no size of its own.


def _lay_out(container: Container) -> None:
    """What is in the top layer hides the image's, so no link there can mislead a mount."""
    upper = container.upper
    for folder in (container.folder / "work", container.folder / "root", container.door):
        folder.mkdir(0o700)
    for folder in (upper, *(upper / name for name in ("etc", "dev", "proc", "sys"))):
        folder.mkdir()
        folder.chmod(0o755)
    os.mkfifo(container.door / "requests", 0o600)
    (container.door / "init").write_text(_INIT)
    names: Mapping[str, Sequence[str]] = container.record.names or {}
    hosts = {container.name: ["127.0.0.1"], **names}
    texts = {
        "hostname": f"{container.name}\n",
        "hosts": _HOSTS + "".join(f"{at}\t{name}\n" for name in hosts for at in hosts[name]),
        "resolv.conf": "" if container.record.names is None else resolver_settings(),
    }
    for name, text in texts.items():
        (upper / "etc" / name).write_text(text)
        (upper / "etc" / name).chmod(0o644)


def _hear(connection: socket.socket, wanted: bytes) -> re.Match[bytes]:
    said = b""
    while not (found := re.search(wanted, said)):
        try:
            piece = connection.recv(4096)
        except ConnectionResetError:
            piece = b""
        if not piece or len(said) > 1 << 16:
            raise _explain(said.decode(errors="replace").strip()[-1000:])
        said += piece
    return found


def _explain(said: str) -> Exception:
    if "execvp bash" in said:
        return BadRequest(f"the image has no bash that runs here, which the pool needs ({said})")
    if "unknown cap" in said:
        return BadRequest(f"--cap-add: {said}")
    if said.startswith("mount"):
        said += " An overlay needs Linux 5.11, and --rootless-dir on ext4, XFS, btrfs or the like"
    return EngineUnavailable(f"the container cannot start: {said or 'it was killed'}")
