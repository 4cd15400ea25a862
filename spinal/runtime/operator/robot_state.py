"""Copies the robot's state out of the servo's rings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinal.common.libc import fence
from spinal.common.records import Floats, dtype_of
from spinal.common.robot_state import RobotState
from spinal.runtime.loop.memory.rings import JointSample, TickSample
from spinal.runtime.loop.memory.servo import Counters, Servo
from spinal.runtime.loop.states import Phase

_PHASES = tuple(Phase)  # indexing this is quicker than calling the enum
_UPRIGHT = np.frombuffer(np.array([1.0, 0.0, 0.0, 0.0]).tobytes())


class StateReader:
    """Reads the newest finished tick. It takes no lock, and never waits for the servo.

    The servo's working memory changes during a tick, but a finished tick stays in the rings until they wrap.
    """

    def __init__(self, servo: Servo) -> None:
        self._tick_count = plain_array(servo.status.counters, Counters)["ticks"]
        self._ticks = plain_array(servo.tick_samples, TickSample)
        self._joints = plain_array(servo.joint_samples, JointSample).reshape(len(self._ticks), -1)

    def read(self) -> RobotState:
        while True:
            tick = self._tick_count.item() - 1
            slot = tick % len(self._ticks)
            fence()
            # An array over bytes is both a copy and read-only.
            sample = np.frombuffer(self._ticks[slot : slot + 1].tobytes(), self._ticks.dtype)
            joints = np.frombuffer(self._joints[slot].tobytes(), self._joints.dtype)
            fence()
            # Otherwise this process stalled for so long that the servo has reached the slot again.
            if self._tick_count.item() - tick < len(self._ticks):
                break
        return RobotState(
            tick,
            sample["time_ns"].item(),
            _PHASES[sample["phase"].item()],
            joints["position"],
            joints["velocity"],
            joints["torque"],
            joints["temperature_c"],
            joints["target"]["position"],
            sample["orientation"][0] if tick >= 0 else _UPRIGHT,
            sample["angular_velocity"][0],
            sample["acceleration"][0],
        )

    def readings(self, after_tick: int, until_tick: int) -> Floats:
        """Return a row of readings for each tick after the one and up to the other, at most half a ring."""
        ring = len(self._ticks)
        slots = np.arange(max(after_tick, until_tick - ring // 2, -1) + 1, until_tick + 1) % ring
        ticks, joints = self._ticks[slots], self._joints[slots]
        fence()
        columns = [
            ticks["time_ns"] - ticks["time_ns"][-1:],
            *(ticks[name] for name in ("orientation", "angular_velocity", "acceleration")),
            *(joints[name] for name in ("position", "velocity", "torque")),
        ]
        is_overwritten = self._tick_count.item() - until_tick >= ring // 2
        return np.column_stack(columns)[: 0 if is_overwritten else None]


def plain_array(records: Any, kind: type) -> NDArray[Any]:
    """View records without `np.record`, which makes looking up a field several times slower."""
    return np.frombuffer(records, np.dtype((np.void, dtype_of(kind))))
