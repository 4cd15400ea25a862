"""Remembers the robot's last stop, with its time and who asked for it."""

import threading
from collections.abc import Callable

from spinal.service.control.stop_latch import StopLatch
from spinal.service.models import LastStop, Stop

NORMAL_STOP = Stop(cause="stop", message="The robot was stopped normally.")
ESTOP_MESSAGE = "The e-stop was pressed."  # without the advice to reset, which a reset makes untrue
RELAY_S = 1.0  # a request reaches the servo first, so its stop may be seen before its sender is known


class StopHistory:
    """Keeps `last`. A request that finds the robot already stopped or idle does not replace it.

    Any thread may call it, and so may a signal handler.
    """

    def __init__(self, latch: StopLatch, now_s: Callable[[], float]) -> None:
        self._latch = latch
        self._now_s = now_s
        self._lock = threading.RLock()
        self._latched_cause = latch.stop and latch.stop.cause
        self._estop_sender: str | None = None
        self._ended_run = 0
        self.last = _as_last(latch.stop, None, None) if latch.stop else None

    def begin_connection(self) -> None:
        """Count runs from zero, as a new connection does."""
        self._ended_run = 0

    def note_estop(self, sender: str | None, run: int) -> None:
        """Note who has latched an e-stop."""
        with self._lock:
            self._estop_sender = sender
            if self._latched_cause == "estop":
                self._latched_cause = None
            self.follow_latch(run)

    def follow_latch(self, run: int) -> None:
        """Note a fault or an e-stop that is new in the latch. `run` is how often the robot was armed."""
        with self._lock:
            fault, latched = self._latch.fault, self._latch.stop
            # A latched stop reaches each later connection as an e-stop.
            stop = fault if fault and fault.cause != "estop" else latched or fault
            if stop is None:
                self._estop_sender = None
            elif stop.cause != self._latched_cause:
                self._record(stop, self._estop_sender if stop.cause == "estop" else None, run)
            self._latched_cause = stop and stop.cause

    def note_normal_stop(self, run: int, sender: str | None = None, stop: Stop = NORMAL_STOP) -> None:
        """Note that a run ends without a fault, unless its end is known already."""
        with self._lock:
            if run > self._ended_run or (sender and self._lacks_sender()):
                self._record(stop, sender, run)

    def _lacks_sender(self) -> bool:
        last = self.last
        if last is None or last.time_s is None:
            return False
        return last.cause == NORMAL_STOP.cause and not last.by and self._now_s() - last.time_s < RELAY_S

    def _record(self, stop: Stop, sender: str | None, run: int) -> None:
        self.last = _as_last(stop, self._now_s(), sender)
        self._ended_run = run


def _as_last(stop: Stop, time_s: float | None, sender: str | None) -> LastStop:
    message = ESTOP_MESSAGE if stop.cause == "estop" else stop.message
    return LastStop(cause=stop.cause, message=message, time_s=time_s, by=sender)
