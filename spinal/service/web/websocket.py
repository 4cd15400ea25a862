"""The WebSocket, which sends statuses and takes requests. A slow client misses some statuses."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from spinal.service import limits
from spinal.service.ipc import STATUS_HZ
from spinal.service.limits import RateLimiter
from spinal.service.models import STOPS, AnyStop, ClientRequest, Code, Problem, Reply, describe_errors
from spinal.service.web.auth import SUBPROTOCOL
from spinal.service.web.ipc_client import IpcClient
from spinal.service.web.turns import TurnQueue

MAX_UNSENT_REPLIES = 256
QUICK_REFUSALS_HZ, QUICK_REFUSALS = 10, 100  # beyond these, a stream counts as a flood
TOO_BIG, TRY_LATER = 1009, 1013


async def accept(socket: WebSocket) -> None:
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope.get("subprotocols", ()) else None)


def stream_routes(ipc: IpcClient) -> APIRouter:
    router = APIRouter()
    shared_rate = RateLimiter(limits.WEBSOCKET_REQUESTS_HZ, limits.CONNECTION_BURST)
    flood_turns = TurnQueue()  # not that of the HTTP requests, since a stop may follow a refused message

    @router.websocket("/api/stream")
    async def stream(socket: WebSocket, hz: Annotated[float, Query(ge=0, le=STATUS_HZ)] = 25) -> None:
        await accept(socket)
        if len(ipc.subscribers) >= limits.MAX_STREAMS:
            await socket.close(TRY_LATER, f"more than {limits.MAX_STREAMS} streams")
        else:
            await _Stream(socket, ipc, hz, shared_rate).serve(flood_turns)

    return router


class _Stream:
    """One client's WebSocket."""

    def __init__(self, socket: WebSocket, ipc: IpcClient, hz: float, shared_rate: RateLimiter) -> None:
        self._socket = socket
        self._ipc = ipc
        self._hz = hz
        self._status_due_s = 0.0
        self._own_rate = RateLimiter(limits.CONNECTION_HZ, limits.CONNECTION_BURST)
        self._shared_rate = shared_rate
        self._refusal_rate = RateLimiter(limits.CONNECTION_HZ, limits.CONNECTION_HZ)
        self._quick_refusals = RateLimiter(QUICK_REFUSALS_HZ, QUICK_REFUSALS)
        self._status: str | None = None
        self._replies: deque[str] = deque(maxlen=MAX_UNSENT_REPLIES)
        self._has_output = asyncio.Event()

    async def serve(self, flood_turns: TurnQueue) -> None:
        """Take requests until the client leaves. Another task sends, so one that never reads can stop."""
        sender = asyncio.create_task(self._send())
        self._ipc.subscribe(self._queue_status)
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                content = message.get("text") or message.get("bytes") or ""
                if len(content) > limits.MAX_BODY_BYTES:
                    await self._socket.close(TOO_BIG, f"a message is above {limits.MAX_BODY_BYTES:,} bytes")
                    break
                if request := self._admit(content):
                    self._pass_on(request)
                elif not (self._quick_refusals.try_acquire() or self._socket.state.connection.is_commander):
                    await flood_turns.wait()
        finally:
            self._ipc.subscribers.discard(self._queue_status)
            sender.cancel()

    def _queue_status(self, status: str) -> None:
        if self._hz and (now := time.monotonic()) >= self._status_due_s - 0.5 / STATUS_HZ:
            self._status = status
            self._status_due_s = max(self._status_due_s + 1 / self._hz, now + 0.5 / self._hz)
            self._has_output.set()

    def _admit(self, message: str | bytes) -> ClientRequest | None:
        """Return a message's request, or refuse it."""
        try:
            request = ClientRequest.model_validate_json(message)
        except ValidationError as error:
            try:
                request = ClientRequest(action=AnyStop.model_validate_json(message).action)
            except ValidationError:
                self._refuse(None, "invalid", describe_errors(error.errors()))
                return None
        if request.action == "load":
            self._refuse(request.id, "invalid", "load: upload with PUT /api/policies/NAME")
        elif request.action == "save":
            self._refuse(request.id, "invalid", "save: download with GET /api/tuned")
        elif request.action in STOPS or (self._own_rate.try_acquire() and self._shared_rate.try_acquire()):
            return request
        else:
            self._refuse(request.id, "rate", "too many requests a second; send fewer")
        return None

    def _pass_on(self, request: ClientRequest) -> None:
        self._ipc.send(request).add_done_callback(lambda done: self._reply(request, done.result()))

    def _reply(self, request: ClientRequest, reply: Reply) -> None:
        if request.action in ("lease", "command") and not reply.problem:
            self._socket.state.connection.prioritise()
        if request.id is not None or request.action != "command" or reply.problem:
            reply.id = request.id
            self._replies.append(reply.model_dump_json())
            self._has_output.set()

    def _refuse(self, number: int | None, code: Code, message: str) -> None:
        if self._refusal_rate.try_acquire():
            reply = Reply(id=number, time_s=0.0, problem=Problem(code=code, message=message))
            self._replies.append(reply.model_dump_json())
            self._has_output.set()

    async def _send(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError, OSError):
            while await self._has_output.wait():
                self._has_output.clear()
                while self._replies:
                    await self._socket.send_text(self._replies.popleft())
                if status := self._status:
                    self._status = None
                    await self._socket.send_text(status)
