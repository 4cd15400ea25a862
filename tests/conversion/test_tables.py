"""CSV and Parquet, held against the recording that they came from."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

import spinal
from spinal.conversion import tables
from spinal.reports.analysis import recording_blocks
from spinal.sim_harness.robots import FOLDER
from testkit.processes import BRISK
from testkit.processes import spinal as spinal_cli
from testkit.recordings import record
from testkit.turntable import swaying_policy, write_robot

STORED = sorted((Path(__file__).parents[1] / "stored").glob("*/*.mcap"))


def parquet(recording, folder, **options):
    spinal.convert(recording, folder / "run.parquet", **options)
    table = pyarrow.parquet.read_table(folder / "run.parquet")
    return {name: table[name].to_numpy() for name in table.column_names}


def csv_rows(path, **dialect):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))


def event_texts(columns):
    return [text for cell in columns["events"] if cell for text in cell.split(" | ")]


def test_each_joint_has_its_own_exact_values_and_none_before_its_drive_replied(walked, original, tmp_path):
    columns, ticks = parquet(walked, tmp_path), original.ticks
    running = columns["phase"] == "running"
    assert np.array_equal(columns["tick"], ticks["tick"])
    assert columns["time_s"][running][0] == 0
    for place, joint in enumerate(original.joints):
        for name, field in (("position_rad", "position"), ("target_position_rad", "target_position")):
            assert np.array_equal(columns[f"joints/{joint}/{name}"][running], ticks[field][running, place])
        assert np.isnan(columns[f"joints/{joint}/position_rad"][0])
        assert np.isnan(columns[f"joints/{joint}/target_position_rad"][columns["phase"] == "idle"]).all()
    assert np.array_equal(columns["imu/orientation/w"][running], ticks["orientation"][running, 0])
    assert columns["command/yaw_rate"][running][-1] == pytest.approx(0.3)


def test_a_row_holds_the_newest_action_and_truth(walked, original, tmp_path):
    columns, joint = parquet(walked, tmp_path), original.policy.spec.output_names()[3]
    rows = np.flatnonzero(columns["phase"] == "running")[100:]
    for name, source, values in (
        (f"action/{joint}", original.steps, original.steps["action"][:, 3]),
        ("truth/position_m/y", original.truth, original.truth["position"][:, 1]),
    ):
        newest = np.searchsorted(source["time_ns"], original.ticks["time_ns"][rows], "right") - 1
        assert np.array_equal(columns[name][rows], values[newest].astype(np.float32))


def test_an_action_table_has_its_scores_and_a_policy_without_a_command_has_no_such_column(tmp_path):
    arm = FOLDER / "arm"
    recording = record(arm / "robot.yaml", arm / "dqn.onnx", tmp_path / "arm.mcap", 0.2, command=None)
    columns, first = parquet(recording, tmp_path), spinal.load_recording(recording).steps[0]
    row = np.flatnonzero(columns["phase"] == "running")[50]
    assert [columns[f"action/choice_{each}"][row] for each in range(5)] == first["action"].tolist()
    assert not [name for name in columns if name.startswith("command/")]


def test_csv_has_the_same_numbers_as_parquet(walked, tmp_path):
    columns = parquet(walked, tmp_path, from_s=1, to_s=1.1)
    spinal.convert(walked, tmp_path / "RUN.CSV", from_s=1, to_s=1.1)
    names, *rows = csv_rows(tmp_path / "RUN.CSV")
    assert names == list(columns)
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        if columns[name].dtype != object:
            assert np.array_equal(np.array(cells, columns[name].dtype), columns[name]), name


@pytest.mark.parametrize("rate_hz", [0.3, 30])
def test_a_rate_keeps_one_tick_in_each_period_and_loses_no_event(walked, original, tmp_path, rate_hz):
    columns = parquet(walked, tmp_path, rate_hz=rate_hz)
    assert np.diff(columns["time_s"])[1:-1] == pytest.approx(1 / rate_hz, abs=0.0011)
    assert event_texts(columns) == [f"{each['kind']}: {each['text']}" for each in original.events]


def test_the_size_of_blocks_and_row_groups_changes_nothing(walked, tmp_path, monkeypatch):
    whole = parquet(walked, tmp_path, rate_hz=70)
    monkeypatch.setattr(recording_blocks, "BLOCK_TICKS", 1)
    monkeypatch.setattr(tables, "ROW_GROUP_BYTES", 50_000)
    np.testing.assert_equal(parquet(walked, tmp_path, rate_hz=70), whole)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_every_stored_recording_converts_whole(path, tmp_path):
    columns, original = parquet(path, tmp_path), spinal.load_recording(path)
    assert list(columns["policy"]) == [original.policies[each].name for each in original.ticks["policy"]]
    assert len(event_texts(columns)) == len(original.events)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_name_becomes_a_formula_in_a_spreadsheet(tmp_path, delimiter):
    policy = swaying_policy(tmp_path / '=1+1;@SUM(A1);"-2.onnx')
    recording = record(write_robot(tmp_path / "robot.yaml", safety=BRISK), policy, tmp_path / "run.mcap", 0.1)
    spinal.convert(recording, tmp_path / "run.csv", from_s=0)
    cells = [cell for row in csv_rows(tmp_path / "run.csv", delimiter=delimiter) for cell in row]
    assert any("SUM" in cell for cell in cells)
    assert [cell for cell in cells if re.match(r'[\s"]*(=|@|\+|-2\.onnx)', cell)] == []
    assert parquet(recording, tmp_path)["policy"][0] == policy.stem


def test_a_recording_that_is_cut_off_converts_and_says_so(walked, tmp_path):
    (cut := tmp_path / "cut.mcap").write_bytes(walked.read_bytes()[: walked.stat().st_size * 3 // 4])
    result = spinal.convert(cut, tmp_path / "cut.parquet")
    assert result.ticks > 1000
    assert "cut off" in result.notes[0]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("run.xlsx", {}, "end the name with .csv"),
        ("run.csv", {"rate_hz": 0}, "--rate"),
        ("run.csv", {"rate_hz": float("nan")}, "--rate"),
        ("run.csv", {"from_s": 2, "to_s": 1}, "a later end"),
        ("run.csv", {"from_s": 500}, r"lasts from -\d.* s to \d"),
        ("run.mcap", {"from_s": 500}, "no tick between"),
        ("run.csv", {"model": "robot.xml"}, "only a bag"),
        ("missing/run.csv", {}, "folder does not exist"),
        ("other.mcap", {}, "is a recording, which would be lost"),
        ("notes.csv", {}, "another kind of file"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(walked, tmp_path, name, options, words):
    shutil.copy(walked, tmp_path / "other.mcap")
    (tmp_path / "notes.csv").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(spinal.Refused, match=words):
        spinal.convert(walked, tmp_path / name, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_command_takes_a_span_and_a_rate(walked, tmp_path):
    done = spinal_cli(
        "convert", walked, "-o", tmp_path / "a.csv", "--from=-1", "--to", 1, "--rate", 10, "--json"
    )
    result = json.loads(done.stdout)
    assert (result["ticks"], result["from_s"], result["to_s"]) == (21, -1, 1)
