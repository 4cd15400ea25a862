"""Judges how a run went, and says so in words."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from spinal.common.libc import MILLISECOND, SECOND
from spinal.reports.analysis.digest import AT_LIMIT, RunDigest
from spinal.reports.html import Status
from spinal.robot.joint_arrays import grippers
from spinal.runtime.loop.states import Phase, is_armed, state_of
from spinal.sim_harness.plant.falls import FALLEN_TILT_RAD

LEAD_UP_S = 2.0
LEANING_DEG = 20.0
LATE_PERIODS = 3
SATURATED_SHARE = 0.05
MISSED_SHARE = 0.01
AXES = (("forward", "m/s"), ("sideways", "m/s"), ("turning", "rad/s"))
OFF_COMMAND = (0.25, 0.25, 0.4)


@dataclass(frozen=True)
class Verdict:
    """A run's status (pass, warn or fail), with a headline and sentences of detail."""

    status: Status
    headline: str
    stop_cause: str | None  # of the first stop; None if there was none
    details: list[str]


def judge(run: RunDigest) -> Verdict:
    """Return the verdict on a run."""
    concerns, caveats = _concerns(run), _caveats(run)
    fell = _fell(run)
    # When the servo is lost, no tick holds the cause.
    at_s, cause = run.stops[0] if run.stops else (run.end_s, run.result.get("stop_cause"))
    if cause:
        what = (
            "The robot fell, and was stopped" if cause == "fall" and fell else f"Stopped ({_in_words(cause)})"
        )
        details = [*_stop_message(run, 0, cause), *_lead_up(run, at_s)]
        if fell and cause != "fall":
            details.append(f"{_how_it_fell(run)}.")
        details += _later_stops(run)
        return Verdict("fail", f"{what} {_when(run, at_s)}", cause, details + concerns + caveats)
    status: Status = "warn" if concerns or caveats else "pass"
    headline = f"The policy ran for {run.policy_s:.1f} s and ended normally"
    if fell:
        status, headline = "fail", f"{_how_it_fell(run)}, and no check stopped the run"
    elif run.result.get("continued"):
        status, headline = "warn", "No stop in this part of the run; its later parts are missing"
    elif is_armed(run.last_phase) or run.last_phase == Phase.DAMPING:
        status = "fail"
        headline = f"The recording breaks off {_when(run, run.end_s)}, with the drives enabled"
        concerns = [*_lead_up(run, run.end_s), *concerns]
    elif not run.started:
        status, headline = "warn", f"The policy never ran; the last state was {state_of(run.last_phase)}"
    return Verdict(status, headline, None, concerns + caveats)


def _fell(run: RunDigest) -> bool:
    """Return whether the robot fell: by the simulator, or on hardware by the tilt around a stop for tilt."""
    if "fell" in run.result:
        return bool(run.result["fell"])
    rows, stops_s = run.base_curves.rows(), [at_s for at_s, cause in run.stops if cause == "fall"]
    if rows is None or not run.started or not stops_s:
        return False
    return bool((rows[rows[:, 0] > stops_s[0] - LEAD_UP_S, -1] > np.degrees(FALLEN_TILT_RAD)).any())


def _how_it_fell(run: RunDigest) -> str:
    """Tell tipping over from sinking down, which the simulator both counts as a fall."""
    if run.result.get("max_tilt_rad", np.pi) > FALLEN_TILT_RAD:
        return "The robot fell over"
    return "The robot sank to the floor without tipping over"


def _when(run: RunDigest, at_s: float) -> str:
    if run.started and at_s >= run.origin_s:
        since = "the policy's first recorded tick" if run.about.previous else "the policy started"
        return f"{at_s - run.origin_s:.2f} s after {since}"
    return f"before the policy started, {at_s - run.start_s:.2f} s into the recording"


def _in_words(cause: str) -> str:
    if cause == "fall":
        return "too much tilt"
    return cause.replace("estop", "e-stop").replace("imu", "IMU").replace("_", " ")


def _later_stops(run: RunDigest) -> list[str]:
    """Describe the stops after the first. The second is given in full, as it may be the run's stop cause."""
    if len(run.stops) < 2:
        return []
    (first_s, _), (at_s, cause), *rest = run.stops
    second = f"{at_s - first_s:.2f} s later came another stop ({_in_words(cause)})."
    more = [f"{len(rest)} more stop(s) followed; see the events."] if rest else []
    return [" ".join([second, *_stop_message(run, 1, cause)]), *more]


def _stop_message(run: RunDigest, number: int, cause: str) -> list[str]:
    """Return a stop's message. It is found by time, because the event of any stop may be lost to damage."""
    at_s = run.stops[number][0] if run.stops else None
    for event in run.events:
        is_of_stop = event.get("kind") == "stop" and event.get("time_ns", 0) / SECOND == at_s
        if is_of_stop and (told := str(event.get("text")).partition(": ")[2]):
            return [told]
    message = run.result.get("stop_message")
    return [str(message)] if message and run.result.get("stop_cause") == cause else []


