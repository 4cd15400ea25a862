"""Turns a `JointTrajectory` into the evenly spaced rows that a stream takes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spinal.common.errors import Refused
from spinal.common.records import Floats

ROW_S = 0.02
LONGEST_S = 600.0
MAX_POINTS = 30_000


class TimedPoints(NamedTuple):
    """A trajectory's points, with a row for each."""

    times_s: Floats  # from when the message came
    position: Floats
    velocity: Floats | None
    torque: Floats | None


def read_points(points: Sequence[Any], joints: int, age_s: float) -> TimedPoints:
    """Check the points of a trajectory that was to begin `age_s` ago, and leave out those that are past."""
    if len(points) > MAX_POINTS:
        raise Refused(f"it has {len(points):,} points; send {MAX_POINTS:,} at most")
    times_s = np.array([each.time_from_start.sec + each.time_from_start.nanosec / 1e9 for each in points])
    if times_s[0] < 0 or (np.diff(times_s) <= 0).any():
        raise Refused("time_from_start should not be negative, and should rise from each point to the next")
    position, velocity, torque = (
        _column(points, key, joints) for key in ("positions", "velocities", "effort")
    )
    if position is None:
        raise Refused("its points have no positions; send velocities or efforts alone as joint_targets")
    times_s -= age_s
    if times_s[-1] > LONGEST_S:
        raise Refused(f"it ends in {times_s[-1]:.0f} s; send one that ends within {LONGEST_S:g} s")
    if times_s[-1] < -ROW_S * 10:
        raise Refused(f"it ended {-times_s[-1]:.2f} s ago; stamp it with the present time, or with zero")
    times_s[-1] = max(times_s[-1], ROW_S)
    due = times_s > 0
    return TimedPoints(
        times_s[due], position[due], *(None if each is None else each[due] for each in (velocity, torque))
    )


def _column(points: Sequence[Any], key: str, joints: int) -> Floats | None:
    rows = [getattr(point, key) for point in points]
    sizes = set(map(len, rows))
    if sizes == {0}:
        return None
    if sizes != {joints}:
        raise Refused(f"{key}: give {joints} in every point, one for each of joint_names, or none in any")
    if not np.isfinite(values := np.array(rows, float)).all():
        raise Refused(f"{key}: holds a NaN or an infinity; give finite numbers")
    return values


def sample(points: TimedPoints, start: Floats, wait_s: float) -> tuple[Floats, Floats | None, float]:
    """Return rows of positions, rows of torques, and the time from each row to the next.

    The path stays at `start` for `wait_s`. It then runs through the points: on cubics if they have
    velocities, and otherwise on straight lines.
    """
    count = math.ceil(points.times_s[-1] / ROW_S - 1e-9)
    dt_s = float(points.times_s[-1]) / count
    times_s = np.arange(1, count + 1) * dt_s
    knots_s = np.append(min(max(wait_s, 0.0), points.times_s[0] - 1e-9), points.times_s)
    after = np.searchsorted(knots_s, times_s).clip(1, len(knots_s) - 1)
    span_s = (knots_s[after] - knots_s[after - 1])[:, None]
    share = ((times_s - knots_s[after - 1])[:, None] / span_s).clip(0, 1)

    def ends(first: Floats, rows: Floats) -> tuple[Floats, Floats]:
        knots = np.vstack([first, rows])
        return knots[after - 1], knots[after]

    low, high = ends(start, points.position)
    position = low + (high - low) * share
    if points.velocity is not None:
        leaving, arriving = (each * span_s - (high - low) for each in ends(0 * start, points.velocity))
        position += share * (1 - share) * ((1 - share) * leaving - share * arriving)
    if points.torque is None:
        return position, None, dt_s
    low, high = ends(0 * start, points.torque)
    return position, low + (high - low) * share, dt_s
