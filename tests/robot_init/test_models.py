"""`spinal init` and the simulator, on the kinds of model that users bring."""

import numpy as np
import pytest

import spinal
from testkit.turntable import MODEL, linear_policy

PENDULUM = """<mujoco><compiler angle="radian"/><option timestep="0.005"/><worldbody><body pos="0 0 1">
<joint name="pivot" axis="0 1 0" range="-2 2" armature="0.02" {joint}/>
<geom type="sphere" size="0.05" pos="0.5 0 0" mass="1"/></body></worldbody>
<actuator>{actuator}</actuator></mujoco>"""
LINK = """<link name="{0}"><inertial><mass value="{1}"/>
<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
<collision><geometry><box size="0.2 0.2 0.1"/></geometry></collision></link>"""
JOINT = """<joint name="{0}" type="{2}"><parent link="{1}"/><child link="{0}_link"/><origin xyz="{3} {4} 0"/>
<axis xyz="0 0 1"/><limit lower="-1" upper="1" effort="17" velocity="{5}"/></joint>"""


def urdf(parents, kind="revolute", speed=12):
    parts = [LINK.format("base", 5)]
    for index, parent in enumerate(parents):
        x, y = 0.3 * (-1) ** index, 0.3 * (-1) ** (index // 2)
        parts += [LINK.format(f"j{index}_link", 1), JOINT.format(f"j{index}", parent, kind, x, y, speed)]
    return f'<robot name="thing">{"".join(parts)}</robot>'


def starter(folder, text, **options):
    model = folder / ("model.urdf" if text.startswith("<robot") else "model.xml")
    model.write_text(text)
    return spinal.write_starter(model, folder / "robot.yaml", "damiao", **options)


def holding(folder, names, default_rad=0.0):
    joints = [{"name": name, "default_rad": default_rad, "kp": 20, "kd": 1} for name in names]
    return linear_policy(folder / "policy.onnx", ["command"], np.zeros((3, len(names))), joints=joints)


def settle(robot, policy, seconds):
    with spinal.connect(robot, policy, spinal.Simulation(lockstep=True)) as connection:
        connection.wait_for("idle")
        connection.confirm_at_rest()
        connection.arm()
        connection.wait_for("ready")
        connection.start()
        connection.wait_for("running")
        connection.wait(seconds)
        assert connection.state == "running", connection.stop_message
        return connection.simulator.plant.data.qpos.copy()


@pytest.mark.parametrize(
    ("joint", "actuator"),
    [
        ("", '<position joint="pivot" kp="500" kv="20" ctrlrange="-0.01 0.01" forcerange="-20 20"/>'),
        ('damping="3"', '<position joint="pivot" kp="50" forcerange="-20 20"/>'),
        ("", '<motor joint="pivot" gear="40" ctrlrange="-0.5 0.5"/>'),
        ("", '<velocity joint="pivot" kv="30" forcerange="-20 20"/>'),
        ("", '<general joint="pivot" dyntype="filter" dynprm="5" forcerange="-20 20"/>'),
    ],
)
def test_the_models_own_actuators_have_no_effect(tmp_path, joint, actuator):
    policy, angles = holding(tmp_path, ["pivot"], 0.5), []
    for fields in (
        {"joint": 'actuatorfrcrange="-20 20"', "actuator": ""},
        {"joint": joint, "actuator": actuator},
    ):
        robot = starter(tmp_path, PENDULUM.format(**fields)).robot
        assert (robot.fixed_base, robot.imu, robot.joints["pivot"].max_torque_nm) == (True, None, 20)
        angles.append([settle(robot, policy, seconds)[0] for seconds in (0.1, 4)])
    assert angles[1] == pytest.approx(angles[0], abs=1e-9)
    rest = angles[1][1]
    assert 20 * (rest - 0.5) == pytest.approx(9.81 * 0.5 * np.cos(rest), rel=0.01)


def test_a_urdf_chain_is_an_arm_with_the_limits_that_it_states(tmp_path):
    robot = starter(tmp_path, urdf(["base", "j0_link"])).robot
    joint = robot.joints["j1"]
    assert (robot.fixed_base, robot.guessed) == (True, ("fixed_base",))
    assert (joint.max_torque_nm, joint.max_speed_rad_s, joint.drive) == (17, 12, "damiao/DM8006")
    assert {"sign", "zero_rad", "id"} <= set(joint.guessed)
    assert not {"max_torque_nm", "max_speed_rad_s"} & set(joint.guessed)
    assert settle(robot, holding(tmp_path, robot.joints, 0.4), 1) == pytest.approx([0.4, 0.4], abs=0.01)


def test_a_urdf_with_limbs_stands_on_a_floor(tmp_path):
    robot = starter(tmp_path, urdf(["base"] * 4)).robot
    assert (robot.fixed_base, robot.needs_support) == (False, False)
    assert settle(robot, holding(tmp_path, robot.joints), 1)[2] == pytest.approx(0.05, abs=0.005)


def test_a_joint_without_a_range_is_a_wheel(tmp_path):
    joints = starter(tmp_path, MODEL.read_text()).robot.joints
    assert [name for name, joint in joints.items() if joint.continuous] == ["wheel"]


@pytest.mark.parametrize(("buses", "count", "servo_hz"), [(None, 4, 1000), (1, 1, 250), (2, 2, 500)])
def test_drives_are_spread_over_enough_buses_or_the_rate_is_lowered(tmp_path, buses, count, servo_hz):
    robot = starter(tmp_path, urdf(["base"] * 12), buses=buses, fixed_base=True).robot
    assert (len(robot.buses), robot.servo_hz) == (count, servo_hz)
    assert len(settle(robot, holding(tmp_path, robot.joints), 0.2)) == 12


def test_a_torque_above_any_real_drives_gets_wider_ranges_and_a_note(tmp_path):
    result = starter(tmp_path, PENDULUM.format(joint='actuatorfrcrange="-360 360"', actuator=""))
    assert result.robot.joints["pivot"].ranges.torque_nm == 360
    assert "wider than any real one" in result.notes[0]
    assert "drive_ranges" in result.robot.joints["pivot"].guessed


def test_an_earlier_robot_file_is_kept(tmp_path):
    (tmp_path / "robot.yaml").write_text("calibrated")
    starter(tmp_path, urdf(["base"]))
    assert (tmp_path / "robot.yaml.bak").read_text() == "calibrated"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<mujoco><worldbody>", "not valid XML"),
        ("<mujoco/>", "at least one hinge"),
        ("<mujoco><nonsense/></mujoco>", "MuJoCo cannot read it"),
        ('<robot xmlns:xacro="xacro"><xacro:macro/></robot>', "expand them first"),
    ],
)
def test_a_broken_model_is_refused_and_nothing_is_written(tmp_path, text, words):
    with pytest.raises(spinal.Refused, match=words):
        starter(tmp_path, text)
    assert not (tmp_path / "robot.yaml").exists()
