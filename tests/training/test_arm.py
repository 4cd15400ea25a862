import json
import math

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import spinal
from spinal.cli.train.arm_command import arm
from spinal.common.errors import Refused
from spinal.policies.policy_file import load_policy
from spinal.robot.robot_file import load_robot
from spinal.robot.workspace_entry import Box, Workspace
from spinal.runtime.recording.reader import load_recording
from spinal.training.arm import recipe, report, task
from spinal.training.arm.grid import Grid, state_of
from spinal.training.arm.q_learning import learn_table
from spinal.training.arm.score import score
from spinal.training.arm.trials import run_trials

CORNERS = [(0, 0), (0, 30), (30, 0), (30, 30), (15, 15), (17, 20), (2, 5)]


@pytest.fixture(scope="module")
def grid():
    return Grid()


@pytest.fixture(scope="module", params=["q-table", "dqn"])
def bundled(request):
    return load_policy(task.FOLDER / f"{request.param}.onnx")


def train(*arguments):
    app = typer.Typer()
    app.command()(arm)
    return CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)


def test_raising_the_shoulder_from_cell_10_10_earns_the_worked_value(grid):
    assert grid.rewards[state_of((10, 10)), task.MOVES.index((1, 0))] == pytest.approx(0.1591, abs=5e-5)


def test_the_grid_agrees_with_plain_trigonometry_in_every_cell(grid):
    for cell in task.STARTS:
        shoulder, elbow = np.linspace(-math.pi, math.pi, 31)[list(cell)]
        way = 0.59 + 0.64j - 0.6 * np.exp(1j * shoulder) - 0.4 * np.exp(1j * (shoulder + elbow))
        seen = [math.sin(shoulder), math.cos(shoulder), math.sin(elbow), math.cos(elbow), way.real, way.imag]
        assert np.abs(grid.observations[state_of(cell)] - seen).max() < 1e-6
        following = [state_of((cell[0] + up, cell[1] + out)) for up, out in task.MOVES]
        assert grid.successors[state_of(cell)].tolist() == following
    assert set(grid.rewards[grid.arrived[grid.successors]]) == {5.0}


def test_q_learning_finds_nearly_the_best_values(grid):
    best = np.zeros(len(grid.arrived))
    for _ in range(200):
        best = ~grid.arrived * (grid.rewards + task.GAMMA * best[grid.successors]).max(axis=1)
    assert np.abs(learn_table(grid, seed=0, episodes=20_000).max(axis=1) - best).mean() < 0.05


def test_a_bundled_policy_has_the_recipe_s_spec_and_arrives_and_holds_from_every_cell(grid, bundled):
    assert bundled.spec.model_dump(exclude={"sources"}) == task.SPEC.model_dump(exclude={"sources"})
    assert None not in grid.steps_taken(bundled)


def test_a_bundled_policy_reaches_in_mujoco_from_the_ends_of_the_grid(bundled):
    for trial in run_trials(load_robot(task.ROBOT_FILE), bundled, CORNERS):
        assert trial.angles_rad[0] == pytest.approx(task.angles_of(trial.start), abs=1e-3)
        assert trial.arrival_s < 4
        assert math.dist(trial.tips_m[-1], task.TARGET_M) < task.TOLERANCE_M


def test_no_step_reaches_a_motor_raw_and_the_arm_holds_on_arrival(tmp_path):
    sim, path = spinal.Simulation(lockstep=True), tmp_path / "run.mcap"
    result = spinal.run(task.ROBOT_FILE, task.FOLDER / "dqn.onnx", sim, duration_s=4, record=path)
    assert (result.stop_cause, result.warnings, result.policy_hz) == (None, [], pytest.approx(10))
    recording = load_recording(path)
    ticks = recording.ticks[recording.ticks["phase"] == recording.about["phases"].index("running")]
    speeds = np.diff(ticks["target_position"][::5], axis=0) * 200
    assert 2 < abs(speeds).max() <= 2.501
    assert abs(np.diff(speeds, axis=0) * 200).max() <= 70.1
    cells = (recording.steps["target_position"][:40] + math.pi) / task.STEP_RAD
    assert abs(cells - cells.round()).max() < 1e-9
    assert np.ptp(cells[-10:], axis=0).max() == 0
    assert math.dist(recording.steps["tip_position"][39, :2], task.TARGET_M) < task.TOLERANCE_M


def test_an_arm_that_is_kept_from_its_target_fails_its_score(grid):
    over_target = Workspace(keep_out={"lid": Box(x_m=(0.5, 0.7), y_m=(0.55, 0.75), z_m=(0, 1))})
    robot = load_robot(task.ROBOT_FILE).model_copy(update={"workspace": over_target})
    blocked = score(grid, robot, load_policy(task.FOLDER / "dqn.onnx"), trials=2)
    assert not blocked.passed
    assert blocked.as_json()["mujoco"]["reached"] == 0
    assert "did not arrive and stay" in report.draw({"dqn": blocked}, 11.0)


def test_an_output_that_is_a_file_is_refused_before_any_work(tmp_path):
    (tmp_path / "taken").write_text("mine")
    with pytest.raises(Refused, match="taken: cannot be made"):
        recipe.train(tmp_path / "taken", 0, 1, 1, 1, pytest.fail)


@pytest.mark.slow
@pytest.mark.long
def test_brief_training_exports_policies_that_run(tmp_path):
    ended = train("-o", tmp_path, "--episodes", 20_000, "--steps", 24_000, "--trials", 5)
    result = json.loads(ended.stdout)
    table, network = result["policies"]["q-table"], result["policies"]["dqn"]
    assert table["passed"]
    assert table["mujoco"]["reached"] == 5
    assert network["grid"]["reached"] > 100  # untrained, it arrives from a few cells at most
    assert ended.exit_code == (not result["passed"])
    assert "heatmap" in (tmp_path / "reach.html").read_text()
    for each in (table, network):
        run = spinal.run(task.ROBOT_FILE, each["policy"], spinal.Simulation(lockstep=True), duration_s=1)
        assert run.stop_cause is None
