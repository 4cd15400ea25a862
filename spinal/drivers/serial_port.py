"""Opens serial ports."""

import contextlib
import errno
import termios
from contextlib import ExitStack

import serial

from spinal.common.errors import Refused
from spinal.drivers.usb_ports import user_of

BITS_PER_SERIAL_BYTE = 10  # with its start and stop bits


def open_serial(port: str, baud: int, stack: ExitStack) -> serial.Serial:
    """Open a non-blocking port, which no other Spinal can then open."""
    try:
        line = stack.enter_context(serial.Serial(port, baud, timeout=0, exclusive=True))
    except (OSError, ValueError, termios.error) as error:  # pyserial wraps only some in its own
        raise Refused(f"cannot open {port}: {_why_not_opened(port, error)}") from None
    # FTDI adapters otherwise hold bytes back for 16 ms. Many other ports lack the setting.
    with contextlib.suppress(ValueError):
        line.set_low_latency_mode(True)
    return line


def refuse_if_in_use(port: str) -> None:
    """Refuse a port that another program has open, with or without a lock."""
    if user := user_of(port):
        raise Refused(f"cannot open {port}: {user} is using it; stop that first")


def _why_not_opened(port: str, error: Exception) -> str:
    cause = error.__context__ if isinstance(error.__context__, termios.error) else error
    number = cause.args[0] if cause.args else None
    if number in (errno.ENOENT, errno.ENODEV, errno.ENXIO):
        return "there is no such port; plug its device in, or correct the name, which `spinal setup` finds"
    if number in (errno.EACCES, errno.EPERM):
        return "you have no permission; join its group, usually dialout, as `spinal doctor` shows"
    if number in (errno.EBUSY, errno.EAGAIN):
        return f"{user_of(port) or 'another program'} is using it; stop that first"
    if number in (errno.ENOTTY, errno.EISDIR):
        return "it is no serial port; correct the name"
    return f"{error}; check its name and baud, and its cable"
