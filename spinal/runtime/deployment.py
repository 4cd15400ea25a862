"""A robot and a policy, checked against each other, loaded and warmed up. Nothing is opened yet."""

from collections.abc import Callable, Mapping
from typing import Protocol

from spinal.common.errors import Refused
from spinal.common.records import put_text
from spinal.policies.file import PolicyFile
from spinal.policies.io import PolicyIO
from spinal.policies.runner import Policy
from spinal.policies.user_terms import TermFunction
from spinal.runtime.assembly import assemble
from spinal.runtime.compatibility import review
from spinal.runtime.estimator.source import Estimator
from spinal.runtime.robot_file import Robot

MAX_PROBLEMS = 12


class SignalSource(Protocol):
    """Fills inputs of the policy that the robot's own sensors do not give."""

    signals: frozenset[str]

    def __call__(self, io: PolicyIO) -> None: ...


def refuse(problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - MAX_PROBLEMS} more"] if len(problems) > MAX_PROBLEMS else []
        raise Refused("\n".join(problems[:MAX_PROBLEMS] + more))


class Deployment:
    """Serves one run: `servo` holds that run's state."""

    def __init__(
        self,
        robot: Robot,
        policy: PolicyFile,
        terms: Mapping[str, TermFunction] | None = None,
        source: SignalSource | None = None,
    ) -> None:
        if robot.workspace:
            from spinal.runtime.workspace_model import with_skeleton  # MuJoCo is slow to import

            robot = with_skeleton(robot)
        provided = source.signals if source else frozenset()
        found = review(robot, policy.spec, provided)
        refuse(found.problems)
        self.robot, self.spec = robot, policy.spec
        self.servo = assemble(robot, policy.spec)
        self.policy = Policy(policy, self.servo.io, terms)
        self.before_step: list[Callable[[PolicyIO], None]] = [source] if source else []
        if found.legs:  # first, so that a source replaces those of its signals that it has
            self.before_step.insert(0, Estimator(found.legs, self.servo))
        if "tip_position" in self.spec.signals() - provided:
            self.before_step.append(self._tip_locator())
        self._screen = self._guard() if robot.workspace else None
        self._run = 0

    def _guard(self) -> Callable[[int], None]:
        from spinal.runtime.workspace import Guard

        return Guard(self.robot, self.servo).screen

    def _tip_locator(self) -> Callable[[PolicyIO], None]:
        from spinal.runtime.model import TipLocator

        standing = zip(self.robot.joints, self.servo.joints, strict=True)
        joints = [joint.name for joint in self.spec.resolved_joints()]
        held = {name: joint.standing.position for name, joint in standing}
        return TipLocator(self.robot, joints, self.spec.tip or "", held)

    def answer(self, run: int) -> bool:
        """One policy step on the servo's question. False if it failed; the link then holds the reason."""
        try:
            if run != self._run:
                self._run = run
                self.policy.reset()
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
