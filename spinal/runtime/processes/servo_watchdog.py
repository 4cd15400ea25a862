"""The supervisor's watchdog, which takes over from a lost servo. It needs no GIL, which could delay it."""

import os
import signal

from spinal.common import libc
from spinal.common.kernels import bind, inner, kernel
from spinal.common.libc import MILLISECOND
from spinal.common.processes import Priority, become_realtime
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.states import may_be_enabled
from spinal.runtime.policy_host.rehearsal import LONGEST_LEAD_NS
from spinal.runtime.processes.servo_io import ServoIO, run_ticks
from spinal.runtime.processes.servo_process import BATCH_NS, tick_until_released
from spinal.runtime.processes.waiting_clock import HANG_TIMEOUT_NS, counted_ns

POLL_NS, SHORTEST_POLL_NS = 4 * MILLISECOND, MILLISECOND // 2
GRACE_NS = 2 * MILLISECOND
TAKEOVER_NS = 200 * MILLISECOND  # of damping before this thread first needs the GIL
_SIGKILL = int(signal.SIGKILL)


@kernel
def _watch(servo: Servo, io: ServoIO, pid: int, pidfd: int) -> None:
    """Return once the servo has exited as told, or after taking its place."""
    control = io.control
    ended = (
        _watch_on_waiting_clock(servo, io, pidfd) if io.clock.is_used else _watch_heartbeat(servo, io, pidfd)
    )
    if ended and control.exit_requested and not may_be_enabled(servo.status.phase):
        return
    libc.kill(pid, _SIGKILL)  # it never runs again, even if it was only frozen
    servo.mailbox.servo_lost = True
    control.policy_wait.spare_ns, control.deadline_ns = 0, 0
    run_ticks(servo, io, TAKEOVER_NS // servo.settings.period_ns + 1)


@inner
def _watch_heartbeat(servo: Servo, io: ServoIO, pidfd: int) -> bool:
    """Renew the supervisor's lease. Return True once the servo has ended, and False once it has hung."""
    control, settings = io.control, servo.settings
    while True:
        now_ns = libc.monotonic_ns()
        servo.mailbox.supervised_until_ns = now_ns + settings.supervisor_silence_ns
        # With nothing enabled there is no hurry, and a busy host may still be starting the servo.
        allowed_ns = (
            settings.servo_silence_ns if may_be_enabled(servo.status.phase) else settings.setup_timeout_ns
        )
        heartbeat_ns = control.heartbeat_ns
        overdue = now_ns - heartbeat_ns >= allowed_ns
        # After a stall of the whole host both wake at once, so an overdue servo gets a moment more.
        poll_ns = next_poll_ns(now_ns, settings.period_ns, servo.exchange.due_ns)
        until_ns = now_ns + GRACE_NS if overdue else min(poll_ns, heartbeat_ns + allowed_ns)
        ended = libc.wait_readable(pidfd, until_ns)
        on_time = libc.monotonic_ns() - now_ns < 2 * GRACE_NS
        if ended or (overdue and on_time and control.heartbeat_ns == heartbeat_ns):
            return ended


@inner
def next_poll_ns(now_ns: int, period_ns: int, step_due_ns: int) -> int:
    """Return when to wake next, within `POLL_NS`: between two ticks, and not during the policy's rehearsal.

    This thread has the highest priority. Waking, it pushes the servo or the policy onto the other's core,
    where the caches are cold, and then the policy's result misses its tick.
    """
    latest_ns = now_ns + POLL_NS
    poll_ns = latest_ns - (latest_ns - period_ns // 2) % period_ns
    if step_due_ns - LONGEST_LEAD_NS <= poll_ns < step_due_ns:
        poll_ns -= period_ns
    return poll_ns if poll_ns - now_ns >= SHORTEST_POLL_NS else latest_ns


@inner
def _watch_on_waiting_clock(servo: Servo, io: ServoIO, pidfd: int) -> bool:
    """Do the same as `_watch_heartbeat`, on a waiting clock."""
    clock, silent_ns = io.clock, 0
    while silent_ns < HANG_TIMEOUT_NS:
        # The servo begins a batch of ticks only if the lease covers it.
        servo.mailbox.supervised_until_ns = clock.tick_ns + 2 * max(BATCH_NS, servo.settings.period_ns)
        heartbeats, began_ns = clock.heartbeats, libc.monotonic_ns()
        if libc.wait_readable(pidfd, began_ns + POLL_NS):
            return True
        silent_ns = (
            silent_ns + counted_ns(libc.monotonic_ns() - began_ns) if clock.heartbeats == heartbeats else 0
        )
    return False


def compile_kernels(servo: Servo, io: ServoIO) -> None:
    bind(run_ticks, servo, io, 0)
    bind(_watch, servo, io, 0, 0)


def watch(servo: Servo, io: ServoIO, pid: int, pidfd: int) -> None:
    """Watch the servo's process and, if it is lost, run the tick in its place until the robot has stopped."""
    become_realtime(Priority.WATCHDOG)
    bind(_watch, servo, io, pid, pidfd)()
    if servo.mailbox.servo_lost:
        tick_until_released(servo, io, os.getppid())
