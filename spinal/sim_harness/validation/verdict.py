"""Turns all outcomes into scores, a success rate, sweeps, the delay margin and the verdict."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from spinal.robot.robot_file import Robot
from spinal.sim_harness.validation.episodes import DELAY, FINE_MS, NOMINAL, RANDOM, EpisodePlan
from spinal.sim_harness.validation.judging import worst_of_each
from spinal.sim_harness.validation.limits import LIMITED, fine_values
from spinal.sim_harness.validation.measured_dynamics import TrainingRange, longest_delay_ms, training_ranges
from spinal.sim_harness.validation.outcome import KINDS, EpisodeOutcome, Measure
from spinal.sim_harness.validation.scenario import TERRAIN

Outcomes = Mapping[str, EpisodeOutcome]
Z_95 = 1.959963984540054
ADVICE = {
    "jitter": "Motors will buzz and heat. In training, penalise the action rate and joint acceleration, and "
    "add delay and sensor noise. Check that kp, kd and the action scale are those of training. "
    "A low-pass filter helps only if the policy is trained with it.",
    "stepping": "In training, give a share of the robots a zero command, switch off the air-time and gait "
    "rewards there, and reward the default pose. If the policy has a gait clock, stop it at zero command.",
}


@dataclass(frozen=True)
class Score:
    """The worst measures of one aspect, such as tracking or gait."""

    passed: bool
    measures: tuple[Measure, ...]


@dataclass(frozen=True)
class SuccessRate:
    """The share of episodes that survived. `low` and `high` are the ends of Wilson's 95 % interval."""

    survived: int
    episodes: int
    rate: float
    low: float
    high: float


@dataclass(frozen=True)
class SweepPoint:
    """How the episodes went at one value of a variable."""

    value: float
    survived: int
    episodes: int
    max_tilt_rad: float
    error: float | None
    tracks: bool  # no episode's steady error is above its threshold


@dataclass(frozen=True)
class Sweep:
    """The points of one variable.

    The breaks are the nearest values, on either side of the nominal one, at which an episode failed.
    """

    points: tuple[SweepPoint, ...]
    breaks_below: float | None
    breaks_above: float | None

    @property
    def greatest(self) -> float:
        """The greatest value below the first break, or 0."""
        bound = math.inf if self.breaks_above is None else self.breaks_above
        return max((each.value for each in self.points if each.value < bound), default=0.0)


@dataclass(frozen=True)
class Failure:
    """An episode that failed."""

    episode: str
    cause: str
    message: str
    time_s: float
    reproduce: str  # a command


@dataclass(frozen=True)
class Validation:
    """The result of `validate`."""

    passed: bool
    problems: list[str]  # why it did not pass
    episodes: int
    scores: dict[str, Score]
    findings: tuple[Measure, ...]
    randomised: SuccessRate
    delay_margin_ms: float
    sweeps: dict[str, Sweep]
    failures: list[Failure]
    notes: list[str]
    report: str | None = None
    measured_delay_ms: float | None = None  # the longest in the robot file
    training_ranges: dict[str, TrainingRange] = field(default_factory=dict)
    greatest: dict[str, float] = field(default_factory=dict)  # slope, step and payload, by their sweep
    likeliest_cause: str | None = None  # of a failure
    advice: str | None = None
    next_command: str | None = None

    def as_json(self) -> dict[str, Any]:
        advised = [asdict(finding) | {"advice": ADVICE[finding.name]} for finding in self.findings]
        return asdict(self) | {"findings": advised}


def rate_of(survived: int, episodes: int) -> SuccessRate:
    spread = Z_95 * math.sqrt(survived * (episodes - survived) / episodes + Z_95**2 / 4)
    low, high = ((survived + Z_95**2 / 2 + sign * spread) / (episodes + Z_95**2) for sign in (-1, 1))
    return SuccessRate(survived, episodes, survived / episodes, max(0.0, low), min(1.0, high))


def fine_delays(plan: EpisodePlan, outcomes: Outcomes) -> list[int]:
    """Return the delays to try between the first coarse one that fails and the one before it."""
    coarse = plan.coarse_delays()
    for before, delay_ms in zip([0, *coarse], coarse, strict=False):
        if any(outcomes[name].failure for name in plan.names(DELAY, delay_ms)):
            return list(range(before + FINE_MS, delay_ms, FINE_MS))
    return []


