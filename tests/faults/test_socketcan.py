"""The SocketCAN path on a real kernel. The loop is slow and patient, so that it also runs in an emulator."""

import math
import multiprocessing
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import spinal
from spinal.robot.robot_file import parse_robot
from spinal.sim_harness.simulator import Simulator
from spinal.sim_harness.standalone import Standalone
from spinal.sim_harness.transport.frame_log import FrameLog
from testkit.bus_client import BusClient
from testkit.bus_log import BusLog
from testkit.turntable import ROBOT, SPEC, linear_policy, write_robot

pytestmark = [
    pytest.mark.socketcan,
    pytest.mark.skipif(not Path("/sys/class/net/vcan0").exists(), reason="needs vcan0"),
]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes the interface")
SERVO_HZ = 20
SAFETY = {
    **dict.fromkeys(["servo_silence_ms", "supervisor_silence_ms", "overrun_ms", "setup_timeout_ms"], 5000),
    **{"drive_silence_ms": 1000, "drive_timeout_ms": 8000, "policy_timeout_periods": 50},
    **{"ramp_s": 0.1, "settle_s": 0.1, "damping_s": 0.5},
}
ON_CAN = [f"j{number}" for number in range(1, 13)]
SPARE = ["spare1", "spare2"]
FOREIGN_COMMAND = bytes.fromhex("7fff7ff0000007ff")


