import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spinal
from spinal import Refused
from spinal.common.files import yaml_text
from spinal.common.schema import validated
from spinal.policies.config_reader import read_config
from spinal.policies.spec.spec_yaml import read_spec, write_spec
from spinal.policies.spec.summary import describe
from tests.policies.samples import export, linear_model, make_spec, spec_values

DEFAULTS = spec_values()["joint_defaults"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rate": 50}, "did you mean 'rate_hz'"),
        ({"format": 3}, "upgrade Spinal"),
        ({"observations": ["joint_velocty"]}, "did you mean 'joint_velocity'"),
        ({"observations": [{"term": "command", "scale": 2, "clip": 1}]}, "add clip_first"),
        ({"observations": [{"term": "command", "scale": [1, 2]}]}, "give 1 or 3"),
        ({"observations": [{"term": "command", "period_s": 1}]}, "does not apply to command"),
        ({"observations": [{"term": "joint_position", "joints": ["kne"]}]}, "did you mean 'knee'"),
        ({"observations": ["gait_clock"]}, "needs 'period_s'"),
        ({"observations": ["foot_contacts"]}, "feet: is missing"),
        ({"history": {"length": 3}}, "add order"),
        ({"history": {"length": 3, "order": "oldest_first"}}, "add both layout"),
        ({"joints": ["hip"]}, "hip: default_rad is missing"),
        ({"joints": [{"name": "hip", "default_rad": 0}] * 2}, "listed twice"),
        ({"joint_defaults": DEFAULTS | {"mode": "velocity"}}, "set kp: 0"),
        ({"joint_defaults": DEFAULTS | {"kp": float("nan")}}, "finite"),
        ({"action_table": [[1, 2]]}, "each row needs 3"),
    ],
)
def test_a_spec_that_is_wrong_or_leaves_a_choice_open_is_refused_with_the_fix(changes, message):
    with pytest.raises(Refused, match=message):
        validated(spinal.PolicySpec, spec_values(**changes), "spec.yaml")


_PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["hip", "command", ""])
_KEYS = st.sampled_from(["term", "name", "scale", "clip", "joints", "length", "ages", "components", "mode"])
_VALUES = st.recursive(_PLAIN, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=6)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(sorted(spinal.PolicySpec.model_fields)), _VALUES)
def test_any_value_in_any_field_is_refused_or_gives_a_usable_spec(key, value):
    try:
        spec = validated(spinal.PolicySpec, spec_values(**{key: value}), "spec.yaml")
    except Refused as refusal:
        assert str(refusal).startswith("spec.yaml: ")
    else:
        assert spec.observation_size() > 0
        assert len(spec.resolved_joints()) >= 1


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n\r\n").encode(),
        lambda text: text.replace("0.25", "25e-2").replace("kp: 40", "KP: 0x28").encode(),
        lambda text: text.replace("offset", "Offset").replace("last_action", "LAST_ACTION").encode(),
    ],
)
def test_a_spec_reads_the_same_however_it_was_saved(tmp_path, save):
    (path := tmp_path / "spec.yaml").write_bytes(save(yaml_text(spec_values())))
    assert read_spec(path) == make_spec()


def _bomb(level):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{n}: &a{n} {level.replace('#', str(n - 1))}\n" for n in range(1, 40)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100, "nested deeper"),
        ("a: 1\n" * 200_000, "larger than the limit"),
        (_bomb("[*a#, *a#]"), "expands to more"),
        (_bomb("{<<: [*a#, *a#]}"), "expands to more"),
        ("a: &a [*a]", "expands to more"),
        ("a: [1, 2", "not valid YAML"),
        ("a: 1\nb:\N{NO-BREAK SPACE}2\nc: 3\n", "no-break spaces"),
        ("", "is it the right file"),
    ],
    ids=["deep", "large", "aliases", "merges", "circular", "truncated", "no-break space", "empty"],
)
@pytest.mark.parametrize("read", [read_spec, read_config])
def test_unreasonable_yaml_is_refused(tmp_path, read, text, message):
    (path := tmp_path / "file.yaml").write_text(text, "utf-8")
    with pytest.raises(Refused, match=message):
        read(path)


def test_a_config_never_runs_the_python_that_it_names(tmp_path):
    (path := tmp_path / "env.yaml").write_text(f"a: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert read_config(path).has("a")
    assert not (tmp_path / "made").exists()


def test_an_edited_spec_keeps_the_sources_of_all_but_the_edited_values(tmp_path):
    joints = [{"name": "hip", "default_rad": 0, "action_clip": None}, {"name": "knee", "default_rad": 1}]
    file = export(tmp_path, joints=joints, joint_defaults=DEFAULTS | {"action_clip": 3})
    write_spec(file.spec, path := tmp_path / "edited.yaml")
    assert read_spec(path).resolved_joints() == file.spec.resolved_joints()
    path.write_text(path.read_text().replace("kp: 40", "kp: 30"))
    again = spinal.export_policy(file.path, path, file.path).spec
    assert again.resolved_joints()[0].kp == 30
    assert (again.sources["kp"], again.sources["kd"]) == ("edited.yaml", "the Python spec")
    with pytest.raises(Refused, match="may hold your edits"):
        write_spec(file.spec, path)


def test_unstated_ranges_and_limits_are_unknown_until_stated():
    assert [line.split(":")[0] for line in make_spec(observations=["command"]).unknowns()] == [
        "command_ranges",
        "torque_limit_nm",
    ]
    limited = DEFAULTS | {"torque_limit_nm": 5}
    assert not make_spec(
        observations=["command"], command_ranges=[[-1, 1]] * 3, joint_defaults=limited
    ).unknowns()


def test_the_table_shows_a_files_control_characters_as_text(tmp_path):
    text = describe(export(tmp_path, joints=[{"name": "a\x1b[2Jb", "default_rad": 0}]))
    assert "\x1b" not in text
    assert r"a\x1b[2Jb" in text


def test_the_example_in_the_manual_exports(request, tmp_path):
    page = (request.config.rootpath / "docs/reference/spec.md").read_text("utf-8")
    (tmp_path / "spec.yaml").write_text(page.split("```yaml")[1].split("```")[0])
    file = spinal.export_policy(linear_model(54), tmp_path / "spec.yaml", tmp_path / "policy.onnx")
    assert spinal.check(file).ok
    assert not file.spec.unknowns()
