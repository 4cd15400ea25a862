"""Imports ROS 2's Python packages, which come with a ROS installation and not with Spinal."""

import importlib
import sys
from typing import Any

from spinal.common.errors import Refused

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def import_ros(module: str = "rclpy") -> Any:
    """Import `rclpy`, one of its modules, or a module such as `sensor_msgs.msg`. Else say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        reason = str(error).partition("\n")[0]
        raise Refused(
            f"ROS 2's package {package} cannot be imported ({reason}). Install ROS 2 from docs.ros.org, with "
            f"`sudo apt install ros-DISTRO-{package.replace('_', '-')}`, and run "
            "`source /opt/ros/DISTRO/setup.bash` in this shell. Spinal must be installed for the same "
            f"Python as that ROS; this is Python {PYTHON}"
        ) from None
