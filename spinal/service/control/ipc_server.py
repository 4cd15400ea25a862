"""The supervisor's threads for the service. They never parse HTTP, and never wait for a client."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import cast

from spinal.common.processes import Priority, become_realtime, is_readable
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.control.data_server import serve_data, serve_local_targets
from spinal.service.control.status_sampler import StatusSampler
from spinal.service.control.stop_reader import StopReader
from spinal.service.ipc import STATUS_HZ, IpcSockets, receive_request, try_send
from spinal.service.models import ClientRequest

POLL_S = 0.1
UNASKED_STATUS_S = 0.15  # the joints' loads need a sample at least each second
# Below all of the control loop, but real-time: a thread that an ordinary process preempted could be holding
# the GIL, and the e-stop would wait for it.
CONTROL_PRIORITY = cast(Priority, Priority.TRANSPORT - 10)
DATA_PRIORITY = cast(Priority, CONTROL_PRIORITY - 1)


@contextmanager
def control_priority() -> Iterator[None]:
    """Give the calling thread `CONTROL_PRIORITY` for a while."""
    before = os.sched_getscheduler(0), os.sched_getparam(0)
    raised = become_realtime(CONTROL_PRIORITY)
    try:
        yield
    finally:
        if raised:  # only root may take the flag back
            os.sched_setscheduler(0, before[0] | os.SCHED_RESET_ON_FORK, before[1])


class IpcServer:
    """Runs the threads that take stops, take other requests, take data, and publish the status."""

    def __init__(
        self, arbiter: CommandArbiter, sampler: StatusSampler, channels: IpcSockets, targets: socket.socket
    ) -> None:
        self._arbiter = arbiter
        self._sampler = sampler
        self._channels = channels
        self._targets = targets
        self._done = threading.Event()
        self.failed = False

    @contextmanager
    def running(self, stops: StopReader) -> Iterator[None]:
        jobs: list[tuple[Callable[[], None], Priority]] = [
            (lambda: stops.serve(self._done), Priority.ESTOP),
            (self._serve_requests, CONTROL_PRIORITY),
            (self._publish, CONTROL_PRIORITY),
            (
                lambda: serve_data(self._arbiter, self._channels.data, DATA_PRIORITY, self._done),
                DATA_PRIORITY,
            ),
            (
                lambda: serve_local_targets(self._arbiter, self._targets, DATA_PRIORITY, self._done),
                DATA_PRIORITY,
            ),
        ]
        threads = [threading.Thread(target=self._run_job, args=job, daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._done.set()
            for thread in threads:
                thread.join()

    def _run_job(self, job: Callable[[], None], priority: Priority) -> None:
        """Run a thread's job, and set `failed` if that ends early."""
        become_realtime(priority)
        try:
            job()
        finally:
            self.failed |= not self._done.is_set()

    def _serve_requests(self) -> None:
        channel = self._channels.requests
        with ThreadPoolExecutor(1) as load_thread:
            while not self._done.is_set():
                if is_readable(channel.fileno(), POLL_S) and (received := receive_request(channel)):
                    request = received[0]
                    if request.action in ("load", "save"):
                        load_thread.submit(self._handle, request)
                    else:
                        self._handle(request)

    def _handle(self, request: ClientRequest) -> None:
        try_send(self._channels.requests, self._arbiter.handle(request).model_dump_json().encode())

    def _publish(self) -> None:
        """Send a status when the web process asks, at most at `STATUS_HZ`, and otherwise now and then."""
        channel = self._channels.statuses
        while not self._done.wait(1 / STATUS_HZ - time.monotonic() % (1 / STATUS_HZ)):
            if is_readable(channel.fileno(), UNASKED_STATUS_S):
                with suppress(OSError):
                    channel.recv(1)
            try_send(channel, self._sampler.take().model_dump_json().encode())
