"""Turns the samples of an episode into its outcome."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from spinal.common.records import Floats
from spinal.sim_harness.validation.episodes import NOMINAL, EpisodePlan
from spinal.sim_harness.validation.measures.effort import Effort
from spinal.sim_harness.validation.measures.gait import Gait
from spinal.sim_harness.validation.measures.motion_errors import MotionErrors
from spinal.sim_harness.validation.measures.tracking import BaseMotion, reaching, tip_distance
from spinal.sim_harness.validation.outcome import KINDS, EpisodeCurves, EpisodeOutcome, Measure
from spinal.sim_harness.validation.rollout import Rollout

PLOTTED_POINTS = 400


def worst_of_each(measures: Iterable[Measure]) -> tuple[Measure, ...]:
    """Return the worst measure of each kind."""
    worst: dict[str, Measure] = {}
    for measure in measures:
        worst[measure.name] = max(worst.get(measure.name, measure), measure, key=lambda each: each.severity)
    return tuple(worst[name] for name in KINDS if name in worst)


def judge(rollout: Rollout, plan: EpisodePlan) -> EpisodeOutcome:
    """Return the outcome of an episode that has run. Only a nominal one gets measures and curves."""
    episode, samples = rollout.episode, rollout.samples
    task, limits = plan.task, plan.scenario.thresholds
    segments, motion = episode.segments, BaseMotion(samples)
    errors = MotionErrors(samples) if task.motion_s else None
    measures = [
        *(errors.measures(limits) if errors else ()),
        *(motion.tracking(segments, limits) if task.kind == "walk" else ()),
        *(reaching(samples, segments, task, limits) if task.kind == "reach" else ()),
    ]
    steady = [each for each in measures if each.name in ("speed_error", "reach_error", "joint_error")]
    outcome = EpisodeOutcome(
        episode.name,
        samples.failure,
        samples.message,
        time_s=round(samples.time_s[-1], 3) if samples.time_s else 0.0,
        max_tilt_rad=rollout.simulator.outcome().max_tilt_rad,
        error=max((each.value for each in steady if each.value is not None), default=None),
        tracks=all(each.value is None or each.passed for each in steady),
    )
    # An arm cannot fall, so only a miss shows that it no longer does its work.
    ends = worst_of_each(each for each in measures if each.name in ("reach_error", "reach_angle"))
    if not samples.failure and (miss := next((each for each in ends if not each.passed), None)):
        outcome = replace(outcome, failure="missed", message=f"ended {miss.figure} off {miss.where}")
    if episode.group != NOMINAL:
        return outcome

    effort = Effort(rollout)
    gait = Gait(samples, samples.feet) if samples.feet and samples.feet.links else None
    measures += effort.measures(limits)
    measures += motion.posture(limits) if plan.floating and not errors else ()
    measures += gait.measures(segments, limits) if gait else ()
    curves: dict[str, Floats] = {"time_s": motion.time_s}
    if task.kind == "reach":
        curves["distance_m"] = tip_distance(samples, segments, task)
    if errors:
        curves |= errors.curves()
    elif plan.floating and samples.time_s:
        curves |= dict(zip(("vx", "vy", "yaw_rate"), motion.smooth_velocity(motion.time_s).T, strict=True))
        curves |= {"roll_deg": motion.roll_deg, "pitch_deg": motion.pitch_deg}
    every = len(samples.time_s) // PLOTTED_POINTS + 1
    thinned = {name: np.round(curve[::every], 4).tolist() for name, curve in curves.items()}
    trace = EpisodeCurves(
        thinned, effort.rated_torque, effort.saturation, gait.stances(segments) if gait else {}
    )
    return replace(outcome, measures=worst_of_each(measures), trace=trace)
