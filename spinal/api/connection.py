"""A robot and its policy, connected and idle: on hardware, in live simulation or in lockstep."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinal.common.errors import Refused, suggest
from spinal.common.libc import SECOND, now_ns
from spinal.common.processes import may_be_realtime
from spinal.policies.file import PolicyFile, load_policy
from spinal.policies.user_terms import TermFunction
from spinal.runtime import live
from spinal.runtime.controls import Controls
from spinal.runtime.deployment import Deployment
from spinal.runtime.devices import Devices, open_devices, refuse_guesses
from spinal.runtime.recording.recorder import Extras, Recorder
from spinal.runtime.robot_file import Robot, as_robot
from spinal.runtime.states import STATES
from spinal.runtime.summary import Summary, summarise

if TYPE_CHECKING:  # MuJoCo is slow to import, and hardware needs none of it
    from spinal.sim_harness.faults import Fault
    from spinal.sim_harness.simulator import Outcome, Simulator
    from spinal.sim_harness.variation import Variation

Terms = Mapping[str, TermFunction]
POLL_S = 0.005


@dataclass(frozen=True)
class Simulation:
    """Asks for the simulator in place of the devices that the robot file names."""

    lockstep: bool = False  # one process on virtual time, the same on every run
    wiring: Robot | Path | str | None = None  # how the robot is truly wired, if not as the robot file says
    faults: Sequence["Fault | str"] = ()
    truth: bool = False  # pass the policy the simulator's base velocity and foot contacts
    frames: Path | str | None = None  # log every frame here
    view: bool = False
    seed: int = 0
    variation: "Variation | None" = None  # how the simulated robot differs from its model
    rope: float = 0.0  # the share of the robot's weight that a rope carries; at 1 it hangs clear of the floor
    carried_on: "Simulator | None" = None  # in lockstep: a robot as an earlier connection left it


@dataclass(frozen=True)
class Result(Summary):
    recording: str | None = None
    dropped_ticks: int = 0  # that the recording lacks
    simulated: "Outcome | None" = None

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        simulated = fields.pop("simulated") or {}
        return fields | simulated


class Connection(Controls):
    """`Controls`, with the passing of time."""

    def __init__(
        self,
        controls: Controls,
        sleep: Callable[[float], None] = time.sleep,
        simulator: "Simulator | None" = None,
        recorder: Recorder | None = None,
    ) -> None:
        super().__init__(controls.robot, controls.spec, controls.servo, controls.clock)
        self.wait, self.simulator, self.recorder = sleep, simulator, recorder
        self.read_only = False

    @property
    def warnings(self) -> list[str]:
        problem = self.recorder.problem if self.recorder else None
        return super().warnings + ([problem] if problem else [])

    def arm(self) -> None:
        if self.read_only:
            raise Refused("arm: this connection only reads; connect again without read_only")
        super().arm()

    def confirm_at_rest(self, default_pose: bool = False) -> None:
        super().confirm_at_rest(default_pose or self.simulator is not None)  # that is how it is set down

    @property
    def realtime(self) -> bool:
        """Whether the loop may have real-time priority."""
        return may_be_realtime()

    def wait_for(self, *states: str, timeout_s: float = 30.0) -> bool:
        """False if the robot stopped on a fault instead, or the time ran out."""
        for state in states:
            if state not in STATES:
                raise Refused(f"unknown state '{state}'; {suggest(state, STATES)}")
        deadline_ns = self.clock() + timeout_s * SECOND
        resets = self.servo.mailbox.reset
        while self.state not in states and self.clock() < deadline_ns:
            if self.servo.status.earlier.reset == resets and self.state == "stopped":
                break
            self.wait(POLL_S)
        return self.state in states

    def inject(self, fault: "Fault | str") -> None:
        """In simulation: begin a fault now. It lasts until `lift`."""
        self._simulator().faults.switch(fault, True)

    def lift(self, fault: "Fault | str") -> None:
        self._simulator().faults.switch(fault, False)

    def _simulator(self) -> "Simulator":
        if self.simulator is None:
            raise Refused("faults are injected in simulation only; pass sim=Simulation()")
        return self.simulator

    def result(self) -> Result:
        path, dropped = (self.recorder.path, self.recorder.dropped_ticks) if self.recorder else (None, 0)
        outcome = self.simulator.outcome() if self.simulator else None
        summary, due = summarise(self), self.simulator.faults.waiting if self.simulator else []
        summary.warnings.extend(
            f"the fault {fault.kind}@{fault.at_s:g} never came: the run ended first"
            for _, begins, fault in due
            if begins and fault.at_s * SECOND > self.servo.status.now_ns - self.servo.status.policy.started_ns
        )
        return Result(**vars(summary), recording=path, dropped_ticks=dropped, simulated=outcome)


def as_policy(policy: PolicyFile | Path | str) -> PolicyFile:
    return policy if isinstance(policy, PolicyFile) else load_policy(Path(policy))


@contextmanager
def connect(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    sim: Simulation | None = None,
    terms: Terms | None = None,
    record: Path | str | bool = True,
    read_only: bool = False,
) -> Iterator[Connection]:
    """Nothing moves until `arm`. However the block ends, the drives end disabled; lockstep just halts.

    `record` is a file, or True to record any run on the wall clock automatically, or False.
    A `read_only` connection never arms, so it is allowed while the files still hold guesses.
    """
    robot, policy = as_robot(robot), as_policy(policy)
    if not isinstance(record, bool) and not Path(record).parent.is_dir():
        raise Refused(f"{record}: cannot be written, as its folder does not exist; give another path")
    with ExitStack() as stack:
        if sim is None:
            if not read_only:
                refuse_guesses(robot, policy)
            deployment = Deployment(robot, policy, terms)
            live.prepare(deployment)
            connection = _go_live(deployment, open_devices(robot, stack), record, Extras(), stack)
        else:
            connection = _simulate(robot, policy, sim, terms, record, stack)
        connection.read_only = read_only
        yield connection


def _go_live(
    deployment: Deployment, devices: Devices, record: Path | str | bool, extras: Extras, stack: ExitStack
) -> Connection:
    recorder = None
    if record:
        path, epoch_ns = None if record is True else Path(record), time.time_ns() - now_ns()
        controls = Controls(deployment.robot, deployment.spec, deployment.servo, now_ns)
        recorder = Recorder(controls, deployment.policy.file, path, extras, epoch_ns)
        stack.enter_context(recorder.in_own_process())
    return Connection(stack.enter_context(live.running(deployment, devices)), recorder=recorder)


def _simulate(
    robot: Robot,
    policy: PolicyFile,
    sim: Simulation,
    terms: Terms | None,
    record: Path | str | bool,
    stack: ExitStack,
) -> Connection:
    from spinal.sim_harness.attendant import Attendant
    from spinal.sim_harness.frame_log import FrameLog
    from spinal.sim_harness.simulator import Simulator, Truth
    from spinal.sim_harness.viewer import open_viewer

    wiring = as_robot(sim.wiring or robot)
    simulator = sim.carried_on or Simulator(
        wiring, policy.spec, sim.faults, sim.seed, sim.variation, sim.rope
    )
    deployment = Deployment(robot, policy, terms, Truth(simulator.world) if sim.truth else None)
    show = open_viewer(simulator.plant, stack) if sim.view else lambda: None
    inputs = [robot.path, wiring.path, wiring.model_path, policy.path]
    log = stack.enter_context(FrameLog(Path(sim.frames), simulator, inputs)) if sim.frames else None
    about = {
        "lockstep": sim.lockstep,
        "seed": sim.seed,
        "truth": sim.truth,
        "rope": sim.rope,
        "faults": simulator.faults.planned,
        **({"variation": sim.variation.model_dump()} if sim.variation else {}),
    }
    inputs += [Path(sim.frames)] if sim.frames else []
    extras = Extras({"simulation": about}, simulator.read_trail, lambda: asdict(simulator.outcome()), inputs)
    if sim.lockstep:
        from spinal.sim_harness.lockstep import Lockstep

        lockstep, recorder = Lockstep(deployment, simulator), None
        lockstep.flushes += ([log.flush] if log else []) + ([show] if sim.view else [])
        if not isinstance(record, bool):
            recorder = Recorder(lockstep.controls, policy, Path(record), extras)
            lockstep.flushes.append(recorder.flush_if_due)
            stack.callback(recorder.finish)
        return Connection(lockstep.controls, lockstep.advance, simulator, recorder)

    from spinal.sim_harness.live import policy_delayer, simulated_devices

    deployment.before_step.append(policy_delayer(simulator))
    devices = simulated_devices(robot, simulator, stack, log, show, lambda: live.prepare(deployment))
    done = threading.Event()
    stack.callback(done.set)  # after the runtime has ended: the robot is caught while it stops
    connection = _go_live(deployment, devices, record, extras, stack)
    connection.simulator, attendant = simulator, Attendant(connection, simulator.world.stage)
    threading.Thread(target=attendant.attend, args=(done,), daemon=True).start()
    return connection
