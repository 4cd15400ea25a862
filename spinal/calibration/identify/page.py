"""The HTML page that shows each fit against its measurement."""

from collections.abc import Iterator

import numpy as np

from spinal.calibration.identify import result_text
from spinal.calibration.identify.analysis import DELAY, Analysis, ParameterEstimate
from spinal.calibration.identify.fit import Fit
from spinal.calibration.identify.smoothing import COARSE_HZ, FITTED_HZ, TAPER_S, Spectra
from spinal.common.joint_units import Units
from spinal.common.records import Floats
from spinal.reports import html
from spinal.reports.html import Block, Limit, Marked, Series
from spinal.sim_harness.validation.measured_dynamics import QUANTITIES, SLIDING_QUANTITIES, MeasuredQuantity

FRICTION_KINDS = ("friction", "damping", "sticking", "turning", "friction_lag", "friction_bend")
MEASURED, FITTED = "#1f6fd0", "#e07b00"
SHOWN_S, SPEED_BINS, ROW_PX = 8.0, 40, 18


def identification_page(analysis: Analysis, simulated: bool) -> str:
    count, found = len(analysis.names), result_text.counts(analysis)
    status: html.Status = "fail" if analysis.problems else "pass" if min(found.values()) == count else "warn"
    headline = f"Measured {sum(found.values())} of {len(found) * count} values"
    headline = ("Failed" if analysis.problems else headline) + (" in simulation" if simulated else "")
    remark = ["The robot was simulated, so these values say nothing of the hardware."] if simulated else []
    return html.page(
        f"{'Simulated identification' if simulated else 'Identification'} of {analysis.robot.name}",
        html.verdict(status, headline, *analysis.problems, *remark),
        html.figures({label: f"{each} of {count}" for label, each in found.items()}),
        *map(html.note, result_text.notes(analysis)),
        html.section("Values", *_values(analysis)),
        html.section("Fits", *_fits(analysis)),
        html.section("Link masses", *_masses(analysis, analysis.fit)) if analysis.fit else None,
    )


def _cell(each: ParameterEstimate) -> str | Marked:
    if each.value is None or not each.plus_minus or (each.withheld and each.value < 0):
        return Marked("not measured", "warn")
    places = max(0, 1 - int(np.floor(np.log10(each.plus_minus))))
    text = f"{each.value:.{places}f} ± {each.plus_minus:.{places}f}"
    return Marked(f"({text})", "warn") if each.withheld else text


def _values(analysis: Analysis) -> Iterator[Block]:
    yield html.note(
        "With 95 % intervals. A value in brackets is too uncertain to be written to the robot file."
    )
    for slides, quantities in ((False, QUANTITIES), (True, SLIDING_QUANTITIES)):
        if names := [name for name, entry in analysis.robot.joints.items() if entry.slides == slides]:
            yield from _values_of(analysis, names, quantities)


def _values_of(
    analysis: Analysis, names: list[str], quantities: dict[str, MeasuredQuantity]
) -> Iterator[Block]:
    rows = [[name, *map(_cell, analysis.estimates[name].values())] for name in names]
    yield html.table(["Joint", *(each.heading for each in quantities.values())], rows)
    plots = []
    for key, quantity in quantities.items():
        estimates = [analysis.estimates[name][key] for name in names]
        spans = np.array(
            [(np.nan,) * 2 if each.withheld else (each.value, each.plus_minus) for each in estimates]
        )
        if not np.isnan(spans).all():
            plots.append(_intervals(quantity.heading, names, spans[:, 0], spans[:, 1]))
    yield html.grid(*plots)


def _intervals(title: str, names: list[str], values: Floats, errors: Floats, *limits: Limit) -> Block:
    rows = np.arange(len(names))
    ends = np.column_stack([values - errors, values + errors, np.full(len(rows), np.nan)]).ravel()
    series = [Series("", ends, rows.repeat(3), colour=MEASURED), Series("", values, rows, "points", MEASURED)]
    span, height_px = (0.0, 1.05 * float(np.nanmax(ends))), 70 + ROW_PX * len(names)
    return html.plot(title, series, rows=names, limits=limits, x_range=span, height_px=height_px)


