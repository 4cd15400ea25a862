"""Gathers all that a report needs from a recording, in one pass and in bounded memory."""

import contextlib
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from spinal.common.attitude import roll_pitch_tilt_rad
from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.common.schema import validated
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.reports.analysis.active_policies import ActivePolicies
from spinal.reports.analysis.commands import RecordedCommands
from spinal.reports.analysis.downsample import AFTER_S, BEFORE_S, PeakDownsampler, Window
from spinal.reports.analysis.motion import RecordedMotion, has_replied
from spinal.reports.analysis.recording_blocks import RecordedBlock, find_parts, read_blocks
from spinal.reports.analysis.roll import ContinuousRoll
from spinal.reports.analysis.statistics import DurationHistogram, RunningStatistics, Spectrum
from spinal.reports.drawing.model_source import find_model
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.runtime.linkages.linkage_layout import motor_torques
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording.reader import Recording

MAX_ROWS, MAX_SLOW_ROWS = 5000, 1000
MAX_STOPS_IN_DETAIL = 8
MAX_GAPS = 50
AT_LIMIT = 0.99  # frames round the commanded torque


class RecordingMetadata(BaseModel):
    """What a report uses of a recording's metadata, which no checksum covers."""

    joints: list[str]
    causes: list[str]
    epoch_ns: int = 0
    policy_path: str = ""
    previous: str | None = None
    versions: dict[str, str] = {}
    simulation: dict[str, Any] | None = None


