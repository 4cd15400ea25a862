import pytest

from spinal import Refused
from tests.policies import samples
from tests.policies.samples import JOINTS, imported, joint_values

SHARED = {
    "policy_path": "{LEGGED_GYM_ROOT_DIR}/deploy/pre_train/bot/motion.onnx",
    "kps": [10, 20, 30],
    "kds": [1, 2, 3],
    "default_angles": [0.1, 0.2, 0.3],
    **dict.fromkeys(["ang_vel_scale", "dof_pos_scale", "dof_vel_scale", "action_scale"], 0.5),
    "cmd_scale": [2, 2, 0.25],
    "num_actions": 3,
    "num_obs": 20,
}
MUJOCO = SHARED | {"simulation_dt": 0.002, "control_decimation": 10}
REAL = SHARED | {
    "control_dt": 0.02,
    "imu_type": "pelvis",
    "leg_joint2motor_idx": [2, 0, 1],
    "arm_waist_joint2motor_idx": [5, 4],
    "arm_waist_kps": [300, 50],
    "arm_waist_kds": [3, 1],
    "arm_waist_target": [0, 0.4],
    "max_cmd": [0.8, 0.5, 1.5],
}


def config(folder, values):
    samples.save(samples.linear_model(20), folder / "deploy/pre_train/bot/motion.onnx")
    return samples.write_yaml(folder / "deploy/deploy_real/configs/bot.yaml", values)


@pytest.mark.parametrize(
    "joints", ["a,b,c,-,arm,waist", "a, b, c,, arm, waist,", "['a', 'b', 'c', '', 'arm', 'waist']"]
)
def test_motor_numbers_place_the_legs_and_the_held_joints(tmp_path, joints):
    file = imported(config(tmp_path, REAL | {"imu_type": "torso"}), joints=joints, gait_period=0.8)
    assert joint_values(file, "kp") == {"c": 10, "a": 20, "b": 30, "waist": 300, "arm": 50}
    assert (file.spec.driven_names(), file.spec.imu_yaw_joint) == (["c", "a", "b"], "waist")
    assert file.spec.command_ranges == ((-0.8, 0.8), (-0.5, 0.5), (-1.5, 1.5))


def test_both_kinds_of_config_give_the_same_observation(tmp_path):
    real = imported(config(tmp_path, REAL), joints="knee,ankle,hip", gait_period=0.8).spec
    simulated = imported(config(tmp_path, MUJOCO), joints=JOINTS, gait_period=0.8).spec
    assert (real.observations, real.resolved_joints()) == (
        simulated.observations,
        simulated.resolved_joints(),
    )
    assert "does not name 2 of the arm and waist motors" in real.notes[0]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (MUJOCO, {}, r"pass --joints\n.*pass --gait-period"),
        (MUJOCO | {"num_obs": 18}, {}, "This fork changed it"),
        (REAL | {"imu_type": "torso"}, {"joints": JOINTS, "gait_period": 1}, "give 6 in motor order"),
    ],
)
def test_what_the_scripts_hard_code_is_asked_for(tmp_path, values, options, message):
    with pytest.raises(Refused, match=message):
        imported(config(tmp_path, values), **options)


@pytest.fixture
def scene(tmp_path):
    bodies = "".join(f'<body><joint name="{name}"/><geom size="1"/></body>' for name in JOINTS)
    (tmp_path / "scene.xml").write_text(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    return tmp_path / "scene.xml"


def test_names_in_the_models_order_are_not_taken_for_motor_numbers(tmp_path, scene):
    path = config(tmp_path, REAL)
    assert imported(path, joints="knee,ankle,hip", model=scene, gait_period=0.8).spec.joint_names() == JOINTS
    with pytest.raises(Refused, match="list --joints by motor number"):
        imported(path, joints=JOINTS, model=scene, gait_period=0.8)


def test_names_that_give_left_and_right_other_gains_are_questioned(tmp_path):
    path = config(tmp_path, MUJOCO | {"kps": [10, 10, 30]})
    assert not imported(path, joints="left_hip,right_hip,waist", gait_period=0.8).spec.notes
    notes = imported(path, joints="left_hip,waist,right_hip", gait_period=0.8).spec.notes
    assert "kp is 10 for left_hip, but 30 for right_hip" in notes[0]


def test_the_scene_that_the_config_names_gives_the_joints(tmp_path, scene):
    path = config(tmp_path, MUJOCO | {"xml_path": "{LEGGED_GYM_ROOT_DIR}/scene.xml"})
    assert imported(path, gait_period=0.8).spec.joint_names() == JOINTS


def both_configs(folder, **changes):
    simulated = MUJOCO | {"xml_path": "{LEGGED_GYM_ROOT_DIR}/scene.xml"} | changes
    return config(folder, REAL), samples.write_yaml(
        folder / "deploy/deploy_mujoco/configs/bot.yaml", simulated
    )


def test_each_config_takes_limits_and_ranges_from_the_other(tmp_path, scene):
    motors = "".join(f'<motor joint="{name}" gear="2" ctrlrange="-4 4"/>' for name in JOINTS)
    scene.write_text(scene.read_text().replace("</mujoco>", f"<actuator>{motors}</actuator></mujoco>"))
    for path, joints in zip(both_configs(tmp_path), ["knee,ankle,hip", None], strict=True):
        file = imported(path, joints=joints, gait_period=0.8)
        assert joint_values(file, "torque_limit_nm") == dict.fromkeys(JOINTS, 8)
        assert file.spec.command_ranges[2] == (-1.5, 1.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kps": [10, 25, 30]}, "kp of knee: 25 in .*, but 20 in"),
        ({"control_decimation": 5}, "rate_hz: 100 in .*, but 50 in"),
        ({"dof_vel_scale": 0.05}, r"scale of term 4 \(joint_velocity\): 0.05 in .*, but 0.5 in"),
    ],
)
def test_two_configs_of_one_network_must_agree(tmp_path, scene, changes, message):
    with pytest.raises(Refused, match=message):
        imported(both_configs(tmp_path, **changes)[1], gait_period=0.8)


@pytest.mark.parametrize(("stated", "taken"), [([1, 1, 1], [None] * 3), ([40, 80, 20], [40, 80, 20])])
def test_one_limit_for_a_whole_model_is_not_taken_for_that_of_training(tmp_path, scene, stated, taken):
    pairs = zip(JOINTS, stated, strict=True)
    motors = "".join(f'<motor joint="{name}" forcerange="-{limit} {limit}"/>' for name, limit in pairs)
    scene.write_text(scene.read_text().replace("</mujoco>", f"<actuator>{motors}</actuator></mujoco>"))
    file = imported(config(tmp_path, MUJOCO), model=scene, gait_period=0.8)
    assert list(joint_values(file, "torque_limit_nm").values()) == taken
