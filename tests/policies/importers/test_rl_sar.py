import numpy as np
import pytest

import spinal
from spinal import Refused
from tests.policies import samples
from tests.policies.samples import JOINTS, assert_matches, imported, joint_values, linear_model, weights

MAPPING = [1, 2, 0]  # not its own inverse
BASE = {"dt": 0.005, "decimation": 4, "num_of_dofs": 3, "joint_names": JOINTS, "wheel_indices": []}
POLICY = {
    "model_name": "net.onnx",
    "num_observations": 12,
    "observations": ["commands", "dof_pos", "dof_vel", "actions"],
    "observations_history": [2, 0],
    "observations_history_priority": "time",
    "clip_obs": 1.5,
    "clip_actions_lower": [-0.3, -0.2, -0.4],
    "clip_actions_upper": [0.2, 0.5, 0.1],
    "rl_kp": [10, 0, 30],
    "rl_kd": [1, 2, 3],
    "action_scale": [0.5, 5, 0.25],
    "wheel_indices": [1],
    "dof_pos_scale": 1.0,
    "dof_vel_scale": 2.0,
    "commands_scale": [2, 2, 0.25],
    "default_dof_pos": [0.3, 0, -0.2],
    "joint_mapping": MAPPING,
}


def config(folder, base=BASE, name="walk", **changes):
    samples.write_yaml(folder / "bot" / "base.yaml", {"bot": base})
    samples.save(linear_model(24), folder / "bot" / name / "net.onnx")
    return samples.write_yaml(folder / "bot" / name / "config.yaml", {f"bot/{name}": POLICY | changes})


@pytest.mark.parametrize("priority", ["time", "term"])
def test_mapping_wheels_clips_and_both_history_layouts_follow_upstream(tmp_path, priority):
    frames, action, legs = [np.zeros((4, 3))] * 3, np.zeros(3), np.array([1, 0, 1])

    def control(_, state):
        nonlocal frames, action
        position = (state["q"][MAPPING] - POLICY["default_dof_pos"]) * legs
        frame = [state["command"] * [2, 2, 0.25], position, state["dq"][MAPPING] * 2, action]
        frames = [np.clip(frame, -1.5, 1.5), *frames[:2]]
        chosen = np.array([frames[2], frames[0]])
        observation = (chosen if priority == "time" else chosen.transpose(1, 0, 2)).ravel()
        raw = observation @ weights(24, 3)
        action = np.clip(raw, POLICY["clip_actions_lower"], POLICY["clip_actions_upper"])
        scaled, position, velocity = action * POLICY["action_scale"], np.zeros(3), np.zeros(3)
        position[MAPPING], velocity[MAPPING] = POLICY["default_dof_pos"] + scaled * legs, scaled * (1 - legs)
        return {"obs": observation, "action": raw, "q_target": position, "dq_target": velocity}

    trace = samples.record(tmp_path / "trace.npz", JOINTS, control, kp=[30, 10, 0], kd=[3, 1, 2])
    assert_matches(imported(config(tmp_path, observations_history_priority=priority)), trace)


def test_a_joint_outside_the_policy_holds_its_standing_pose(tmp_path):
    lists = {"default_dof_pos": [0, 0, 0, 0.7], "fixed_kp": [1, 1, 1, 60], "fixed_kd": [1] * 4}
    file = imported(config(tmp_path, BASE | lists | {"joint_names": [*JOINTS, "neck"]}))
    assert [joint_values(file, key)["neck"] for key in ("mode", "default_rad", "kp")] == ["hold", 0.7, 60]


def test_the_robots_folder_is_enough_only_while_it_holds_one_policy(tmp_path):
    config(tmp_path)
    assert imported(tmp_path / "bot").spec.joint_names() == ["knee", "ankle", "hip"]
    config(tmp_path, name="trot")
    with pytest.raises(Refused, match=r"trot/config\.yaml, .*walk/config\.yaml"):
        imported(tmp_path / "bot")


def test_an_explained_term_keeps_a_stock_scale_and_asks_for_a_forks(tmp_path):
    assert imported(config(tmp_path), observe=["dof_vel=joint_velocity"]).spec.observations[2].scale == (2,)
    path = config(tmp_path, observations=["commands", "dof_pos", "speeds", "actions"])
    with pytest.raises(Refused, match="dof_vel_scale: may or may not apply to speeds"):
        imported(path, observe=["speeds=joint_velocity"])
    stated = imported(path, observe=["speeds={term: joint_velocity, scale: 3}"]).spec.observations[2]
    assert (stated.scale, stated.clip_first) == ((3,), False)


def test_the_g1s_clock_has_advanced_once_at_the_first_step(tmp_path):
    path = config(tmp_path, observations=["g1_phase"], num_observations=2, observations_history=[])
    samples.save(linear_model(2), path.with_name("net.onnx"))
    policy = spinal.Policy(imported(path))
    assert policy.step()
    assert policy.io.observation == pytest.approx([np.sin(np.pi / 20), np.cos(np.pi / 20)])


def test_joints_may_be_renamed_but_not_reordered(tmp_path):
    assert "wheel" in imported(config(tmp_path), joints="hip,knee,wheel").spec.joint_names()
    with pytest.raises(Refused, match="joint 0 is knee in --joints, but hip in"):
        imported(config(tmp_path), joints="knee,hip,ankle")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"observations": ["height_scan"]}, {}, "term 'height_scan'.*--observe"),
        ({"num_observations": 13}, {}, "is 13, but .* add up to 12"),
        ({"rl_kd": [1, 2]}, {}, "rl_kd: has 2 values, but 3"),
        ({"joint_mapping": [0, 0, 1]}, {}, "3 different numbers"),
        ({"model_name": "gone.pt"}, {}, "pass --network"),
        ({}, {"rate_hz": 100}, "--rate-hz is 100, but .* gives 50"),
        ({}, {"rate_hz": -1}, "^--rate-hz: should be greater"),
        ({}, {"kp": "5"}, "--kp has no use"),
    ],
)
def test_what_does_not_add_up_is_refused_by_name(tmp_path, changes, options, message):
    with pytest.raises(Refused, match=message):
        imported(config(tmp_path, **changes), **options)


@pytest.mark.parametrize("key", ["joint_mapping", "default_dof_pos", "torque_limits"])
def test_a_list_of_the_robots_file_does_not_stand_in_for_one_in_the_policys_order(tmp_path, key):
    lists = {"joint_mapping": [0, 1, 2], "default_dof_pos": [0, 0, 0], "torque_limits": [5, 6, 7]}
    with pytest.raises(Refused, match=f"seems cut short: it has no {key}"):
        imported(config(tmp_path, BASE | lists, **{"torque_limits": [6, 7, 5], key: None}))
