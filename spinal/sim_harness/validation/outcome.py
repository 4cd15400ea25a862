"""What an episode leaves behind. It is plain data, which crosses processes and survives in the journal."""

import math
from typing import NamedTuple

from pydantic.dataclasses import dataclass


class Kind(NamedTuple):
    score: str | None  # None for a finding, which gives advice and fails nothing
    label: str
    unit: str


KINDS = {
    "step_response": Kind("response", "time to follow a speed step", "s"),
    "speed_error": Kind("tracking", "steady speed error", "m/s"),
    "turn_error": Kind("tracking", "steady turning error", "rad/s"),
    "reach_time": Kind("reaching", "time to reach the target", "s"),
    "reach_error": Kind("reaching", "steady distance to the target", "m"),
    "reach_angle": Kind("reaching", "steady angle to the target's orientation", "°"),
    "roll": Kind("posture", "largest roll", "°"),
    "pitch": Kind("posture", "largest pitch", "°"),
    "rated_torque": Kind("torque", "RMS torque over the rating", "%"),
    "saturation": Kind("torque", "time at the torque limit", "%"),
    "asymmetry": Kind("gait", "left-right difference in stance time", "%"),
    "misplacement": Kind("gait", "left-right difference in foot placement", "%"),
    "dragging": Kind("gait", "a foot's travel made on the floor", "%"),
    "same_side": Kind("gait", "time on the feet of one side", "%"),
    "jitter": Kind(None, "high-frequency jitter", "%"),
    "stepping": Kind(None, "stepping on the spot", "steps/s"),
}


@dataclass(frozen=True)
class Measure:
    name: str  # of its kind
    value: float | None  # None: the episode ended too soon
    limit: float
    where: str = ""
    never: bool = False  # the value is only how long it was waited for

    @property
    def passed(self) -> bool:
        return self.value is not None and self.value <= self.limit

    @property
    def severity(self) -> tuple[float, float]:
        """What could not be measured ranks above all that passed, and below all that failed."""
        return (1.0, math.inf) if self.value is None else (self.value / max(self.limit, 1e-9), self.value)

    @property
    def figure(self) -> str:
        return "not measured" if self.value is None else "never" if self.never else self._shown(self.value)

    @property
    def bound(self) -> str:
        return self._shown(self.limit)

    def _shown(self, number: float) -> str:
        unit = KINDS[self.name].unit
        digits = float(f"{number * (100 if unit == '%' else 1):.3g}")
        return f"{round(digits, 4):g}{'' if unit in ('°', '%') else ' '}{unit}"


@dataclass(frozen=True)
class Trace:
    """Of a nominal episode, for its plots."""

    curves: dict[str, list[float]]  # against time_s
    rated_torque: dict[str, float]  # by joint
    saturation: dict[str, float]
    stances: dict[str, list[tuple[float, float]]]  # by foot: from and to, while it walks straight


@dataclass(frozen=True)
class Outcome:
    name: str
    failure: str | None  # tilt, fell, missed, or the cause of a stop
    message: str
    time_s: float  # of the policy
    max_tilt_rad: float
    error: float | None  # the worst steady one: of the speed in m/s, or of an arm's tip in m
    measures: tuple[Measure, ...] = ()
    trace: Trace | None = None
