"""The faults that a diagnosis tries, and what each says about the robot's true motion."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.records import Floats
from spinal.reports.diagnosis.samples import MotionSamples
from spinal.robot.robot_file import Robot

Kind = Literal["sign", "zero", "swap", "weak", "imu_mount", "delay", "push"]
FIRST_ZERO_RAD, FIRST_TORQUE_SHARE, FIRST_TILT_RAD = 0.3, 0.4, 0.3  # where the search for a size starts


@dataclass(frozen=True)
class Hypothesis:
    """One fault, or none.

    `size` is the true angle minus the reading, the true share of a torque, the rotation vector from the
    IMU's stated mounting to its true one, a delay and the policy's part of it in seconds,
    or a force by the robot's first heading.
    """

    kind: Kind | None = None
    joints: tuple[str, ...] = ()
    size: tuple[float, ...] = ()
    span_s: tuple[float, float] = (0.0, 0.0)  # of a push

    def sized(self, size: Floats) -> "Hypothesis":
        return replace(self, size=tuple(size.tolist()))


NO_FAULT = Hypothesis()


def searched_joints(robot: Robot) -> list[str]:
    """Return the joints whose faults can be told. A gripper is meant to stall, and a linkage mixes joints."""
    linked = {name for linkage in robot.linkages.values() for name in linkage.joints}
    return [name for name, entry in robot.joints.items() if not entry.grips and name not in linked]


def signs_and_zeros(robot: Robot) -> list[Hypothesis]:
    found = []
    for name in searched_joints(robot):
        entry = robot.joints[name]
        found.append(Hypothesis("sign", (name,)))
        for side in () if entry.continuous else (-1, 1):
            found.append(Hypothesis("zero", (name,), (side * FIRST_ZERO_RAD * entry.per_rad,)))
    return found


def weak_motors(robot: Robot) -> list[Hypothesis]:
    return [Hypothesis("weak", (name,), (FIRST_TORQUE_SHARE,)) for name in searched_joints(robot)]


def swaps(robot: Robot) -> list[Hypothesis]:
    return [Hypothesis("swap", pair) for pair in itertools.combinations(searched_joints(robot), 2)]


def mountings() -> list[Hypothesis]:
    """Return the other 23 square mountings of an IMU, and a tilt each way about each axis."""
    turns = np.vstack([Rotation.create_group("O").as_rotvec(), FIRST_TILT_RAD * np.r_[np.eye(3), -np.eye(3)]])
    return [Hypothesis("imu_mount").sized(turn) for turn in turns if np.abs(turn).max() > 1e-6]


def joint_map(fault: Hypothesis, robot: Robot) -> tuple[Floats, Floats]:
    """Return the matrix and the offset by which `readings @ matrix + offset` gives the true angles."""
    names = list(robot.joints)
    matrix, offset = np.eye(len(names)), np.zeros(len(names))
    for name, reader in zip(fault.joints, fault.joints[::-1], strict=True):
        own, other = robot.joints[name], robot.joints[reader]
        place = names.index(name)
        if fault.kind == "zero":
            offset[place] = fault.size[0]
        elif fault.kind in ("sign", "swap"):
            scale = -1 if fault.kind == "sign" else other.gear / own.gear
            matrix[place, place] = 0
            matrix[names.index(reader), place] = scale
            offset[place] = own.zero_rad - scale * other.zero_rad
    return matrix, offset


def true_motion(samples: MotionSamples, fault: Hypothesis, robot: Robot) -> MotionSamples:
    """Return what the robot truly did, if it has this fault."""
    if fault.kind == "imu_mount":
        back = Rotation.from_rotvec(fault.size).as_matrix().T
        return replace(
            samples,
            orientation=samples.orientation @ back,
            spin=samples.spin @ back,
            spin_rate=samples.spin_rate @ back,
            felt=samples.felt @ back,
        )
    matrix, offset = joint_map(fault, robot)
    torque = samples.torque @ np.divide(1, matrix, out=np.zeros_like(matrix), where=matrix != 0)
    if fault.kind == "weak":
        torque[:, list(robot.joints).index(fault.joints[0])] *= fault.size[0]
    return replace(
        samples,
        position=samples.position @ matrix + offset,
        velocity=samples.velocity @ matrix,
        acceleration=samples.acceleration @ matrix,
        direction=samples.direction @ np.sign(matrix),
        torque=torque,
    )
