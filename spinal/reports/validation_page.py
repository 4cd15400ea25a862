"""Builds the HTML report of a validation."""

from collections.abc import Iterator, Sequence

import numpy as np

from spinal.common.records import Floats
from spinal.reports import html
from spinal.reports.html import Band, Block, Limit, Marked, Series
from spinal.sim_harness.validation import result_text
from spinal.sim_harness.validation.episodes import DELAY, NOMINAL, RANDOM, EpisodePlan
from spinal.sim_harness.validation.measured_dynamics import BY_FILE_KEY
from spinal.sim_harness.validation.outcome import KINDS, EpisodeCurves, EpisodeOutcome
from spinal.sim_harness.validation.scenario import TERRAIN, VARIABLES, scenario_text
from spinal.sim_harness.validation.verdict import ADVICE, Outcomes, Sweep, Validation

MAX_PLOTTED = 2000  # randomised episodes
MAX_LISTED = 1000  # failures
OPEN_EPISODES = 1
NOT_MEASURED = Marked("not measured", "warn")


def report_page(title: str, plan: EpisodePlan, outcomes: Outcomes, validation: Validation) -> str:
    nominal = [outcomes[name] for name in plan.names(NOMINAL)]
    return html.page(
        title,
        _verdict(validation),
        html.figures(_tiles(plan, validation, nominal)),
        *map(html.note, validation.notes),
        html.section("Scores", *_scores(validation, nominal)),
        html.section("Delay margin", *_delay(plan, validation)),
        html.section("Next training", *_training(validation)) if validation.training_ranges else None,
        html.section("Randomised", *_randomised(plan, outcomes, validation)),
        html.section("Sweeps", *_sweeps(plan, validation)) if plan.swept() else None,
        html.section("Nominal episodes", *_nominal(plan, nominal)),
        html.section("Failed episodes", *_failures(plan, validation)) if validation.failures else None,
        html.section("Scenario", html.folded("As it ran", html.code(scenario_text(plan.scenario)))),
    )


def _verdict(validation: Validation) -> Block:
    if validation.passed:
        return html.verdict("pass", result_text.headline(validation))
    return html.verdict(
        "fail",
        f"Failed. {result_text.cause(validation)}",
        f"{validation.advice} The next command is:",
        html.code(validation.next_command or ""),
        f"All that failed, in {validation.episodes} episodes:",
        *(html.note(f"{problem[0].upper()}{problem[1:]}.") for problem in validation.problems),
    )


def _tiles(
    plan: EpisodePlan, validation: Validation, nominal: Sequence[EpisodeOutcome]
) -> dict[str, str | Marked]:
    """Return the main figures. Each reason for a failure makes one of them red."""
    scenario, margin_ms, rate = plan.scenario, validation.delay_margin_ms, validation.randomised.rate
    survived = sum(not each.failure for each in nominal)
    tiles: dict[str, str | Marked] = {
        "nominal success": _marked(survived == len(nominal), f"{survived} of {len(nominal)}")
    }
    for name, score in validation.scores.items():
        is_judged = score.passed or any(each.value is not None and not each.passed for each in score.measures)
        tiles[name] = _marked(score.passed) if is_judged else NOT_MEASURED
    tiles["randomised success"] = _marked(rate >= scenario.thresholds.success_rate, f"{rate:.1%}")
    for name in TERRAIN:
        if name in validation.greatest and (size := abs(getattr(scenario.nominal, name))):
            most = validation.greatest[name]
            tiles[_label(name)] = _marked(most >= size, f"{most:g} of {size:g}")
    needed_ms = [scenario.thresholds.delay_margin_ms, validation.measured_delay_ms or 0.0]
    if not validation.passed and validation.sweeps[DELAY].breaks_above is not None:
        needed_ms.append(scenario.nominal.delay_ms)
    tiles["delay margin"] = Marked(
        result_text.margin(validation), "fail" if margin_ms < max(needed_ms) else None
    )
    if (delay_ms := validation.measured_delay_ms) is not None:
        tiles["measured delay"] = _marked(delay_ms <= margin_ms, f"{delay_ms:g} ms")
    return tiles


def _marked(passed: bool, words: str | None = None) -> Marked:
    return Marked(words or ("pass" if passed else "fail"), "pass" if passed else "fail")


def _label(variable: str) -> str:
    label, unit, _ = VARIABLES[variable]
    return f"{label} ({unit})" if unit else label


def _scores(validation: Validation, nominal: Sequence[EpisodeOutcome]) -> Iterator[Block]:
    yield html.note(f"The worst case of {len(nominal)} episode(s) under nominal conditions.")
    rows = [
        (
            name,
            KINDS[each.name].label,
            NOT_MEASURED if each.value is None else _marked(each.passed, each.figure),
            each.bound,
            each.where,
        )
        for name, score in validation.scores.items()
        for each in score.measures
    ]
    yield html.table(("Score", "Measure", "Worst", "Limit", "Where"), rows)
    for finding in validation.findings:
        yield html.verdict("warn", result_text.finding(finding), ADVICE[finding.name])


