"""The rig with a policy that tracks a motion."""

from dataclasses import replace

import numpy as np
import pytest

import spinal
from spinal.calibration.rig.fingerprint import differences, facts_of
from spinal.calibration.rig.stages.stage_list import stage_names
from spinal.policies.policy_file import with_motion
from testkit.policies.motions import still_quadruped
from tests.calibration.rig.test_rig import attempt, session_of
from tests.sim_harness.test_motion_tracking import ROBOT


@pytest.fixture
def robot():
    return spinal.load_robot(ROBOT)


@pytest.fixture
def policy(tmp_path):
    """Its reference moves every joint by 0.2 rad within one frame, and slows down at frames 12 and 27."""
    still = still_quadruped(tmp_path / "dance.onnx", ROBOT, 50, 0.2)
    frames = np.arange(50)[:, None]
    angles = still.motion.joint_position + 0.2 * (frames > 40)
    speeds = still.motion.joint_velocity + ~np.isin(frames, (12, 27))
    return with_motion(still, replace(still.motion, joint_position=angles, joint_velocity=speeds))


def test_the_other_stages_get_a_reference_that_stands_still_and_never_ends(robot, policy):
    standing = session_of(robot, policy).policy
    assert (len(standing.motion), standing.spec.duration_s()) == (1, None)
    assert standing.motion.orientation.tolist() == [[1, 0, 0, 0]]
    assert stage_names(robot, policy.spec)[4:] == ["slow", "suspended", "weight", "standing", "part"]


def test_other_frames_are_a_change(robot, policy):
    other = with_motion(policy, replace(policy.motion, joint_velocity=2 * policy.motion.joint_velocity))
    facts = (facts_of(robot, each, {}, None) for each in (policy, other))
    assert list(differences(*facts)) == ["policy motion frames"]


@pytest.mark.slow
@pytest.mark.long
def test_the_reference_is_played_to_its_end_slowly(robot, policy):
    outcome = attempt("slow", session_of(robot, policy))
    targets, time_s = outcome.curves["robot/target"], outcome.curves["robot/tick_s"]
    assert outcome.problems == []
    assert time_s[-1] > 4
    assert np.ptp(targets, axis=0).max() == pytest.approx(0.2, abs=0.01)
    assert np.abs(np.diff(targets[::2], axis=0)).max() <= 1.5 * 0.02 + 1e-3


@pytest.mark.slow
@pytest.mark.long
def test_each_part_ends_at_a_calm_moment_and_its_errors_are_judged(robot, policy):
    outcome = attempt("part", session_of(robot, policy))
    assert outcome.problems == []
    parts = {metric.part for metric in outcome.figures if metric.kind == "anchor_error"}
    assert parts == {f"in the first {end_s} s of the motion" for end_s in (0.3, 0.6)}
