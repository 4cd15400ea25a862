"""Waiting, recovery and renewal, with the supervisor's real loop and a robot in lockstep."""

import socket
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

import spinal
from spinal.drivers.inputs.gamepad_process import _send
from spinal.drivers.inputs.gamepad_reports import Button, PadReading, PadReport, PadReportReceiver
from spinal.service.control import main_loop
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.control.ipc_server import IpcServer
from spinal.service.control.policy_store import PolicyStore
from spinal.service.control.status_sampler import StatusSampler
from spinal.service.control.stop_reader import StopReader
from spinal.service.ipc import make_ipc_sockets
from spinal.service.models import ClientRequest
from testkit.processes import BRISK
from testkit.turntable import write_robot


class SupervisorHarness:
    def __init__(self, folder, policy, latch=None):
        self.robot = write_robot(folder / "robot.yaml", safety=BRISK | {"setup_timeout_ms": 100})
        policy_store = PolicyStore([spinal.load_policy(policy)], folder / "uploads")
        self.arbiter, self.policy = CommandArbiter(policy_store, latch=latch), policy
        self.sampler, self.folder = StatusSampler(self.arbiter, "turntable", True), folder
        self.connections, self.faults = [], []

    @contextmanager
    def connect(self):
        record = self.folder / f"{len(self.connections)}.mcap"
        with spinal.connect(self.robot, self.policy, spinal.Simulation(True), record=record) as connection:
            for fault in self.faults:
                connection.inject(fault)
            self.connections.append(connection)
            yield connection

    def run_script(self, script, monkeypatch):
        """Run the supervisor. Whenever it would sleep, the script takes a step and the robot runs 50 ms."""

        def sleep(seconds):
            slept.append(seconds)
            if self.arbiter.connection:
                self.arbiter.connection.wait(seconds)
            self.arbiter.closing = next(script, "over") == "over"

        slept = []
        monkeypatch.setattr(main_loop, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(slept)))
        monkeypatch.setattr(main_loop.gc, "collect", lambda: 0)
        main_loop.Supervisor(self.arbiter, self.connect, lambda: None).run()

    def until(self, state):
        for _ in range(100):
            yield
            if self.sampler.take().state == state:
                return
        pytest.fail(str(self.sampler.take()))

    def request(self, action, **fields):
        reply = self.arbiter.handle(ClientRequest(action=action, sent_s=self.arbiter.now_s(), **fields))
        assert reply.problem is None
        return reply


@pytest.fixture
def service(tmp_path, swaying):
    return SupervisorHarness(tmp_path, swaying)


def test_it_waits_for_drives_that_are_switched_on_late(service, monkeypatch):
    def script():
        yield from service.until("waiting")
        yield from [None] * 20
        assert "does not answer" in service.sampler.take().waiting_for
        service.arbiter.connection.lift(service.faults[0])
        yield from service.until("idle")

    service.faults.append("silent@0,joint=elbow")
    service.run_script(script(), monkeypatch)
    assert [each.times_armed for each in service.connections] == [0]


def test_standing_by_keeps_the_stop_and_the_runs_recording_and_no_other(service, monkeypatch):
    def script():
        yield from service.until("idle")
        service.request("arm", lease=service.request("lease").lease)
        yield from service.until("ready")
        service.arbiter.connection.inject("reboot@0,joint=elbow")
        yield from service.until("stopped")
        cause = service.sampler.take().stop_cause
        service.arbiter.lease.end()
        for count in (2, 3):
            monkeypatch.setattr(main_loop, "UNUSED_S", 0)
            while (
                service.arbiter.connection is not service.connections[-1] or len(service.connections) < count
            ):
                yield
        monkeypatch.setattr(main_loop, "UNUSED_S", 600)
        yield from [None] * 10
        assert (service.sampler.take().state, service.sampler.take().stop_cause) == ("stopped", cause)
        service.request("reset")
        yield from service.until("idle")

    monkeypatch.setattr(main_loop, "RETRY_S", 0)
    service.run_script(script(), monkeypatch)
    kept = sorted(path.stem for path in service.folder.glob("*.mcap"))
    assert kept == ["0", str(len(service.connections) - 1)]


def test_a_refusal_that_no_device_explains_ends_the_service(service):
    service.robot.write_text("format: 1")
    with pytest.raises(spinal.Refused, match="joints"):
        main_loop.Supervisor(service.arbiter, service.connect, lambda: None).run()


def test_a_gamepad_can_estop(service):
    with ExitStack() as stack:
        near, far = map(stack.enter_context, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        service.arbiter.attach(connection := stack.enter_context(service.connect()))
        targets = stack.enter_context(socket.create_server("", family=socket.AF_UNIX))
        server = IpcServer(service.arbiter, service.sampler, make_ipc_sockets(stack)[0], targets)
        with server.running(StopReader(service.arbiter, [], PadReportReceiver(near), stack)):
            for buttons in (0, Button.EAST):
                _send(
                    far,
                    PadReport(
                        [PadReading(1, "pad", round(service.arbiter.now_s() * 1e9), buttons, (0, 0, 0))]
                    ),
                )
            for _ in range(500):
                if connection._servo.mailbox.estop:
                    break
                time.sleep(0.01)
        assert connection.wait_for("stopped")
        assert connection.stop_cause == "estop"
