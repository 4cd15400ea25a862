"""Decides which of the fitted faults are suspects, and gathers the evidence for each."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.reports.diagnosis.dynamics import InverseDynamics
from spinal.reports.diagnosis.fit import FaultFit, MotionFitter, penalty
from spinal.reports.diagnosis.hypotheses import Hypothesis, true_motion
from spinal.reports.diagnosis.push import find_push
from spinal.reports.diagnosis.samples import MotionSamples
from spinal.reports.diagnosis.search import FaultSearch, Progress
from spinal.reports.diagnosis.suspect import Chart, FoundFault
from spinal.robot.robot_file import Robot

# Smaller faults than these are found on any real robot.
LEAST_ZERO_RAD, LEAST_TURN_RAD, TORQUE_SHARES = 0.12, math.radians(6), (-0.15, 0.62)
LEAST_GAIN, LEAST_SHARE = 0.8, 0.04  # of misfit that a suspect removes from each sample; as a share of all
SIZE_HANDICAP = 0.15  # a fault whose size is fitted can imitate one that has none
RIVAL_SHARE = 0.6  # of what the best suspect explains


class MotionFindings(NamedTuple):
    """The suspects, the likeliest first, and the share of the misfit that the first explains."""

    findings: list[FoundFault]
    share: float


def find_in_motion(
    samples: MotionSamples, robot: Robot, dynamics: InverseDynamics, progress: Progress
) -> MotionFindings:
    fitter = MotionFitter(robot, dynamics, samples)
    search = FaultSearch(fitter, samples, progress)
    fits, plain = search.run(), search.plain
    least = max(LEAST_GAIN, LEAST_SHARE * plain.misfit)
    ranked = [
        (_finding(fitter, search, fit), plain.misfit - fit.misfit - SIZE_HANDICAP * bool(fit.fault.size))
        for fit in fits
        if plain.misfit - fit.misfit > least and _is_large(fit.fault, robot)
    ]
    ranked += filter(None, [find_push(fitter, samples, plain)])
    ranked.sort(key=lambda each: -each[1])
    best = ranked[0][1] if ranked else 0.0
    findings = [finding for finding, gain in ranked if gain >= RIVAL_SHARE * best]
    return MotionFindings(findings, best / max(plain.misfit, LEAST_GAIN))


def _is_large(fault: Hypothesis, robot: Robot) -> bool:
    match fault.kind:
        case "zero":
            return abs(fault.size[0]) > LEAST_ZERO_RAD * robot.joints[fault.joints[0]].per_rad
        case "weak":
            return TORQUE_SHARES[0] < fault.size[0] < TORQUE_SHARES[1]
        case "imu_mount":
            return bool(Rotation.from_rotvec(fault.size).magnitude() > LEAST_TURN_RAD)
        case _:
            return True


def _finding(fitter: MotionFitter, search: FaultSearch, fit: FaultFit) -> FoundFault:
    """Describe the whole fit, and the joint whose torque the fault explains most."""
    robot, samples, plain = fitter.robot, search.samples, search.plain
    gains = (penalty(plain.errors) - penalty(fit.errors)).sum(axis=0)[fitter.first_joint :]
    joint = int(gains[: len(robot.joints)].argmax())
    name, entry = list(robot.joints.items())[joint]
    without, with_it = (fitter.torque_errors(each)[:, joint] for each in (plain, fit))
    before, after = (np.sqrt(np.mean(each**2)) for each in (without, with_it))
    evidence = [
        f"It explains {1 - fit.misfit / plain.misfit:.0%} of the mismatch between the recorded motion and "
        "the robot's model."
    ]
    if after < 0.9 * before:
        evidence.append(
            f"The torque of {name} is {before:.2g} {entry.units.torque} (RMS) from what the motion needs, "
            f"and {after:.2g} with this fault."
        )
    low, high = fitter.dynamics.end_stops
    true_angles = true_motion(samples, fit.fault, robot).position
    for place, (each, own) in enumerate(robot.joints.items()):
        read, truly = (
            np.maximum(low - angles, angles - high)[:, place].max()
            for angles in (samples.position, true_angles)
        )
        if read - max(truly, 0) > 0.05 * own.per_rad:
            evidence.append(f"{each} read {read:.2f} {own.units.position} past its end stop.")
    curves = {"with the fault": with_it, "without the fault": without}
    chart = Chart(f"{name}: torque that the model cannot explain", entry.units.torque, samples.time_s, curves)
    return FoundFault(fit.fault, evidence, [chart])
