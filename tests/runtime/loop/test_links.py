"""The tick on a link that has one packet for all motors and the IMU, and what the CAN link stores."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from spinal.drivers.drive import Order
from spinal.robot.robot_file import parse_robot
from spinal.runtime.loop import tick
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.controls import Controls
from spinal.runtime.setup.servo_memory import assemble
from tests.runtime.loop.support.fake_devices import FakeImu
from tests.runtime.loop.support.tick_harness import IMU, MS, SHORT_WAITS, UNWATCHED, at, spec_of
from tests.support import packet_link as link
from tests.support.packet_robot import PacketRobot

LIMITS = {"bus": "body", "range_rad": [-2, 2], "max_speed_rad_s": 20, "max_torque_nm": 8}
JOINTS = {
    "hip": LIMITS | {"drive": "packet/motor", "id": 30},
    "wrist": LIMITS | {"drive": "packet/servo", "id": 4},
}
HIP, WRIST = 30, 4
TRAINED = {"mode": "offset", "default_rad": 0.5, "kp": 10, "kd": 1}


class PacketHarness:
    """The tick on virtual time, with a robot that sends one state for each tick."""

    def __init__(self, imu=None, wrist=None):
        joints = JOINTS | {"wrist": JOINTS["wrist"] | (wrist or {})}
        buses = {joint["bus"]: {"channel": f"none-{joint['bus']}"} for joint in joints.values()}
        content = {"format": 1, "servo_hz": 200, "buses": buses, "joints": joints}
        content |= {"safety": SHORT_WAITS | UNWATCHED, "imu": imu or {"driver": "packet", "port": "body"}}
        robot, spec = parse_robot(content, Path("robot.yaml")), spec_of(dict.fromkeys(JOINTS, TRAINED))
        self.servo, self.now_ns = assemble(robot, spec), 7000 * MS
        self.controls = Controls(robot, spec, self.servo, lambda: self.now_ns)
        self.robot = PacketRobot({HIP: 0.5, WRIST: 0.5})

    def tick(self, payload=None, error_number=0):
        self.now_ns += 5 * MS
        servo, packet = self.servo, self.servo.inbox[0]
        packet.payload[:] = np.frombuffer(payload or self.robot.state(), np.uint8)
        packet.length, packet.time_ns, packet.error_number = link.PACKET_BYTES, self.now_ns, error_number
        if tick.sense(servo, self.now_ns, 1):
            servo.exchange.completed = servo.exchange.requested = servo.exchange.requested + 1
        if tick.act(servo, servo.exchange.completed):
            self.robot.obey(servo.outbox[0].payload.tobytes())

    def until(self, phase, payload=None):
        """Return the milliseconds that it took."""
        for count in range(1, 200):
            self.tick(payload)
            if self.controls.phase == phase:
                return 5 * count
        raise AssertionError(f"still {self.controls.phase.name}: {self.controls.stop_message}")

    def run_policy(self):
        self.until(Phase.IDLE)
        self.controls.arm()
        self.until(Phase.READY)
        self.controls.start()
        self.until(Phase.RUNNING)
        return self


def test_one_packet_arms_runs_and_stops_an_impedance_drive_and_a_position_drive():
    harness = PacketHarness().run_policy()
    robot = harness.robot
    harness.servo.io.target_position[:] = 0.7, 1.5
    for _ in range(5):
        harness.tick()
    assert robot.command(HIP) == approx({"enabled": 1, "position": 0.7, "kp": 10, "kd": 1}, abs=1e-5)
    assert robot.command(WRIST) == approx({"enabled": 1, "position": 0.6, "kp": 0, "kd": 0}, abs=1e-5)
    robot.slot(HIP)[link.ERROR] = 1
    assert harness.until(Phase.DAMPING) == 5
    assert harness.controls.stop_message.startswith("hip (ID 30 on bus body) reports a fault: over-current")
    assert robot.command(HIP) == approx({"enabled": 1, "position": 0, "kp": 0, "kd": 0.8}, abs=1e-5)
    assert robot.command(WRIST) == approx({"enabled": 1, "position": 0.5, "kp": 0, "kd": 0}, abs=1e-5)
    harness.until(Phase.LATCHED)
    assert [robot.command(each)["enabled"] for each in (HIP, WRIST)] == [0, 0]


@pytest.mark.parametrize(("damaged", "errors"), [(False, 0), (True, 12)])
def test_a_repeated_or_damaged_state_is_no_sign_of_life(damaged, errors):
    harness = PacketHarness().run_policy()
    harness.tick(last := harness.robot.state())
    assert harness.until(Phase.DAMPING, last[:-1] + b"\1" if damaged else last) == 60
    assert harness.controls.stop_cause == "drive_silent"
    assert harness.servo.status.counters.error_frames == errors


def test_a_lost_link_is_named():
    harness = PacketHarness().run_policy()
    harness.tick(error_number=32)
    assert harness.controls.stop_message.startswith("Bus body is lost: Broken pipe")


def test_the_imus_sample_comes_from_the_packet_unless_the_imu_doubts_it():
    harness = PacketHarness()
    harness.robot.numbers[link.RATE] = 0.25
    harness.tick()
    harness.robot.numbers[[link.RATE, link.IMU_DOUBTED]] = 0.5, 1
    harness.tick()
    assert harness.servo.imu.angular_velocity[0] == 0.25


@pytest.mark.parametrize(("port", "rate"), [("body", 0.25), ("arm", 0.5)])
def test_the_imus_sample_comes_only_from_the_link_that_its_port_names(port, rate):
    harness = PacketHarness({"driver": "packet", "port": port}, wrist={"bus": "arm"})
    for bus, reported in enumerate((0.25, 0.5)):
        harness.robot.numbers[link.RATE], harness.servo.inbox[0].bus = reported, bus
        harness.tick()
    assert harness.servo.imu.angular_velocity[0] == rate


def test_a_serial_imu_is_not_overruled_by_the_samples_of_a_link():
    harness, imu = PacketHarness(IMU), FakeImu()
    harness.robot.numbers[link.RATE], imu.rate[0] = 0.25, -1.0
    packet, chunk = imu.packet(), harness.servo.imu_bytes
    chunk.content[: len(packet)], chunk.length = list(packet), len(packet)
    harness.tick()
    chunk.length = 0
    harness.tick()
    assert harness.servo.imu.angular_velocity[0] == approx(-1)


def test_the_can_link_keeps_the_names_that_recordings_store():
    codec = at(Phase.LISTENING).servo.codec
    assert codec.recorded_fields() == {"can_id": "uint32", "length": "uint8", "fd_flags": "uint8"}
    assert codec.snapshot_names()["buses__echo__expected"] == "codec.buses.echo.expected"


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("field", [link.POSITION, link.VELOCITY, link.TORQUE])
def test_feedback_that_is_not_finite_is_dropped_and_its_drive_counts_as_silent(field, value):
    harness = PacketHarness(wrist={"ratio": 2, "zero_rad": 0.25}).run_policy()
    state, drive = harness.robot.slot(WRIST), harness.servo.drives[1]
    state[[link.VELOCITY, link.TORQUE]] = 0.25, 1.5
    harness.tick()
    state[[link.POSITION, link.VELOCITY, link.TORQUE]] = 0.55, 0.5, 1.0
    state[field] = value
    harness.tick()
    assert (drive.position, drive.velocity, drive.torque) == (0.5, 0.25, 1.5)
    assert (harness.controls.phase, harness.servo.status.counters.error_frames) == (Phase.RUNNING, 1)
    harness.until(Phase.DAMPING)
    assert harness.controls.stop_cause == "drive_silent"
    assert harness.robot.command(WRIST)["position"] == approx(0.5, abs=1e-5)


def test_a_silent_position_drive_may_be_restarting_and_gets_no_position_until_it_answers():
    harness = PacketHarness().run_policy()
    state, drive = harness.robot.slot(WRIST), harness.servo.drives[1]
    state[link.POSITION] = math.nan  # which counts as no reply
    harness.until(Phase.DAMPING)
    assert (harness.controls.stop_cause, drive.order) == ("drive_silent", Order.POLL)
    state[[link.POSITION, link.ENABLED]] = 0.5, 1
    harness.tick()
    assert (drive.order, drive.setpoint.position) == (Order.COMMAND, approx(0.5, abs=1e-5))


class CodecThatMissesTheWrist(link.PacketCodec):
    """As on a serial bus, where a packet concerns one drive and the codec leaves the others alone."""

    def decode(self, packet, state, drives, imu):
        return super().decode(packet, SimpleNamespace(number=0, first=0, count=1), drives, imu)


def test_a_drive_that_a_packet_does_not_mention_is_not_heard_again():
    harness = PacketHarness().run_policy()
    harness.servo = harness.servo._replace(codec=CodecThatMissesTheWrist(*harness.servo.codec))
    harness.until(Phase.DAMPING)
    assert harness.controls.stop_cause == "drive_silent"
    assert harness.controls.stop_message.startswith("wrist")
