"""The sections on joints and the loop: tracking and torque, spectra, heat, timing."""

from functools import partial

import numpy as np

from spinal.common.joint_units import TURNING
from spinal.common.libc import MILLISECOND
from spinal.common.records import Floats
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.analysis.downsample import BEFORE_S
from spinal.reports.analysis.verdict import SATURATED_SHARE
from spinal.reports.html import ZOOM_HINT, Block, Limit, Marked, Series, grid, heat_map, note, plot, section
from spinal.reports.run_page.timeline import Timeline, TimelineRun, number

NEAR_END_RAD = 0.15
JITTER_HZ = 10.0
MAP_BINS, MAP_RANGE_DB = 160, 60
HOTTEST_NAMED = 4


def joints(timeline: Timeline) -> Block:
    names = list(dict.fromkeys(name for shown in timeline for name in shown.run.joints))
    header = ["Joint", "Peak torque (N·m)", "Limit", "Time at limit", "RMS torque", "Rated", "RMS off target"]
    blocks = [timeline.table(header, _joint_rows)]
    for shown in timeline:
        if absent := [name for name in names if name not in shown.run.joints]:
            blocks.append(note(shown.named(f"This robot has no {', '.join(absent)}.")))
    step_ms = (
        max(shown.run.joint_curves.group * shown.run.robot.period_ns for shown in timeline) / MILLISECOND
    )
    hint = note(
        f"The lines show every tick of the {BEFORE_S:g} s before a stop or the policy's end. Elsewhere they "
        f"show the least and the greatest value in each {step_ms:g} ms. {ZOOM_HINT}"
    )
    return section(
        "Joints", *blocks, hint, timeline.zoom_buttons(), *(_joint_plots(timeline, name) for name in names)
    )


def _joint_rows(run: RunDigest) -> list[list[object]]:
    rows: list[list[object]] = []
    for index, (name, entry) in enumerate(run.robot.joints.items()):
        share, rms, rated = (
            run.saturation.mean[index],
            run.motor_torque.rms[index],
            entry.rated_torque_nm or np.nan,
        )
        units, newtons = entry.units, " N" if entry.slides else ""
        error_unit = units.speed if run.by_velocity[index] else units.position
        rows.append(
            [
                name,
                number(run.torque.peak[index], ".1f", newtons),
                f"{run.limits_nm[index]:.1f}{newtons}",
                Marked(number(share, ".1%"), "warn" if share > SATURATED_SHARE and not entry.grips else None),
                Marked(number(rms, ".1f", newtons), "warn" if rms > rated else None),
                number(rated, ".1f", newtons),
                number(run.tracking_error.rms[index], units.position_format, f" {error_unit}"),
            ]
        )
    return rows


def _joint_plots(timeline: Timeline, name: str) -> Block:
    def lines(
        first: int, words: tuple[str, str], by_velocity: bool | None, shown: TimelineRun
    ) -> list[Series]:
        run = shown.run
        if name not in run.joints or by_velocity not in (None, run.by_velocity[run.joints.index(name)]):
            return []
        column = 1 + first * len(run.joints) + run.joints.index(name)
        wanted = timeline.line(shown, run.joint_curves, column, words[0], shown.pale)
        return wanted + timeline.line(shown, run.joint_curves, column + len(run.joints), words[1])

    position = partial(lines, 0, ("target", "measured"), False)
    limits, ends, units = set[Limit](), set[Limit](), TURNING
    for shown in timeline:
        if entry := shown.run.robot.joints.get(name):
            units, near = entry.units, NEAR_END_RAD * entry.per_rad
            limit_nm = float(shown.run.limits_nm[shown.run.joints.index(name)])
            limits |= {Limit(limit_nm, "limit"), Limit(-limit_nm)}
            # An end that is far away would only flatten the lines.
            if entry.range_rad and (seen := [np.asarray(each.y) for each in position(shown)]):
                low, high = np.nanmin(np.hstack(seen)) - near, np.nanmax(np.hstack(seen)) + near
                ends |= {
                    Limit(end, "end of range", colour="plain") for end in entry.range_rad if low < end < high
                }
    most_nm = max(each.value for each in limits)
    torque = partial(lines, 2, ("commanded", "measured"), None)
    peak_nm = max(most_nm, *(np.nanmax(np.abs(each.y)) for shown in timeline for each in torque(shown)))
    in_order = partial(sorted, key=lambda limit: limit.value)
    return grid(
        timeline.plot(f"{name}: position", units.position, position, in_order(ends)),
        timeline.plot(f"{name}: speed", units.speed, partial(lines, 0, ("target", "measured"), True)),
        timeline.plot(
            f"{name}: {units.torque_word}",
            units.torque,
            torque,
            in_order(limits),
            y_range=(-1.1 * peak_nm, 1.1 * peak_nm),
        ),
    )