def _fits(analysis: Analysis) -> Iterator[Block]:
    yield html.note(
        f"Torque is as the drive reports it, from {FITTED_HZ[0]:g} to {FITTED_HZ[1]:g} Hz. " + html.ZOOM_HINT
    )
    curves = _FitCurves(analysis, analysis.fit) if analysis.fit else None
    if curves:
        yield html.zoom_buttons({f"{SHOWN_S:g} s": None, "The whole first pass": curves.span_s})
    for joint, name in enumerate(analysis.names):
        plots = [_delay_plot(analysis, joint)]
        summary = name
        if curves and joint in curves.joints:
            row, units = curves.joints.index(joint), analysis.robot.joints[name].units
            plots = [curves.torque(row, units), html.grid(curves.friction(row, units), *plots)]
            summary += (
                f": {curves.unexplained[row]:.1%} of its {units.torque_word} is neither fitted nor noise"
            )
        yield from [html.folded(summary, *plots)] if joint else [html.text(summary), *plots]


def _delay_plot(analysis: Analysis, joint: int) -> Block:
    match = analysis.delay_matches[joint].match
    delay_ms = analysis.estimates[analysis.names[joint]][DELAY].value
    series = Series(
        "match", (np.arange(len(match)) - analysis.ideal_ticks) * analysis.tick_ms, match, "line+points"
    )
    limits = [] if delay_ms is None else [Limit(delay_ms, f"{delay_ms:.1f} ms", "x", FITTED)]
    return html.plot("How well the torque matches the commands", [series], "delay (ms)", limits=limits)


class _FitCurves:
    """Plots of the first pass, where it is not tapered."""

    def __init__(self, analysis: Analysis, fit: Fit) -> None:
        recording = analysis.recordings[0]
        self.joints = fit.joints
        self.unexplained = fit.unexplained()
        kept = slice(round(TAPER_S * COARSE_HZ), -round(TAPER_S * COARSE_HZ))

        def samples(spectra: Spectra) -> Floats:
            return recording.samples(spectra.mean(axis=0)[: len(recording.frequency_hz)], COARSE_HZ)[kept]

        self._observed, self._left = samples(fit.equations.observed), samples(fit.residuals())
        self._friction = samples(fit.term_part(*FRICTION_KINDS))
        self._speed = recording.angles(0).at(COARSE_HZ, 1)[kept, fit.joints]
        self._time_s = TAPER_S + np.arange(len(self._left)) / COARSE_HZ
        self.span_s = float(self._time_s[0]), float(self._time_s[-1])

    def torque(self, row: int, units: Units) -> Block:
        observed, left, start_s = self._observed[:, row], self._left[:, row], self.span_s[0]
        series = [
            Series("measured", self._time_s, observed, colour=MEASURED),
            Series("fit", self._time_s, observed - left, "dashed", FITTED),
            Series("difference", self._time_s, left, colour="plain"),
        ]
        return html.plot(
            units.torque_word.capitalize(),
            series,
            "time (s)",
            units.torque,
            x_range=(start_s, start_s + SHOWN_S),
            timed=True,
        )

    def friction(self, row: int, units: Units) -> Block:
        bins = np.array_split(np.argsort(self._speed[:, row]), SPEED_BINS)
        speed, fitted, left = (
            np.array([column[each, row].mean() for each in bins])
            for column in (self._speed, self._friction, self._left)
        )
        series = [
            Series("measured", speed, fitted + left, "points", MEASURED),
            Series("fit", speed, fitted, colour=FITTED),
        ]
        title = f"{units.torque_word.capitalize()} that is left for friction"
        return html.plot(title, series, f"speed ({units.speed})", units.torque)


def _masses(analysis: Analysis, fit: Fit) -> Iterator[Block]:
    names, factors = analysis.body.link_names, fit.mass_factors
    errors = 2 * factors * [fit.sigma({("link", link): 1.0}) for link in range(len(names))]
    yield html.note("The fit also finds these masses. They are not written to any file.")
    yield _intervals("Mass over the model's", names, factors, errors, Limit(1.0, "", "x", "plain"))
