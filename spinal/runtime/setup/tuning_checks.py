"""Checks a request to tune a policy against that policy and the robot."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from numbers import Real

from spinal.common.errors import Refused, suggest
from spinal.drivers.drive import Actuation
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.policies.spec.tuning import BOUNDS, LOW_PASS, Tuning
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_gains import gain_problems
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.setup.compatibility import gain_problem

# One value for all joints, or a value for each name or pattern.
TunedValue = float | Mapping[str, float]
Patterns = str | Sequence[str]

_WHY_NOT = {
    "kp": "the policy gives it no stiffness, or its drive has gains of its own",
    "kd": "the policy gives it no damping, or its drive has gains of its own",
    **dict.fromkeys(("scale", LOW_PASS), "no network drives it, or its action is only open or closed"),
}


def untuned_values(robot: Robot, spec: PolicySpec) -> Tuning:
    """Return, for each key, the joints on which it acts, with the value that changes nothing."""
    found: Tuning = {key: {} for key in BOUNDS}
    for joint in spec.resolved_joints():
        takes_gains = robot.joints[joint.name].ranges.actuation != Actuation.POSITION
        for key in ("kp", "kd"):
            if takes_gains and getattr(joint, key):
                found[key][joint.name] = 1.0
        if joint.mode != "hold" and joint.threshold is None and not spec.stream:
            found["scale"][joint.name], found[LOW_PASS][joint.name] = 1.0, joint.low_pass_alpha
    return found


def changed_tuning(
    robot: Robot,
    spec: PolicySpec,
    tuning: Tuning,
    values: Mapping[str, TunedValue | None],
    joints: Patterns | None = None,
    reset: bool = False,
) -> Tuning:
    """Return `tuning` with these values for these joints, after a `reset` of those joints."""
    untuned, names = untuned_values(robot, spec), spec.joint_names()
    chosen = names if joints is None else _chosen(joints, names)
    result = {
        key: {name: value for name, value in tuning.get(key, {}).items() if not (reset and name in chosen)}
        for key in BOUNDS
    }
    for key, given in values.items():
        if key not in BOUNDS:
            raise Refused(f"tune: there is no '{key}'; {suggest(key, BOUNDS)}")
        if isinstance(given, Mapping):
            if joints is not None:
                raise Refused(f"tune: {key}: names its joints itself; leave out joints")
            groups = [(_matching(pattern, names), value) for pattern, value in given.items()]
        else:
            groups = [] if given is None else [(tuned_joints(robot, spec, key, joints), given)]
        for group, value in groups:
            if not (tunable := [name for name in group if name in untuned[key]]):
                first = (group or chosen)[0]
                why = "a gripper is tuned only if it is named" if first in untuned[key] else _WHY_NOT[key]
                raise Refused(f"tune: {key}: would do nothing for {first}, as {why}")
            result[key] |= dict.fromkeys(tunable, _checked(key, value, spec.rate_hz))
    differing = {
        key: {
            name: result[key][name] for name, usual in each.items() if result[key].get(name, usual) != usual
        }
        for key, each in untuned.items()
    }
    return {key: each for key, each in differing.items() if each}


def tuned_joints(robot: Robot, spec: PolicySpec, key: str, joints: Patterns | None) -> list[str]:
    """Return the joints that one value goes to. A gripper must be named, as it could drop what it holds."""
    names = untuned_values(robot, spec)[key]
    if joints is None:
        return [name for name in names if not robot.joints[name].grips]
    return [name for name in _chosen(joints, spec.joint_names()) if name in names]


def policy_gain_problems(robot: Robot, servo: Servo) -> Iterator[str]:
    """Yield why the policy's gains in this servo would make joints chatter, as `review` would."""
    for (name, entry), joint in zip(robot.joints.items(), servo.joints, strict=True):
        if joint.member < 0 and entry.ranges.actuation != Actuation.POSITION:
            gains = joint.trained_kp, joint.trained_kd
            if problem := gain_problem(entry, gains, joint.host_pd, robot.servo_hz, "pd"):
                yield f"joints.{name}.{entry.units.with_keys(problem)}"
    yield from gain_problems(robot, servo)


def _chosen(joints: Patterns, names: list[str]) -> list[str]:
    if isinstance(joints, bytes) or not isinstance(joints, Iterable):
        raise Refused(
            f"tune: joints: {joints!r} should be a name, a pattern such as 'FL_*', or a list of them"
        )
    if not (patterns := [joints] if isinstance(joints, str) else list(joints)):
        raise Refused("tune: joints: is empty; name some, or leave it out for all")
    return [name for pattern in patterns for name in _matching(pattern, names)]


def _matching(pattern: object, names: list[str]) -> list[str]:
    text = str(pattern)
    if found := [text] if text in names else [name for name in names if fnmatchcase(name, text)]:
        return found
    raise Refused(f"tune: no joint of the policy matches '{text}'; {suggest(text, names)}")


def _checked(key: str, value: object, rate_hz: float) -> float:
    low, high = BOUNDS[key]
    if isinstance(value, bool) or not isinstance(value, Real):
        raise Refused(f"tune: {key}: {value!r} should be a number")
    if low <= (number := float(value)) <= high:
        return number
    if key != LOW_PASS:
        raise Refused(
            f"tune: {key}: {number:g} should be from {low:g} to {high:g}. It multiplies the policy file's "
            "value; to go further, save a tuned file and tune that"
        )
    alpha = 1 - math.exp(-math.tau * number / rate_hz) if number > high else math.nan
    hint = f". For a cut-off of {number:g} Hz, give {alpha:.2g}" if alpha >= low else ""
    raise Refused(
        f"tune: {key}: {number:g} should be from {low:g} to {high:g}. It is the share of each new action, so "
        f"{high:g} is no filter{hint}"
    )
