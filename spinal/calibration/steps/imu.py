"""The `imu` step: finds the IMU's mounting and gyro bias from gravity, in poses that a person holds.

Level gives the base's z axis. Nose down then gives x, however far the robot is tipped and whichever way it
faces, as long as it does not lean sideways. Two poses cannot tell nose down from any other side down, so a
third, left side down, has to agree.
"""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.calibration.session.bench import Bench
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.partial_robot import as_motors
from spinal.calibration.session.person import Interrupted
from spinal.common.attitude import up_in_body
from spinal.common.records import Floats
from spinal.drivers.imu import STANDARD_GRAVITY

HOLD_S, SLICES, TRIES = 2.0, 5, 3
STILL_DEG, STILL_RAD_S, SAME_BIAS_RAD_S, LARGEST_BIAS_RAD_S = 0.5, 0.02, 0.01, 0.5
LEAST_TIP_DEG, MOST_TIP_DEG, AGREE_DEG, SETTLED_DEG = 20.0, 135.0, 2.0, 5.0
LEVEL_DEG, TIPS_DEG = 0.25, (30.0, 60.0)  # how a simulated person misses level, and how far they tip
LEVEL = "Set {body} down or prop it up, upright and level both ways, by a spirit level."
NOSE_DOWN = "Tip {body} nose down by about 45°. Keep left and right level, by a spirit level."
LEFT_DOWN = "As a check, tip {body} left side down by about 45°. Keep front and back level."


@dataclass(frozen=True)
class StillReading:
    """The IMU's mean readings in one pose."""

    up: Floats  # on the IMU's axes
    rate_rad_s: Floats


def imu(bench: Bench) -> StepFindings:
    """Have the person hold the poses, and return the mounting and the bias."""
    entry = bench.robot.imu
    if entry is None:
        return StepFindings(notes=["This robot has no IMU."])
    random = np.random.default_rng(bench.sim.seed if bench.sim else 0)

    def hold(instruction: str, axis: tuple[int, int, int], level: StillReading | None) -> StillReading:
        tip = Rotation.from_rotvec(np.multiply(axis, random.uniform(*TIPS_DEG)), degrees=True)
        slip = random.uniform(-1, 1, 3) * (LEVEL_DEG, LEVEL_DEG, 180)
        return _hold(bench, instruction, Rotation.from_euler("xyz", slip, degrees=True) * tip, level)

    if bench.robot.fixed_base:
        findings = StepFindings(notes=["A fixed base cannot be tipped, so mount_rpy_deg is left to you."])
        poses = [hold("Leave {body} still.", (0, 0, 0), None)]
    else:
        level = hold(LEVEL, (0, 0, 0), None)
        poses = [level, hold(NOSE_DOWN, (0, 1, 0), level), hold(LEFT_DOWN, (-1, 0, 0), level)]
        findings = mounting(*poses)
    bench.person.let_go("The IMU is measured. Put the robot back, upright.")
    rates = np.array([pose.rate_rad_s for pose in poses])
    if (spread := np.ptp(rates, axis=0).max()) > SAME_BIAS_RAD_S or abs(rates).max() > LARGEST_BIAS_RAD_S:
        findings.problems.append(
            f"The gyro read up to {abs(rates).max():.3f} rad/s, and differed by {spread:.3f} between poses; "
            "keep the robot from turning on its rope, and let the IMU warm up"
        )
    if findings.problems:
        return StepFindings(problems=findings.problems, details=findings.details)
    findings.values["imu", "gyro_bias_rad_s"] = (rates.mean(axis=0).round(4) + 0.0).tolist()
    findings.values.update({("imu", key): getattr(entry, key) for key in ("driver", "port", "baud")})
    return findings


