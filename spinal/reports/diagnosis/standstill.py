"""Explains readings that stopped a run before the robot moved, by the poses that it usually starts in."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.attitude import up_in_body
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.reports.diagnosis import hypotheses
from spinal.reports.diagnosis.hypotheses import Hypothesis, joint_map
from spinal.reports.diagnosis.samples import is_measured
from spinal.reports.diagnosis.suspect import FoundFault
from spinal.robot.robot_file import Robot

POSE_ERROR_RAD = 0.15  # of a robot that a person has put down
# In squared pose errors. A zero can explain any reading, so it must fit better than the others.
HANDICAPS = {"sign": 0.0, "swap": 1.0, "zero": 3.0}
MOST_HANDICAP = 6.0  # behind the best


def find_at_standstill(ticks: Rows, robot: Robot, usual_poses: Sequence[Floats]) -> list[FoundFault]:
    """Return the faults that explain an angle out of range, or a base that reads tilted. NaN is any angle."""
    ticks = ticks[is_measured(ticks, robot)]
    if not len(ticks):
        return []
    return _joints(ticks["position"][-1].astype(float), robot, usual_poses) or _imu(ticks[-1], robot)


def _joints(angles: Floats, robot: Robot, usual_poses: Sequence[Floats]) -> list[FoundFault]:
    names, entries = list(robot.joints), list(robot.joints.values())
    per_rad = np.array([each.per_rad for each in entries])
    low, high = np.array([each.range_rad or (-np.inf, np.inf) for each in entries]).T

    def outside(pose: Floats) -> list[int]:
        margin = robot.safety.range_margin_rad * per_rad
        return np.flatnonzero((pose < low - margin) | (pose > high + margin)).tolist()

    def distance(pose: Floats, usual: Floats) -> float:
        return float(np.nansum(((pose - usual) / per_rad / POSE_ERROR_RAD) ** 2))

    if not (wrong := outside(angles)):
        return []
    known = [each for each in usual_poses if np.isfinite(each[wrong]).all()]
    usual = min(known, key=lambda each: distance(angles, each), default=angles.clip(low, high))
    name, faults = names[wrong[0]], hypotheses.swaps(robot)
    if name in hypotheses.searched_joints(robot):
        faults += [
            Hypothesis("sign", (name,)),
            Hypothesis("zero", (name,)).sized((usual - angles)[wrong[:1]]),
        ]
    ranked = []
    for fault in (each for each in faults if name in each.joints):
        matrix, offset = joint_map(fault, robot)
        if outside(pose := angles @ matrix + offset):
            continue
        evidence = [
            f"{names[each]} read {angles[each]:.2f} {entries[each].units.position} before the robot moved, "
            f"and its range is {low[each]:.2f} to {high[each]:.2f}. With this fault it was {pose[each]:.2f}."
            for each in wrong
        ]
        evidence.append("The robot did not move, so the suspects are ranked by its usual start pose alone.")
        ranked.append((distance(pose, usual) + HANDICAPS[str(fault.kind)], FoundFault(fault, evidence, [])))
    ranked.sort(key=lambda each: each[0])
    return [finding for cost, finding in ranked if cost <= ranked[0][0] + MOST_HANDICAP]


def _imu(tick: Rows, robot: Robot) -> list[FoundFault]:
    up = up_in_body(tick["orientation"])
    if robot.fixed_base or robot.imu is None or up[2] > np.cos(robot.safety.max_tilt_rad):
        return []
    turn = Rotation.align_vectors([[0, 0, 1]], [up])[0].as_rotvec()
    evidence = [
        f"The base read {np.degrees(np.arccos(up[2].clip(-1, 1))):.0f}° of tilt before the robot moved.",
        "This is a fault only if the robot was upright. Which way the IMU faces cannot be told at rest.",
    ]
    return [FoundFault(Hypothesis("imu_mount").sized(turn), evidence, [])]
