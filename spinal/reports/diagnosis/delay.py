"""Measures how late the drives' torques follow the policy's targets."""

import numpy as np

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.reports.diagnosis.hypotheses import Hypothesis
from spinal.reports.diagnosis.samples import POLICY_PHASES, Excerpt, is_measured
from spinal.reports.diagnosis.suspect import Chart, FoundFault
from spinal.robot.robot_file import Robot

LEAST_DELAY_S = 0.022  # policies are commonly trained with up to 20 ms
LONGEST_DELAY_S, DELAY_STEP_S = 0.22, 0.002
TICKS, LEAST_TICKS = 150, 50
MOST_ERROR_LEFT = 0.8  # of the error without a delay
CHART_S = 0.5


def find_delay(excerpt: Excerpt, robot: Robot) -> FoundFault | None:
    """Return the delay from an observation to its torque on the slowest bus, if it is long."""
    ticks = excerpt.ticks[is_measured(excerpt.ticks, robot)]
    running = np.flatnonzero(np.isin(ticks["phase"], POLICY_PHASES))
    if len(running) < LEAST_TICKS:
        return None
    rows, names = running[:: max(1, len(running) // TICKS)], list(robot.joints)
    delays_s = np.arange(0, LONGEST_DELAY_S, DELAY_STEP_S)
    measured = ticks["torque"][rows]
    errors = np.array([np.abs(_asked(ticks, rows, each) - measured).mean(axis=1) for each in delays_s])
    errors = errors.min(axis=1) / (measured.std(axis=0) + 1e-3)  # delays by joints
    by_bus = {}
    for bus, members in robot.joints_by_bus().items():
        error = errors[:, [names.index(name) for name in members]].sum(axis=1)
        by_bus[bus] = float(delays_s[error.argmin()]) if error.min() < MOST_ERROR_LEFT * error[0] else 0.0
    bus, steps = max(by_bus, key=by_bus.__getitem__), excerpt.steps
    computing_s = float(np.median(steps["time_ns"] - steps["asked_ns"])) / SECOND if len(steps) else 0.0
    if by_bus[bus] + computing_s < LEAST_DELAY_S:
        return None
    evidence, charts = [], []
    if by_bus[bus]:
        late = [name for name, each in by_bus.items() if each > by_bus[bus] / 2]
        where = "every bus" if len(late) == len(by_bus) else ", ".join(late)
        evidence.append(
            f"On {where}, the measured torques follow the commands {by_bus[bus] * 1e3:.0f} ms late."
        )
        joint = max(map(names.index, robot.joints_by_bus()[bus]), key=lambda each: errors[0, each])
        charts.append(_chart(ticks, running[-round(CHART_S * robot.servo_hz) :], robot, joint, by_bus[bus]))
    if computing_s >= DELAY_STEP_S:
        evidence.append(f"A step of the policy takes {computing_s * 1e3:.0f} ms on this computer.")
    return FoundFault(Hypothesis("delay", (), (by_bus[bus] + computing_s, computing_s)), evidence, charts)


def _asked(ticks: Rows, rows: np.typing.NDArray[np.intp], delay_s: float) -> Floats:
    """Return the torques of commands this old: first with the PD on the host, then with it in the drive."""
    earlier = np.searchsorted(ticks["time_ns"], ticks["time_ns"][rows] - round(delay_s * SECOND), "right")
    now, then = ticks[rows], ticks[(earlier - 1).clip(min=0)]
    spring = then["kp"] * (then["target_position"] - now["position"])
    damper = then["kd"] * (then["target_velocity"] - now["velocity"])
    return np.nan_to_num([then["commanded_torque"], spring + damper + then["target_torque"]])


def _chart(ticks: Rows, rows: np.typing.NDArray[np.intp], robot: Robot, joint: int, delay_s: float) -> Chart:
    name, entry = list(robot.joints.items())[joint]
    measured = ticks["torque"][rows, joint]
    late = min(_asked(ticks, rows, delay_s)[..., joint], key=lambda each: np.abs(each - measured).sum())
    curves = {
        "measured": measured,
        "with the fault": late,
        "without the fault": ticks["commanded_torque"][rows, joint],
    }
    return Chart(
        f"{name}: measured and commanded", entry.units.torque, ticks["time_ns"][rows] / SECOND, curves
    )
