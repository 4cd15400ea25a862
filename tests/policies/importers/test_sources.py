import pytest

import spinal
from spinal import Refused
from spinal.policies.importers.sources import file_in
from tests.policies.samples import JOINTS, imported, linear_model, save, write_yaml


def test_a_folder_stands_for_the_one_config_below_it(tmp_path):
    write_yaml(tmp_path / "bot/config.yaml", {})
    write_yaml(tmp_path / "bot/v0/params/env.yaml", {})
    first = write_yaml(tmp_path / "bot/v0/params/deploy.yaml", {})
    assert file_in(tmp_path) == first
    write_yaml(tmp_path / "bot/v1/params/deploy.yaml", {})
    with pytest.raises(Refused, match=r"give one of .*v0/params/deploy\.yaml, .*v1/params/deploy\.yaml"):
        file_in(tmp_path)


def test_a_folders_own_file_comes_before_any_below_it(tmp_path):
    write_yaml(tmp_path / "older/params/deploy.yaml", {})
    assert save(linear_model(3), tmp_path / "run.onnx") == file_in(tmp_path)


def test_a_bare_network_is_refused_with_the_path_of_its_config(tmp_path):
    config = write_yaml(tmp_path / "params/env.yaml", {})
    with pytest.raises(Refused, match=f"import {config} and pass"):
        imported(save(linear_model(3), tmp_path / "exported/policy.onnx"))


def test_a_network_without_a_config_gets_a_starter_spec_that_exports_once_it_is_filled_in(tmp_path):
    network = save(linear_model(18), tmp_path / "policy_1.onnx")
    with pytest.raises(Refused, match=f"spinal export {network} --spec spec.yaml") as refusal:
        imported(network, joints=JOINTS)
    starter, path = str(refusal.value).rpartition("\n\n")[2], tmp_path / "spec.yaml"
    assert "network's 18 inputs" in starter
    path.write_text(starter)
    with pytest.raises(Refused, match="rate_hz"):
        spinal.export_policy(network, path, tmp_path / "policy.onnx")
    path.write_text(starter.replace("FILL", "2"))
    assert spinal.export_policy(network, path, tmp_path / "policy.onnx").spec.joint_names() == JOINTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("actor.pt", b"PK\x03\x04", "spinal export .*actor.pt --spec"),
        ("stand.kinfer", b"\x1f\x8b\x08", "kinfer archive.*--spec"),
        ("own.yaml", b"gain: 3\n", "spinal export NETWORK --spec"),
        ("fork.yaml", b"policy_path: a.pt\nkps: [1]\nnum_obs: 9\n", "spinal export a.pt --spec"),
        ("lfs.pt", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_what_no_importer_reads_is_sent_on(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(Refused, match=message):
        imported(tmp_path / name)