def _delay(plan: EpisodePlan, validation: Validation) -> Iterator[Block]:
    breaks = result_text.breaks(DELAY, validation.sweeps[DELAY])
    yield html.text(f"Margin: {result_text.margin(validation)}. The policy {breaks}.")
    yield html.note(
        "This delay is added to every command on its way to the drives. "
        "So it also delays the torque limit, and any PD control that runs on the computer."
    )
    marks = []
    if (delay_ms := validation.measured_delay_ms) is not None:
        yield html.text(f"The robot's measured delay is {result_text.measured_delay(validation, delay_ms)}.")
        marks.append(Limit(delay_ms, "measured", "x", "plain"))
    if (nominal_ms := plan.scenario.nominal.delay_ms) and nominal_ms != delay_ms:
        marks.append(Limit(nominal_ms, "nominal", "x", "plain"))
    yield html.grid(*_sweep_plots(plan, DELAY, validation.sweeps[DELAY], *marks))


def _training(validation: Validation) -> Iterator[Block]:
    ranges = validation.training_ranges
    yield html.note("Ranges to randomise in: each measurement, widened by its uncertainty and for drift.")
    header = ["Joint", *(BY_FILE_KEY[key].heading for key in ranges)]
    yield html.table(header, [["All", *(result_text.span(each.low, each.high) for each in ranges.values())]])
    rows = [
        [
            name,
            *(
                result_text.span(*each.joints[name]) if name in each.joints else ""
                for each in ranges.values()
            ),
        ]
        for name in dict.fromkeys(name for each in ranges.values() for name in each.joints)
    ]
    yield html.folded("By joint", html.table(header, rows))


def _sweeps(plan: EpisodePlan, validation: Validation) -> Iterator[Block]:
    yield html.note("Each sweep changes one variable. The randomised range is shaded.")
    sweeps = {variable: validation.sweeps[variable] for variable in plan.swept()}
    rows = [
        (VARIABLES[variable].label, result_text.breaks(variable, each)) for variable, each in sweeps.items()
    ]
    yield html.table(("Variable", "Result"), rows)
    yield html.grid(
        *(block for variable, each in sweeps.items() for block in _sweep_plots(plan, variable, each))
    )


def _sweep_plots(plan: EpisodePlan, variable: str, sweep: Sweep, *marks: Limit) -> Iterator[Block]:
    values, limits = np.array([point.value for point in sweep.points]), plan.scenario.thresholds
    failed = np.array([point.survived < point.episodes for point in sweep.points])
    span = getattr(plan.scenario.randomised, variable)
    views: list[tuple[str, str, str, float | None]] = []
    if plan.floating:
        views.append(("largest tilt", "rad", "max_tilt_rad", limits.max_tilt_rad))
    if plan.task.kind == "walk":
        views.append(("steady speed error", "m/s", "error", None))
    elif plan.task.motion_s:
        views.append(("mean joint error", "rad", "error", limits.joint_error_rad))
    elif plan.task.kind == "reach":
        views.append(("distance to the target", "m", "error", limits.reach_error_m))
    for name, unit, field, limit in views or [("episodes that survived", "", "survived", None)]:
        heights = np.array([getattr(point, field) for point in sweep.points], float)
        margin, top = (values[-1] - values[0]) / 25 or 1.0, _top(heights, limit)
        yield html.plot(
            f"{VARIABLES[variable].label.capitalize()}: {name}",
            [
                Series("worst episode", values, heights, "line+points"),
                *_failed(values[failed], heights[failed], top),
            ],
            _label(variable),
            unit,
            limits=[Limit(limit, "limit"), *marks] if limit else marks,
            bands=[Band(*span)] if span and span[0] < span[1] else [],
            x_range=(values[0] - margin, values[-1] + margin),
            y_range=(0, 1.1 * top),
            height_px=220,
        )


def _top(heights: Floats, limit: float | None = None) -> float:
    """Return a height just above all points and the limit."""
    return 1.1 * max(float(np.nan_to_num(heights).max()), limit or 0.01)


def _failed(values: Floats, heights: Floats, top: float) -> list[Series]:
    """Return the points of failed episodes. One that ended before it had a figure is drawn at `top`."""
    early = np.isnan(heights)
    return [
        Series("failed", values[~early], heights[~early], "points", "fail"),
        Series("failed too soon to measure", values[early], np.full(early.sum(), top), "points", "warn"),
    ]


