"""The scenario file: what validation tries, and what passes."""

import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator, model_validator

from spinal.common.files import read_yaml
from spinal.common.schema import Integer, Name, NonNegative, Number, Positive, Schema, validated
from spinal.policies.spec.command_entry import MAX_COMMAND
from spinal.policies.spec.observation_terms import Range
from spinal.sim_harness.plant.variation import Variation

FORMAT = 2
MAX_EPISODES = 100_000
MAX_DELAY_MS = 200
MAX_SWEPT = 100
STEADY_S = 1.0  # the least time over which a steady error is averaged


class Variable(NamedTuple):
    """A condition that validation varies."""

    label: str
    unit: str
    needs_floor: bool = False


VARIABLES = {
    "ground_friction": Variable("ground friction", "", needs_floor=True),
    "mass_scale": Variable("mass", "times the model's"),
    "motor_gain": Variable("motor gain", "times the command"),
    "joint_friction_nm": Variable("joint friction", "N·m"),
    "start_offset_rad": Variable("start pose offset", "rad"),
    "sensor_noise": Variable("sensor noise", "times the standard level"),
    "push_m_s": Variable("push", "m/s", needs_floor=True),
    "slope_deg": Variable("slope", "degrees", needs_floor=True),
    "step_m": Variable("step", "m", needs_floor=True),
    "rough_m": Variable("roughness", "m", needs_floor=True),
    "payload_kg": Variable("payload", "kg"),
    "delay_ms": Variable("delay", "ms"),
}
TERRAIN = ("slope_deg", "step_m", "rough_m")  # in their sweeps, the robot must walk across the obstacle


class Conditions(Variation):
    """The conditions of one episode."""

    start_offset_rad: Annotated[NonNegative, Field(le=1)] = 0.0
    push_m_s: Annotated[NonNegative, Field(le=10)] = 0.0  # the speed that a push would give the free robot
    delay_ms: Annotated[NonNegative, Field(le=MAX_DELAY_MS)] = 0.0


