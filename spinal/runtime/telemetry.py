"""A ring of the last ticks. The servo overwrites it and never waits; a reader that lags loses ticks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spinal.common.kernels import inner
from spinal.common.records import as_array
from spinal.common.rotations import store
from spinal.runtime.memory import Servo


@inner
def record_tick(servo: Servo) -> None:
    status, imu = servo.status, servo.imu
    slot = status.counters.ticks % len(servo.tick_samples)
    sample = servo.tick_samples[slot]
    sample.time_ns, sample.phase, sample.cause = status.now_ns, status.phase, status.stop.cause
    sample.policy_steps = status.counters.policy_steps
    store(sample.command, status.command)
    store(sample.orientation, imu.orientation)
    store(sample.angular_velocity, imu.angular_velocity)
    store(sample.acceleration, imu.acceleration)
    for index, joint in enumerate(servo.joints):
        row = servo.joint_samples[slot * len(servo.joints) + index]
        row.position, row.velocity, row.torque = joint.position, joint.velocity, joint.torque
        row.temperature_c = servo.drives[joint.drive].temperature_c
        row.commanded_torque, row.target = joint.commanded_torque, joint.target


class Ticks(NamedTuple):
    samples: NDArray[Any]  # of `TickSample`
    joints: NDArray[Any]  # of `JointSample`, ticks by joints
    dropped: int


class TickReader:
    def __init__(self, servo: Servo) -> None:
        self._counters = servo.status.counters
        self._samples = as_array(servo.tick_samples)
        self._joints = as_array(servo.joint_samples).reshape(len(self._samples), -1)
        self._next = int(self._counters.ticks)

    def read(self) -> Ticks:
        """Copies of the ticks since the last call. The newest may still be in another core's store buffer."""
        capacity, end = len(self._samples), max(self._next, int(self._counters.ticks) - 1)
        numbers = np.arange(max(self._next, end - capacity), end)
        samples, joints = self._samples[numbers % capacity], self._joints[numbers % capacity]
        intact = numbers > self._counters.ticks + 1 - capacity  # the rest were overwritten during the copy
        dropped, self._next = end - self._next - int(intact.sum()), end
        return Ticks(samples[intact], joints[intact], dropped)
