"""The outcome of an episode. It is plain data, which crosses processes and is saved in the journal."""

import math
from typing import NamedTuple

from pydantic.dataclasses import dataclass


class MeasureKind(NamedTuple):
    """What a measure means, and which score it counts for."""

    score: str | None  # None for a finding, which gives advice and fails nothing
    label: str
    unit: str


KINDS = {
    "step_response": MeasureKind("response", "time to follow a speed step", "s"),
    "speed_error": MeasureKind("tracking", "steady speed error", "m/s"),
    "turn_error": MeasureKind("tracking", "steady turning error", "rad/s"),
    "reach_time": MeasureKind("reaching", "time to reach the target", "s"),
    "reach_error": MeasureKind("reaching", "steady distance to the target", "m"),
    "reach_angle": MeasureKind("reaching", "steady angle to the target's orientation", "°"),
    "joint_error": MeasureKind("motion", "mean joint error", "rad"),
    "anchor_error": MeasureKind("motion", "mean anchor error", "°"),
    "roll": MeasureKind("posture", "largest roll", "°"),
    "pitch": MeasureKind("posture", "largest pitch", "°"),
    "rated_torque": MeasureKind("torque", "RMS torque as a share of the rating", "%"),
    "saturation": MeasureKind("torque", "time at the torque limit", "%"),
    "asymmetry": MeasureKind("gait", "left-right difference in stance time", "%"),
    "misplacement": MeasureKind("gait", "left-right difference in foot placement", "%"),
    "dragging": MeasureKind("gait", "foot dragging, as a share of its travel", "%"),
    "same_side": MeasureKind("gait", "time on the feet of one side", "%"),
    "jitter": MeasureKind(None, "high-frequency jitter", "%"),
    "stepping": MeasureKind(None, "stepping on the spot", "steps/s"),
}


@dataclass(frozen=True)
class Measure:
    """A measured value and its limit."""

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
        """A key to sort by. What was not measured ranks above all that passed, and below all that failed."""
        return (1.0, math.inf) if self.value is None else (self.value / max(self.limit, 1e-9), self.value)

    @property
    def figure(self) -> str:
        """The value as text, with its unit."""
        if self.value is None:
            return "not measured"
        return "never" if self.never else self._shown(self.value)

    @property
    def bound(self) -> str:
        """The limit as text, with its unit."""
        return self._shown(self.limit)

    def _shown(self, number: float) -> str:
        unit = KINDS[self.name].unit
        digits = float(f"{number * (100 if unit == '%' else 1):.3g}")
        return f"{round(digits, 4):g}{'' if unit in ('°', '%') else ' '}{unit}"


@dataclass(frozen=True)
class EpisodeCurves:
    """The data for the plots of a nominal episode."""

    curves: dict[str, list[float]]  # against time_s
    rated_torque: dict[str, float]  # by joint
    saturation: dict[str, float]
    stances: dict[str, list[tuple[float, float]]]  # by foot: from and to, while it walks straight


@dataclass(frozen=True)
class EpisodeOutcome:
    """Whether an episode failed, and what was measured in it."""

    name: str
    failure: str | None  # tilt, fell, missed, or the cause of a stop
    message: str
    time_s: float  # of the policy
    max_tilt_rad: float
    # The worst steady one: of the speed in m/s, of an arm's tip in m, or of a motion's joints in rad.
    error: float | None
    measures: tuple[Measure, ...] = ()
    trace: EpisodeCurves | None = None
    tracks: bool = True  # no steady error is above its threshold
