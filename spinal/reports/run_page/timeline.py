"""Puts one run or two on one time axis, and makes plots and tables of them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spinal.common.records import Floats
from spinal.reports import html
from spinal.reports.analysis.digest import MAX_STOPS_IN_DETAIL, RunDigest
from spinal.reports.analysis.downsample import AFTER_S, Downsampler, PeakDownsampler
from spinal.reports.html import Band, Block, Limit, Series

MISSING = "\N{EN DASH}"
MAX_LABEL = 16  # characters; a label stands in every legend


class TimelineRun(NamedTuple):
    """A run with its label and colours on the page."""

    run: RunDigest
    file: str  # as much of its path as tells it from the other run
    label: str  # empty for a run that stands alone
    colour: str  # of what happened
    pale: str  # of what was asked for

    def named(self, words: str) -> str:
        """Put the run's label before `words`, if it has one."""
        return f"{self.label}: {words}" if self.label else words


class Timeline:
    """The runs of a page, aligned at the start of their policies."""

    def __init__(self, runs: Sequence[RunDigest]) -> None:
        if len(runs) == 1:
            self._shown = [TimelineRun(runs[0], runs[0].path.name, "", "#1f6fd0", "#f0a040")]
        else:
            files = _distinct_names(runs[0].path, runs[1].path)
            labels = _labels(runs, files)
            self._shown = [
                TimelineRun(runs[0], str(files[0]), labels[0], "#1f6fd0", "#9cc6f5"),
                # The first run shows through.
                TimelineRun(runs[1], str(files[1]), labels[1], "#d96c00b0", "#f7c98fb0"),
            ]
        self.span_s = (
            min(run.start_s - run.origin_s for run in runs),
            max(run.end_s - run.origin_s for run in runs),
        )
        self._x_label = "s from the policy's start" if any(run.started for run in runs) else "s"
        self._columns: dict[Downsampler, Floats] = {}
        self._curves: dict[PeakDownsampler, list[tuple[Floats, Floats]]] = {}

    def __iter__(self) -> Iterator[TimelineRun]:
        return iter(self._shown)

    def columns(self, run: RunDigest, curves: Downsampler) -> Floats | None:
        """Return a downsampler's columns. The first is the report's time."""
        if curves not in self._columns and (rows := curves.rows()) is not None:
            rows[:, 0] -= run.origin_s
            self._columns[curves] = rows.T
        return self._columns.get(curves)

    def curves(self, run: RunDigest, peaks: PeakDownsampler) -> list[tuple[Floats, Floats]]:
        """Return the report's times and the values of each column, or nothing if there are no rows."""
        if peaks not in self._curves:
            self._curves[peaks] = [(time_s - run.origin_s, values) for time_s, values in peaks.curves()]
        return self._curves[peaks]

    def line(
        self, shown: TimelineRun, curves: PeakDownsampler, column: int, name: str, colour: str = ""
    ) -> list[Series]:
        """Return one column as a list of one series, or an empty list if it is all NaN."""
        if not (own := self.curves(shown.run, curves)) or np.isnan(own[column][1]).all():
            return []
        return [Series(shown.named(name), *own[column], colour=colour or shown.colour)]

    def plot(
        self,
        title: str,
        unit: str,
        lines: Callable[[TimelineRun], list[Series]],
        limits: Sequence[Limit] = (),
        **more: Any,
    ) -> Block | None:
        """Plot each run's `lines`, with its stops and gaps marked. Return None if there are no lines."""
        if not (drawn := [(shown, own) for shown in self if (own := lines(shown))]):
            return None
        series, stops, gaps = [], [], []
        for shown, own in drawn:
            series += own
            run, colour = shown.run, shown.colour[:7] if shown.label else "fail"  # opaque
            stops += [
                Limit(at_s - run.origin_s, shown.named("stop"), "x", colour)
                for at_s, _ in run.stops[:MAX_STOPS_IN_DETAIL]
            ]
            gaps += [
                Band(
                    start_s - run.origin_s,
                    end_s - run.origin_s,
                    "" if index else shown.named("not recorded"),
                    colour="warn",
                )
                for index, (start_s, end_s) in enumerate(run.gaps)
            ]
        height_px = 220 + 40 * (len(drawn) - 1)  # for the longer legend
        options: dict[str, Any] = {"height_px": height_px, "x_range": self.span_s, "bands": gaps} | more
        return html.plot(title, series, self._x_label, unit, limits=[*limits, *stops], timed=True, **options)

    def zoom_buttons(self) -> Block:
        spans = {
            shown.named(f"Around {window.label}" if window.is_stop else f"Before {window.label}"): (
                max(window.start_s, shown.run.start_s) - shown.run.origin_s,
                min(window.end_s, shown.run.end_s) - shown.run.origin_s,
                window.end_s - (AFTER_S if window.is_stop else 0.0) - shown.run.origin_s,
            )
            for shown in self
            for window in shown.run.windows
            if window.label
        }
        return html.zoom_buttons({"Whole run": None, **spans})

    def table(self, header: Sequence[str], rows: Callable[[RunDigest], list[list[object]]]) -> Block | None:
        """Make one table of each run's `rows`. Rows that have the same first cell are put together."""
        groups: dict[object, list[list[object]]] = {}
        for shown in self:
            for first, *rest in rows(shown.run):
                groups.setdefault(first, []).append([first, *filter(None, [shown.label]), *rest])
        names = [header[0], *["Run"] * (len(self._shown) - 1), *header[1:]]
        return html.table(names, [row for group in groups.values() for row in group]) if groups else None


def _distinct_names(first: Path, second: Path) -> list[Path]:
    """Return the shortest ends of two paths that differ, or their names if they are one file."""
    parts = [path.absolute().parts for path in (first, second)]
    shared = (one == other for one, other in zip(*map(reversed, parts), strict=False))
    count = next((count for count, same in enumerate(shared, 1) if not same), 1)
    return [Path(*each[-count:]) for each in parts]


def _labels(runs: Sequence[RunDigest], files: Sequence[Path]) -> list[str]:
    """Label two runs by their kinds, or else by where their paths differ, or else as A and B."""
    kinds = ["simulator" if run.about.simulation else "robot" for run in runs]
    names = [file.parts[0].removesuffix(".mcap") for file in files]
    for labels in (kinds, names):
        # The GIF's font has only ASCII.
        if labels[0] != labels[1] and all(0 < len(each) <= MAX_LABEL and each.isascii() for each in labels):
            return labels
    return ["A", "B"]


def number(value: float, style: str, unit: str = "") -> str:
    """Format a number, or a dash if it is not finite."""
    return f"{value:z{style}}{unit}" if np.isfinite(value) else MISSING
