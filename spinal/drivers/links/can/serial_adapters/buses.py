"""The python-can interfaces. Each opens as `can.Bus(interface=NAME, channel=PORT, bitrate=...)`."""

import contextlib
import logging
import os
import select
import termios
import threading
import time
from collections import deque
from contextlib import ExitStack
from functools import partial
from typing import Any, ClassVar

import can

from spinal.common.errors import Refused
from spinal.drivers.links.can.serial_adapters import probing, table
from spinal.drivers.links.can.serial_adapters.line_protocol import BusTiming
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS, SerialAdapter
from spinal.drivers.serial_port import open_serial, refuse_if_in_use

STATUS_EVERY_S = 0.02  # so that a bus-off is known before the drives count as silent
DRAIN_S = 0.1
SHARED_PORT = "shares its port with another program, which takes the replies: stop that program."

log = logging.getLogger("can.spinal")


class SerialBus(can.BusABC):
    """An adapter on a serial port. `channel` is the port, and may end with `@BAUD`.

    A fault of the bus arrives as an error frame, whose ID is the class of error that SocketCAN would give.
    """

    adapter: ClassVar[SerialAdapter]

    def __init__(
        self,
        channel: str,
        bitrate: int = 1_000_000,
        fd: bool = False,
        data_bitrate: int | None = None,
        sample_point: float | None = None,
        data_sample_point: float | None = None,
        timing: can.BitTiming | can.BitTimingFd | None = None,
        tty_baudrate: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(timing, can.BitTimingFd):
            points = timing.nom_sample_point / 100, timing.data_sample_point / 100
            self.timing = BusTiming(timing.nom_bitrate, timing.data_bitrate, *points)
        elif timing is not None:
            self.timing = BusTiming(timing.bitrate, 0, timing.sample_point / 100)
        else:
            data_bitrate = data_bitrate or (5_000_000 if fd else 0)
            self.timing = BusTiming(bitrate, data_bitrate, sample_point, data_sample_point)
        if problem := self.adapter.bitrate_problem(self.timing.bitrate, self.timing.data_bitrate):
            raise can.CanInitializationError(problem)
        self.port, stated_baud = table.port_and_baud(str(channel), tty_baudrate)
        self.baud = stated_baud or self.adapter.baud
        self.channel_info = f"{self.adapter.title} on {self.port}"
        self._can_protocol = can.CanProtocol.CAN_FD if self.timing.data_bitrate else can.CanProtocol.CAN_20
        self.line_protocol = probing.PROTOCOLS[self.adapter.interface]()
        self._received: deque[can.Message] = deque()
        self._write_lock = threading.Lock()  # python-can sends periodic frames from other threads
        self._unsent, self._status_due_s, self._doubt = b"", 0.0, ""
        with ExitStack() as stack:
            try:
                self._open(stack)
            except Refused as refusal:
                raise can.CanInitializationError(str(refusal)) from None
            except (OSError, termios.error) as error:
                raise can.CanInitializationError(
                    f"{self.port} failed while it was opened ({error}); "
                    "it was unplugged, or another program reads it"
                ) from None
            self._stack = stack.pop_all()
        super().__init__(channel, **kwargs)

    def _open(self, stack: ExitStack) -> None:
        if problem := probing.wrong_kind_by_usb_id(self.port, self.adapter):
            raise Refused(problem)
        refuse_if_in_use(self.port)  # few programs lock a port
        self._line = open_serial(self.port, self.baud, stack)
        self._confirm_kind()
        self.line_protocol.configure(partial(probing.ask, self._line, self.line_protocol), self.timing)
        self.line_protocol.trouble = ""

    def _confirm_kind(self) -> None:
        """Refuse a port that has another device on it."""
        protocol, likely = self.line_protocol, probing.candidates_at(self.port)
        found = None
        if self.adapter not in likely and self.adapter != table.DAMIAO_USB2CAN:  # which must get no text
            found = probing.first_to_answer(self._line, [table.DAMIAO_USB2CAN])
            self._line.baudrate = self.baud
        if found is None:
            if probing.ask(self._line, protocol, protocol.probe, protocol.probe_answers):
                return
            others = set(likely or ADAPTERS.values()) - {self.adapter}
            found = probing.first_to_answer(self._line, others)
            self._line.baudrate = self.baud
        if found is not None:
            raise Refused(probing.wrong_kind(self.port, found, self.adapter))
        if protocol.skipped > probing.MOST_SKIPPED:
            raise Refused(
                f"{self.port} sends data that no CAN adapter does, as an IMU would; correct the channel"
            )
        if protocol.if_silent is None:
            raise Refused(
                f"{self.port} does not answer as the {self.adapter.title} does; correct the channel"
            )
        self._doubt = protocol.if_silent
        log.info("The %s %s", self.channel_info, self._doubt)

    @property
    def trouble(self) -> str:
        """What is known to keep frames from arriving, as advice. It is empty if nothing is."""
        return self.line_protocol.trouble or self._doubt

    def fileno(self) -> int:
        return int(self._line.fileno())

    def backlog(self) -> int:
        """Return the number of bytes that were written, and that the adapter has not taken yet."""
        try:
            return len(self._unsent) + int(self._line.out_waiting)
        except OSError:
            raise self._unplugged() from None

    def write(self, data: bytes = b"") -> bool:
        """Write without waiting, and return whether all is out. The rest goes first in the next call."""
        self._unsent += data
        try:
            if self._unsent:
                self._unsent = self._unsent[os.write(self.fileno(), self._unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            raise self._unplugged() from None
        return not self._unsent

    def read(self) -> list[can.Message]:
        """Return the frames that have arrived. Call it when the port is readable."""
        try:
            try:
                data = os.read(self.fileno(), 4096)
            except BlockingIOError:
                data = b""
            if not data and not self._line.in_waiting:  # which fails once the port is gone
                self._doubt = SHARED_PORT
        except OSError:
            raise self._unplugged() from None
        messages = self.line_protocol.feed(data)
        if messages and self._doubt != SHARED_PORT:
            self._doubt = ""
        return messages

    def status_request(self) -> bytes:
        """Return the bytes that ask for the state of the bus, if that is due."""
        if (now_s := time.monotonic()) < self._status_due_s:
            return b""
        self._status_due_s = now_s + STATUS_EVERY_S
        return self.line_protocol.status_request

    def send(self, msg: can.Message, timeout: float | None = None) -> None:
        data = self.line_protocol.encode(msg)
        with self._write_lock:
            if not self._drain(timeout):
                raise can.CanTimeoutError(f"the {self.channel_info} takes no more frames")
            self.write(data + self.status_request())
            self._drain(timeout)

    def _drain(self, timeout_s: float | None) -> bool:
        deadline = time.monotonic() + (timeout_s or 0.0)
        while not self.write():
            left_s = None if timeout_s is None else max(0.0, deadline - time.monotonic())
            if not select.select([], [self], [], left_s)[1]:
                return False
        return True

    def _recv_internal(self, timeout: float | None) -> tuple[can.Message | None, bool]:
        if not self._received and select.select([self], [], [], timeout)[0]:
            for message in self.read():
                message.timestamp, message.channel = time.time(), self.port
                self._received.append(message)
        return self._received.popleft() if self._received else None, False

    def shutdown(self) -> None:
        if not self._is_shutdown:
            super().shutdown()
            with self._stack, contextlib.suppress(can.CanError):
                self._drain(DRAIN_S)

    def _unplugged(self) -> can.CanOperationError:
        return can.CanOperationError(f"the {self.channel_info} was unplugged")


class Usb2canBus(SerialBus):
    """Damiao's USB2CAN."""

    adapter = table.DAMIAO_USB2CAN


class Usb2fdcanBus(SerialBus):
    """Damiao's USB2FDCAN with its slcan firmware."""

    adapter = table.DAMIAO_USB2FDCAN


class UsbCanBus(SerialBus):
    """RobStride's USB-CAN."""

    adapter = table.ROBSTRIDE_USBCAN


class FdcanusbBus(SerialBus):
    """mjbots' fdcanusb."""

    adapter = table.FDCANUSB


BUSES = {each.adapter.interface: each for each in (Usb2canBus, Usb2fdcanBus, UsbCanBus, FdcanusbBus)}
