"""`spinal-servo`, the process that runs the tick and is the only writer of the links."""

import gc
import mmap
import os
import signal
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from spinal.common.errors import Refused
from spinal.common.kernels import bind
from spinal.common.libc import MILLISECOND, now_ns
from spinal.common.processes import STOP_SIGNALS, Child, Priority, become_realtime, keep_in_memory
from spinal.common.records import shared_zeros
from spinal.drivers.links.link import Join
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.states import may_be_enabled
from spinal.runtime.operator.requests import request
from spinal.runtime.processes.servo_io import ServoIO, run_ticks
from spinal.runtime.processes.waiting_clock import HangDetector

BATCH_NS = 50 * MILLISECOND  # between two checks of signals and the parent
POLL_S = 0.002
JOIN_TIMEOUT_S = 30.0


def start(
    servo: Servo, io: ServoIO, descriptors: Sequence[int], join: Join | None, stack: ExitStack
) -> Child:
    """Fork the servo, which ends with `stack`. If the link needs joining, both processes have done so."""
    supervisor_pid, has_joined = os.getpid(), shared_zeros(1, bool)

    def join_and_serve() -> None:
        with ExitStack() as own:
            if join:
                join(io.transport, own, True)
                io.control.heartbeat_ns, has_joined[0] = now_ns(), True
            serve(servo, io, supervisor_pid)

    if join:
        join(io.transport, stack, False)
    io.control.heartbeat_ns = now_ns()
    child = Child("spinal-servo", join_and_serve, descriptors)
    stack.callback(child.end, grace_s=1)
    deadline = time.monotonic() + JOIN_TIMEOUT_S
    while join and not has_joined[0]:
        if child.has_ended(POLL_S) or time.monotonic() > deadline:
            raise Refused("the servo's process could not open the link to the robot; see the error above")
    return child


def serve(servo: Servo, io: ServoIO, supervisor_pid: int) -> None:
    """Run the servo process until the supervisor releases it or is lost."""
    gc.disable()

    interrupted = -1  # the count of armings at the last Ctrl-C

    def obey_signal(number: int, _: object) -> None:
        """Request a stop, and an e-stop at a second Ctrl-C, even if the supervisor's handler cannot run."""
        nonlocal interrupted
        request(servo.mailbox, "hurry", is_supervisor=False)
        if number == signal.SIGINT and may_be_enabled(servo.status.phase):
            if interrupted == servo.status.counters.times_armed:
                request(servo.mailbox, "estop", is_supervisor=False)
            interrupted = int(servo.status.counters.times_armed)

    for number in STOP_SIGNALS:
        signal.signal(number, obey_signal)
    keep_in_memory()
    _map_pages((servo.tick_samples, servo.joint_samples, servo.rings))
    become_realtime(Priority.SERVO)
    tick_until_released(servo, io, supervisor_pid)


def _map_pages(arrays: Iterable[Any]) -> None:
    """Read each page once. A fork does not map shared memory, so ticks would fault as they fill the rings."""
    for each in arrays:
        if isinstance(each, tuple):
            _map_pages(each)
        else:
            np.frombuffer(each, np.uint8)[:: mmap.PAGESIZE].sum()


def tick_until_released(servo: Servo, io: ServoIO, parent_pid: int) -> None:
    """Tick until told to exit, or orphaned; but never exit while a drive may be enabled."""
    count = max(1, BATCH_NS // servo.settings.period_ns)
    run_batch = bind(run_ticks, servo, io, count)
    while True:
        # Once it has begun, the time of an outside simulation cannot be held.
        may_hold = io.clock.is_used and not (io.clock.is_outside and io.clock.heartbeats)
        if may_hold and not servo.mailbox.servo_lost:
            _await_supervisor(servo, io, count * servo.settings.period_ns, parent_pid)
        exiting = io.control.exit_requested or os.getppid() != parent_pid
        run_batch()
        if exiting and not may_be_enabled(servo.status.phase):
            return


def _await_supervisor(servo: Servo, io: ServoIO, span_ns: int, supervisor_pid: int) -> None:
    """Hold a waiting clock while the supervisor's lease would end within `span_ns`, unless it is lost."""
    hang_detector = HangDetector()
    while 0 <= (until_ns := servo.mailbox.supervised_until_ns) - io.clock.tick_ns < span_ns:
        if os.getppid() != supervisor_pid or hang_detector.is_too_long(until_ns):
            return
        time.sleep(POLL_S)