def _lead_up(run: RunDigest, at_s: float) -> list[str]:
    """Describe what stands out in the last moments before `at_s`, in the order that it began."""
    found = []
    joints, base, ticks = (
        rows[(rows[:, 0] > at_s - LEAD_UP_S) & (rows[:, 0] <= at_s)]
        for curves in (run.joint_curves, run.base_curves, run.tick_curves)
        if (rows := curves.rows()) is not None
    )
    limited = np.abs(np.split(joints[:, 1:], 4, axis=1)[2]) >= AT_LIMIT * run.limits_nm
    if limited.any():
        row, joint = np.argwhere(limited)[0]
        others = int(limited.any(axis=0).sum()) - 1
        more = f", and later {others} more joint(s)" if others else ""
        found.append((joints[row, 0], f"{run.joints[joint]} reached its torque limit{more}"))
    upright = np.flatnonzero(base[:, -1] <= LEANING_DEG)
    if run.floating and len(upright) and base[-1, -1] > LEANING_DEG:
        roll, pitch = base[upright[-1], -3:-1]
        sides = ("left", "right") if abs(roll) > abs(pitch) else ("back", "front")
        side = sides[1] if max(roll, pitch, key=abs) > 0 else sides[0]
        found.append((base[upright[-1], 0], f"the base leaned past {LEANING_DEG:.0f}°, to the {side}"))
    intervals_ms = np.nan_to_num(ticks[:, 1])
    if intervals_ms.max(initial=0) > LATE_PERIODS * run.robot.period_ns / MILLISECOND:
        found.append((ticks[intervals_ms.argmax(), 0], f"the servo stalled for {intervals_ms.max():.1f} ms"))
    for fault_s, words in injected_faults(run):
        if fault_s <= at_s:
            found.append((fault_s, f"the simulator injected {words}"))
    return [f"{at_s - time_s:.2f} s earlier, {words}." for time_s, words in sorted(found)[-8:]]


def injected_faults(run: RunDigest) -> list[tuple[float, str]]:
    """Return the time and the description of each fault that the simulator injected."""
    found, faults = [], run.result.get("faults") or (run.about.simulation or {}).get("faults", [])
    for fault in faults if run.started and not run.about.previous else []:
        values = settings({key: value for key, value in fault.items() if key not in ("kind", "at_s")})
        words = f"{fault['kind']} ({values})" if values else fault["kind"]
        found.append((run.origin_s + fault.get("at_s", 0), words))
    return [each for each in found if each[0] <= run.end_s]


def settings(values: Mapping[str, object]) -> str:
    """Format values as `key=value, ...`."""
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in values.items()
    )


def _concerns(run: RunDigest) -> list[str]:
    """Describe the signs of strain: saturation, overload, heat, missed ticks and speed errors."""
    found = []

    def worst(values: np.typing.NDArray[np.float64], limit: float, words: str) -> None:
        known = np.nan_to_num(values)
        if count := int((known > limit).sum()):
            more = f" ({count - 1} more joint(s) too)" if count > 1 else ""
            found.append(f"{run.joints[known.argmax()]} {words.format(known.max())}{more}.")

    rated = [entry.rated_torque_nm or np.nan for entry in run.robot.joints.values()]
    saturation = np.where(grippers(run.robot), 0.0, run.saturation.mean)  # a gripper is meant to stall
    worst(saturation, SATURATED_SHARE, "was at its torque limit for {:.0%} of the policy's time")
    worst(run.motor_torque.rms / rated, 1.0, "worked at {:.0%} of its rated torque (RMS)")
    worst(run.temperature.peak, run.robot.safety.warn_temperature_c, "reached {:.0f} °C")
    if run.missed_ticks > MISSED_SHARE * run.ticks:
        found.append(f"The servo missed {run.missed_ticks:,} ticks, and ran {run.ticks:,}.")
    if run.floating and run.commands.has_speeds and not run.stops:
        for (name, unit), error, limit in zip(AXES, run.motion.error.mean, OFF_COMMAND, strict=True):
            if error > limit:
                estimated = "" if run.motion.is_true else " (estimated)"
                found.append(
                    f"The {name} speed was off its command by {error:.2f} {unit} on average{estimated}."
                )
    return found


def _caveats(run: RunDigest) -> list[str]:
    """Describe what is missing from the recording."""
    found = [
        f"{part.path.name}: {part.damage}; all that is intact is shown." for part in run.parts if part.damage
    ]
    if not run.result and not run.parts[-1].damage:
        found.append("The recording was not closed: the run is still going, was killed, or filled the disk.")
    if run.result.get("continued"):
        found.append("The run went on in a part that is not in this folder.")
    if run.about.previous:
        found.append(f"The run began in a part that is not in this folder ({run.about.previous}).")
    if run.dropped_ticks:
        found.append(f"{run.dropped_ticks:,} ticks were not recorded.")
    return found
