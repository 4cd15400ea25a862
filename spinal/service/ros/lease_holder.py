"""Takes the service's lease when ROS needs it, and gives it back as soon as it does not."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from spinal.service.client import Client
from spinal.service.folder import Unreachable
from spinal.service.models import Denied
from spinal.service.ros.bridge import Bridge

STATUS_LAG_S = 0.3


class LeaseHolder:
    """The node's one commanding client. Any thread may call it."""

    def __init__(self, bridge: Bridge, name: str) -> None:
        self._bridge, self._name = bridge, name
        self._lock = threading.RLock()
        self._client: Client | None = None
        self._lease: ExitStack | None = None
        self._needed_until_s: dict[str, float] = {}  # by joint, or for the command
        self._used_s = 0.0

    @property
    def is_held(self) -> bool:
        return self._lease is not None

    def call(
        self,
        request: Callable[[Client], object],
        needs_running: bool = False,
        keep_for: Iterable[str] = (),
        until_s: float = 0.0,
    ) -> None:
        """Make a request under the lease. If it succeeds, the lease is kept for those parts until then."""
        with self._lock:
            was_held = self.is_held
            try:
                request(self._with_lease(needs_running))
            except Unreachable:
                self.close()
                raise
            except Denied as denied:
                if denied.code != "lease":
                    raise
                self.release()
                if not was_held:
                    raise
                self.call(request, needs_running, keep_for, until_s)  # an earlier stop had ended it
            else:
                self._used_s = time.monotonic()
                self._needed_until_s |= dict.fromkeys(keep_for, until_s)
            finally:
                self.release_if_unused()

    def _with_lease(self, needs_running: bool) -> Client:
        client = self._client = self._client or self._bridge.connect()
        if self._lease is None:
            # Otherwise a planner that publishes all the time would keep a person from arming.
            if needs_running and (state := client.status().state) != "running":
                raise Denied("state", f"the robot is {state}, and has to be running")
            lease = ExitStack()
            lease.enter_context(client.commanding(self._name))
            self._lease, self._used_s = lease, time.monotonic()
        return client

    def release_if_unused(self) -> None:
        with self._lock:
            bridge, status = self._bridge, self._bridge.status
            has_ended = status and status.state != "running" and bridge.status_s > self._used_s + STATUS_LAG_S
            if has_ended or time.monotonic() >= max(self._needed_until_s.values(), default=0.0):
                self.release()

    def release(self) -> None:
        """Give the lease back. The command lapses, and the rest of a trajectory is dropped."""
        with self._lock:
            lease, self._lease = self._lease, None
            self._needed_until_s.clear()
            if lease:
                lease.close()

    def close(self) -> None:
        with self._lock:
            self.release()
            client, self._client = self._client, None
            if client:
                client.close()
