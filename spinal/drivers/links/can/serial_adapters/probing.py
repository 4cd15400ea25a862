"""Finds out which adapter is on a serial port, without changing a setting or sending a frame."""

import select
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack

import serial

from spinal.common.errors import Refused
from spinal.drivers.links.can.serial_adapters.damiao import Usb2canProtocol
from spinal.drivers.links.can.serial_adapters.fdcanusb import FdcanusbProtocol
from spinal.drivers.links.can.serial_adapters.line_protocol import LineProtocol
from spinal.drivers.links.can.serial_adapters.robstride import UsbCanProtocol
from spinal.drivers.links.can.serial_adapters.slcan import SlcanProtocol, Usb2fdcanProtocol
from spinal.drivers.links.can.serial_adapters.table import (
    ADAPTERS,
    DAMIAO_USB2CAN,
    DAMIAO_USB2FDCAN,
    SLCAN,
    SerialAdapter,
)
from spinal.drivers.serial_port import open_serial
from spinal.drivers.usb_ports import find_usb_ports

ANSWER_S = 0.2
MOST_SKIPPED = 160  # bytes: the rest of a frame that was on its way when the port was opened
PROTOCOLS: Mapping[str, type[LineProtocol]] = {
    each.adapter.interface: each
    for each in (Usb2canProtocol, FdcanusbProtocol, SlcanProtocol, Usb2fdcanProtocol, UsbCanProtocol)
}


def candidates(
    vendor_id: int | None, product_id: int | None, manufacturer: str | None = None, product: str | None = None
) -> list[SerialAdapter]:
    """Return the adapters that a port with this USB description may be."""
    if vendor_id == DAMIAO_USB2FDCAN.usb_ids[0][0]:  # its slcan firmware may have another product ID
        return [DAMIAO_USB2FDCAN]
    return [
        each
        for each in ADAPTERS.values()
        if (vendor_id, product_id) in each.usb_ids and each.usb_names in (None, (manufacturer, product))
    ]


def candidates_at(port: str) -> list[SerialAdapter]:
    """Return the adapters that a port may be, by its USB description. The port is not opened."""
    usb = next((each for each in find_usb_ports() if each.is_at(port)), None)
    return candidates(usb.vendor_id, usb.product_id, usb.manufacturer, usb.product) if usb else []


def identify(port: str, adapters: Iterable[SerialAdapter] = ADAPTERS.values()) -> SerialAdapter | None:
    """Return the one of these that answers on a port. Only its USB ID tells a USB2FDCAN from slcan."""
    with ExitStack() as stack:
        line = open_serial(port, DAMIAO_USB2CAN.baud, stack)
        try:
            return first_to_answer(line, adapters)
        except OSError:
            raise Refused(f"{port} was unplugged while it was probed; plug it in again") from None


def first_to_answer(line: serial.Serial, adapters: Iterable[SerialAdapter]) -> SerialAdapter | None:
    """Probe for these adapters, in the order that is safe."""
    wanted = set(adapters)
    for adapter in (each for each in ADAPTERS.values() if each in wanted):
        protocol = PROTOCOLS[adapter.interface]()
        line.baudrate = adapter.baud
        if ask(line, protocol, protocol.probe, protocol.probe_answers) and protocol.skipped <= MOST_SKIPPED:
            return adapter
    return None


def ask(line: serial.Serial, protocol: LineProtocol, command: bytes, starts: tuple[str, ...]) -> str | None:
    """Send a command, and return the first answer that has one of these starts. Frames are discarded."""
    protocol.feed(line.read(line.in_waiting))
    protocol.answers.clear()
    line.write_timeout = ANSWER_S
    try:
        line.write(command)
    except serial.SerialTimeoutException:
        return None
    deadline = time.monotonic() + ANSWER_S
    while (left_s := deadline - time.monotonic()) > 0 and select.select([line], [], [], left_s)[0]:
        protocol.feed(line.read(4096))
        if answer := next((each for each in protocol.answers if each.startswith(starts)), None):
            return answer
    return None


def wrong_kind(port: str, found: SerialAdapter, named: SerialAdapter) -> str | None:
    """Say what to change if the adapter on a port is not the one that was named."""
    if found == named:
        return None
    why = ", whose codes for the bit rates differ" if {found, named} == {SLCAN, DAMIAO_USB2FDCAN} else ""
    return (
        f"{port} is the {found.title}{why}, not the {named.title}; "
        f"set interface to {found.interface}, or correct the channel"
    )


def wrong_kind_by_usb_id(port: str, named: SerialAdapter) -> str | None:
    """Say what to change if a port's USB ID proves that it is another adapter."""
    return next((wrong_kind(port, each, named) for each in candidates_at(port) if each.id_proves), None)
