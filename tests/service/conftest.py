"""The real sockets, application and threads of the service, in this process, with a robot in lockstep."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import httpx
import pytest

import spinal
from spinal.service.addresses import Listen, open_listening_sockets
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.control.ipc_server import IpcServer
from spinal.service.control.policy_store import PolicyStore
from spinal.service.control.status_sampler import StatusSampler
from spinal.service.control.stop_reader import StopReader
from spinal.service.ipc import make_ipc_sockets
from spinal.service.web.app import make_app
from spinal.service.web.http_server import run_servers
from spinal.service.web.ipc_client import IpcClient
from testkit.processes import BRISK
from testkit.turntable import write_robot


async def _until_closed(ipc):
    ipc.open()
    await ipc.closed.wait()


def _pass_time(connection, done):
    """Advance the lockstep from this thread alone. A reader of states waits for it, as for a live servo."""

    def states():
        tick = connection.read_state().tick
        while not done.wait(0.001):
            if (state := connection.read_state()).tick != tick:
                yield state

    connection.states = states
    while not done.wait(0.005):
        connection.wait(0.005)


@contextmanager
def _serving(folder, policy, fixed_base=False, **listen):
    robot = write_robot(
        folder / "robot.yaml", safety=BRISK, fixed_base=fixed_base, recording={"folder": "recordings"}
    )
    robot = spinal.load_robot(robot)
    done = threading.Event()
    with ExitStack() as stack:
        connection = stack.enter_context(
            spinal.connect(robot, policy, spinal.Simulation(True), loadable=True)
        )
        connection.wait_for("idle")
        listening = open_listening_sockets(Listen(port=0, folder=folder / "service", **listen), stack)
        served = listening.served
        supervisor_ends, web_ends = make_ipc_sockets(stack)
        files = [spinal.load_policy(each) for each in (policy if isinstance(policy, list) else [policy])]
        arbiter = CommandArbiter(PolicyStore(files, served.folder / "uploads"))
        ipc = IpcClient(web_ends)
        arbiter.attach(connection)
        app = make_app(ipc, robot, served.folder / "uploads", served.token, Listen(names=["robot.example"]))
        for job in (
            lambda: run_servers(app, listening, lambda: _until_closed(ipc)),
            lambda: _pass_time(connection, done),
        ):
            (thread := threading.Thread(target=job, daemon=True)).start()
            stack.callback(thread.join, 5)
        stack.callback(done.set)
        stack.callback(supervisor_ends.stops.shutdown, socket.SHUT_RDWR)
        stops = StopReader(arbiter, [supervisor_ends.stops, listening.stop], None, stack)
        stack.enter_context(
            IpcServer(
                arbiter, StatusSampler(arbiter, robot.name, True), supervisor_ends, listening.targets
            ).running(stops)
        )
        anonymous = stack.enter_context(httpx.Client(base_url=served.url, verify=False, trust_env=False))
        yield SimpleNamespace(
            **vars(served),
            connection=connection,
            recordings=folder / "recordings",
            anonymous=anonymous,
            bearer={"Authorization": f"Bearer {served.token}"},
            address=listening.network.getsockname(),
        )


@pytest.fixture(scope="session")
def serving():
    return _serving


@pytest.fixture(scope="module")
def running_service(tmp_path_factory, swaying):
    with _serving(tmp_path_factory.mktemp("deep" * 25), swaying) as service:  # too long for a socket's path
        yield service


@pytest.fixture
def service(running_service):
    """The running service, idle and with the lease free."""
    yield running_service
    with spinal.Client(folder=running_service.folder) as client:
        client.stop()
        client.wait_while("stopping", "damping")
        client.reset()
        assert client.wait_for("idle")
