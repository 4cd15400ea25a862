"""Keeps signals of any length in bounded memory: downsampled throughout, and whole inside a few windows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spinal.common.records import Floats

BEFORE_S, AFTER_S = 5.0, 1.0


class Window(NamedTuple):
    """A span of the recording's clock in which every row is kept."""

    start_s: float
    end_s: float
    label: str
    is_stop: bool = False


class Downsampler:
    """Keeps every nth row, with time as column 0. A window may join `windows` up to `BEFORE_S` late."""

    ROWS_PER_GROUP = 1

    def __init__(self, windows: Sequence[Window], max_rows: int) -> None:
        self._windows, self._max_rows, self.group = windows, max_rows, self.ROWS_PER_GROUP
        self._thinned = self._waiting = self._recent = np.empty((0, 0))
        self._whole: dict[Window, Floats] = {}

    def add(self, time_s: Floats, *columns: Floats) -> None:
        rows = np.column_stack([time_s, *columns])
        if not len(rows):
            return
        if not len(self._recent):
            self._thinned = self._waiting = self._recent = rows[:0]
        self._recent = np.vstack([self._recent, rows])
        self._fill_windows()
        self._recent = self._recent[self._recent[:, 0] >= time_s[-1] - BEFORE_S]
        thinned, self._waiting = self._thin_whole_groups(np.vstack([self._waiting, rows]), self.group)
        self._thinned = np.vstack([self._thinned, thinned])
        while len(self._thinned) > self._max_rows:
            self._thinned = np.vstack(self._thin_whole_groups(self._thinned, 2 * self.ROWS_PER_GROUP))
            self.group *= 2

    def _fill_windows(self) -> None:
        times = self._recent[:, 0]
        self._whole = {window: self._whole.get(window, self._recent[:0].copy()) for window in self._windows}
        for window, known in self._whole.items():
            new = (times > known[-1, 0] if len(known) else times >= window.start_s) & (times <= window.end_s)
            if new.any():
                self._whole[window] = np.vstack([known, self._recent[new]])

    def _thin_whole_groups(self, rows: Floats, group: int) -> tuple[Floats, Floats]:
        end = len(rows) // group * group
        return self._thin(rows[:end].reshape(-1, group, rows.shape[1])), rows[end:]

    def _thin(self, groups: Floats) -> Floats:
        return groups[:, 0]

    def _remove_span(self, rows: Floats, first_s: float, last_s: float) -> Floats:
        """Remove the downsampled rows of a span, which a window's exact rows replace."""
        return rows[(rows[:, 0] < first_s) | (rows[:, 0] > last_s)]

    def rows(self) -> Floats | None:
        """Return the kept rows in order of time, or None if nothing was added."""
        if not len(self._recent):
            return None
        self._fill_windows()
        rows = self._thinned
        if len(self._waiting):
            rows = np.vstack([rows, self._thin(self._waiting[None])])
        wholes = sorted((whole for whole in self._whole.values() if len(whole)), key=lambda each: each[0, 0])
        spans: list[list[float]] = []
        for whole in wholes:
            if spans and whole[0, 0] <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], whole[-1, 0])
            else:
                spans.append([whole[0, 0], whole[-1, 0]])
        for first_s, last_s in spans:
            rows = self._remove_span(rows, first_s, last_s)
        if wholes:
            exact = np.vstack(wholes)
            rows = np.vstack([rows, exact[np.unique(exact[:, 0], return_index=True)[1]]])
        return rows[np.argsort(rows[:, 0], kind="stable")]


class PeakDownsampler(Downsampler):
    """Reduces each group of rows to two: every column's least and greatest value, in their order.

    Inside, a row holds its values and then the time of each.
    """

    ROWS_PER_GROUP = 2

    def add(self, time_s: Floats, *columns: Floats) -> None:
        values = np.column_stack(columns)
        super().add(time_s, values, np.broadcast_to(time_s[:, None], (len(time_s), 1 + values.shape[1])))

    def rows(self) -> Floats | None:
        """Return the kept rows. Outside the windows, a row's time is that of its group's start or end."""
        rows = super().rows()
        return None if rows is None else np.hsplit(rows, 2)[0]

    def curves(self) -> list[tuple[Floats, Floats]]:
        """Return the times and values of each column. Every point is a sample, at its own time."""
        if (rows := super().rows()) is None:
            return []
        values, times = np.split(rows.T, 2)
        ordered = (np.unique(each, return_index=True) for each in times)
        return [(time_s, own[order]) for (time_s, order), own in zip(ordered, values, strict=True)]

    def _thin(self, groups: Floats) -> Floats:
        values = np.split(groups, 2, axis=2)[0]
        missing = np.isnan(values)
        least = np.where(missing, np.inf, values).argmin(axis=1)
        # From the end, so that a level line keeps its first sample and its last.
        most = groups.shape[1] - 1 - np.where(missing, -np.inf, values)[:, ::-1].argmax(axis=1)
        order = np.tile(np.stack([np.minimum(least, most), np.maximum(least, most)], axis=1), 2)
        return np.take_along_axis(groups, order, axis=1).reshape(-1, groups.shape[2])

    def _remove_span(self, rows: Floats, first_s: float, last_s: float) -> Floats:
        """Remove the pairs within a span. One that straddles an edge may hold a peak, so it moves outside."""
        pairs = rows.reshape(-1, 2, rows.shape[1])
        pairs = pairs[(pairs[:, 0, 0] < first_s) | (pairs[:, 1, 0] > last_s)]
        for side, edge_s in ((1, first_s - 1e-6), (0, last_s + 1e-6)):
            times = pairs[:, side, 0]
            times[(times >= first_s) & (times <= last_s)] = edge_s
        return pairs.reshape(-1, rows.shape[1])
