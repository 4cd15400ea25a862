"""The person beside the robot, who poses it, answers questions and allows each motion."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from spinal.sim_harness.simulator import Simulator


class Interrupted(Exception):
    """A fault or the operator ended a step early."""


class Stalled(Interrupted):
    """The runtime stopped a motion because an encoder did not change under torque."""


class Person(Protocol):
    """What calibration needs of the person beside the robot."""

    keys: int | None  # the descriptor of the keyboard, whose space bar is the e-stop
    terminal_answers: bool  # cursor queries, so its silence means that it has hung

    def tell(self, text: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def choose(self, question: str, options: Sequence[str], truth: str | None = None) -> str | None:
        """Return the chosen option, or None if they cannot tell. Only a simulated person uses `truth`."""

    def pose(
        self,
        instruction: str,
        joints: Mapping[str, float],
        orientation: Sequence[float] | None = None,
        error_rad: float = 0.0,
    ) -> None:
        """Return once the robot is held so. A simulated person misses each angle by up to `error_rad`."""

    def let_go(self, instruction: str) -> None:
        """Return once the person has released the robot as instructed."""


class SimulatedPerson:
    """A `Person` who agrees to everything, and poses the simulated robot as told."""

    keys: int | None = None
    terminal_answers = False

    def __init__(
        self, simulator: "Simulator", seed: int = 0, echo: Callable[[str], None] | None = None
    ) -> None:
        from spinal.sim_harness.handling.manual_posing import ManualPosing  # MuJoCo is slow to import

        self._posing = ManualPosing(simulator)
        self._per_rad = {name: entry.per_rad for name, entry in simulator.wiring.joints.items()}
        self._random = np.random.default_rng(seed)
        self._echo = echo or (lambda _: None)
        self.told: list[str] = []
        self.asked: list[str] = []

    def tell(self, text: str) -> None:
        self.told.append(text)
        self._echo(text)

    def confirm(self, question: str) -> bool:
        self.tell(question)
        return True

    def choose(self, question: str, options: Sequence[str], truth: str | None = None) -> str | None:
        self.asked.append(question)
        self._echo(f"{question} {truth or '(cannot tell)'}")
        return truth

    def pose(
        self,
        instruction: str,
        joints: Mapping[str, float],
        orientation: Sequence[float] | None = None,
        error_rad: float = 0.0,
    ) -> None:
        self.tell(instruction)
        missed = {
            name: angle + self._random.uniform(-error_rad, error_rad) * self._per_rad.get(name, 1.0)
            for name, angle in joints.items()
        }
        self._posing.hold(missed, orientation)

    def let_go(self, instruction: str) -> None:
        self.tell(instruction)
        self._posing.let_go()
