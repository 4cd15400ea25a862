"""The stamps of ticks, on clocks that the test sets."""

from types import SimpleNamespace

import numpy as np
import pytest

from spinal.service.ros.stamps import TickStamps

MS = 10**6


@pytest.fixture
def clocks():
    clocks = SimpleNamespace(now_ms=0, ros_lead_ms=5000)
    stamps = TickStamps(lambda: (clocks.now_ms + clocks.ros_lead_ms) * MS, lambda: clocks.now_ms / 1000)

    def stamp_ms(tick_ms, error_ms=0):
        """Stamp a tick 10 ms after it happened."""
        clocks.now_ms = tick_ms + 10
        return stamps.of((tick_ms + error_ms) / 1000, tick_ms * MS) / MS

    clocks.stamp_ms = stamp_ms
    return clocks


def test_a_stamp_is_the_time_of_the_tick_and_not_of_publishing(clocks):
    assert [clocks.stamp_ms(each) for each in (100, 120)] == [5100, 5120]


def test_stamps_rise_after_a_late_reply_and_return_to_the_true_times(clocks):
    found = [clocks.stamp_ms(100, error_ms=8), *map(clocks.stamp_ms, range(102, 122, 2))]
    assert np.diff(found).min() >= 1
    assert found[-1] == 5120


def test_stamps_follow_a_clock_that_goes_back(clocks):
    clocks.stamp_ms(100)
    clocks.ros_lead_ms = 1000
    assert clocks.stamp_ms(120) == 1120
