"""Results in words, for the terminal and the report alike."""

from spinal.sim_harness.validation.episodes import DELAY, EpisodePlan
from spinal.sim_harness.validation.limits import LIMITED
from spinal.sim_harness.validation.outcome import KINDS, Measure
from spinal.sim_harness.validation.scenario import VARIABLES
from spinal.sim_harness.validation.verdict import Failure, SuccessRate, Sweep, Validation


def headline(validation: Validation) -> str:
    return f"{'Passed' if validation.passed else 'Failed'} ({validation.episodes} episodes run)"


def cause(validation: Validation) -> str:
    return f"Likeliest cause: {validation.likeliest_cause}"


def rate(drawn: SuccessRate) -> str:
    """Word a success rate, with its interval."""
    interval = f"95% interval {drawn.low:.1%} to {drawn.high:.1%}"
    return f"{drawn.survived} of {drawn.episodes} episodes succeeded: {drawn.rate:.1%} ({interval})"


def margin(validation: Validation) -> str:
    """Word the delay margin."""
    first_failure = validation.sweeps[DELAY].breaks_above
    if first_failure == 0:
        return "none"
    return f"{validation.delay_margin_ms:g} ms{'' if first_failure else ' or more'}"


def measured_delay(validation: Validation, delay_ms: float) -> str:
    """Say how the measured delay compares with the margin."""
    spare_ms = validation.delay_margin_ms - delay_ms
    return f"{delay_ms:g} ms, {abs(spare_ms):.3g} ms {'within' if spare_ms >= 0 else 'beyond'} the margin"


def span(low: float, high: float) -> str:
    return f"{low:g} to {high:g}"


def breaks(variable: str, sweep: Sweep) -> str:
    """Say at which values of a sweep episodes begin to fail."""
    unit = f" {VARIABLES[variable].unit}".rstrip()
    if variable in LIMITED and sweep.greatest:
        beyond = "or more" if sweep.breaks_above is None else f"and breaks at {sweep.breaks_above:g}"
        return f"holds at {sweep.greatest:g}{unit} {beyond}"
    if not any(point.survived == point.episodes for point in sweep.points):
        return "breaks at every value"
    ends = [f"{end:g}" for end in (sweep.breaks_below, sweep.breaks_above) if end is not None]
    astray = [
        f"{each.value:g}" for each in sweep.points if each.survived == each.episodes and not each.tracks
    ]
    tracking = f"; tracks badly at {', '.join(astray)}" if astray else ""
    if ends:
        return f"breaks at {' and at '.join(ends)}{unit}{tracking}"
    return f"holds from {sweep.points[0].value:g} to {sweep.points[-1].value:g}{unit}{tracking}"


def finding(measure: Measure) -> str:
    share = " of the torque limit" if measure.name == "jitter" else ""
    return f"{KINDS[measure.name].label.capitalize()}: {measure.figure}{share} ({measure.where})"


def conditions(plan: EpisodePlan, episode: str) -> str:
    """List an episode's conditions."""
    values = plan.episode(episode).conditions.model_dump()
    given = [name for name in plan.variables() if values[name] or name not in LIMITED]
    stated = [f"{name}={values[name]:g}" for name in given if values[name] is not None]
    return f"Conditions: {', '.join(stated)}."


def failure(failed: Failure) -> str:
    return f"{failed.episode}, after {failed.time_s:.1f} s: {failed.message}"
