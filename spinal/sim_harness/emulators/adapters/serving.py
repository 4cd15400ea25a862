"""Runs an emulated adapter on the wall clock, between a pseudo-terminal and a frame socket."""

import contextlib
import os
import select
import socket
import termios
import time
from collections.abc import Mapping
from contextlib import ExitStack

from spinal.common.libc import NEVER, SECOND
from spinal.common.processes import Child, Priority, become_realtime
from spinal.drivers.frames import FD_FRAME_BYTES
from spinal.sim_harness.emulators.adapters.device import BusWires, EmulatedAdapter
from spinal.sim_harness.emulators.adapters.fdcanusb import EmulatedFdcanusb
from spinal.sim_harness.emulators.adapters.slcan import EmulatedSlcan, EmulatedUsb2fdcan
from spinal.sim_harness.emulators.adapters.usb2can import EmulatedUsb2can
from spinal.sim_harness.emulators.adapters.usb_can import EmulatedUsbCan

LINE_BYTES = 512  # past this, the host's bytes wait in the terminal's buffer, as before a slow port
EMULATED_ADAPTERS: Mapping[str, type[EmulatedAdapter]] = {
    "damiao_usb2can": EmulatedUsb2can,
    "robstride_usbcan": EmulatedUsbCan,
    "fdcanusb": EmulatedFdcanusb,
    "slcan": EmulatedSlcan,
    "damiao_usb2fdcan": EmulatedUsb2fdcan,
}


def start_emulator(interface: str, line: int, bus: socket.socket, wires: BusWires, stack: ExitStack) -> None:
    """Emulate an adapter in a process of its own, until `stack` closes."""
    adapter = EMULATED_ADAPTERS[interface](wires)
    child = Child("spinal-usb", lambda: run_adapter(adapter, line, bus), [line, bus.fileno()])
    stack.callback(child.end, grace_s=0)


def run_adapter(adapter: EmulatedAdapter, line: int, bus: socket.socket) -> None:
    """Serve until the bus's socket or the terminal is closed."""
    become_realtime(Priority.TRANSPORT)
    bus.setblocking(False)
    with contextlib.suppress(OSError):
        while True:
            due_ns = adapter.next_event_ns()
            wait_s = None if due_ns == NEVER else max(0, due_ns - time.monotonic_ns()) / SECOND
            awaited = [bus.fileno(), line] if adapter.bytes_on_line < LINE_BYTES else [bus.fileno()]
            ready, now_ns = select.select(awaited, [], [], wait_s)[0], time.monotonic_ns()
            if line in ready:
                data = os.read(line, LINE_BYTES)
                if _is_in_step(adapter, line):
                    adapter.host_wrote(data, now_ns)
            if bus.fileno() in ready and not take_frames(adapter, bus, now_ns):
                return
            for frame in adapter.frames_for_bus(now_ns):
                with contextlib.suppress(BlockingIOError):
                    bus.send(frame)
            if data := adapter.bytes_for_host():
                try:
                    adapter.host_took(os.write(line, data) if _is_in_step(adapter, line) else len(data))
                except BlockingIOError:
                    adapter.host_took(0)


def take_frames(adapter: EmulatedAdapter, bus: socket.socket, now_ns: int) -> bool:
    """Give the adapter all frames that wait on a non-blocking socket. Return whether that is still open."""
    try:
        while packed := bus.recv(FD_FRAME_BYTES):
            adapter.bus_delivered(packed, now_ns)
    except BlockingIOError:
        return True
    return False


def _is_in_step(adapter: EmulatedAdapter, line: int) -> bool:
    """Return whether the host has set the baud that the adapter needs."""
    return not adapter.needs_its_baud or termios.tcgetattr(line)[5] == getattr(
        termios, f"B{adapter.line_baud}"
    )
