"""A robot as it might come off the workbench: its addresses, signs, zeros and IMU are not as planned."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.runtime.robot_file import Robot

TILT_DEG = 3.0  # about each axis, on top of one of the 24 square mountings
GYRO_BIAS_RAD_S = 0.02


def miswire(robot: Robot, seed: int) -> Robot:
    """The same for a seed, however far the robot file has been repaired meanwhile."""
    random, joints = np.random.default_rng(seed), dict(robot.joints)
    for family in sorted({entry.family.name for entry in joints.values()}):
        names = sorted(name for name, entry in joints.items() if entry.family.name == family)
        addresses = sorted((joints[name].bus, joints[name].id, joints[name].replies_on) for name in names)
        for name, place in zip(names, random.permutation(len(names)), strict=True):
            wired = dict(zip(("bus", "id", "reply_id"), addresses[place], strict=True))
            zero_rad = round(random.uniform(-math.pi, math.pi) / joints[name].ratio, 4)
            fitted = {"sign": int(random.choice((1, -1))), "zero_rad": zero_rad, "identity": None}
            joints[name] = joints[name].model_copy(update=wired | fitted)
    square = Rotation.create_group("O")[int(random.integers(24))]
    mount = square * Rotation.from_rotvec(random.uniform(-TILT_DEG, TILT_DEG, 3), degrees=True)
    turned = {
        "mount_rpy_deg": tuple(mount.as_euler("xyz", degrees=True).round(3).tolist()),
        "gyro_bias_rad_s": tuple(random.uniform(-GYRO_BIAS_RAD_S, GYRO_BIAS_RAD_S, 3).round(4).tolist()),
    }
    return robot.model_copy(
        update={"joints": joints, "imu": robot.imu and robot.imu.model_copy(update=turned)}
    )
