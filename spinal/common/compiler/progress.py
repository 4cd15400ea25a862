"""Tells the user that code is being compiled, and how far that has come. It writes nothing to stdout."""

import gc
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

NOTICE = "Compiling code that this computer has not run before. It is kept for later runs."
LINE_EVERY_S = 5.0  # where stderr is not a terminal
_LINE_WIDTH = 50
# Compiling makes millions of objects. Looking for garbage among them at Python's own rate takes seconds.
_GC_THRESHOLDS = 200_000, 1_000_000, 1_000_000


class Compilations:
    """Counts the kernels and parts that this process compiles."""

    def __init__(self) -> None:
        self.count = 0  # that were found missing so far; each may turn out to call more
        self.done = 0
        self._depth = 0
        self._pid = os.getpid()
        self._line_due_s = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Enclose a compilation. The caller holds numba's lock."""
        thresholds = gc.get_threshold()
        gc.set_threshold(*_GC_THRESHOLDS)
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
            gc.set_threshold(*thresholds)
            if not self._depth:
                self._draw("")

    def expect(self, more: int) -> None:
        if more and not self.count:
            logging.getLogger("spinal").warning(NOTICE)
            self._line_due_s = time.monotonic() + LINE_EVERY_S
        self.count += more
        self._show()

    def finish_one(self) -> None:
        self.done += 1
        self._show()

    def _show(self) -> None:
        line = f"Compiled {self.done} of the {self.count} pieces found so far"
        if not self._draw(line) and time.monotonic() >= self._line_due_s:
            logging.getLogger("spinal").warning(line)
            self._line_due_s = time.monotonic() + LINE_EVERY_S

    def _draw(self, line: str) -> bool:
        """Replace the terminal's last line. Return False if the progress needs lines of its own."""
        if os.getpid() != self._pid:  # a forked process would write over its parent's counts
            return True
        with suppress(AttributeError, OSError, ValueError):  # stderr may be gone
            if sys.stderr.isatty():
                print(f"{line:{_LINE_WIDTH}}\r", end="", file=sys.stderr, flush=True)
                return True
        return False


compilations = Compilations()
