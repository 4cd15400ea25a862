"""Damiao drives on CAN FD, and what is said when the drives and the robot file disagree about it."""

import re
from contextlib import ExitStack

import pytest

import spinal
from spinal.calibration.session.raw_buses import new_frame
from spinal.calibration.steps.scan_step import scan
from spinal.common.records import fill, record
from spinal.drivers.frames import ERROR, Frame
from spinal.drivers.links.can import frame_format, ip_link
from spinal.robot.rate_checks import rate_problems
from spinal.sim_harness.emulators import damiao as emulated
from spinal.sim_harness.simulator import Simulator
from testkit.turntable import ROBOT, SPEC, linear_policy, write_robot
from tests.calibration.miswired_turntable import bench_of, robot_of
from tests.support.lockstep_robot import LockstepRobot

FD, SLOWER_FD, CLASSIC = 5_000_000, 2_000_000, None


def left_bus(data_bitrate):
    return {"buses": {"left": {"data_bitrate": data_bitrate}}}


def write_arm(folder, count, data_bitrate, **changes):
    names = [f"j{number}" for number in range(1, count + 1)]
    bodies = "".join(f'<body><joint name="{name}"/><geom size="0.1" contype="0"/></body>' for name in names)
    (folder / "arm.xml").write_text(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    joints = {name: ROBOT["joints"]["wrist"] | {"id": number} for number, name in enumerate(names, 1)}
    changes |= {"model": "arm.xml", "imu": None, "fixed_base": True, **left_bus(data_bitrate)}
    path = write_robot(
        folder / f"arm{data_bitrate}.yaml", joints=dict.fromkeys(ROBOT["joints"]) | joints, **changes
    )
    return spinal.load_robot(path)


@pytest.fixture
def arm_of_eight(tmp_path):
    """Return a function that connects an arm whose file says CAN FD to drives at some data rate."""
    robot = write_arm(tmp_path, 8, FD)
    trained = [SPEC["joints"][2] | {"name": name} for name in robot.joints]
    policy = linear_policy(tmp_path / "policy.onnx", ["command"], [[0] * 8] * 3, joints=trained)

    def connect(data_bitrate, faults=(), **more):
        sim = spinal.Simulation(True, write_arm(tmp_path, 8, data_bitrate), faults, frames=tmp_path / "log")
        arm = LockstepRobot(stack.enter_context(spinal.connect(robot, policy, sim, **more)), sim.frames)
        arm.close = stack.close
        return arm

    with ExitStack() as stack:
        yield connect


@pytest.mark.parametrize("faults", [[], ["delay,ms=2"]])
def test_eight_drives_run_on_one_bus_at_1_khz_and_replay(arm_of_eight, tmp_path, faults):
    robot = arm_of_eight(FD, faults, record=tmp_path / "run.mcap").walk()
    since = robot.now
    robot.connection.wait(0.2)
    bus_log = robot.bus_log()
    for name in robot.motors:
        assert sum(each.time > since for each in bus_log.feedback[name]) == pytest.approx(200, abs=1)
        assert robot.data.joint(name).qpos[0] == pytest.approx(-0.3, abs=0.02)
    kinds = ["##5" in line for line in robot.frames.read_text().splitlines()]
    assert not kinds[0]
    assert all(kinds[150:])
    robot.connection.estop()
    robot.assert_damps("estop", robot.now, 0.006)
    robot.close()
    assert spinal.replay(tmp_path / "run.mcap").identical


def test_eight_classic_drives_are_named_although_classic_frames_overfill_the_bus(arm_of_eight):
    robot = arm_of_eight(CLASSIC)
    robot.assert_refuses("drive_setting", "is set to classic CAN", "remove data_bitrate")
    assert "##" not in robot.frames.read_text()


@pytest.mark.parametrize(
    ("filed", "true", "words"),
    [
        (CLASSIC, FD, ["drives that are set to CAN FD answer", "data_bitrate: 5000000 to buses.left"]),
        (FD, SLOWER_FD, ["another data rate than 5000000", "2000000", "buses.left.data_bitrate"]),
    ],
)
def test_damaged_replies_are_blamed_on_the_rate_and_not_the_cable(lockstep_robot, filed, true, words):
    robot = lockstep_robot(wiring=left_bus(true), **left_bus(filed))
    robot.assert_refuses("drive_missing", *words)
    assert "power" not in robot.connection.stop_message


def test_fd_drives_on_a_link_that_is_set_to_fd_are_named_if_the_file_says_classic(
    lockstep_robot, monkeypatch
):
    monkeypatch.setattr(Simulator, "set_data_rates", lambda *_: None)  # the link stays as the drives are
    robot = lockstep_robot(wiring=left_bus(FD))
    robot.assert_refuses("drive_setting", "on bus left", "is set to CAN FD", "add data_bitrate: 5000000")


def test_one_classic_drive_among_fd_drives_is_named(lockstep_robot):
    robot = lockstep_robot(**left_bus(FD))
    robot.motors["wrist"].data_bitrate = 0
    robot.assert_refuses("drive_setting", "wrist", "is set to classic CAN")


def test_drives_without_power_are_not_taken_for_fd_drives(lockstep_robot):
    robot = lockstep_robot()
    for name in ("wrist", "elbow"):
        robot.motors[name].powered = False
    robot.assert_refuses("drive_missing", "power")
    assert "damaged" not in robot.connection.stop_message


@pytest.mark.parametrize(
    ("classes", "payload", "is_foreign"),
    [
        (0x88, "000002", True),  # a form error
        (0x04, "0010", True),  # passive, by receive errors
        (0x88, "000081", False),  # a bit error while sending
        (0xA8, "00000019", False),  # no acknowledgement
        (0x04, "0020", False),  # passive, by transmit errors
        (0x04, "0001", False),  # an overflow
        (0x00, "", False),
    ],
)
def test_only_errors_in_other_nodes_frames_count_as_damaged_replies(classes, payload, is_foreign):
    frame = new_frame(bytes(8) + bytes.fromhex(payload))
    fill(frame, can_id=ERROR | classes, length=8)
    assert bool(frame_format.is_receive_error(frame)) == is_foreign


@pytest.mark.parametrize(
    ("count", "data_bitrate", "problem"),
    [
        (8, FD, None),
        (9, FD, "set servo_hz to 850 or less"),
        (8, SLOWER_FD, "set servo_hz to 600 or less"),
        (8, CLASSIC, "set servo_hz to 350 or less"),
        (2, 8_000_000, "one data_bitrate of 2000000, 2500000, 3200000, 4000000, 5000000"),
    ],
)
def test_the_budget_follows_the_data_rate(tmp_path, count, data_bitrate, problem):
    problems = rate_problems(write_arm(tmp_path, count, data_bitrate))
    assert [problem in each for each in problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("drives", "fix"),
    [(["wrist"], "give them a bus of their own"), (["wrist", "elbow"], "; remove data_bitrate")],
)
def test_classic_families_are_refused_on_an_fd_bus(drives, fix):
    robot = robot_of(left_bus(FD), {"joints": {name: {"drive": "robstride/RS02"} for name in drives}})
    (problem,) = rate_problems(robot)
    assert re.match(f"buses.left.data_bitrate: robstride drives have classic CAN only.*{fix}", problem)


def test_moteus_and_damiao_share_no_fd_bus():
    with pytest.raises(spinal.Refused, match="two bit timings"):
        robot_of(left_bus(FD), {"joints": {"wrist": {"drive": "moteus/r4"}}})


def test_the_link_command_has_openarms_timing_and_keeps_a_name_as_text():
    config = robot_of(left_bus(FD), {"buses": {"left": {"channel": "a;b"}}}).link_config("left")
    assert ip_link.link_commands(config)[1] == (
        "sudo ip link set dev 'a;b' type can bitrate 1000000 dbitrate 5000000 dsjw 2 "
        "sample-point 0.75 dsample-point 0.75 fd on"
    )


def test_the_emulator_switches_its_rate_at_once_and_keeps_only_a_saved_one():
    motor, reply = Simulator(robot_of()).motors["wrist"], record(Frame)

    def ask(payload):
        request = new_frame(bytes(8) + bytes.fromhex(f"0300{payload}"))
        fill(request, can_id=0x7FF, length=8)
        assert emulated.answer(motor, request, reply)
        return int(reply.payload[4]), bool(reply.fd_flags)

    assert [ask("3323"), ask("552309"), ask("55230c")] == [(4, False), (9, True), (9, True)]
    emulated.boot(motor)
    assert [ask("3323"), ask("552305")] == [(4, False), (5, True)]
    ask("aa01")
    emulated.boot(motor)
    assert (ask("3323"), motor.data_bitrate) == ((5, True), SLOWER_FD)


@pytest.mark.parametrize(
    ("filed", "true", "words"),
    [
        (FD, FD, None),
        (CLASSIC, FD, "Add data_bitrate: 5000000 to buses.left"),
        (FD, CLASSIC, "is set to classic CAN"),
        (FD, SLOWER_FD, "another data rate than 5000000"),
    ],
)
def test_the_scan_finds_fd_drives_and_names_a_wrong_rate(filed, true, words):
    findings = scan(bench_of(robot_of(left_bus(filed)), robot_of(left_bus(true))))
    assert bool(findings.problems) == bool(words)
    assert all(words in problem for problem in findings.problems)
    assert len(findings.details["buses"]["right"]["drives"]) == 2
