"""A run's files are all read, whichever of them the user names."""

import pytest

import spinal
from spinal import Refused
from tests.policies import samples
from tests.policies.samples import JOINTS, joint_values, linear_model

ENV = """\
viewer: {}
sim: {dt: 0.004}
decimation: 5
scene:
  robot:
    joint_sdk_names: [hip, knee, ankle]
    init_state: {joint_pos: {hip: 0.1, knee: 0.81234, ankle: -1.5}}
    actuators:
      all: {joint_names_expr: [.*], stiffness: {hip: 10, knee: 20, ankle: 30}, damping: 1, effort_limit: 12}
observations:
  policy:
    history_length: 2
    goal: {func: 'm:generated_commands', params: {command_name: base_velocity}}
    speeds: {func: 'm:joint_vel_rel', scale: 0.05}
    last: {func: 'm:last_action'}
actions:
  legs:
    class_type: m:JointPositionAction
    asset_name: robot
    joint_names: [.*]
    scale: 0.25
    use_default_offset: true
events: null
commands:
  base_velocity:
    ranges:
      lin_vel_x: [-1, 2]
      lin_vel_y: [-1, 1]
      ang_vel_z:
      - -1.25
      - 1.25
      heading: null
"""
RANGES = """\
commands:
  base_velocity: {ranges: {lin_vel_x: [-1, 2], lin_vel_y: [-1, 1], ang_vel_z: [-1.25, 1.25]}}
"""
DEPLOY = f"""\
joint_ids_map: [1, 2, 0]
step_dt: 0.02
stiffness: [10, 20, 30]
damping: [1, 1, 1]
default_joint_pos: [0.812, -1.5, 0.1]
{RANGES}actions:
  JointPositionAction: {{scale: [0.25, 0.25, 0.25], offset: [0.812, -1.5, 0.1], clip: null}}
observations:
  velocity_commands: {{scale: null, history_length: 2}}
  joint_vel_rel: {{scale: [0.05, 0.05, 0.05], history_length: 2}}
  last_action: {{scale: null, history_length: 2}}
"""
AGENT = """\
seed: 1
device: cpu
empirical_normalization: false
policy: {activation: elu}
algorithm: {class_name: PPO}
clip_actions: 2.5
save_interval: 50
"""
FILES = {"env": ENV, "deploy": DEPLOY, "agent": AGENT}
every_route = pytest.mark.parametrize("route", ["", "params/env.yaml", "params/deploy.yaml"])


def write_run(folder, metadata=None, **texts):
    samples.save(linear_model(18, metadata=metadata), folder / "exported" / "policy.onnx")
    (folder / "params").mkdir(exist_ok=True)
    for name, text in (FILES | texts).items():
        (folder / "params" / f"{name}.yaml").write_text(text)
    return folder


def imported(run, route, **options):
    return spinal.import_policy(run / route, run / "imported.onnx", **options).file


@every_route
def test_each_file_gives_what_the_others_lack(tmp_path, route):
    env = ENV.replace("stiffness: {hip: 10, knee: 20, ankle: 30}", "stiffness: null")
    file = imported(write_run(tmp_path, env=env, deploy=DEPLOY.replace(RANGES, "")), route)
    assert joint_values(file, "kp") == {"knee": 20, "ankle": 30, "hip": 10}
    assert joint_values(file, "torque_limit_nm") == dict.fromkeys(JOINTS, 12)
    assert joint_values(file, "action_clip") == dict.fromkeys(JOINTS, (-2.5, 2.5))
    assert (file.spec.command_ranges[0], file.spec.observations[2].stage) == ((-1, 2), "clipped")
    assert file.spec.sources["torque_limit_nm"].startswith("env.yaml")


@every_route
def test_a_missing_normaliser_is_refused(tmp_path, route):
    with pytest.raises(Refused, match=r"does not normalise.*agent\.yaml"):
        imported(write_run(tmp_path, agent=AGENT.replace("false", "true")), route)


