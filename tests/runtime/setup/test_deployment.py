"""What the two files alone decide, before any device is opened."""

import itertools

import numpy as np
import pytest

import spinal
from testkit.bus_log import torque_of
from testkit.turntable import ROBOT, SPEC, linear_policy, scripted_policy, swaying_policy, write_robot

ONE_BUS = {name: {"bus": "left"} for name in ROBOT["joints"]}


def wrist(**changes):
    return {"joints": {"wrist": changes}}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"joints": {"wrist": None, "wrsit": ROBOT["joints"]["wrist"]}}, "'wrist'.*did you mean 'wrsit'"),
        ({"joints": {"neck": ROBOT["joints"]["wrist"] | {"id": 9}}}, "neck.hold_rad"),
        ({"imu": None}, "add an IMU"),
        ({"joints": ONE_BUS}, "108%.*set servo_hz to 750"),
        ({"imu": {"baud": 115_200}}, "set imu.baud to 921600"),
        ({"servo_hz": 40}, "set it to 50 or more"),
        (wrist(max_torque_nm=12), "carry 10; set it to 10 or less"),
        (wrist(ratio=9) | {"acknowledge": ["ambiguous_turn"]}, "reaches 15.3 rad at the motor"),
        (wrist(range_rad=[0.5, 1]), "leaves out the policy's default"),
        (wrist(pd="host"), "inertia_kg_m2: is needed"),
        (wrist(pd="host", inertia_kg_m2=1e-4), "would chatter; set pd: drive"),
    ],
)
def test_a_pair_that_cannot_work_is_refused_with_a_setting_that_would(tmp_path, swaying, changes, words):
    robot = write_robot(tmp_path / "robot.yaml", **changes)
    with pytest.raises(spinal.Refused, match=words), spinal.connect(robot, swaying):
        pass


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (wrist(guessed=["sign"]), "sign: is a guess for wrist; run `spinal calibrate wiring "),
        ({"imu": {"guessed": ["mount_rpy_deg"]}}, "imu.mount_rpy_deg: is a guess"),
        ({"buses": {"left": {"usb_port": "1-2:1.0"}}}, "buses.left: .*swapped names"),
        ({}, "buses.left: cannot open spinal-none0"),
    ],
)
def test_hardware_is_refused_what_simulation_runs_with(tmp_path, swaying, lockstep_robot, changes, words):
    robot = write_robot(tmp_path / "robot.yaml", **changes)
    with pytest.raises(spinal.Refused, match=words), spinal.connect(robot, swaying):
        pass
    assert lockstep_robot(**changes).walk().connection.state == "running"


def test_hardware_is_refused_a_policy_with_unknown_limits(tmp_path):
    policy = swaying_policy(tmp_path / "policy.onnx", command_ranges=None)
    robot = write_robot(tmp_path / "robot.yaml")
    with pytest.raises(spinal.Refused, match="command_ranges"), spinal.connect(robot, policy):
        pass


def test_the_simulators_truth_is_passed_only_when_asked_for(tmp_path):
    observed = ["linear_velocity", "foot_contacts"]
    policy = linear_policy(tmp_path / "policy.onnx", observed, np.zeros((4, 4)), feet=["foot"])
    robot = write_robot(tmp_path / "robot.yaml")
    with pytest.raises(spinal.Refused, match="--sim-truth"):
        spinal.run(robot, policy, spinal.Simulation(lockstep=True))
    with spinal.connect(robot, policy, spinal.Simulation(lockstep=True, truth=True)) as connection:
        connection.wait_for("idle")
        connection.arm()
        connection.wait_for("ready")
        connection.start()
        connection.wait(0.3)
        assert connection._servo.io.observation == pytest.approx([0, 0, 0, 1], abs=0.01)
        connection.inject("push,x=600,z=1200")
        connection.wait(0.1)
        assert connection._servo.io.observation == pytest.approx([0.9, 0, 0.85, 0], abs=0.2)


def test_the_tip_is_located_from_the_joint_angles(tmp_path, lockstep_robot):
    term = {"term": "tip_to_target", "target_m": [0, 0, 0]}
    policy = linear_policy(tmp_path / "policy.onnx", [term], np.zeros((3, 4)), tip="tip")
    observed = lockstep_robot(policy=policy).walk().connection._servo.io.observation
    assert observed == pytest.approx([-0.3 * np.cos(0.2), -0.3 * np.sin(0.2), -0.33], abs=0.005)


