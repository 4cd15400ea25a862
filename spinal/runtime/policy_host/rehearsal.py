"""Warms the processor's caches just before a policy's step.

After 20 ms of sleep the caches are cold, and a step takes ten times as long. So the policy wakes early and
runs the step's code without keeping a result. How early depends on the network and the computer.
"""

from collections.abc import Callable

from spinal.common.libc import MICROSECOND, SECOND, now_ns
from spinal.runtime.policy_host.policy_runner import PolicyRunner

QUICK_STEP_NS = 400 * MICROSECOND
LONGEST_LEAD_NS = 800 * MICROSECOND
LEADS_IN_PERIOD = 4  # at least, since the policy keeps its core busy during the lead
# With these two, the lead settles where one rehearsal in 200 has no time for its second pass. The step after
# such a rehearsal takes twice as long. If that happened once in 100, it would set the 99th percentile.
LONGER_NS, SHORTER_NS = 100 * MICROSECOND, MICROSECOND // 2
SPARE_NS = 40 * MICROSECOND  # to get back to waiting, after a last pass of up to twice the usual time
TIMED_PASSES = 5


class Rehearsal:
    """One policy's rehearsal, and how long before a request it begins."""

    def __init__(self, runner: PolicyRunner, clock: Callable[[], int] = now_ns) -> None:
        # A slow network gains little, and its rehearsal would only delay the result.
        self._is_quick = is_quick = runner.step_ns < QUICK_STEP_NS
        self.run_once = runner.rehearse if is_quick else lambda: None
        self._clock, period_ns = clock, round(SECOND / runner.file.spec.rate_hz)
        self._longest_ns = min(LONGEST_LEAD_NS, period_ns // LEADS_IN_PERIOD)
        self.lead_ns = self._longest_ns
        # Not `step_ns`, since a pass also reads the fed signals, which may be large.
        self._spare_ns = SPARE_NS + 2 * min(self._time_pass() for _ in range(TIMED_PASSES))

    def _time_pass(self) -> int:
        began_ns = self._clock()
        self.run_once()
        return self._clock() - began_ns

    def run(self, request_ns: int) -> None:
        """Rehearse for the request that comes at this time, and adjust the lead of the next one."""
        self.run_once()
        last_pass_ns = request_ns - self._spare_ns
        if self._clock() < last_pass_ns:
            self.lead_ns -= SHORTER_NS
        else:
            self.lead_ns = min(self.lead_ns + LONGER_NS, self._longest_ns)
        while self._is_quick and self._clock() < last_pass_ns:  # the caches cool during any pause
            self.run_once()
