"""What `spinal calibrate` runs, writes and remembers."""

import json
from contextlib import nullcontext

import pytest

from spinal import Refused, Simulation, calibrate, load_robot
from spinal.calibration.file_edits.robot_document import RobotDocument
from spinal.calibration.session.bench import Bench
from spinal.calibration.step_runner import StepRunner
from spinal.calibration.steps.pose_file import read_pose
from spinal.calibration.steps.zero import ZeroOptions
from spinal.robot.calibration_progress import progress_path
from spinal.runtime.setup.compatibility import guesses
from testkit.processes import spinal
from testkit.turntable import merged, write_robot
from tests.calibration.miswired_turntable import bench_of, joints, robot_of
from tests.support.drive_families import fitted

pytestmark = pytest.mark.slow

TRUTH = robot_of(joints(wrist={"zero_rad": 0.7}))


@pytest.fixture
def path(tmp_path):
    return write_robot(tmp_path / "robot.yaml", **joints(wrist={"guessed": ["zero_rad"]}))


def rehearse(step, path, truth=TRUTH, **options):
    return calibrate(step, path, Simulation(wiring=truth), echo=lambda _: None, **options)


class RealBench(Bench):
    is_real = True


def on_hardware(step, path, accept=True, truth=TRUTH):
    """The simulator stands in for a real robot, whose wiring its owner has confirmed."""

    simulated = bench_of(load_robot(path), truth)
    bench = RealBench(simulated.robot, simulated.person, simulated.sim)
    runner = StepRunner(RobotDocument(path), bench, lambda: accept, lambda _: None, ZeroOptions())
    runner.is_met = lambda name: name == "wiring" or StepRunner.is_met(runner, name)
    runner.run(step)
    return runner


def test_a_step_runs_what_it_needs_once_and_a_rehearsal_leaves_guesses(path):
    assert [each.step for each in rehearse("zero", path, yes=True).steps] == ["scan", "zero"]
    robot = load_robot(path)
    assert robot.joints["wrist"].zero_rad == pytest.approx(0.7, abs=0.005)
    assert f"run `spinal calibrate zero {path}`" in guesses(robot)[0]
    assert "wrist" in guesses(robot)[0]
    assert [each.step for each in rehearse("rough", path, yes=True).steps] == ["rough"]
    assert set(calibrate("status", path, echo=lambda _: None).standing.values()) == {"open"}
    assert rehearse("status", path, robot_of()).standing["scan"] == "open"  # another simulated robot


def test_a_command_of_several_steps_keeps_one_backup_of_the_file_as_it_was(path):
    before = write_robot(path, imu={"gyro_bias_rad_s": [0.1, 0, 0]}).read_bytes()
    runner = on_hardware("imu", path)
    runner.run("zero")
    (backup,) = path.parent.glob("*.bak*")
    assert [each.backup for each in runner.outcomes] == [None, backup, backup]
    assert backup.read_bytes() == before
    assert sum("rad" in text and "wrist" in text for text in runner.bench.person.told) == 1  # the pose


def test_without_yes_or_a_terminal_changes_are_shown_and_nothing_is_written(path):
    before, said = path.read_bytes(), []
    result = calibrate("zero", path, Simulation(wiring=TRUTH), echo=said.append)
    assert result.ok
    assert any("joints.wrist  zero_rad: -0.2 -> " in line for line in said)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


def test_hardware_confirms_and_a_step_is_undone_when_its_inputs_change(path):
    assert on_hardware("zero", path).step_states()["zero"] == "done"
    assert guesses(load_robot(path)) == []
    path.write_text(path.read_text().replace("sign: 1", "sign: -1"))
    standing = calibrate("status", path, echo=lambda _: None).standing
    assert (standing["scan"], standing["rough"], standing["zero"]) == ("done", "done", "changed")


@pytest.mark.parametrize("step", ["zero", "wiring", "identify", "all"])
def test_hardware_is_neither_moved_nor_zeroed_on_a_guessed_ratio(path, step):
    write_robot(path, imu=None, **joints(wrist={"guessed": ["ratio"]}))
    with pytest.raises(Refused, match=r"joints.wrist.guessed: holds ratio(.|\n)*confirm \S+ drives$"):
        on_hardware(step, path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(("drive", "refused"), [("damiao/DM8009", False), ("robstride/RS02", True)])
def test_a_guessed_model_counts_only_where_the_drive_cannot_say_its_own(path, drive, refused):
    write_robot(path, **merged(fitted(drive), joints(wrist={"guessed": ["drive"]})))
    with pytest.raises(Refused, match="holds drive") if refused else nullcontext():
        assert on_hardware("zero", path, truth=load_robot(path)).outcomes[-1].problems == []


def test_declined_changes_are_neither_written_nor_remembered(path):
    before = path.read_bytes()
    on_hardware("zero", path, accept=False)
    assert path.read_bytes() == before
    assert calibrate("status", path, echo=lambda _: None).standing["zero"] == "open"


def test_a_rehearsal_never_overwrites_a_real_calibration(path):
    on_hardware("zero", path)
    with pytest.raises(Refused, match="rehearse on a copy"):
        rehearse("zero", path, yes=True)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        ("zeor", {}, "did you mean 'zero'"),
        ("zero", {"pose": {"wirst": 0}}, "did you mean 'wrist'"),
        ("zero", {"pose": {"wrist": 45}}, "give radians"),
        ("zero", {"pose": {"wrist": float("nan")}}, "finite"),
        ("imu", {"stops": True}, "--stops"),
        ("zero", {"joints": ["knee"]}, "no joint 'knee'"),
        ("zero", {"yes": True}, "needs a person at a terminal"),
    ],
)
def test_bad_input_is_refused_before_any_device_is_opened(path, step, options, message):
    with pytest.raises(Refused, match=message):
        calibrate(step, path, **options)


@pytest.mark.parametrize(
    ("content", "fix"),
    [("format: [", "delete it"), ("format: 0", "delete it"), ("format: 2", "upgrade Spinal")],
)
def test_a_damaged_or_newer_progress_file_is_named_with_its_fix(path, content, fix):
    progress_path(path).write_text(content)
    with pytest.raises(Refused, match=rf"(?s)robot\.calibration\.yaml.*{fix}"):
        rehearse("scan", path)


def test_a_pose_comes_from_files_and_pairs(tmp_path):
    (file := tmp_path / "jig.yaml").write_bytes(b"\xef\xbb\xbfwrist: 1e-1\r\nelbow: 1\r\n")
    assert read_pose([str(file), "elbow = -0.5"]) == {"wrist": 0.1, "elbow": -0.5}


def test_the_command_prints_one_object_and_repairs_the_file(path):
    truth = write_robot(path.with_name("true.yaml"), imu={"mount_rpy_deg": [0, 20, -90]})
    ended = spinal("calibrate", "imu", path, "--sim", "--wiring", truth, "--yes", "--json")
    assert ended.returncode == 0
    assert json.loads(ended.stdout)["written"]
    assert "nose down" in ended.stderr
    assert load_robot(path).imu.mount_rpy_deg == pytest.approx([0, 20, -90], abs=1)
