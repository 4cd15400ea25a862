"""Works out how the base and the feet moved, from the simulator's truth or else the IMU and the legs."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.transform import Rotation

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows, as_rows
from spinal.reports.analysis.commands import RecordedCommands
from spinal.reports.analysis.downsample import Downsampler, PeakDownsampler, Window
from spinal.reports.analysis.legs import FALLEN_COSINE, SAMPLE_NS, RecordedLegs
from spinal.reports.analysis.reference import RecordedReference
from spinal.reports.analysis.statistics import RunningStatistics
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.robot.robot_file import Robot
from spinal.runtime.estimator.outside_loop import GAP_NS
from spinal.runtime.loop.states import Phase

SMOOTHING_SAMPLES = 20
SETTLING_S = 2.0
MAX_FRAMES, MAX_ROWS = 16_000, 4000


class RecordedMotion:
    """The poses, velocity and gait of a run, sampled at 50 Hz.

    `poses` holds time, base, phase, the tip's target and angles. `feet` holds time, clearances and contacts.
    `ghost` holds time, base and angles of the reference that a policy tracks, for each row of `poses`.
    """

    def __init__(
        self,
        drawing: PosableRobot | None,
        robot: Robot,
        windows: Sequence[Window],
        commands: RecordedCommands,
    ) -> None:
        self._commands = commands
        self._drawing, self._has_imu, self.is_true = drawing, robot.imu is not None, False
        self.legs = RecordedLegs(drawing, robot)
        self.feet_count = count = len(self.legs.feet)
        self.poses, self.feet = Downsampler(windows, MAX_FRAMES), Downsampler(windows, MAX_ROWS)
        self.reference, self.ghost = RecordedReference(), Downsampler(windows, MAX_FRAMES)
        self.velocity = PeakDownsampler(windows, MAX_ROWS)  # forward, left, turning
        # These three take the same samples, so that they can be compared.
        self.command, self.achieved, self.error = (RunningStatistics(3) for _ in range(3))
        self._uncommanded = RunningStatistics(3)
        self.stance, self.touchdowns, self.clearance = (
            RunningStatistics(count),
            np.zeros(count),
            RunningStatistics(count),
        )
        self.walked_s, self._running_since_s = 0.0, np.nan
        self._waiting: Rows | None = None  # from the last sample that was used
        self._truth: Rows | None = None
        self._last_bin, self._tail = -1, np.empty((0, 4))

    @property
    def mean_velocity(self) -> Floats:
        """The mean of each speed while it was commanded, or over the policy's time if it never was."""
        return np.where(self.achieved.count, self.achieved.mean, self._uncommanded.mean)

    def add(self, ticks: Rows, truth: Rows | None) -> None:
        bins = ticks["time_ns"] // SAMPLE_NS
        sampled = (np.diff(bins, prepend=self._last_bin) > 0) & has_replied(ticks).any(axis=1)
        self._last_bin = bins[-1]
        columns = {name: ticks[name][sampled] for name in ticks.dtype.names or ()}
        if self._drawing and self.feet_count:
            columns |= self.legs.estimate(ticks, drawn_angles(self._drawing, ticks), sampled)
        samples = as_rows(columns)
        if self._waiting is not None:
            samples = np.concatenate([self._waiting, samples])
        end = len(samples)
        if truth is not None and len(truth):
            self._truth = truth if self._truth is None else np.concatenate([self._truth[-200:], truth])
            self.is_true = True
        if self._truth is not None:  # its rows may come a little after the ticks that they belong to
            covered = np.searchsorted(samples["time_ns"], self._truth["time_ns"][-1], "right")
            end = max(int(covered), end - SECOND // SAMPLE_NS)
        if end > 1:
            self._follow(samples[:end])
        self._waiting = samples[max(0, end - 1) :]

    def _follow(self, samples: Rows) -> None:
        """Add samples to the poses, feet and velocity.

        The first repeats the last call's last, for differences.
        """
        time_s, running = samples["time_ns"] / SECOND, samples["phase"][1:] == Phase.RUNNING
        quaternions = self._true(samples, "orientation") if self.is_true else samples["orientation"]
        usable = np.linalg.norm(quaternions, axis=1, keepdims=True) > 0.5
        turn = Rotation.from_quat(np.where(usable, quaternions, [1, 0, 0, 0]), scalar_first=True)
        matrices, place = turn.as_matrix(), np.full((len(samples), 3), np.nan)
        if drawing := self._drawing:
            angles = drawn_angles(drawing, samples)
            if self.feet_count:
                self._add_feet(samples, matrices, running)
            if drawing.floating and not self.is_true:
                place = np.column_stack(
                    [self.legs.path(samples, matrices), drawing.heights_m(matrices, angles)]
                )
        if self.is_true:
            place = self._true(samples, "position")
        if drawing:
            base = np.column_stack([place, turn.as_quat(scalar_first=True)])[1:]
            base[:] = base if drawing.floating else [0, 0, 0, 1, 0, 0, 0]
            self.poses.add(
                time_s[1:], base, samples["phase"][1:], self._commands.targets(samples[1:]), angles[1:]
            )
            ghost = self.reference.poses(samples["time_ns"][1:], base, angles[1:])
            if not drawing.floating:
                ghost[:, :7] = np.where(np.isnan(ghost[:, :7]), np.nan, base)
            self.ghost.add(time_s[1:], ghost)
        if not self.is_true:  # legs tell nothing of a robot that has tipped over
            place[(matrices[:, 2, 2] <= FALLEN_COSINE) | (not (self._has_imu and self.feet_count))] = np.nan
        self._add_velocity(samples, place, np.unwrap(np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0])))

    def _true(self, samples: Rows, name: str) -> Floats:
        assert self._truth is not None
        origin = samples["time_ns"][0]
        at, known = samples["time_ns"] - origin, self._truth["time_ns"] - origin
        return np.column_stack([np.interp(at, known, column) for column in self._truth[name].T])

    def _add_feet(self, samples: Rows, base: Floats, running: Rows) -> None:
        touching = samples["touching"] & (base[:, 2, 2:] > FALLEN_COSINE)
        clearance = samples["clearance_m"][1:]
        self.feet.add(samples["time_ns"][1:] / SECOND, clearance, touching[1:])
        self.stance.add(touching[1:][running])
        self.clearance.add(clearance[running & touching[1:].any(axis=1)])
        self.touchdowns += (touching[1:] & ~touching[:-1])[running].sum(axis=0)
        self.walked_s += float(np.diff(samples["time_ns"])[running].sum()) / SECOND

    def _add_velocity(self, samples: Rows, place: Floats, heading: Floats) -> None:
        """Add the velocity in the heading's frame, averaged over about a stride."""
        time_s, middle = samples["time_ns"] / SECOND, (heading[1:] + heading[:-1]) / 2
        flat = (np.diff(place[:, 0]) + 1j * np.diff(place[:, 1])) * np.exp(-1j * middle)
        turning = np.diff(heading) if self.is_true or self._has_imu else middle * np.nan
        rates = np.column_stack([flat.real, flat.imag, turning]) / np.diff(time_s)[:, None]
        rates[np.diff(samples["time_ns"]) > GAP_NS] = np.nan
        rows = np.vstack([self._tail, np.column_stack([time_s[1:], rates])])
        self._tail, smooth = rows[1 - SMOOTHING_SAMPLES :], np.full_like(rates, np.nan)
        if len(rows) >= SMOOTHING_SAMPLES:
            means = sliding_window_view(rows, SMOOTHING_SAMPLES, axis=0).mean(axis=2)
            self.velocity.add(means[:, 0], means[:, 1:])
            smooth[-len(means) :] = means[:, 1:]
        running = samples["phase"] == Phase.RUNNING
        since_s = np.fmax.accumulate([self._running_since_s, *np.where(running, np.nan, time_s)])[2:]
        self._running_since_s = since_s[-1]
        settled = running[1:] & ~(time_s[1:] - since_s < SETTLING_S)
        commanded, smooth = self._commands.speeds(samples[1:])[settled], smooth[settled]
        error = np.abs(smooth - commanded)
        self.command.add(np.where(np.isnan(error), np.nan, commanded))
        self.achieved.add(np.where(np.isnan(error), np.nan, smooth))
        self.error.add(error)
        self._uncommanded.add(smooth)


def drawn_angles(drawing: PosableRobot, ticks: Rows) -> Floats:
    """Return the joints' angles, with the standing angle where a drive has not replied yet."""
    return np.where(has_replied(ticks) & np.isfinite(ticks["position"]), ticks["position"], drawing.standing)


def has_replied(ticks: Rows) -> Rows:
    """Return for each tick and joint whether its drive had replied yet. Until then it reports only zeros."""
    is_checked = (ticks["phase"] >= Phase.IDLE) & (ticks["phase"] < Phase.DAMPING)  # and a zero may be true
    has_value = (ticks["temperature_c"] != 0) | (ticks["position"] != 0) | (ticks["torque"] != 0)
    return np.asarray(has_value | is_checked[:, None])
