"""What a program can do with a connected robot, and the result of its run."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinal.api.connection.policy_sources import PolicySource
from spinal.api.stream import Stream
from spinal.common.errors import Refused, suggest
from spinal.common.libc import SECOND
from spinal.common.processes import may_be_realtime
from spinal.common.robot_state import RobotState
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.policies.policy_file import PolicyFile
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.policies.spec.tuning import Tuning
from spinal.runtime.deployment_controls import DeploymentControls
from spinal.runtime.loop.states import STATES, Phase
from spinal.runtime.operator import input_process
from spinal.runtime.operator.run_summary import RunSummary
from spinal.runtime.operator.state_feed import TickWait, states_of
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.policy_registry import PolicyRegistry
from spinal.runtime.recording.recorder import LOST, Recorder
from spinal.runtime.setup.tuning_checks import Patterns, TunedValue

if TYPE_CHECKING:  # MuJoCo is slow to import, and hardware needs none of it
    from spinal.sim_harness.fault_injection import Fault
    from spinal.sim_harness.simulator import SimulatedOutcome, Simulator

POLL_S = 0.005


@dataclass(frozen=True)
class Result(RunSummary):
    """How a run went, with its recording and what the simulator saw."""

    recording: str | None = None
    dropped_ticks: int = 0  # that the recording lacks
    simulated: "SimulatedOutcome | None" = None
    waited_s: float | None = None  # that simulated time stood still; None unless its clock waits
    not_done: list[str] = field(default_factory=list)  # precautions that hardware was armed without

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        simulated = fields.pop("simulated") or {}
        return fields | simulated


class Connection(DeploymentControls):
    """A robot's controls and policies, with the means to wait and to inject faults."""

    def __init__(
        self,
        deployment: Deployment,
        clock: Callable[[], int],
        registry: PolicyRegistry,
        sleep: Callable[[float], None] = time.sleep,
        simulator: "Simulator | None" = None,
        recorder: Recorder | None = None,
    ) -> None:
        super().__init__(deployment, clock)
        self.not_done: list[str] = []  # precautions that have not been taken for this hardware
        self._is_live = simulator is None  # a live simulator is attached later
        self.wait, self.simulator, self.recorder = sleep, simulator, recorder
        self.read_only = False
        self._registry = registry
        self.waiting_clock: WaitingClock | None = None
        self.await_tick: TickWait = self._advance_to
        self._prepare_sending(self.policies.values())
        for runner in deployment.runners.values():
            if runner.chunks and runner.chunks.notice:
                self.notices[runner.chunks.notice] = runner.chunks.notice

    @property
    def policies(self) -> dict[str, PolicySpec]:
        """The policies that `switch` takes, by name."""
        return self._registry.specs

    @property
    def policy(self) -> str:
        """The name of the active policy. It changes with a call to `switch`, or by an `on_stale`."""
        return self._registry.active[0]

    @property
    def spec(self) -> PolicySpec:
        return self._registry.active[1]

    def switch(self, name: str) -> None:
        """Make another policy active. A robot that is ready ramps to its pose; one that runs blends."""
        self._registry.switch(name)
        self.notices.pop("send", None)  # it was about the last policy

    def switch_refusal(self, name: str) -> str | None:
        """Return why a switch to this policy would be refused now, or None if it would not."""
        return self._registry.switch_refusal(name)

    def load(self, policy: PolicySource, name: str | None = None) -> None:
        """Check a file, warm it up and add it while the robot runs on. If refused, nothing changes."""
        policy = policy.for_robot(self.robot) if isinstance(policy, Stream) else policy
        path, content = (policy.path, policy.content) if isinstance(policy, PolicyFile) else (policy, None)
        self._registry.load(Path(path), content, Path(path).stem if name is None else name)
        self._prepare_sending(self.policies.values())

    def unload(self, name: str) -> None:
        self._registry.unload(name)

    def tune(
        self,
        *,
        kp: TunedValue | None = None,
        kd: TunedValue | None = None,
        scale: TunedValue | None = None,
        low_pass: TunedValue | None = None,
        joints: Patterns | None = None,
        reset: bool = False,
        save: Path | str | None = None,
        policy: str | None = None,
    ) -> Tuning:
        """Ramp a policy, by default the active one, to new values. Return all that differs from its file.

        `kp`, `kd` and `scale` multiply the file's values, and `low_pass` replaces its `low_pass_alpha`. Each
        is one number for `joints`, or a number for each name or pattern. `reset` first forgets the tuning of
        `joints`. `save` writes the result as a new policy file; otherwise it ends with the connection.
        """
        tuner = self._registry.tuner(self.policy if policy is None else policy)
        values = {"kp": kp, "kd": kd, "scale": scale, "low_pass": low_pass}
        tuner.tune(values, joints, reset, None if save is None else Path(save))
        return tuner.tuning

    @property
    def tuning(self) -> Tuning:
        """What `tune` has changed of the active policy, by key and then by joint."""
        return self._registry.tuning

    @property
    def lost_processes(self) -> list[str]:
        """The processes that have ended early. Only a new connection replaces them."""
        servo = ["spinal-servo"] if self.diagnostics.is_servo_lost else []
        recorder = ["spinal-record"] if self.recorder and self.recorder.problem == LOST else []
        reader = [input_process.NAME] if input_process.NAME in self.notices else []
        return servo + self._registry.lost_processes + recorder + reader

    @property
    def warnings(self) -> list[str]:
        problem = self.recorder.problem if self.recorder else None
        return super().warnings + ([problem] if problem else [])

    def arm(self) -> None:
        if self.read_only:
            raise Refused("arm: this connection only reads; connect again without read_only")
        with self._registry.arming():
            super().arm()

    def start(self) -> None:
        with self._registry.starting():
            super().start()

    def confirm_at_rest(self, default_pose: bool = False) -> None:
        super().confirm_at_rest(default_pose or self.simulator is not None)  # that is how it is set down

    @property
    def realtime(self) -> bool:
        """Whether the loop may have real-time priority."""
        return may_be_realtime()

    def wait_for(self, *states: str, timeout_s: float = 30.0) -> bool:
        """Wait for one of the states. False if the robot stops or holds on a fault, or time runs out."""
        for state in states:
            if state not in STATES:
                raise Refused(f"unknown state '{state}'; {suggest(state, STATES)}")
        deadline_ns = self.clock() + timeout_s * SECOND
        while (state := self.state) not in states and self.clock() < deadline_ns:
            # The state is read again, because the servo may have taken a request meanwhile.
            if self._is_final(state) and self.state == state:
                break
            self.wait(POLL_S)
        return self.state in states

    def states(self, hz: float | None = None) -> Iterator[RobotState]:
        """Yield the newest state at this rate, or after every tick. In lockstep, this lets time pass."""
        return states_of(self, self.await_tick, hz)

    def _advance_to(self, due_ns: int) -> bool:
        while self.read_state().time_ns < due_ns:
            self.wait(max(0, due_ns - self.clock()) / SECOND)
        return True

    def _is_final(self, state: str) -> bool:
        """Return whether only a request leads out of this state, and none is on its way."""
        if state == "stopped":
            return not self.diagnostics.is_pending("reset")
        if state == "holding":
            return not self.diagnostics.is_pending("estop", "stop", "hurry")
        return False

    def place_joints(self, angles_rad: Mapping[str, float]) -> None:
        """In lockstep, put joints of a disabled robot at these angles, and arm there from now on."""
        if self.simulator is None or self._is_live or Phase.IDLE < self.phase < Phase.LATCHED:
            raise Refused("place_joints: needs a lockstep simulation whose drives are disabled")
        self._redefine_pose(angles_rad)
        for name, angle_rad in angles_rad.items():
            joint = self.simulator.plant.data.joint(name)
            joint.qpos, joint.qvel = angle_rad, 0.0

    def inject(self, fault: "Fault | str") -> None:
        """Begin a fault now, in simulation. It lasts until `lift`."""
        self._simulator().faults.switch(fault, True)

    def lift(self, fault: "Fault | str") -> None:
        """End a fault that `inject` began."""
        self._simulator().faults.switch(fault, False)

    def _simulator(self) -> "Simulator":
        if self.simulator is None:
            raise Refused("faults are injected in simulation only; pass sim=Simulation()")
        return self.simulator

    def result(self) -> Result:
        path, dropped = (self.recorder.path, self.recorder.dropped_ticks) if self.recorder else (None, 0)
        outcome = self.simulator.outcome() if self.simulator else None
        summary, due = self.summary(), self.simulator.faults.waiting if self.simulator else []
        elapsed_ns = self.read_state().time_ns - self.diagnostics.policy_started_ns
        summary.warnings.extend(
            f"the fault {fault.kind}@{fault.at_s:g} never came: the run ended first"
            for _, begins, fault in due
            if begins and fault.at_s * SECOND > elapsed_ns
        )
        clock = self.waiting_clock
        waited_s = None if clock is None or clock.is_outside else float(clock.waited_ns / SECOND)
        return Result(
            **vars(summary),
            recording=path,
            dropped_ticks=dropped,
            simulated=outcome,
            waited_s=waited_s,
            not_done=self.not_done,
        )
