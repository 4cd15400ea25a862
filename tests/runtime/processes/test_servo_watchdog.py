"""When the supervisor's watchdog wakes."""

import pytest

from spinal.common.libc import MICROSECOND, MILLISECOND, SECOND
from spinal.runtime.policy_host.rehearsal import LONGEST_LEAD_NS
from spinal.runtime.processes.servo_watchdog import POLL_NS, next_poll_ns

STEP_NS, LATENCY_NS = 20 * MILLISECOND, 37 * MICROSECOND


def polls(servo_hz, now_ns):
    """Yield, for two seconds, when the watchdog goes to sleep and when it wants to wake."""
    while now_ns < 2 * SECOND:
        poll_ns = next_poll_ns(now_ns, SECOND // servo_hz, (now_ns // STEP_NS + 1) * STEP_NS)
        yield now_ns, poll_ns
        now_ns = poll_ns + LATENCY_NS


@pytest.mark.parametrize("servo_hz", [50, 100, 200, 250, 333, 500, 1000, 2000, 4000])
def test_the_lease_is_renewed_within_every_poll_and_not_much_more_often(servo_hz):
    sleeps_ns = [poll_ns - now_ns for now_ns, poll_ns in polls(servo_hz, 123_456)]
    assert min(sleeps_ns) > 0
    assert max(sleeps_ns) <= POLL_NS
    assert sum(sleeps_ns) / len(sleeps_ns) > POLL_NS / 2


@pytest.mark.parametrize("servo_hz", [250, 500, 1000])
@pytest.mark.parametrize("first_ns", range(0, POLL_NS, 700 * MICROSECOND))
def test_it_wakes_between_ticks_and_never_during_a_rehearsal(servo_hz, first_ns):
    period_ns = SECOND // servo_hz
    for _, poll_ns in list(polls(servo_hz, first_ns))[2:]:
        assert poll_ns % period_ns == period_ns // 2
        assert -poll_ns % STEP_NS > LONGEST_LEAD_NS
