"""Finds zeros from hard stops: each joint creeps to both of its stops, whose distance must be as stated."""

import math
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from spinal.calibration.session.bench import Bench, MotionLog
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.partial_robot import powered_turn_rad, with_hard_stops_near, with_joints
from spinal.calibration.session.person import Interrupted
from spinal.calibration.session.scripted_motion import WHEEL_KP, ScriptedMotion, Step, glide
from spinal.calibration.steps.rough_zero import ROUGH_RAD, nearest_zero, raw_zeros
from spinal.common.records import Floats
from spinal.policies.pipeline.user_terms import TermInputs
from spinal.robot.calibration_progress import RoughZero
from spinal.robot.device_entries import JointEntry, TargetLimits
from spinal.robot.joint_arrays import grippers, per_rad, size_in_words
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_layout import joint_entries, linked_names
from spinal.runtime.loop.preflight import NEAR_TURNS

if TYPE_CHECKING:
    from spinal.calibration.steps.hard_stop_planner import StopSweep

# Each angle and speed is multiplied by the joint's `per_rad`.
RATE_HZ, TRAVEL_RAD_S, CREEP_RAD_S, DWELL_S, SHORTEST_S = 50.0, 0.8, 0.2, 0.3, 0.6
OVERRUN_RAD = ROUGH_RAD  # how far past its range a joint may go
PRESS_SHARE, GRAVITY_TIMES = 0.05, 1.5  # of the joint's torque, for one press; of the model's gravity
GRIPPER_PRESS_SHARE = 0.15  # its limit is low beside its friction, and it is built to press
PRESSES = 4  # the torque limit leaves room for this many, above gravity
STALLED = 0.4  # of the target's advance, below which a joint has met something
STILL_RAD, SWING_S, TRIES = 0.15, 1.0, 4
BLOCKED_RAD = 0.15  # behind the target while travelling
SAME_SPAN_RAD, SOFTEST_RAD = 0.015, 0.015
TRAVEL, CREEP, LIGHT, FIRM, BLOCKED, MARKS = range(6)  # the second stop's marks are `MARKS` higher


class _StopsUnclear(Exception):
    """A joint's stops tell nothing certain, for the reason in the message."""


def check_stops(robot: Robot) -> None:
    """Refuse a robot whose sweeps cannot be planned."""
    from spinal.calibration.steps.hard_stop_planner import SweepPlanner  # MuJoCo is slow to import

    SweepPlanner(robot)


def zero_from_stops(bench: Bench, reference: RoughZero, joints: Sequence[str] = ()) -> StepFindings:
    """Find the zeros of these joints, or of all, one joint at a time."""
    from spinal.calibration.steps.hard_stop_planner import SweepPlanner  # MuJoCo is slow to import

    robot = bench.robot
    findings = StepFindings(details={"stops_rad": {}})
    planner = SweepPlanner(robot)
    zeroed = _roughly_zeroed(robot, reference)
    _have_it_released(bench)
    _allow(bench, zeroed)
    for index, (name, entry) in enumerate(robot.joints.items()):
        if joints and name not in joints:
            continue
        if entry.range_rad is None:  # a wheel has no zero to find
            findings.values["joints", name, "zero_rad"] = entry.zero_rad
            continue
        try:
            if name in linked_names(robot):
                raise _StopsUnclear("its motor is in a linkage, whose stops depend on the other joints")
            hanging = _settled(bench, zeroed)
            if (sweep := planner.plan(hanging, index)) is None:
                raise _StopsUnclear("in the model, links meet before it reaches its stops")
            bench.person.tell(f"{name} moves.")
            ends = _touch_stops(bench, zeroed, index, hanging, sweep)
            stops = findings.details.setdefault(f"stops_{entry.units.position}", {})
            stops[name] = [round(end, 6 if entry.slides else 4) for end in ends]
            zero_rad = zeroed.joints[name].zero_rad + _offset(
                entry, ends, entry.range_rad, planner.stops[index]
            )
        except _StopsUnclear as reason:
            findings.problems.append(
                f"{name}: {entry.units.with_keys(str(reason))}; zero it from a pose, with --joint"
            )
        else:
            findings.values["joints", name, "zero_rad"] = nearest_zero(entry, zero_rad)
    return findings


def _have_it_released(bench: Bench) -> None:
    """An arm that is let go anywhere may sink onto its table, of which the planner knows nothing."""
    joints = bench.robot.joints
    rest = {name: entry.rest_rad for name, entry in joints.items() if entry.rest_rad is not None}
    if bench.robot.fixed_base and len(rest) == len(joints):
        bench.person.pose("Put the arm in its rest pose.", rest)
        bench.person.let_go("Let go, and make room for every joint to go through its whole range.")
    else:
        bench.person.let_go("Hang the robot up, with room for every limb to go through its whole range.")


