"""The uncompiled tick and the bridge's relay on virtual time, judged by what a controller is sent."""

import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.bridge.readings import MessageOrigin, StateReadings
from spinal.drivers.links.ros2.bridge.relay import ControllerRelay
from spinal.drivers.links.ros2.starting import plan_for
from spinal.robot.robot_file import parse_robot
from spinal.runtime.loop import tick
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.controls import Controls
from spinal.runtime.setup.servo_memory import assemble
from testkit.ros2_control.messages import joint_state
from testkit.ros2_control.plants import PlainJoints
from tests.runtime.loop.support.ctypes_views import view
from tests.runtime.loop.support.tick_harness import MS, SHORT_WAITS, spec_of

START_RAD = {"lift": 1.2, "turn": -0.8}  # far from 0, and in the controller's order
LEAD_RAD, TORQUE_NM, RATE_HZ = 0.05, 10, 100


class Controller:
    """Stands for a controller's topics. It keeps its last command, as a real one does."""

    def __init__(self, plan):
        self.plan, self.order, self.readings = plan, list(START_RAD), StateReadings(plan.slots)
        self.values = dict.fromkeys(START_RAD, 0.0) if plan.is_effort else START_RAD
        self.sent, self.has_rival = [], False

    def hears_commander(self):
        return self.has_rival

    def publish(self, values):
        self.values = dict(zip(self.order, values, strict=True))
        self.sent.append(self.values)


class Ros2Harness:
    def __init__(self, model, stack):
        joint = {"bus": "arm", "drive": f"ros2/{model}", "range_rad": [-2, 2], "max_speed_rad_s": 10}
        joint |= {"max_torque_nm": TORQUE_NM, "options": {"lead_rad": LEAD_RAD}, "damping_kd": 5}
        content = {"format": 1, "fixed_base": True, "servo_hz": RATE_HZ, "safety": SHORT_WAITS}
        content |= {"buses": {"arm": {"channel": "arm"}}}
        content |= {"joints": {"turn": joint | {"id": 5}, "lift": joint | {"id": 2}}}
        robot = parse_robot(content, Path("robot.yaml"))
        spec = spec_of(
            {
                name: {"mode": "offset", "default_rad": rad, "kp": 40, "kd": 5}
                for name, rad in START_RAD.items()
            }
        )
        self.memory, self.now_ns = assemble(robot, spec), 7000 * MS
        self.servo = view(self.memory)
        self.controls = Controls(robot, spec, self.servo, lambda: self.now_ns)
        self.link, far = map(
            stack.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        )
        self.controller, self.plant = (
            Controller(*plan_for(robot.link_configs()).controllers),
            PlainJoints(START_RAD, RATE_HZ),
        )
        self.relay = ControllerRelay(self.controller, far)
        self.is_heard = self.is_servo_alive = True
        self.aim(START_RAD)

    def aim(self, targets):
        self.servo.io.target_position[:] = list(targets.values())

    def run(self, ticks):
        controller = self.controller
        for _ in range(ticks):
            self.now_ns += 1000 * MS // RATE_HZ
            commands = (controller.values, {}) if controller.plan.is_effort else ({}, controller.values)
            state = self.plant.update(*commands)
            self.position, self.velocity = dict(state["position"]), dict(state["velocity"])
            if self.is_heard:
                controller.readings.take_joints(joint_state(self.now_ns, self.position, self.velocity), 0)
            if self.is_servo_alive:
                self.relay.send_state()
                self._tick()
            self.relay.pass_command(self.now_ns)

    def _tick(self):
        servo, packet = self.servo, self.servo.inbox[0]
        try:
            content = self.link.recv(packets.PAYLOAD_BYTES)
        except BlockingIOError:
            content = b""
        packet.payload[: len(content)], packet.length, packet.time_ns = content, len(content), self.now_ns
        if tick.sense(servo, self.now_ns, 1 if content else 0):
            servo.exchange.completed = servo.exchange.requested = servo.exchange.requested + 1
        if tick.act(servo, servo.exchange.completed):
            self.link.send(bytes(servo.outbox[0].payload)[: servo.outbox[0].length])

    def until(self, phase):
        for _ in range(200):
            self.run(1)
            if self.controls.phase == phase:
                return
        raise AssertionError(f"still {self.controls.phase.name}: {self.controls.stop_message}")


