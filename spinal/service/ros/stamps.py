"""Gives the servo's ticks their times on ROS's clock."""

import time
from collections.abc import Callable

READINGS = 3  # of the two clocks, since this thread can be interrupted between them


class TickStamps:
    """Stamps ticks in order. The stamps rise, unless ROS's own clock stands still or goes back."""

    def __init__(self, ros_ns: Callable[[], int], monotonic_s: Callable[[], float] = time.monotonic) -> None:
        self._ros_ns, self._monotonic_s = ros_ns, monotonic_s
        self._stamp_ns = self._tick_ns = 0

    def of(self, measured_s: float, tick_ns: int) -> int:
        """Return the stamp of a tick, from its time on this computer's clock and on the servo's."""
        readings = [(self._monotonic_s(), self._ros_ns(), self._monotonic_s()) for _ in range(READINGS)]
        before_s, now_ns, _ = min(readings, key=lambda each: each[2] - each[0])
        stamp_ns = now_ns - round((before_s - measured_s) * 1e9)
        if self._stamp_ns and self._stamp_ns <= now_ns:
            # `measured_s` is late by the reply's delay, which varies. With half the span, the error fades.
            stamp_ns = max(stamp_ns, self._stamp_ns + max(0, tick_ns - self._tick_ns) // 2)
        self._stamp_ns, self._tick_ns = max(0, min(stamp_ns, now_ns)), tick_ns
        return self._stamp_ns
