"""Serves any python-can interface as a socket of frames.

python-can's calls may block, and most adapters open only once. In a process of its own an adapter cannot
stall the servo, and it is still there for the supervisor when the servo is gone.
"""

import contextlib
import os
import socket
import threading
from collections import deque
from collections.abc import Mapping
from typing import Any

import can

from spinal.common.errors import Refused
from spinal.common.processes import Child, Priority, become_realtime
from spinal.drivers.frames import FD_FRAME_BYTES
from spinal.drivers.links.can.adapter_health import AdapterHealth
from spinal.drivers.links.can.messages import bytes_of, message_of
from spinal.drivers.links.can.serial_adapters.buses import BUSES, SerialBus
from spinal.drivers.links.can.serial_adapters.probing import wrong_kind_by_usb_id
from spinal.drivers.links.can.serial_adapters.relay import SerialRelay
from spinal.drivers.links.can.serial_adapters.table import SLCAN, lacks_fd, port_and_baud
from spinal.drivers.links.can.socket_batches import frame_socket_pair

OPEN_TIMEOUT_S = 15.0
SEND_TIMEOUT_S = 0.005
_OPENED = b"opened"


def start_adapter(
    settings: Mapping[str, Any], burst: int, health: AdapterHealth
) -> tuple[socket.socket, Child]:
    """Start `spinal-adapter` with the `settings` of `can.Bus`. `burst` is the number of frames a tick."""
    near, far = frame_socket_pair()
    with far:
        child = Child("spinal-adapter", lambda: _open_and_relay(settings, far, burst, health), [far.fileno()])
    near.settimeout(OPEN_TIMEOUT_S)
    try:
        answer = near.recv(4096)
    except TimeoutError:
        answer = b""
    if answer != _OPENED:
        near.close()
        child.end(grace_s=0.5)
        raise Refused(answer.decode(errors="replace") or "the adapter did not open")
    near.settimeout(None)
    return near, child


def _open(settings: Mapping[str, Any]) -> can.BusABC:
    interface, channel = settings["interface"], settings["channel"]
    if interface in BUSES:
        return BUSES[interface](**settings)
    if interface == SLCAN.interface and (problem := wrong_kind_by_usb_id(port_and_baud(channel)[0], SLCAN)):
        raise Refused(problem)
    # Many adapters go by number, and python-can converts one only while it reads its configuration files.
    channel = int(channel) if channel.isdecimal() else channel
    bus = can.Bus(**{**settings, "channel": channel}, ignore_config=True)
    # Most of python-can's own interfaces ignore `fd`. Those of other packages may not declare what they do.
    is_classic = bus.protocol == can.CanProtocol.CAN_20 and type(bus).__module__.startswith("can.")
    if settings.get("fd") and is_classic:
        bus.shutdown()
        raise Refused(lacks_fd(f"interface {interface}"))
    return bus


def _open_and_relay(
    settings: Mapping[str, Any], connection: socket.socket, burst: int, health: AdapterHealth
) -> None:
    try:
        bus = _open(settings)
    except Exception as error:  # each vendor's library fails in its own way
        connection.send(str(error)[:1000].encode())
        return
    connection.send(_OPENED)
    with bus:
        if isinstance(bus, SerialBus):
            become_realtime(Priority.TRANSPORT)
            SerialRelay(bus, connection, burst, health).run()
        else:
            threading.Thread(target=_relay_inward, args=(bus, connection, health), daemon=True).start()
            _relay_outward(bus, connection, burst)


def _relay_outward(bus: can.BusABC, connection: socket.socket, burst: int) -> None:
    become_realtime(Priority.TRANSPORT)
    waiting: deque[bytes] = deque(maxlen=burst)  # a slow adapter drops old targets; it never queues them
    with contextlib.suppress(ConnectionError):
        while raw := connection.recv(FD_FRAME_BYTES):
            waiting.append(raw)
            while waiting:
                with contextlib.suppress(BlockingIOError):
                    while raw := connection.recv(FD_FRAME_BYTES, socket.MSG_DONTWAIT):
                        waiting.append(raw)
                # A full queue loses the frame. If that lasts, the servo finds the drive silent.
                with contextlib.suppress(can.CanError):
                    bus.send(message_of(waiting.popleft()), timeout=SEND_TIMEOUT_S)


def _relay_inward(bus: can.BusABC, connection: socket.socket, health: AdapterHealth) -> None:
    become_realtime(Priority.TRANSPORT)
    try:
        while True:
            # slcan raises the first two for a garbled line.
            with contextlib.suppress(ValueError, IndexError, BlockingIOError):
                message = bus.recv(timeout=0.1)
                # Some, such as gs_usb, hand back each frame sent, which would pass for a second commander's.
                if message is not None and (message.is_rx or message.is_error_frame):
                    connection.send(bytes_of(message), socket.MSG_DONTWAIT)
    finally:
        health.is_gone = True
        os._exit(1)  # the closed socket tells the servo