@pytest.fixture
def moving():
    """Return a function that makes a harness whose joints are on their way, away from 0."""

    def make(model):
        harness = Ros2Harness(model, stack)
        harness.until(Phase.IDLE)
        assert harness.controller.sent == []
        harness.controls.arm()
        harness.until(Phase.READY)
        harness.controls.start()
        harness.until(Phase.RUNNING)
        harness.aim({"lift": 1.9, "turn": -1.9})
        harness.run(15)
        assert harness.velocity["lift"] > 0.5 > -0.5 > harness.velocity["turn"]
        return harness

    with ExitStack() as stack:
        yield make


def test_a_target_leads_its_joint_by_no_more_than_the_lead(moving):
    harness = moving("position")
    for _ in range(10):
        harness.run(1)
        leads = [abs(harness.controller.values[name] - harness.position[name]) for name in START_RAD]
        assert leads == pytest.approx([LEAD_RAD] * 2, abs=1e-5)


FAULTS = {
    "estop": lambda harness: harness.controls.estop(),
    "drive_silent": lambda harness: setattr(harness, "is_heard", False),
    "second_commander": lambda harness: setattr(harness.controller, "has_rival", True),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_after_a_fault_a_position_interface_holds_the_measured_pose_and_never_gets_zero(moving, cause):
    harness = moving("position")
    measured, count = harness.position, len(harness.controller.sent)
    FAULTS[cause](harness)
    harness.until(Phase.LATCHED)
    assert harness.controls.stop_cause == cause
    assert harness.controller.sent[count:] == [pytest.approx(measured, abs=LEAD_RAD + 1e-5)] * (
        len(harness.controller.sent) - count
    )
    # A joint that is not heard keeps its last target.
    allowed_rad = LEAD_RAD + 1e-5 if cause == "drive_silent" else LEAD_RAD / 2
    assert harness.position == pytest.approx(measured, abs=allowed_rad)
    assert min(abs(value) for each in harness.controller.sent for value in each.values()) > 0.79


def test_the_states_of_a_second_publisher_stop_the_robot_and_move_no_target(moving):
    harness, zeros = moving("position"), dict.fromkeys(START_RAD, 0.0)
    measured, harness.is_heard = harness.position, False
    for _ in range(3):
        false = joint_state(harness.now_ns + 1, zeros, zeros)
        harness.controller.readings.take_joints(false, 0, MessageOrigin("a bag"))
        harness.run(1)
    assert "another node began to publish" in harness.controls.stop_message
    assert harness.controller.values == pytest.approx(measured, abs=2 * LEAD_RAD)


@pytest.mark.parametrize("model", ["effort", "position"])
def test_a_standby_ends_the_effort_but_sends_no_position_that_may_be_old(moving, model):
    harness = moving(model)
    count, standby = (
        len(harness.controller.sent),
        ControllerRelay(harness.controller, harness.relay.connection),
    )
    standby.interrupt(packets.BRIDGE_LOST)
    standby.pass_command(harness.now_ns)
    assert harness.controller.sent[count:] == ([{"lift": 0.0, "turn": 0.0}] if model == "effort" else [])


def test_after_an_estop_an_effort_interface_is_damped_and_then_gets_zero(moving):
    harness = moving("effort")
    harness.controls.estop()
    harness.run(1)
    assert harness.controller.values["lift"] < 0 < harness.controller.values["turn"]
    harness.until(Phase.LATCHED)
    assert harness.controller.values == {"lift": 0.0, "turn": 0.0}
    assert max(abs(value) for each in harness.controller.sent for value in each.values()) == pytest.approx(
        TORQUE_NM
    )


@pytest.mark.parametrize("model", ["effort", "position"])
def test_the_bridge_ends_the_command_of_a_frozen_servo_and_does_not_let_it_go_on(moving, model):
    harness = moving(model)
    harness.is_servo_alive = False
    harness.run(8)
    assert harness.relay.errors == 0
    harness.run(1)
    assert harness.controller.values == (
        {"lift": 0.0, "turn": 0.0} if model == "effort" else harness.position
    )
    harness.is_servo_alive = True
    harness.run(1)
    assert harness.controls.phase == Phase.DAMPING
    assert harness.controls.stop_cause in ("drive_fault", "drive_silent")


def test_a_closed_socket_ends_the_effort_at_once(moving):
    harness = moving("effort")
    harness.link.close()
    harness.relay.pass_command(harness.now_ns)
    assert harness.controller.values == {"lift": 0.0, "turn": 0.0}
