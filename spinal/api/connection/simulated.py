"""Connects to a simulated robot, live or in lockstep."""

from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from spinal.api.connection.connected_robot import Connection
from spinal.api.connection.plan import ConnectionPlan, go_live
from spinal.api.connection.simulation import Simulation
from spinal.common.errors import Refused
from spinal.common.libc import now_ns
from spinal.drivers.links.shared_clock import open_waiting_clock
from spinal.policies.policy_file import PolicyFile
from spinal.robot.robot_file import as_robot
from spinal.runtime.deployment_controls import DeploymentControls
from spinal.runtime.policy_host.loader import Loader
from spinal.runtime.policy_host.term_processes import forked
from spinal.runtime.policy_registry import PolicyRegistry
from spinal.runtime.processes import supervisor
from spinal.runtime.recording.recorder import Recorder, RecordingExtras


def _refuse_other_feet(feet: tuple[str, ...], policy: PolicyFile) -> None:
    if policy.spec.feet not in ((), feet):
        raise Refused(
            f"{policy.path}: feet: the simulator passes on the contacts of {', '.join(feet) or 'none'}; "
            "give this policy first, or simulate without truth"
        )


def connect_simulated(plan: ConnectionPlan, sim: Simulation, stack: ExitStack) -> Connection:
    """Connect to a simulated robot, live or in lockstep."""
    from spinal.sim_harness.live_process import policy_delayer, simulated_devices
    from spinal.sim_harness.plant.viewer import open_viewer
    from spinal.sim_harness.robot_holder import RobotHolder
    from spinal.sim_harness.simulated_signals import attach_feeds, refuse_unknown_parts
    from spinal.sim_harness.simulator import Simulator
    from spinal.sim_harness.transport.frame_log import FrameLog
    from spinal.sim_harness.true_signals import TrueSignals

    if sim.lockstep:  # so that terms behave as they do live
        plan = replace(plan, terms=stack.enter_context(forked(plan.terms)))
    robot, policy, record = plan.robot, plan.policies[0], plan.record
    wiring = as_robot(sim.wiring or robot)
    feet = next((each.spec.feet for each in plan.policies if each.spec.feet), ()) if sim.truth else ()
    spec = policy.spec.model_copy(update={"feet": policy.spec.feet or feet})
    simulator = sim.carried_on or Simulator(wiring, spec, sim.faults, sim.seed, sim.variation, sim.rope)
    clock = open_waiting_clock(stack) if sim.waits else None
    deployment = plan.deploy(
        TrueSignals(simulator.world) if sim.truth else None,
        [
            partial(refuse_unknown_parts, simulator),
            *([partial(_refuse_other_feet, feet)] if sim.truth else []),
        ],
        [] if sim.lockstep or clock is not None else [policy_delayer(simulator)],
    )
    attach_feeds(simulator, deployment.feeds, plan.policies, plan.loadable)
    show = open_viewer(simulator.plant, stack) if sim.view else lambda: None
    inputs = [robot.path, wiring.path, wiring.model_path, *(each.path for each in plan.policies)]
    log = stack.enter_context(FrameLog(Path(sim.frames), simulator, inputs)) if sim.frames else None
    about = {
        "lockstep": sim.lockstep,
        **({} if clock is None else {"clock": "waiting"}),
        "seed": sim.seed,
        "truth": sim.truth,
        "rope": sim.rope,
        "faults": simulator.faults.planned,
        **({"variation": sim.variation.model_dump()} if sim.variation else {}),
    }
    inputs += [Path(sim.frames)] if sim.frames else []
    extras = RecordingExtras(
        {"simulation": about}, simulator.read_base_poses, lambda: asdict(simulator.outcome()), inputs
    )
    if sim.lockstep:
        from spinal.sim_harness.lockstep import Lockstep

        lockstep, recorder = Lockstep(deployment, simulator), None
        lockstep.flushes += ([log.flush] if log else []) + ([show] if sim.view else [])
        if not isinstance(record, bool):
            recorder = Recorder(deployment, Path(record), extras)
            lockstep.flushes.append(recorder.flush_if_due)
            stack.callback(recorder.finish)
        loader = stack.enter_context(closing(Loader(deployment))) if plan.loadable else None
        registry = PolicyRegistry(deployment, loader=loader, recorder=recorder)
        return Connection(
            deployment, lockstep.controls.clock, registry, lockstep.advance, simulator, recorder
        )

    holder = RobotHolder(DeploymentControls(deployment, now_ns), simulator.world.support)

    def between_steps() -> None:
        """Handle the robot in the simulator's process, which no stall of the program holds up."""
        holder.handle_robot()
        show()

    devices = simulated_devices(
        robot, simulator, stack, log, between_steps, lambda: supervisor.prepare(deployment), clock
    )
    connection = go_live(plan, deployment, devices, extras, stack, clock)
    connection.simulator = simulator
    return connection