def conclude(
    plan: EpisodePlan, outcomes: Outcomes, robot: Robot, reproduce: Callable[[str], str]
) -> Validation:
    """Return the result. `reproduce` gives the command line for an episode's name."""
    swept = {DELAY: sorted([*plan.coarse_delays(), *fine_delays(plan, outcomes)]), **plan.swept()}
    swept |= {name: sorted([*swept[name], *more]) for name, more in fine_values(plan, outcomes).items()}
    names = [*plan.names(NOMINAL), *plan.names(RANDOM)]
    names += [
        name for group, values in swept.items() for value in values for name in plan.names(group, value)
    ]
    nominal, drawn = ([outcomes[name] for name in plan.names(group)] for group in (NOMINAL, RANDOM))
    measures = worst_of_each(
        replace(measure, where=" in ".join(filter(None, [measure.where, outcome.name])))
        for outcome in nominal
        for measure in outcome.measures
    )
    sweeps = {variable: _sweep(plan, outcomes, variable, values) for variable, values in swept.items()}
    validation = Validation(
        passed=False,
        problems=[],
        episodes=len(names),
        scores=_scores(measures),
        findings=tuple(each for each in measures if KINDS[each.name].score is None and not each.passed),
        randomised=rate_of(sum(not outcome.failure for outcome in drawn), len(drawn)),
        delay_margin_ms=sweeps[DELAY].greatest,
        greatest={name: sweeps[name].greatest for name in LIMITED if name in sweeps},
        sweeps=sweeps,
        failures=[
            Failure(name, cause, outcomes[name].message, outcomes[name].time_s, reproduce(name))
            for name in names
            if (cause := outcomes[name].failure)
        ],
        notes=list(plan.task.notes),
        measured_delay_ms=longest_delay_ms(robot),
        training_ranges=training_ranges(robot),
    )
    problems = list(_problems(plan, validation, nominal))
    return replace(validation, passed=not problems, problems=problems)


def _scores(measures: Sequence[Measure]) -> dict[str, Score]:
    grouped: dict[str, list[Measure]] = {}
    for measure in measures:
        if score := KINDS[measure.name].score:
            grouped.setdefault(score, []).append(measure)
    return {name: Score(all(each.passed for each in own), tuple(own)) for name, own in grouped.items()}


def _sweep(plan: EpisodePlan, outcomes: Outcomes, variable: str, values: Sequence[float]) -> Sweep:
    points = []
    for value in values:
        runs = [outcomes[name] for name in plan.names(variable, value)]
        error = max((run.error for run in runs if run.error is not None), default=None)
        tilt_rad = max(run.max_tilt_rad for run in runs)
        survived, tracks = sum(not run.failure for run in runs), all(run.tracks for run in runs)
        points.append(SweepPoint(float(value), survived, len(runs), tilt_rad, error, tracks))
    broken, centre = [each.value for each in points if each.survived < each.episodes], _centre(plan, variable)
    return Sweep(
        tuple(points),
        max((value for value in broken if value < centre), default=None),
        min((value for value in broken if value >= centre), default=None),
    )


def _centre(plan: EpisodePlan, variable: str) -> float:
    """Return the value from which a sweep's breaks are looked for."""
    nominal: float | None = getattr(plan.scenario.nominal, variable)
    if variable in (DELAY, *LIMITED):
        return 0.0
    if nominal is not None:
        return nominal
    return 1.0 if variable == "ground_friction" else 0.0


def _problems(plan: EpisodePlan, validation: Validation, nominal: Sequence[EpisodeOutcome]) -> Iterable[str]:
    """Yield each reason why the validation does not pass."""
    limits, drawn = plan.scenario.thresholds, validation.randomised
    if failed := [outcome for outcome in nominal if outcome.failure]:
        first = f"{failed[0].name}: {failed[0].message}"
        yield f"{len(failed)} of {len(nominal)} nominal episodes failed; {first}"
    for name, score in validation.scores.items():
        for each in score.measures:
            if each.value is not None and not each.passed:
                figures = f"{each.figure}, limit {each.bound}"
                yield f"{name}: {KINDS[each.name].label}: {figures} ({each.where})"
    if drawn.rate < limits.success_rate:
        longest_ms, margin_ms = max(plan.scenario.randomised.delay_ms or [0]), validation.delay_margin_ms
        why = f"; they draw up to {longest_ms:g} ms of delay, and the margin is {margin_ms:g} ms"
        rates = f"{drawn.rate:.1%} of the randomised episodes succeeded, below {limits.success_rate:.1%}"
        yield rates + why if longest_ms > margin_ms else rates
    for name in TERRAIN:
        most, size = validation.greatest.get(name, math.inf), getattr(plan.scenario.nominal, name)
        if most < abs(size):
            yield f"the robot does not get across the terrain: {name} is {size:g}, and it manages {most:g}"
    if validation.delay_margin_ms < limits.delay_margin_ms:
        yield f"the delay margin is {validation.delay_margin_ms:g} ms, below {limits.delay_margin_ms:g} ms"
    if (measured_ms := validation.measured_delay_ms or 0.0) > validation.delay_margin_ms:
        found = validation.sweeps[DELAY].breaks_above is not None
        advice = "train with more delay, or shorten it" if found else "raise delay_search.up_to_ms"
        margin = f"the margin of {validation.delay_margin_ms:g} ms"
        yield f"the measured delay of {measured_ms:g} ms exceeds {margin}; {advice}"
