"""Finds the device files that a robot file names, and the groups that may use them."""

import grp
import stat
from contextlib import suppress
from pathlib import Path

from spinal.drivers.family import CAN
from spinal.drivers.links.can.open_buses import UNIX
from spinal.robot.robot_file import Robot

GROUP_READ_WRITE = stat.S_IRGRP | stat.S_IWGRP


def named_devices(robot: Robot) -> dict[str, str]:
    """Return the device files of the IMU, the e-stop switches and the adapters, each with its field."""
    fields = {robot.imu.port: "imu.port"} if robot.imu and not robot.imu.family.link else {}
    fields |= {switch.device: f"estop.{index}.device" for index, switch in enumerate(robot.estop)}
    for name in robot.joints_by_bus() if robot.link_driver.name == CAN else ():
        bus = robot.buses[name]
        if bus.interface not in (UNIX, "socketcan") and bus.channel.startswith("/"):
            fields[bus.channel.partition("@")[0]] = f"buses.{name}.channel"  # python-can's PORT@BAUD
    return fields


def group_with_access(device: Path) -> grp.struct_group | None:
    """Return the group that may use a device. It is never root's, which opens far more than one port."""
    status = device.stat()
    if status.st_gid != 0 and status.st_mode & GROUP_READ_WRITE == GROUP_READ_WRITE:
        with suppress(KeyError):
            return grp.getgrgid(status.st_gid)
    return None
