"""The service's main thread: it opens the devices, waits for them, and opens them again. It never arms."""

import gc
import logging
import select
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from spinal.api.connection import Connection
from spinal.common.errors import Refused
from spinal.runtime.loop.states import Phase
from spinal.service.control.command_arbiter import MISSING_DEVICE_CAUSES, CommandArbiter
from spinal.service.control.ipc_server import control_priority
from spinal.service.control.recovery import RECOVERED_CAUSES, ConnectionCheck

POLL_S = 0.05
RETRY_S = 1.0
UNUSED_S = 600.0  # then a new recording begins, or hours of standing by would push the runs out of the folder
log = logging.getLogger("spinal.service")


def log_to_stderr() -> None:
    """Log to stderr, but drop what a paused terminal or a full pipe cannot take, so that nothing waits."""
    handler = logging.StreamHandler()
    handler.addFilter(lambda _: bool(select.select([], [2], [], 0)[1]))
    log.addHandler(handler)
    log.setLevel(logging.INFO)


class Supervisor:
    """Keeps a connection to the robot open until the service ends."""

    def __init__(
        self,
        arbiter: CommandArbiter,
        connect: Callable[[], AbstractContextManager[Connection]],
        probe: Callable[[], None],
    ) -> None:
        """`probe` refuses as `connect` would while a device is missing, and costs less."""
        self._arbiter = arbiter
        self._connect = connect
        self._probe = probe
        self._signals = 0
        self._last_logged = ""

    def handle_signal(self, number: int) -> None:
        """End the service: the first signal stops the robot normally, and a second one is an e-stop."""
        if number != signal.SIGHUP or not self._signals:  # a closing terminal sends SIGHUP twice
            self._signals += 1
        self._arbiter.closing = True
        self._arbiter.stop(emergency=self._signals > 1)  # here, whatever the main thread was waiting for

    def run(self) -> None:
        """Open one connection after another. A refusal that no missing device explains ends this."""
        unexplained = 0
        while not self._arbiter.closing:
            try:
                self._serve_one_connection()
                unexplained = 0
            except Refused:
                # Once, a device may have appeared just then.
                unexplained = 0 if self._await_devices() else unexplained + 1
                if unexplained > 1:
                    raise

    def _await_devices(self) -> bool:
        """Wait until all devices are there, and return whether any was missing."""
        was_missing = False
        while not was_missing or self._pause(RETRY_S / 2):
            try:
                self._probe()
                break
            except Refused as refusal:
                was_missing = True
                self._set_waiting_for(f"a device: {refusal}")
        return was_missing

    def _serve_one_connection(self) -> None:
        arbiter = self._arbiter
        gc.collect()
        with ExitStack() as stack:
            stack.callback(arbiter.detach)
            connection = stack.enter_context(self._connect())
            gc.freeze()  # a full collection would hold up an e-stop
            stack.callback(gc.unfreeze)
            arbiter.attach(connection)
            with control_priority():
                self._watch(connection)
        if arbiter.closing:  # a fault may have come during the last stop
            arbiter.save_state(connection)
        else:
            arbiter.latch.fault = None  # it is repaired or reset, or has become the latch's own stop
        arbiter.latch.armed = False
        arbiter.latch.save()
        if (
            not (connection.times_armed or arbiter.closing)
            and connection.recorder
            and connection.recorder.path
        ):
            Path(connection.recorder.path).unlink(missing_ok=True)
        self._pause(0 if arbiter.has_started else RETRY_S)

    def _watch(self, connection: Connection) -> None:
        """Follow the robot's state until the service ends, or the connection has to be opened again."""
        arbiter = self._arbiter
        check = ConnectionCheck(connection)
        resets = arbiter.resets
        earlier_cause = None
        used_s = arbiter.now_s()
        while self._pause(POLL_S):
            phase = connection.phase
            stop = arbiter.read_stop(connection)
            cause = stop.cause if stop else None
            earlier_resets, resets = resets, arbiter.resets
            if resets != earlier_resets and check.reopens_on_reset(earlier_cause or cause):
                break
            earlier_cause = cause
            arbiter.has_started |= Phase.IDLE <= phase < Phase.DAMPING
            arbiter.save_state(connection)
            arbiter.note_end_of_run(connection)
            if arbiter.latched and phase <= Phase.IDLE:  # a reset was under way as the e-stop came
                connection.estop()
            if stop and not arbiter.has_started and not arbiter.latched and cause in MISSING_DEVICE_CAUSES:
                self._set_waiting_for(f"a device: {stop.message}")  # the motors' power often comes on last
                if phase == Phase.LATCHED and cause == "drive_missing":
                    connection.reset()
            elif stop or arbiter.has_started:
                arbiter.waiting_for = None
                self._log_once(f"{connection.state}: {stop.message}" if stop else connection.state)
            is_disabled = phase <= Phase.IDLE or phase == Phase.LATCHED
            if not is_disabled or arbiter.lease.holder(arbiter.now_s()):
                used_s = arbiter.now_s()
            problem = check.find_problem() if is_disabled else None
            if problem or arbiter.now_s() - used_s > UNUSED_S:
                # The switch may have been pressed after the first cause.
                was_pressed = connection.diagnostics.was_estop_switch_pressed
                if (
                    stop
                    and not arbiter.waiting_for
                    and not (problem and cause in RECOVERED_CAUSES and not was_pressed)
                ):
                    arbiter.latch.stop = stop
                if problem:
                    self._set_waiting_for(arbiter.waiting_for or f"the runtime to start again: {problem}")
                break
        arbiter.is_open = False

    def _set_waiting_for(self, what: str) -> None:
        self._arbiter.waiting_for = what
        self._log_once(f"waiting for {what}")

    def _log_once(self, message: str) -> None:
        if message != self._last_logged:
            self._last_logged = message
            log.info("%s", message)

    def _pause(self, seconds: float) -> bool:
        """Sleep, and return False if the service is to end."""
        until = time.monotonic() + seconds
        while not self._arbiter.closing and time.monotonic() < until:
            time.sleep(POLL_S)
            self._arbiter.supervised_s = self._arbiter.now_s()
        return not self._arbiter.closing
