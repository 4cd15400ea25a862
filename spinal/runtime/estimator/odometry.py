"""Odometry: the state estimator's velocity, summed into a position. It runs outside the control loop."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from spinal.common.errors import Refused
from spinal.common.records import Floats, as_array, table
from spinal.common.robot_state import (
    READING_ACCELERATION,
    READING_ANGULAR_VELOCITY,
    READING_JOINTS,
    READING_ORIENTATION,
    READING_TIME_NS,
)
from spinal.common.rotations import about_vertical, heading_rad, product, rotate
from spinal.runtime.estimator.memory import FootState, LegLink, Legs, RobotSize, SoleShape
from spinal.runtime.estimator.outside_loop import StandaloneEstimator, level_steps_m

STEP_S = 0.01
LEAD_IN_S = 0.15  # of readings that the estimator needs before its first step
LARGEST = 1e300  # JSON has no infinity, which is the range of a joint without stops
_TABLES = {"size": RobotSize, "links": LegLink, "feet": FootState, "sole_shapes": SoleShape}


class OdometryEstimate(NamedTuple):
    """Where the base is, in a level frame in which it began at the origin and faced along x."""

    position_m: tuple[float, float, float]  # z is the height above the lowest foot, so it does not drift
    orientation: tuple[float, float, float, float]
    linear_velocity_m_s: tuple[float, ...]  # in the base's frame
    travelled_m: float


def legs_as_json(legs: Legs) -> dict[str, dict[str, Any]]:
    """Return each table by its columns."""
    tables = {key: np.atleast_1d(getattr(legs, key)) for key in _TABLES}
    return {
        key: {
            name: np.nan_to_num(rows[name], posinf=LARGEST, neginf=-LARGEST).tolist()
            for name in rows.dtype.names or ()
        }
        for key, rows in tables.items()
    }


def legs_from_json(columns: Mapping[str, Mapping[str, Any]], joints: int) -> Legs:
    """Read what `legs_as_json` wrote. Every index is checked, because the kernel checks none."""
    refusal = Refused("legs: these are not this version's tables; install the service's version of Spinal")
    tables = {}
    try:
        for key, kind in _TABLES.items():
            rows = tables[key] = as_array(table(kind, len(next(iter(columns[key].values())))))
            for name in rows.dtype.names or ():
                rows[name] = columns[key][name]
    except (KeyError, StopIteration, TypeError, ValueError, OverflowError):
        raise refusal from None
    size, links, feet, shapes = tables.values()
    bounds = [
        (links["parent"][1:], 0, np.arange(1, len(links)) - 1),
        (links["joint"], 0, joints - 1),
        (feet["link"], 1, len(links) - 1),
        (feet["own_joints"], 0, len(links) - 1),
        (feet["first_shape"], 0, len(shapes) - 1),
        (feet["shape_count"], 1, len(shapes) - feet["first_shape"]),
    ]
    if not (
        len(size) and len(feet) and all(((low <= each) & (each <= high)).all() for each, low, high in bounds)
    ):
        raise refusal
    return Legs(size[0], links, feet, shapes, ())


class Odometer:
    """Follows the base through every tick's readings. Its pose never jumps, even after a gap."""

    def __init__(self, legs: Legs, joints: int, servo_hz: float) -> None:
        self._estimator, self._joints = StandaloneEstimator(legs, joints, servo_hz), joints
        self._step, self._lead_in = max(1, round(STEP_S * servo_hz)), math.ceil(LEAD_IN_S * servo_hz)
        self._usable_from = self._lead_in
        self._last_sample: list[tuple[int, tuple[float, float]]] = []  # its time and level velocity
        self._turn_rad: float | None = None  # from the IMU's heading to the odometry's
        self._heading_rad = self._travelled_m = 0.0
        self._place_m = np.zeros(2)

    def interrupt(self, keeps_heading: bool) -> None:
        """Note that readings were missed. Unless `keeps_heading`, the IMU may have a new zero."""
        self._usable_from, self._last_sample = self._estimator.stored + self._lead_in, []
        self._estimator.restart()
        if not keeps_heading:
            self._turn_rad = None

    def advance(self, readings: Floats, time_ns: int, may_move: bool = True) -> OdometryEstimate | None:
        """Take in up to a second of rows, of which the last is from `time_ns`. None if they are too few.

        Unless `may_move`, as with disabled drives, the position stays.
        """
        estimator, first = self._estimator, self._estimator.stored
        self._store(readings, time_ns)
        ends = range(estimator.stored - 1, max(first, self._usable_from) - 1, -self._step)
        if not ends:
            return None
        if self._turn_rad is None:
            self._turn_rad = self._heading_rad - heading_rad(readings[-1, READING_ORIENTATION])
        turn, samples = about_vertical(self._turn_rad), self._last_sample
        for tick in reversed(ends):
            velocity = estimator.velocity if estimator.estimate(tick) and may_move else np.zeros(3)
            row = readings[tick - first].tolist()
            orientation = product(turn, row[READING_ORIENTATION])
            samples.append((time_ns + round(row[READING_TIME_NS]), rotate(orientation, velocity)[:2]))
        steps_m = level_steps_m(*map(np.array, zip(*samples, strict=True)))
        self._place_m += steps_m.sum(axis=0)
        self._travelled_m += float(np.hypot(*steps_m.T).sum())
        self._last_sample, self._heading_rad = samples[-1:], heading_rad(orientation)
        x_m, y_m = self._place_m.tolist()
        position = x_m, y_m, -float(estimator.foot_heights_m.min())
        return OdometryEstimate(position, orientation, tuple(velocity.tolist()), self._travelled_m)

    def _store(self, readings: Floats, time_ns: int) -> None:
        joints = readings[:, READING_JOINTS:].reshape(len(readings), 3, self._joints)
        self._estimator.store(
            time_ns + readings[:, READING_TIME_NS].astype(np.int64),
            {
                "orientation": readings[:, READING_ORIENTATION],
                "angular_velocity": readings[:, READING_ANGULAR_VELOCITY],
                "acceleration": readings[:, READING_ACCELERATION],
            },
            {"position": joints[:, 0], "velocity": joints[:, 1], "torque": joints[:, 2]},
        )
