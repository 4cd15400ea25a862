"""Lets the program's threads sleep until the live servo has finished a tick."""

import time
from collections.abc import Callable

import numpy as np

from spinal.common import futex
from spinal.common.libc import MILLISECOND, SECOND, fence, full_fence_for_python
from spinal.runtime.loop.memory.rings import TickSample
from spinal.runtime.loop.memory.servo import Counters, Servo
from spinal.runtime.loop.states import may_be_enabled
from spinal.runtime.operator.robot_state import plain_array
from spinal.runtime.processes.servo_io import ServoIO
from spinal.runtime.processes.waiting_clock import HangDetector

LONGEST_WAIT_NS = 50 * MILLISECOND  # between two looks at whether the servo is still there
EARLY_NS = 2 * MILLISECOND


class TickWaiter:
    """Waits on the servo's futex. The servo makes a system call only in a tick that someone awaits."""

    def __init__(self, servo: Servo, io: ServoIO, clock: Callable[[], int]) -> None:
        self._servo, self._control, self._clock = servo, io.control, clock
        self._shared_clock = io.clock
        self._count = plain_array(servo.status.counters, Counters)["ticks"]
        self._times = plain_array(servo.tick_samples, TickSample)["time_ns"]
        self._word = np.asarray(io.control)["next_tick"]["awaited"]
        self._wait = futex.waiter(self._word.ctypes.data, LONGEST_WAIT_NS)
        self._full_fence = full_fence_for_python()

    def __call__(self, due_ns: int) -> bool:
        """Wait for a tick at or after this time. Return False once the servo is gone."""
        hang_detector = HangDetector()
        while not self._has_ended():
            # Long before that tick, a plain sleep spares the servo the calls that would wake this thread.
            if (early_ns := due_ns - self._clock() - EARLY_NS) > 0:
                time.sleep(min(early_ns, LONGEST_WAIT_NS) / SECOND)
            elif not self._has_come(due_ns):
                self._word[()] = 1
                self._full_fence()  # either the servo sees the word, or this thread sees the tick
                if not self._has_come(due_ns):
                    self._wait()
            if self._has_come(due_ns):
                return True
            # A servo that waits out a pause of its simulation makes no tick.
            if hang_detector.is_too_long(self._count.item() + self._shared_clock.heartbeats):
                break
        return False

    def _has_come(self, due_ns: int) -> bool:
        tick = self._count.item() - 1
        fence()
        return bool(self._times[tick % len(self._times)] >= due_ns)

    def _has_ended(self) -> bool:
        """Return whether the run is over. The supervisor first stops the robot of a servo that is lost."""
        servo = self._servo
        return bool(
            self._control.exit_requested
            or (servo.mailbox.servo_lost and not may_be_enabled(servo.status.phase))
        )