class RunDigest:
    """The statistics and downsampled curves of one run.

    Times are on the recording's clock, on which the report's zero is `origin_s`.
    """

    def __init__(
        self, path: Path, model: Path | None = None, clip_s: tuple[float, float] | None = None
    ) -> None:
        """Read the recording. `clip_s` is a span, in the report's time, of which to keep every frame."""
        self.path = path
        self.parts = [Recording(each) for each in find_parts(path)]
        blocks = read_blocks(self.parts)
        if (first := next(blocks, None)) is None:
            raise Refused(f"{path}: holds no tick; the run ended before it began")
        self._describe(model)
        self._prepare(first.ticks[:1], clip_s)
        for block in itertools.chain([first], blocks):
            self._add(block)
        if self.is_cut_short and self.last_phase != Phase.LATCHED:
            self._open_window(Window(self.end_s - BEFORE_S, self.end_s, "the end of the recording"))

    def _describe(self, model: Path | None) -> None:
        """Read the robot, the first policy's spec and the model from the first part of the recording."""
        head = self.parts[0]
        self.about = validated(RecordingMetadata, head.about, f"{head.path}: is damaged")
        self.robot = head.robot
        self.joints = self.about.joints
        self.active_policies = ActivePolicies(len(self.joints), head.path)
        if self.joints != list(self.robot.joints):
            raise Refused(f"{head.path}: is damaged: its joints are not those of its robot file")
        self.spec: PolicySpec | None = None  # of the first policy
        with contextlib.suppress(Refused):  # a policy that this machine cannot open still has a run to show
            self.spec = head.policy.spec
        trained = self.spec.resolved_joints() if self.spec else []
        by_speed = {joint.name for joint in trained if joint.mode == "velocity"}
        self.by_velocity = np.array(
            [name in by_speed or each.continuous for name, each in self.robot.joints.items()]
        )
        source = find_model(head, model)
        defaults = {joint.name: joint.default_rad for joint in trained}
        self.drawing = PosableRobot(source, self.robot, defaults) if source.model else None
        self.model_note = source.note
        self.floating = self.drawing.floating if self.drawing else not self.robot.fixed_base

    def _prepare(self, first: Rows, clip_s: tuple[float, float] | None) -> None:
        """Create the empty statistics and curves. `first` holds the recording's first tick."""
        count = len(self.joints)
        self._clip_s = clip_s
        self._last = first.copy()
        self._last["cause"] = 0
        self.start_s = self.end_s = self.origin_s = float(first["time_ns"][0] / SECOND)
        self.started = False
        self.policy_s = 0.0
        self.ticks = self.missed_ticks = self.dropped_ticks = 0
        self.stops: list[tuple[float, str]] = []
        self.gaps: list[tuple[float, float]] = []
        self.windows: list[Window] = []
        # Columns after time: for each joint its target, its motion, its commanded and its measured torque.
        self.joint_curves = PeakDownsampler(self.windows, MAX_ROWS)
        self.base_curves = PeakDownsampler(self.windows, MAX_ROWS)  # commanded speeds, roll, pitch, tilt
        self.tick_curves = PeakDownsampler(self.windows, MAX_ROWS)  # interval, work
        self.step_curves = PeakDownsampler(self.windows, MAX_ROWS)  # the policy's delay, tip
        self.temperature_curves = PeakDownsampler([], MAX_SLOW_ROWS)
        self.commands = RecordedCommands(self.windows)
        self.motion = RecordedMotion(self.drawing, self.robot, self.windows, self.commands)
        self.torque = RunningStatistics(count)  # measured
        self.torque_share = RunningStatistics(count)  # commanded, over the limit
        self.motor_torque = RunningStatistics(count)  # measured, at the motor of a linkage
        self.saturation = RunningStatistics(count)  # 1 at a torque limit, else 0
        self.tracking_error = RunningStatistics(count)
        self.temperature = RunningStatistics(count)
        self.tilt = RunningStatistics(1)
        self._roll = ContinuousRoll()
        self.intervals = DurationHistogram()  # between ticks
        self.work = DurationHistogram()  # within a tick
        self.policy_delays = DurationHistogram()
        self.tick_spectrum = Spectrum(self.robot.servo_hz)  # torques, then angular velocity
        self.action_spectrum = Spectrum(self.spec.rate_hz) if self.spec else None

    @property
    def limits_nm(self) -> Floats:
        return self.active_policies.highest_limits_nm

    @property
    def result(self) -> dict[str, Any]:
        return self.parts[-1].result or {}

    @property
    def is_cut_short(self) -> bool:
        return not self.result or bool(self.result.get("continued"))

    @property
    def last_phase(self) -> int:
        return int(self._last["phase"][0])

    @property
    def events(self) -> list[dict[str, Any]]:
        return [event for part in self.parts for event in part.events]

    @property
    def focus(self) -> Window:
        """The window to show first: the first stop, or else the end of the policy or of the recording."""
        whole = Window(max(self.start_s, self.end_s - BEFORE_S), self.end_s, "the end of the recording")
        return min(
            (each for each in self.windows if each.label), key=lambda each: not each.is_stop, default=whole
        )

    def _add(self, block: RecordedBlock) -> None:
        ticks = block.ticks
        self.commands.declare(block.specs)
        time_s, running = ticks["time_ns"] / SECOND, ticks["phase"] == Phase.RUNNING
        before = {
            name: np.r_[self._last[name], ticks[name][:-1]] for name in ("time_ns", "tick", "phase", "cause")
        }
        self._note_moments(ticks, before, time_s, running)
        self._add_timing(ticks, before, time_s, running)
        running_s = np.where(before["phase"] == Phase.RUNNING, time_s - before["time_ns"] / SECOND, 0.0)
        self.policy_s += float(running_s.sum())
        self._add_joints(ticks, time_s, running, self.active_policies.add(ticks, running_s, block.policies))
        self._add_base(ticks, time_s, running)
        self._add_steps(block.steps, block.actions)
        self.motion.reference.add(block.references, ticks)
        self.motion.add(ticks, block.truth)
        self._last = ticks[-1:].copy()
        self.end_s = float(time_s[-1])
        self.ticks += len(ticks)

    def _note_moments(self, ticks: Rows, before: dict[str, Rows], time_s: Floats, running: Rows) -> None:
        """Find the policy's start, its ends and the stops, and open a window around each end and stop."""
        if running.any() and not self.started:
            self.started = True
            self.origin_s = float(time_s[running.argmax()])
            if self._clip_s:
                self.windows.append(
                    Window(self.origin_s + self._clip_s[0], self.origin_s + self._clip_s[1], "")
                )
        stopped = (ticks["cause"] != before["cause"]) & (ticks["cause"] != 0)
        ended = (before["phase"] == Phase.RUNNING) & ~running & (ticks["cause"] == 0)
        for row in np.flatnonzero(stopped | ended):
            at_s = float(time_s[row])
            if stopped[row]:
                cause = dict(enumerate(self.about.causes)).get(ticks["cause"][row], "unknown")
                self.stops.append((at_s, cause))
                label = f"the stop at {at_s - self.origin_s:.2f} s"
                self._open_window(Window(at_s - BEFORE_S, at_s + AFTER_S, label, is_stop=True))
            else:
                self._open_window(Window(at_s - BEFORE_S, at_s, "the policy's end"))

    def _open_window(self, window: Window) -> None:
        """Add a window of full detail.

        The first stop and the latest ones are kept; of other ends, the last.
        """
        alike = [each for each in self.windows if each.label and each.is_stop == window.is_stop]
        if window.is_stop and len(alike) >= MAX_STOPS_IN_DETAIL:
            self.windows.remove(alike[1])
        elif not window.is_stop and alike:
            self.windows.remove(alike[0])
        self.windows.append(window)

    def _add_timing(self, ticks: Rows, before: dict[str, Rows], time_s: Floats, running: Rows) -> None:
        step, period_ns = ticks["tick"] - before["tick"], self.robot.period_ns
        interval_ms = np.where(step == 1, (ticks["time_ns"] - before["time_ns"]) / MILLISECOND, np.nan)
        slots = ticks["time_ns"] // period_ns - before["time_ns"] // period_ns
        self.missed_ticks += int((slots[step == 1] - 1).clip(min=0).sum())
        self.dropped_ticks += int((step - 1).clip(min=0).sum())
        lost = np.flatnonzero(step > 1)[: MAX_GAPS - len(self.gaps)]
        self.gaps += [(before["time_ns"][row] / SECOND, time_s[row]) for row in lost]
        work_ms = np.where(ticks["busy_ns"] > 0, ticks["busy_ns"] / MILLISECOND, np.nan)
        self.tick_curves.add(time_s, interval_ms, work_ms)
        self.intervals.add(interval_ms)
        self.work.add(work_ms)

    def _add_joints(self, ticks: Rows, time_s: Floats, running: Rows, limits_nm: Floats) -> None:
        known, phase = has_replied(ticks), ticks["phase"][:, None]
        has_target = (
            (phase >= Phase.RISING) & (phase <= Phase.RELEASING) & (self.by_velocity | (ticks["kp"] > 0))
        )
        target = np.where(
            has_target, np.where(self.by_velocity, ticks["target_velocity"], ticks["target_position"]), np.nan
        )
        moving = np.where(known, np.where(self.by_velocity, ticks["velocity"], ticks["position"]), np.nan)
        torque = np.where(known, ticks["torque"], np.nan)
        # Some drives report no temperature, and others only when it is their turn to be asked.
        temperature = np.where(ticks["temperature_c"] != 0, ticks["temperature_c"], np.nan)
        self.joint_curves.add(time_s, target, moving, ticks["commanded_torque"], torque)
        self.temperature_curves.add(time_s, temperature)
        self.torque.add(torque)
        self.torque_share.add(ticks["commanded_torque"] / limits_nm)
        self.temperature.add(temperature)
        pose, commanded = ticks["position"][running], ticks["commanded_torque"][running]
        self.motor_torque.add(motor_torques(self.robot, pose, torque[running]))
        motor_limits_nm = [entry.max_torque_nm for entry in self.robot.joints.values()]
        motor_share = np.abs(motor_torques(self.robot, pose, commanded)) / motor_limits_nm
        self.saturation.add(np.maximum(np.abs(commanded) / limits_nm[running], motor_share) >= AT_LIMIT)
        self.tracking_error.add((target - moving)[running])
        # A sliding joint's force counts as its motor's torque, so that all joints share one unit.
        in_nm = torque / [entry.ratio if entry.slides else 1.0 for entry in self.robot.joints.values()]
        self.tick_spectrum.add(ticks["tick"][running], np.hstack([in_nm, ticks["angular_velocity"]])[running])

    def _add_base(self, ticks: Rows, time_s: Floats, running: Rows) -> None:
        angles = np.degrees(roll_pitch_tilt_rad(ticks["orientation"]))
        angles[~ticks["acceleration"].any(axis=1)] = np.nan  # no sample yet, or no IMU
        angles[:, 0] = self._roll.continued(angles[:, 0])
        self.base_curves.add(time_s, self.commands.speeds(ticks), angles)
        self.commands.add(ticks, time_s)
        self.tilt.add(angles[running, 2:])

    def _add_steps(self, steps: Rows, own: Rows) -> None:
        wait_ms = (steps["time_ns"] - steps["asked_ns"]) / MILLISECOND
        self.step_curves.add(steps["time_ns"] / SECOND, wait_ms, steps["tip_position"])
        self.policy_delays.add(wait_ms)
        if self.spec and self.action_spectrum:
            self.action_spectrum.add(own["asked_ns"] / SECOND * self.spec.rate_hz, own["action"])
