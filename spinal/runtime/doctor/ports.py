"""Checks serial ports and other devices. Only the IMU's is opened, as that alone resets some adapters."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spinal.common.errors import Refused
from spinal.drivers.family import CAN
from spinal.drivers.imu_setup.listening import explain_mismatch
from spinal.drivers.links.can.open_buses import UNIX
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS, port_and_baud
from spinal.drivers.links.unitree.family import NAME as UNITREE
from spinal.drivers.usb_ports import user_of
from spinal.robot.device_entries import BusEntry, ImuEntry
from spinal.robot.robot_file import Robot
from spinal.runtime.doctor.device_groups import group_with_access, named_devices
from spinal.runtime.doctor.findings import Finding, Level, sudo, write_as_root
from spinal.runtime.doctor.host_files import Host
from spinal.runtime.doctor.unitree_link import check_unitree


def check_ports(host: Host, robot: Robot | None) -> Iterator[Finding]:
    """Check the robot's ports or, without a robot, all USB serial ports; and any gamepads."""
    if robot is None:
        for port in _usb_ports(host):
            yield from _check_device(host, port, Level.WARNING)
    else:
        yield from _check_named(host, robot)
    for node in sorted(host.root.glob("sys/class/input/js*/device/event*")):
        if (device := host.root / "dev/input" / node.name).exists():
            yield _check_access(host, device, Level.WARNING, "gamepad")


def _usb_ports(host: Host) -> list[Path]:
    return sorted(port for kind in ("USB", "ACM") for port in host.root.glob(f"dev/tty{kind}*"))


def _check_named(host: Host, robot: Robot) -> Iterator[Finding]:
    for name in robot.joints_by_bus():
        bus = robot.buses[name]
        if robot.link_driver.name == UNITREE:
            yield from check_unitree(host, robot)
        elif robot.link_driver.name != CAN:
            message = f"a {robot.link_driver.name} link tells nothing until it is opened"
            yield Finding("link", bus.channel, Level.UNCHECKED, message)
        elif bus.interface == UNIX and os.path.exists(bus.channel):  # noqa: PTH110
            yield Finding("can_link", bus.channel, Level.OK, "is there")
        elif bus.interface == UNIX:
            message = "is missing; start `spinal sim`, and use the robot file that it names"
            yield Finding("can_link", bus.channel, Level.PROBLEM, message)
        elif bus.interface != "socketcan" and not bus.channel.startswith("/"):
            message = f"{bus.interface} adapters tell nothing until they are opened"
            yield Finding("can_link", bus.channel, Level.UNCHECKED, message)
        elif bus.interface in ADAPTERS:
            yield from _check_adapter(name, bus)
    for port, field in named_devices(robot).items():
        # Unlike pathlib's, these tests are false for a name that is too long or out of reach.
        if not os.path.exists(port):  # noqa: PTH110
            found = ", ".join(map(str, _usb_ports(host)))
            message = f"is missing; plug it in, or change {field}"
            if found:
                message += f" to one of {found}"
            yield Finding("port", port, Level.PROBLEM, message)
        elif Path(port).is_file() or Path(port).is_dir():
            yield Finding("port", port, Level.PROBLEM, f"is no device; change {field}")
        else:
            yield from _check_device(host, Path(port).absolute(), Level.PROBLEM)
            if robot.imu and field == "imu.port":
                yield from _check_imu(robot.imu)


def _check_adapter(name: str, bus: BusEntry) -> Iterator[Finding]:
    from spinal.drivers.links.can.serial_adapters import probing  # python-can is slow to import

    port = port_and_baud(bus.channel)[0]
    if problem := probing.wrong_kind_by_usb_id(port, ADAPTERS[bus.interface]):
        yield Finding("adapter", f"buses.{name}", Level.PROBLEM, problem)


def _check_imu(imu: ImuEntry) -> Iterator[Finding]:
    """Listen to the IMU, unless a program has its port: a change of baud would disturb that."""
    with suppress(Refused):  # a port that cannot be opened has its own finding
        if not user_of(imu.port) and (mismatch := explain_mismatch(imu.port, imu.driver, imu.baud)):
            yield Finding("imu", imu.port, Level.PROBLEM, mismatch)


def _check_device(host: Host, device: Path, serious: Level) -> Iterator[Finding]:
    yield _check_access(host, device, serious, "port")
    timer = host.root / "sys/class/tty" / device.resolve().name / "device/latency_timer"
    if (delay_ms := host.read(timer)) in ("0", "1"):
        yield Finding("latency_timer", str(device), Level.OK, f"holds bytes back for {delay_ms} ms")
    elif delay_ms:
        message = f"holds bytes back for {delay_ms} ms, unless its driver lets a run lower that"
        yield Finding("latency_timer", str(device), Level.WARNING, message, (write_as_root("1", [timer]),))


def _check_access(host: Host, device: Path, serious: Level, check: str) -> Finding:
    if host.may_use(device):
        return Finding(check, str(device), Level.OK, "may be read and written")
    user, group = host.user(), group_with_access(device)
    if group is None:
        advice, fix = "take it over, until it is next unplugged", sudo("chown", user, device)
    elif user in group.gr_mem:
        advice = f"you joined {group.gr_name} after you logged in"
        fix = shlex.join(["newgrp", group.gr_name])
    else:
        advice = f"join {group.gr_name}, then log in again"
        fix = sudo("usermod", "--append", "--groups", group.gr_name, user)
    return Finding(check, str(device), serious, f"is closed to {user}; {advice}", (fix,))
