"""The rig with a command that is not three numbers."""

import pytest

import spinal
from testkit.turntable import write_robot
from tests.calibration.rig.test_rig import attempt, session_of
from tests.support import turntable_arm


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "kinds"), [("playback", {"delay"}), ("commands", {"reach", "aim"})])
def test_a_pose_with_a_grip_goes_to_the_policy_and_not_to_the_rigs_own_motion(tmp_path, stage, kinds):
    robot = spinal.load_robot(write_robot(tmp_path / "robot.yaml", **turntable_arm.ARM))
    policy = spinal.load_policy(turntable_arm.gripping_policy(tmp_path / "grip.onnx", "pose"))
    outcome = attempt(stage, session_of(robot, policy))
    assert outcome.problems == []
    assert kinds <= {metric.kind for metric in outcome.figures}
