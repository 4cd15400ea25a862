"""Odometry: the state estimator's velocity, summed into a position. It runs outside the control loop."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.common.records import Floats, as_array, record, table
from spinal.common.robot_state import (
    READING_ACCELERATION,
    READING_ANGULAR_VELOCITY,
    READING_JOINTS,
    READING_ORIENTATION,
    READING_TIME_NS,
)
from spinal.common.rotations import about_vertical, heading_rad, product, rotate
from spinal.runtime.estimator.estimator import bind_update
from spinal.runtime.estimator.memory import FootState, LegLink, Legs, RobotSize, SoleShape
from spinal.runtime.loop.memory.exchange import PolicyExchange
from spinal.runtime.loop.memory.rings import JointSample, TickSample

STEP_S = 0.01
RING_S = 2.0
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
        ring = round(RING_S * servo_hz)
        ticks, samples = table(TickSample, ring), table(JointSample, ring * joints)
        self._ticks, self._joints = as_array(ticks), as_array(samples).reshape(ring, joints)
        self._exchange, self._velocity = record(PolicyExchange), np.zeros(3)
        self._update = bind_update(
            legs, self._exchange, ticks, samples, self._velocity, np.zeros(0), servo_hz
        )
        self._foot_heights_m = as_array(legs.feet)["point"][:, 2]
        self._step, self._lead_in = max(1, round(STEP_S * servo_hz)), math.ceil(LEAD_IN_S * servo_hz)
        self._stored = 0  # ticks, which are numbered here without gaps
        self._usable_from = self._lead_in
        self._exchange.run = 1
        self._summed_ns: int | None = None
        self._turn_rad: float | None = None  # from the IMU's heading to the odometry's
        self._heading_rad = self._x_m = self._y_m = self._travelled_m = 0.0
        self._level_velocity = 0.0, 0.0

    def interrupt(self, keeps_heading: bool) -> None:
        """Note that readings were missed. Unless `keeps_heading`, the IMU may have a new zero."""
        self._usable_from, self._summed_ns = self._stored + self._lead_in, None
        self._exchange.run += 1
        if not keeps_heading:
            self._turn_rad = None

    def advance(self, readings: Floats, time_ns: int, may_move: bool = True) -> OdometryEstimate | None:
        """Take in up to a second of rows, of which the last is from `time_ns`. None if they are too few.

        Unless `may_move`, as with disabled drives, the position stays.
        """
        first = self._stored
        self._store(readings, time_ns)
        ends = range(self._stored - 1, max(first, self._usable_from) - 1, -self._step)
        if not ends:
            return None
        if self._turn_rad is None:
            self._turn_rad = self._heading_rad - heading_rad(readings[-1, READING_ORIENTATION])
        turn = about_vertical(self._turn_rad)
        for tick in reversed(ends):
            self._exchange.tick = tick
            self._update()
            if not (may_move and np.isfinite(self._velocity).all()):
                self._velocity[:] = 0.0
            row = readings[tick - first].tolist()
            orientation = product(turn, row[READING_ORIENTATION])
            self._sum(rotate(orientation, self._velocity)[:2], time_ns + round(row[READING_TIME_NS]))
        self._heading_rad = heading_rad(orientation)
        position = self._x_m, self._y_m, -float(self._foot_heights_m.min())
        return OdometryEstimate(position, orientation, tuple(self._velocity.tolist()), self._travelled_m)

    def _store(self, readings: Floats, time_ns: int) -> None:
        slots = np.arange(self._stored, self._stored + len(readings)) % len(self._ticks)
        self._stored += len(readings)
        self._ticks["time_ns"][slots] = time_ns + readings[:, READING_TIME_NS].astype(np.int64)
        self._ticks["orientation"][slots] = readings[:, READING_ORIENTATION]
        self._ticks["angular_velocity"][slots] = readings[:, READING_ANGULAR_VELOCITY]
        self._ticks["acceleration"][slots] = readings[:, READING_ACCELERATION]
        joints = readings[:, READING_JOINTS:].reshape(len(readings), 3, self._joints.shape[1])
        for index, name in enumerate(("position", "velocity", "torque")):
            self._joints[name][slots] = joints[:, index]

    def _sum(self, velocity: tuple[float, float], time_ns: int) -> None:
        span_s = 0.0 if self._summed_ns is None else (time_ns - self._summed_ns) / SECOND
        x_m, y_m = (
            span_s * (now + before) / 2 for now, before in zip(velocity, self._level_velocity, strict=True)
        )
        self._x_m += x_m
        self._y_m += y_m
        self._travelled_m += math.hypot(x_m, y_m)
        self._level_velocity, self._summed_ns = velocity, time_ns
