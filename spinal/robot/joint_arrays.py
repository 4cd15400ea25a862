"""Facts about all of a robot's joints at once. Arrays are in the robot file's order."""

import numpy as np
from numpy.typing import NDArray

from spinal.common.joint_units import SLIDING, TURNING
from spinal.common.records import Floats
from spinal.robot.robot_file import Robot


def per_rad(robot: Robot) -> Floats:
    """Return each joint's motion that counts as one radian in a threshold: 1, or metres if it slides."""
    return np.array([entry.per_rad for entry in robot.joints.values()])


def default_pose(robot: Robot) -> dict[str, float]:
    """Return each joint's `rest_rad`, or else its `hold_rad`, or else its angle nearest to zero."""
    return {
        name: next(
            float(angle)
            for angle in (entry.rest_rad, entry.hold_rad, np.clip(0.0, *entry.range_rad or (0, 0)))
            if angle is not None
        )
        for name, entry in robot.joints.items()
    }


def size_in_words(robot: Robot, size_rad: float) -> str:
    """Word the size of a motion for a person: in degrees, and in millimetres if a joint slides."""
    sliding = [size_rad * entry.per_rad for entry in robot.joints.values() if entry.slides]
    return TURNING.distance(size_rad) + (f" or {SLIDING.distance(max(sliding))}" if sliding else "")


def grippers(robot: Robot) -> NDArray[np.bool_]:
    """Return which joints are meant to stall on objects."""
    return np.array([entry.grips for entry in robot.joints.values()])
