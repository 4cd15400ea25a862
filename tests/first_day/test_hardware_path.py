"""Calibration and the rig on the path that hardware takes, with a person who handles `spinal sim`."""

import pytest

import spinal
from spinal.common.files import read_yaml, yaml_text
from testkit.processes import PATIENT, Process
from testkit.turntable import merged, write_robot
from tests.calibration.miswired_turntable import joints
from tests.first_day.kit_owner import KitOwner

pytestmark = [pytest.mark.slow, pytest.mark.live, pytest.mark.long]


def test_the_rig_finds_a_wrong_zero_and_passes_once_calibration_has_repaired_it(tmp_path, swaying):
    built = write_robot(tmp_path / "built.yaml", servo_hz=100, safety=PATIENT)
    true_rad, owner = spinal.load_robot(built).joints["wrist"].zero_rad, KitOwner(tmp_path, tmp_path / "kit")
    with Process(
        "sim", built, "--folder", owner.kit, "--serve", "left=slcan", "--serve", "right=slcan"
    ) as kit:
        wrong = merged(
            read_yaml(tmp_path / kit.first_line()["robot"]), joints(wrist={"zero_rad": true_rad + 0.5})
        )
        (path := tmp_path / "robot.yaml").write_text(yaml_text(wrong))

        status, shown = owner.follow("rig", path, swaying)
        assert (status, "unpowered failed" in shown) == (1, True), shown
        assert "wrist" in shown.partition("unpowered failed")[2]

        status, shown = owner.follow("calibrate", "zero", path)
        assert status == 0, shown
        assert "zero" in read_yaml(tmp_path / "robot.calibration.yaml")["hardware"]["steps"]
        assert spinal.load_robot(path).joints["wrist"].zero_rad == pytest.approx(true_rad, abs=0.01)

        for stage in ("unpowered", "shadow", "playback"):
            status, shown = owner.follow("rig", path, swaying, "next")
            assert (status, f"{stage} passed" in shown) == (0, True), shown
