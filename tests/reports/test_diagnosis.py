"""A report names the fault that explains a run, from what hardware records."""

import json
import shlex

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import spinal
from spinal.api.diagnosis import diagnose_run
from spinal.cli.main import app
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.diagnosis.diagnose import MAYBE_SWAPPED, NOTHING_FITS
from spinal.reports.diagnosis.hypotheses import Hypothesis, joint_map
from spinal.reports.diagnosis.suspect import true_mount_rpy_deg
from spinal.robot.robot_file import load_robot
from spinal.runtime.loop.faults import Cause
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.run_sequence import RunSequence
from spinal.sim_harness.robots import FOLDER
from testkit.diagnosis.hidden_faults import HiddenFault, record_with, wired_with
from testkit.recordings import record, rewritten
from tests.reports.page_reader import Page

ROBOT, POLICY = load_robot(FOLDER / "quadruped/robot.yaml"), FOLDER / "quadruped/walk.onnx"
HIP, THIGH, KNEE = list(ROBOT.joints)[:3]
LONG = pytest.mark.long


def named(diagnosis):
    return [(each.kind, each.joints) for each in diagnosis.suspects]


def diagnosed(path):
    return diagnose_run(RunDigest(path), simulate=False)


@pytest.fixture(scope="module")
def refused(folder):
    """A knee's sign is reversed, so the robot does not arm."""
    return record(
        ROBOT, POLICY, folder / "refused.mcap", wiring=wired_with(ROBOT, HiddenFault("sign", (KNEE,)))
    )


@pytest.fixture(scope="module")
def pushed(folder):
    return record(ROBOT, POLICY, folder / "pushed.mcap", 2, faults=["push@1,y=300"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        HiddenFault("zero", (THIGH,), 0.3),
        pytest.param(HiddenFault("sign", (HIP,)), marks=LONG),
        pytest.param(HiddenFault("swap", (HIP, list(ROBOT.joints)[3])), marks=LONG),
        pytest.param(HiddenFault("weak", (KNEE,), 0.4), marks=LONG),
        pytest.param(HiddenFault("imu_mount", (), (0, 20, 0)), marks=LONG),
        pytest.param(HiddenFault("delay", (), 50), marks=LONG),
    ],
    ids=lambda fault: fault.kind,
)
def test_the_first_suspect_is_the_hidden_fault_with_its_size(tmp_path, fault):
    first = diagnosed(record_with(ROBOT, POLICY, tmp_path / "run.mcap", fault, 1, 2)).suspects[0]
    assert (first.kind, first.joints) == (fault.kind, list(fault.joints))
    if fault.kind == "imu_mount":
        assert true_mount_rpy_deg(first.fault, ROBOT) == pytest.approx(fault.size, abs=3)
    elif fault.size:
        assert first.fault.size[0] * (1e3 if fault.kind == "delay" else 1) == pytest.approx(fault.size, 0.25)


@pytest.mark.slow
def test_a_healthy_run_is_diagnosed_only_on_request_and_nothing_fits(tmp_path):
    path = record_with(ROBOT, POLICY, tmp_path / "run.mcap", HiddenFault(), 2, 2)
    assert spinal.report(path, output=None).diagnosis is None
    forced = spinal.report(path, output=None, diagnose=True)
    assert (forced.suspects, forced.diagnosis.note) == ([], NOTHING_FITS)


@pytest.mark.slow
def test_the_page_shows_the_run_beside_its_simulation_and_the_progress_only_grows(pushed, tmp_path):
    progress = []
    result = spinal.report(
        pushed, output=tmp_path / "page.html", progress=lambda *each: progress.append(each)
    )
    first = result.suspects[0]
    assert (first.kind, first.joints) == ("push", [])
    assert first.fault.span_s[0] - RunDigest(pushed).origin_s == pytest.approx(1, abs=0.06)
    assert "Simulated with this fault, the robot is stopped" in first.evidence[-1]
    roll = next(chart.curves for chart in first.charts if chart.title == "Roll")
    errors = [
        np.nanmax(np.abs(roll[f"simulated {each}"] - roll["recorded"]))
        for each in ("with the fault", "without the fault")
    ]
    assert errors[0] < errors[1] / 2
    assert first.confirm in Page(result.page.read_text()).text
    assert progress == sorted(progress)
    assert progress[-1] == (100, 100)


@pytest.mark.slow
@LONG
def test_what_a_simulator_adds_to_a_recording_changes_nothing(pushed, tmp_path):
    as_on_hardware = rewritten(pushed, tmp_path / "hardware.mcap", hardware=True)
    assert diagnosed(as_on_hardware).suspects == diagnosed(pushed).suspects != []


@pytest.mark.slow
@LONG
def test_the_model_comes_from_the_recording_where_its_file_is_missing(pushed, tmp_path):
    mailed = rewritten(pushed, tmp_path / "mailed.mcap", robot_path=str(tmp_path / "elsewhere/robot.yaml"))
    found = spinal.report(mailed, output=None).diagnosis
    assert (named(found)[0], found.note) == (("push", []), None)