def spectra(timeline: Timeline) -> Block | None:
    torques, rates, actions, maps, remarks = [], [], [], [], []
    for shown in timeline:
        run = shown.run
        if (density := run.tick_spectrum.density()) is None:
            continue
        frequency, own = run.tick_spectrum.frequency_hz, density[: len(run.joints)]
        torques += _spectrum_line(shown, frequency, own)
        if run.floating:
            rates += _spectrum_line(shown, frequency, density[len(run.joints) :])
        if run.action_spectrum and (action_density := run.action_spectrum.density()) is not None:
            actions += _spectrum_line(shown, run.action_spectrum.frequency_hz, action_density)
        if own.any():
            maps.append(_spectrum_map(shown, frequency, own))
            if any(entry.slides for entry in run.robot.joints.values()):
                remarks.append(shown.named("A sliding joint's force is shown here as its motor's torque."))
            fast = own[:, frequency > JITTER_HZ].sum(axis=1)
            remarks.append(
                shown.named(
                    f"Torque is strongest at {frequency[own.sum(axis=0).argmax()]:.1f} Hz. "
                    f"{fast.sum() / own.sum():.0%} of its variation lies above {JITTER_HZ:g} Hz, "
                    f"most of all in {run.joints[fast.argmax()]}."
                )
            )
    plots = [
        plot(title, series, "Hz", unit, log_x=True, log_y=True)
        for title, unit, series in (
            ("Measured torque, mean of all joints", "(N·m)²/Hz", torques),
            ("Action, mean of all outputs", "1/Hz", actions),
            ("The base's angular velocity, mean of all axes", "(rad/s)²/Hz", rates),
        )
        if series
    ]
    return section("Spectra", *map(note, remarks), grid(*plots), grid(*maps)) if plots else None


def _spectrum_line(shown: TimelineRun, frequency: Floats, density: Floats) -> list[Series]:
    return (
        [Series(shown.label, frequency, density.mean(axis=0), colour=shown.colour)] if density.any() else []
    )


def _spectrum_map(shown: TimelineRun, frequency: Floats, density: Floats) -> Block:
    starts = np.unique(np.geomspace(1, len(frequency), MAP_BINS).astype(int) - 1)
    centres = np.add.reduceat(frequency, starts) / np.diff(starts, append=len(frequency))
    decibels = 10 * np.log10(np.maximum.reduceat(density, starts, axis=1).clip(min=1e-30))
    names, top = shown.run.joints, float(decibels.max())
    return heat_map(
        shown.named("Measured torque, by joint"),
        decibels[::-1],
        centres,
        names[::-1],
        "Hz",
        value_label="dB of 1 (N·m)²/Hz",
        value_range=(top - MAP_RANGE_DB, top),
        log_x=True,
        height_px=max(220, 80 + 17 * len(names)),
    )


def temperatures(timeline: Timeline) -> Block | None:
    def lines(own: TimelineRun, shown: TimelineRun) -> list[Series]:
        run = shown.run
        if shown is not own or not (curves := timeline.curves(run, run.temperature_curves)):
            return []
        reporting = [
            index
            for index in np.argsort(-run.temperature.peak, kind="stable")
            if run.temperature.count[index]
        ]
        series = [Series(run.joints[index], *curves[1 + index]) for index in reporting[:HOTTEST_NAMED]]
        time_s = curves[0][0]
        if rest := [np.interp(time_s, *curves[1 + index]) for index in reporting[HOTTEST_NAMED:]]:
            low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
            series.append(Series(f"the other {len(rest)}", time_s, high, colour="plain", between=(low, high)))
        return series

    plots = []
    for shown in timeline:
        safety = shown.run.robot.safety
        limits = [
            Limit(safety.warn_temperature_c, "warning", colour="warn"),
            Limit(safety.stop_temperature_c, "limit"),
        ]
        title = shown.named("Drive temperatures")
        plots.append(timeline.plot(title, "°C", partial(lines, shown), limits, height_px=300))
    return section("Temperatures", grid(*plots)) if any(plots) else None


def timing(timeline: Timeline) -> Block:
    def is_live(run: RunDigest) -> bool:
        return not (run.about.simulation or {}).get("lockstep")

    def rows(run: RunDigest) -> list[list[object]]:
        measures = {
            "Between ticks": run.intervals,
            "Work in a tick": run.work,
            "Targets' delay": run.policy_delays,
        }
        return [
            [name, *(number(each.quantile_ms(share), ".3f") for share in (0.5, 0.99, 0.999, 1.0))]
            for name, each in measures.items()
            if each.longest_ms
        ]

    def counts(shown: TimelineRun) -> str:
        run = shown.run
        words = f"{run.ticks:,} ticks at {run.robot.servo_hz:g} Hz, {run.missed_ticks:,} missed"
        for key in ("late_policy_steps", "lost_frames"):
            if key in run.result:
                words += f"; {run.result[key]} {key.replace('_', ' ')}"
        return shown.named(words + ("." if is_live(run) else ". Lockstep runs on virtual time."))

    def ticks(column: int, shown: TimelineRun) -> list[Series]:
        return timeline.line(shown, shown.run.tick_curves, column, "servo") if is_live(shown.run) else []

    def waits(shown: TimelineRun) -> list[Series]:
        return (
            timeline.line(shown, shown.run.step_curves, 1, "policy")
            if shown.run.policy_delays.longest_ms
            else []
        )

    periods_ms = sorted({shown.run.robot.period_ns / MILLISECOND for shown in timeline})
    period = [Limit(each, "period", colour="plain") for each in periods_ms]
    return section(
        "Timing",
        *(note(counts(shown)) for shown in timeline),
        timeline.table(["ms", "Median", "99 %", "99.9 %", "Longest"], rows),
        grid(
            timeline.plot("Between ticks", "ms", partial(ticks, 1), period),
            timeline.plot("Work in a tick, until its frames are sent", "ms", partial(ticks, 2), period),
            timeline.plot("Targets' delay: 0 if they left in the tick that asked for them", "ms", waits),
        ),
    )
