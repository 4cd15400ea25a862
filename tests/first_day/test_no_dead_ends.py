"""Some command clears each guess, and a step refuses before anyone poses the robot."""

import json
import shlex
from pathlib import Path

import pytest

import spinal
from spinal.common.files import read_yaml, yaml_text
from spinal.drivers.registry import find_model
from spinal.robot.drive_ratings import RATINGS
from spinal.robot.guesses import find_guesses, next_commands, open_gaps
from spinal.robot.precautions import not_done, rig_progress_path
from spinal.sim_harness import robots
from testkit import corpus
from testkit.processes import PATIENT, Process
from testkit.processes import spinal as run_spinal
from testkit.turntable import merged, write_robot
from tests.calibration.miswired_turntable import joints

FOLDER = Path(robots.__file__).parent
CALIBRATED = {"bus", "id", "sign", "zero_rad", "mount_rpy_deg"}


def starter(folder, name="quadruped", drive="damiao", **options):
    path = folder / "my robot.yaml"
    spinal.write_starter(FOLDER / name / f"{name}.xml", path, drive, **options)
    return path


def edit(path, changes):
    path.write_text(yaml_text(merged(read_yaml(path), changes)))
    return path


def confirm(path, *fields, said=None):
    return spinal.confirm(path, fields, yes=True, echo=([] if said is None else said).append)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "drive"), [("manipulator", "mit"), ("quadruped", "odrive")])
def test_the_printed_confirm_command_leaves_only_what_calibration_finds(tmp_path, name, drive):
    path = starter(tmp_path, name, drive)
    setup, confirming, calibrating = map(shlex.split, next_commands(spinal.load_robot(path)))
    assert (setup, calibrating) == (["spinal", "setup", str(path)], ["spinal", "calibrate", str(path)])
    result = confirm(*confirming[2:])
    robot = spinal.load_robot(path)
    assert {"sign", "zero_rad"} <= {each.field for each in find_guesses(robot)} <= CALIBRATED
    assert (open_gaps(robot), result.next) == ({}, [shlex.join(calibrating)])


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("drive", ["robstride", "unitree/g1"])
def test_every_guess_about_a_g1_is_calibrated_or_confirmed_by_one_command(tmp_path, drive):
    path = tmp_path / "robot.yaml"
    spinal.write_starter(corpus.CORPUS / "unitree_rl_lab_g1/robot.xml", path, drive)
    (confirming,) = (each for each in next_commands(spinal.load_robot(path)) if "confirm" in each)
    left = confirm(*shlex.split(confirming)[2:]).next
    assert left == [f"spinal calibrate {path}"] * (drive == "robstride")
    assert {each.field for each in find_guesses(spinal.load_robot(path))} <= CALIBRATED


def test_no_rating_is_above_what_its_model_can_be_sent_or_is_a_peak():
    for drive, rating in RATINGS.items():
        family, model = find_model(drive)
        assert 0 < 2 * rating.continuous <= rating.peak <= family.models[model].torque_nm


def test_a_named_model_and_its_rating_are_no_guesses(tmp_path):
    knee = spinal.load_robot(starter(tmp_path, drive="damiao/DM8006")).joints["FL_knee"]
    assert knee.rated_torque_nm == 8
    assert not {"drive", "rated_torque_nm"} & set(knee.guessed)


def test_confirming_a_corrected_drive_lowers_its_rating_and_shows_equal_values_once(tmp_path):
    guessed = {"guessed": ["drive"], "drive": "damiao/DM4310", "max_torque_nm": 9}
    changes = joints(wrist=guessed | {"rated_torque_nm": 8}, elbow=guessed | {"rated_torque_nm": 1})
    path, said = write_robot(tmp_path / "robot.yaml", **changes), []
    confirm(path, "Drives", said=said)
    found = spinal.load_robot(path).joints
    assert (found["wrist"].rated_torque_nm, found["elbow"].rated_torque_nm) == (3, 1)
    assert "rated_torque_nm: 8.0 -> 3.0" in "\n".join(said)
    assert "max_torque_nm: is above the peak rating" in said[0]


