"""A robot and its policies, checked against each other, loaded and warmed up. No device is opened yet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from spinal.common.errors import Refused
from spinal.common.kernels import bind, kernel
from spinal.common.records import Blocks, collecting, field_view
from spinal.policies.pipeline.user_terms import TermFunction
from spinal.policies.policy_file import PolicyFile
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.robot.robot_file import Robot
from spinal.runtime.loop import policy_exchange
from spinal.runtime.loop.memory.profiles import Capacity
from spinal.runtime.policy_host.policy_runner import PolicyRunner
from spinal.runtime.setup.compatibility import review
from spinal.runtime.setup.gravity import with_mass_model
from spinal.runtime.setup.servo_memory import assemble, capacity_for, install
from spinal.runtime.signals.feeds import FedInputs, Feeds
from spinal.runtime.signals.providers import InputWriter, ProviderPlan, SignalOverride

MAX_PROBLEMS = 12
_SIZE_WORDS = {"signals": "values in its signals", "observed": "observed values", "actions": "outputs"}
_copy_result = kernel(policy_exchange.copy_result)

Confinement = Callable[[], AbstractContextManager[object]]


def refuse(problems: list[str]) -> None:
    """Raise `Refused` with the first of the problems, if there are any."""
    if problems:
        more = [f"and {len(problems) - MAX_PROBLEMS} more"] if len(problems) > MAX_PROBLEMS else []
        raise Refused("\n".join(problems[:MAX_PROBLEMS] + more))


class _CheckedPolicy(NamedTuple):
    """A policy that suits the robot, and whose network is not loaded yet."""

    file: PolicyFile
    providers: list[ProviderPlan]
    own_memory: Blocks  # shared memory that was allocated for it, which its process may write


class Deployment:
    """The servo's memory and the policies of one run. Policies are numbered from 0, which starts active."""

    def __init__(
        self,
        robot: Robot,
        policies: Sequence[PolicyFile],
        terms: Mapping[str, TermFunction] | None = None,
        override: SignalOverride | None = None,
        capacity: Capacity | None = None,
        checks: Sequence[Callable[[PolicyFile], None]] = (),
        hooks: Sequence[InputWriter] = (),
    ) -> None:
        """Each policy, now or later, must pass `checks` and fit `capacity`, and calls `hooks` each step."""
        if robot.workspace:
            from spinal.runtime.workspace.convex_shapes import with_skeleton  # MuJoCo is slow to import

            robot = with_skeleton(robot)
        may_load_more = capacity is not None and capacity.slots > len(policies)
        if may_load_more or any(policy.spec.gravity_compensation for policy in policies):
            robot = with_mass_model(robot)
        self.robot = robot
        self.capacity = capacity or capacity_for(robot, [policy.spec for policy in policies])
        self._terms, self._override = terms, override
        self._checks, self._hooks = checks, hooks
        self.runners: dict[int, PolicyRunner] = {}  # by slot; those that run in this process or a fork of it
        checked = [self._check(policy) for policy in policies]
        self.servo = assemble(robot, policies[0].spec, self.capacity)
        self.feeds = Feeds(self.servo)
        self._requested_policy = field_view(self.servo.exchange, "policy")
        for number, policy in enumerate(checked):
            self._install(self._load(policy, number))

    @property
    def active(self) -> PolicyRunner:
        """The policy that the servo follows. One that was loaded during a live run is not in this process."""
        return self.runners[self.servo.status.policy.sizes.number % self.capacity.slots]

    def admit(self, path: Path, spec: PolicySpec) -> list[ProviderPlan]:
        """Return a policy's providers, or refuse it if it does not suit the robot or the servo's memory."""
        found = review(self.robot, spec, self._override.signals if self._override else frozenset())
        with self._naming(path):
            refuse(found.problems)
        if spec.gravity_compensation and self.robot.mass_model is None:
            raise Refused(
                f"{path}: gravity_compensation: the masses of {self.robot.model} could not be used when the "
                "robot was connected; connect again"
            )
        needed = capacity_for(self.robot, [spec])
        for name, words in _SIZE_WORDS.items():
            if (size := getattr(needed, name)) > (most := getattr(self.capacity, name)):
                raise Refused(
                    f"{path}: has {size:,} {words}, and a policy that is loaded later may have "
                    f"{most:,}; give it at the start"
                )
        return found.providers

    def prepare(self, policy: PolicyFile, number: int, confined: Confinement = nullcontext) -> PolicyRunner:
        """Check a policy, and load its network within `confined`. The servo does not learn of it."""
        return self._load(self._check(policy), number, confined)

    def add(self, policy: PolicyFile, number: int) -> None:
        """Check and load a policy, and let the servo switch to it. Its slot must be free."""
        self._install(self.prepare(policy, number))

    def _check(self, policy: PolicyFile) -> _CheckedPolicy:
        for check in self._checks:
            check(policy)
        with collecting(own_memory := Blocks()):
            return _CheckedPolicy(policy, self.admit(policy.path, policy.spec), own_memory)

    def _load(self, policy: _CheckedPolicy, number: int, confined: Confinement = nullcontext) -> PolicyRunner:
        with collecting(policy.own_memory), self._naming(policy.file.path):
            with confined():
                runner = PolicyRunner(self.robot, self.servo, policy.file, number, self._terms)
            runner.connect_inputs([*policy.providers, *self._feed_readers(runner)], self._override)
            runner.add_guard()
        runner.own_memory = policy.own_memory
        runner.before_step += self._hooks
        return runner

    def _feed_readers(self, runner: PolicyRunner) -> list[ProviderPlan]:
        """Return the provider of a policy's outside signals, if it has any that are not overridden."""
        overridden = self._override.signals if self._override else frozenset()
        rules = {name: rule for rule, name in enumerate(runner.file.spec.signals) if name not in overridden}
        return [ProviderPlan(partial(FedInputs, self.feeds, runner.slot, rules))] if rules else []

    def _install(self, runner: PolicyRunner) -> None:
        install(self.servo, self.robot, runner.file.spec, runner.number)
        self.runners[runner.slot] = runner

    @contextmanager
    def _naming(self, path: Path) -> Iterator[None]:
        """Make a refusal name the policy's file, if the run can have several policies."""
        try:
            yield
        except Refused as refusal:
            if self.capacity.slots == 1:
                raise
            raise Refused(f"{path}: {str(refusal).removeprefix(f'{path}: ')}") from None

    def step(self, run: int) -> bool:
        """Run the requested step in this process, and give the servo its result. False if it failed."""
        runner = self.runners[self._requested_policy[()] % self.capacity.slots]
        succeeded = runner.step(run)
        self._copy_result(not succeeded)
        if runner.saved.wanted:
            runner.save_state(int(self.servo.exchange.requested))
        return succeeded

    def compile_step(self) -> None:
        """Compile now what the first call of `step` would."""
        _ = self._copy_result

    @cached_property
    def _copy_result(self) -> Callable[[bool], None]:
        return bind(_copy_result, self.servo, then=(False,))
