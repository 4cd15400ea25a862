"""Who may command, and which requests are too old. On virtual time, and judged by the bus log."""

import random
import socket
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import spinal
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.control.data_server import DataSession
from spinal.service.control.lease import Lease
from spinal.service.control.policy_store import PolicyStore
from spinal.service.control.status_sampler import StatusSampler
from spinal.service.data_codec import encode
from spinal.service.models import ClientRequest
from testkit.processes import BRISK
from testkit.turntable import linear_policy, swaying_policy, write_robot
from tests.support.lockstep_robot import LockstepRobot


class ArbiterHarness:
    def __init__(self, folder, policy, stack, **changes):
        robot = write_robot(folder / "robot.yaml", **{"safety": BRISK} | changes)
        sim = spinal.Simulation(lockstep=True, frames=folder / "frames.log")
        self.connection = stack.enter_context(spinal.connect(robot, policy, sim))
        files = [spinal.load_policy(each) for each in (policy if isinstance(policy, list) else [policy])]
        self.robot = LockstepRobot(self.connection, sim.frames)
        self.arbiter = CommandArbiter(PolicyStore(files, folder / "uploads"), self.connection.clock)
        self.arbiter.attach(self.connection)
        assert self.connection.wait_for("idle")

    def take(self, holder="one"):
        return self.arbiter.handle(ClientRequest(action="lease", holder=holder)).lease

    def request(self, action, lease=None, **fields):
        """Send a request, and return the code of its refusal, or None."""
        reply = self.arbiter.handle(
            ClientRequest(action=action, lease=lease, **{"sent_s": self.robot.now} | fields)
        )
        return reply.problem and reply.problem.code

    def walk(self):
        lease = self.take()
        for action, state in (("arm", "ready"), ("start", "running")):
            assert self.request(action, lease) is None
            assert self.connection.wait_for(state)
        return lease

    def wheel_speed(self):
        return round(self.robot.bus_log().commands["wheel"][-1].velocity)

    def status(self):
        return StatusSampler(self.arbiter, "turntable", True).take()


@pytest.fixture
def harness(tmp_path, swaying, request):
    with ExitStack() as stack:
        yield ArbiterHarness(tmp_path, swaying, stack, **getattr(request, "param", {}))


def test_there_is_one_commander_until_its_lease_runs_out(harness):
    first = harness.take("one")
    assert harness.take("two") is None
    assert harness.request("arm") == harness.request("arm", "guess") == harness.request("arm", "") == "lease"
    assert harness.status().commander == "one"
    harness.connection.wait(2.01)
    assert harness.request("lease", first) == harness.request("arm", first) == "lease"
    assert harness.take("two") not in (None, first)
    assert not harness.robot.bus_log().ever("enable")


@pytest.mark.parametrize("ending", ["silence", "release"])
def test_without_its_commander_the_robot_stands_and_keeps_balancing(harness, ending):
    lease = harness.walk()
    assert harness.request("command", lease, velocity=(0.5, 0, 0)) is None
    harness.connection.wait(0.05)
    assert harness.wheel_speed() == 5
    if ending == "release":
        harness.request("release", lease)
    harness.connection.wait(0.03 if ending == "release" else 0.25)
    assert (harness.wheel_speed(), harness.connection.state) == (0, "running")


def test_a_command_ages_from_when_it_was_sent(harness):
    lease = harness.walk()
    sent_s = harness.robot.now
    harness.connection.wait(0.2)
    assert harness.request("command", lease, velocity=(0.5, 0, 0), sent_s=sent_s) is None
    harness.connection.wait(0.08)
    assert harness.wheel_speed() == 0
    assert harness.request("command", lease, velocity=(0.5, 0, 0), sent_s=sent_s) == "stale"
    assert harness.request("command", lease, velocity=(0.5, 0, 0), sent_s=harness.robot.now + 1) == "invalid"
    assert harness.request("command", lease, velocity=(0.5, 0, 0), sent_s=None) == "invalid"
    assert harness.request("command", lease, velocity=(1.5, 0, 0)) == "invalid"
    assert harness.request("command", lease, velocity=(0, 0, 0)) is None
    assert harness.request("command", lease, velocity=(0.5, 0, 0), sent_s=harness.robot.now - 0.01) == "stale"
    harness.connection.wait(0.03)
    assert harness.wheel_speed() == 0


def test_anyone_can_estop_and_no_earlier_arm_acts_after_the_reset(harness):
    lease = harness.walk()
    harness.connection.wait(0.5)
    since = harness.robot.now
    assert harness.request("estop", sent_s=None) is None
    assert harness.request("reset") == "state"
    harness.robot.assert_damps("estop", since, 0.003)
    assert harness.request("arm", lease) == "lease"
    lease, while_stopped = harness.take(), harness.robot.now
    harness.connection.wait(0.01)
    assert harness.request("reset", lease) is None
    assert harness.connection.wait_for("idle")
    assert harness.request("arm", lease, sent_s=while_stopped) == "stale"
    harness.connection.wait(0.2)
    assert harness.connection.times_armed == 1


