"""Passes work from ROS's callbacks to a thread that may wait for the service."""

import threading
import time
from collections.abc import Callable, Hashable

from spinal.common.errors import Refused
from spinal.service.folder import Unreachable
from spinal.service.ros.bridge import Bridge

POLL_S = 0.05
GAP_S = 0.001  # between two jobs, which keeps a flood below the service's limits
REFUSED_GAP_S = 0.01


class NewestJobs:
    """Runs jobs in order. A job replaces a waiting one of the same key, so a flood builds no backlog."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._jobs: dict[Hashable, tuple[str, Callable[[], object]]] = {}
        self._changed = threading.Condition()

    def put(self, source: str, job: Callable[[], object], key: Hashable = None) -> None:
        with self._changed:
            self._jobs.pop((source, key), None)
            self._jobs[source, key] = source, job
            self._changed.notify()

    def run(self, tend: Callable[[], None] = lambda: None) -> None:
        """Work until the node ends. `tend` is called after each job, and several times a second."""
        while not self._bridge.done.is_set():
            with self._changed:
                has_job = self._changed.wait_for(lambda: bool(self._jobs), POLL_S)
                source, job = self._jobs.pop(next(iter(self._jobs))) if has_job else ("", lambda: None)
            gap_s = GAP_S if has_job else 0.0
            try:
                job()
            except (Refused, Unreachable) as problem:
                self._bridge.report(source, problem)
                gap_s = REFUSED_GAP_S
            tend()
            time.sleep(gap_s)
