"""Policies in Gazebo, through the link and with the default thresholds. `make gazebo` runs these."""

import math
import os

import numpy as np
import pytest

import spinal
from spinal.robot_init.starter_file import write_starter
from testkit import corpus
from testkit.ros2_control.descriptions import ARM, arm_robot, confirmed_robot, write_urdf
from testkit.ros2_control.stand_in import controller_manager

pytestmark = [
    pytest.mark.slow,
    pytest.mark.long,
    pytest.mark.skipif("GAZEBO_PYTHON" not in os.environ, reason="needs `make gazebo`"),
    pytest.mark.usefixtures("ros_domain"),
]
TARGET_M, ARRIVED_M, LINKS_M = (0.59, 0.64), 0.08, (0.6, 0.4)
UPDATES_PER_S = 125  # of real time, so that a small computer keeps up
LYING_RAD = {"hip": 0.0, "thigh": 1.25, "calf": -2.7}


def in_gazebo(path, start_rad, height_m=0.0):
    robot = spinal.load_robot(path)
    (bus,) = robot.link_configs()
    # Neither in the robot file's order, nor in that of the joints' states.
    controllers = [[bus.channel.strip("/"), bus.drives[0].model, sorted(robot.joints, reverse=True)]]
    gazebo = {"urdf": str(robot.model_path), "height_m": height_m}
    return controller_manager(
        path.parent,
        start_rad,
        controllers,
        round(robot.servo_hz),
        min(1, UPDATES_PER_S / robot.servo_hz),
        gazebo=gazebo,
    )


def run_for(robot, gazebo, seconds, command=None):
    """Arm, run and stop, and return Gazebo's updates of the time in which the policy ran."""
    for state, request in (("idle", robot.arm), ("ready", robot.start), ("running", lambda: None)):
        assert robot.wait_for(state), robot.stop_message
        request()
    first = len(gazebo.updates())
    for _ in range(round(seconds * 10)):
        if command:
            robot.command(*command)
        robot.wait(0.1)
    updates = gazebo.updates()[first:]
    robot.stop()
    assert robot.wait_for("idle", "stopped")
    assert robot.stop_cause is None, robot.stop_message
    return updates


def tip_error_m(update):
    angles = np.cumsum([update["position"]["shoulder"], update["position"]["elbow"]])
    return math.dist((np.cos(angles) @ LINKS_M, np.sin(angles) @ LINKS_M), TARGET_M)


@pytest.mark.parametrize("drive", ["position", "trajectory", "effort"])
@pytest.mark.parametrize("policy", ["q-table", "dqn"])
def test_the_arm_reaches_its_target(tmp_path, policy, drive):
    path = arm_robot(tmp_path, f"ros2/{drive}")
    with (
        in_gazebo(path, {"shoulder": -0.6, "elbow": -1.4}) as gazebo,
        spinal.connect(path, ARM / f"{policy}.onnx") as robot,
    ):
        updates = run_for(robot, gazebo, 4.0)
        result = robot.result().as_json()
    errors_m = np.array([tip_error_m(each) for each in updates])
    arrived_s = updates[np.flatnonzero(errors_m > ARRIVED_M)[-1]]["time_s"] - updates[0]["time_s"]
    print(f"from {errors_m[0]:.2f} m to {errors_m[-1]:.3f} m, within reach after {arrived_s:.2f} s: {result}")
    assert errors_m[0] > 1.0
    assert arrived_s < 3.0
    assert result["policy_hz"] == pytest.approx(10, rel=0.03)


def test_a_go2_gets_up_and_walks_on_the_effort_interface(tmp_path, shared):
    case = "rl_sar_go2_robot_lab"
    described = write_starter(corpus.CORPUS / case / "robot.xml", tmp_path / "go2.yaml", "unitree/go2").robot
    path = confirmed_robot(write_urdf(described, tmp_path / "go2.urdf", "effort"), "ros2/effort")
    imported, policy = corpus.policy_path(case, tmp_path), tmp_path / "walk.onnx"
    spec = spinal.load_policy(imported).spec.model_copy(update={"command_ranges": ((-1.0, 1.0),) * 3})
    spinal.export_policy(imported, spec, policy)
    lying = {name: LYING_RAD[name.split("_")[1]] for name in described.joints}
    with in_gazebo(path, lying, height_m=0.13) as gazebo, spinal.connect(path, policy) as robot:
        updates = run_for(robot, gazebo, 10.0, [0.5, 0.0, 0.0])
        result = robot.result().as_json()
    steady = updates[len(updates) // 5 :: 250]
    places_m = np.array([each["base"] for each in steady])
    way_m = np.linalg.norm(np.diff(places_m[:, :2], axis=0), axis=1).sum()
    speed_m_s = way_m / (steady[-1]["time_s"] - steady[0]["time_s"])
    print(f"{speed_m_s:.3f} m/s at a height of {places_m[:, 2].mean():.3f} m, to {places_m[-1]}: {result}")
    assert speed_m_s == pytest.approx(corpus.facts(case)["reference"]["runs"][0]["mean_vx"], rel=0.25)
    assert places_m[-1, 0] > 3.0
    assert places_m[:, 2].min() > 0.2
