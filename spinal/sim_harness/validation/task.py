"""What a robot is asked to do, and the commands that ask it."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spinal.common.errors import Refused
from spinal.common.rotations import Triple
from spinal.policies.command import LARGEST_COMMAND
from spinal.policies.io import allocate_io
from spinal.policies.spec import PolicySpec
from spinal.runtime.assembly import standing_angle
from spinal.runtime.model import TipLocator
from spinal.runtime.robot_file import Robot
from spinal.sim_harness.validation.scenario import Commands

Span = tuple[float, float]
STAND: Triple = (0.0, 0.0, 0.0)
UNKNOWN_RANGES = ((-0.5, 1.0), (-0.3, 0.3), (-0.5, 0.5))
UNKNOWN_REACH_RAD = 0.5
POSED_TARGETS = 256
_AXES = ("vx", "vy", "yaw_rate")


@dataclass(frozen=True)
class Task:
    kind: Literal["walk", "reach", "hold"]  # follow a velocity, bring a tip to a target, or neither
    ranges: tuple[Span, ...] = ((0.0, 0.0),) * 3
    stand_share: float = 0.0
    posed_targets: tuple[Triple, ...] = ()  # take the place of the ranges
    fixed_target: Triple | None = None  # of a policy that takes no command
    axes: tuple[int, ...] = (0, 1, 2)  # of the way to the target, those that the policy observes
    notes: tuple[str, ...] = ()

    def draw(self, chance: random.Random) -> Triple:
        if self.posed_targets:
            return self.posed_targets[int(chance.random() * len(self.posed_targets))]
        if chance.random() < self.stand_share:
            return STAND
        x, y, z = (min(max(round(chance.uniform(*span), 3), span[0]), span[1]) for span in self.ranges)
        return x, y, z

    def tour(self) -> list[Triple]:
        """Each end of each range, with the other axes as near to zero as they go, and a stand."""
        if self.kind != "walk":
            return []
        idle = [min(max(0.0, low), high) for low, high in self.ranges]
        stops = []
        for axis, end in ((0, 1), (2, 1), (0, 0), (1, 1), (2, 0), (1, 0)):
            x, y, z = (self.ranges[axis][end] if each == axis else idle[each] for each in range(3))
            stops.append((x, y, z))
        moves = [stop for stop in dict.fromkeys(stops) if stop != STAND]
        return moves[:1] + [STAND] * (self.stand_share > 0) + moves[1:]


def task_of(robot: Robot, spec: PolicySpec, commands: Commands, source: object) -> Task:
    """`source` names the scenario in a refusal."""
    kinds = {term.term for term in spec.observations}
    reaching = [term for term in spec.observations if term.term == "tip_to_target" and robot.fixed_base]
    asked = {f"commands.{axis}": getattr(commands, axis) for axis in _AXES}
    if reaching:
        _refuse_unused(asked, "an arm follows a target; use commands.target_m", source)
        axes = sorted({axis for term in reaching for axis in term.components or range(3)})
        return replace(_reach(robot, spec, commands, reaching[0].target_m, source), axes=tuple(axes))
    _refuse_unused({"commands.target_m": commands.target_m}, "this is no arm with a target", source)
    # A user's term may read the command, and only a stated range tells that it does.
    if not ("command" in kinds or ("user" in kinds and (spec.command_ranges or any(asked.values())))):
        _refuse_unused(asked, "the policy observes no command", source)
        return Task("hold")
    known = spec.command_ranges
    ranges = tuple(
        _narrowed(f"{source}: {field}", span, known[axis] if known else None)
        or (known or UNKNOWN_RANGES)[axis]
        for axis, (field, span) in enumerate(asked.items())
    )
    assumed = [
        f"{name} {low:g} to {high:g}"
        for name, span, (low, high) in zip(_AXES, asked.values(), ranges, strict=True)
        if not (known or span)
    ]
    note = f"The policy states no command ranges. Assumed: {', '.join(assumed)}. A scenario can set them."
    kind: Literal["walk", "hold"] = "hold" if robot.fixed_base else "walk"
    return Task(kind, ranges, commands.stand_share, notes=(note,) if assumed else ())


def _reach(robot: Robot, spec: PolicySpec, commands: Commands, fixed: Triple | None, source: object) -> Task:
    if fixed:
        _refuse_unused({"commands.target_m": commands.target_m}, "the policy's target is fixed", source)
        return Task("reach", fixed_target=fixed)
    known = spec.command_ranges
    for axis, span in enumerate(commands.target_m or ()):
        _narrowed(f"{source}: commands.target_m.{axis}", span, known[axis] if known else None)
    if ranges := commands.target_m or known:
        return Task("reach", ranges)
    note = (
        "The policy states no range of targets. Assumed: where the tip is with each joint within "
        f"{UNKNOWN_REACH_RAD:g} rad of its default. A scenario can set commands.target_m."
    )
    return Task("reach", posed_targets=_posed_targets(robot, spec), notes=(note,))


def _posed_targets(robot: Robot, spec: PolicySpec) -> tuple[Triple, ...]:
    joints, io, chance = spec.resolved_joints(), allocate_io(spec), random.Random(0)
    held = {name: standing_angle(entry, None) or 0.0 for name, entry in robot.joints.items()}
    locate, targets = TipLocator(robot, spec.joint_names(), spec.tip or "", held), []
    for _ in range(POSED_TARGETS):
        for index, joint in enumerate(joints):
            offset = chance.uniform(-UNKNOWN_REACH_RAD, UNKNOWN_REACH_RAD) * (joint.mode != "hold")
            span = robot.joints[joint.name].range_rad or (-np.inf, np.inf)
            io.joint_position[index] = np.clip(joint.default_rad + offset, *span)
        locate(io)
        x, y, z = io.tip_position.round(3).tolist()
        targets.append((x, y, z))
    return tuple(targets)


def _refuse_unused(asked: Mapping[str, object], reason: str, source: object) -> None:
    for field, span in asked.items():
        if span:
            raise Refused(f"{source}: {field}: does not apply, as {reason}; remove it")


def _narrowed(where: str, span: Span | None, trained: Span | None) -> Span | None:
    low, high = trained or (-LARGEST_COMMAND, LARGEST_COMMAND)
    if span and span != (0.0, 0.0) and not low <= span[0] <= span[1] <= high:
        raise Refused(f"{where}: {list(span)} leaves the policy's range; stay within {low:g} to {high:g}")
    return span
