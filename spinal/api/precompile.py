"""`spinal.compile`: compile ahead of time all that a robot and its policies need. It opens no device."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from spinal.api.connection import PolicySource, Terms, policies_for
from spinal.api.stream import Stream
from spinal.common.compiler import store
from spinal.common.errors import Refused
from spinal.common.kernels import compilations
from spinal.policies.policy_file import PolicyFile
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.processes import ahead_of_time


@dataclass(frozen=True)
class Compilation:
    """What `compile` did."""

    ok: bool  # the code is kept on disk
    compiled: int  # pieces of code; 0 if all were there already
    seconds: float
    folder: str
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def compile(
    robot: Robot | Path | str,
    policies: PolicySource | Sequence[PolicySource] = (),
    *,
    simulator: bool = True,
    sim_truth: bool = False,
    terms: Terms | None = None,
) -> Compilation:
    """Compile the code for live runs, the service and replays, so that none of them waits for it.

    Without a policy, it compiles for a `Stream`. With `simulator`, it compiles for simulated runs too, live
    and in lockstep. `sim_truth` admits policies that need the simulator's base velocity or contacts.
    """
    if sim_truth and not simulator:
        raise Refused("sim_truth: needs the simulator; leave out one of the two options")
    began_s, done, unsaved = time.monotonic(), compilations.done, len(store.unsaved)
    robot, notes = as_robot(robot), list[str]()
    for policy in policies_for(robot, policies or Stream()):
        if not sim_truth:
            ahead_of_time.compile_all(Deployment(robot, [policy], terms))
        if simulator:
            try:
                _compile_simulation(robot, policy, sim_truth, terms)
            except Refused as refusal:
                if sim_truth:
                    raise
                notes.append(f"nothing more was compiled for a simulation of {policy.path.name}: {refusal}")
    folder = store.cache_folder()
    if not (is_kept := len(store.unsaved) == unsaved):
        notes.append(f"{folder}: cannot be written; {store.unwritable_advice()}")
    return Compilation(is_kept, compilations.done - done, time.monotonic() - began_s, str(folder), notes)


def _compile_simulation(robot: Robot, policy: PolicyFile, truth: bool, terms: Terms | None) -> None:
    # MuJoCo is slow to import, and hardware needs none of it.
    from spinal.sim_harness.lockstep import Lockstep
    from spinal.sim_harness.simulated_signals import refuse_unknown_parts
    from spinal.sim_harness.simulator import Simulator
    from spinal.sim_harness.transport.live_server import SimulatorServer
    from spinal.sim_harness.true_signals import TrueSignals

    simulator = Simulator(robot, policy.spec)
    deployment = Deployment(robot, [policy], terms, TrueSignals(simulator.world) if truth else None)
    ahead_of_time.compile_all(deployment)
    refuse_unknown_parts(simulator, policy)  # it makes the sensors, which compiles the height scanner
    Lockstep(deployment, simulator)
    SimulatorServer(simulator, imu_descriptor=-1).compile_kernels()
