"""The sections on the robot as a whole: velocity, balance, gait, and an arm's tip."""

from functools import partial

import numpy as np

from spinal.reports.analysis.digest import RunDigest
from spinal.reports.analysis.legs import SAMPLE_NS
from spinal.reports.analysis.motion import SETTLING_S
from spinal.reports.analysis.verdict import AXES
from spinal.reports.html import Block, Limit, Series, grid, note, plot, section
from spinal.reports.run_page.timeline import Timeline, TimelineRun, number


def velocity(timeline: Timeline) -> Block | None:
    """Plot the speeds against their commands. A run that only tracks a motion has no such section."""
    if all(
        shown.run.motion.reference.errors.count.any() and not shown.run.commands.has_speeds
        for shown in timeline
    ):
        return None

    def lines(axis: int, shown: TimelineRun) -> list[Series]:
        run = shown.run
        name = "true" if run.motion.is_true else "IMU" if axis == 2 else "estimated"
        commanded = (
            timeline.line(shown, run.base_curves, 1 + axis, "command", shown.pale)
            if run.commands.has_speeds
            else []
        )
        return commanded + (timeline.line(shown, run.motion.velocity, 1 + axis, name) if run.floating else [])

    def means(run: RunDigest) -> list[list[object]]:
        statistics = run.motion.command.mean, run.motion.mean_velocity, run.motion.error.mean
        return [
            [f"{name} ({unit})", *(number(each[axis], ".3f") for each in statistics)]
            for axis, (name, unit) in enumerate(AXES)
            if run.floating and np.isfinite(run.motion.mean_velocity[axis])
        ]

    plots = [
        timeline.plot(name.capitalize(), unit, partial(lines, axis)) for axis, (name, unit) in enumerate(AXES)
    ]
    if not any(plots):
        return None
    return section(
        "Velocity",
        *(note(shown.named(_velocity_source(shown.run))) for shown in timeline),
        timeline.table([f"Means, from {SETTLING_S:g} s on", "Command", "Achieved", "Absolute error"], means),
        timeline.zoom_buttons(),
        grid(*plots),
    )


def _velocity_source(run: RunDigest) -> str:
    if not run.floating:
        return "The base is fixed, so only the command is shown."
    if run.motion.is_true:
        return "The simulator's true velocity, in the heading's frame, averaged over 0.4 s."
    if run.robot.imu is None:
        return "The robot has no IMU, so its velocity is unknown."
    if not run.motion.feet_count:
        return "Turning is the IMU's. Speeds cannot be estimated without a model that has feet or wheels."
    return "Speeds are estimated from the IMU and the legs, and averaged over 0.4 s. A slip reads as speed."


def command(timeline: Timeline) -> Block | None:
    """Plot the command's values other than the speeds, which have their own section."""

    def lines(key: tuple[str, str], shown: TimelineRun) -> list[Series]:
        curves = shown.run.commands.curves.get(key)
        return timeline.line(shown, curves, 1, "command") if curves else []

    keys = dict.fromkeys(key for shown in timeline for key in shown.run.commands.curves)
    plots = [timeline.plot(f"Commanded {name}", unit, partial(lines, (name, unit))) for name, unit in keys]
    return section("Command", note("As the policy got it."), grid(*plots)) if any(plots) else None


def balance(timeline: Timeline) -> Block | None:
    def lines(column: int, shown: TimelineRun) -> list[Series]:
        return timeline.line(shown, shown.run.base_curves, column, "IMU") if shown.run.floating else []

    plots = [
        timeline.plot(name, "degrees", partial(lines, column)) for column, name in ((4, "Roll"), (5, "Pitch"))
    ]
    signs = note("From the IMU. Roll is positive when the right side is down, and pitch when the front is.")
    return section("Balance", signs, grid(*plots)) if any(plots) else None


def tip(timeline: Timeline) -> Block | None:
    aims = [
        term.target_m
        for shown in timeline
        for term in (shown.run.spec.observations if shown.run.spec else ())
        if term.term == "tip_to_target"
    ]

    def lines(axis: int, shown: TimelineRun) -> list[Series]:
        return (
            timeline.line(shown, shown.run.step_curves, 2 + axis, "tip")
            if shown.run.spec and shown.run.spec.tip
            else []
        )

    plots = [
        timeline.plot(
            name,
            "m",
            partial(lines, axis),
            [Limit(aim[axis], "target", colour="pass") for aim in aims if aim],
        )
        for axis, name in enumerate("xyz")
    ]
    source = note("Where the policy saw its tip, from the joint angles.")
    is_aimed = aims or any(
        shown.run.spec and shown.run.spec.resolved_command().is_of_tip for shown in timeline
    )
    return section("Tip", source, grid(*plots)) if is_aimed and any(plots) else None


def gait(timeline: Timeline) -> Block | None:
    walkers = [shown for shown in timeline if shown.run.floating and shown.run.started]

    def rows(run: RunDigest) -> list[list[object]]:
        motion, feet = run.motion, run.motion.legs.feet if run.motion.walked_s else []
        return [
            [
                f"{foot.name} (wheel)" if foot.is_wheel else foot.name,
                number(motion.stance.mean[index], ".0%"),
                number(motion.touchdowns[index] / motion.walked_s, ".2f"),
                number(motion.clearance.peak[index] * 100, ".1f"),
            ]
            for index, foot in enumerate(feet)
        ]

    if not walkers:
        return None
    method = note("Contacts are estimated from each leg's torques. Heights are for level ground.")
    table = timeline.table(["Foot", "On the ground", "Steps per s", "Highest lift (cm)"], rows)
    return section("Gait", table and method, table, *(_diagram(timeline, shown) for shown in walkers))


def _diagram(timeline: Timeline, shown: TimelineRun) -> Block:
    """Plot when each foot was on the ground, and its height, in the run's focus window."""
    run, focus = shown.run, shown.run.focus
    if run.drawing is None or (columns := timeline.columns(run, run.motion.feet)) is None:
        reason = "no driven limb ends near the ground" if run.drawing else "there is no model"
        return note(shown.named(f"No gait diagram: {reason}."))
    end_s = min(focus.end_s, run.end_s) - run.origin_s
    span = max(focus.start_s - run.origin_s, run.start_s - run.origin_s), end_s
    columns = columns[:, (columns[0] >= span[0]) & (columns[0] <= span[1])]
    names, time_s = [foot.name for foot in run.motion.legs.feet], columns[0]
    clearances, contacts = np.split(columns[1:], 2)
    bars, half_s = [], SAMPLE_NS / 2e9
    for row, touching in enumerate(contacts):
        edges = np.flatnonzero(np.diff(touching, prepend=0, append=0)).reshape(-1, 2)
        x = [at for first, end in edges for at in (time_s[first] - half_s, time_s[end - 1] + half_s, np.nan)]
        bars.append(Series("", x, np.full(len(x), row), "thick"))
    lifts = [Series(name, time_s, 100 * each) for name, each in zip(names, clearances, strict=True)]
    title = shown.named(f"On the ground, before {focus.label}")
    return grid(
        plot(title, bars, "s", x_range=span, rows=names, height_px=max(220, 24 * len(names))),
        plot(shown.named("Height above the lowest foot"), lifts, "s", "cm", x_range=span, height_px=220),
    )
