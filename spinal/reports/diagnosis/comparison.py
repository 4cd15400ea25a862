"""Gives a simulated robot a suspected fault, and sets its run beside the recorded one."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from spinal.common.attitude import roll_pitch_tilt_rad
from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.reports.diagnosis.hypotheses import Hypothesis
from spinal.reports.diagnosis.samples import POLICY_PHASES, is_measured
from spinal.reports.diagnosis.suspect import Chart, Suspect, push_option, true_mount_rpy_deg
from spinal.robot.robot_file import Robot

LONGEST_DELAY_MS, LEAST_GAIN = 200.0, 0.1  # that the simulator takes
CHART_STEP_S, LEAD_IN_S = 0.005, 0.5


class SimulatedRun(NamedTuple):
    """The ticks of a simulation, and how it ended."""

    ticks: Rows
    stop_cause: str | None
    policy_time_s: float


def with_fault(robot: Robot, fault: Hypothesis, origin_s: float) -> tuple[Robot, list[str]]:
    """Return the wiring and the injected faults that simulate a fault. Times count from `origin_s`."""
    joints, imu, injected = dict(robot.joints), robot.imu, []
    for name, other in zip(fault.joints, fault.joints[::-1], strict=True):
        joints[name] = joints[name].model_copy(update=_true_entry(robot, fault, name, other))
    if fault.kind == "imu_mount" and imu:
        imu = imu.model_copy(update={"mount_rpy_deg": true_mount_rpy_deg(fault, robot)})
    elif fault.kind == "push":
        injected = [push_option(fault, origin_s)]
    elif fault.kind == "delay":
        total_ms, computing_ms = np.array(fault.size) * 1e3
        known_ms = max(entry.measured.delay_ms or 0.0 for entry in joints.values())
        delays_ms = np.clip([total_ms - computing_ms - known_ms, computing_ms], 0, LONGEST_DELAY_MS)
        injected = [f"delay@0,ms={delays_ms[0]:.1f}", f"policy_delay@0,ms={delays_ms[1]:.1f}"]
    return robot.model_copy(update={"joints": joints, "imu": imu}), injected


def _true_entry(robot: Robot, fault: Hypothesis, name: str, other: str) -> dict[str, Any]:
    own = robot.joints[name]
    match fault.kind:
        case "sign":
            return {"sign": -own.sign}
        case "zero":
            return {"zero_rad": own.zero_rad + fault.size[0]}
        case "weak":
            gain = max(LEAST_GAIN, fault.size[0] * (own.measured.torque_gain or 1.0))
            return {"measured": own.measured.model_copy(update={"torque_gain": gain})}
        case _:
            return {key: getattr(robot.joints[other], key) for key in ("bus", "id", "reply_id", "identity")}


def start_s(ticks: Rows) -> float:
    """Return the time of the policy's first tick, or else of the first tick."""
    return float(ticks["time_ns"][np.isin(ticks["phase"], POLICY_PHASES).argmax()] / SECOND)


def compared(
    suspect: Suspect, robot: Robot, ticks: Rows, faulty: SimulatedRun, sound: SimulatedRun
) -> Suspect:
    """Add the simulations' outcomes to the evidence, and their curves to the charts."""
    has_run = np.isin(ticks["phase"], POLICY_PHASES).any()
    time_s = np.arange(
        max(start_s(ticks) - LEAD_IN_S, ticks["time_ns"][0] / SECOND),
        ticks["time_ns"][-1] / SECOND,
        CHART_STEP_S,
    )
    runs = {
        "recorded": ticks,
        "simulated with the fault": faulty.ticks,
        "simulated without the fault": sound.ticks,
    }
    curves = {}
    for label, each in runs.items():
        began_s = start_s(each) if has_run else each["time_ns"][0] / SECOND
        curves[label] = _resampled(each[is_measured(each, robot)], time_s - start_s(ticks) + began_s)
    names = list(robot.joints)
    liveliest = names[int(np.nan_to_num(ticks["position"]).std(axis=0).argmax())]
    shown = [
        (name, robot.joints[name].units.position, names.index(name)) for name in suspect.joints or [liveliest]
    ]
    if robot.imu and not robot.fixed_base:
        shown += [("Roll", "degrees", len(names)), ("Pitch", "degrees", len(names) + 1)]
    charts = [
        Chart(title, unit, time_s, {label: each[column] for label, each in curves.items()})
        for title, unit, column in shown
    ]
    outcome = f"Simulated with this fault, the robot {_outcome(faulty)}. Without it, it {_outcome(sound)}."
    return replace(suspect, evidence=[*suspect.evidence, outcome], charts=[*charts, *suspect.charts])


def _resampled(ticks: Rows, time_s: Floats) -> Floats:
    """Return a row for each joint's angle, then for roll and pitch. Outside the ticks it has NaN."""
    columns = np.hstack([ticks["position"], np.degrees(roll_pitch_tilt_rad(ticks["orientation"]))]).T
    if not len(ticks):
        return np.full((len(columns), len(time_s)), np.nan)
    return np.array([np.interp(time_s, ticks["time_ns"] / SECOND, each, np.nan, np.nan) for each in columns])


def _outcome(run: SimulatedRun) -> str:
    if run.stop_cause is None:
        return f"runs for {run.policy_time_s:.1f} s with no stop"
    when = f"after {run.policy_time_s:.2f} s" if run.policy_time_s else "before the policy starts"
    return f"is stopped ({run.stop_cause}) {when}"