def test_a_reset_that_was_sent_before_an_estop_does_not_undo_it(harness):
    sent_s = harness.robot.now
    harness.connection.wait(0.01)
    harness.request("estop")
    assert harness.connection.wait_for("stopped")
    assert harness.request("reset", sent_s=sent_s) == "stale"
    harness.connection.wait(0.2)
    assert harness.connection.state == "stopped"


def test_a_stop_ends_any_lease_but_the_senders_own(harness):
    lease = harness.walk()
    harness.request("stop", lease)
    assert harness.connection.wait_for("idle")
    assert harness.request("lease", lease) is None
    harness.request("stop")
    assert harness.request("arm", lease) == "lease"


def test_a_program_that_keeps_asking_to_arm_does_not_arm_after_a_reset(harness):
    harness.request("estop")
    assert harness.connection.wait_for("stopped")
    lease = harness.take()
    assert harness.request("arm", lease) == "state"
    harness.request("reset", lease)
    for _ in range(5):
        harness.connection.wait(0.3)
        assert harness.request("arm", lease) == "rate"
    assert not harness.robot.bus_log().ever("enable")


@pytest.mark.parametrize("harness", [{"needs_support": True}], indirect=True)
def test_a_robot_that_needs_support_balances_until_someone_holds_it(harness):
    harness.walk()
    assert harness.request("support") == "state"
    harness.arbiter.stop_for_lost_api()
    harness.connection.wait(0.6)
    assert harness.status().awaits_support
    assert harness.status().last_stop.cause == "api_lost"
    assert harness.request("support") is None
    assert harness.connection.wait_for("idle")


def test_an_estop_with_no_devices_open_holds_for_the_next_connection(harness):
    harness.arbiter.detach()
    harness.request("estop")
    assert (harness.status().state, harness.status().stop_cause) == ("stopped", "estop")
    harness.arbiter.attach(harness.connection)
    assert harness.request("arm", harness.take()) == "state"
    assert harness.connection.wait_for("stopped")


def test_a_lease_outlasts_the_opening_of_the_devices_but_not_their_loss(harness):
    arbiter = harness.arbiter
    arbiter.detach()
    lease, sent_s = harness.take(), harness.robot.now
    harness.connection.wait(0.01)
    arbiter.detach()  # as after an attempt to open them
    arbiter.attach(harness.connection)
    assert harness.request("arm", lease, sent_s=sent_s) == "stale"
    assert harness.request("arm", lease) is None
    arbiter.detach()
    arbiter.attach(harness.connection)
    assert harness.request("start", lease) == "lease"


def test_a_renewal_may_be_late_only_while_the_devices_open_and_nobody_has_stopped_the_robot(harness):
    harness.arbiter.detach()
    lease = harness.take()
    harness.connection.wait(2.01)
    assert harness.request("lease", lease) is None
    assert harness.status().commander == "one"
    harness.request("stop")
    assert harness.request("lease", lease) == "lease"


def test_the_status_names_a_policy_that_cannot_be_switched_to_now(tmp_path, swaying):
    signals = {"cube": {"shape": 1, "max_age_ms": 1000}}
    blind = linear_policy(tmp_path / "blind.onnx", ["cube"], [[0.0] * 4], signals=signals)
    with ExitStack() as stack:
        harness = ArbiterHarness(tmp_path, [swaying, blind], stack)
        assert harness.status().switch_refusals == {}
        lease = harness.walk()
        assert "cube is not fresh" in harness.status().switch_refusals["blind"]
        assert harness.request("switch", lease, policy="blind") == "invalid"
        harness.connection.feed("cube", [0.0])
        harness.connection.wait(0.01)
        assert harness.status().switch_refusals == {}
        assert harness.request("switch", lease, policy="blind") is None


def test_a_start_is_refused_until_the_policys_signal_is_fresh(tmp_path):
    signals = {"cube": {"shape": 1, "max_age_ms": 1000}}
    policy = linear_policy(tmp_path / "p.onnx", ["cube"], [[0.0] * 4], signals=signals)
    with ExitStack() as stack:
        harness = ArbiterHarness(tmp_path, policy, stack)
        lease, connection = harness.take(), harness.connection
        assert harness.request("arm", lease) is None
        assert connection.wait_for("ready")
        assert harness.request("start", lease) == "state"
        connection.feed("cube", [0.0])
        assert not connection.wait_for("running", timeout_s=0.3)
        assert harness.request("start", lease) is None
        assert connection.wait_for("running")


def test_a_stream_after_a_network_shows_no_command_and_reports_its_lost_sender(tmp_path, swaying):
    stream = spinal.Stream(gravity_compensation=False)
    stream.save(write_robot(tmp_path / "robot.yaml", fixed_base=True), tmp_path / "stream.onnx")
    with ExitStack() as stack:
        harness = ArbiterHarness(tmp_path, [swaying, tmp_path / "stream.onnx"], stack, fixed_base=True)
        connection = harness.connection
        harness.walk()
        connection.wait(0.05)
        assert not connection.send({"wrist": 0})
        connection.switch("stream")
        connection.wait(0.05)
        status = harness.status()
        assert (status.steerable, any(status.command), connection.warnings) == (False, False, [])
        connection.lose_sender()
        assert connection.wait_for("holding")
        assert "targets is gone" in harness.status().stop_message


