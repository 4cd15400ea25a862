import json
import math

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import spinal
from spinal.cli.train.quadruped_command import quadruped
from spinal.common.errors import Refused
from spinal.policies.policy import Policy
from spinal.policies.policy_file import load_policy
from spinal.training.quadruped.mirror import JOINTS, observation_mirror
from spinal.training.quadruped.rewards import TERMS
from spinal.training.quadruped.specs import FOLDER

pytestmark = pytest.mark.slow


@pytest.fixture
def training(tmp_path):
    from spinal.training.quadruped.recipe import Training

    return lambda name="walk", output="p.onnx": Training(name, tmp_path / output, tmp_path, robots=4)


@pytest.mark.long
def test_the_command_learns_resumes_and_exports_a_policy_that_runs(tmp_path):
    app, output = typer.Typer(), tmp_path / "walk.onnx"
    app.command()(quadruped)
    for steps in (40_000, 100_000):
        arguments = ["-o", output, "--checkpoints", tmp_path, "--steps", steps, "--json"]
        ran = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert json.loads(ran.stdout)["finished"]
        assert all(term.name in ran.stderr for term in TERMS)
    rows = [json.loads(line) for line in (tmp_path / "walk.jsonl").read_text().splitlines()]
    assert [row["steps"] for row in rows] == list(range(8192, 100_000 + 8192, 8192))
    assert rows[-1]["reward"] > rows[0]["reward"] + 0.5
    result = spinal.run(FOLDER / "robot.yaml", output, spinal.Simulation(True), duration_s=2, record=False)
    assert result.stop_cause is None
    assert not result.simulated.fell


def test_a_checkpoint_restores_the_policy_which_treats_left_and_right_alike(training, tmp_path):
    first = training("walk-delta").run(256, math.inf, print)
    again = training("walk-delta", "again.onnx").run(256, math.inf, print)
    assert again.steps == 256
    assert again.policy.read_bytes() == first.policy.read_bytes()
    file = load_policy(first.policy)
    seen = np.random.default_rng(0).normal(size=(5, 69))
    actions, images = (
        Policy(file).network.run_sequence(each.astype(np.float32))
        for each in (seen, observation_mirror(file.spec).image(seen))
    )
    assert np.abs(actions).max() > 1e-3
    assert images == pytest.approx(JOINTS.image(actions), abs=1e-6)
    first.checkpoint.rename(tmp_path / "walk.pt")
    with pytest.raises(Refused, match="holds walk-delta, not walk"):
        training("walk")


def test_bad_paths_and_names_are_refused_before_training_with_nothing_lost(training, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for name, output, message in [
        ("wlak", "p.onnx", "unknown policy 'wlak'"),
        ("walk", "notes.txt", "would be lost"),
        ("walk", "missing/p.onnx", "cannot be written"),
        ("walk", "walk.pt", "walk.pt"),
    ]:
        with pytest.raises(Refused, match=message):
            training(name, output)
    (tmp_path / "notes.txt").rename(tmp_path / "walk.pt")
    with pytest.raises(Refused, match="truncated or damaged"):
        training()
    assert (tmp_path / "walk.pt").read_text() == "mine"
