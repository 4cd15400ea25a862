"""The service's main thread: it opens the devices, waits for them, and opens them again. It never arms."""

import logging
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from spinal.api.connection import Connection
from spinal.common.errors import Refused
from spinal.runtime.states import Phase
from spinal.service.desk import Desk
from spinal.service.models import Stop
from spinal.service.recovery import Inspector

LOOK_S = 0.05
RETRY_S = 1.0
log = logging.getLogger("spinal.service")


class Supervisor:
    def __init__(
        self,
        desk: Desk,
        connect: Callable[[], AbstractContextManager[Connection]],
        probe: Callable[[], None] | None,
    ) -> None:
        """`probe` refuses while a device is missing; without one, no refusal is waited out."""
        self._desk, self._connect, self._probe = desk, connect, probe
        self._signals, self._said = 0, ""

    def obey_signal(self, number: int) -> None:
        """The first signal stops normally, and a second one is an e-stop."""
        self._signals += number != signal.SIGHUP or not self._signals  # a closing terminal sends it twice
        self._desk.closing = True
        if self._signals > 1:
            self._desk.stop(emergency=True)

    def run(self) -> None:
        desk = self._desk
        while not desk.closing:
            try:
                was_idle = self._serve_one_connection()
            except Refused as refusal:
                if self._probe is None:
                    raise
                self._wait_for(f"a device: {refusal}")
                self._await_devices(self._probe)
            else:
                self._pause(0 if was_idle else RETRY_S)

    def _await_devices(self, probe: Callable[[], None]) -> None:
        while self._pause(RETRY_S / 2):
            try:
                return probe()
            except Refused as refusal:
                self._wait_for(f"a device: {refusal}")
        return None

    def _serve_one_connection(self) -> bool:
        """Whether it ever became idle."""
        desk = self._desk
        with ExitStack() as stack:
            stack.callback(lambda: desk.detach(desk.waiting_for or "the devices to be opened again"))
            connection = stack.enter_context(self._connect())
            desk.attended_s = desk.now_s()
            desk.attach(connection)
            was_idle = self._watch(connection)
        if not was_idle and not desk.closing and connection.recorder and connection.recorder.path:
            # Nothing but a failed start is in it, and one each second would push real runs out.
            Path(connection.recorder.path).unlink(missing_ok=True)
        return was_idle

    def _watch(self, connection: Connection) -> bool:
        desk, inspector, was_idle = self._desk, Inspector(connection), False
        resets, cause = desk.resets, None
        while self._pause(LOOK_S):
            if desk.resets != resets and inspector.needs_more_than_a_reset(cause):
                break
            resets, phase = desk.resets, connection.phase
            cause, message = connection.stop_cause, connection.stop_message
            was_idle |= Phase.IDLE <= phase < Phase.DAMPING
            if not was_idle and cause == "drive_missing":  # the motors' power often comes on last
                self._wait_for(f"a drive: {message}")
                if phase == Phase.LATCHED and not desk.latched:
                    connection.reset()
                cause = None
            elif was_idle or (cause and cause != "bus_lost") or desk.latched:
                desk.waiting_for = None
            self._note(connection, Stop(cause=cause, message=message) if cause and message else None)
            if damage := inspector.damage():
                if cause == "estop_switch":
                    desk.latched = desk.last_stop  # only a person's reset ends an e-stop
                self._wait_for(f"the runtime to start again: {damage}")
                break
        return was_idle

    def _note(self, connection: Connection, stop: Stop | None) -> None:
        desk = self._desk
        if desk.waiting_for:
            return
        if stop:
            desk.last_stop = stop
        self._say(f"{connection.state}: {stop.message}" if stop else connection.state)

    def _wait_for(self, what: str) -> None:
        self._desk.waiting_for = what
        self._say(f"waiting for {what}")

    def _say(self, news: str) -> None:
        if news != self._said:
            self._said = news
            log.info("%s", news)

    def _pause(self, seconds: float) -> bool:
        """False once the service is to end."""
        until = time.monotonic() + seconds
        while not self._desk.closing and time.monotonic() < until:
            time.sleep(LOOK_S)
            self._desk.attended_s = self._desk.now_s()
        return not self._desk.closing
