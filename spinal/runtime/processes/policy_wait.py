"""How long a live tick waits for the policy's result before it sends the old targets.

A tick may always wait for the time that its links can spare. A result that misses this by a little would
leave a whole period later. So the tick may wait overtime for a policy that is usually in time. The next tick
is then put off by as much, so that it still finds every reply. The tick after that one is on time again.
"""

from spinal.common.kernels import inner
from spinal.common.records import Record

MOST_CREDIT = 16


class PolicyWait(Record):
    """The state of the waits for results."""

    spare_ns: int  # of each period, which the links do not need
    credit: int  # a result in time earns one, and a wait beyond the spare time costs one
    put_off_ns: int  # by how much the next tick starts late
    late_ns: int  # by how much this tick was put off, which comes out of its spare time


@inner
def _spare_ends_ns(wait: PolicyWait, began_ns: int) -> int:
    return began_ns - wait.late_ns + wait.spare_ns


@inner
def deadline_ns(wait: PolicyWait, began_ns: int, period_ns: int) -> int:
    """Return when a tick stops waiting. Overtime ends by the middle of the period."""
    if wait.credit == 0:
        return _spare_ends_ns(wait, began_ns)
    overtime_ends_ns = began_ns // period_ns * period_ns + min(2 * wait.spare_ns, period_ns // 2)
    return max(_spare_ends_ns(wait, began_ns), overtime_ends_ns)


@inner
def settle(wait: PolicyWait, began_ns: int, ended_ns: int, period_ns: int) -> None:
    """Account for a wait that has ended, with or without a result."""
    if ended_ns < _spare_ends_ns(wait, began_ns):
        wait.credit = min(wait.credit + 1, MOST_CREDIT)
        return
    latest_ns = deadline_ns(wait, began_ns, period_ns)
    if latest_ns > _spare_ends_ns(wait, began_ns):
        wait.put_off_ns = min(ended_ns, latest_ns) - began_ns // period_ns * period_ns - wait.spare_ns
    wait.credit = max(wait.credit - 1, 0)


@inner
def next_tick_ns(wait: PolicyWait, now_ns: int, period_ns: int) -> int:
    """Return when the tick after that of `now_ns` starts."""
    on_time_ns = (now_ns // period_ns + 1) * period_ns + wait.put_off_ns
    wait.late_ns, wait.put_off_ns = wait.put_off_ns, 0
    # Missed ticks are skipped, and a late one is not followed at once: the link needs its time.
    return max(on_time_ns, now_ns + period_ns // 2)
