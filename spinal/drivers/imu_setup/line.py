"""A serial line whose baud can change, for finding and setting up an IMU."""

import select
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from spinal.common.errors import Refused
from spinal.drivers.serial_port import open_serial

MAX_BYTES = 1 << 20  # of one `listen`
SETTLE_S = 0.02  # a USB adapter still holds bytes from the old baud for this long
REOPEN_TRIES, REOPEN_PAUSE_S = 25, 0.2


class SetupLine(Protocol):
    """What finding and setting up need of a line."""

    port: str
    baud: int

    def switch(self, baud: int) -> None:
        """Change this computer's baud, and drop all that was received."""

    def send(self, content: bytes) -> None: ...

    def listen(self, seconds: float) -> bytes:
        """Return the bytes that arrive in this time."""

    def reopen(self) -> None:
        """Open the port again, since one that is part of the IMU disappears while that restarts."""


class SerialSetupLine:
    """A `SetupLine` on a serial port. Use `open_line`."""

    def __init__(self, port: str, baud: int, stack: ExitStack) -> None:
        self.port, self.baud, self._stack = port, baud, stack
        self._serial = open_serial(port, baud, stack)

    def switch(self, baud: int) -> None:
        with self._refusing():
            self._serial.baudrate = self.baud = baud
            time.sleep(SETTLE_S)
            self._serial.reset_input_buffer()

    def send(self, content: bytes) -> None:
        with self._refusing():
            self._serial.write(content)

    def listen(self, seconds: float) -> bytes:
        received, deadline = bytearray(), time.monotonic() + seconds
        with self._refusing():
            while len(received) < MAX_BYTES:
                left_s = deadline - time.monotonic()
                if select.select([self._serial], [], [], max(left_s, 0))[0]:
                    received += self._serial.read(MAX_BYTES)
                if left_s <= 0:
                    break
        return bytes(received)

    def reopen(self) -> None:
        self._serial.close()
        for _ in range(REOPEN_TRIES):
            time.sleep(REOPEN_PAUSE_S)
            with suppress(Refused):
                self._serial = open_serial(self.port, self.baud, self._stack)
                return
        raise Refused(f"{self.port} did not come back after the IMU's restart; plug it in again")

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, termios.error) as error:
            raise Refused(f"cannot use {self.port} at {self.baud} baud ({error})") from None


@contextmanager
def open_line(port: str, baud: int) -> Iterator[SetupLine]:
    """Open a port that no other Spinal has open."""
    with ExitStack() as stack:
        yield SerialSetupLine(port, baud, stack)
