"""Finds the likeliest cause of a failed validation, by comparing its episodes."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from spinal.robot.robot_file import Robot
from spinal.runtime.loop.faults import FAULTS
from spinal.sim_harness.validation.episodes import DELAY, NOMINAL, RANDOM, EpisodePlan
from spinal.sim_harness.validation.outcome import KINDS
from spinal.sim_harness.validation.scenario import TERRAIN, VARIABLES, Conditions
from spinal.sim_harness.validation.verdict import Outcomes, Sweep, Validation

_STOP_ADVICE = {cause.name.lower(): rule.advice for cause, rule in FAULTS.items()}
_MISMATCH = "Check that the model, the joints' order and the gains are those of training."
_LESS_DELAY = "Train with more delay, or shorten the robot's."


class FailureCause(NamedTuple):
    """A cause in words, what to do about it, and an episode that shows it."""

    words: str
    advice: str
    episode: str | None = None  # None: the next step is to measure the delay


def with_cause(
    validation: Validation,
    plan: EpisodePlan,
    outcomes: Outcomes,
    robot: Robot,
    reproduce: Callable[[str], str],
) -> Validation:
    """Add to a failed validation its likeliest cause, advice and the next command."""
    if validation.passed:
        return validation
    cause = next(_causes(validation, plan, outcomes))
    measure = shlex.join(["spinal", "calibrate", "identify", str(robot.path)])
    command = reproduce(cause.episode) if cause.episode else measure
    return replace(validation, likeliest_cause=cause.words, advice=cause.advice, next_command=command)


def _causes(validation: Validation, plan: EpisodePlan, outcomes: Outcomes) -> Iterator[FailureCause]:
    """Yield causes, first those that would explain the others."""
    nominal, limits, margin_ms = plan.scenario.nominal, plan.scenario.thresholds, validation.delay_margin_ms
    measured_ms, too_late_ms = validation.measured_delay_ms, validation.sweeps[DELAY].breaks_above
    too_late = _first_failure(plan, outcomes, DELAY, too_late_ms) if too_late_ms else None
    if too_late and (delay_ms := max(nominal.delay_ms, measured_ms or 0.0)) > margin_ms:
        kind = "measured" if delay_ms == measured_ms else "nominal"
        words = f"the {kind} delay of {delay_ms:g} ms exceeds the margin of {margin_ms:g} ms"
        if measured_ms is None:
            yield FailureCause(words, f"{_LESS_DELAY} First measure the delay that the robot has.")
        yield FailureCause(words, _LESS_DELAY, too_late)
    yield from _of_nominal(validation, plan, outcomes)
    if validation.randomised.rate < limits.success_rate:
        yield _of_randomised(validation, plan, outcomes)
    for name in TERRAIN:
        if name in validation.greatest and validation.greatest[name] < (size := abs(getattr(nominal, name))):
            yield FailureCause(
                f"a {VARIABLES[name].label} of {_amount(name, size)} is more than the robot gets across",
                "Train on such terrain.",
                _first_failure(plan, outcomes, name, validation.sweeps[name].breaks_above),
            )
    if too_late and margin_ms < limits.delay_margin_ms:
        words = (
            f"the delay margin is {margin_ms:g} ms, and the scenario asks for {limits.delay_margin_ms:g} ms"
        )
        yield FailureCause(words, "Train with more delay.", too_late)
    measures = [each for score in validation.scores.values() for each in score.measures]
    if failed := [each for each in measures if each.value is not None and not each.passed]:
        worst = max(failed, key=lambda each: each.severity)
        yield FailureCause(
            f"the {KINDS[worst.name].score} score fails",
            "Train for it, or change its threshold in the scenario if the figure is good enough.",
            worst.where.rpartition(" ")[2],
        )
    if too_late_ms is None:
        advice = "Raise delay_search.up_to_ms in the scenario."
        yield FailureCause(f"the search for the delay margin ends at {margin_ms:g} ms", advice, "nominal-0")
    yield FailureCause("it fails without any delay", _MISMATCH, _first_failure(plan, outcomes, DELAY, 0))


def _of_nominal(validation: Validation, plan: EpisodePlan, outcomes: Outcomes) -> Iterator[FailureCause]:
    """Explain a failed nominal episode. A sweep repeats it with one condition changed."""
    if not (episode := _first_failure(plan, outcomes, NOMINAL)):
        return
    index = plan.names(NOMINAL).index(episode)
    for name, sweep in validation.sweeps.items():
        value, label = getattr(plan.scenario.nominal, name), VARIABLES[name].label
        survived = [each.value for each in sweep.points if index < each.survived == each.episodes]
        is_unusual = value != getattr(Conditions(), name)
        if is_unusual and survived and not min(survived) <= abs(value) <= max(survived):
            nearest = min(survived, key=lambda each: abs(each - abs(value)))
            yield FailureCause(
                f"the nominal {label} is {_amount(name, value)}, and the nearest at which the policy "
                f"holds is {_amount(name, nearest)}",
                f"Train with this {label}, or correct nominal.{name} in the scenario.",
                episode,
            )
    advice = _STOP_ADVICE.get(outcomes[episode].failure or "", _MISMATCH)
    yield FailureCause("the policy fails on this model even under nominal conditions", advice, episode)


def _of_randomised(validation: Validation, plan: EpisodePlan, outcomes: Outcomes) -> FailureCause:
    """Name the condition that lies outside what its sweep survived in most of the failed episodes."""
    failed = {name: plan.episode(name).conditions for name in plan.names(RANDOM) if outcomes[name].failure}
    beyond = {
        variable: [name for name, drawn in failed.items() if _is_beyond(sweep, getattr(drawn, variable))]
        for variable, sweep in validation.sweeps.items()
        if getattr(plan.scenario.randomised, variable)
    }
    variable = max(beyond, key=lambda each: len(beyond[each]), default=None)
    if variable is None or 2 * len(beyond[variable]) < len(failed):
        words = "randomised episodes fail, and no one condition explains most of them"
        return FailureCause(words, "Train with wider ranges of all conditions together.", next(iter(failed)))
    label = VARIABLES[variable].label
    return FailureCause(
        f"in {len(beyond[variable])} of the {len(failed)} failed randomised episodes, the {label} is outside "
        "the range in which the policy holds",
        f"Train with a wider range of it, or narrow randomised.{variable} to what the robot will meet.",
        beyond[variable][0],
    )


def _is_beyond(sweep: Sweep, value: float) -> bool:
    """Return whether a value lies past the last one that survived, on a side where the sweep breaks."""
    low, high = sweep.breaks_below, sweep.breaks_above
    held = [
        each.value
        for each in sweep.points
        if (low is None or each.value > low) and (high is None or each.value < high)
    ]
    if not held:
        return (low is not None and value <= low) or (high is not None and value >= high)
    return (low is not None and value < min(held)) or (high is not None and value > max(held))


def _first_failure(
    plan: EpisodePlan, outcomes: Outcomes, group: str, value: float | None = None
) -> str | None:
    return next((name for name in plan.names(group, value) if outcomes[name].failure), None)


def _amount(variable: str, value: float) -> str:
    return f"{value:g} {VARIABLES[variable].unit}".rstrip()
