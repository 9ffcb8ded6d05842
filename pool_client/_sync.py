"""The blocking client. Its methods are the async ones, run on the background loop."""

import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from pool_client._background import block_on
from pool_client._box import Box
from pool_client._pool import PATIENCE, SLACK, Pool
from pool_client._process import Process
from pool_client._shell import Shell
from pool_protocol.processes import Chunk, ProcessInfo

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return block_on(method(self._twin, *args, **kwargs))

    return call


def _holding(
    method: Callable[Concatenate[Any, P], AbstractAsyncContextManager[T]], give: Callable[[T], U]
) -> Callable[Concatenate[Any, P], AbstractContextManager[U]]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> AbstractContextManager[U]:
        return _Block(method(self._twin, *args, **kwargs), give)

    return call


class _Block(Generic[T, U]):
    def __init__(self, hold: AbstractAsyncContextManager[T], give: Callable[[T], U]) -> None:
        self._hold = hold
        self._give = give

    def __enter__(self) -> U:
        try:
            return self._give(block_on(self._hold.__aenter__()))
        except KeyboardInterrupt:
            self.__exit__()  # The leases may have been granted in that very moment.
            raise

    def __exit__(self, *exception: object) -> None:
        block_on(self._hold.__aexit__(None, None, None))


def _sync_boxes(boxes: list[Box]) -> list["SyncBox"]:
    return [SyncBox(box) for box in boxes]


class SyncProcess:
    """A `Process` whose methods block."""

    def __init__(self, process: Process) -> None:
        self._twin = process
        self.id = process.id
        self.pid = process.pid

    def __repr__(self) -> str:
        return f"Sync{self._twin!r}"

    @property
    def info(self) -> ProcessInfo:
        return self._twin.info

    def output(self, offset: int = 0) -> Iterator[bytes]:
        """Both streams as they come, from `offset` until the process ends."""
        return _iterate(self._twin.output(offset))

    def chunks(self, offset: int = 0) -> Iterator[Chunk]:
        """As `output`, with each piece's stream and offset."""
        return _iterate(self._twin.chunks(offset))

    wait = _blocking(Process.wait)
    refresh = _blocking(Process.refresh)
    write = _blocking(Process.write)
    close_stdin = _blocking(Process.close_stdin)
    signal = _blocking(Process.signal)
    kill = _blocking(Process.kill)
    resize = _blocking(Process.resize)


def _iterate(items: AsyncGenerator[T]) -> Iterator[T]:
    async def step() -> T | None:
        return await anext(items, None)

    while (item := block_on(step())) is not None:
        yield item


class SyncShell:
    """A `Shell` whose methods block."""

    def __init__(self, shell: Shell) -> None:
        self._twin = shell

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        block_on(self._twin.__aexit__())

    exec = _blocking(Shell.exec)


class SyncBox:
    """A `Box` whose methods block."""

    def __init__(self, box: Box) -> None:
        self._twin = box
        self.lease_id = box.lease_id
        self.container_id = box.container_id
        self.node_url = box.node_url
        self.ttl = box.ttl
        self.url = box.url

    def __repr__(self) -> str:
        return f"SyncBox({self.lease_id!r})"

    def start(self, /, command: str | Sequence[str], **options: Any) -> SyncProcess:
        """Start a command as `exec` would, with no deadline, and return while it runs."""
        return SyncProcess(block_on(self._twin.start(command, **options)))

    def process(self, process_id: str) -> SyncProcess:
        """A process that any client started in this lease."""
        return SyncProcess(block_on(self._twin.process(process_id)))

    def processes(self) -> list[SyncProcess]:
        """Those that `start` made, running or ended, oldest first."""
        return list(map(SyncProcess, block_on(self._twin.processes())))

    def shell(self, **options: Any) -> SyncShell:
        """As `Box.shell`."""
        return SyncShell(self._twin.shell(**options))

    exec = _blocking(Box.exec)
    diff = _blocking(Box.diff)
    evaluate = _blocking(Box.evaluate)
    submit = _blocking(Box.submit)
    fork = _holding(Box.fork, _sync_boxes)
    read_file = _blocking(Box.read_file)
    write_file = _blocking(Box.write_file)
    upload = _blocking(Box.upload)
    download = _blocking(Box.download)
    upload_folder = _blocking(Box.upload_folder)
    download_folder = _blocking(Box.download_folder)
    narrow = _blocking(Box.narrow)
    terms = _blocking(Box.terms)
    heartbeat = _blocking(Box.heartbeat)
    close = _blocking(Box.close)


class SyncPool:
    """A `Pool` whose methods block: for any thread, a running loop, or a forked child."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = PATIENCE,
        slack: float = SLACK,
        trust_env: bool = False,
    ) -> None:
        self._twin = Pool(url, token, patience=patience, slack=slack, trust_env=trust_env)

    @property
    def url(self) -> str:
        """The pool's address, without any user or password."""
        return self._twin.url

    def __repr__(self) -> str:
        return f"SyncPool({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """There is nothing to close: connections belong to the process."""

    def attach(self, lease_id: str) -> SyncBox:
        """Use a lease that is held elsewhere. Its heartbeats and release stay with the holder."""
        return SyncBox(self._twin.attach(lease_id))

    def open(self, /, image: str | None = None, **options: Any) -> SyncBox:
        """As `lease`, with no block: until `box.close()`, the box's collection, or exit."""
        return SyncBox(block_on(self._twin.open(image, **options)))

    lease = _holding(Pool.lease, SyncBox)
    group = _holding(Pool.group, _sync_boxes)
    evaluate = _blocking(Pool.evaluate)
    evaluation_log = _blocking(Pool.evaluation_log)
    prewarm = _blocking(Pool.prewarm)
    close_lease = _blocking(Pool.close_lease)
    close_run = _blocking(Pool.close_run)
    export = _blocking(Pool.export)
    status = _blocking(Pool.status)
    images = _blocking(Pool.images)
    health = _blocking(Pool.health)
    drain = _blocking(Pool.drain)
    request = _blocking(Pool.request)