def _roughly_zeroed(robot: Robot, reference: RoughZero) -> Robot:
    """Return the robot with zeros on each drive's present turn, so that angles are right unarmed."""
    return with_joints(robot, {name: {"zero_rad": rad} for name, rad in raw_zeros(robot, reference).items()})


def _hanging_pose(bench: Bench, zeroed: Robot) -> tuple[Floats, bool]:
    """Return the middle of any swing, and whether that is small enough for arming to tell the turns."""
    angles = bench.read(SWING_S, zeroed)["position"].astype(float)
    allowed = [
        math.inf
        if entry.continuous
        else min(STILL_RAD * entry.per_rad, NEAR_TURNS * powered_turn_rad(entry) / 2)
        for entry in zeroed.joints.values()
    ]
    return angles.mean(axis=0), bool((np.ptp(angles, axis=0) < allowed).all())


def _allow(bench: Bench, zeroed: Robot) -> Floats:
    """Have the robot steadied, ask for permission to move, and return the hanging pose."""
    for _ in range(TRIES):
        hanging, still = _hanging_pose(bench, zeroed)
        if still:
            break
        steady = dict(zip(zeroed.joints, hanging.tolist(), strict=True))
        bench.person.pose("Steady the limbs where they hang, and take your hands away.", steady)
    else:
        raise Interrupted("The robot keeps swinging")
    further = size_in_words(zeroed, OVERRUN_RAD)
    bench.allow(
        f"Each joint in turn will go to both ends of its range and up to {further} further, and "
        "press lightly on its hard stop. Go on only if there are stops there, and cables allow it."
    )
    return hanging


def _settled(bench: Bench, zeroed: Robot) -> Floats:
    """Wait until the robot hangs still, and return its pose."""
    for _ in range(TRIES):
        hanging, still = _hanging_pose(bench, zeroed)
        if still:
            return hanging
    return _allow(bench, zeroed)


def _offset(entry: JointEntry, ends: tuple[float, float], *stated: tuple[float, ...] | None) -> float:
    """Return the zero's error from the middle between the stops, which softness and play do not move."""
    span, same = ends[1] - ends[0], SAME_SPAN_RAD * entry.per_rad
    fitting = [each for each in stated if each and abs(each[1] - each[0] - span) <= same]
    offsets = [(sum(each) - sum(ends)) / 2 for each in fitting]
    if not offsets:
        raise _StopsUnclear(
            f"its stops are {entry.units.amount(span)} apart, unlike those of range_rad and of the model"
        )
    if np.ptp(offsets) > same / 3:
        raise _StopsUnclear("range_rad and the model disagree on where its stops are")
    return offsets[0]


def _touch_stops(
    bench: Bench, zeroed: Robot, index: int, hanging: Floats, sweep: "StopSweep"
) -> tuple[float, float]:
    """Move one joint to its lower and upper stop, and return their angles."""
    name = list(zeroed.joints)[index]
    entries = joint_entries(zeroed, dict(zip(zeroed.joints, hanging, strict=True)))
    kp, kd = np.array([entry.stand_gains for entry in entries.values()]).T
    max_nm = np.array([entry.max_torque_nm for entry in entries.values()])
    press_nm = np.where(grippers(zeroed), GRIPPER_PRESS_SHARE, PRESS_SHARE) * max_nm
    needed_nm = GRAVITY_TIMES * sweep.gravity_nm + PRESSES * press_nm
    entry = zeroed.joints[name]
    span, overrun = entry.range_rad, OVERRUN_RAD * entry.per_rad
    press_rad = press_nm[index] / max(kp[index], 1e-9)
    if (sweep.gravity_nm[index] + 2 * press_nm[index]) > max_nm[index] or press_rad > overrun:
        raise _StopsUnclear("its max_torque_nm or stand_kp is too low to carry it to its stops")
    assert span
    changes: dict[str, dict[str, object]] = {
        each: {"rest_rad": float(angle), "target_limits": TargetLimits()}
        for each, angle in zip(zeroed.joints, hanging, strict=True)
    }
    changes[name]["range_rad"] = (span[0] - overrun / 2, span[1] + overrun / 2)
    script = _StopSearch(
        index, span, press_rad, sweep.gravity_nm[index] / kp[index], hanging, sweep.pose_rad, per_rad(zeroed)
    )
    longest_s = 30 + 4 * (span[1] - span[0]) / entry.per_rad / TRAVEL_RAD_S
    motion = ScriptedMotion(
        script.play, hanging, np.maximum(kp, WHEEL_KP), kd, np.minimum(needed_nm, max_nm), longest_s, RATE_HZ
    )
    log = bench.move(
        with_hard_stops_near(with_joints(zeroed, changes), 2 * OVERRUN_RAD), motion, at_rest=True
    )
    return _contact(log, entry, index, -1, press_rad), _contact(log, entry, index, 1, press_rad)


