"""`spinal.connect`: checks the files, and opens the devices or the simulator."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from spinal.api.connection.connected_robot import Connection
from spinal.api.connection.plan import ConnectionPlan, Terms, go_live
from spinal.api.connection.policy_sources import PolicySource, policies_for
from spinal.api.connection.simulated import connect_simulated
from spinal.api.connection.simulation import Simulation
from spinal.common.errors import Refused
from spinal.robot.precautions import not_done
from spinal.robot.robot_file import Robot, as_robot
from spinal.robot.zero_review import remember_used_zeros
from spinal.runtime.processes import supervisor
from spinal.runtime.recording.recorder import RecordingExtras
from spinal.runtime.setup.devices import open_devices, refuse_guesses
from spinal.runtime.setup.policy_conflicts import refuse_conflicts


@contextmanager
def connect(
    robot: Robot | Path | str,
    policy: PolicySource | Sequence[PolicySource],
    sim: Simulation | None = None,
    terms: Terms | None = None,
    record: Path | str | bool = True,
    read_only: bool = False,
    loadable: bool = False,
    alone: bool = False,
) -> Iterator[Connection]:
    """Connect to a robot, on hardware or in simulation. Nothing moves until `arm`.

    However the block ends, the drives end disabled; lockstep just halts.
    `record` is a file, or True to record any run on the wall clock automatically, or False.
    A `read_only` connection never arms, so it is allowed while the files still hold guesses.
    Several policies are named by their files' stems, and the first is active. `loadable` allows `load`.
    A policy that runs `alone` needs none that its `on_stale` names; the robot then holds or stops instead.
    """
    robot = as_robot(robot)
    policies = policies_for(robot, policy)
    if not isinstance(record, bool) and not Path(record).parent.is_dir():
        raise Refused(f"{record}: cannot be written, as its folder does not exist; give another path")
    refuse_conflicts(robot, {each.path.stem: each.spec for each in policies}, alone=alone)
    plan = ConnectionPlan(robot, policies, terms, record, loadable)
    with ExitStack() as stack:
        if sim is None:
            deployment = plan.deploy(checks=[] if read_only else [partial(refuse_guesses, robot)])
            supervisor.prepare(deployment)
            devices = open_devices(robot, stack)
            if not read_only:
                remember_used_zeros(robot)
            connection = go_live(plan, deployment, devices, RecordingExtras(), stack)
            connection.not_done = [] if read_only else not_done(robot)
        else:
            connection = connect_simulated(plan, sim, stack)
        connection.read_only = read_only
        yield connection