def _one_or_two(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("should be [low, high], or one number")
    return value if isinstance(value, list | tuple) else (value, value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


Span = Annotated[Range, BeforeValidator(_one_or_two)]
Values = Annotated[
    tuple[Number, ...],
    BeforeValidator(_listed),
    Field(max_length=MAX_SWEPT),
    AfterValidator(lambda values: tuple(sorted(set(values)))),
]
SmallCount = Annotated[Integer, Field(ge=0, le=100)]
Share = Annotated[Number, Field(ge=0, le=1)]


class Section(Schema):
    """A section of the scenario. It may be empty, and its values must be possible conditions."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_empty(cls, given: Any) -> Any:
        return {} if given is None else given

    @model_validator(mode="after")
    def _values_are_possible(self) -> Self:
        for name in VARIABLES.keys() & type(self).model_fields:
            for value in getattr(self, name) or ():
                try:
                    Conditions.model_validate({name: value})
                except ValidationError as error:
                    reason = error.errors()[0]["msg"].removeprefix("Input ")
                    raise ValueError(f"{name}: {value:g} {reason}") from None
        return self


class CommandRanges(Section):
    """The commands of episodes. A range that is left out is the policy's own."""

    vx: Span | None = None
    vy: Span | None = None
    yaw_rate: Span | None = None
    target_m: tuple[Span, Span, Span] | None = None
    rpy_rad: tuple[Span, Span, Span] | None = None
    numbers: Annotated[dict[Name, Span], Field(max_length=MAX_COMMAND)] | None = None
    stand_share: Share = 0.15
    hold_s: Span = (5.0, 8.0)
    per_episode: Annotated[Integer, Field(ge=1, le=20)] = 3

    @field_validator("hold_s")
    @classmethod
    def _bounded(cls, hold_s: tuple[float, float]) -> tuple[float, float]:
        if hold_s[1] > 60:
            raise ValueError("should be at most 60; for longer episodes raise per_episode")
        return hold_s


class Randomised(Section):
    """The ranges from which each randomised episode draws its conditions."""

    episodes: Annotated[Integer, Field(ge=1, le=MAX_EPISODES)] = 60
    ground_friction: Span | None = (0.4, 1.8)
    mass_scale: Span | None = (0.8, 1.2)
    motor_gain: Span | None = (0.9, 1.1)
    joint_friction_nm: Span | None = (0.05, 0.2)
    start_offset_rad: Span | None = (0.15, 0.15)
    sensor_noise: Span | None = (0.5, 1.5)
    push_m_s: Span | None = (0.0, 0.5)
    slope_deg: Span | None = None
    step_m: Span | None = None
    rough_m: Span | None = None
    payload_kg: Span | None = None
    delay_ms: Span | None = (10.0, 30.0)


class Sweeps(Section):
    """The values that are tried for one variable at a time."""

    episodes: SmallCount = 2  # at each value
    ground_friction: Values = (0.1, 0.2, 0.4, 1.0, 1.8, 3.0)
    mass_scale: Values = (0.5, 0.8, 1.2, 1.5, 2.0)
    motor_gain: Values = (0.5, 0.7, 0.9, 1.1, 1.5, 2.0)
    joint_friction_nm: Values = (0.05, 0.5, 1.0, 2.0)
    start_offset_rad: Values = (0.15, 0.3, 0.6)
    sensor_noise: Values = (1.0, 4.0, 16.0)
    push_m_s: Values = (0.5, 1.0, 1.5, 2.5)
    slope_deg: Values = (8.0, 16.0, 24.0, 32.0)
    step_m: Values = (0.04, 0.08, 0.16, 0.24)
    rough_m: Values = ()
    payload_kg: Values | None = None  # None: from a tenth of the robot's mass to all of it


class DelaySearch(Section):
    """How the delay margin is searched for."""

    episodes: Annotated[SmallCount, Field(ge=1)] = 3  # at each delay
    up_to_ms: Annotated[Integer, Field(ge=0, le=MAX_DELAY_MS)] = 100


class Thresholds(Section):
    """The limits within which a policy passes."""

    max_tilt_rad: Positive = 0.5
    step_response_s: Positive = 3.0
    speed_error_m_s: Positive = 0.1
    speed_error_share: Share = 0.15
    turn_error_rad_s: Positive = 0.15
    turn_error_share: Share = 0.2
    roll_deg: Positive = 10.0
    pitch_deg: Positive = 10.0
    rated_torque_share: Positive = 1.0
    saturated_share: Share = 1.0
    asymmetry: Share = 0.2
    misplacement: Positive = 0.15
    dragging_share: Share = 0.25
    same_side_share: Share = 0.2
    reach_error_m: Positive = 0.08
    reach_error_deg: Positive = 10.0
    joint_error_rad: Positive = 0.25
    anchor_error_deg: Positive = 25.0
    jitter_share: Positive = 0.1
    standing_steps_hz: Positive = 0.5
    success_rate: Share = 0.9
    delay_margin_ms: NonNegative = 0.0


class Scenario(Schema):
    """What a validation tries, and what passes."""

    format: Integer
    seed: Annotated[Integer, Field(ge=0, lt=2**63)] = 0
    commands: CommandRanges = CommandRanges()
    nominal_episodes: Annotated[SmallCount, Field(ge=1)] = 4
    nominal: Annotated[Conditions, BeforeValidator(lambda given: given or {})] = Conditions()
    randomised: Randomised = Randomised()
    sweeps: Sweeps = Sweeps()
    delay_search: DelaySearch = DelaySearch()
    thresholds: Thresholds = Thresholds()

    @field_validator("format")
    @classmethod
    def _readable(cls, version: int) -> int:
        if not 1 <= version <= FORMAT:
            raise ValueError(f"is {version}, but this Spinal reads formats 1 to {FORMAT}")
        return version

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.commands.hold_s[0] < (least_s := self.thresholds.step_response_s + STEADY_S):
            raise ValueError(
                f"commands.hold_s: leaves no time to measure a steady error; make it {least_s:g} or more, "
                "or lower thresholds.step_response_s"
            )
        if self.thresholds.delay_margin_ms > self.delay_search.up_to_ms:
            raise ValueError("thresholds.delay_margin_ms: is beyond the search; raise delay_search.up_to_ms")
        return self


def load_scenario(path: Path | str) -> Scenario:
    return validated(Scenario, read_yaml(Path(path)), path)


def scenario_text(scenario: Scenario) -> str:
    """Return the scenario as YAML with every key, and a comment on each section."""
    lines = ["# A scenario for `spinal validate`. Any key but `format` may be left out."]
    for name, content in scenario.model_dump(mode="json").items():
        lines += [f"\n# {_COMMENTS[name]}"] if name in _COMMENTS else []
        if isinstance(content, dict):
            lines += [f"{name}:", *(f"  {key}: {json.dumps(value)}" for key, value in content.items())]
        else:
            lines.append(f"{name}: {content}")
    return "\n".join(lines) + "\n"


_COMMENTS = {
    "commands": "A range is [low, high] or one number; null is the policy's own. target_m is for an arm, "
    "rpy_rad for its orientation, and numbers for a command's named numbers.",
    "nominal_episodes": "The scores come from these episodes. Sweeps start from the same conditions.",
    "randomised": "Each episode draws from every range; null keeps the nominal value.",
    "sweeps": "One variable at a time, with this many episodes at each value; [] skips a variable. "
    "A null payload_kg follows the robot's mass.",
    "delay_search": "The delay margin is the longest delay at which all of these episodes survive.",
    "thresholds": "An error may be as large as the larger of its two bounds. A share is from 0 to 1.",
}
