"""The parts of a robot file that each step relies on or finds."""

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.calibration.views import address
from spinal.runtime.robot_file import Robot


def _of_joints(robot: Robot, *fields: str) -> object:
    return {name: entry.model_dump(include=set(fields)) for name, entry in robot.joints.items()}


def drives(robot: Robot) -> object:
    """The same whichever joint each drive turns out to be."""
    buses = {name: (bus.interface, bus.channel) for name, bus in robot.buses.items()}
    joints = robot.joints.values()
    return (
        sorted(robot.joints),
        buses,
        {address(each): (each.family.name, each.replies_on, each.identity) for each in joints},
    )


def imu(robot: Robot) -> object:
    return robot.imu and robot.imu.model_dump(
        include={"driver", "mount_rpy_deg", "gyro_bias_rad_s", "behind"}
    )


def joints(robot: Robot) -> object:
    linkages = {name: each.model_dump() for name, each in robot.linkages.items()}
    return drives(robot), _of_joints(robot, "bus", "id", "sign", "ratio"), linkages


def wiring(robot: Robot) -> object:
    """A degree or two of the IMU's mounting does not matter to it."""
    mount = Rotation.from_euler("xyz", robot.imu.mount_rpy_deg if robot.imu else (0, 0, 0), degrees=True)
    return joints(robot), np.rint(mount.as_matrix()).astype(int).tolist()


def zeros(robot: Robot) -> object:
    return joints(robot), _of_joints(robot, "zero_rad")


def dynamics(robot: Robot) -> object:
    return zeros(robot), _of_joints(robot, "drive"), robot.servo_hz
