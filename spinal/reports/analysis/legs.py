"""Runs the runtime's state estimator over a recording's ticks."""

import math
from typing import NamedTuple

import numpy as np

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Columns, Rows
from spinal.drivers.imu import STANDARD_GRAVITY
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.robot.robot_file import Robot
from spinal.runtime.estimator.legs import copy_legs, is_wheel
from spinal.runtime.estimator.outside_loop import StandaloneEstimator, level_steps_m
from spinal.sim_harness.plant.falls import FALLEN_TILT_RAD

SAMPLE_NS = SECOND // 50
FALLEN_COSINE = np.cos(FALLEN_TILT_RAD)
LONGEST_TICK_PERIODS = 5  # a gap in the recording is closed up to this, as nothing is known of it


class ReportedFoot(NamedTuple):
    """A foot as a report shows it."""

    name: str
    link: int  # its body in the model
    is_wheel: bool


class RecordedLegs:
    """Estimates the base's velocity and the feet's contacts, block by block and in bounded memory."""

    def __init__(self, drawing: PosableRobot | None, robot: Robot) -> None:
        self.feet: list[ReportedFoot] = []
        self._place = np.zeros(2)
        if drawing is None:
            return
        kinematics, measured = drawing.kinematics, set(drawing.kinematics.addresses.ids.tolist())
        driven = [foot for foot in drawing.find_feet() if foot.joints and measured.issuperset(foot.joints)]
        # A wheel without a shape has no known radius.
        feet = [
            foot
            for foot in driven
            if foot.depth_m > 0 and (foot.geoms or not is_wheel(kinematics, robot, foot))
        ]
        if not feet:
            return
        for foot in feet:
            name = drawing.model.body(foot.link).name or drawing.model.joint(foot.joints[-1]).name
            self.feet.append(ReportedFoot(name, foot.link, is_wheel(kinematics, robot, foot)))
        self._robot, self._batch_ticks = robot, math.ceil(robot.servo_hz)
        legs = copy_legs(kinematics, robot, feet)
        self._estimator = StandaloneEstimator(legs, len(robot.joints), robot.servo_hz)
        self._recorded_ns = self._clock_ns = 0

    def estimate(self, ticks: Rows, angles: Floats, sampled: Rows) -> Columns:
        """Take the next ticks, and return the estimates at those that are `sampled`. It needs feet."""
        rows = np.flatnonzero(sampled)
        velocity, (contacts, heights_m) = np.zeros((len(rows), 3)), np.zeros((2, len(rows), len(self.feet)))
        estimator, first_tick = self._estimator, self._estimator.stored
        for start in range(0, len(ticks), self._batch_ticks):
            end = start + self._batch_ticks
            self._store(ticks[start:end], angles[start:end])
            for sample in range(*rows.searchsorted([start, end])):
                if estimator.estimate(first_tick + rows[sample]):
                    velocity[sample], contacts[sample] = estimator.velocity, estimator.contacts
                    heights_m[sample] = estimator.foot_heights_m
        clearance_m = heights_m - heights_m.min(axis=1, keepdims=True)
        return {"base_velocity": velocity, "touching": contacts > 0, "clearance_m": clearance_m}

    def path(self, samples: Rows, base: Floats) -> Floats:
        """Integrate the estimated velocity to the base's x and y. `base` holds rotation matrices.

        The first sample repeats the last call's last.
        """
        velocity = np.zeros((len(samples), 2))
        if self.feet:
            upright = base[:, 2, 2] > FALLEN_COSINE
            velocity[upright] = np.einsum("nij,nj->ni", base[:, :2], samples["base_velocity"])[upright]
        path = np.vstack([self._place, level_steps_m(samples["time_ns"], velocity)]).cumsum(axis=0)
        self._place = path[-1]
        return path

    def _store(self, ticks: Rows, angles: Floats) -> None:
        spans_ns = np.diff(ticks["time_ns"], prepend=self._recorded_ns)
        clock_ns = self._clock_ns + spans_ns.clip(1, LONGEST_TICK_PERIODS * self._robot.period_ns).cumsum()
        self._recorded_ns, self._clock_ns = ticks["time_ns"][-1], clock_ns[-1]
        # Where the IMU gave nothing, the base counts as level and at rest.
        has_sample, imu = ticks["acceleration"].any(axis=1, keepdims=True), {}
        for name, level in (
            ("orientation", (1, 0, 0, 0)),
            ("angular_velocity", (0, 0, 0)),
            ("acceleration", (0, 0, STANDARD_GRAVITY)),
        ):
            usable = has_sample & np.isfinite(ticks[name]).all(axis=1, keepdims=True)
            imu[name] = np.where(usable, ticks[name], level)
        rates = {name: np.nan_to_num(ticks[name]) for name in ("velocity", "torque")}
        self._estimator.store(clock_ns, imu, {"position": angles} | rates)