def mounting(level: StillReading, nose_down: StillReading, left_down: StillReading) -> StepFindings:
    """Compute the mounting from the three poses, unless they disagree."""
    # The side that is lowered points away from up.
    forward, left = (_unit(level.up * (each.up @ level.up) - each.up) for each in (nose_down, left_down))
    checked = np.cross(left, level.up)
    apart_deg = _angle_deg(forward, checked)
    findings = StepFindings(details={"disagreement_deg": round(apart_deg, 2)})
    if apart_deg > AGREE_DEG:
        cause = "one was tipped the wrong way" if apart_deg > 45 else "one leaned; use a spirit level"
        findings.problems.append(
            f"The two tipped poses disagree by {apart_deg:.1f}° on which way is forward, "
            f"and {AGREE_DEG:g}° is allowed: {cause}"
        )
        return findings
    forward = _unit(forward + checked)
    mount = Rotation.from_matrix([forward, np.cross(level.up, forward), level.up])
    with warnings.catch_warnings(action="ignore"):  # at a pitch of 90°, any one of the solutions will do
        findings.values["imu", "mount_rpy_deg"] = (
            mount.as_euler("xyz", degrees=True).round(2) + 0.0
        ).tolist()
    findings.notes.append(f"The two tipped poses agree within {apart_deg:.1f}°.")
    return findings


def _hold(bench: Bench, instruction: str, orientation: Rotation, level: StillReading | None) -> StillReading:
    """Ask for a pose until the IMU shows that it is held still."""
    motors = as_motors(bench.robot)
    assert motors.imu and bench.robot.imu
    unturned = motors.imu.model_copy(
        update=dict.fromkeys(("mount_rpy_deg", "gyro_bias_rad_s"), (0.0, 0.0, 0.0))
    )
    behind = bench.robot.imu.behind
    problem = ""
    body = (
        f"the part that carries the IMU (as it sits with {', '.join(behind)} at zero)"
        if behind
        else "the body"
    )
    for _ in range(TRIES):
        quaternion = orientation.as_quat(scalar_first=True).tolist()
        bench.person.pose(problem + instruction.format(body=body), dict.fromkeys(behind, 0.0), quaternion)
        ticks = bench.read(HOLD_S, motors.model_copy(update={"imu": unturned}))
        if not ticks["orientation"].any(axis=1).all() or not np.ptp(ticks["acceleration"], axis=0).any():
            raise Interrupted("The IMU sends nothing new; run `spinal setup`, which finds it and sets it up")
        ups = up_in_body(ticks["orientation"])
        rates = ticks["angular_velocity"].astype(float)
        acceleration = ticks["acceleration"].mean(axis=0, dtype=float)
        still = StillReading(_unit(ups.mean(axis=0)), rates.mean(axis=0))
        if math.degrees(_drift(ups)) > STILL_DEG or _drift(rates) > STILL_RAD_S:
            problem = "The robot moved. "
        elif (
            _angle_deg(acceleration, still.up) > SETTLED_DEG
            or abs(math.hypot(*acceleration) / STANDARD_GRAVITY - 1) > 0.1
        ):
            problem = "The IMU's orientation and acceleration disagree; its filter may not have settled. "
        elif level and not LEAST_TIP_DEG <= (tip_deg := _angle_deg(still.up, level.up)) <= MOST_TIP_DEG:
            problem = (
                f"It was tipped by {tip_deg:.0f}°, and {LEAST_TIP_DEG:g}° to {MOST_TIP_DEG:g}° is needed. "
            )
        else:
            return still
    raise Interrupted(f"{problem}No pose served, in {TRIES} tries")


def _drift(samples: Floats) -> float:
    """Return the largest difference between the means of successive slices."""
    return float(np.ptp([part.mean(axis=0) for part in np.array_split(samples, SLICES)], axis=0).max())


def _unit(vector: Floats) -> Floats:
    return vector / math.hypot(*vector)


def _angle_deg(one: Floats, other: Floats) -> float:
    return math.degrees(math.atan2(math.hypot(*np.cross(one, other)), one @ other))
