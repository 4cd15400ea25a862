"""Threads that serve the operator."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spinal.common.processes import Priority, become_realtime


@contextmanager
def in_urgent_thread(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` at the e-stop's priority. It is to return once its event is set, as the block ends."""
    done = threading.Event()

    def work_urgently() -> None:
        become_realtime(Priority.ESTOP)
        work(done)

    thread = threading.Thread(target=work_urgently, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
