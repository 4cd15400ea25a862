"""Finds the CAN adapters of this computer. It sends no CAN frame."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from spinal.calibration.setup.adapter import COMMON_RATES, Adapter, Rate, rate_of
from spinal.common.errors import Refused
from spinal.drivers.can_fd import FD_BITRATE
from spinal.drivers.links.can.open_buses import NO_PORT, UNIX, usb_port_of
from spinal.drivers.links.can.serial_adapters import probing
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS, SerialAdapter, port_and_baud
from spinal.drivers.usb_ports import UsbPort, user_of
from spinal.robot.device_entries import BusEntry
from spinal.robot.robot_file import Robot
from spinal.runtime.doctor.host_files import Host

SOCKETCAN = "socketcan"


def free_ports(robot: Robot, ports: Sequence[UsbPort], notes: list[str]) -> list[UsbPort]:
    """Return the ports that may be opened: not an e-stop switch's, and none that another program has."""
    free = []
    for port in ports:
        if any(port.is_at(switch.device) for switch in robot.estop):
            continue
        if user := user_of(port.device):
            notes.append(f"{port.path} is in use by {user}, so it was left alone.")
        else:
            free.append(port)
    return free


def serial_adapters(robot: Robot, ports: Sequence[UsbPort], notes: list[str]) -> Iterator[Adapter]:
    """Probe each port only for the adapters that its USB IDs allow, or for the one that the file states."""
    for port in ports:
        kinds = probing.candidates(port.vendor_id, port.product_id, port.manufacturer, port.product)
        entries = [each for each in robot.buses.values() if port.is_at(port_and_baud(each.channel)[0])]
        stated = next((each for each in entries if "channel" not in each.guessed), None)
        if not kinds and stated and stated.interface in ADAPTERS:
            kinds = [ADAPTERS[stated.interface]]
        if not kinds:
            name = f"{port.product or 'USB device'} {port.vendor_id:04x}:{port.product_id:04x}"
            if not stated:
                notes.append(f"{port.path} ({name}) is no adapter that Spinal knows, so it was sent nothing.")
            continue
        if stated and "@" in stated.channel and ADAPTERS.get(stated.interface) in kinds:
            continue  # it has a baud of its own, and is opened as stated
        try:
            kind = probing.identify(port.path, kinds)
        except Refused as refusal:
            notes.append(f"{refusal}.")
            continue
        if kind is None:
            notes.append(
                f"{port.path} does not answer as a {' or '.join(each.title for each in kinds)} does."
            )
            continue
        options = stated.options if stated and stated.interface == kind.interface else {}
        yield Adapter(kind.interface, port.path, kind.title, _serial_rates(robot, kind), options)


def socketcan_adapters(robot: Robot, host: Host) -> Iterator[Adapter]:
    """Yield the interfaces that the file names and, if it may be wrong, the others that are on USB.

    One that is built in and not named may lead to another machine's bus.
    """
    links = {name: link for name, link in (host.links() or {}).items() if link.get("link_type") == "can"}
    entries = [robot.buses[bus] for bus in robot.joints_by_bus()]
    is_in_doubt = any(
        "channel" in each.guessed or (each.interface == SOCKETCAN and _is_elsewhere(each, links))
        for each in entries
    )
    for name, link in links.items():
        usb_port = None if (place := usb_port_of(name)) == NO_PORT else place
        is_named = any(each.interface == SOCKETCAN and each.channel == name for each in entries)
        if is_named or (is_in_doubt and usb_port):
            about = link.get("linkinfo", {})
            if about.get("info_kind") != "can":  # virtual, or set by slcand
                rates = _fixed_rates(robot)
            else:
                has_fd = any(key.startswith("data_") for key in about.get("info_data", {}))
                rates = tuple(rate for rate in _wanted_rates(robot) if has_fd or not rate.data_bitrate)
            yield Adapter(SOCKETCAN, name, "SocketCAN interface", rates, usb_port=usb_port)


def stated_adapters(robot: Robot, ports: Sequence[UsbPort], found: Sequence[Adapter]) -> Iterator[Adapter]:
    """Yield those that no search can find, as the file states them. `ports` are all USB serial ports."""
    for bus in robot.joints_by_bus():
        entry = robot.buses[bus]
        if entry.interface == SOCKETCAN or any(each.is_named_by(entry) for each in found):
            continue
        port = port_and_baud(entry.channel)[0]
        is_searched = port == entry.channel and any(each.is_at(port) for each in ports)
        if "channel" in entry.guessed or (is_searched and entry.interface in ADAPTERS):
            continue
        with suppress(OSError):
            if port.startswith("/") and not (Path(port).exists() and not user_of(port)):
                continue
        kind = ADAPTERS.get(entry.interface)
        if kind:
            rates = _serial_rates(robot, kind)
        elif entry.interface == UNIX:
            rates = _fixed_rates(robot)
        else:
            rates = tuple(
                rate for rate in _wanted_rates(robot) if rate == rate_of(robot, bus) or not rate.data_bitrate
            )
        title = kind.title if kind else f"{entry.interface} adapter"
        yield Adapter(entry.interface, entry.channel, title, rates, entry.options, entry.usb_port)


def _is_elsewhere(entry: BusEntry, links: Container[str]) -> bool:
    return entry.channel not in links or entry.usb_port not in (None, usb_port_of(entry.channel))


def _stated_rates(robot: Robot) -> list[Rate]:
    rates = [rate_of(robot, bus) for bus in robot.joints_by_bus()]
    return [*rates, *(Rate(each.bitrate) for each in rates)]


def _wanted_rates(robot: Robot) -> tuple[Rate, ...]:
    return tuple(dict.fromkeys([*_stated_rates(robot), *COMMON_RATES]))


def _fixed_rates(robot: Robot) -> tuple[Rate, ...]:
    """Return the rates for a bus whose bit rate cannot be set from here."""
    return tuple(dict.fromkeys([*_stated_rates(robot), Rate(COMMON_RATES[0].bitrate, FD_BITRATE)]))


def _serial_rates(robot: Robot, kind: SerialAdapter) -> tuple[Rate, ...]:
    return tuple(rate for rate in _wanted_rates(robot) if not kind.bitrate_problem(*rate))
