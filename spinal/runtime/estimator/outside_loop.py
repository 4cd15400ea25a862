"""Runs the state estimator outside the control loop, for live odometry and for recordings."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from spinal.common.libc import SECOND
from spinal.common.records import Floats, as_array, record, table
from spinal.runtime.estimator.estimator import bind_update
from spinal.runtime.estimator.memory import Legs
from spinal.runtime.loop.memory.exchange import PolicyExchange
from spinal.runtime.loop.memory.rings import JointSample, TickSample

RING_S = 3  # a second of new ticks, and all that the estimator may look back on
ABSURD_SPEED_M_S = 50.0
GAP_NS = SECOND // 5  # between samples that are further apart, readings were lost


class StandaloneEstimator:
    """The estimator with rings of its own. It numbers the stored ticks without gaps."""

    def __init__(self, legs: Legs, joints: int, servo_hz: float) -> None:
        ring = RING_S * math.ceil(servo_hz)
        ticks, samples = table(TickSample, ring), table(JointSample, ring * joints)
        self._ticks, self._joints = as_array(ticks), as_array(samples).reshape(ring, joints)
        self._exchange, self.stored = record(PolicyExchange), 0
        self.foot_heights_m = as_array(legs.feet)["point"][:, 2]
        self.velocity, self.contacts = np.zeros(3), np.zeros(len(self.foot_heights_m))
        self._update = bind_update(
            legs, self._exchange, ticks, samples, self.velocity, self.contacts, float(servo_hz)
        )
        self.restart()

    def restart(self) -> None:
        """Make the filter start afresh at its next estimate."""
        self._exchange.run += 1

    def store(
        self, time_ns: NDArray[np.int64], imu: Mapping[str, Floats], joints: Mapping[str, Floats]
    ) -> None:
        """Take in up to a second of ticks. The keys are fields of `TickSample` and `JointSample`."""
        slots = (self.stored + np.arange(len(time_ns))) % len(self._ticks)
        self.stored += len(time_ns)
        self._ticks["time_ns"][slots] = time_ns
        for rows, columns in ((self._ticks, imu), (self._joints, joints)):
            for name, values in columns.items():
                rows[name][slots] = values

    def estimate(self, tick: int) -> bool:
        """Set `velocity`, `contacts` and `foot_heights_m` for a stored tick. False after absurd readings."""
        self._exchange.tick = tick
        self._update()
        if math.hypot(*self.velocity) < ABSURD_SPEED_M_S:  # and is not NaN
            return True
        self.restart()
        return False


def level_steps_m(time_ns: NDArray[np.int64], level_velocity: Floats) -> Floats:
    """Return how far the base moves in x and y from each sample to the next."""
    spans_s = np.diff(time_ns).clip(max=GAP_NS) / SECOND
    steps_m: Floats = (level_velocity[1:] + level_velocity[:-1]) / 2 * spans_s[:, None]
    return steps_m
