"""What all emulated adapters have: a serial line of limited speed, and a short queue before the bus.

An emulator reads no clock and does no I/O, so it runs on simulated time too.
"""

import struct
from abc import ABC, abstractmethod
from collections import deque
from typing import ClassVar, NamedTuple, Protocol

from spinal.common.libc import MICROSECOND, NEVER, SECOND

LINE_STEP_NS = 500 * MICROSECOND  # bytes on a slow line are handed over this often
OUTPUT_BYTES = 4096  # for a host that does not read
_KERNEL_FRAME = struct.Struct("=IBB2x")
_EXTENDED, _REMOTE, _ERROR, _BUS_OFF, _RESTARTED = 1 << 31, 1 << 30, 1 << 29, 0x40, 0x100


class WireFrame(NamedTuple):
    """A frame on the bus."""

    can_id: int
    data: bytes
    is_extended: bool = False
    is_remote: bool = False
    is_fd: bool = False
    switches_rate: bool = False

    def packed(self) -> bytes:
        """Return it as the kernel's `struct can_frame` or `struct canfd_frame`."""
        can_id = self.can_id | (_EXTENDED if self.is_extended else 0) | (_REMOTE if self.is_remote else 0)
        flags = (5 if self.switches_rate else 4) if self.is_fd else 0
        return _KERNEL_FRAME.pack(can_id, len(self.data), flags) + self.data.ljust(
            64 if self.is_fd else 8, b"\0"
        )


class BusWires(Protocol):
    """The bus, as an adapter's controller meets it."""

    def set_rates(self, bitrate: int, data_bitrate: int) -> None:
        """Take note of the adapter's bit rates. `data_bitrate` is 0 unless it takes part in CAN FD."""

    def is_acknowledged(self) -> bool:
        """Return whether any drive would acknowledge a frame at these rates."""


