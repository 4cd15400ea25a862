"""The web process's end of the sockets to the supervisor."""

import asyncio
import itertools
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from spinal.service.ipc import MAX_MESSAGE_BYTES, STATUS_HZ, IpcSockets, try_send
from spinal.service.models import STOPS, ClientRequest, Denied, Reply, Status

REPLY_TIMEOUT_S = 5.0
SILENT_S = 2.0
STALE_STATUS_S = 2 / STATUS_HZ
STATUS_WAIT_S = 0.05  # for a new status, after which the last one serves
FULL_SOCKET_WAIT_S = 0.1  # how long an e-stop waits if its socket is full of stops
SILENT_MESSAGE = "the supervisor does not answer; if the robot moves, use its e-stop switch"


class IpcClient:
    """Sends requests to the supervisor, matches its replies, and keeps its newest status."""

    def __init__(self, channels: IpcSockets) -> None:
        self._channels = channels
        self._ids = itertools.count(os.getpid() << 30)  # apart from those of an earlier web process
        self._pending: dict[int | None, asyncio.Future[Reply]] = {}
        self._status_text = ""
        self._status_received_s = -SILENT_S
        self._new_status = asyncio.Event()
        self._has_asked = False
        self.closed = asyncio.Event()
        self.subscribers: set[Callable[[str], None]] = set()

    def open(self) -> None:
        """Start reading the sockets in the running event loop."""
        loop = asyncio.get_running_loop()
        for channel in (self._channels.stops, self._channels.requests):
            loop.add_reader(channel, self._read_replies, channel)
        loop.add_reader(self._channels.statuses, self._read_statuses)

    def _receive(self, channel: socket.socket) -> bytes:
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                if message := channel.recv(MAX_MESSAGE_BYTES):
                    return message
            self.closed.set()
        return b""

    def _read_replies(self, channel: socket.socket) -> None:
        while message := self._receive(channel):
            reply = Reply.model_validate_json(message)
            if (future := self._pending.get(reply.id)) and not future.done():
                future.set_result(reply)

    def _read_statuses(self) -> None:
        newest = b""
        while message := self._receive(self._channels.statuses):
            newest = message
        if newest:
            self._status_text = newest.decode()
            self._status_received_s = time.monotonic()
            self._new_status.set()
            self._new_status.clear()
            for subscriber in self.subscribers:
                subscriber(self._status_text)
            self._has_asked = False
            if self.subscribers:
                self._ask_for_status()

    def _ask_for_status(self) -> None:
        if not self._has_asked:
            self._has_asked = try_send(self._channels.statuses, b".")

    def subscribe(self, subscriber: Callable[[str], None]) -> None:
        """Call `subscriber` with each status, at `STATUS_HZ`, until it is taken out of `subscribers`."""
        self.subscribers.add(subscriber)
        self._ask_for_status()

    async def status_text(self) -> str:
        """Return the newest status as JSON. If that is old, wait for the next."""
        self._ask_for_status()  # so that frequent readers never wait, and then all go on in one pass
        age_s = time.monotonic() - self._status_received_s
        if age_s > SILENT_S:
            await self._next_status()
        elif age_s > STALE_STATUS_S:
            with suppress(Denied):
                await self._next_status(STATUS_WAIT_S)
        return self._status_text

    async def _next_status(self, timeout_s: float = SILENT_S) -> None:
        self._ask_for_status()
        try:
            async with asyncio.timeout(timeout_s):
                await self._new_status.wait()
        except TimeoutError:
            raise Denied("unavailable", SILENT_MESSAGE) from None

    async def status(self) -> Status:
        return Status.model_validate_json(await self.status_text())

    def send(self, request: ClientRequest, timeout_s: float = REPLY_TIMEOUT_S) -> asyncio.Future[Reply]:
        """Send a request before returning. The future gives its reply, which may hold a problem."""
        loop = asyncio.get_running_loop()
        number = next(self._ids)
        channel = self._channels.stops if request.action in STOPS else self._channels.requests
        message = request.model_copy(update={"id": number}).model_dump_json().encode()
        sent = try_send(channel, message)
        if not sent and request.action == "estop" and select.select([], [channel], [], FULL_SOCKET_WAIT_S)[1]:
            sent = try_send(channel, message)
        future = self._pending[number] = loop.create_future()

        def give_up() -> None:
            if not future.done():
                future.set_result(Reply(time_s=0.0, problem=Denied("unavailable", SILENT_MESSAGE).problem))

        timer = loop.call_later(timeout_s if sent else 0, give_up)
        future.add_done_callback(lambda _: timer.cancel())
        future.add_done_callback(lambda _: self._pending.pop(number))
        return future

    def hand_over(self, session: socket.socket) -> None:
        """Give the supervisor its end of a client's socket for data."""
        socket.send_fds(self._channels.data, [b"."], [session.fileno()])

    async def call(self, request: ClientRequest, timeout_s: float = REPLY_TIMEOUT_S) -> Reply:
        """Send a request and return its reply, or raise `Denied`."""
        reply = await self.send(request, timeout_s)
        if reply.problem:
            raise Denied(reply.problem.code, reply.problem.message)
        reply.id = None
        return reply

    async def call_and_await_status(
        self, request: ClientRequest, timeout_s: float = REPLY_TIMEOUT_S
    ) -> Reply:
        """As `call`, but return only once the status shows the effect, so that nobody reads an older one."""
        reply = await self.call(request, timeout_s)
        ticks = None  # of the first status after the reply; the servo takes a request in its next tick
        while True:
            status = await self.status()
            if status.time_s >= reply.time_s:
                ticks = status.loop.ticks if ticks is None else ticks
                if (
                    not 0 <= status.loop.ticks - ticks < 2
                    or not ticks
                    or status.time_s > reply.time_s + SILENT_S
                ):
                    return reply
            await self._next_status()