def test_a_joint_that_the_policy_does_not_know_holds_its_stated_angle(tmp_path, lockstep_robot):
    joints = [joint for joint in SPEC["joints"] if joint["name"] != "elbow"]
    policy = linear_policy(tmp_path / "policy.onnx", ["command"], np.zeros((3, 3)), joints=joints)
    robot = lockstep_robot(policy=policy, joints={"elbow": {"hold_rad": 2.0}}).walk()
    assert robot.data.joint("elbow").qpos[0] == pytest.approx(2.0, abs=0.01)


def test_the_worked_value_reaches_the_wire(tmp_path, lockstep_robot):
    joints = [{"name": "shoulder", "default_rad": 0.8, "kp": 40, "kd": 1, "scale": 0.25}, *SPEC["joints"][1:]]
    robot = lockstep_robot(
        lambda io: [0.6, 0, 0, 0], scripted_policy(tmp_path / "policy.onnx", joints=joints)
    ).walk()
    bus_log = robot.bus_log()
    command, feedback = bus_log.commands["shoulder"][-1], bus_log.feedback["shoulder"][-1]
    assert command.position == pytest.approx(0.95, abs=0.001)
    assert torque_of(command, feedback._replace(position=0.85, velocity=0.2)) == pytest.approx(3.8, abs=0.05)


@pytest.mark.parametrize(
    ("place", "gains", "in_drive"),
    [("drive", (40, 1), (40, 1)), ("host", (40, 1), (0, 0)), ("drive", (600, 7), (500, 5))],
)
def test_pd_gives_the_same_stiffness_wherever_it_runs(tmp_path, lockstep_robot, place, gains, in_drive):
    joints = [SPEC["joints"][0] | {"kp": gains[0], "kd": gains[1]}, *SPEC["joints"][1:]]
    policy = scripted_policy(tmp_path / "policy.onnx", joints=joints)
    robot = lockstep_robot(
        lambda io: [0] * 4, policy, joints={"shoulder": {"pd": place, "inertia_kg_m2": 0.07}}
    ).walk()
    robot.data.joint("shoulder").qfrc_applied = 6
    robot.connection.wait(2)
    command = robot.bus_log().commands["shoulder"][-1]
    assert (command.kp, command.kd) == pytest.approx(in_drive, abs=0.1)
    assert robot.data.joint("shoulder").qpos[0] - 0.2 == pytest.approx(6 / gains[0], rel=0.05)


def test_targets_keep_the_robot_files_limits(lockstep_robot):
    limits = {"position_rad": [-0.7, 0.9], "speed_rad_s": 2, "acceleration_rad_s2": 20}
    robot = lockstep_robot(lambda io: [1.5, 0, 0, 0], joints={"shoulder": {"target_limits": limits}}).walk(1)
    targets = [each.position for each in robot.bus_log().after("shoulder", robot.now - 1.1)][::50]
    speeds = np.diff(targets) / 0.05
    assert (targets[-1], max(targets), max(speeds)) == pytest.approx((0.9, 0.9, 2), abs=0.02)
    assert max(abs(b - a) / 0.05 for a, b in itertools.pairwise(speeds)) < 20.5


def test_a_command_outside_the_trained_range_is_refused_but_zero_never_is(tmp_path, lockstep_robot):
    policy = swaying_policy(tmp_path / "policy.onnx", command_ranges=[[0.3, 1], [-1, 1], [-1, 1]])
    connection = lockstep_robot(policy=policy).connection
    connection.command(0, 0, 0)
    for command in [(0.1, 0, 0), (0.5, 0, 2), (float("nan"), 0, 0)]:
        with pytest.raises(spinal.Refused, match="command"):
            connection.command(*command)


def test_two_usb_buses_with_the_same_ids_need_their_ports(tmp_path, swaying, monkeypatch):
    for number in range(2):
        (device := tmp_path / f"usb1/1-{number}/1-{number}:1.0").mkdir(parents=True)
        (tmp_path / f"spinal-none{number}").mkdir()
        (tmp_path / f"spinal-none{number}/device").symlink_to(device)
    monkeypatch.setattr("spinal.drivers.links.can.open_buses.NETWORK_DEVICES", tmp_path)
    robot = write_robot(tmp_path / "robot.yaml", joints={"shoulder": {"id": 2}, "wheel": {"id": 3}})
    with pytest.raises(spinal.Refused, match=r"right: has the same drive IDs as left.*usb_port: '1-1:1.0'"):
        spinal.connect(robot, swaying).__enter__()
