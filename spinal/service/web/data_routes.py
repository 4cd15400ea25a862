"""The WebSockets for targets, outside signals and states.

This process also carries e-stops, so it never parses a client's data. It passes the bytes to the supervisor.
"""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, WebSocket, WebSocketDisconnect

from spinal.service import limits
from spinal.service.data_codec import LENGTH_BYTES, encode, stated_length, with_length
from spinal.service.data_models import MAX_WINDOW, DataReply
from spinal.service.limits import RateLimiter, cost_of
from spinal.service.web.ipc_client import IpcClient
from spinal.service.web.websocket import TRY_LATER, accept

NEXT_STATE = encode({"action": "state", "wait": True}, {})
RETRY_S = 0.05  # while the service has no state
GONE = (WebSocketDisconnect, RuntimeError, OSError, EOFError)  # the client, or the supervisor


class _Rates(NamedTuple):
    """The lease's holder has a rate of its own, and small messages never wait behind large ones."""

    targets: RateLimiter
    others: RateLimiter
    large: RateLimiter


class _Relay:
    """Passes one client's messages to the supervisor, and the replies back."""

    def __init__(
        self, client: WebSocket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, rates: _Rates
    ) -> None:
        self._client = client
        self._reader = reader
        self._writer = writer
        self._rates = rates
        self._has_lease = False

    async def serve(self) -> None:
        """Answer the messages one at a time, so that a client which sends too many has to wait."""
        while (received := await self._client.receive())["type"] == "websocket.receive":
            await self.answer(received.get("bytes") or with_length((received.get("text") or "").encode()))

    async def answer(self, message: bytes) -> DataReply:
        """Send the client the supervisor's reply to a message, and return it."""
        rates, cost = self._rates, cost_of(message)
        await (rates.targets if self._has_lease else rates.large if cost > 1 else rates.others).acquire(cost)
        self._writer.write(with_length(message))
        text = await self._reader.readexactly(stated_length(await self._reader.readexactly(LENGTH_BYTES)))
        await self._client.send_text(text.decode())
        reply = DataReply.model_validate_json(text)
        self._has_lease = reply.lease_s is not None
        if self._has_lease:
            self._client.state.connection.prioritise()
        return reply


def data_routes(ipc: IpcClient) -> APIRouter:
    router = APIRouter()
    rates = _Rates(
        *(RateLimiter(hz, limits.DATA_BURST) for hz in (limits.TARGETS_HZ, limits.DATA_HZ, limits.LARGE_HZ))
    )
    places = asyncio.Semaphore(limits.MAX_DATA_CONNECTIONS)

    async def serve(client: WebSocket, work: Callable[[_Relay], Awaitable[None]]) -> None:
        await accept(client)
        if places.locked():
            await client.close(TRY_LATER, f"more than {limits.MAX_DATA_CONNECTIONS} data connections")
            return
        # The end of this socket tells the supervisor that the client is gone.
        own_end, supervisor_end = socket.socketpair()
        with suppress(*GONE), own_end:
            with supervisor_end:
                ipc.hand_over(supervisor_end)
            async with places:
                reader, writer = await asyncio.open_unix_connection(sock=own_end)
                try:
                    await work(_Relay(client, reader, writer, rates))
                finally:
                    writer.transport.abort()

    @router.websocket("/api/data")
    async def data(client: WebSocket) -> None:
        await serve(client, _Relay.serve)

    @router.websocket("/api/states")
    async def states(
        client: WebSocket,
        hz: Annotated[float | None, Query(gt=0)] = None,
        window: Annotated[int | None, Query(ge=1, le=MAX_WINDOW)] = None,
    ) -> None:
        await serve(client, _StatePusher(client, hz, window).serve)

    return router


class _StatePusher:
    """Sends one client the state of each tick, or at a rate. It reads a state only when it can send it."""

    def __init__(self, client: WebSocket, hz: float | None, window: int | None) -> None:
        self._client = client
        self._period_s = 1 / hz if hz else 0.0
        self._window = window
        self._unacknowledged = 0
        self._acknowledged = asyncio.Event()

    async def serve(self, relay: _Relay) -> None:
        tasks = [asyncio.create_task(job) for job in (self._push(relay), self._read_acknowledgements())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def _read_acknowledgements(self) -> None:
        while (received := await self._client.receive())["type"] == "websocket.receive":
            text = received.get("text") or ""
            if not (len(text) <= len(str(MAX_WINDOW)) and text.isdecimal()):
                return await self._client.close(1003, "send only the number of states that you have read")
            self._unacknowledged = max(0, self._unacknowledged - int(text))
            self._acknowledged.set()
        return None

    async def _push(self, relay: _Relay) -> None:
        due_s = time.monotonic()
        with suppress(*GONE):
            while True:
                while self._window and self._unacknowledged >= self._window:
                    self._acknowledged.clear()
                    await self._acknowledged.wait()
                self._unacknowledged += 1
                reply = await relay.answer(NEXT_STATE)
                # The times keep to a grid, so that the rate is exact, but no burst makes up for a stall.
                now_s = time.monotonic()
                due_s = max(due_s + self._period_s, now_s - self._period_s / 2)
                await asyncio.sleep(RETRY_S if reply.problem else due_s - now_s)