@pytest.mark.parametrize("route", ["", "params/env.yaml"])
@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("step_dt: 0.02", "step_dt: 0.01", ["rate_hz", "100 in deploy", "50 in env"]),
        ("[10, 20, 30]", "[10, 25, 30]", ["kp of knee", "25 in deploy", "20 in env"]),
        ("[1, 1, 1]", "[2, 1, 1]", ["kd of hip", "2 in deploy", "1 in env"]),
        ("-1.5", "-1.4", ["default_rad of ankle", "-1.4 in deploy", "-1.5 in env"]),
        ("[0.25, 0.25,", "[0.25, 0.5,", ["scale of ankle", "0.5 in deploy", "0.25 in env"]),
        ("clip: null}", "clip: [[-1, 1], [-1, 1], [-1, 1]]}", ["target_clip", "[-1, 1] in deploy"]),
        ("clip: null}", "joint_ids: [1, 0, 2]}", ["joint of action 0", "ankle in deploy", "knee in env"]),
        ("[-1, 2]", "[-1, 3]", ["command_ranges", "[[-1, 3], ", "[[-1, 2], "]),
        ("0.05, 0.05]", "0.05, 1]", ["scale of term 1", "[0.05, 0.05, 1] in deploy", "0.05 in env"]),
        ("joint_vel_rel", "joint_pos_rel", ["the terms", "joint_position_relative", "joint_velocity"]),
        ("  last_action", "  use_gym_history: true\n  last_action", ["by_frame in deploy", "by_term in env"]),
    ],
)
def test_files_that_disagree_are_refused_and_both_are_shown(tmp_path, route, old, new, shown):
    with pytest.raises(Refused, match="disagrees with") as refusal:
        imported(write_run(tmp_path, deploy=DEPLOY.replace(old, new)), route)
    assert [text for text in shown if text not in str(refusal.value)] == []
    assert not (tmp_path / "imported.onnx").exists()


def test_renamed_joints_still_meet_the_patterns_of_training(tmp_path):
    file = imported(write_run(tmp_path), "", joints="hip,shin,foot")
    assert joint_values(file, "torque_limit_nm") == {"shin": 12, "foot": 12, "hip": 12}


def test_a_network_with_metadata_is_imported_through_its_runs_files(tmp_path):
    metadata = {"joint_names": "knee,ankle,hip", "observation_names": "command,joint_vel,actions"}
    file = imported(write_run(tmp_path, metadata), "exported/policy.onnx")
    assert joint_values(file, "torque_limit_nm")["hip"] == 12
    write_run(tmp_path, metadata | {"observation_names": "joint_vel,command,actions"})
    with pytest.raises(Refused, match=r"the terms: \[command, joint_velocity.*but \[joint_velocity, command"):
        imported(tmp_path, "")
    assert imported(tmp_path, "", ignore_metadata=True).spec == file.spec


def test_the_agent_file_of_a_network_from_another_run_must_agree(tmp_path):
    other = write_run(tmp_path / "b", agent=AGENT.replace("2.5", "1.0")) / "exported" / "policy.onnx"
    with pytest.raises(Refused, match=r"action clip: 2.5 in .*a/params/agent.yaml, but 1.0 in .*b/params"):
        imported(write_run(tmp_path / "a"), "", network=other)


@every_route
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_not_passed_over(tmp_path, route, name):
    with pytest.raises(Refused, match=rf"{name}\.yaml.*not valid YAML"):
        imported(write_run(tmp_path, **{name: FILES[name] + "oops: [1, "}), route)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start"), [("env", "    scale: 0.25"), ("env", "      - 1.25"), ("agent", "")]
)
def test_a_file_that_is_cut_short_is_refused_or_gives_the_same_policy(tmp_path, name, start):
    write_run(tmp_path).joinpath("params/deploy.yaml").unlink()
    whole, text = imported(tmp_path, "", joints=JOINTS).spec, FILES[name]
    ends = range(text.index(start), text.index(start) + 45) if start else range(0, len(text), 3)
    refused = 0
    for end in ends:
        (tmp_path / "params" / f"{name}.yaml").write_text(text[:end])
        try:
            assert imported(tmp_path, "", joints=JOINTS).spec == whole, text[:end]
        except Refused:
            refused += 1
    assert refused > 20
