"""How long a tick waits for a result, and when the next tick starts."""

import random

import pytest

from spinal.common.libc import MICROSECOND, MILLISECOND
from spinal.common.records import record
from spinal.runtime.processes import policy_wait
from spinal.runtime.processes.policy_process import first_tick_ns

PERIOD_NS, SPARE_NS = MILLISECOND, 190 * MICROSECOND


class Ticks:
    """The live loop's waits, on virtual time."""

    def __init__(self, spare_ns=SPARE_NS):
        self.wait, self.now_ns = record(policy_wait.PolicyWait), 7 * PERIOD_NS
        self.wait.spare_ns = spare_ns

    def run(self, result_us=None):
        """Run a tick, whose result comes after this time if it requests one. Return when it sends."""
        sent_ns = self.now_ns
        if result_us is not None:
            deadline_ns = policy_wait.deadline_ns(self.wait, self.now_ns, PERIOD_NS)
            sent_ns = min(deadline_ns, self.now_ns + result_us * MICROSECOND)
            policy_wait.settle(self.wait, self.now_ns, sent_ns, PERIOD_NS)
        self.now_ns = policy_wait.next_tick_ns(self.wait, self.now_ns, PERIOD_NS)
        return sent_ns

    def step(self, result_us):
        """Run a tick with a request and one without. Return the wait, and how late the second began."""
        began_ns = self.now_ns
        waited_ns = self.run(result_us) - began_ns
        return waited_ns // MICROSECOND, (self.run() - began_ns - PERIOD_NS) // MICROSECOND


def test_a_result_that_is_a_little_late_leaves_in_its_tick_and_puts_off_only_the_next():
    ticks = Ticks()
    assert ticks.step(100) == (100, 0)
    assert ticks.step(250) == (250, 60)
    assert ticks.now_ns == 11 * PERIOD_NS


def test_a_policy_that_is_never_in_time_gets_no_overtime():
    ticks = Ticks()
    assert {ticks.step(250) for _ in range(50)} == {(190, 0)}


def test_a_policy_that_turns_slow_soon_loses_its_overtime():
    ticks = Ticks()
    for _ in range(1000):
        ticks.step(100)
    steps = [ticks.step(5000) for _ in range(50)]
    assert steps == [(380, 190)] * policy_wait.MOST_CREDIT + [(190, 0)] * (50 - policy_wait.MOST_CREDIT)


@pytest.mark.parametrize(("spare_us", "longest_us"), [(0, 0), (150, 300), (400, 500), (730, 730)])
def test_overtime_at_most_doubles_the_wait_and_ends_by_the_middle_of_the_period(spare_us, longest_us):
    ticks = Ticks(spare_us * MICROSECOND)
    ticks.wait.credit = 1
    assert ticks.step(5000) == (longest_us, longest_us - spare_us)


@pytest.mark.parametrize("spare_us", [150, 190, 400, 730])
@pytest.mark.parametrize("ticks_per_step", [1, 2])
def test_every_reply_is_back_by_the_next_tick_and_no_tick_is_skipped(spare_us, ticks_per_step):
    ticks, choices = Ticks(spare_us * MICROSECOND), random.Random(0)
    busy_ns, first_ns = PERIOD_NS - spare_us * MICROSECOND, ticks.now_ns
    for number in range(3999):
        result_us = None if number % ticks_per_step else choices.choice([20, 100, choices.randrange(900)])
        assert ticks.run(result_us) + busy_ns <= ticks.now_ns
    ticks.run()
    assert ticks.now_ns == first_ns + 4000 * PERIOD_NS


def test_a_policy_that_steps_in_every_tick_does_not_make_the_ticks_drift():
    ticks = Ticks()
    ticks.wait.credit = policy_wait.MOST_CREDIT
    for number in range(8, 100):
        ticks.run(5000)
        assert 0 <= ticks.now_ns - number * PERIOD_NS <= SPARE_NS


def test_a_stall_during_the_wait_puts_off_the_next_tick_by_no_more_than_the_overtime():
    ticks = Ticks()
    ticks.wait.credit = 1
    policy_wait.settle(ticks.wait, ticks.now_ns, ticks.now_ns + 50 * MILLISECOND, PERIOD_NS)
    assert policy_wait.next_tick_ns(ticks.wait, ticks.now_ns, PERIOD_NS) == 8 * PERIOD_NS + SPARE_NS


def test_a_step_that_is_due_between_ticks_is_expected_with_the_later_one():
    assert [first_tick_ns(due_ns, 1000) for due_ns in (3000, 3001, 3999)] == [3000, 4000, 4000]
