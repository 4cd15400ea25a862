import numpy as np
import pytest

from spinal import Refused
from tests.policies import samples
from tests.policies.samples import JOINTS, POSE, assert_matches, imported, joint_values, linear_model, weights

BODIES = "".join(f'<body><joint name="{name}" damping="2"/><geom size="0.1"/>' for name in JOINTS)
SERVOS = "".join(f'<position joint="{name}" kp="35" kv="0.5" forcerange="-9 9"/>' for name in JOINTS)
SCENE = f"""<mujoco>
  <asset><mesh name="absent" file="absent.stl"/></asset>
  <worldbody><body><freejoint/><geom type="mesh" mesh="absent"/>{BODIES}{"</body>" * 4}</worldbody>
  <actuator>{SERVOS}</actuator>
  <keyframe>
    <key name="home" qpos="0 0 1 1 0 0 0 0 0 0"/><key name="knees_bent" qpos="0 0 1 1 0 0 0 0.1 0.8 -1.5"/>
  </keyframe>
</mujoco>"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "scene.xml").write_text(SCENE)
    return samples.save(linear_model(25), tmp_path / "net.onnx"), tmp_path / "scene.xml"


@pytest.mark.parametrize(("preset", "pose", "scale", "seen"), [("g1", POSE, 0.5, 1), ("t1", 0, 1, [0, 0, 1])])
def test_a_biped_has_its_command_early_and_a_two_leg_clock(tmp_path, files, preset, pose, scale, seen):
    action = np.zeros(3)

    def control(step, state):
        nonlocal action
        phase = np.array([0, np.pi]) + step * 2 * np.pi * 1.5 * 0.02
        if step % 7 == 3:
            state["command"] = np.zeros(3)
            phase = np.full(2, np.pi) if preset == "t1" else phase
        base = [state[key] for key in ("base_lin_vel", "base_ang_vel", "gravity", "command")]
        joints = [(state["q"] - pose) * seen, state["dq"] * seen, action]
        action = np.concatenate([*base, *joints, np.cos(phase), np.sin(phase)]) @ weights(25, 3)
        return {"q_target": pose + scale * action}

    file = imported(files[0], model=files[1], preset=preset)
    assert_matches(file, samples.record(tmp_path / "trace.npz", JOINTS, control, kp=35, kd=2.5))
    assert joint_values(file, "torque_limit_nm")["hip"] == 9


def test_a_network_without_metadata_needs_a_preset_and_what_that_leaves_open(files):
    with pytest.raises(Refused, match=r"pass --preset\n.*pass --model"):
        imported(files[0])
    with pytest.raises(Refused, match=r"--rate-hz\n.*--action-scale\n.*--gait-period"):
        imported(files[0], model=files[1], preset="biped")


def test_a_model_with_torque_motors_has_no_gains_to_give(files):
    files[1].write_text(SCENE.replace("<position", "<motor").replace('kp="35" kv="0.5"', ""))
    with pytest.raises(Refused, match="not a position servo"):
        imported(files[0], model=files[1], preset="g1")


@pytest.mark.parametrize(("flag", "low", "high"), [("enable", -0.2, 0.3), ("disable", -99, 99)])
def test_targets_are_clamped_to_ctrlrange_as_mujoco_did_and_the_last_action_is_not(
    tmp_path, files, flag, low, high
):
    scene = SCENE.replace('kp="35"', 'kp="35" ctrlrange="-0.2 0.3"')
    files[1].write_text(scene.replace("<asset>", f'<option><flag clampctrl="{flag}"/></option><asset>'))
    samples.save(linear_model(21), files[0])
    action = np.zeros(3)

    def control(_, state):
        nonlocal action
        seen = [state[key] for key in ("base_lin_vel", "base_ang_vel", "gravity", "q", "dq")]
        action = np.concatenate([*seen, action, state["command"]]) @ weights(21, 3)
        return {"q_target": np.clip(0.5 * action, low, high)}

    file = imported(files[0], model=files[1], preset="go1")
    assert_matches(file, samples.record(tmp_path / "trace.npz", JOINTS, control))
