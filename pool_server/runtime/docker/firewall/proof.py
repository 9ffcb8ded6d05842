"""Tries each policy in a real container, against listeners that it starts for the purpose."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from pool_protocol.errors import EngineUnavailable
from pool_protocol.network import NONE, PUBLIC
from pool_server.runtime import ContainerSpec
from pool_server.runtime.docker.firewall.image import PYTHON
from pool_server.runtime.docker.runtime import DockerRuntime

_SECONDS = 120
_WAIT = f"import time; time.sleep({_SECONDS})"
_LISTEN = f"""
import json, socket, sys, time
listeners = [socket.create_server((sys.argv[1], 0)) for _ in range(2)]
print(json.dumps([each.getsockname() for each in listeners]), flush=True)
time.sleep({_SECONDS})
"""
_GATEWAY = """
import json, socket, sys
rows = [line.split() for line in open("/proc/net/route")]
gateway = next(int(row[2], 16) for row in rows if row[1] == "00000000")
print(json.dumps(socket.inet_ntoa(gateway.to_bytes(4, sys.byteorder))))
"""
_DIAL = """
import json, socket, sys
def answers(target):
    with socket.socket() as connection:
        connection.settimeout(0.5)
        return connection.connect_ex(tuple(target)) == 0
print(json.dumps([name for name, at in json.loads(sys.argv[1]).items() if answers(at)]))
"""
_HOST, _PEER, _OTHER_PORT = "the host", "another container", "another port"


class Trial(NamedTuple):
    policy: str
    wrongly_reached: list[str]
    proven: bool
    """False if the listeners were out of reach anyway, as behind a firewall of the host's."""


async def try_policies(runtime: DockerRuntime) -> AsyncIterator[Trial]:
    """Raises what a lease on the next policy would get."""
    async with AsyncExitStack() as containers:
        image = await runtime.helper.image()

        async def start(network: str, *allow: str) -> str:
            name = f"swe-pool-{secrets.token_hex(8)}"
            containers.push_async_callback(runtime.remove, name)
            spec = ContainerSpec(image, network, 128 << 20, 1, allow=allow)
            await runtime.create(name, spec, (*PYTHON, _WAIT))
            return name

        async def ask(name: str, *program: str) -> Any:
            stream, said = await runtime.open_stream(name, (*PYTHON, *program), None), b""
            containers.callback(stream.close)
            async with asyncio.timeout(_SECONDS):
                while not said.endswith(b"\n") and (piece := await stream.read()):
                    said += piece[1]
            try:
                return json.loads(said)
            except ValueError:
                raise EngineUnavailable(f"a trial container failed: {said[-300:]!r}") from None

        peer, host = await start("bridge"), await start("host")
        state = await runtime.inspect(peer)
        if not (state and state.addresses):
            raise EngineUnavailable("a container on `bridge` gets no address")
        first, second = await ask(peer, _LISTEN, state.addresses[0])
        on_host, _ = await ask(host, _LISTEN, await ask(peer, _GATEWAY))
        targets = json.dumps({_HOST: on_host, _PEER: first, _OTHER_PORT: second})
        unfiltered = await ask(await start("bridge"), _DIAL, targets)

        for policy in (NONE, PUBLIC):
            yield Trial(policy, await ask(await start(policy), _DIAL, targets), bool(unfiltered))
        listed = await start(NONE, f"{first[0]}:{first[1]}")
        before = await ask(listed, _DIAL, targets)
        await runtime.narrow(listed, NONE, ())
        wrongly = [each for each in before if each != _PEER] + await ask(listed, _DIAL, targets)
        yield Trial("allow", wrongly, _PEER in before)
