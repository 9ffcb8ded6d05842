"""One call to a pool: its key, its deadline, its retries and its errors."""

import asyncio
import io
import json
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, Self, TypeVar

import aiohttp
from pydantic import ValidationError

from pool_client import _background, _connections
from pool_client._endpoint import Endpoint
from pool_client._retry import CONNECT_TIMEOUT, Policy, Retries
from pool_protocol.errors import (
    ERRORS_BY_CODE,
    Forbidden,
    PoolError,
    PoolFull,
    PoolUnreachable,
    TooLarge,
    Unauthorized,
)
from pool_protocol.fields import MAX_SECONDS
from pool_protocol.operations import OPERATIONS, Operation, Repeat
from pool_protocol.task import Build, Task
from pool_protocol.wire import Reply

R = TypeVar("R", bound=Reply)
T = TypeVar("T")

log = logging.getLogger("pool_client")

_DEFAULT_WAIT = 240.0
_PROXY_ERRORS: dict[int, type[PoolError]] = {
    401: Unauthorized,
    403: Forbidden,
    413: TooLarge,
    429: PoolUnreachable,
    502: PoolUnreachable,
    503: PoolUnreachable,
    504: PoolUnreachable,
}
_LARGE_BODY = 2**19
_QUIET_OUTAGE = 3.0
_CLOSES_AT_ONCE = 32


def new_key() -> str:
    # Not `random`, which trainers seed alike in every worker.
    return os.urandom(16).hex()


@dataclass(slots=True)
class Call:
    method: str
    path: str
    body: Mapping[str, Any] | None = None
    params: Mapping[str, str] | None = None
    key: str | None = None
    deadline: float | None = None
    """Seconds for each try. By default it follows from the body's `timeout` and `wait`."""
    policy: Policy | None = None
    source: Callable[[], BinaryIO] | None = None
    """Opens a raw body, anew for each try."""
    sink: Callable[[aiohttp.StreamReader], Awaitable[bytes]] | None = None
    """Takes a reply of any length, so the deadline is on each silence and not on the whole."""
    reply_lost: bool = False
    """Set once a try may have reached the pool, and got no answer from it."""

    @classmethod
    def of(cls, operation: Operation[Any, Any], options: Mapping[str, Any], **fields: Any) -> Self:
        """`options` are a caller's keywords. One that is None takes the pool's default.

        The pool ignores fields that it does not know, so a misspelt `network` is caught here.
        """
        known = [name for name in operation.request.model_fields if name not in fields]
        for name in options.keys() - known:
            raise TypeError(
                f"unexpected keyword argument {name!r}; the options are {', '.join(known)}"
            )
        body = fields | {name: value for name, value in options.items() if value is not None}
        if body.get("timeout") == math.inf:
            body["timeout"] = MAX_SECONDS
        if type(body.get("user")) is int:
            body["user"] = str(body["user"])
        return cls(operation.method, operation.path, body if operation.method == "POST" else None)

    @property
    def operation(self) -> Operation[Any, Any] | None:
        return OPERATIONS.get(f"{self.method} {self.path}")