@pytest.mark.parametrize(
    ("field", "found"), [("drives", (120, 120, 40, 14.25)), ("drive_ranges", (139, 139, 70, 40))]
)
def test_ranges_that_init_invented_reach_no_real_drive_unless_they_are_named(tmp_path, field, found):
    wrist = {"drive": "robstride/RS04", "drive_ranges": {"torque_nm": 139, "speed_rad_s": 43}, "ratio": 1}
    limits = {"max_torque_nm": 139, "rated_torque_nm": 70, "max_speed_rad_s": 40, "guessed": ["drive_ranges"]}
    confirm(path := write_robot(tmp_path / "robot.yaml", **joints(wrist=wrist | limits)), field)
    entry = spinal.load_robot(path).joints["wrist"]
    assert (
        entry.ranges.torque_nm,
        entry.max_torque_nm,
        entry.rated_torque_nm,
        entry.max_speed_rad_s,
    ) == found
    assert not entry.guessed


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"servo_hz": 5000},
        {"imu": {"baud": 9600}},
        {"safety": {"drive_timeout_ms": 5}},
        joints(wrist={"max_torque_nm": 50}),
        joints(wrist={"guessed": ["sign"]}),
    ],
)
def test_doctor_and_check_find_the_same_problems_in_a_robot_file(tmp_path, swaying, changes):
    path = write_robot(tmp_path / "robot.yaml", **changes)
    findings = [each for each in spinal.doctor(path, seconds=0).findings if each.subject == str(path)]
    problems = [f"{path}: {each.message}" for each in findings if each.level == "problem"]
    assert problems == spinal.check(swaying, robot=path).problems
    assert bool(findings) == bool(changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "changes", "options", "words"),
    [
        ("all", {"servo_hz": 100, "pd": "host"}, {}, "wiring needs 200 or more"),
        ("all", {"servo_hz": 60}, {}, "identification needs 100"),
        ("all", {}, {"mass_kg": 500}, "far from"),
        ("imu", {"servo_hz": 5000}, {}, "servo_hz"),
    ],
)
def test_a_step_refuses_before_any_step_asks_for_a_pose(tmp_path, step, changes, options, words):
    path, said = edit(starter(tmp_path), changes), []
    with pytest.raises(spinal.Refused, match=words):
        spinal.calibrate(step, path, spinal.Simulation(), yes=True, echo=said.append, **options)
    assert not any("==" in line for line in said)


@pytest.mark.parametrize(
    ("attempts", "words"),
    [
        (None, "no rig stage passed"),
        ([1], "no rig stage passed"),
        ({"unpowered": {"problems": ["It is wrong."]}}, "no rig stage passed"),
        ({"unpowered": {}, "standing": {"voided_by": "shadow"}}, "the rig's stage standing not passed"),
        ({"standing": {"problems": []}}, None),
    ],
)
def test_what_is_not_done_follows_the_rigs_progress_on_hardware(tmp_path, attempts, words):
    path = write_robot(tmp_path / "robot.yaml", fixed_base=False)
    rig_progress_path(path, simulated=True).write_text(json.dumps({"attempts": {"standing": {}}}))
    if attempts:
        rig_progress_path(path, simulated=False).write_text(json.dumps({"attempts": attempts}))
    assert not_done(spinal.load_robot(path)) == ["no e-stop switch", *filter(None, [words])]


def test_tune_refuses_joints_that_are_no_names(tmp_path, swaying):
    path = write_robot(tmp_path / "robot.yaml")
    with (
        spinal.connect(path, swaying, spinal.Simulation(lockstep=True)) as robot,
        pytest.raises(spinal.Refused, match="joints: 3 should be a name"),
    ):
        robot.tune(kp=1.1, joints=3)


@pytest.mark.slow
@pytest.mark.live
@pytest.mark.long
def test_a_run_on_hardware_says_what_is_not_done_and_is_refused_without_keys(tmp_path, swaying):
    with Process("sim", write_robot(tmp_path / "robot.yaml", servo_hz=250, safety=PATIENT)) as simulator:
        ended = run_spinal("run", simulator.first_line()["robot"], swaying)
    assert ended.returncode == 2
    assert "Not done before arming: no e-stop switch; no rig stage passed." in ended.stderr
    assert "hardware needs an operator at a terminal" in ended.stderr
    assert "Ended normally" not in ended.stdout + ended.stderr
