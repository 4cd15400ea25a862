"""What the page says and plots, held against the recording."""

import re
import shutil

import numpy as np
import pytest

import spinal
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording.recorder import Recorder, RecordingExtras
from testkit.processes import BRISK
from testkit.recordings import HOSTILE, record, rewritten
from testkit.turntable import ROBOT, linear_policy, write_robot
from tests.reports.page_reader import read_report

pytestmark = pytest.mark.slow


def test_the_stop_and_its_cause_come_first_and_names_stay_text(stopped, tmp_path):
    verdict, page = read_report(tmp_path, stopped)
    assert (verdict.status, verdict.stop_cause) == ("fail", "drive_silent")
    assert "12.0" in verdict.headline
    assert verdict.details[0] == spinal.load_recording(stopped).result["stop_message"]
    assert page.text.index(verdict.details[0]) < page.text.index("Policy time")
    assert HOSTILE in page.text
    assert "img" not in page.tags


def test_a_base_that_kept_still_is_not_said_to_have_been_pushed(stopped):
    assert spinal.report(stopped, output=None).suspects == []


def test_plots_keep_the_peaks_and_every_tick_before_the_stop(stopped, tmp_path):
    _, page = read_report(tmp_path, stopped)
    recording = spinal.load_recording(stopped)
    ticks, column = recording.ticks, recording.joints.index("shoulder")
    stop = ticks["cause"].argmax()
    time_s, torque = page.lines("shoulder: torque")["measured"]
    assert len(torque) < 0.7 * len(ticks)
    assert (np.nanmin(torque), np.nanmax(torque)) == (
        ticks["torque"][:, column].min(),
        ticks["torque"][:, column].max(),
    )
    at = np.abs(time_s - recording.result["policy_time_s"]).argmin()
    assert (torque[at - 4999 : at + 1] == ticks["torque"][stop - 4999 : stop + 1, column]).all()
    assert page.limits("shoulder: torque") == [-30, 30]


def test_a_wheel_shows_its_speed_and_a_drive_shows_nothing_before_it_replies(normal, tmp_path):
    verdict, page = read_report(tmp_path, normal)
    assert verdict.stop_cause is None
    assert "2.5 s and ended normally" in verdict.headline
    assert "forward speed was off its command by 0.50 m/s" in page.text  # the turntable goes nowhere
    assert "wheel: position" not in page.titles
    time_s, target = page.lines("wheel: speed")["target"]
    assert target[(time_s > 1) & (time_s < 2)] == pytest.approx(5)
    assert np.isnan(page.lines("elbow: position")["measured"][1][0])
    assert "strongest at 1.0 Hz" in page.text


def test_two_runs_meet_at_the_policys_start_and_joints_by_name(normal, swaying, tmp_path):
    changes = {"safety": BRISK | {"ramp_s": 0.7}, "joints": None}
    robot = write_robot(tmp_path / "robot.yaml", **changes)
    robot.write_text(robot.read_text() + f"joints: {dict(reversed(ROBOT['joints'].items()))}")
    other = rewritten(record(robot, swaying, tmp_path / "a.mcap", 2.5), tmp_path / "b.mcap", hardware=True)
    _, page = read_report(tmp_path, other, normal)
    lines, at = page.lines("shoulder: position"), np.arange(0.5, 2.4, 0.01)
    ours, theirs = (np.interp(at, *lines[f"{label}: measured"]) for label in ("robot", "simulator"))
    assert np.ptp(ours) > 0.4
    assert ours == pytest.approx(theirs, abs=0.01)
    assert [each["label"] for each in page.playbacks] == ["robot", "simulator"]


def test_a_fixed_arm_shows_its_tip_and_no_gait(tmp_path):
    aim = [{"term": "tip_to_target", "target_m": [0.2, 0.1, 0.63]}]
    policy = linear_policy(tmp_path / "arm.onnx", aim, np.zeros((3, 4)), tip="tip")
    robot = write_robot(tmp_path / "robot.yaml", safety=BRISK, fixed_base=True, imu=None)
    verdict, page = read_report(tmp_path, record(robot, policy, tmp_path / "arm.mcap", 1, (0, 0, 0)))
    assert verdict.status == "pass"
    assert len(page.playbacks) == 1
    assert page.lines("x")["tip"][1][-1] == pytest.approx(0.3 * np.cos(0.2), abs=0.01)
    assert page.limits("x") == [0.2]
    assert not {"Gait", "Balance", "Velocity"} & set(page.text.split())


