"""Takes the part of a recording that a diagnosis reads, and smooths it into samples of the motion."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.drivers.imu import STANDARD_GRAVITY
from spinal.reports.analysis.motion import has_replied
from spinal.reports.analysis.recording_blocks import read_blocks
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording.reader import Recording

EXCERPT_S = 12.0
SAMPLE_S = 0.04  # between samples
HALF_WINDOW_S, LEAST_HALF_WINDOW_TICKS = 0.045, 3
POLICY_PHASES = (Phase.RUNNING, Phase.BALANCING)
ENOUGH_SAMPLES = 10  # of the policy; with fewer, those of arming are used too
_MEASURED = ("position", "velocity", "torque", "orientation", "angular_velocity", "acceleration")


class Excerpt(NamedTuple):
    """The ticks up to the first stop, or else up to the policy's last end. No simulator adds to these."""

    ticks: Rows
    steps: Rows


def read_excerpt(parts: list[Recording]) -> Excerpt:
    """Read a run in bounded memory, and keep the last `EXCERPT_S` that count."""
    recent: list[Rows] = []
    kept, has_run = [np.empty(0), np.empty(0)], False
    for block in read_blocks(parts):
        stops = np.flatnonzero(block.ticks["cause"])
        ticks = block.ticks[: stops[0] + 1] if len(stops) else block.ticks
        pairs = zip(recent or (ticks[:0], block.steps[:0]), (ticks, block.steps), strict=True)
        recent = [np.concatenate(pair) for pair in pairs]
        running = ticks["time_ns"][np.isin(ticks["phase"], POLICY_PHASES)]
        has_run |= bool(len(running))
        if len(running) or not has_run:
            kept = [_before(rows, (running if has_run else ticks["time_ns"])[-1]) for rows in recent]
        recent = [_before(rows, ticks["time_ns"][-1]) for rows in recent]
        if len(stops):
            break
    return Excerpt(*kept)


def _before(rows: Rows, end_ns: int) -> Rows:
    return rows[(rows["time_ns"] > end_ns - EXCERPT_S * SECOND) & (rows["time_ns"] <= end_ns)]


def is_measured(ticks: Rows, robot: Robot) -> NDArray[np.bool_]:
    """Return which ticks have a reading of every drive, and of the IMU if the base floats."""
    known = has_replied(ticks).all(axis=1)
    if robot.imu and not robot.fixed_base:
        known &= ticks["acceleration"].any(axis=1) & ticks["orientation"].any(axis=1)
    for name in _MEASURED:
        known &= np.isfinite(ticks[name]).all(axis=1)
    return np.asarray(known)


@dataclass(frozen=True)
class MotionSamples:
    """The robot's motion and torques. Each array has a row for each sample."""

    time_s: Floats
    position: Floats
    velocity: Floats
    acceleration: Floats
    direction: Floats  # the mean sign of the velocity, on which friction depends
    torque: Floats
    orientation: Floats  # the base's, as matrices; the next three are in its frame
    spin: Floats
    spin_rate: Floats
    felt: Floats  # what an accelerometer reads
    is_held: NDArray[np.bool_]  # a person or a frame may carry the base

    def __len__(self) -> int:
        return len(self.time_s)

    def spread(self, count: int) -> Self:
        """Return at most this many samples, evenly spread."""
        count = min(count, len(self))
        return self.take(((np.arange(count) + 0.5) * len(self) / max(count, 1)).astype(int))

    def take(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))


def sample_motion(ticks: Rows, robot: Robot) -> MotionSamples:
    """Average the ticks in overlapping windows. Accelerations come from the window's derivative."""
    half = max(LEAST_HALF_WINDOW_TICKS, round(HALF_WINDOW_S * robot.servo_hz))
    is_enabled = (ticks["phase"] >= Phase.RISING) & (ticks["phase"] <= Phase.BALANCING)
    ticks = ticks[is_enabled & is_measured(ticks, robot)]
    middles = np.arange(len(ticks) - half - 1, half - 1, -max(1, round(SAMPLE_S * robot.servo_hz)))[::-1]
    spans_ns = ticks["time_ns"][middles + half] - ticks["time_ns"][middles - half]
    middles = middles[np.abs(spans_ns / (2 * half * robot.period_ns) - 1) < 0.25]  # else ticks are missing
    in_policy = np.isin(ticks["phase"][middles - half], POLICY_PHASES)
    if in_policy.sum() >= ENOUGH_SAMPLES:
        middles, in_policy = middles[in_policy], in_policy[in_policy]
    windows = ticks[middles[:, None] + np.arange(-half, half + 1)]
    time_s = ticks["time_ns"][middles] / SECOND
    offsets_s = windows["time_ns"] / SECOND - time_s[:, None]
    weights = np.cos(np.linspace(-np.pi / 2, np.pi / 2, 2 * half + 3)[1:-1]) ** 2
    weights /= weights.sum()

    def mean(values: NDArray[Any]) -> Floats:
        return np.asarray(weights @ values.astype(float))

    def rate(values: NDArray[Any]) -> Floats:
        slopes = -np.gradient(np.pad(weights, 1))[1:-1]
        slopes = slopes / (offsets_s @ slopes)[:, None]
        return np.asarray(np.einsum("sw,swn->sn", slopes, values))

    count, spin = len(middles), windows["angular_velocity"].astype(float)
    orientation, felt = np.tile(np.eye(3), (count, 1, 1)), np.tile([0, 0, STANDARD_GRAVITY], (count, 1))
    if robot.imu and not robot.fixed_base and count:
        orientation = Rotation.from_quat(ticks["orientation"][middles], scalar_first=True).as_matrix()
        felt = mean(windows["acceleration"])
    return MotionSamples(
        time_s=time_s,
        position=mean(windows["position"]),
        velocity=mean(windows["velocity"]),
        acceleration=rate(windows["velocity"]),
        direction=mean(np.sign(windows["velocity"])),
        torque=mean(windows["torque"]),
        orientation=orientation,
        spin=mean(spin),
        spin_rate=rate(spin),
        felt=felt,
        is_held=~in_policy & robot.needs_support,
    )
