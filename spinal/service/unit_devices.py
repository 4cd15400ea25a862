"""What a systemd unit needs for a robot's devices: groups to join, and CAN interfaces to set up."""

import grp
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from spinal.drivers.family import CAN
from spinal.drivers.links.link import LinkConfig
from spinal.robot.robot_file import Robot
from spinal.runtime.doctor.device_groups import group_with_access, named_devices

# For a device that is not plugged in: the usual groups of its kind. The first that exists counts.
SERIAL_GROUPS, GPIO_GROUPS, INPUT_GROUPS = ("dialout", "uucp"), ("gpio",), ("input",)
INPUT_DEVICES = Path("/dev/input")


@dataclass
class UnitDevices:
    """The groups and interfaces of a unit, and a note for each device that it may be unable to use."""

    groups: list[str] = field(default_factory=list)
    interfaces: list[LinkConfig] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def unit_devices(robot: Robot | None, gamepad: bool) -> UnitDevices:
    """Look at the devices of a robot file without opening any. A simulated robot is None."""
    found = UnitDevices()
    if robot:
        chips = {switch.device for switch in robot.estop if switch.input == "gpio"}
        for device, where in named_devices(robot).items():
            _join(found, Path(device), where, GPIO_GROUPS if device in chips else SERIAL_GROUPS)
        for config in robot.link_configs() if robot.link_driver.name == CAN else ():
            if config.interface == "socketcan" and re.fullmatch(r"\w[\w.-]{0,14}", config.channel, re.ASCII):
                found.interfaces.append(config)
    if gamepad:  # all event devices have one group, so a pad that comes later has it too
        _join(
            found,
            min(INPUT_DEVICES.glob("event*"), default=INPUT_DEVICES / "event0"),
            "--gamepad",
            INPUT_GROUPS,
        )
    return found


def _join(found: UnitDevices, device: Path, where: str, usual: tuple[str, ...]) -> None:
    # Unlike pathlib's, this test is false for a name that is too long or out of reach.
    if not os.path.exists(device):  # noqa: PTH110
        group = next(filter(None, map(_group_named, usual)), None)
    elif not device.is_char_device():  # the group of a disk or a file must not be handed out
        found.notes.append(f"{where}: {device} is no serial, GPIO or input device; correct it")
        return
    elif (group := group_with_access(device)) is None and device.stat().st_mode & stat.S_IWOTH:
        return
    if group is None:
        found.notes.append(
            f"{where}: no group may use {device}, so the service may be unable to open it; "
            "give it one with a udev rule, plug it in, and write the unit again"
        )
        return
    # systemd takes a number for a name that it would misread.
    is_plain = re.fullmatch(r"[A-Za-z_][\w-]{0,30}", group.gr_name, re.ASCII)
    if (name := group.gr_name if is_plain else str(group.gr_gid)) not in found.groups:
        found.groups.append(name)


def _group_named(name: str) -> grp.struct_group | None:
    with suppress(KeyError):
        return grp.getgrnam(name)
    return None
