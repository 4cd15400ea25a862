import numpy as np
import pytest
from onnx.helper import make_node

from spinal import Refused
from tests.policies import samples
from tests.policies.samples import JOINTS, POSE, assert_matches, imported, joint_values, linear_model, weights

MOTORS = [1, 2, 0]
CLIPS = np.array([[0, 0.2], [0.7, 0.9], [-1.6, -1.45]])


def term(length=1, **changes):
    return {"params": {}, "clip": None, "scale": None, "history_length": length} | changes


def config(folder, observations, network, **changes):
    action = {"clip": CLIPS.tolist(), "scale": [0.5] * 3, "offset": POSE.tolist(), "joint_ids": None}
    ranges = {"lin_vel_x": [-0.5, 1], "lin_vel_y": [-0.3, 0.3], "ang_vel_z": [-0.2, 0.2]}
    values = {
        "joint_ids_map": MOTORS,
        "step_dt": 0.02,
        "stiffness": [10, 20, 30],
        "damping": [1, 2, 3],
        "default_joint_pos": POSE.tolist(),
        "commands": {"base_velocity": {"ranges": ranges}},
        "actions": {"JointPositionAction": action},
        "observations": observations,
    }
    samples.save(network, folder / "exported" / "policy.onnx")
    return samples.write_yaml(folder / "params" / "deploy.yaml", values | changes)


@pytest.mark.parametrize(("scale_first", "by_frame"), [(False, False), (True, True)])
def test_clips_history_clock_and_motor_order_follow_upstream(tmp_path, scale_first, by_frame):
    observations = {
        "scale_first": scale_first,
        "use_gym_history": by_frame,
        "velocity_commands": term(3),
        "joint_vel_rel": term(3, clip=[-1, 1], scale=[2, 3, 4]),
        "gait_phase": term(3, params={"period": 0.6}),
        "last_action": term(3),
    }
    kept, action = [], np.zeros(3)

    def frame(state, advances):
        speed, angle = state["dq"][MOTORS], 2 * np.pi * advances * 0.02 / 0.6
        speed = np.clip(speed * [2, 3, 4], -1, 1) if scale_first else np.clip(speed, -1, 1) * [2, 3, 4]
        command = np.clip(state["command"], [-0.5, -0.3, -0.2], [1, 0.3, 0.2])
        return [command, speed, [np.sin(angle), np.cos(angle)], action]

    def control(step, state):
        nonlocal kept, action
        kept = samples.remembered(kept or [frame(state, 1)] * 3, frame(state, step + 2), 3)
        rows = kept if by_frame else zip(*kept, strict=True)
        observation = np.concatenate([part for row in rows for part in row])
        action, target = observation @ weights(33, 3), np.zeros(3)
        target[MOTORS] = np.clip(POSE + 0.5 * action, *CLIPS.T)
        return {"obs": observation, "action": action, "q_target": target}

    trace = samples.record(tmp_path / "trace.npz", JOINTS, control, kp=[10, 20, 30], kd=[1, 2, 3])
    assert_matches(imported(config(tmp_path, observations, linear_model(33)), joints=JOINTS), trace)


def test_each_observation_group_feeds_the_input_of_its_name(tmp_path):
    nodes = [make_node("Sub", ["speed", "spin"], ["actions"])]
    network = samples.graph_model(nodes, {"speed": [1, 3], "spin": [1, 3]}, {"actions": [1, 3]})
    groups = {"spin": {"base_ang_vel": term()}, "speed": {"joint_vel_rel": term()}}

    def control(_, state):
        target = np.zeros(3)
        target[MOTORS] = np.clip(POSE + 0.5 * (state["dq"][MOTORS] - state["base_ang_vel"]), *CLIPS.T)
        return {"q_target": target}

    trace = samples.record(tmp_path / "trace.npz", JOINTS, control)
    assert_matches(imported(config(tmp_path, groups, network), joints=JOINTS), trace)


def test_a_forks_wheel_term_is_refused_until_named_and_then_keeps_its_joints(tmp_path):
    actions = {
        "JointPositionAction": {"scale": [0.5, 0.5], "offset": POSE[:2].tolist(), "joint_ids": [0, 1]},
        "JointVelocityAction": {"scale": [5], "offset": None, "joint_ids": [2]},
    }
    observations = {"wheel_speed": term(params={"asset_cfg": {"joint_ids": [2]}})}
    path = config(tmp_path, observations, linear_model(1), actions=actions, stiffness=[0, 20, 30])
    with pytest.raises(Refused, match="--observe wheel_speed=TERM"):
        imported(path, joints=JOINTS)
    file = imported(path, joints=JOINTS, observe=["wheel_speed=joint_velocity"])
    assert joint_values(file, "mode") == {"knee": "offset", "ankle": "offset", "hip": "velocity"}
    assert file.spec.observations[0].joints == ("hip",)


@pytest.mark.parametrize("stiffness", [[10, 20, 0, 40], [10, 20, 40]])
def test_gains_are_read_by_motor_number_across_gaps(tmp_path, stiffness):
    settings = {"joint_ids_map": [3, 0, 1], "stiffness": stiffness, "damping": [1] * 4}
    path = config(tmp_path, {"last_action": term()}, linear_model(3), **settings)
    assert joint_values(imported(path, joints="a,b,-,d"), "kp") == {"d": 40, "a": 10, "b": 20}


@pytest.mark.parametrize(
    ("entry", "changes", "message"),
    [
        ({"params": {}}, {}, "last_action.scale: is missing"),
        (term(), {"joint_ids_map": [3, 0, 1], "damping": [1, 2]}, "give one per motor, 4"),
        (term(), {"stiffness": [1] * 3, "damping": [0] * 3}, "placeholders.*--kp"),
    ],
)
def test_a_file_that_is_cut_short_or_unclear_is_refused(tmp_path, entry, changes, message):
    with pytest.raises(Refused, match=message):
        imported(config(tmp_path, {"last_action": entry}, linear_model(3), **changes), joints="a,b,c,d")


def test_a_network_from_mjlab_names_the_joints_and_must_agree_with_the_config(tmp_path):
    metadata = {"joint_names": "knee,ankle,hip", "observation_names": "a", "joint_stiffness": "20,30,10"}
    observations, network = {"gait_phase": term(params={"period": 0.6})}, linear_model(2, metadata=metadata)
    with pytest.raises(Refused, match="pass --stand-below"):
        imported(config(tmp_path, observations, network))
    file = imported(config(tmp_path, observations, network), stand_below=0.1)
    assert joint_values(file, "kp") == {"knee": 20, "ankle": 30, "hip": 10}
    with pytest.raises(Refused, match=r"kp of knee: 25 in deploy\.yaml.*but 20 in policy\.onnx"):
        imported(config(tmp_path, observations, network, stiffness=[10, 25, 30]), stand_below=0.1)


def test_the_runs_env_yaml_names_the_motors_and_joints_may_not_contradict_it(tmp_path):
    path = config(tmp_path, {"last_action": term()}, linear_model(3), joint_ids_map=[3, 0, 1])
    samples.write_yaml(
        path.with_name("env.yaml"), {"scene": {"robot": {"joint_sdk_names": ["a", "b", "", "d"]}}}
    )
    assert imported(path).spec.joint_names() == ["d", "a", "b"]
    assert imported(path, joints="a,b,-,knee").spec.joint_names() == ["knee", "a", "b"]
    with pytest.raises(Refused, match="joint 3 is b in --joints, but d in env"):
        imported(path, joints="d,a,-,b")