@dataclass
class _StopSearch:
    """The script that takes one joint to both of its stops."""

    index: int
    span: tuple[float, float]
    press_rad: float  # that the target advances for one press
    sag_rad: float  # under gravity, at most
    hanging: Floats
    pose: Floats
    per_rad: Floats

    def play(self, inputs: TermInputs) -> Iterator[Step]:
        self._target = self.hanging.copy()
        self._angles = inputs.joint_position
        free = yield from self._travel(self.pose)
        for direction, end, marks in ((-1, self.span[0], 0), (1, self.span[1], MARKS)):
            near = self.pose.copy()
            near[self.index] = end - direction * min(
                OVERRUN_RAD * self.per_rad[self.index] + 4 * self.press_rad, self.span[1] - self.span[0]
            )
            if free:
                free = yield from self._travel(near)
            if free:
                yield from self._press(direction, end, marks)
        yield from self._travel(self.pose, stop_if_blocked=False)
        yield from self._travel(self.hanging, stop_if_blocked=False)

    def _travel(self, goal: Floats, stop_if_blocked: bool = True) -> Generator[Step, None, bool]:
        seconds = max(SHORTEST_S, (abs(goal - self._target) / self.per_rad).max() / TRAVEL_RAD_S)
        blocked = BLOCKED_RAD * self.per_rad[self.index] + self.sag_rad
        direction = np.sign(goal - self._target)[self.index]
        for target in glide(self._target, goal, seconds, RATE_HZ):
            self._target = target
            if stop_if_blocked and direction * (self._target - self._angles)[self.index] > blocked:
                yield self._target, BLOCKED
                return False
            yield self._target, TRAVEL
        return True

    def _press(self, direction: int, end: float, marks: int) -> Iterator[Step]:
        own = self.per_rad[self.index]
        steps = max(4, round(self.press_rad / own / CREEP_RAD_S * RATE_HZ))
        advance = np.zeros(len(self.pose))
        advance[self.index] = direction * self.press_rad / steps
        recent = deque[float](maxlen=steps + 1)
        for count in range(round((4 * OVERRUN_RAD * own / self.press_rad + 8) * steps)):
            recent.append(direction * float(self._angles[self.index]))
            if recent[-1] > direction * end + OVERRUN_RAD * own:
                return
            if count >= 2 * steps and recent[-1] - recent[0] < STALLED * self.press_rad:
                break
            self._target = self._target + advance
            yield self._target, marks + CREEP
        else:
            return
        for mark in (LIGHT, FIRM):
            for _ in range(steps if mark == FIRM else steps // 2):
                self._target = self._target + advance
                yield self._target, TRAVEL
            yield from [(self._target, TRAVEL)] * steps
            yield from [(self._target, marks + mark)] * round(DWELL_S * RATE_HZ)


def _contact(log: MotionLog, entry: JointEntry, index: int, direction: int, press_rad: float) -> float:
    """Return the angle of first touch, by extending the line through two presses to the load before them."""
    marks = MARKS if direction > 0 else 0
    side = "upper" if direction > 0 else "lower"
    creep, light, firm = (log.marked(marks + mark) for mark in (CREEP, LIGHT, FIRM))
    if len(log.marked(BLOCKED)):
        raise _StopsUnclear("something blocked it on the way")
    if not len(firm):
        overrun = f"{OVERRUN_RAD * entry.per_rad:g} {entry.units.position}"
        raise _StopsUnclear(f"it met no {side} stop within {overrun} of its range_rad")
    (light_rad, light_nm), (firm_rad, firm_nm) = (
        (each["position"][:, index].mean(dtype=float), each["commanded_torque"][:, index].mean(dtype=float))
        for each in (light, firm)
    )
    short_rad = direction * (light_rad - creep["position"][:, index])
    before_nm = creep["commanded_torque"][(short_rad > press_rad) & (short_rad < 2 * press_rad), index]
    added_nm = direction * (firm_nm - light_nm)
    if not len(before_nm) or added_nm < (direction * (light_nm - before_nm.mean())) / 4 or added_nm <= 0:
        raise _StopsUnclear(f"it stalled short of its {side} stop, or at its torque limit")
    give_rad = float((firm_rad - light_rad) * (light_nm - before_nm.mean()) / (firm_nm - light_nm))
    if abs(give_rad) > SOFTEST_RAD * entry.per_rad:
        raise _StopsUnclear(f"its {side} stop is too soft: it gave by {entry.units.amount(abs(give_rad))}")
    return float(light_rad) - give_rad