def _randomised(plan: EpisodePlan, outcomes: Outcomes, validation: Validation) -> Iterator[Block]:
    yield html.text(f"{result_text.rate(validation.randomised)}.")
    if not plan.floating and plan.task.kind != "reach":  # it has neither a tilt nor a target to plot
        return
    runs = [outcomes[name] for name in plan.names(RANDOM)[:MAX_PLOTTED]]
    drawn = [plan.episode(run.name).conditions for run in runs]
    failed = np.array([bool(run.failure) for run in runs])
    heights = np.array([run.max_tilt_rad if plan.floating else run.error for run in runs], float)
    plots = []
    for variable in plan.variables():
        if (span := getattr(plan.scenario.randomised, variable)) and span[0] < span[1]:
            values = np.array([getattr(conditions, variable) for conditions in drawn])
            series = [
                Series("succeeded", values[~failed], heights[~failed], "points", "pass"),
                *_failed(values[failed], heights[failed], _top(heights)),
            ]
            y_label = "largest tilt (rad)" if plan.floating else "distance (m)"
            title = VARIABLES[variable].label.capitalize()
            plots.append(html.plot(title, series, _label(variable), y_label, height_px=220))
    yield html.note("Each dot is an episode. If failures gather at one end of a plot, suspect its variable.")
    yield html.grid(*plots)


def _nominal(plan: EpisodePlan, nominal: Sequence[EpisodeOutcome]) -> Iterator[Block]:
    traced = [(outcome, outcome.trace) for outcome in nominal if outcome.trace]
    for number, (outcome, trace) in enumerate(traced):
        plots = html.grid(*_episode_plots(plan, outcome.name, trace))
        ending = f"{outcome.message} after {outcome.time_s:.1f} s" if outcome.failure else "survived"
        summary = f"{outcome.name}: {ending}"
        if number < OPEN_EPISODES:
            yield from (html.text(summary), plots)
        else:
            yield html.folded(summary, plots)
    traces, limit = [trace for _, trace in traced], plan.scenario.thresholds.rated_torque_share
    rows = []
    for joint in traces[0].rated_torque:
        load = max(trace.rated_torque[joint] for trace in traces)
        saturated = max(trace.saturation[joint] for trace in traces)
        rows.append((joint, _marked(load <= limit, f"{load:.0%}"), f"{saturated:.2%}"))
    header = ("Joint", "RMS torque as a share of the rating", "Time at the torque limit")
    yield html.folded("Torque by joint", html.table(header, rows))


def _episode_plots(plan: EpisodePlan, name: str, trace: EpisodeCurves) -> Iterator[Block]:
    curves, segments, limits = trace.curves, plan.episode(name).segments, plan.scenario.thresholds
    time_s = curves["time_s"]
    edges_s = [edge for segment in segments for edge in (segment.start_s, segment.end_s)]
    if "distance_m" in curves:
        series = [Series("distance", time_s, curves["distance_m"])]
        bound = Limit(limits.reach_error_m, "limit")
        yield html.plot("Tip to target", series, "time (s)", "m", limits=[bound])
    if "joint_error" in curves:
        for key, unit, bound_value in (
            ("joint_error", "rad", limits.joint_error_rad),
            ("anchor_error", "degrees", limits.anchor_error_deg),
        ):
            title, line = key.replace("_", " "), Limit(bound_value, "limit of the mean")
            yield html.plot(
                title.capitalize(), [Series(title, time_s, curves[key])], "time (s)", unit, limits=[line]
            )
    if "vx" not in curves:
        return
    series = []
    for axis, (label, colour) in enumerate((("vx", "#1f6fd0"), ("vy", "#e07b00"), ("yaw_rate", "#9450c9"))):
        wanted = np.repeat([segment.command[axis] for segment in segments], 2)
        series.append(Series(label, time_s, curves[label], colour=colour))
        series.append(Series(f"{label} command", edges_s, wanted, "dashed", colour))
    yield html.plot("Velocity, averaged over 1 s", series, "time (s)", "m/s, rad/s")
    angles = [Series(angle, time_s, curves[f"{angle}_deg"]) for angle in ("roll", "pitch")]
    bounds = [
        Limit(sign * bound) for bound in sorted({limits.roll_deg, limits.pitch_deg}) for sign in (-1, 1)
    ]
    yield html.plot("Roll and pitch", angles, "time (s)", "degrees", limits=bounds)
    if trace.stances:
        bars = []
        for row, stances in enumerate(trace.stances.values()):
            ends_s = [end for stance in stances for end in (*stance, stance[1])]
            bars.append(Series("on the floor", ends_s, [row, row, np.nan] * len(stances), "thick", "plain"))
        yield html.plot("Feet on the floor", bars, "time (s)", rows=list(trace.stances), height_px=200)


def _failures(plan: EpisodePlan, validation: Validation) -> Iterator[Block]:
    yield html.note("Each command runs its episode again and records it, for spinal report to draw.")
    for failure in validation.failures[:MAX_LISTED]:
        conditions = html.note(result_text.conditions(plan, failure.episode))
        yield html.folded(result_text.failure(failure), conditions, html.code(failure.reproduce))
    if (more := len(validation.failures) - MAX_LISTED) > 0:
        yield html.text(f"validation.json lists {more} more.")
