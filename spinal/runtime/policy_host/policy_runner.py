"""One loaded policy, with its providers of signals and its workspace guard."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND
from spinal.common.records import Blocks, as_array, put_text
from spinal.policies.pipeline.io import PolicyIO, allocate_io, tip_as_command
from spinal.policies.pipeline.user_terms import TermFunction
from spinal.policies.policy import Policy
from spinal.policies.policy_file import PolicyFile
from spinal.policies.spec.chunk_entry import CHUNK_ROW
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.policy_host import saved_state, stored_names
from spinal.runtime.policy_host.action_tuner import ActionTuner
from spinal.runtime.policy_host.chunk_host import ChunkHost
from spinal.runtime.policy_host.term_processes import for_one_policy
from spinal.runtime.signals.feeds import FedInputs
from spinal.runtime.signals.providers import InputWriter, ProviderPlan, SignalOverride

if TYPE_CHECKING:
    from spinal.runtime.workspace.guard import WorkspaceGuard

LARGEST_SHARE = 0.75  # of its period that a network may take; the kernel throttles a real-time core at 0.95
# A step needs about ten trials to reach its warm time, by which the rehearsal judges whether a pass fits.
FEWEST_TRIALS, MOST_TRIALS, TRIALS_NS = 12, 50, SECOND


def result_rows(servo: Servo, number: int) -> list[NDArray[Any]]:
    """Return the pages in which a policy writes its results."""
    slot = number % len(servo.profiles)
    return [as_array(rows)[slot : slot + 1] for rows in servo.results]


def _io_of(servo: Servo, spec: PolicySpec, number: int) -> PolicyIO:
    """Return a policy's arrays: the servo's inputs, and outputs in its own rows, which are cleared."""
    header, doubles, singles, _ = result_rows(servo, number)
    header.view(np.uint8)[:] = doubles[:] = singles[:] = 0
    header["waiting_on_cpu"] = -1
    targets, signals = np.split(doubles[0], [3 * len(servo.io.target_position)])
    position, velocity, torque = np.split(targets, 3)
    action, observation = np.split(singles[0], [len(servo.io.action)])
    arrays = servo.io._replace(
        signals=signals,
        target_position=position,
        target_velocity=velocity,
        target_torque=torque,
        observation=observation,
        action=action,
    )
    fresh = allocate_io(spec)
    pairs: Iterable[tuple[Any, Any]] = zip(arrays, fresh, strict=True)
    io = PolicyIO.of((shared[: len(own)] for shared, own in pairs), fresh.layout)
    io.target_position[:] = fresh.target_position
    return io


class PolicyRunner:
    """Runs one policy's steps. Making one writes nothing that the servo or another policy reads."""

    def __init__(
        self,
        robot: Robot,
        servo: Servo,
        file: PolicyFile,
        number: int,
        terms: Mapping[str, TermFunction] | None,
    ) -> None:
        io = _io_of(servo, file.spec, number)
        self._servo_command, self._target_size = io.command, file.spec.resolved_command().target_size
        if file.spec.resolved_command().is_of_tip:
            io = PolicyIO.of(io._replace(command=np.zeros_like(io.command)), io.layout)
        self.robot, self.servo, self.file = robot, servo._replace(io=io), file
        self.number, self.slot = number, number % len(servo.profiles)
        self.header = servo.results.headers[self.slot]
        self.saved = saved_state.SavedState(servo.results.saved[self.slot])
        self.own_memory = Blocks()  # that its process may write, beside its result
        self.policy = Policy(file, io, for_one_policy(terms))
        if robot.is_imu_behind(file.spec.imu_yaw_joint):
            self.policy.pipeline.skip_waist_correction()
        self.before_step: list[InputWriter] = []
        self.chunks = ChunkHost(self.servo, file, self.policy.chunks) if self.policy.chunks else None
        self._tuner = ActionTuner(robot, servo, self.policy.pipeline)
        self.step_ns = 0  # until it is measured
        self._guard: WorkspaceGuard | None = None
        self._run = 0

    def connect_inputs(self, providers: Sequence[ProviderPlan], override: SignalOverride | None) -> None:
        """Start what writes the policy's signals, and a command that starts at the tip, before each step."""
        self.before_step += [provider.start(self.servo) for provider in providers if provider.start]
        if motion := self.file.motion:
            if chain := next((provider.anchor for provider in providers if provider.anchor), None):
                self.policy.pipeline.follow(motion, chain)
            else:
                self.policy.pipeline.skip_motion()
        if override:  # after the providers, since each of those may write all its signals
            self.before_step.append(override)
        if self.chunks:
            self.chunks.queue.follows_recording = bool(override and CHUNK_ROW in override.signals)
            self.before_step.append(self.chunks.keep_time)
        if self.file.spec.resolved_command().is_of_tip:
            self.before_step.append(self._pass_command)

    def add_guard(self) -> None:
        """Add the workspace guard, if the robot file has a workspace."""
        if self.robot.workspace:
            from spinal.runtime.workspace.guard import WorkspaceGuard  # MuJoCo is slow to import

            self._guard = WorkspaceGuard(self.robot, self.servo)

    def _pass_command(self, io: PolicyIO) -> None:
        """Pass on the servo's command, or the tip's pose while the servo sends NaN for lack of one."""
        io.command[:] = self._servo_command
        if math.isnan(io.command[0]):
            io.command[: self._target_size] = tip_as_command(io, self._target_size)

    def rehearse(self) -> None:
        """Warm the processor's caches for the next step. It changes nothing."""
        self._tuner.has_changes()  # only to warm its code
        self.policy.rehearse()
        for write in self.before_step:
            if isinstance(write, FedInputs):
                write.rehearse()

    def refuse_if_slow(self) -> None:
        """Refuse a network whose fastest of several steps takes too much processor time."""
        if self.chunks:
            self.chunks.refuse_if_slow(LARGEST_SHARE)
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

    @cached_property
    def _own_fields(self) -> dict[str, NDArray[Any]]:
        kept = {"memory": self.policy.pipeline.memory, "io": self.servo.io}
        fields = stored_names.stored_fields(stored_names.arrays_of(kept), saved_state.POLICY)
        return fields | (self.chunks.state() if self.chunks else {})

    def _state(self) -> dict[str, NDArray[Any]] | None:
        """Return views of all that one step leaves for the next. Signals are recorded with each step."""
        guarded = self._guard.state() if self._guard else {}
        return None if guarded is None else self._own_fields | guarded

    def save_state(self, request: int) -> None:
        """Leave the state for the recorder, after that request was completed."""
        if (state := self._state()) and self.saved.can_hold(state):
            self.saved.write(request, stored_names.packed(state))

    def restore_state(self, content: bytes, run: int) -> set[str]:
        """Go on with a run from a saved state. Return the stored names that it lacks."""
        self._run = run
        if self._guard:
            self._guard.resume(run)
        lacking = stored_names.restore(self._state() or {}, content)
        if self.chunks:
            self.chunks.queue.resume()
        return lacking

    def step(self, run: int) -> bool:
        """Run one step on the servo's inputs. If it fails, return False with the reason in `header`."""
        try:
            self._tuner.update()
            if run != self._run:
                self._run = run
                self.policy.reset()
                if self.chunks:
                    self.chunks.reset()
                self.header.problem[:] = 0
            for write in self.before_step:
                write(self.servo.io)
            if self.policy.step():
                if self._guard:
                    self._guard.filter_targets(run, self.header)
                return True
            problem = self.policy.problem()
        except Exception as error:  # a user's term can raise anything
            problem = f"{type(error).__name__}: {error}"
        put_text(self.header.problem, problem)
        return False
