"""Chooses torque, gains and travel that harm no joint, whichever of its possible joints a motor is on."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spinal.calibration.session.partial_robot import (
    MAX_SPEED_RAD_S,
    as_motors,
    with_hard_stops_near,
    with_joints,
)
from spinal.calibration.wiring.inertia import InertiaModel
from spinal.common.records import Floats
from spinal.robot.device_entries import JointEntry
from spinal.robot.joint_arrays import size_in_words
from spinal.robot.pd_stability import DELAY_TICKS, is_stable
from spinal.robot.robot_file import Robot

REACH_RAD, WIGGLE_RAD, SLACK_RAD = 0.4, 0.08, 0.2  # at the joint with the lowest ratio
TORQUE_SHARE = 0.5  # of the weakest joint's limit
SATURATES_AT_RAD = 0.2  # more torque than this error asks for is never needed
NATURAL_RAD_S, DAMPING_RATIO = 50.0, 0.6  # of the lightest joint
SLOWEST_RAD_S = 25.0
FADED_SHARE = 0.5  # of the gains, which the torque bound moves to the host at three quarters of the limit


@dataclass(frozen=True)
class SafeMotorLimits:
    """The limits of a motor that may be on any of some joints, in its own angle and torque."""

    widest: JointEntry  # the drive of its family whose frames mean the most torque
    ratio: float
    inertia: float
    torque_nm: float
    rated_nm: float
    speed_rad_s: float
    kp: float
    kd: float

    @property
    def is_too_soft(self) -> bool:
        """Whether late gains had to be lowered so far that friction would hide a wiggle."""
        return self.kp < self.inertia * SLOWEST_RAD_S**2


def torque_share(entry: JointEntry, widest: JointEntry, field: str = "torque_nm") -> float:
    """Return the share of the torque that a drive makes from a frame that was scaled for the widest."""
    if entry.family.reads_ranges or not getattr(widest.ranges, field):
        return 1.0
    return float(getattr(entry.ranges, field) / getattr(widest.ranges, field))


def _gains(inertia: float, period_s: float, most_in_drive: tuple[float, float]) -> tuple[float, float]:
    """Return the stiffest gains that are stable with half the inertia. Only the host's part acts late."""
    rate = NATURAL_RAD_S
    while True:
        kp, kd = inertia * rate**2, 2 * DAMPING_RATIO * inertia * rate
        drive_kp, drive_kd = np.minimum((kp, kd), most_in_drive) * (1 - FADED_SHARE)
        if is_stable(inertia / 2, period_s, (drive_kp, drive_kd), (kp - drive_kp, kd - drive_kd)):
            return kp, kd
        rate *= 0.9


def _for_joints(robot: Robot, entries: list[JointEntry], inertias: list[float]) -> SafeMotorLimits:
    widest = max(entries, key=lambda entry: entry.ranges.torque_nm)
    ratios = np.array([entry.ratio for entry in entries])
    shares = np.array(
        [max(torque_share(each, widest, field) for field in ("torque_nm", "kp", "kd")) for each in entries]
    )
    ratio = float(min(entry.ratio * entry.per_rad for entry in entries))
    inertia = float(np.min(inertias / (ratios**2 * shares)))
    period_s = 1 / robot.servo_hz
    in_drives = [
        (0.0, 0.0) if (each.pd or robot.pd) == "host" else (each.ranges.kp, each.ranges.kd)
        for each in entries
    ]
    kp, kd = _gains(inertia, period_s, np.min(in_drives, axis=0))
    most = np.array([entry.max_torque_nm for entry in entries]) / (ratios * shares)
    rated = np.array([entry.rated_torque_nm or entry.max_torque_nm for entry in entries]) / (ratios * shares)
    speed = min(MAX_SPEED_RAD_S * ratio, *(entry.max_speed_rad_s * entry.ratio for entry in entries))
    # A joint that comes off a stop under full torque must not pass that speed before the host can react.
    unseen_nm = inertia * MAX_SPEED_RAD_S * ratio / ((DELAY_TICKS + 1) * period_s)
    torque = min(TORQUE_SHARE * most.min(), rated.min(), kp * SATURATES_AT_RAD * ratio, unseen_nm)
    return SafeMotorLimits(widest, ratio, inertia, float(torque), float(rated.min()), speed, kp, kd)


class SafeLimits:
    """The limits of all motors. Arrays are in the order of the robot file's addresses."""

    def __init__(self, robot: Robot, body: InertiaModel, possible: NDArray[np.bool_] | None = None) -> None:
        """In `possible`, [a, b] says that joint a may have motor b. By default, any of its family may."""
        self._robot = robot
        entries = list(robot.joints.values())
        inertias = [
            min(each.inertia_kg_m2 or math.inf, modelled) if linked else each.inertia_kg_m2 or modelled
            for each, modelled, linked in zip(entries, body.free_inertias(), body.linked, strict=True)
        ]
        if possible is None:
            families = np.array([entry.family.name for entry in entries])
            possible = families[:, None] == families
        choices = [tuple(np.flatnonzero(column).tolist()) for column in possible.T]
        limits = {
            joints: _for_joints(robot, [entries[at] for at in joints], [inertias[at] for at in joints])
            for joints in set(choices)
        }
        self._each = each = [limits[joints] for joints in choices]
        self.kp, self.kd, self.torque_nm, self.ratio, self.speed_rad_s = np.array(
            [(one.kp, one.kd, one.torque_nm, one.ratio, one.speed_rad_s) for one in each]
        ).T
        self.is_too_soft = any(one.is_too_soft for one in each)
        self.reports_late = np.array([entry.ranges.kp == 0 for entry in entries])  # its torque, as ODrive
        self.reach_rad = REACH_RAD * self.ratio
        self.torque_shares = np.array(
            [torque_share(entry, one.widest) for entry, one in zip(entries, each, strict=True)]
        )

    def in_words(self) -> str:
        """Say how far and how hard the motors will move."""
        reach = size_in_words(self._robot, REACH_RAD)
        return f"The motors will move up to {reach} each way, with at most {self.torque_nm.max():.2g} N·m"

    def wiggle_rad(self, hz: float) -> Floats:
        """Return each motor's amplitude for a wiggle at this frequency."""
        return np.array(np.minimum(WIGGLE_RAD * self.ratio, 0.5 * self.speed_rad_s / (math.tau * hz)))

    def robot_around(self, start_rad: Floats) -> Robot:
        """Return the robot as motors, each with a range around its start in which a stop may lie."""
        half = self.reach_rad + SLACK_RAD * self.ratio
        motors = as_motors(self._robot, start_rad - half, start_rad + half)
        changes = {}
        for (name, entry), one, far in zip(
            motors.joints.items(), self._each, abs(start_rad) + half, strict=True
        ):
            drive = entry if entry.family.reads_ranges else one.widest
            changes[name] = {
                "drive": drive.drive,
                "drive_ranges": drive.drive_ranges,
                "max_torque_nm": one.torque_nm,
                "rated_torque_nm": one.rated_nm,
                "max_speed_rad_s": one.speed_rad_s,
                "inertia_kg_m2": one.inertia,
            }
            if far > drive.ranges.position_rad:  # a wheel that stopped where its frames wrap
                changes[name] |= {"continuous": True, "range_rad": None}
        return with_hard_stops_near(with_joints(motors, changes), 2 * float(half.max()))