class EmulatedAdapter(ABC):
    """An adapter. Subclasses have its protocol."""

    line_baud: ClassVar[int] = 0  # 0 for a USB device, which is far faster than the bus
    needs_its_baud: ClassVar[bool] = False  # a UART reads nothing at another one
    queue_frames: ClassVar[int] = 32  # assumed, where the vendor does not say

    def __init__(self, wires: BusWires) -> None:
        self.wires, self.now_ns = wires, 0
        self.lost_frames = 0  # to a full queue, either way
        self.queue: deque[WireFrame] = deque()
        self._byte_ns = 10 * SECOND // self.line_baud if self.line_baud else 0
        self._on_line, self._input, self._output = bytearray(), bytearray(), bytearray()
        self._input_ns = self._output_ns = 0  # each direction of the line has been used until then
        self._leaving_ns: deque[int] = deque()  # of frames that are with the bus already
        self._unread_since_ns = NEVER
        self.start_controller(1_000_000)

    @abstractmethod
    def obey(self, received: bytes) -> int:
        """Act on the first command in `received`. Return its length, or 0 if it is not complete."""

    @abstractmethod
    def pass_to_host(self, frame: WireFrame) -> None:
        """Tell the host of a frame from the bus."""

    def report_error(self) -> None:  # noqa: B027
        """React to a frame that the controller could not read, or to `is_bus_off` having been set."""

    def tend(self) -> None:  # noqa: B027
        """Do what depends on time alone."""

    def start_controller(self, bitrate: int, data_bitrate: int = 0) -> None:
        """Join the bus with an empty queue."""
        self.bitrate, self.data_bitrate, self.is_bus_off = bitrate, data_bitrate, False
        self.queue.clear()
        self.wires.set_rates(bitrate, data_bitrate)

    def transmit(self, frame: WireFrame) -> bool:
        """Queue a frame for the bus, and return whether there was room."""
        if self.is_bus_off or len(self.queue) + len(self._leaving_ns) >= self.queue_frames:
            self.lost_frames += 1
            return False
        self.queue.append(frame)
        return True

    def say(self, data: bytes) -> None:
        """Queue bytes for the host."""
        if not self._output:
            self._output_ns = max(self._output_ns, self.now_ns)
        if len(self._output) + len(data) <= OUTPUT_BYTES:
            self._output += data
        else:
            self.lost_frames += 1

    @property
    def unread_ns(self) -> int:
        """How long the host has left its bytes unread."""
        return max(0, self.now_ns - self._unread_since_ns)

    @property
    def bytes_on_line(self) -> int:
        """The number of the host's bytes that have not arrived yet."""
        return len(self._on_line)

    def host_wrote(self, data: bytes, now_ns: int) -> None:
        if not self._on_line:
            self._input_ns = max(self._input_ns, now_ns)
        self._on_line += data

    def bus_delivered(self, packed: bytes, now_ns: int) -> None:
        """Take a `struct can_frame` or `struct canfd_frame` from the bus."""
        self.now_ns = now_ns
        can_id, length, flags = _KERNEL_FRAME.unpack_from(packed)
        is_fd, is_error = len(packed) > 16, can_id & _ERROR
        if self.is_bus_off or (is_error and can_id & _RESTARTED):  # none restarts by itself
            return
        if is_error or (is_fd and not self.data_bitrate):
            self.is_bus_off = bool(is_error and can_id & _BUS_OFF)
            self.report_error()
        else:
            kinds = bool(can_id & _EXTENDED), bool(can_id & _REMOTE), is_fd, is_fd and bool(flags & 1)
            self.pass_to_host(WireFrame(can_id & _ERROR - 1, packed[8 : 8 + length], *kinds))

    def frames_for_bus(self, now_ns: int) -> list[bytes]:
        """Obey the commands that have arrived by now, and return the frames that go out."""
        frames = []
        # A late call must not pour into the queue at once what the line has brought bit by bit.
        while self._byte_ns and self._on_line and self._input_ns + LINE_STEP_NS < now_ns:
            frames += self._advance_to(self._input_ns + LINE_STEP_NS)
        return frames + self._advance_to(now_ns)

    def _advance_to(self, now_ns: int) -> list[bytes]:
        self.now_ns = now_ns
        while self._leaving_ns and self._leaving_ns[0] <= now_ns:
            self._leaving_ns.popleft()
        count = self._bytes_carried(len(self._on_line), self._input_ns)
        self._input_ns += count * self._byte_ns
        self._input += self._on_line[:count]
        del self._on_line[:count]
        while self._input and (length := self.obey(bytes(self._input[:300]))):
            del self._input[:length]
        self.tend()
        if not self.queue or self.is_bus_off or not self.wires.is_acknowledged():
            return []
        for frame in self.queue:
            start_ns = self._leaving_ns[-1] if self._leaving_ns else now_ns
            self._leaving_ns.append(start_ns + self._shortest_time_ns(frame))
        frames = [frame.packed() for frame in self.queue]
        self.queue.clear()
        return frames

    def bytes_for_host(self) -> bytes:
        """Return what the line has carried by now. Say with `host_took` how much of it was delivered."""
        return bytes(self._output[: self._bytes_carried(len(self._output), self._output_ns)])

    def host_took(self, count: int) -> None:
        del self._output[:count]
        self._output_ns += count * self._byte_ns
        self._unread_since_ns = NEVER if count else min(self._unread_since_ns, self.now_ns)

    def next_event_ns(self) -> int:
        """Return when it next has something to do, even if nothing arrives."""
        times_ns = [self.now_ns + 10 * LINE_STEP_NS if self.queue or self._output else NEVER]
        if self._on_line:
            times_ns.append(self._input_ns + min(LINE_STEP_NS, len(self._on_line) * self._byte_ns))
        if self._output and self._unread_since_ns == NEVER:
            times_ns.append(self._output_ns + min(LINE_STEP_NS, len(self._output) * self._byte_ns))
        return min(times_ns)

    def _bytes_carried(self, count: int, since_ns: int) -> int:
        return max(0, min(count, (self.now_ns - since_ns) // self._byte_ns)) if self._byte_ns else count

    def _shortest_time_ns(self, frame: WireFrame) -> int:
        data_rate = self.data_bitrate if frame.is_fd and frame.switches_rate else 0
        head_bits, data_bits = 49 if frame.is_extended else 29, 8 * len(frame.data) + 18
        return head_bits * SECOND // self.bitrate + data_bits * SECOND // (data_rate or self.bitrate)
