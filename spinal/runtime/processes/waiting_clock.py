"""A clock that waits for a busy computer. Only simulated devices can follow it.

The servo and the devices take turns, one tick at a time, and no faster than the wall clock. Time stands still
while any of them, the policy or the supervisor is late, so no threshold sees the delay. A process that stays
away for `HANG_TIMEOUT_NS` has hung: time then goes on without it, and the usual checks stop the robot.
"""

from spinal.common import libc
from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.runtime.loop import policy_exchange
from spinal.runtime.loop.memory.servo import Servo

HANG_TIMEOUT_NS = 5 * SECOND
POLL_NS = 20 * MILLISECOND
LONGEST_POLL_NS = 200 * MILLISECOND  # in a longer one, whoever waits did not run either
CATCH_UP_NS = 20 * MILLISECOND  # a delay up to this long is made up for


def eventfds_of(clock: WaitingClock | None) -> list[int]:
    """Return the descriptors that the servo's process and the devices' must keep."""
    return [] if clock is None else [int(clock.devices_eventfd), int(clock.servo_eventfd)]


@inner
def counted_ns(elapsed_ns: int) -> int:
    """Return the part of a wait that counts towards a hang. A stall of the whole computer does not."""
    return min(elapsed_ns, LONGEST_POLL_NS)


@inner
def wait_once(clock: WaitingClock, eventfd: int) -> int:
    """Wait briefly for an eventfd, and return the time that counts towards a hang."""
    began_ns = libc.monotonic_ns()
    libc.wait_eventfd(eventfd, began_ns + POLL_NS)
    clock.heartbeats += 1
    return counted_ns(libc.monotonic_ns() - began_ns)


@separate
def await_tick(clock: WaitingClock, period_ns: int) -> int:
    """Let the devices run until the next tick, and return its time."""
    is_first = clock.heartbeats == 0
    devices_keep_up = clock.devices_ns >= clock.tick_ns
    libc.fence()
    clock.tick_ns = tick_ns = (clock.tick_ns // period_ns + 1) * period_ns
    libc.signal_eventfd(clock.devices_eventfd)
    libc.sleep_until(tick_ns + clock.lag_ns)
    spent_ns = 0
    while devices_keep_up and clock.devices_ns < tick_ns and spent_ns < HANG_TIMEOUT_NS:
        spent_ns += wait_once(clock, clock.servo_eventfd)
    libc.fence()
    late_ns = libc.monotonic_ns() - tick_ns - clock.lag_ns
    if is_first:
        clock.lag_ns += late_ns
    elif late_ns > CATCH_UP_NS:
        clock.lag_ns += late_ns - CATCH_UP_NS
        clock.waited_ns += late_ns - CATCH_UP_NS
    clock.heartbeats += 1
    return tick_ns


@inner
def await_result(clock: WaitingClock, servo: Servo, eventfd: int) -> bool:
    """Wait for the result of the open request. Return False while it is to be withheld."""
    if servo.status.now_ns < servo.status.policy.requested_ns + clock.policy_delay_ns:
        return False
    spent_ns = 0
    while not policy_exchange.is_completed(servo) and clock.hung_request != servo.exchange.requested:
        spent_ns += wait_once(clock, eventfd)
        if spent_ns >= HANG_TIMEOUT_NS:
            clock.hung_request = servo.exchange.requested
    return True


class HangDetector:
    """Tells from a heartbeat that a process has hung, and that it is not the whole computer that stalled."""

    def __init__(self) -> None:
        self._heartbeat: int | None = None
        self._polled_ns = self._silent_ns = 0

    def is_too_long(self, heartbeat: int) -> bool:
        """Return whether `heartbeat` has stood still for too long. Call this several times a second."""
        now_ns = libc.now_ns()
        if heartbeat == self._heartbeat:
            self._silent_ns += counted_ns(now_ns - self._polled_ns)
        else:
            self._silent_ns = 0
        self._heartbeat, self._polled_ns = int(heartbeat), now_ns
        return self._silent_ns >= HANG_TIMEOUT_NS
