"""Episodes over `/ws`: one reply for each message, in order, and nothing unasked."""

import asyncio
import contextlib
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web
from pydantic_core import to_json

from pool_protocol.errors import BadRequest, PoolError, PoolFull
from pool_protocol.openenv import SweAction, SweReset, SweState
from pool_protocol.operations import Level
from pool_server.api.binder import NODE
from pool_server.api.middleware import REPLY_BEGUN, as_pool_error, note_error
from pool_server.api.openenv.catalog import answer_rpc
from pool_server.api.openenv.episodes import Episodes, NoEpisode
from pool_server.api.openenv.proxy import SHORTEST_SILENCE
from pool_server.api.openenv.routing import Routes, json_object, read_as, session_named
from pool_server.api.openenv.sessions import SESSIONS, Session

routes = Routes()
_CONVERSATIONS = web.AppKey("openenv_conversations", set["_Conversation"])
_MOST_UNANSWERED = 16
_LARGEST_MESSAGE = 16 << 20


@routes.serve("GET", "/ws", Level.FULL)
async def converse(request: web.Request) -> web.StreamResponse:
    sessions, settings = request.app[SESSIONS], request.app[NODE].leasing.settings
    name = session_named(request)
    session = sessions.find(name) if name else Session()
    socket = web.WebSocketResponse(
        # An open socket holds its lease, so a peer that has vanished must be found out.
        heartbeat=max(settings.lease_ttl, SHORTEST_SILENCE),
        max_msg_size=min(_LARGEST_MESSAGE, request.client_max_size),
        compress=False,
    )
    await socket.prepare(request)
    request[REPLY_BEGUN] = True
    conversation = _Conversation(request, socket, session, attached=bool(name))
    request.app[_CONVERSATIONS].add(conversation)
    session.sockets += 1
    try:
        await conversation.run()
    finally:
        session.sockets -= 1
        request.app[_CONVERSATIONS].discard(conversation)
        if not name:
            sessions.close(session)
    return socket


def hang_up_on_shutdown(app: web.Application) -> None:
    app[_CONVERSATIONS] = set()

    async def hang_up(_: web.Application) -> None:
        for conversation in app[_CONVERSATIONS]:
            conversation.inbox.put_nowait(None)

    app.on_shutdown.append(hang_up)


class _Conversation:
    def __init__(
        self, request: web.Request, socket: web.WebSocketResponse, session: Session, attached: bool
    ) -> None:
        self._app = request.app
        # A gateway relays frames unread, and its callers know ids by their node.
        self._id_prefix = request.headers.get("Swe-Pool-Id-Prefix", "")
        self._socket = socket
        self._session = session
        self._attached = attached
        self._episodes = Episodes(request.app, session)
        self.inbox = asyncio.Queue[str | None]()
        """None says that the server is stopping."""

    async def run(self) -> None:
        # In a task of its own: aiohttp answers pings only while this one keeps receiving.
        answering = asyncio.create_task(self._answer_all())
        try:
            async for message in self._socket:
                if message.type is WSMsgType.BINARY:
                    await self._socket.close(code=WSCloseCode.UNSUPPORTED_DATA)
                elif self.inbox.qsize() >= _MOST_UNANSWERED:
                    await self._socket.close(code=WSCloseCode.POLICY_VIOLATION)
                elif message.type is WSMsgType.TEXT:
                    self.inbox.put_nowait(message.data)
        finally:
            answering.cancel()
            # A client sends `close` and hangs up at once.
            while not self.inbox.empty():
                if _is_close(self.inbox.get_nowait()):
                    self._app[SESSIONS].close(self._session)
            await asyncio.wait([answering])

    async def _answer_all(self) -> None:
        leases = self._app[NODE].pool.leases
        with contextlib.suppress(ConnectionError):
            while True:
                with contextlib.ExitStack() as waiting:
                    with contextlib.suppress(PoolError):  # The next step reports a lost lease.
                        waiting.enter_context(
                            leases.hold(self._session.record.state.lease_id or "")
                        )
                    text = await self.inbox.get()
                if text is None:
                    await self._socket.close(code=WSCloseCode.SERVICE_RESTART)
                    return
                if (reply := await self._reply_to(text)) is None:
                    await self._socket.close()
                    return
                await self._socket.send_frame(to_json(reply), WSMsgType.TEXT)

    async def _reply_to(self, text: str) -> dict[str, Any] | None:
        try:
            message = json_object(text)
        except BadRequest as error:
            return _error("INVALID_JSON", error)
        data = {} if message.get("data") is None else message["data"]
        try:
            match message.get("type"):
                case "reset":
                    asked = read_as(SweReset, data)
                    result = await self._episodes.reset(asked, same_task=self._attached)
                    return {"type": "observation", "data": result}
                case "step":
                    result = await self._episodes.step(read_as(SweAction, data))
                    return {"type": "observation", "data": result}
                case "state":
                    return {"type": "state", "data": self._state()}
                case "mcp":
                    return {"type": "mcp", "data": answer_rpc(data)}
                case "close":
                    self._app[SESSIONS].close(self._session)
                    return None
        except Exception as error:
            return _error(_code_of(error), as_pool_error(error))
        return _error("UNKNOWN_TYPE", BadRequest("type: must be reset, step, state, mcp or close"))

    def _state(self) -> SweState:
        state = self._episodes.state()
        ids = state.model_dump(include={"lease_id", "evaluation_id"}, exclude_none=True)
        return state.model_copy(update={name: self._id_prefix + ids[name] for name in ids})


def _is_close(text: str | None) -> bool:
    try:
        return text is not None and json_object(text).get("type") == "close"
    except BadRequest:
        return False


def _code_of(error: Exception) -> str:
    if isinstance(error, PoolFull):
        return "CAPACITY_REACHED"
    invalid = isinstance(error, BadRequest) and not isinstance(error, NoEpisode)
    return "VALIDATION_ERROR" if invalid else "EXECUTION_ERROR"


def _error(code: str, error: PoolError) -> dict[str, Any]:
    note_error(error)
    data = {"message": str(error), "code": code, "pool_code": error.code}
    return {"type": "error", "data": data | {"retryable": error.retryable}}
