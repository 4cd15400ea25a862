"""The policy spec: all that training assumed, as stored in a policy file and as written in YAML."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from spinal.common.joint_units import Units, units_of
from spinal.common.schema import Integer, Name, Number, Positive, Schema
from spinal.policies.spec.chunk_entry import CHUNK_ROW, ChunkEntry, as_chunk
from spinal.policies.spec.command import Command, resolve_command
from spinal.policies.spec.command_entry import MAX_COMMAND, CommandEntry
from spinal.policies.spec.joint_spec import JointValues, PolicyJointEntry, ResolvedJoint, resolve
from spinal.policies.spec.motion_entry import MotionEntry
from spinal.policies.spec.observation_terms import NO_HISTORY, History, Range, Term
from spinal.policies.spec.on_stale import OnStale
from spinal.policies.spec.outside_signals import OutsideSignals
from spinal.policies.spec.signals import (
    ANCHOR_POSITION,
    ESTIMATOR,
    IMU,
    MOTION,
    MOTION_JOINT_TERMS,
    OUTSIDE,
    SIGNALS,
    Signal,
    SignalLayout,
    provided_by,
)
from spinal.policies.spec.skill_entries import EndEntry, StartEntry
from spinal.policies.spec.spec_checks import check_consistent
from spinal.policies.spec.stream_entry import StreamEntry

__all__ = ["FORMAT", "PolicySpec", "ResolvedJoint", "StatePair"]

FORMAT = 2
MAX_JOINTS = 256
MAX_TERMS = 256
_FIXED_SIZES = {"orientation_matrix": 9, "orientation_quaternion": 4, "step_count": 1}
# Validated once, since the service resolves the command for each request.
_POSITION_COMMAND, _VELOCITY_COMMAND = CommandEntry(kind="position"), CommandEntry(kind="velocity")


def _bare(key: str) -> Callable[[Any], Any]:
    """Return a validator that reads a plain string as `{key: string}`."""
    return lambda value: {key: value} if isinstance(value, str) else value


class StatePair(Schema):
    """An input of an ONNX network that starts at zero, and the output that feeds it at the next step."""

    input: Name
    output: Name


class PolicySpec(Schema):
    """A policy's rate, joints, observation terms and command. `docs/reference/spec.md` describes each key."""

    format: Integer = FORMAT
    rate_hz: Annotated[Positive, Field(le=10_000)]
    joint_defaults: JointValues = JointValues()
    joints: Annotated[
        tuple[Annotated[PolicyJointEntry, BeforeValidator(_bare("name"))], ...], Field(max_length=MAX_JOINTS)
    ]
    observations: Annotated[
        tuple[Annotated[Term, BeforeValidator(_bare("term"))], ...], Field(max_length=MAX_TERMS)
    ]
    history: History = NO_HISTORY
    action_table: tuple[tuple[Number, ...], ...] = ()
    command: Annotated[CommandEntry, BeforeValidator(_bare("kind"))] | None = None  # None: by the terms
    command_ranges: Annotated[tuple[Range, ...], Field(max_length=MAX_COMMAND)] | None = None  # None: unknown
    clamp_command: bool = False
    max_command_change: Annotated[tuple[Positive, ...], Field(max_length=MAX_COMMAND)] | None = None  # a step
    signals: OutsideSignals = Field(default_factory=dict)
    feet: tuple[Name, ...] = ()
    tip: Name | None = None
    imu_yaw_joint: Name | None = None
    gravity_compensation: bool = False  # the servo adds the torque that carries the model's weight
    chunk: Annotated[ChunkEntry, BeforeValidator(as_chunk)] | None = None
    stream: StreamEntry | None = None  # the policy follows the targets that a program sends
    motion: MotionEntry | None = None  # the reference that a tracking policy follows
    start: StartEntry | None = None
    end: EndEntry | None = None  # None: it runs on, or with a motion goes back to the policy before it
    lies_down: bool = False  # the trunk may rest on the ground, which a simulator then counts as no fall
    recurrent: tuple[StatePair, ...] = ()
    output: Name | None = None
    whole_step: bool = False  # the network builds training's observation itself, from raw readings
    notes: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()  # hardware refuses the policy until a person removes each
    sources: dict[str, str] = Field(default_factory=dict)  # by key of the spec or of a joint

    def resolved_joints(self) -> list[ResolvedJoint]:
        """Return every joint in policy order, held ones included, with the defaults filled in."""
        defaults, units = self.joint_defaults, self.default_units()
        return [ResolvedJoint.model_validate(resolve(entry, defaults, units)) for entry in self.joints]

    def default_units(self) -> Units:
        """Return the units of `joint_defaults`. Unless its keys tell, they turn if any joint does."""
        return self.joint_defaults.stated_units or units_of(all(entry.slides for entry in self.joints))

    def joint_names(self) -> list[str]:
        return [entry.name for entry in self.joints]

    def driven_names(self) -> list[str]:
        """Return the joints that the network drives."""
        return [entry.name for entry in self.joints if (entry.mode or self.joint_defaults.mode) != "hold"]

    def output_places(self) -> dict[str, int]:
        """Return, for each driven joint, the index of its output of the network."""
        shared = {entry.name: entry.same_output_as for entry in self.joints}
        own = {name: place for place, name in enumerate(self.output_names())}
        return {name: own[shared[name] or name] for name in self.driven_names()}

    def output_names(self) -> list[str]:
        """Return the joints that have an output of their own, in the order of the outputs."""
        sharing = {entry.name for entry in self.joints if entry.same_output_as}
        return [name for name in self.driven_names() if name not in sharing]

    def resolved_command(self) -> Command:
        """Return the command that the spec states, or else the one that its terms imply."""
        entry = self.command or (_POSITION_COMMAND if self._aims_tip() else _VELOCITY_COMMAND)
        return resolve_command(entry, self.command_ranges, self.tip)

    def _aims_tip(self) -> bool:
        """Whether the terms show that the command is the tip's target."""
        return self.observes_tip_to_command() or (self._may_aim_tip() and not self._observes("command"))

    def observes_tip_to_command(self) -> bool:
        return any(term.term == "tip_to_target" and not term.target_m for term in self.observations)

    def _may_aim_tip(self) -> bool:
        """Whether this is an arm that reads its tip, so that a term may compare the tip with the command."""
        reads_tip = any("tip_position" in (term.term, *term.signals) for term in self.observations)
        return reads_tip and not self.observed_signals() & {IMU, *provided_by(ESTIMATOR)}

    def _observes(self, kind: str) -> bool:
        return any(term.term == kind for term in self.observations)

    def observed_signals(self) -> frozenset[str]:
        """Return the signals that the terms read, and `imu` if they read that."""
        read = frozenset(signal for term in self.observations for signal in term.needs())
        if self.motion is None:
            return read
        travel = {self.motion.odometry or "linear_velocity"} if ANCHOR_POSITION in read else set()
        return read.union(travel, {IMU}, provided_by(MOTION) - {ANCHOR_POSITION})

    def observes_anchor_position(self) -> bool:
        return ANCHOR_POSITION in self.observed_signals()

    def needed_signals(self) -> frozenset[str]:
        """Return the signals that are observed or fed, and those from which the command starts."""
        return self.observed_signals().union(self.resolved_command().start_signals, self.signals)

    def signal_table(self) -> dict[str, Signal]:
        """Return the built-in signals, and then the policy's own."""
        own = {name: entry for name, entry in self.signals.items() if name not in SIGNALS}
        return SIGNALS | {name: Signal(entry.components(), OUTSIDE) for name, entry in own.items()}

    def shape_of(self, name: str) -> tuple[int, ...]:
        """Return the shape in which an outside signal is fed."""
        return self.signals[name].shape or (len(SIGNALS[name].components_for(self)),)

    def stale_rules(self) -> dict[str, OnStale | None]:
        """Return the `on_stale` of each input that another program sends, by the input's name."""
        rules = {name: entry.on_stale for name, entry in self.signals.items()}
        return rules | ({"the stream": self.stream.on_stale} if self.stream else {})

    def duration_s(self) -> float | None:
        """Return how long the policy runs, or None if it has no end."""
        if self.end and self.end.after_s:
            return self.end.after_s
        if self.motion is None or (self.motion.frames == 1 and not self.end):  # one frame is a pose to keep
            return None
        return (self.motion.frames or 1) / self.rate_hz

    def signal_layout(self) -> SignalLayout:
        """Return the size of each signal that the policy holds."""
        needed = self.needed_signals()
        return {
            name: len(signal.components_for(self))
            for name, signal in self.signal_table().items()
            if signal.always_present or name in needed
        } | ({CHUNK_ROW: 1} if self.chunk else {})

    def unknowns(self) -> list[str]:
        """Return a line for each value that the spec lacks, and that should be settled before hardware."""
        fix = "add {} to the spec (`spinal check --write-spec`), and export again"
        lines = [
            f"unconfirmed: {doubt}. Once that is checked, remove this from the spec "
            "(`spinal check --write-spec`), and export the policy file again"
            for doubt in self.unconfirmed
        ]
        if self.command is None and self._may_aim_tip() and not self._aims_tip():
            kinds = fix.format("command: velocity or command: position")
            lines.append(f"command: the terms do not show whether it is a velocity or a position; {kinds}")
        if self.command_ranges is None and self._observes("command"):
            lines.append(f"command_ranges: are unknown; {fix.format('those of training')}")
        driven = [joint for joint in self.resolved_joints() if joint.mode != "hold"]
        unlimited = (joint.units.key("torque_limit_nm") for joint in driven if joint.torque_limit_nm is None)
        for key, count in Counter(unlimited).items():
            lines.append(f"{key}: is unknown for {count} joint(s); {fix.format('that of training')}")
        return lines

    def joints_of(self, term: Term) -> list[str]:
        return list(
            term.joints or (self.output_names() if term.term == "last_action" else self.driven_names())
        )

    def history_of(self, term: Term) -> History:
        return term.history or self.history

    def size_of(self, term: Term) -> int:
        """Return how many values a term adds to one frame."""
        return len(term.components) if term.components else self.full_size(term)

    def observation_size(self) -> int:
        return sum(self.size_of(term) * len(self.history_of(term).slots()) for term in self.observations)

    def itemized_size(self) -> str:
        """Return the observation's size with each term's share, for a message."""
        sizes = []
        for term in self.observations:
            frames = len(self.history_of(term).slots())
            sizes.append(f"{term.label} {self.size_of(term)}" + (f" x {frames}" if frames > 1 else ""))
        return f"{self.observation_size()} ({', '.join(sizes)})"

    def action_size(self) -> int:
        """Return the number of outputs: one per joint that has its own, or per row of the action table."""
        return len(self.action_table or self.output_names())

    def output_size(self) -> int:
        """Return how many values the network gives: one action, or one for each step of a chunk."""
        return self.action_size() * (self.chunk.steps if self.chunk else 1)

    def full_size(self, term: Term) -> int:
        """Return how many values a term has before `components` picks among them."""
        if term.term in MOTION_JOINT_TERMS:
            return len(self.joints_of(term))
        if term.term in SIGNALS:
            return len(SIGNALS[term.term].components_for(self))
        if term.term in self.signals:
            return math.prod(self.shape_of(term.term))
        if term.term.startswith("joint_") or term.term == "last_action":
            return len(self.joints_of(term)) * (2 if term.term == "joint_sin_cos" else 1)
        if term.term == "command":
            return self.resolved_command().size
        sizes = {"gait_clock": 2 * len(term.phases), **_FIXED_SIZES}
        return term.size or sizes.get(term.term, 3)

    @field_validator("format")
    @classmethod
    def _readable(cls, version: int) -> int:
        """Accept an older spec as one of format 2, which only adds keys."""
        if not 1 <= version <= FORMAT:
            raise ValueError(f"is {version}, but this Spinal reads formats 1 to {FORMAT}; upgrade Spinal")
        return FORMAT

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_consistent(self)
        return self
