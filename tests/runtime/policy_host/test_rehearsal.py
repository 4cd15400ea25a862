"""How early a policy wakes to warm its caches."""

from types import SimpleNamespace

import pytest

from spinal.common.libc import MICROSECOND, SECOND
from spinal.runtime.policy_host.rehearsal import LONGEST_LEAD_NS, Rehearsal


class TimedRunner:
    """A policy on virtual time, whose first pass after a sleep finds cold caches."""

    def __init__(self, cold_us, warm_us, rate_hz=50, signals_us=0):
        self.file = SimpleNamespace(spec=SimpleNamespace(rate_hz=rate_hz))
        self._cold_ns, self.step_ns = cold_us * MICROSECOND, warm_us * MICROSECOND
        self._warm_ns = self.step_ns + signals_us * MICROSECOND
        self.now_ns = self.passes = 0
        self.rehearsal = Rehearsal(self, lambda: self.now_ns)

    def rehearse(self):
        self.now_ns += self._warm_ns if self.passes else self._cold_ns
        self.passes += 1

    def step(self):
        """Wake for a request at time zero. Return the number of passes, and when they ended."""
        self.now_ns, self.passes = -self.rehearsal.lead_ns, 0
        self.rehearsal.run(0)
        return self.passes, self.now_ns


@pytest.mark.parametrize(("cold_us", "warm_us"), [(30, 5), (240, 20), (550, 60)])
def test_the_lead_settles_where_two_passes_end_shortly_before_the_request(cold_us, warm_us):
    runner = TimedRunner(cold_us, warm_us)
    steps = [runner.step() for _ in range(3000)]
    assert sum(passes >= 2 for passes, _ in steps) > 0.99 * len(steps)
    assert all(-200 * MICROSECOND < ended_ns < 0 for _, ended_ns in steps)
    assert runner.rehearsal.lead_ns < (cold_us + 2 * warm_us + 150) * MICROSECOND


@pytest.mark.parametrize(("rate_hz", "longest_ns"), [(50, LONGEST_LEAD_NS), (1000, SECOND // 4000)])
def test_a_rehearsal_that_never_fits_has_one_pass_and_a_bounded_lead(rate_hz, longest_ns):
    runner = TimedRunner(900, 100, rate_hz)
    assert {runner.step()[0] for _ in range(100)} == {1}
    assert runner.rehearsal.lead_ns == longest_ns


def test_a_slow_network_is_not_rehearsed():
    runner = TimedRunner(3000, 1000)
    assert {runner.step()[0] for _ in range(100)} == {0}


def test_passes_that_read_large_signals_still_end_before_the_request():
    runner = TimedRunner(200, 10, signals_us=120)
    assert max(runner.step()[1] for _ in range(100)) < 0