@pytest.mark.parametrize("on_stale", [None, {"switch": "swaying"}])
def test_a_floating_base_stops_or_switches_when_its_senders_connection_closes(tmp_path, swaying, on_stale):
    stream = spinal.Stream(on_stale=on_stale)
    stream.save(write_robot(tmp_path / "robot.yaml"), tmp_path / "stream.onnx")
    with ExitStack() as stack:
        harness = ArbiterHarness(tmp_path, [swaying, tmp_path / "stream.onnx"], stack)
        connection, lease = harness.connection, harness.walk()
        assert harness.request("switch", lease, policy="stream") is None
        connection.wait(0.05)
        own, far = socket.socketpair()
        session, rows = DataSession(harness.arbiter, own), {("position", "wrist"): np.zeros(50)}
        request = {"action": "send", "lease": lease, "sent_s": harness.robot.now, "dt_s": 0.1}
        assert session.answer(encode(request, rows)).accepted
        connection.wait(0.05)
        far.close()
        session.serve(threading.Event())
        connection.wait(0.05)
        status = harness.status()
        if on_stale:
            assert (status.state, status.policy) == ("running", "swaying")
            assert status.warnings == [
                "The robot has switched its policy because the stream's sender is gone"
            ]
        else:
            assert (status.state, status.stop_cause) == ("stopping", "sender_lost")


def test_the_status_shows_what_the_connection_does(harness):
    harness.walk()
    harness.connection.wait(0.2)
    status = harness.status()
    assert list(status.joints) == list(harness.connection.joints)
    for name, joint in harness.connection.joints.items():
        shown = status.joints[name].model_dump(exclude={"slides", "peak_torque_ratio", "rms_torque_ratio"})
        assert shown == pytest.approx({key: getattr(joint, key) for key in shown}, abs=1e-4)
    assert (status.policies, status.policy, status.command_ranges) == (["swaying"], "swaying", [(-1, 1)] * 3)


def test_whatever_is_asked_only_a_fresh_arm_with_the_lease_arms(harness):
    rng, leases, granted = random.Random(1), [None], 0
    actions = ["lease", "arm", "arm", "start", "stop", "estop", "reset", "reset", "release", "support"]
    for _ in range(120):
        action, lease, age_s = rng.choice(actions), rng.choice(leases[-2:]), rng.choice([0, 0, 0, 1.1])
        holds = harness.arbiter.lease.is_held_by(lease, harness.robot.now)
        if action == "lease":
            leases += filter(None, [harness.take()])
        elif harness.request(action, lease, sent_s=harness.robot.now - age_s) is None and action == "arm":
            assert holds
            assert not age_s
            granted += 1
        harness.connection.wait(rng.choice([0.002, 0.15]))
        assert harness.connection.times_armed <= granted


@pytest.mark.parametrize("step", ["confirm_at_rest", "arm"])
@pytest.mark.parametrize("own", [False, True], ids=["another's", "the commander's"])
def test_a_stop_that_comes_while_an_arm_is_under_way_wins(harness, monkeypatch, step, own):
    def interrupted():
        harness.connection.wait(0.002)
        harness.arbiter.stop(False, lease if own else None)
        harness.connection.wait(0.002)
        original()

    lease, original = harness.take(), getattr(harness.connection, step)
    monkeypatch.setattr(harness.connection, step, interrupted)
    assert harness.request("arm", lease) == ("stale" if own else "lease")
    harness.connection.wait(0.1)
    assert not harness.robot.bus_log().ever("enable")


def test_a_renewal_that_is_under_way_does_not_undo_the_end_of_a_lease():
    class Interrupted(Lease):
        def is_held_by(self, *arguments):
            return (super().is_held_by(*arguments), self.end())[0]

    lease = Interrupted()
    lease.renew(lease.take("one", 0.0), 1.0)
    assert lease.holder(1.0) is None


@pytest.mark.parametrize("harness", [{"safety": BRISK | {"command_timeout_ms": 3000}}], indirect=True)
def test_no_timeout_lets_a_command_outlast_the_lease(harness):
    assert harness.request("command", harness.walk(), velocity=(0.5, 0, 0)) is None
    harness.connection.wait(1.9)
    assert harness.wheel_speed() == 5
    harness.connection.wait(0.15)
    assert (harness.status().commander, harness.wheel_speed()) == (None, 0)


def test_a_policy_that_the_runtime_has_unloaded_is_no_longer_listed(tmp_path, swaying):
    files = [spinal.load_policy(each) for each in (swaying, swaying_policy(tmp_path / "hung.onnx"))]
    store, robot = PolicyStore(files, tmp_path / "uploads"), write_robot(tmp_path / "robot.yaml")
    with spinal.connect(robot, files, spinal.Simulation(lockstep=True)) as connection:
        connection.unload("hung")  # as a switch does with one that hangs
        store.switch(connection, "swaying")
    assert (store.names, store.active_first()) == (["swaying"], files[:1])
    assert files[1].path.exists()