@pytest.mark.slow
def test_the_command_that_confirms_a_push_repeats_the_walk_and_outlasts_the_push(pushed):
    words = shlex.split(diagnosed(pushed).suspects[0].confirm)
    options = dict(zip(words[5::2], words[6::2], strict=True))
    assert options["--command"] == "0.5,0,0"
    assert float(options["--duration"]) == pytest.approx(4.2, abs=0.2)


@pytest.mark.slow
@LONG
def test_a_run_that_hides_its_fault_is_no_pass(tmp_path):
    path = record(ROBOT, POLICY, tmp_path / "run.mcap", 2, faults=["push@1,y=60"])
    assert spinal.report(path, output=None, diagnose=False).verdicts[0].status == "pass"
    result = spinal.report(path, output=None, diagnose=True)
    assert (result.verdicts[0].status, result.suspects[0].kind) == ("warn", "push")
    assert result.suspects[0].summary in result.verdicts[0].details[0]


@pytest.mark.slow
@LONG
def test_a_tuned_run_is_not_set_beside_a_simulation_without_its_tuning(tmp_path):
    sim = spinal.Simulation(lockstep=True, faults=["push@1,y=300"])
    with spinal.connect(ROBOT, POLICY, sim, record=tmp_path / "run.mcap") as robot:
        robot.wait_for("idle")
        robot.tune(kp=1.1)
        RunSequence(robot, at_rest=True).reach(Phase.RUNNING, robot.wait, 0.1)
        robot.wait(2)
    found = spinal.report(tmp_path / "run.mcap", output=None).diagnosis
    assert named(found)[0] == ("push", [])
    assert "was tuned" in found.note


@pytest.mark.slow
@LONG
def test_a_stream_is_diagnosed_and_not_simulated_without_its_targets(tmp_path):
    robot = load_robot(FOLDER / "manipulator/robot.yaml")
    sim = spinal.Simulation(lockstep=True, wiring=wired_with(robot, HiddenFault("weak", ("shoulder",), 0.4)))
    stream = spinal.Stream(start=[0.4, 1.7, 1.6, 0.6, 0.4, 0.5, 0.02])
    with spinal.connect(robot, stream, sim, record=tmp_path / "run.mcap") as arm:
        RunSequence(arm).reach(Phase.RUNNING, arm.wait, 0.1)
        arm.wait(1)
    found = spinal.report(tmp_path / "run.mcap", output=None, diagnose=True).diagnosis
    assert named(found)[0] == ("weak", ["shoulder"])
    assert "stream" in found.note


def test_a_range_that_is_too_small_casts_doubt_on_the_drives_address(pushed, tmp_path):
    path = rewritten(pushed, tmp_path / "run.mcap", edit=lambda ticks: ticks["cause"].fill(Cause.DRIVE_RANGE))
    assert diagnosed(path).note == MAYBE_SWAPPED


def test_a_solver_that_fails_does_not_cost_the_page(pushed, tmp_path, monkeypatch):
    def give_up(*arguments, **options):
        raise RuntimeError("Maximum number of iterations reached.")

    monkeypatch.setattr("spinal.reports.diagnosis.fit.nnls", give_up)
    result = spinal.report(pushed, output=tmp_path / "page.html")
    assert "The search for the fault failed: Maximum" in Page(result.page.read_text()).text


def test_without_a_model_the_diagnosis_says_what_it_did_not_check(pushed, tmp_path):
    found = diagnosed(rewritten(pushed, tmp_path / "bare.mcap", model=None))
    assert found.suspects == []
    assert "--model" in found.note


def test_the_command_names_a_sign_that_kept_the_robot_from_arming(refused, tmp_path):
    arguments = ["report", str(refused), "-o", str(tmp_path / "page.html")]
    first = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["suspects"][0]
    assert (first["kind"], first["joints"]) == ("sign", [KNEE])
    assert shlex.split(first["confirm"]) == ["spinal", "calibrate", "wiring", str(ROBOT.path)]
    assert "suspect" not in CliRunner().invoke(app, [*arguments, "--no-diagnose"]).stdout.lower()


def test_a_swap_goes_through_each_joints_own_sign_zero_and_ratio():
    fitted = {THIGH: {"sign": -1, "zero_rad": 0.4}, KNEE: {"zero_rad": -1.0, "ratio": 2.0}}
    joints = {name: ROBOT.joints[name].model_copy(update=each) for name, each in fitted.items()}
    matrix, offset = joint_map(Hypothesis("swap", (THIGH, KNEE)), ROBOT.model_copy(update={"joints": joints}))
    # At 0.9 the thigh's motor reads -0.5, which the knee shows as -1.25. At -1.5 the knee's reads -1.
    assert np.array([1.4, -1.25]) @ matrix + offset == pytest.approx([0.9, -1.5])


@pytest.mark.parametrize("angles", [(10, -20, 100), (30, 90, 0), (30, -90, 0), (180, 0, 0)])
def test_the_advised_mounting_is_the_true_one(angles):
    true = Rotation.from_euler("xyz", angles, degrees=True)
    advised = true_mount_rpy_deg(Hypothesis("imu_mount").sized(true.as_rotvec()), ROBOT)
    assert Rotation.from_euler("xyz", advised, degrees=True).approx_equal(true, 1e-6)
