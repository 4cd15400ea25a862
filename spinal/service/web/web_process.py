"""The web process, `spinal-api`, and its keeper, `spinal-gate`, which replaces it if it dies or hangs.

The keeper is forked before there is a servo, and never has a thread, so it can fork again at any time.
"""

import asyncio
import gc
import os
import select
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from starlette.types import ASGIApp

from spinal.common.libc import MILLISECOND, SECOND, now_ns
from spinal.common.processes import Child
from spinal.common.records import Record, record
from spinal.runtime.processes.waiting_clock import HangDetector
from spinal.service.addresses import ListeningSockets
from spinal.service.ipc import IpcSockets
from spinal.service.web.http_server import run_servers
from spinal.service.web.ipc_client import IpcClient

BEAT_S = 0.1
HANG_NS = 2 * SECOND
START_NS = 60 * SECOND
RESPAWN_NS = 500 * MILLISECOND
NICE = -10  # ahead of other programs; with real-time priority, a flood could starve the computer
SWITCH_INTERVAL_S = 0.0005  # how long the loop waits for a thread that reads the disk


class Heartbeat(Record):
    """The web process's sign of life, in memory that the keeper and the supervisor share."""

    beat_ns: int  # 0 until the first web process answers
    losses: int  # web processes that died or hung


def _start_favoured_session() -> None:
    """Start a session with the niceness `NICE`, where that is allowed.

    Most kernels share the processor among sessions first, so a process's niceness counts only within its own.
    """
    os.setsid()
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(NICE))


class WebProcessKeeper:
    """Starts the process that keeps a web process running."""

    def __init__(
        self,
        make_app: Callable[[IpcClient], ASGIApp],
        listening: ListeningSockets,
        channels: IpcSockets,
        stack: ExitStack,
        is_patient: bool = False,
    ) -> None:
        """With `is_patient`, a stall of the computer is no silence, as in a simulation whose time waits."""
        self.heartbeat = record(Heartbeat)
        self._hang_detector = HangDetector() if is_patient else None
        self._listening = listening
        self._channels = channels
        self._descriptors = [
            each.fileno() for each in (*channels, listening.local, listening.network) if each
        ]
        self.child = Child("spinal-gate", lambda: self._keep(make_app), self._descriptors)
        stack.callback(self.child.end, grace_s=1.0)

    def is_silent(self, limit_ns: int) -> bool:
        """Return whether the heartbeat has stopped. Call this often, and only after the first beat."""
        beat_ns = int(self.heartbeat.beat_ns)
        if self._hang_detector:
            return self._hang_detector.is_too_long(beat_ns)
        return now_ns() - beat_ns > limit_ns

    def _keep(self, make_app: Callable[[IpcClient], ASGIApp]) -> None:
        """Start a web process, and replace it whenever it is lost, until the supervisor hangs up."""
        ipc = IpcClient(self._channels)
        app = make_app(ipc)
        _start_favoured_session()
        heartbeat = self.heartbeat
        hangup = select.poll()
        hangup.register(self._channels.stops, select.POLLHUP)
        while not hangup.poll(0):
            started_ns = now_ns()
            web = Child("spinal-api", lambda: self._serve(app, ipc), self._descriptors)
            while not (hangup.poll(0) or web.has_ended(BEAT_S)):
                has_answered = heartbeat.beat_ns > started_ns
                if self.is_silent(HANG_NS) if has_answered else now_ns() > started_ns + START_NS:
                    break
            if not hangup.poll(0):
                heartbeat.losses += 1
            web.end(grace_s=0)
            hangup.poll(max(0, started_ns + RESPAWN_NS - now_ns()) / MILLISECOND)

    def _serve(self, app: ASGIApp, ipc: IpcClient) -> None:
        """Serve the API in the web process."""
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        with suppress(PermissionError):  # within the session, its threads come after it
            os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
            os.setpriority(os.PRIO_PROCESS, 0, NICE)
        run_servers(app, self._listening, lambda: self._beat(ipc))

    async def _beat(self, ipc: IpcClient) -> None:
        """Update the heartbeat until the supervisor hangs up."""
        ipc.open()
        gc.freeze()
        while not ipc.closed.is_set():
            self.heartbeat.beat_ns = now_ns()
            await asyncio.sleep(BEAT_S)
