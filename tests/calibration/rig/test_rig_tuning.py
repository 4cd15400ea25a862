"""The rig's `tune`."""

import pytest

import spinal
from spinal.api.demo import DEMOS
from spinal.calibration.rig.stage_run import StageRun
from testkit.turntable import write_robot

ARM = DEMOS["arm"]


def tune(**more):
    return spinal.rig(ARM.robot, ARM.policy(), spinal.Simulation(True), stage="tune", keep=False, **more)


def test_keys_step_from_the_given_values_and_the_result_is_saved(tmp_path, monkeypatch):
    keys, said = iter(["+", "+=", "3", "-" * 30, "4-", "n"]), []
    monkeypatch.setattr(StageRun, "is_attended", property(lambda run: run.person is not None))
    monkeypatch.setattr(StageRun, "take_keys", lambda _: list(next(keys)))
    first = spinal.load_policy(ARM.policy()).spec.resolved_joints()[0]
    ladder = tune(tuning={"kp": 0.8}, joints=first.name, save=tmp_path / "new.onnx", echo=said.append)
    assert ladder.problems == []
    assert ladder.tuning == {
        "kp": {first.name: 0.9},
        "scale": {first.name: 0.1},
        "low_pass": {first.name: 0.95},
    }
    assert any("scale is at its bound" in line for line in said)
    assert spinal.load_policy(ladder.saved).spec.resolved_joints()[0].kp == pytest.approx(0.9 * first.kp)
    assert (ladder.ran, ladder.next) == ([], "unpowered")


def test_a_run_that_ends_on_a_fault_saves_nothing(tmp_path):
    sim, path = spinal.Simulation(True, faults=["policy_hang@0.3"]), tmp_path / "new.onnx"
    ladder = spinal.rig(ARM.robot, ARM.policy(), sim, stage="tune", keep=False, tuning={"kd": 1.2}, save=path)
    assert (ladder.ok, ladder.saved, path.exists()) == (False, None, False)
    assert "kd" in ladder.tuning


def test_tuning_needs_the_lower_stages_and_no_other_stage_ignores_its_values(tmp_path, swaying):
    robot, sim = write_robot(tmp_path / "robot.yaml"), spinal.Simulation(True)
    with pytest.raises(spinal.Refused, match="comes after steps"):
        spinal.rig(robot, swaying, sim, stage="tune")
    with pytest.raises(spinal.Refused, match="stage tune only"):
        spinal.rig(robot, swaying, sim, tuning={"kp": 0.5})
