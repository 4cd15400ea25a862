"""Gives the servo a simulation's time."""

import os
from collections.abc import Sequence

from spinal.drivers.links.shared_clock import WaitingClock

SLACK_PERIODS = 2


class SimulatedTime:
    """Moves the servo's clock on as the simulation's does, and never back.

    A tick should wait for the joints' state of its own time. So the oldest joint's stamp leads, and the
    clock's topic takes over only if that falls behind. A slow clock topic then does no harm either.
    """

    def __init__(self, clock: WaitingClock, period_ns: int) -> None:
        self.clock, self._period_ns = clock, period_ns
        self._topic_ns: int | None = None
        self._last_ns: int | None = None
        self._offset_ns: int | None = None

    def take_topic(self, time_ns: int | None) -> bool:
        """Take a time from the clock's topic, if one has come. Return whether it is earlier than the last."""
        if time_ns is None:
            return False
        went_back, self._topic_ns = time_ns < (self._topic_ns or 0), time_ns
        return went_back

    def forget_topic(self) -> None:
        """Drop the topic's last time, which is from before a jump back that the stamps have shown."""
        self._topic_ns = None

    def advance(self, stamps_ns: Sequence[int]) -> None:
        """Release the ticks that are due, given the stamp of each joint."""
        clock, slack_ns = self.clock, SLACK_PERIODS * self._period_ns
        leading_ns = [*stamps_ns, *([] if self._topic_ns is None else [self._topic_ns])]
        if not leading_ns:
            return
        now_ns = max([max(leading_ns) - slack_ns, *([min(stamps_ns)] if stamps_ns else [])])
        if now_ns == self._last_ns:
            return
        self._last_ns, tick_ns, devices_ns = now_ns, int(clock.tick_ns), int(clock.devices_ns)
        if self._offset_ns is None or clock.heartbeats == 0:  # time begins when the servo does
            self._offset_ns = tick_ns + self._period_ns // 2 - now_ns  # so stamps fall between two ticks
        self._offset_ns = max(self._offset_ns, max(tick_ns, devices_ns) - now_ns)
        clock.devices_ns = now_ns + self._offset_ns
        os.eventfd_write(int(clock.servo_eventfd), 1)
