"""An operator's keys and signals, as requests to the servo."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spinal.common.processes import Priority, become_realtime
from spinal.drivers import keyboard
from spinal.runtime.controls import Controls
from spinal.runtime.states import Phase

STEP = 0.1  # m/s or rad/s for each key press
UNKNOWN_RANGE = (-1.0, 1.0)  # what the keys reach where the policy states no range
STEERING = {"up": (0, 1), "down": (0, -1), ",": (1, 1), ".": (1, -1), "left": (2, 1), "right": (2, -1)}
LISTEN_S = 0.05


class Operator:
    """Sees one run through. An `automatic` one, for simulation, arms, starts and confirms support itself."""

    def __init__(self, controls: Controls, command: Sequence[float], automatic: bool, at_rest: bool) -> None:
        self.controls, self.command, self.automatic = controls, list(command), automatic
        self._at_rest = at_rest or automatic
        self._asked_to_arm = self._leaving = self._hurried = False
        self._signals = 0
        controls.command(*self.command, hold=True)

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
            controls.arm()
        elif key == "g":
            controls.start()
        elif key == "y":
            controls.confirm_support()
        elif key in ("x", "q"):
            self.leave(hurry=False)
        elif key == "0":
            self._steer([0.0, 0.0, 0.0])
        elif key in STEERING:
            axis, direction = STEERING[key]
            self._steer(
                [self._nudged(axis, direction) if each == axis else self.command[each] for each in range(3)]
            )

    def leave(self, hurry: bool) -> None:
        self._leaving, self._hurried = True, self._hurried or hurry
        self.controls.stop(self._hurried)

    def _nudged(self, axis: int, direction: int) -> float:
        ranges, now = self.controls.spec.command_ranges, self.command[axis]
        low, high = ranges[axis] if ranges else (min(now, UNKNOWN_RANGE[0]), max(now, UNKNOWN_RANGE[1]))
        wanted = round(now + direction * STEP, 6)
        within = min(max(wanted, low), high)
        # Zero is always allowed, also where the range leaves it out.
        return within if (within - now) * direction > 0 else 0.0 if now * direction < 0 else now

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
        done = threading.Event()
        listener = threading.Thread(target=self._listen, args=(descriptor, done), daemon=True)
        with keyboard.single_keys(descriptor):
            listener.start()
            try:
                yield
            finally:
                done.set()
                listener.join()

    def _listen(self, descriptor: int, done: threading.Event) -> None:
        become_realtime(Priority.ESTOP)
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
        if not self.automatic:  # nobody can reach the e-stop key any more
            self.leave(hurry=True)
