"""`public` and `allow`: rules in the container's network, and then slirp4netns as its way out.

slirp4netns turns the container's packets into connections of this user's own. A container under
`none` has neither.
"""

import contextlib
import ipaddress
import os
import select
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from pool_protocol.errors import BadRequest, ContainerLost, EngineUnavailable
from pool_protocol.network import NONE, PUBLIC
from pool_server.runtime import ContainerSpec
from pool_server.runtime import nftables as nft
from pool_server.runtime.docker.firewall.program import addresses_seen_by
from pool_server.runtime.filtering import PAST_THE_FILTER, Names, Policy, Rules, allowing
from pool_server.runtime.rootless.container import Container
from pool_server.runtime.rootless.host import PYTHON, complaint, find, in_thread, run

# No site routes these, so they hide no address that an allow list may name.
_RANGE, _NAME_SERVER = ipaddress.ip_network("169.254.2.0/24"), "169.254.2.3"
_TUN = "/dev/net/tun"
_TABLE = "swe-pool"
_SEND_RULES = Path(__file__).with_name("send_rules.py")
_SECONDS = 60
_WAY_AROUND = 'or use `network: "none"` and --eval-network none'


class Networks:
    def __init__(self, network_allow: Sequence[str], cap_add: Sequence[str], port: int) -> None:
        self._policy = Policy(network_allow)
        self._cap_add = set(cap_add)
        self._port = port

    def require(self) -> None:
        """Raises `BadRequest` if only `none` can be had. It blocks."""
        if too_able := sorted(PAST_THE_FILTER & self._cap_add):
            raise _cannot(f"{too_able[0]} gets past the filter", "Take that out of --cap-add")
        try:
            find("slirp4netns")
            os.close(os.open(_TUN, os.O_RDWR))
        except EngineUnavailable as error:
            raise _cannot(*str(error).split(". ", 1)) from None
        except OSError as error:
            why = f"this user cannot open {_TUN} ({error.strerror})"
            raise _cannot(why, "Ask for its usual mode, 666") from None

    async def plan(self, spec: ContainerSpec) -> Rules | None:
        """None for a container that has only its loopback."""
        if spec.network not in (NONE, PUBLIC):
            raise BadRequest(
                f"network: the rootless runtime has `none` and `public`, not {spec.network!r}"
            )
        if spec.network == NONE and not (spec.allow or spec.may_open):
            return None
        await in_thread(self.require)
        return await self._rules(spec.network, spec.allow, await self._policy.names(spec))

    async def connect(self, container: Container, rules: Rules) -> None:
        own = map(ipaddress.ip_network, await in_thread(addresses_seen_by, "self"))
        # The pool takes a container's connections for this machine's, so none may reach it.
        before = [nft.to(each) + nft.TCP + nft.to_port(self._port) + nft.RESET for each in own]
        lookups = nft.to(ipaddress.ip_network(_NAME_SERVER))
        before += [
            lookups + kind + nft.to_port(53) + nft.jump("public") for kind in (nft.TCP, nft.UDP)
        ]
        # These lead to the host's loopback.
        before += [
            nft.to(each) + nft.DROP for each in (_RANGE, ipaddress.ip_network("127.0.0.0/8"))
        ]
        await _send(container, rules.installing(_TABLE, before))
        await in_thread(_start_slirp, container)

    async def narrow(self, container: Container, network: str, allow: Sequence[str]) -> None:
        if (names := container.record.names) is not None:
            await _send(container, (await self._rules(network, allow, names)).replacing(_TABLE))

    async def _rules(self, network: str, allow: Sequence[str], names: Names) -> Rules:
        public = []
        if network == PUBLIC:
            own = await in_thread(addresses_seen_by, "self")
            public = self._policy.public(names, [_NAME_SERVER], own)
        return Rules(allowing(allow, names), public, names)


def resolver_settings() -> str:
    """The host's, with slirp4netns in place of its name servers. It blocks."""
    lines = []
    with contextlib.suppress(OSError):
        lines = Path("/etc/resolv.conf").read_text(errors="replace").splitlines()
    kept = (line for line in lines if line.startswith(("search", "domain", "options")))
    return "\n".join((f"nameserver {_NAME_SERVER}", *kept, ""))


def _cannot(why: str, cure: str) -> BadRequest:
    return BadRequest(
        f"network: this pool cannot give `public` or an allow list: {why}. {cure}, {_WAY_AROUND}"
    )


@contextlib.contextmanager
def _namespaces(container: Container) -> Iterator[tuple[int, int]]:
    """The user namespace that rules the container's network, and that network."""
    with contextlib.ExitStack() as opened:
        found = []
        for process, kind in ((container.keeper, "user"), (container.first, "net")):
            with contextlib.suppress(OSError):
                found.append(os.open(f"/proc/{process and process.pid}/ns/{kind}", os.O_RDONLY))
                opened.callback(os.close, found[-1])
        if len(found) < 2 or not container.running:  # Then the pids may be another's.
            raise ContainerLost("the container has stopped")
        yield found[0], found[1]


async def _send(container: Container, batch: nft.Batch) -> None:
    with _namespaces(container) as both:
        done = await run(
            [*PYTHON, _SEND_RULES, *both], _SECONDS, stdin=batch.encode(), pass_fds=both
        )
    if done.returncode < 0:
        raise EngineUnavailable("the program that installs a container's rules was killed")
    if done.returncode:
        why = f"the kernel refuses the rules ({complaint(done)})"
        raise _cannot(why, "Ask for the modules nf_tables and nft_reject_inet")


def _start_slirp(container: Container) -> None:
    with contextlib.ExitStack() as opened:
        users, network = opened.enter_context(_namespaces(container))
        # It ends when this FIFO loses its reader, even if no server is there to end it.
        life = os.open(container.door / "requests", os.O_WRONLY | os.O_NONBLOCK)
        opened.callback(os.close, life)
        ready, its_ready = os.pipe()
        opened.callback(os.close, ready)
        log = container.folder / "network.log"
        # It can shut itself in only as root of that namespace.
        argv = [find("nsenter"), "--preserve-credentials", f"--user=/proc/self/fd/{users}"]
        argv += [find("slirp4netns"), "--configure", "--mtu=65520", f"--cidr={_RANGE}"]
        argv += ["--disable-host-loopback", "--enable-sandbox", "--enable-seccomp"]
        argv += [f"--exit-fd={life}", f"--ready-fd={its_ready}", "--netns-type=path"]
        argv += [f"/proc/self/fd/{network}", "eth0"]
        with os.fdopen(its_ready, "wb"), log.open("wb") as errors:
            process = container.spawn(
                argv, subprocess.DEVNULL, errors, pass_fds=(users, network, life, its_ready)
            )
        container.uplink = process
        watch = select.poll()
        watch.register(ready, select.POLLIN)
        if not (watch.poll(_SECONDS * 1000) and os.read(ready, 1)):
            raise EngineUnavailable(f"slirp4netns failed: {log.read_text(errors='replace')[-500:]}")
        container.save()
