"""Moves frames between the servo's socket and a serial adapter, in one thread and with few system calls.

Frames are written no faster than the line and the bus carry them. The rest wait here, where a newer tick
replaces them, and not in a buffer that would deliver old targets before a stop.
"""

import contextlib
import functools
import select
import socket
import struct
import time
from collections import deque

import can

from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.records import put_text
from spinal.drivers.frames import FD_FRAME_BYTES, wire_time_ns
from spinal.drivers.links.can.adapter_health import AdapterHealth
from spinal.drivers.links.can.messages import bytes_of, message_of
from spinal.drivers.links.can.serial_adapters.buses import SerialBus
from spinal.drivers.serial_port import BITS_PER_SERIAL_BYTE

AHEAD_NS = 3 * MILLISECOND  # of frames that the adapter has not sent yet, at most
MOST_BACKLOG = 512  # bytes in the port's own buffer
RETRY_NS = MILLISECOND
LAST_FRAMES_NS = 200 * MILLISECOND  # to send what waits once the hosts have gone
_STAMP = struct.Struct("qq")


class SerialRelay:
    """Serves a `SerialBus` on a socket of frames. `burst` is the number of frames in one tick."""

    def __init__(self, bus: SerialBus, connection: socket.socket, burst: int, health: AdapterHealth) -> None:
        self._bus, self._connection, self._health = bus, connection, health
        self._waiting: deque[bytes] = deque(maxlen=burst)
        self._free_ns = 0  # when all that was written will have been sent
        self._full_since_ns, self._trouble = 0, ""
        baud = bus.adapter.line_baud(bus.baud)
        self._byte_ns = BITS_PER_SERIAL_BYTE * SECOND // baud if baud else 0
        self._wire_ns = functools.cache(wire_time_ns)
        connection.setblocking(False)

    def run(self) -> None:
        """Relay until the hosts have gone, or the adapter has."""
        port, hosts, is_open = self._bus.fileno(), self._connection.fileno(), True
        try:
            wait_s = None
            while is_open:
                self._note_trouble()
                ready = select.select([hosts, port], [], [], wait_s)[0]
                if port in ready:
                    self._pass_to_hosts()
                if hosts in ready:
                    is_open = self._take_from_hosts()
                wait_s = self._write_due()
            end_ns = time.monotonic_ns() + LAST_FRAMES_NS
            while wait_s is not None and time.monotonic_ns() < end_ns:
                time.sleep(wait_s)
                wait_s = self._write_due()
        except can.CanOperationError:
            self._health.is_gone = True

    def _note_trouble(self) -> None:
        if (trouble := self._bus.trouble) != self._trouble:
            self._trouble = trouble
            put_text(self._health.trouble, trouble)

    def _pass_to_hosts(self) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):  # a host that does not read loses frames
            for message in self._bus.read():
                self._connection.send(bytes_of(message, has_error_classes=True))

    def _take_from_hosts(self) -> bool:
        """Take all frames that wait, and return whether any host is left."""
        count, stamps = len(self._waiting), list[tuple[int, int, bytes]]()
        try:
            raw, stamps, *_ = self._connection.recvmsg(FD_FRAME_BYTES, socket.CMSG_SPACE(_STAMP.size))
            while raw:
                self._waiting.append(raw)
                count += 1
                raw = self._connection.recv(FD_FRAME_BYTES)
        except BlockingIOError:
            if dropped := count - len(self._waiting):
                self._note_dropped(dropped, stamps[0][2] if stamps else None)
            return True
        except ConnectionError:  # it left replies unread; its last frames can still be read
            return True
        return False

    def _note_dropped(self, count: int, oldest_stamp: bytes | None) -> None:
        health = self._health
        health.dropped_frames += count
        if oldest_stamp:
            seconds, nanoseconds = _STAMP.unpack(oldest_stamp)
            stall_ns = time.time_ns() - seconds * SECOND - nanoseconds
            health.longest_stall_ns = max(health.longest_stall_ns, stall_ns)

    def _write_due(self) -> float | None:
        """Write the frames that there is room for. Return how soon to try again, if any are left."""
        bus, now_ns = self._bus, time.monotonic_ns()
        if not self._waiting:
            return None if bus.write() else RETRY_NS / SECOND
        if not bus.write() or bus.backlog() > MOST_BACKLOG:
            self._full_since_ns = self._full_since_ns or now_ns
            self._health.longest_full_ns = max(self._health.longest_full_ns, now_ns - self._full_since_ns)
            return RETRY_NS / SECOND
        self._full_since_ns, self._free_ns, parts = 0, max(self._free_ns, now_ns), []
        while self._waiting and self._free_ns - now_ns < AHEAD_NS:
            message = message_of(self._waiting.popleft())
            with contextlib.suppress(can.CanOperationError):  # a scan's probe for a drive that cannot be here
                parts.append(bus.line_protocol.encode(message))
                self._free_ns += max(len(parts[-1]) * self._byte_ns, self._time_on_bus_ns(message))
        is_written = bus.write(b"".join(parts) + bus.status_request())
        if self._waiting:
            return max(RETRY_NS, self._free_ns - now_ns - AHEAD_NS // 2) / SECOND
        return None if is_written else RETRY_NS / SECOND

    def _time_on_bus_ns(self, message: can.Message) -> int:
        timing = self._bus.timing
        data_bitrate = timing.data_bitrate if message.is_fd else 0
        return self._wire_ns(len(message.data), message.is_extended_id, timing.bitrate, data_bitrate)
