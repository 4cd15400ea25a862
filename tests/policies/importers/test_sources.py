import pytest

from spinal import Refused
from spinal.policies.importers.sources import file_in
from tests.policies.samples import imported, linear_model, save, write_yaml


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