class Transport:
    """Settings only. It holds no connection, so it may be shared, pickled and dropped."""

    def __init__(self, endpoint: Endpoint, policy: Policy, slack: float, trust_env: bool) -> None:
        self.endpoint = endpoint
        self.policy = policy
        self.slack = slack
        self.trust_env = trust_env

    async def call(
        self,
        operation: Operation[Any, R],
        options: Mapping[str, Any] | None = None,
        /,
        **fields: Any,
    ) -> R:
        return await self.ask(operation.reply, Call.of(operation, options or {}, **fields))

    async def ask(self, reply: type[R], call: Call) -> R:
        content = await self.send(call)
        try:
            parsed = reply.model_validate_json(content)
            if vars(parsed)["ok"]:
                return parsed
        except ValidationError:
            pass
        raise self._refusal(call, 200, content, None)[0]

    async def ask_json(self, call: Call) -> dict[str, Any]:
        content = await self.send(call)
        if (reply := _json_object(content)).get("ok"):
            return reply
        raise self._refusal(call, 200, content, None)[0]

    async def send(self, call: Call) -> bytes:
        if (connections := _connections.join(self.trust_env)) is None:
            return await _background.call(self.send(call))
        try:
            return await self._send_with_retries(connections.session, call)
        finally:
            await connections.leave()

    async def close_quietly(self, *bodies: Mapping[str, str]) -> None:
        """A failure is only logged: it must not hide the caller's own result or exception."""

        slots = asyncio.Semaphore(_CLOSES_AT_ONCE)

        async def close(body: Mapping[str, str]) -> None:
            try:
                async with slots:
                    await self.send(Call("POST", "/close", body))
            except PoolError as error:
                log.warning("could not close %s, which is left to expire: %s", body, error)

        await asyncio.gather(*map(close, bodies))

    async def acquire(self, call: Call, ask: Callable[[Call], Awaitable[T]]) -> T:
        """Ask for leases. Any that are granted to a caller who never hears of them are closed."""
        key = call.key = new_key()
        try:
            return await ask(call)
        except asyncio.CancelledError:
            await _background.release(self.close_quietly({"key": key}))
            raise
        except PoolError:
            if call.reply_lost:
                _background.release_later(self.close_quietly({"key": key}))
            raise

    async def _send_with_retries(self, session: aiohttp.ClientSession, call: Call) -> bytes:
        headers = self.endpoint.headers.copy()
        safe = call.operation.repeat is Repeat.SAFE if call.operation else call.method == "GET"
        if call.key or not safe:
            headers["Idempotency-Key"] = call.key or new_key()
        if call.body is not None:
            headers["Content-Type"] = "application/json"
        retries: Retries | None = None
        wait = _seconds(call.body.get("wait")) if call.body else None
        announced = False
        while True:
            began, silent = time.monotonic(), False
            # The error is raised outside these handlers: aiohttp's own hold the request's headers.
            try:
                status, content, retry_after = await self._try(session, call, headers)
            except (aiohttp.ClientError, TimeoutError) as failure:
                error, retryable = self._no_reply(call, failure)
                silent = isinstance(failure, TimeoutError) and not isinstance(
                    failure, aiohttp.ConnectionTimeoutError
                )
            else:
                if status < 300:
                    return content
                error, retryable = self._refusal(call, status, content, retry_after)
            retries = retries or Retries(call.policy or self.policy, wait)
            pause = retries.pause_after(error, time.monotonic() - began, silent)
            if not retryable or pause is None:
                raise error
            if isinstance(error, PoolFull) and call.body and wait is not None:
                # A refusal is never stored, so the key is free for the changed body.
                call.body = {**call.body, "wait": retries.wait_left}
            if not announced and retries.outage > _QUIET_OUTAGE:
                announced = True
                log.warning("%s; still trying", error)
            await asyncio.sleep(pause)

    async def _try(
        self, session: aiohttp.ClientSession, call: Call, headers: dict[str, str]
    ) -> tuple[int, bytes, str | None]:
        data: bytes | BinaryIO | None = None
        if call.body is not None:
            data = encoded(call.body)
            if len(data) > _LARGE_BODY:
                data = io.BytesIO(data)  # Sent in pieces, which lets other tasks run.
        source = call.source() if call.source else None
        deadline = call.deadline or self.deadline(call)
        try:
            async with session.request(
                call.method,
                self.endpoint.url + call.path,
                params=call.params,
                data=source or data,
                headers=headers,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    total=None if call.sink else deadline,
                    sock_read=deadline if call.sink else None,
                    sock_connect=CONNECT_TIMEOUT,
                ),
            ) as response:
                if call.sink and response.status < 300:
                    return response.status, await call.sink(response.content), None
                return response.status, await response.read(), response.headers.get("Retry-After")
        finally:
            if source:
                source.close()

    def deadline(self, call: Call) -> float:
        """The operation's own time, its request's `timeout` and `wait`, and the slack."""
        operation, body = call.operation, call.body or {}
        fields = operation.request.model_fields if operation else {}
        work = operation.seconds if operation else 0
        if timeout := _seconds(body.get("timeout")) or _tasks_timeout(body):
            work += timeout
        elif "timeout" in fields:
            work += fields["timeout"].default or 0
        if "wait" in fields:
            wait = _seconds(body.get("wait"))
            work += _DEFAULT_WAIT if wait is None else wait
        if isinstance(build := body.get("build"), Build):
            work += build.timeout
        return work + self.slack

    def _no_reply(self, call: Call, failure: Exception) -> tuple[PoolError, bool]:
        cause = str(failure) or ("timed out" if isinstance(failure, TimeoutError) else "hung up")
        message = f"no reply to {call.path} from the pool at {self.endpoint.url}: {cause}"
        if isinstance(failure, aiohttp.ClientConnectorCertificateError):
            message += ". To trust a private authority, name its certificate in SSL_CERT_FILE"
        if isinstance(failure, aiohttp.ClientSSLError):
            return PoolError(self.endpoint.redact(message)), False
        if isinstance(failure, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            message += ". Is `swe-pool serve` running there?"
        else:
            call.reply_lost = True
        return PoolUnreachable(self.endpoint.redact(message)), True

    def _refusal(
        self, call: Call, status: int, content: bytes, retry_after: str | None
    ) -> tuple[PoolError, bool]:
        reply = _json_object(content)
        if reply.get("ok") is False and "code" in reply:
            kind = ERRORS_BY_CODE.get(str(reply["code"]), PoolError)
            message = self.endpoint.redact(str(reply.get("error")))
            retryable = reply.get("retryable") is True
        else:
            kind = _PROXY_ERRORS.get(status, PoolError)
            text = " ".join(self.endpoint.redact(content.decode(errors="replace"))[:300].split())
            message = (
                f"{self.endpoint.url}{call.path} answered with HTTP {status}, "
                f"and not as a swe-pool does: {text or 'no body'}"
            )
            retryable = kind.retryable
            call.reply_lost |= retryable
        return kind(message, _seconds(retry_after)), retryable


def _seconds(value: Any) -> float | None:
    """None for anything but a usable duration. The pool is the one to explain a bad value."""
    if value is None:
        return None
    try:
        seconds = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return min(seconds, MAX_SECONDS) if math.isfinite(seconds) and seconds >= 0 else None


def _tasks_timeout(body: Mapping[str, Any]) -> float | None:
    if not isinstance(task := body.get("task"), Task):
        return None
    build = task.environment.build
    return (
        task.verifier.timeout + (task.environment.time_limit or 0) + (build.timeout if build else 0)
    )


def encoded(body: Mapping[str, Any]) -> bytes:
    return json.dumps(body, default=_plain).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, Task):
        return value.model_dump(mode="json", exclude={"problem_statement"})
    if isinstance(value, Mapping | Build):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent to the pool")


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        reply = json.loads(content)
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}
