"""Starts the service's processes and threads, for `spinal serve` and `spinal demo --web`."""

import logging
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from starlette.types import ASGIApp

from spinal.api.connection import Connection, PolicySource, Simulation, Terms, connect, policies_for
from spinal.common.errors import Refused
from spinal.common.processes import handling_stop_signals
from spinal.drivers.inputs.gamepad_process import reading_gamepads
from spinal.policies.policy_file import PolicyFile
from spinal.robot.precautions import in_one_line, not_done
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.setup.devices import open_devices, refuse_guesses
from spinal.runtime.setup.policy_conflicts import refuse_conflicts
from spinal.service.addresses import Listen, Served, open_listening_sockets
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.control.health_monitor import HealthMonitor
from spinal.service.control.ipc_server import IpcServer
from spinal.service.control.main_loop import Supervisor
from spinal.service.control.policy_store import PolicyStore
from spinal.service.control.status_sampler import StatusSampler
from spinal.service.control.stop_latch import StopLatch, latch_path
from spinal.service.control.stop_reader import StopReader
from spinal.service.folder import UPLOADS
from spinal.service.ipc import make_ipc_sockets
from spinal.service.web.ipc_client import IpcClient
from spinal.service.web.web_process import WebProcessKeeper

Policies = PolicySource | Sequence[PolicySource]
DEMO_LOGIN_ADVICE = "The demo printed a link in the terminal where you started it."


def check_files(
    robot: Robot, policies: Policies, sim: Simulation | None, terms: Terms | None
) -> list[PolicyFile]:
    """Load the policies, and refuse now any problem that waiting for the devices would not solve."""
    if sim and sim.lockstep:
        raise Refused("lockstep: runs on virtual time, which no client can follow; simulate live")
    files = policies_for(robot, policies)
    refuse_conflicts(robot, {policy.path.stem: policy.spec for policy in files})
    for policy in files:
        if sim is None:
            refuse_guesses(robot, policy)
        if not (sim and sim.truth):
            Deployment(robot, [policy], terms)
    return files


def serve(
    robot: Robot | Path | str,
    policies: Policies,
    sim: Simulation | None = None,
    *,
    listen: Listen | None = None,
    terms: Terms | None = None,
    gamepad: bool = False,
    announce: Callable[[Served], None] = lambda _: None,
) -> bool:
    """Serve until a signal comes, in the main thread. False if the service had to end by itself.

    `announce` is called once the API answers, which is before the robot is idle.
    """
    robot = as_robot(robot)
    listen = listen or Listen()
    with ExitStack() as stack:
        listening = open_listening_sockets(listen, stack)
        supervisor_ends, web_ends = make_ipc_sockets(stack)
        uploads = listening.served.folder / UPLOADS

        def make_web_app(ipc: IpcClient) -> ASGIApp:
            from spinal.service.web.app import make_app  # the supervisor needs none of FastAPI

            return make_app(ipc, robot, uploads, listening.served.token, listen)

        @contextmanager
        def connecting() -> Iterator[Connection]:
            files = arbiter.policy_store.active_first()
            # The process that reads stops ends last, because the robot may still move as the connection ends.
            with ExitStack() as last, connect(robot, files, sim, terms, loadable=True) as connection:
                last.enter_context(stop_reader.in_input_process(connection))
                yield connection

        def probe() -> None:
            with ExitStack() as opened:
                open_devices(robot, opened)

        keeper = WebProcessKeeper(
            make_web_app, listening, web_ends, stack, is_patient=sim is not None and sim.waits
        )
        stack.callback(supervisor_ends.stops.shutdown, socket.SHUT_RDWR)  # which ends the keeper's process
        # After the fork: the web process needs neither the networks nor the MuJoCo that a check may load.
        policy_store = PolicyStore(check_files(robot, policies, sim, terms), uploads)
        if sim is None and (missing := not_done(robot)):
            logging.getLogger("spinal.service").warning("%s", in_one_line(missing))
        latch = StopLatch(latch_path(listening.served.folder, simulated=sim is not None))
        arbiter = CommandArbiter(policy_store, latch=latch)
        pads = stack.enter_context(reading_gamepads()) if gamepad else None
        stop_reader = StopReader(arbiter, [supervisor_ends.stops, listening.stop], pads, stack)
        sampler = StatusSampler(arbiter, robot.name, sim is not None)
        ipc_server = IpcServer(arbiter, sampler, supervisor_ends, listening.targets)
        monitor = HealthMonitor(arbiter, keeper, ipc_server, lambda: announce(listening.served))
        supervisor = Supervisor(arbiter, connecting, (lambda: None) if sim else probe)
        stack.enter_context(handling_stop_signals(supervisor.handle_signal))
        stack.enter_context(ipc_server.running(stop_reader))
        stack.enter_context(monitor.running())
        supervisor.run()
    return not monitor.gave_up


def serve_briefly(
    robot: Robot | Path | str, policies: Policies, announce: Callable[[str], None], clock: str = "waiting"
) -> bool:
    """Serve a simulated robot beside any other service, until a signal comes.

    It takes a free port, and a token that ends with it. `announce` gets the link that logs a browser in.
    """
    with tempfile.TemporaryDirectory(prefix="spinal-") as folder:
        listen = Listen(port=0, folder=Path(folder), login_advice=DEMO_LOGIN_ADVICE)
        sim = Simulation(clock=clock)
        return serve(robot, policies, sim, listen=listen, announce=lambda at: announce(at.login_url or ""))
