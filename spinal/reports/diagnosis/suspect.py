"""A suspected fault, as the user is told of it."""

import math
import shlex
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.diagnosis.hypotheses import Hypothesis, Kind
from spinal.robot.robot_file import Robot

AFTER_PUSH_S = 3.0  # that the confirming simulation goes on


class Chart(NamedTuple):
    """Curves over the recording's clock, by their names."""

    title: str
    unit: str
    time_s: Floats
    curves: dict[str, Floats]


@dataclass(frozen=True)
class Suspect:
    """A fault that would explain the run."""

    kind: Kind
    joints: list[str]  # two for a swap; none for the IMU, a delay or a push
    summary: str
    evidence: list[str]
    confirm: str  # a command line
    fault: Hypothesis = field(repr=False)
    charts: list[Chart] = field(default_factory=list, repr=False, compare=False)


class FoundFault(NamedTuple):
    """A fault, and what speaks for it."""

    fault: Hypothesis
    evidence: list[str]
    charts: list[Chart]


def suspect_of(finding: FoundFault, run: RunDigest, ticks: Rows) -> Suspect:
    """Put a finding in these ticks of a run into words."""
    fault = finding.fault
    summary, command = _summary(fault, run.robot, run.origin_s), _command(fault, run, ticks)
    assert fault.kind
    return Suspect(
        fault.kind, list(fault.joints), summary, finding.evidence, shlex.join(command), fault, finding.charts
    )


def true_mount_rpy_deg(fault: Hypothesis, robot: Robot) -> tuple[float, float, float]:
    """Return the `mount_rpy_deg` that the robot file should have, if the IMU is turned like this."""
    stated = Rotation.from_euler("xyz", robot.imu.mount_rpy_deg if robot.imu else (0, 0, 0), degrees=True)
    matrix = (Rotation.from_rotvec(fault.size) * stated).as_matrix()
    pitch = -math.asin(np.clip(matrix[2, 0], -1, 1))
    angles = math.atan2(matrix[2, 1], matrix[2, 2]), pitch, math.atan2(matrix[1, 0], matrix[0, 0])
    if abs(matrix[2, 0]) > 0.9999:  # roll and yaw then turn about one axis
        angles = math.atan2(-matrix[1, 2], matrix[1, 1]), pitch, 0.0
    roll, pitch, yaw = np.degrees(angles).tolist()
    return roll, pitch, yaw


def push_option(fault: Hypothesis, origin_s: float) -> str:
    """Return a push as the simulator's `--fault` takes it."""
    (start_s, end_s), (x, y, z) = fault.span_s, fault.size
    return f"push@{max(0, start_s - origin_s):.2f},for={end_s - start_s:.2f},x={x:.0f},y={y:.0f},z={z:.0f}"


def _summary(fault: Hypothesis, robot: Robot, origin_s: float) -> str:
    name, size = " and ".join(fault.joints), fault.size
    match fault.kind:
        case "sign":
            return f"The sign of {name} is reversed"
        case "zero":
            entry = robot.joints[name]
            off = f"{abs(size[0]):.{3 if entry.slides else 2}f} {entry.units.position}"
            return f"The zero of {name} is wrong: it reads {off} too {'low' if size[0] > 0 else 'high'}"
        case "swap":
            return f"The drives of {name} are swapped"
        case "weak":
            return f"The motor of {name} makes about {max(0, size[0]):.0%} of the torque that it should"
        case "imu_mount":
            angles = ", ".join(str(round(each)) for each in true_mount_rpy_deg(fault, robot))
            turned = math.degrees(Rotation.from_rotvec(size).magnitude())
            return (
                f"The IMU is turned by {turned:.0f}° from its stated mounting; mount_rpy_deg [{angles}] fits"
            )
        case "delay":
            return f"The policy's targets act {size[0] * 1e3:.0f} ms late"
        case _:
            start_s, end_s = fault.span_s
            when = f"for {end_s - start_s:.2f} s, {start_s - origin_s:.2f} s after the policy started"
            return f"Something pushed the robot with about {math.hypot(*size):.0f} N {when}"


def _command(fault: Hypothesis, run: RunDigest, ticks: Rows) -> list[str]:
    robot, path, policy_path = run.robot, str(run.robot.path), run.about.policy_path or "policy.onnx"
    if fault.kind == "push":
        return ["spinal", "run", path, policy_path, "--lockstep", *_options_of_push(fault, run, ticks)]
    if fault.kind in ("weak", "delay"):
        return ["spinal", "calibrate", "identify", path]
    if robot.link_driver.is_factory_built:  # its maker has done the other steps
        if fault.kind == "imu_mount":
            return ["spinal", "run", path, policy_path, "--read-only"]
        return ["spinal", "calibrate", "scan", path, "--watch"]
    if fault.kind == "zero":
        return ["spinal", "calibrate", "zero", path, "--joint", *fault.joints]
    return ["spinal", "calibrate", "imu" if fault.kind == "imu_mount" else "wiring", path]


def _options_of_push(fault: Hypothesis, run: RunDigest, ticks: Rows) -> list[str]:
    """Return the options that repeat a push, under the command that the robot had then."""
    start_s, end_s = fault.span_s
    options = ["--fault", push_option(fault, run.origin_s)]
    options += ["--duration", f"{max(0, end_s - run.origin_s) + AFTER_PUSH_S:.1f}"]
    count = run.spec.resolved_command().size if run.spec else 0
    values = ticks["command"][np.abs(ticks["time_ns"] / SECOND - start_s).argmin(), :count]
    return [*options, "--command", ",".join(f"{each:zg}" for each in values)] if values.any() else options
