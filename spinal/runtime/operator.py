"""An operator's keys, gamepads and signals, as requests to the servo."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND
from spinal.common.processes import Priority, become_realtime
from spinal.drivers import keyboard
from spinal.drivers.gamepad import Report, Reports
from spinal.runtime import steering
from spinal.runtime.controls import Controls
from spinal.runtime.gamepad import DEAD_ZONE, LOST_NS, Gamepads
from spinal.runtime.states import Phase

STEERING = {"up": (0, 1), "down": (0, -1), ",": (1, 1), ".": (1, -1), "left": (2, 1), "right": (2, -1)}
LISTEN_S = 0.05
PAD_LISTEN_S = 0.025


class Operator:
    """Sees one run through. An `automatic` one, for simulation, arms, starts and confirms support itself."""

    def __init__(
        self, controls: Controls, command: Sequence[float] | None, automatic: bool, at_rest: bool
    ) -> None:
        self.controls, self.automatic, self._declared = controls, automatic, controls.spec.resolved_command()
        self.command = self._declared.rest if command is None else list(command)  # None: where the tip is
        self._at_rest = at_rest or automatic
        self._asked_to_arm = self._leaving = self._hurried = False
        self._signals = 0
        self.pads: Gamepads | None = None
        self._stand_still = threading.Event()
        if self.command:
            self._steer(self.command)

    def attend(self) -> bool:
        """Call this often. False once the run is over, with the drives disabled."""
        controls = self.controls
        was_armed, phase = controls.times_armed > 0, controls.phase
        if phase == Phase.LATCHED or (phase <= Phase.IDLE and (self._leaving or was_armed)):
            return False
        if self._leaving:
            controls.stop(self._hurried)
        elif self.automatic and phase == Phase.IDLE and not self._asked_to_arm:
            self.press("a")
        elif self.automatic and phase == Phase.READY:
            controls.start()
        if self.automatic and phase == Phase.BALANCING:
            controls.confirm_support()
        return True

    def press(self, key: str) -> None:
        controls = self.controls
        if key == " ":
            controls.estop()
        elif key == "a" and not self._leaving:
            self._asked_to_arm = True
            if self._at_rest:
                controls.confirm_at_rest()
            with suppress(*() if self.automatic else (Refused,)):  # the warnings tell an operator why
                controls.arm()
        elif key == "g":
            controls.start()
        elif key == "y":
            controls.confirm_support()
        elif key in ("x", "q"):
            self.leave(hurry=False)
        elif self.sticks_steer:
            if key == "0":
                self._stand_still.set()
        elif key == "0" and self.command:
            self._steer(self._declared.after_lapse(self.command))
        elif key in STEERING and (command := self.command or controls.present_command):
            self._steer(steering.nudged(self._declared, command, *STEERING[key]))

    def use_gamepads(self, dead_zone: float = DEAD_ZONE) -> None:
        """From now on the sticks alone steer, so no command outlasts the pad."""
        ranges = steering.stick_ranges(self._declared)
        lease_ns = round(self.controls.robot.safety.command_timeout_ms * MILLISECOND)
        self.pads = Gamepads(ranges, dead_zone, min(LOST_NS, lease_ns))

    @property
    def sticks_steer(self) -> bool:
        return self.pads is not None and self.pads.ranges is not None

    def heed(self, report: Report | None) -> None:
        """Take a report of the gamepads, or None after a wait without one."""
        assert self.pads is not None
        now_ns = self.controls.clock()
        for key in self.pads.take(report, now_ns) if report else []:
            self.press(key)
        if halted := self._stand_still.is_set():
            self._stand_still.clear()
        speeds = self.pads.command(now_ns, self.controls.phase == Phase.RUNNING and not halted)
        if self.sticks_steer and self.command:
            self.command = steering.with_speeds(self._declared, self.command, speeds)
            self.controls.command(*self.command)  # never held: it runs out if this thread stalls

    def leave(self, hurry: bool) -> None:
        self._leaving, self._hurried = True, self._hurried or hurry
        self.controls.stop(self._hurried)

    def _steer(self, command: list[float]) -> None:
        self.command = command
        self.controls.command(*command, hold=True)

    def obey_signal(self, number: int) -> None:
        """The first signal stops normally, and a second one is an e-stop."""
        # A closing terminal sends SIGHUP twice, from the shell and from the kernel.
        self._signals += number != signal.SIGHUP or not self._signals
        if self._signals > 1:
            self.controls.estop()
        self.leave(hurry=True)

    @contextmanager
    def listening(self, descriptor: int) -> Iterator[None]:
        """Take keys in a thread of their own, so that no display delays the e-stop."""
        if not keyboard.in_foreground(descriptor):
            self._lose_keyboard()
            yield
            return
        with keyboard.single_keys(descriptor), _in_thread(lambda done: self._listen(descriptor, done)):
            yield

    @contextmanager
    def listening_to_gamepads(self, reports: Reports, dead_zone: float) -> Iterator[None]:
        self.use_gamepads(dead_zone)
        while reports.next(0):
            pass  # what was pressed during the start must not arm the robot
        with _in_thread(lambda done: self._listen_to_gamepads(reports, done)):
            yield

    def _listen_to_gamepads(self, reports: Reports, done: threading.Event) -> None:
        try:
            while not done.is_set():
                self.heed(reports.next(PAD_LISTEN_S))
        finally:
            if not done.is_set():
                self.leave(hurry=True)

    def _listen(self, descriptor: int, done: threading.Event) -> None:
        try:
            while not done.is_set() and keyboard.CLOSED not in (
                keys := keyboard.read_keys(descriptor, LISTEN_S)
            ):
                for key in sorted(keys, key=lambda key: key != " "):
                    self.press(key)
        finally:
            if not done.is_set():
                self._lose_keyboard()

    def _lose_keyboard(self) -> None:
        has_pad = self.pads is not None and (self.pads.names or not self._asked_to_arm)
        if not self.automatic and not has_pad:  # nobody can reach an e-stop button any more
            self.leave(hurry=True)


@contextmanager
def _in_thread(listen: Callable[[threading.Event], None]) -> Iterator[None]:
    done = threading.Event()

    def listen_urgently() -> None:
        become_realtime(Priority.ESTOP)
        listen(done)

    listener = threading.Thread(target=listen_urgently, daemon=True)
    listener.start()
    try:
        yield
    finally:
        done.set()
        listener.join()
