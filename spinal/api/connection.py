"""A robot and its policy, connected and idle: on hardware, in live simulation or in lockstep."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spinal.common.errors import Refused, suggest
from spinal.common.libc import SECOND
from spinal.common.processes import may_be_realtime
from spinal.policies.file import PolicyFile, load_policy
from spinal.policies.user_terms import TermFunction
from spinal.runtime import live
from spinal.runtime.controls import Controls
from spinal.runtime.deployment import Deployment
from spinal.runtime.devices import open_devices, refuse_guesses
from spinal.runtime.robot_file import Robot, as_robot
from spinal.runtime.states import STATES
from spinal.runtime.summary import Summary, summarise

if TYPE_CHECKING:  # MuJoCo is slow to import, and hardware needs none of it
    from spinal.sim_harness.faults import Fault
    from spinal.sim_harness.simulator import Outcome, Simulator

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


@dataclass(frozen=True)
class Result(Summary):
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
    ) -> None:
        super().__init__(controls.robot, controls.spec, controls.servo, controls.clock)
        self.wait, self.simulator = sleep, simulator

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
        return Result(**vars(summarise(self)), simulated=self.simulator.outcome() if self.simulator else None)


def as_policy(policy: PolicyFile | Path | str) -> PolicyFile:
    return policy if isinstance(policy, PolicyFile) else load_policy(Path(policy))


@contextmanager
def connect(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    sim: Simulation | None = None,
    terms: Terms | None = None,
) -> Iterator[Connection]:
    """Nothing moves until `arm`. However the block ends, the drives end disabled."""
    robot, policy = as_robot(robot), as_policy(policy)
    with ExitStack() as stack:
        if sim is None:
            refuse_guesses(robot, policy)
            deployment = Deployment(robot, policy, terms)
            live.prepare(deployment)
            yield Connection(stack.enter_context(live.running(deployment, open_devices(robot, stack))))
        else:
            yield _simulate(robot, policy, sim, terms, stack)


def _simulate(
    robot: Robot, policy: PolicyFile, sim: Simulation, terms: Terms | None, stack: ExitStack
) -> Connection:
    from spinal.sim_harness.attendant import Attendant
    from spinal.sim_harness.frame_log import FrameLog
    from spinal.sim_harness.simulator import Simulator, Truth
    from spinal.sim_harness.viewer import open_viewer

    wiring = as_robot(sim.wiring or robot)
    simulator = Simulator(wiring, policy.spec, sim.faults, sim.seed)
    deployment = Deployment(robot, policy, terms, Truth(simulator.world) if sim.truth else None)
    show = open_viewer(simulator.plant, stack) if sim.view else lambda: None
    log = None
    if sim.frames:
        inputs = (robot.path, wiring.path, wiring.model_path, policy.path)
        log = stack.enter_context(FrameLog(Path(sim.frames), simulator, inputs))
    if sim.lockstep:
        from spinal.sim_harness.lockstep import Lockstep

        lockstep = Lockstep(deployment, simulator, log)

        def advance(seconds: float) -> None:
            lockstep.advance(seconds)
            show()

        return Connection(lockstep.controls, advance, simulator)

    from spinal.sim_harness.live import policy_delayer, simulated_devices

    deployment.before_step.append(policy_delayer(simulator))
    devices = simulated_devices(robot, simulator, stack, log, show, lambda: live.prepare(deployment))
    done = threading.Event()
    stack.callback(done.set)  # after the runtime has ended: the robot is caught while it stops
    controls = stack.enter_context(live.running(deployment, devices))
    threading.Thread(
        target=Attendant(controls, simulator.world.stage).attend, args=(done,), daemon=True
    ).start()
    return Connection(controls, simulator=simulator)