def shell(command):
    subprocess.run(command.split(), check=True)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Twelve drives on the kernel's bus, and one on a bus of its own."""
    folder, names = tmp_path_factory.mktemp("socketcan"), [*ON_CAN, "other"]
    bodies = "".join(
        f'<body><joint name="{name}"/><geom size="0.2" contype="0"/></body>' for name in names + SPARE
    )
    (folder / "model.xml").write_text(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    joints = dict.fromkeys(ROBOT["joints"]) | {
        name: ROBOT["joints"]["wrist"] | {"id": number, "bus": "right" if name == "other" else "left"}
        for number, name in enumerate(names, 1)
    }
    changes = {"model": "model.xml", "imu": None, "fixed_base": True, "servo_hz": SERVO_HZ, "safety": SAFETY}
    trained = [SPEC["joints"][2] | {"name": name} for name in names]
    policy = linear_policy(folder / "policy.onnx", ["command"], [[0] * 13] * 3, joints=trained, rate_hz=5)
    return spinal.load_robot(write_robot(folder / "robot.yaml", joints=joints, **changes)), policy


@pytest.fixture(autouse=True)
def long_physics_steps(monkeypatch):
    """On an emulated processor, steps of 1 ms fall behind the wall clock, and the replies with them."""
    monkeypatch.setattr("spinal.sim_harness.simulator.steps_per_tick", lambda *_: 10)


class SocketCanRobot:
    def __init__(self, files, folder, stack, channel):
        (self.robot, self.policy), self.stack, self.frames = files, stack, folder / "frames.log"
        self.simulator = Simulator(self.robot)
        log = stack.enter_context(FrameLog(self.frames, self.simulator))
        standalone = Standalone(self.simulator, folder, stack, {"left": channel}, log)
        standalone.server.prepare()
        process = multiprocessing.get_context("fork").Process(target=standalone.serve, args=[lambda: True])
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
        self.endpoints = standalone.endpoints

    def connect(self):
        return self.stack.enter_context(spinal.connect(self.endpoints.robot_file, self.policy))

    def walk(self):
        self.connection = connection = self.connect()
        for state, request in (
            ("idle", connection.arm),
            ("ready", connection.start),
            ("running", lambda: None),
        ):
            assert connection.wait_for(state), connection.stop_message
            request()
        return self

    def host(self):
        return self.stack.enter_context(BusClient(self.endpoints.buses["left"]))

    def servo(self):
        return next(each for each in psutil.Process().children() if each.name() == "spinal-servo")

    def bus_log(self):
        time.sleep(0.3)
        return BusLog(self.frames, self.robot)

    def assert_damps(self, cause, since, names):
        assert self.connection.wait_for("stopped")
        assert self.connection.stop_cause == cause, self.connection.stop_message
        bus_log = self.bus_log()
        assert all(bus_log.kinds(name, since)[-2:] == ["damp", "disable"] for name in names)
        assert bus_log.all_disabled(names)


@pytest.fixture
def socketcan_robot(files, tmp_path):
    with ExitStack() as stack:

        def make(channel="vcan0"):
            return SocketCanRobot(files, tmp_path, stack, channel)

        yield make
        if os.geteuid() == 0:
            subprocess.run(["tc", "qdisc", "del", "dev", "vcan0", "root"], capture_output=True)
            shell("ip link set vcan0 up")


def throttle(frames_per_s, action="add"):
    shell(
        f"tc qdisc {action} dev vcan0 root handle 1: tbf rate {128 * frames_per_s}bit burst 32 limit 100000"
    )
    if action == "add":
        shell("tc qdisc add dev vcan0 parent 1:1 pfifo limit 10")


@as_root
def test_lost_frames_are_counted_and_stop_nothing(socketcan_robot):
    connection = socketcan_robot().walk().connection
    shell("tc qdisc add dev vcan0 root netem loss 1%")
    deadline = time.monotonic() + 30
    while connection.result().lost_frames < 3 and time.monotonic() < deadline:
        connection.wait(0.5)
    assert connection.result().lost_frames >= 3
    assert connection.state == "running"


@as_root
def test_a_link_that_goes_down_damps_the_other_bus_and_comes_back_with_stops(socketcan_robot):
    robot, since = socketcan_robot().walk(), time.time()
    shell("ip link set vcan0 down")
    assert robot.connection.wait_for("damping")
    back = time.time()
    shell("ip link set vcan0 up")
    robot.assert_damps("bus_lost", since, ["other"])
    bus_log = robot.bus_log()
    assert all(set(bus_log.kinds(name, back)) <= {"damp", "disable"} for name in ON_CAN)
    assert bus_log.all_disabled()


@as_root
def test_a_link_that_is_down_is_refused_with_the_command_that_starts_it(socketcan_robot):
    robot = socketcan_robot()
    shell("ip link set vcan0 down")
    with pytest.raises(spinal.Refused, match=r"vcan0 is down; run: .* type can bitrate 1000000 &&"):
        robot.connect()


def test_damiao_drives_run_on_can_fd_and_are_named_if_the_file_says_classic(files, tmp_path):
    content = files[0].model_dump(mode="json", exclude_unset=True)
    content["buses"]["left"]["data_bitrate"] = 5_000_000
    with ExitStack() as stack:
        robot = SocketCanRobot((parse_robot(content, files[0].path), files[1]), tmp_path, stack, "vcan0")
        since = time.time()
        robot.walk()
        robot.connection.wait(0.5)
        robot.connection.estop()
        robot.assert_damps("estop", since, ON_CAN)
        on_bus = [line for line in robot.frames.read_text().splitlines() if " left " in line]
        assert all("##" in line for line in on_bus[-10 * len(ON_CAN) :])
    with ExitStack() as stack:
        (folder := tmp_path / "classic").mkdir()
        robot = SocketCanRobot((robot.robot, files[1]), folder, stack, "vcan0")
        classic = spinal.load_robot(robot.endpoints.robot_file).model_dump(mode="json", exclude_unset=True)
        del classic["buses"]["left"]["data_bitrate"]
        with spinal.connect(parse_robot(classic, folder / "classic.yaml"), files[1]) as connection:
            assert connection.wait_for("stopped")
            assert "is set to CAN FD" in connection.stop_message


@as_root
def test_an_unplugged_adapter_damps_the_other_bus(socketcan_robot):
    shell("ip link add spinal0 up type vcan")
    try:
        robot, since = socketcan_robot("spinal0").walk(), time.time()
    finally:
        shell("ip link del spinal0")
    robot.assert_damps("bus_lost", since, ["other"])
    assert "Bus left" in robot.connection.stop_message


@as_root
def test_frames_that_waited_through_a_power_cut_move_nothing(socketcan_robot):
    robot = socketcan_robot().walk()
    throttle(1)
    robot.simulator.faults.switch("power_cut,bus=left")
    assert robot.connection.wait_for("stopped")
    robot.servo().suspend()
    robot.simulator.faults.switch("power_cut,bus=left", False)
    back = time.time()
    throttle(1000, "change")
    time.sleep(1)
    robot.servo().resume()
    bus_log = robot.bus_log()
    assert any(each.kind == "stiff" for name in ON_CAN for each in bus_log.after(name, back))
    assert all(each.status == 0 for name in ON_CAN for each in bus_log.feedback[name] if each.time > back)


@as_root
def test_a_full_queue_blocks_nothing_and_starves_no_motor(socketcan_robot):
    robot = socketcan_robot().walk()
    throttle(5 * SERVO_HZ)
    since = time.time()
    time.sleep(0.5)
    robot.connection.estop()
    assert robot.connection.wait_for("stopped")
    time.sleep(2)
    bus_log = robot.bus_log()
    counts = [len(bus_log.after(name, since)) for name in ON_CAN]
    assert max(counts) - min(counts) <= 2
    assert len(bus_log.after("other", since)) > 0.8 * SERVO_HZ * (bus_log.commands["other"][-1].time - since)
    assert not any(motor.drive.enabled for motor in robot.simulator.motors.values())


def test_replies_read_after_a_stall_keep_their_age(socketcan_robot):
    robot = socketcan_robot().walk()
    servo, joints = robot.servo(), robot.connection._servo.joints
    servo.send_signal(signal.SIGSTOP)
    robot.host().post(0x7FF, bytes([1, 0, 0xCC, 0, 0, 0, 0, 0]))
    time.sleep(0.3)
    robot.simulator.faults.switch("silent,joint=j1")
    heard, silent_ns = int(joints[0].frames_heard), robot.connection.clock()
    time.sleep(1)
    servo.send_signal(signal.SIGCONT)
    robot.connection.wait_for("damping")
    assert joints[0].frames_heard > heard
    assert joints[0].heard_ns < silent_ns


def test_stray_frames_are_no_joint_state_and_a_bus_off_report_damps(socketcan_robot):
    robot = socketcan_robot().walk()
    host, wild = robot.host(), bytes.fromhex("11ffffffffff1919")
    for _ in range(10):
        host.post(0x2000_0011, wild)
        host.post(0x8000_0011, wild)
        host.post(0x11, wild[:7])
        host.post(0x7FF, bytes([1, 0, 0x33, 21, 0, 0, 0, 0]))
        host.post(0x7FF, bytes([2, 0, 0xCC, 0, 0, 0, 0, 0]))
        time.sleep(0.1)
        assert abs(robot.connection.joints["j1"].position_rad) < 1
    assert (robot.connection.state, robot.connection.result().lost_frames) == ("running", 0)
    since = time.time()
    host.post(0x2000_0040, bytes(8))
    robot.assert_damps("bus_lost", since, ["other", *ON_CAN])


def test_a_second_spinal_is_refused_and_a_second_commander_damps(socketcan_robot):
    robot = socketcan_robot().walk()
    with pytest.raises(spinal.Refused, match="another Spinal is using vcan0"):
        robot.connect()
    assert robot.connection.state == "running"
    since = time.time()
    robot.host().post(3, FOREIGN_COMMAND)
    robot.assert_damps("second_commander", since, ["other", *ON_CAN])


@pytest.mark.parametrize(
    "drives", [("robstride/RS02", "robstride/RS00"), ("moteus/r4", "moteus/n1")], ids=str
)
def test_extended_and_fd_frames_run_a_robot(files, tmp_path, drives):
    """The two spare joints are alone on the kernel's bus. Their gains all act in the drives."""
    content = files[0].model_dump(mode="json", exclude_unset=True) | {"model": str(files[0].model_path)}
    for joint in content["joints"].values():
        joint["bus"] = "right"
    for name, drive, number in zip(SPARE, drives, (9, 2), strict=True):
        fitted = {"drive": drive, "id": number, "hold_rad": 0.1, "drive_ranges": {"turn_rad": math.tau}}
        content["joints"][name] = ROBOT["joints"]["wrist"] | fitted
    with ExitStack() as stack:
        robot = SocketCanRobot(
            (parse_robot(content, tmp_path / "robot.yaml"), files[1]), tmp_path, stack, "vcan0"
        ).walk()
        motors = {name: robot.simulator.motors[name].drive for name in SPARE}
        for name, motor in motors.items():
            assert motor.enabled
            assert motor.timeout_ns == 8e9
            assert robot.connection.joints[name].identity == motor.identity
        robot.connection.estop()
        assert robot.connection.wait_for("stopped")
        assert robot.connection.stop_cause == "estop"
        assert not any(motor.enabled for motor in motors.values())
        assert robot.bus_log().kinds(SPARE[0])[-3:] == ["stiff", "damp", "disable"]
