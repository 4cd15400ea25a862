"""Turns an operator's keys, gamepads and signals into requests to the servo."""

import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.threads import in_urgent_thread
from spinal.drivers.inputs import keyboard
from spinal.drivers.inputs.gamepad_reports import PadReport, PadReportReceiver
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator import key_bindings
from spinal.runtime.operator.controls import Controls
from spinal.runtime.operator.gamepad import DEAD_ZONE, LOST_NS, Gamepads
from spinal.runtime.operator.input_process import WAIT_S, reading_in_input_process
from spinal.runtime.operator.input_relay import InputRelay
from spinal.runtime.operator.key_bindings import STEERING_KEYS, STEPPING_KEYS
from spinal.runtime.operator.run_sequence import RunSequence
from spinal.runtime.operator.terminal import Terminal

SIMULATED_HOLD_NS = 2 * SECOND
LAPSE_NOTICE = "Velocity set to zero"
SWITCH_NOTICE = "The policy was not changed"
KEY_NOTICE = "The key was ignored"


class Operator:
    """Turns keys, gamepads and signals into the requests and commands of one run.

    An `automatic` one, for simulation, arms, starts and confirms support itself.
    """

    def __init__(
        self, controls: Controls, command: Sequence[float] | None, automatic: bool, at_rest: bool
    ) -> None:
        self.controls, self.automatic = controls, automatic
        self.sequence = RunSequence(
            controls,
            starts_itself=automatic,
            at_rest=at_rest or automatic,
            confirms_support=automatic,
            may_end_hold=self._has_held_enough,
        )
        self._spec, self._declared = controls.spec, controls.spec.resolved_command()
        self._lock = threading.RLock()  # keys come in one thread, and `follow_policy` is called in another
        self.command = self._declared.rest if command is None else list(command)  # None: where the tip is
        self._choices = deque(key_bindings.keyed(self._declared))  # the first is the one that + and - change
        self._steered_by_keys = False
        self._signals = 0
        self.was_left_without_keys = False  # and the run was stopped for that
        self.pads: Gamepads | None = None
        self._stand_still = threading.Event()
        if self.command:
            self._steer(self.command)

    def _has_held_enough(self) -> bool:
        """Return whether to end a hold: never for a person, and in simulation when the run's time is up."""
        diagnostics, now_ns = self.controls.diagnostics, self.controls.read_state().time_ns
        limit_ns = diagnostics.duration_limit_ns
        is_over = limit_ns is None or now_ns - diagnostics.policy_started_ns >= limit_ns
        return self.automatic and is_over and now_ns - diagnostics.phase_entered_ns >= SIMULATED_HOLD_NS

    def press(self, key: str) -> None:
        """Act on a key, or on a gamepad button that stands for one."""
        controls = self.controls
        if key == " ":
            controls.estop()
        elif key in keyboard.POLICY_KEYS:
            if name := dict(zip(keyboard.POLICY_KEYS, controls.policies, strict=False)).get(key):
                self.choose_policy(name)
        elif key == "a":
            with suppress(Refused):  # the warnings tell an operator why
                self.sequence.arm()
        elif key == "g":
            controls.start()
        elif key == "y":
            controls.confirm_support()
        elif key in ("x", "q"):
            self.sequence.stop()
        else:
            with self._lock:
                self.follow_policy()
                self._press_steering_key(key)

    def choose_policy(self, name: str) -> None:
        """Switch to a policy, or tell the operator why not."""
        with self._telling_refusals(SWITCH_NOTICE):
            self.controls.switch(name)
        self.follow_policy()

    def follow_policy(self) -> None:
        """Steer the active policy from now on. Call this often, since the servo switches too.

        A person's command goes to its rest, so that a robot never walks off after a dance.
        """
        with self._lock:
            if (spec := self.controls.spec) is self._spec:
                return
            earlier, self._spec, self._declared = self._declared, spec, spec.resolved_command()
            self._choices = deque(key_bindings.keyed(self._declared))
            if self.pads:
                self.pads.ranges = key_bindings.stick_ranges(self._declared)
            if self._steered_by_keys or not self.automatic or earlier.meaning != self._declared.meaning:
                self.controls.drop_command()
                self.command = self._declared.rest
                if self.command and not self.sticks_steer:
                    self._steer_if_allowed(self.command)

    def _press_steering_key(self, key: str) -> None:
        controls = self.controls
        if key == "\t":
            self._choices.rotate(-1)
        elif key in STEPPING_KEYS:
            self._step(STEPPING_KEYS[key])
        elif self.sticks_steer:
            if key == "0":
                self._stand_still.set()
        elif key == "0" and self.command:
            self._steer(self._declared.after_lapse(self.command))
        elif key in STEERING_KEYS and (command := self.command or controls.present_command):
            self._steered_by_keys = True
            controls.notices.pop(LAPSE_NOTICE, None)
            self._steer_if_allowed(key_bindings.nudged(self._declared, command, *STEERING_KEYS[key]))

    @property
    def chosen(self) -> str | None:
        """The name of the value that + and - change."""
        return self._choices[0].name if self._choices else None

    def _step(self, sign: int) -> None:
        if not self._choices or not (command := self.command or self.controls.present_command):
            return
        self._steered_by_keys = True
        self.controls.notices.pop(LAPSE_NOTICE, None)
        named = key_bindings.stepped(self._declared, command, self._choices[0], sign)
        self._steer_if_allowed(list(self._declared.completed((), named, command)))

    def _steer_if_allowed(self, command: list[float]) -> None:
        """Steer, or tell the operator why not. The tip may have started outside the policy's ranges."""
        with self._telling_refusals(KEY_NOTICE):
            self._steer(command)

    @contextmanager
    def _telling_refusals(self, subject: str) -> Iterator[None]:
        try:
            yield
            self.controls.notices.pop(subject, None)
        except Refused as refusal:
            self.controls.notices[subject] = f"{subject}: {refusal}"

    def use_gamepads(self, dead_zone: float = DEAD_ZONE) -> None:
        """Let the sticks alone steer from now on, so that no command outlasts the pad."""
        ranges = key_bindings.stick_ranges(self._declared)
        lease_ns = round(self.controls.robot.safety.command_timeout_ms * MILLISECOND)
        self.pads = Gamepads(ranges, dead_zone, min(LOST_NS, lease_ns))

    @property
    def sticks_steer(self) -> bool:
        return self.pads is not None and self.pads.ranges is not None

    def take_pad_report(self, report: PadReport | None) -> None:
        """Take a report of the gamepads, or None after a wait without one."""
        assert self.pads is not None
        now_ns = self.controls.clock()
        for key in self.pads.take(report, now_ns) if report else []:
            self.press(key)
        if halted := self._stand_still.is_set():
            self._stand_still.clear()
        with self._lock, suppress(Refused):  # the servo may switch meanwhile
            self.follow_policy()
            speeds = self.pads.command(now_ns, self.controls.phase == Phase.RUNNING and not halted)
            if self.sticks_steer and self.command:
                self.command = key_bindings.with_speeds(self._declared, self.command, speeds)
                self.controls.command(*self.command)  # never held: it runs out if this thread stalls

    def _steer(self, command: list[float]) -> None:
        declared, present = self._declared, self.controls.present_command
        size = declared.target_size
        if size and declared.numbers and present and self._keeps_start(present[:size], command[:size]):
            self.controls.command(hold=True, **dict(zip(declared.names[size:], command[size:], strict=True)))
        else:
            self.controls.command(*command, hold=True)
        self.command = command

    def _keeps_start(self, present: list[float], target: list[float]) -> bool:
        """Return whether the target is still the one that the run began with, which needs no check."""
        return present == target and (self.command is None or self.command[: len(target)] == target)

    def obey_signal(self, number: int) -> None:
        """Stop normally on the first signal, and e-stop on a second one."""
        # A closing terminal sends SIGHUP twice, from the shell and from the kernel.
        if number != signal.SIGHUP or self._signals == 0:
            self._signals += 1
        if self._signals > 1:
            self.controls.estop()
        self.sequence.stop(hurry=True)

    @contextmanager
    def listening(
        self,
        keys: int | None,
        reports: PadReportReceiver | None = None,
        dead_zone: float = DEAD_ZONE,
        terminal_answers: bool = False,
        reads_remote: bool = False,
    ) -> Iterator[None]:
        """Listen to the descriptor `keys`, to gamepads, and to the robot's own remote if it has one.

        Stops act from a process of their own.
        """
        remote = self.controls.remote() if reads_remote else None
        if reports or remote:
            self.use_gamepads(dead_zone)
            while reports and reports.next(0):
                pass  # what was pressed during the start must not arm the robot
        with ExitStack() as stack:
            terminal = None
            if keys is not None and keyboard.in_foreground(keys):
                stack.enter_context(keyboard.single_keys(keys))
                terminal = Terminal(keys, self.controls.clock, terminal_answers)
            elif keys is not None:
                self._handle_lost_keyboard()
            if terminal or reports or remote:
                needs_keys = not self.automatic and self.pads is None
                relay = InputRelay(self.controls, terminal, reports, needs_keys, stack, remote)
                stack.callback(self._take_last_stops, relay, terminal)
                stack.enter_context(reading_in_input_process(self.controls, relay.read, relay.descriptors))
                stack.enter_context(in_urgent_thread(lambda done: self._listen(relay, terminal, done)))
            yield

    def _listen(self, relay: InputRelay, terminal: Terminal | None, done: threading.Event) -> None:
        try:
            while not done.is_set():
                keys, report = relay.receive(WAIT_S) or ([], None)
                with self._lock:  # first, or a key would carry on from a velocity that has ended
                    self.follow_policy()
                    self.check_presence(terminal)
                for key in keys:
                    if key == keyboard.CLOSED:
                        self._handle_lost_keyboard()
                    else:
                        self.press(key)
                if self.pads:
                    self.take_pad_report(report)
        finally:
            if not done.is_set():
                self.sequence.stop(hurry=True)

    def _take_last_stops(self, relay: InputRelay, terminal: Terminal | None) -> None:
        """Act on the stop keys that came as the listening ended."""
        keys = terminal.read_last_answer() if terminal else []
        while received := relay.receive(0):
            keys += received[0]
        for key in keys:
            if key in keyboard.STOP_KEYS:
                self.press(key)

    def check_presence(self, terminal: Terminal | None) -> None:
        """End a held velocity for good once its operator is cut off, as its return would surprise them."""
        held = self.controls.held
        is_from_a_person = self._steered_by_keys or not self.automatic
        held.resumes = not is_from_a_person
        if not self.holds_a_velocity:
            held.resume()
        elif terminal and terminal.is_silent and (is_from_a_person or terminal.answers):
            self._end_velocity(terminal.advice)
        elif held.has_lapsed and is_from_a_person:
            self._end_velocity("your program stalled, as in one long C call")

    @property
    def holds_a_velocity(self) -> bool:
        """Whether a running policy has a held command that a lapse would change, such as a velocity."""
        values = self.controls.held.values
        if values is None or self.controls.phase != Phase.RUNNING:
            return False
        return list(values) != self._declared.after_lapse(values)

    def _end_velocity(self, reason: str) -> None:
        if values := self.controls.held.values:
            self._steer(self._declared.after_lapse(values))
            self.controls.notices[LAPSE_NOTICE] = f"{LAPSE_NOTICE}: {reason}"

    def _handle_lost_keyboard(self) -> None:
        has_pad = self.pads is not None and (self.pads.names or not self.sequence.is_arm_requested)
        if not self.automatic and not has_pad:  # nobody can reach an e-stop button any more
            self.was_left_without_keys |= not self.sequence.is_stopping
            self.sequence.stop(hurry=True)