def test_a_run_that_stopped_before_arming_says_why(swaying, tmp_path):
    robot = write_robot(tmp_path / "robot.yaml", safety=BRISK)
    wiring = write_robot(tmp_path / "truth.yaml", joints={"elbow": {"id": 9}})
    verdict, page = read_report(tmp_path, record(robot, swaying, tmp_path / "run.mcap", wiring=wiring))
    assert verdict.stop_cause == "drive_missing"
    assert "before the policy started" in verdict.headline
    assert "does not answer" in page.text
    assert "nan" not in page.text.split()


def test_a_cut_off_file_shows_all_that_is_left_and_does_not_pass(stopped, tmp_path):
    content = stopped.read_bytes()
    (tmp_path / "cut.mcap").write_bytes(content[: len(content) * 3 // 4])
    verdict, page = read_report(tmp_path, tmp_path / "cut.mcap")
    assert verdict.status == "fail"
    assert "breaks off" in verdict.headline
    assert "cut off" in page.text
    ticks = spinal.load_recording(tmp_path / "cut.mcap").ticks
    assert (page.lines("wrist: torque")["measured"][1][-4999:] == ticks["torque"][-4999:, 0]).all()


def test_lost_ticks_are_named_and_not_taken_for_a_stall(stopped, tmp_path):
    verdict, page = read_report(
        tmp_path, rewritten(stopped, tmp_path / "gaps.mcap", chunks=slice(0, None, 2))
    )
    assert "ticks were not recorded" in verdict.details[-1]
    assert ", 0 missed" in page.text


def test_a_stall_before_the_stop_is_named_and_plotted(stopped, tmp_path):
    stop = spinal.load_recording(stopped).ticks["cause"].argmax()

    def stall(ticks):
        ticks["time_ns"] += 40_000_000 * (ticks["tick"] >= stop - 100)

    verdict, page = read_report(
        tmp_path, rewritten(stopped, tmp_path / "late.mcap", hardware=True, edit=stall)
    )
    assert "0.10 s earlier, the servo stalled for 41.0 ms." in verdict.details
    assert ", 40 missed" in page.text
    assert np.nanmax(page.lines("Between ticks")["servo"][1]) == 41


def test_a_drive_that_reports_no_temperature_is_not_shown_at_zero_degrees(normal, tmp_path):
    silent = rewritten(normal, tmp_path / "run.mcap", edit=lambda ticks: ticks["temperature_c"].fill(0))
    assert "°C" in read_report(tmp_path, normal)[1].text
    assert "°C" not in read_report(tmp_path, silent)[1].text


def test_a_hard_stop_that_cuts_a_gentle_one_short_is_told_too(swaying, tmp_path):
    robot = write_robot(tmp_path / "robot.yaml", safety=BRISK | {"stop_temperature_c": 80, "ramp_s": 3})
    path = record(robot, swaying, tmp_path / "run.mcap", 9, faults=["hot@0", "silent@3,joint=elbow"])
    verdict, _ = read_report(tmp_path, path)
    assert verdict.stop_cause == "overheat"
    message = spinal.load_recording(path).result["stop_message"]
    assert any(line.endswith(f"another stop (drive silent). {message}") for line in verdict.details)


def test_values_that_are_not_numbers_leave_the_rest_readable(normal, tmp_path):
    def spoil(ticks):
        for name in ("position", "torque", "orientation", "angular_velocity", "temperature_c", "command"):
            ticks[name][::20], ticks[name][1::40] = np.nan, np.inf

    _, page = read_report(tmp_path, rewritten(normal, tmp_path / "odd.mcap", hardware=True, edit=spoil))
    assert "strongest at 1.0 Hz" in page.text
    assert not {"nan", "inf"} & set(page.text.split())


def test_any_part_reports_the_whole_run_and_missing_parts_are_named(lockstep_robot, recordings, tmp_path):
    connection = lockstep_robot(safety=BRISK, recording={"max_gb": 0.001}).connection
    recorder = Recorder(connection._registry._deployment, None, RecordingExtras())
    connection.wait_for("idle")
    connection.arm()
    connection.wait_for("ready")
    connection.start()
    for step in range(70):
        connection.estop() if step == 60 else None
        connection.wait(0.1)
        recorder.flush_if_due()
    recorder.finish()
    parts = sorted(map(spinal.load_recording, recordings.iterdir()), key=lambda part: part.ticks["tick"][0])
    running = sum((part.ticks["phase"] == Phase.RUNNING).sum() for part in parts)
    verdict, _ = read_report(tmp_path, parts[1].path.rename(recordings / "kept.mcap"))
    assert len(parts) > 2
    assert verdict.headline == f"Stopped (e-stop) {running / 1000:.2f} s after the policy started"
    for part in (parts[0], *parts[2:]):
        part.path.unlink()
    verdict, page = read_report(tmp_path, recordings / "kept.mcap")
    assert verdict.status == "warn"
    assert "began in a part" in page.text
    assert "went on in a part" in page.text


def test_a_fall_is_told_in_the_order_that_it_happened(go2, tmp_path):
    verdict, page = read_report(tmp_path, go2)
    assert verdict.headline.startswith("The robot fell")
    assert "push (y=600)" in verdict.details[1]
    assert verdict.details[-1].endswith("to the left.")
    assert list(page.lines("Height above the lowest foot")) == ["FL_calf", "FR_calf", "RL_calf", "RR_calf"]


def test_after_a_fall_the_speeds_error_is_at_least_the_difference_of_its_columns(go2, tmp_path):
    for path in (go2, rewritten(go2, tmp_path / "robot.mcap", hardware=True)):
        rows = re.findall(r"\((?:m|rad)/s\)\s+(\S+)\s+(\S+)\s+(\S+)", read_report(tmp_path, path)[1].text)
        command, achieved, error = np.array(rows[:3], float).T
        assert (error >= np.abs(achieved - command) - 0.0015).all()


@pytest.mark.parametrize(("tilt_rad", "words"), [(0.06, "sank to the floor"), (2.0, "fell over")])
def test_a_robot_that_sank_after_a_stop_did_not_fall_over(stopped, tmp_path, tilt_rad, words):
    result = spinal.load_recording(stopped).result | {"fell": True, "max_tilt_rad": tilt_rad}
    verdict, _ = read_report(tmp_path, rewritten(stopped, tmp_path / "run.mcap", result=result))
    assert any(line.startswith(f"The robot {words}") for line in verdict.details)


def test_an_overlay_tells_files_of_one_name_apart_and_gives_each_its_own_stops(normal, stopped, tmp_path):
    for name, source in (("before", stopped), ("after", normal)):
        (tmp_path / name).mkdir()
        shutil.copy(source, tmp_path / name / "run.mcap")
    _, page = read_report(tmp_path, tmp_path / "after/run.mcap", tmp_path / "before/run.mcap")
    assert "after/run.mcap against before/run.mcap" in page.text
    assert page.marks("after: Drive temperatures") == []
    assert page.marks("before: Drive temperatures") == page.marks("elbow: torque") == ["before: stop"]


def test_a_live_recording_lies_over_its_simulation(normal, swaying, tmp_path):
    robot, live = write_robot(tmp_path / "robot.yaml", safety=BRISK), tmp_path / "live.mcap"
    spinal.run(
        robot, swaying, spinal.Simulation(clock="waiting"), command=(0.5, 0, 0), duration_s=1, record=live
    )
    _, page = read_report(tmp_path, live, normal)
    lines, at = page.lines("shoulder: position"), np.arange(0.1, 0.9, 0.01)
    ours, theirs = (np.interp(at, *lines[f"{label}: measured"]) for label in ("live", "normal"))
    assert np.ptp(ours) > 0.2
    assert ours == pytest.approx(theirs, abs=0.02)
    assert list(page.lines("Between ticks")) == ["live: servo"]


def test_without_truth_speed_is_estimated_from_the_legs_and_labelled(go2, tmp_path):
    _, page = read_report(tmp_path, rewritten(go2, tmp_path / "robot.mcap", hardware=True), go2)
    lines, at = page.lines("Forward"), np.arange(1.5, 3.5, 0.05)
    estimated, true = (np.interp(at, *lines[name]) for name in ("robot: estimated", "simulator: true"))
    assert true.mean() > 0.4
    assert estimated == pytest.approx(true, abs=0.03)
