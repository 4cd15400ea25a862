"""Shares the web process among connections, below HTTP, so that a flood cannot delay an e-stop.

asyncio would hand a parser 256 kB at once, which as tiny frames or chunks is work for half a second.
"""

import asyncio
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from spinal.service import limits
from spinal.service.addresses import SEND_BUFFER_BYTES
from spinal.service.limits import RateLimiter

SLICE_BYTES = 1024  # the most that a parser gets at once
TURN_S = 0.0005  # for a connection that has sent more than a slice
PAUSE_S = 0.002  # between two such turns
AUTH_TIMEOUT_S = 10.0  # for the TLS handshake, and again to show the token


# Set while a connection's bytes are parsed, so the task of each request inherits it.
current_connection: ContextVar["LimitedConnection"] = ContextVar("current_connection")


class LimitingEventLoop(asyncio.SelectorEventLoop):
    """An event loop whose servers are `ConnectionLimiter`s, so that uvicorn needs to know nothing of them."""

    async def create_server(self, protocol_factory: Any, *_: Any, **options: Any) -> Any:
        return ConnectionLimiter(protocol_factory, options["sock"], options["ssl"])


class ConnectionLimiter:
    """Accepts the connections of one listening socket, limits their number, and gives busy ones turns.

    It serves until its event loop ends.
    """

    def __init__(
        self,
        make_protocol: Callable[[], asyncio.Protocol],
        listener: socket.socket,
        tls: ssl.SSLContext | None,
    ) -> None:
        self.make_protocol = make_protocol
        self.connections: set[LimitedConnection] = set()
        self.commander: LimitedConnection | None = None
        self._queue: deque[LimitedConnection] = deque()
        self._turn: asyncio.TimerHandle | None = None
        self._handshakes: dict[asyncio.Task[None], None] = {}  # oldest first
        self._accepting = asyncio.create_task(self._accept(listener, tls))
        self._accepting.add_done_callback(_stop_loop_on_error)

    async def _accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Accept connections until cancelled, one for each pass of the event loop."""
        loop = asyncio.get_running_loop()
        rate = RateLimiter(limits.ACCEPTS_HZ, limits.ACCEPTS_BURST)
        while True:
            await rate.acquire()
            with suppress(OSError):
                accepted, _ = await loop.sock_accept(listener)
                accepted.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
                self._evict_if_full()
                handshake = loop.create_task(self._handshake(accepted, tls))
                self._handshakes[handshake] = None
                handshake.add_done_callback(self._handshakes.pop)
            await asyncio.sleep(0)

    async def _handshake(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: LimitedConnection(self),
                accepted,
                ssl=tls,
                ssl_handshake_timeout=AUTH_TIMEOUT_S if tls else None,
            )

    def _evict_if_full(self) -> None:
        """Close an old connection, and never the new one, which may bring an e-stop."""
        if len(self._handshakes) >= limits.MAX_CONNECTIONS // 2:
            min(self._handshakes, key=asyncio.Task.cancelling).cancel()  # the oldest that still waits
        if len(self.connections) >= limits.MAX_CONNECTIONS:
            min(self.connections, key=lambda each: (each.is_authenticated, each.received_s)).abort()

    def enqueue(self, connection: "LimitedConnection") -> None:
        """Queue a connection that has unread bytes for a turn."""
        if connection not in self._queue:
            self._queue.append(connection)
        if self._turn is None:
            self._turn = asyncio.get_running_loop().call_later(PAUSE_S, self._give_turn)

    def _give_turn(self) -> None:
        self._turn = None
        connection = self._queue.popleft()
        if self._queue:
            self.enqueue(self._queue[0])
        connection.feed(TURN_S)


def _stop_loop_on_error(task: asyncio.Task[None]) -> None:
    """End a web process that can accept no more connections, so that its keeper replaces it."""
    if not task.cancelled():
        task.get_loop().stop()
        task.result()  # asyncio logs the error


class LimitedConnection(asyncio.Protocol):
    """Passes one connection's bytes to uvicorn's HTTP or WebSocket protocol in slices.

    To asyncio it is the protocol, and to uvicorn it is the transport.
    """

    def __init__(self, limiter: ConnectionLimiter) -> None:
        self.is_authenticated = False
        self.received_s = time.monotonic()
        self.rate_limiter = RateLimiter(limits.CONNECTION_HZ, limits.CONNECTION_BURST)
        self._limiter = limiter
        self._unread = bytearray()
        self._is_paused = False
        self._transport: Any = None
        self._next_feed: asyncio.Handle | None = None
        self._protocol = limiter.make_protocol()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._limiter.connections.add(self)
        self._auth_timer = asyncio.get_running_loop().call_later(AUTH_TIMEOUT_S, self._end_unauthenticated)
        self._protocol.connection_made(self)  # type: ignore[arg-type]

    def connection_lost(self, error: Exception | None) -> None:
        self._limiter.connections.discard(self)
        self._auth_timer.cancel()
        self._unread.clear()
        self._protocol.connection_lost(error)

    def _end_unauthenticated(self) -> None:
        if not self.is_authenticated:
            self.abort()

    def abort(self) -> None:
        self._limiter.connections.discard(self)
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        awaits_turn = bool(self._unread)
        self.received_s = time.monotonic()
        self._unread += data
        if not awaits_turn:
            self.feed(0.0)

    def feed(self, seconds: float) -> None:
        """Pass slices to the protocol for this long, and at least one."""
        current_connection.set(self)
        until = time.monotonic() + seconds
        while self._unread and not self._is_paused and not self._transport.is_closing():
            piece = bytes(self._unread[:SLICE_BYTES])
            del self._unread[:SLICE_BYTES]
            self._protocol.data_received(piece)
            if time.monotonic() >= until:
                break
        self._update_flow()

    def _update_flow(self) -> None:
        """Read the socket only while no bytes wait, and schedule the next feed while some do."""
        if self._transport.is_closing():
            return
        if self._unread or self._is_paused:
            self._transport.pause_reading()
        else:
            self._transport.resume_reading()
        if not self._unread or self._is_paused:
            return
        if not self.is_commander:
            self._limiter.enqueue(self)
        elif self._next_feed is None:
            self._next_feed = asyncio.get_running_loop().call_soon(self._feed_commander)

    def _feed_commander(self) -> None:
        self._next_feed = None
        self.feed(0.0)

    @property
    def is_commander(self) -> bool:
        return self._limiter.commander is self

    def prioritise(self) -> None:
        """Let the lease's holder skip the queue. With an equal share, its commands would fall behind."""
        self._limiter.commander = self

    def pause_reading(self) -> None:
        self._is_paused = True
        self._update_flow()

    def resume_reading(self) -> None:
        self._is_paused = False
        self._update_flow()

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()

    def set_protocol(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol
