"""The unit file, and the notices that go with it."""

import os
import socket
from contextlib import suppress


def notify(notice: str) -> None:
    """As sd_notify(3) does. Without systemd it does nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            target = "\0" + address[1:] if address.startswith("@") else address
            line.sendto(notice.encode(errors="replace"), socket.MSG_DONTWAIT, target)
