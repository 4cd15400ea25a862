"""Robot files for `ros2_control`: what `spinal init` writes, what is refused, and their simulation."""

import pytest
import yaml

import spinal
from spinal.common.errors import Refused
from spinal.robot.robot_file import parse_robot
from spinal.robot_init.starter_file import write_starter
from testkit.ros2_control.descriptions import ARM, arm_robot, write_urdf
from testkit.turntable import merged


@pytest.fixture(scope="module")
def urdf_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("urdf") / "arm.urdf"
    return write_urdf(spinal.load_robot(ARM / "robot.yaml"), path, "position").read_text()


@pytest.fixture
def init(tmp_path, urdf_text):
    def write(drive, *replacements, **options):
        text = urdf_text
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "arm.urdf").write_text(text)
        return write_starter(tmp_path / "arm.urdf", tmp_path / "robot.yaml", drive, **options).robot

    return write


def test_init_takes_the_interface_and_the_clock_from_the_urdf(init):
    robot = init("ros2")
    assert {joint.drive for joint in robot.joints.values()} == {"ros2/position"}
    assert robot.buses["controller"].options == {"clock": "/clock"}
    assert robot.joints["elbow"].guessed == ("rated_torque_nm", "range_rad")  # its range is over two turns
    assert {"position_only", "stays_powered"} < set(robot.joints["elbow"].gaps)
    assert not robot.is_simulated


def test_real_hardware_gets_the_wall_clock_and_a_joint_without_a_command_gets_no_motor(init):
    hardware = "gz_ros2_control/GazeboSimSystem", "vendor/System"
    robot = init(
        "ros2", hardware, ('"elbow"><command_', '"elbow"><state_'), ('name="position"', 'name="effort"')
    )
    assert (list(robot.joints), robot.buses["controller"].options) == (["shoulder"], {})
    assert {"keeps_last_effort", "damps_on_host"} < set(robot.joints["shoulder"].gaps)


@pytest.mark.parametrize(
    ("drive", "replacements", "options", "words"),
    [
        ("ros2/effort", [], {}, "has the command interface position"),
        ("ros2", [('name="position"', 'name="velocity"')], {}, "has the command interface velocity"),
        ("ros2", [("command_interface", "state_interface")], {}, "give ros2/effort, ros2/position"),
        ("ros2", [], {"buses": 2}, "each bus is a controller"),
        ("ros2", [], {"can_fd": True}, "no CAN bus"),
    ],
)
def test_init_refuses_what_does_not_fit_and_writes_nothing(
    init, tmp_path, drive, replacements, options, words
):
    with pytest.raises(Refused, match=words):
        init(drive, *replacements, **options)
    assert not (tmp_path / "robot.yaml").exists()


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    return yaml.safe_load(arm_robot(tmp_path_factory.mktemp("arm"), "ros2/position").read_text())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"buses": {"controller": {"channel": "my arm"}}}, "channel: 'my arm' should be a ROS name"),
        ({"buses": {"controller": {"options": {"clok": "/clock"}}}}, "options: unknown key 'clok'"),
        ({"buses": {"controller": {"options": {"domain": 300}}}}, "options: domain"),
        ({"joints": {"elbow": {"drive": "ros2/effort"}}}, "give each controller a bus of its own"),
        ({"joints": {"elbow": {"id": 0}}}, "is also joints.shoulder.id"),
        ({"joints": {"elbow": {"options": {"lead_rad": 2}}}}, "lead_rad"),
    ],
)
def test_a_wrong_entry_is_refused_by_its_name(content, tmp_path, changes, words):
    with pytest.raises(Refused, match=words):
        parse_robot(merged(content, changes), tmp_path / "robot.yaml")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("drive", "lockstep"), [("effort", True), ("position", True), ("position", False)])
def test_the_file_simulates_without_ros_and_its_workspace_is_guarded(tmp_path, drive, lockstep):
    def block_the_target(content):
        content["workspace"]["keep_out"]["post"] = {"x_m": [0.5, 0.7], "y_m": [0.55, 0.75], "z_m": [0, 1]}

    path = arm_robot(tmp_path, f"ros2/{drive}", block_the_target)
    sim = spinal.Simulation(lockstep, clock=None if lockstep else "waiting")
    result = spinal.run(path, ARM / "q-table.onnx", sim, duration_s=3).as_json()
    assert result["stop_cause"] is None
    assert "the box 'post'" in result["warnings"][0]
