"""Follows the time of another program's simulation, which waits for nobody but may slow down or pause.

Time stands still during a pause, so no threshold sees it. If the simulation is gone, or someone wants to end
the run during a pause, time goes on by the wall clock, and the usual checks stop the robot.
"""

from spinal.common import libc
from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.processes.waiting_clock import HANG_TIMEOUT_NS, wait_once

PAUSE_NS = SECOND // 2  # a stop that must not wait does so for this long, as the simulation may only be slow
LEASE_WAIT_NS = 12 * MILLISECOND  # for the watchdog to see that time has jumped


@separate
def await_tick(clock: WaitingClock, servo: Servo, is_exiting: bool) -> int:
    """Wait until the simulation has reached the next tick, and return its time. Missed ticks are skipped."""
    period_ns = servo.settings.period_ns
    tick_ns = (clock.tick_ns // period_ns + 1) * period_ns
    if clock.runs_free:
        libc.sleep_until(tick_ns + clock.lag_ns)
        clock.runs_free = clock.devices_ns == clock.stood_ns
    else:
        _await_simulation(clock, servo, tick_ns, is_exiting)
        clock.lag_ns = libc.monotonic_ns() - max(tick_ns, clock.devices_ns)
    libc.fence()
    tick_ns = max(tick_ns, clock.devices_ns // period_ns * period_ns)
    had_lease = clock.tick_ns <= servo.mailbox.supervised_until_ns
    clock.tick_ns = tick_ns
    deadline_ns = libc.monotonic_ns() + LEASE_WAIT_NS
    while had_lease and servo.mailbox.supervised_until_ns < tick_ns and libc.monotonic_ns() < deadline_ns:
        libc.sleep_until(libc.monotonic_ns() + MILLISECOND)
    clock.heartbeats += 1
    return tick_ns


@inner
def _await_simulation(clock: WaitingClock, servo: Servo, tick_ns: int, is_exiting: bool) -> None:
    paused_ns = silent_ns = 0
    while clock.devices_ns < tick_ns:
        heartbeats, stood_ns = clock.devices_heartbeats, clock.devices_ns
        waited_ns = wait_once(clock, clock.servo_eventfd)
        paused_ns = paused_ns + waited_ns if clock.devices_ns == stood_ns else 0
        silent_ns = silent_ns + waited_ns if clock.devices_heartbeats == heartbeats else 0
        must_go_on = is_exiting or clock.is_abandoned or _has_urgent_request(servo)
        if silent_ns >= HANG_TIMEOUT_NS or (must_go_on and paused_ns >= PAUSE_NS):
            clock.runs_free, clock.stood_ns = True, stood_ns
            return


@inner
def _has_urgent_request(servo: Servo) -> bool:
    asked, seen = servo.mailbox, servo.status.requests
    return (
        asked.estop != seen.estop
        or asked.hurry != seen.hurry
        or asked.switch_openings != seen.switch_openings
        or asked.servo_lost
    )
