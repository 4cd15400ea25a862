"""One policy, loaded and warmed up, with all that it needs to answer the servo."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.records import put_text
from spinal.policies.file import PolicyFile
from spinal.policies.io import PolicyIO, allocate_io
from spinal.policies.runner import Policy
from spinal.policies.user_terms import TermFunction
from spinal.runtime.assembly import standing_angle
from spinal.runtime.estimator.memory import Legs
from spinal.runtime.estimator.source import Estimator
from spinal.runtime.memory import Servo
from spinal.runtime.robot_file import Robot

LARGEST_SHARE = 0.75  # of its period that a network may take; the kernel throttles a real-time core at 0.95
FEWEST_TRIALS, MOST_TRIALS, TRIALS_NS = 3, 50, SECOND


class SignalSource(Protocol):
    """Fills inputs of the policy that the robot's own sensors do not give."""

    signals: frozenset[str]

    def __call__(self, io: PolicyIO) -> None: ...


class Pilot:
    """Making one writes nothing that the servo or another policy reads."""

    def __init__(
        self,
        robot: Robot,
        servo: Servo,
        file: PolicyFile,
        number: int,
        terms: Mapping[str, TermFunction] | None,
    ) -> None:
        pairs: Iterable[tuple[Any, Any]] = zip(servo.io, allocate_io(file.spec), strict=True)
        io = PolicyIO._make(shared[: len(own)] for shared, own in pairs)
        self.robot, self.servo, self.file = robot, servo._replace(io=io), file
        self.number, self.slot = number, number % len(servo.profiles)
        self.policy = Policy(file, io, terms)
        self.before_step: list[Callable[[PolicyIO], None]] = []
        self.step_ns = 0  # until it is measured
        self._screen: Callable[[int], None] | None = None
        self._run = 0

    def equip(self, legs: Legs | None, source: SignalSource | None) -> None:
        """Add what the policy observes beyond the sensors, and the workspace guard."""
        if legs:  # first, so that a source replaces those of its signals that it has
            self.before_step.append(Estimator(legs, self.servo))
        if source:
            self.before_step.append(source)
        if "tip_position" in self.file.spec.signals() - (source.signals if source else frozenset()):
            self.before_step.append(self._tip_locator())
        if self.robot.workspace:
            from spinal.runtime.workspace import Guard  # MuJoCo is slow to import

            self._screen = Guard(self.robot, self.servo).screen

    def _tip_locator(self) -> Callable[[PolicyIO], None]:
        from spinal.runtime.model import TipLocator

        trained = {joint.name: joint for joint in self.file.spec.resolved_joints()}
        entries = self.robot.joints.items()
        held = {name: standing_angle(entry, trained.get(name)) or 0.0 for name, entry in entries}
        return TipLocator(self.robot, list(trained), self.file.spec.tip or "", held)

    def refuse_if_slow(self) -> None:
        """By the fastest of several steps, in processor time, so that other programs do not count."""
        rate_hz, times_ns = self.file.spec.rate_hz, list[int]()
        allowed_ns = LARGEST_SHARE * SECOND / rate_hz
        while len(times_ns) < MOST_TRIALS and sum(times_ns) < TRIALS_NS:
            began_ns = time.thread_time_ns()
            self.policy.rehearse()
            times_ns.append(time.thread_time_ns() - began_ns)
            if len(times_ns) >= FEWEST_TRIALS and min(times_ns) <= allowed_ns:
                break
        self.step_ns = min(times_ns)
        if self.step_ns > allowed_ns:
            raise Refused(
                f"{self.file.path}: a step takes {self.step_ns / MILLISECOND:.3g} ms on this computer, and "
                f"{rate_hz:g} Hz allows {allowed_ns / MILLISECOND:.3g} ms ({LARGEST_SHARE:.0%} of the "
                "period); use a smaller network or a faster computer"
            )

    def answer(self, run: int) -> bool:
        """One policy step on the servo's question. False if it failed; the link then holds the reason."""
        try:
            if run != self._run:
                self._run = run
                self.policy.reset()
                self.servo.link.problem[:] = 0
            for source in self.before_step:
                source(self.servo.io)
            if self.policy.step():
                if self._screen:
                    self._screen(run)
                return True
            problem = self.policy.problem()
        except Exception as error:  # a user's term can raise anything
            problem = f"{type(error).__name__}: {error}"
        put_text(self.servo.link.problem, problem)
        return False
