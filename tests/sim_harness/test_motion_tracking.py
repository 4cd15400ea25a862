"""A tracking policy through emulated drives: its errors, its recording, its report and its validation."""

import math
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation

import spinal
from spinal.reports.analysis.digest import RunDigest
from spinal.sim_harness.validation.scenario import Scenario
from testkit.corpus import CORPUS, facts
from testkit.policies.motions import BOOSTER, TERMS, export_booster, still_quadruped

ROBOT = Path(str(files("spinal.sim_harness.robots"))) / "quadruped" / "robot.yaml"
LOCKSTEP = spinal.Simulation(lockstep=True)


@pytest.fixture(scope="module")
def leaning(tmp_path_factory):
    """A run in which the robot stands level, while its reference faces elsewhere and pitches by 0.4 rad."""
    folder = tmp_path_factory.mktemp("motion")
    terms = [*TERMS, "motion_anchor_position"]
    policy = still_quadruped(folder / "lean.onnx", ROBOT, 50, 0.4, heading_rad=2.5, observations=terms)
    return policy, spinal.run(ROBOT, policy, LOCKSTEP, duration_s=1, record=folder / "lean.mcap")


def test_errors_and_tilt_are_measured_against_the_aligned_reference(leaning):
    found = leaning[1].as_json()
    assert (found["stop_cause"], found["fell"], found["tracking"]["steps"]) == (None, False, 50)
    assert found["tracking"]["anchor_error_deg"] == approx(math.degrees(0.2), abs=2)
    assert 0 < found["tracking"]["joint_error_rad"] < 0.08
    assert found["max_tilt_rad"] == approx(0.4, abs=0.03)


def test_the_run_replays_and_another_motion_can_be_compared_with_it(leaning, tmp_path):
    other = still_quadruped(tmp_path / "other.onnx", ROBOT, 10, 0.1)
    replayed = spinal.replay(leaning[1].recording, policy=other)
    assert replayed.identical
    assert replayed.other.problem is None


def test_the_report_has_the_reference_as_a_ghost_while_the_policy_runs(leaning):
    digest = RunDigest(Path(leaning[1].recording))
    ghost = digest.motion.ghost.rows()
    shown = ghost[np.isfinite(ghost).all(axis=1)]
    assert -0.03 < shown[0, 0] - digest.origin_s <= 0
    assert len(shown) < len(ghost)
    _, pitch, roll = Rotation.from_quat(shown[-1, 4:8], scalar_first=True).as_euler("ZYX")
    assert (pitch, roll, shown[-1, 3]) == approx((0.4, 0, 0.3), abs=0.02)
    assert digest.motion.reference.errors.mean[0] == approx(leaning[1].tracking.joint_error_rad, rel=0.02)


def test_the_report_of_a_motion_has_no_section_on_commanded_speeds(leaning, tmp_path):
    assert (
        "<h2>Velocity" not in spinal.report(leaning[1].recording, output=tmp_path / "a.html").page.read_text()
    )


def test_a_robot_that_stays_upright_falls_if_its_reference_lies_down(tmp_path):
    result = spinal.run(ROBOT, still_quadruped(tmp_path / "p.onnx", ROBOT, 25, 1.5), LOCKSTEP, duration_s=1)
    assert result.stop_cause == "fall"
    assert result.policy_time_s == approx(0.36, abs=0.04)


def test_validation_plays_the_whole_motion_and_scores_its_errors(leaning):
    scenario = Scenario.model_validate({"format": 2, "thresholds": {"anchor_error_deg": 10}})
    outcome = spinal.run_episode(ROBOT, leaning[0], "nominal-0", scenario)
    passed = {measure.name: measure.passed for measure in outcome.measures}
    assert (outcome.failure, outcome.time_s) == (None, approx(1, abs=0.01))
    assert (passed["joint_error"], passed["anchor_error"], "pitch" in passed) == (True, False, False)
    assert outcome.trace.curves["anchor_error"][-1] == approx(math.degrees(0.4), abs=1.5)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.usefixtures("shared")
def test_boosters_motion_plays_as_in_its_reference_run(tmp_path):
    (reference,) = facts(BOOSTER)["reference"]["runs"]
    spinal.write_starter(CORPUS / BOOSTER / "robot.xml", tmp_path / "k1.yaml", drive="robstride")
    result = spinal.run(
        tmp_path / "k1.yaml", export_booster(tmp_path / "k1.onnx"), LOCKSTEP, duration_s=12.04
    )
    assert (result.stop_cause, result.simulated.fell) == (None, False)
    assert result.tracking.joint_error_rad == approx(reference["mean_joint_error_rad"], abs=0.015)
    assert result.tracking.anchor_error_deg == approx(reference["mean_anchor_error_deg"], abs=2)
