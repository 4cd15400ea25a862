"""Damage loses only what it touches, and nothing that is read is wrong."""

import random
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from mcap.writer import MCAP0_MAGIC

import spinal
from spinal.runtime.recording import mcap_records
from spinal.runtime.recording.mcap_records import ENDING, read_items, read_items_in_parallel
from spinal.runtime.recording.reader import Recording, read_chunks
from testkit.processes import BRISK
from testkit.recordings import record
from testkit.turntable import write_robot
from tests.runtime.recording.copies import chunk_spans, flipped, replay_command

FORMAT1 = Path(__file__).parents[2] / "stored/format1/switch.mcap"
HARMS = {
    "flip": lambda part, chance: bytes([part[0] ^ 1 << chance.randrange(8)]) + part[1:],
    "zeros": lambda part, chance: bytes(len(part)),
    "noise": lambda part, chance: chance.randbytes(len(part)),
    "removal": lambda part, chance: b"",
    "insertion": lambda part, chance: chance.randbytes(300) + part,
}


def assert_loses_only_what_it_touches(source, content, harm, places, chance, path):
    true, spans = spinal.load_recording(source), chunk_spans(source)
    chunks = [chunk.batch.ticks for chunk in read_chunks(Recording(source))]
    for start in places:
        end = start + (1 if harm in ("flip", "insertion") else chance.choice([1, 9, 512]))
        path.write_bytes(content[:start] + HARMS[harm](content[start:end], chance) + content[end:])
        left = spinal.load_recording(path)
        untouched = [
            ticks for ticks, span in zip(chunks, spans, strict=True) if span[1] <= start or end <= span[0]
        ]
        assert np.isin(np.concatenate(untouched)["tick"], left.ticks["tick"]).all(), (start, end)
        assert left.ticks.tobytes() == true.ticks[left.ticks["tick"]].tobytes()
        assert left.about == true.about
        assert left.result in (true.result, None)
        assert left.attachments.items() <= true.attachments.items()
        assert all(event in true.events for event in left.events)
        assert left.damage or (len(left.ticks), left.attachments) == (len(true.ticks), true.attachments)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("killed", [False, True])
def test_damage_anywhere_loses_only_the_chunks_that_it_touches(recorded, tmp_path, harm, killed):
    content, spans, chance = recorded.read_bytes(), chunk_spans(recorded), random.Random(f"{harm}{killed}")
    if killed:  # without a result or an index
        content = content[: spans[-1][1]] + ENDING
    places = [chance.randrange(len(content)) for _ in range(4)]
    places += [chance.randrange(50), chance.randrange(2000), chance.randrange(spans[0][0])]
    places += [edge + chance.randrange(9) for edge in (spans[0][0], *chance.choice(spans[:-1]))]
    assert_loses_only_what_it_touches(recorded, content, harm, places, chance, tmp_path / "hurt.mcap")


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("stretch", [1, 7])
def test_threads_read_the_same_records_and_damage_as_one_pass(recorded, tmp_path, monkeypatch, harm, stretch):
    monkeypatch.setattr(mcap_records, "STRETCH_RECORDS", stretch)
    content, spans, chance = recorded.read_bytes(), chunk_spans(recorded), random.Random(harm)
    threads, path = threading.active_count(), tmp_path / "hurt.mcap"
    for start in (0, 9, spans[1][0], spans[2][0] + 2, spans[2][1], spans[-1][1] - 99, len(content) - 9):
        path.write_bytes(content[:start] + HARMS[harm](content[start:][:9], chance) + content[start + 9 :])
        with path.open("rb") as file:
            for size, ended in ((path.stat().st_size, True), (spans[3][1], False), (spans[3][1] - 1, True)):
                assert [*read_items_in_parallel(file, size, ended)] == [*read_items(file, size, ended)]
    assert threading.active_count() <= threads


def test_each_chunk_of_format_1_loses_only_itself(tmp_path):
    places = [place for start, end in chunk_spans(FORMAT1) for place in (start, start + 2, end - 99)]
    assert_loses_only_what_it_touches(
        FORMAT1, FORMAT1.read_bytes(), "flip", places, random.Random(1), tmp_path / "hurt.mcap"
    )


def test_a_file_cut_anywhere_gives_all_its_whole_chunks_or_a_refusal(recorded, tmp_path):
    content, spans, chance = recorded.read_bytes(), chunk_spans(recorded), random.Random(5)
    chunks, path = [chunk.batch.ticks for chunk in read_chunks(Recording(recorded))], tmp_path / "cut.mcap"
    for size in [0, 5, 300, *spans[0], *(chance.randrange(spans[-1][1]) for _ in range(10))]:
        path.write_bytes(content[:size])
        if kept := [ticks for ticks, (_, end) in zip(chunks, spans, strict=True) if end <= size]:
            left = spinal.load_recording(path)
            assert left.ticks.tobytes() == np.concatenate(kept).tobytes()
            assert "cut off" in left.damage
        else:
            with pytest.raises(spinal.Refused, match=r"cut\.mcap.*cut off"):
                spinal.load_recording(path)


def test_the_report_of_a_damaged_file_still_has_the_stop_and_its_cause(recorded, tmp_path):
    path = flipped(recorded, tmp_path / "hurt.mcap", *(start + 500 for start, _ in chunk_spans(recorded)[:2]))
    verdict = spinal.report(path, output=tmp_path / "report.html").verdicts[0]
    assert verdict.stop_cause == "drive_silent"
    assert "elbow" in verdict.details[0]
    assert any("is damaged at byte" in line for line in verdict.details)


@pytest.mark.slow
def test_a_stop_whose_event_is_lost_does_not_get_the_message_of_the_next(swaying, tmp_path):
    robot = write_robot(tmp_path / "robot.yaml", safety=BRISK | {"stop_temperature_c": 80, "ramp_s": 3})
    path = record(robot, swaying, tmp_path / "run.mcap", 9, faults=["hot@0", "silent@3,joint=elbow"])
    stopped = [chunk.batch.ticks["cause"].any() for chunk in read_chunks(Recording(path))]
    hurt = flipped(path, tmp_path / "hurt.mcap", chunk_spans(path)[stopped.index(True)][0] + 99)
    verdict = spinal.report(hurt, output=tmp_path / "report.html").verdicts[0]
    message = spinal.load_recording(path).result["stop_message"]
    assert verdict.stop_cause == "overheat"
    assert message not in verdict.details
    assert any(line.endswith(f"(drive silent). {message}") for line in verdict.details)


def test_a_damaged_policy_is_named_and_the_ticks_still_open(recorded, swaying, tmp_path):
    path = flipped(recorded, tmp_path / "hurt.mcap", recorded.read_bytes().index(swaying.read_bytes()) + 99)
    assert len(spinal.load_recording(path).ticks) == len(spinal.load_recording(recorded).ticks)
    with pytest.raises(spinal.Refused, match=r"policy\.onnx: is damaged"):
        spinal.replay(path)


def test_a_replay_says_what_it_could_not_compare_before_its_verdict(recorded, tmp_path):
    content, spans = recorded.read_bytes(), chunk_spans(recorded)
    assert replay_command(recorded).stdout.startswith("Identical")
    parts = [content[: spans[2][1]] + ENDING, content[: spans[2][1]], content[: spans[-1][0] + 70]]
    parts += [flipped(recorded, tmp_path / "hurt.mcap", spans[each][0] + 70).read_bytes() for each in (0, -1)]
    for part in parts:
        (tmp_path / "part.mcap").write_bytes(part)
        result = replay_command(tmp_path / "part.mcap")
        assert result.stdout.startswith("Note: ")
        assert result.exit_code in (0, 1)
        assert ("only a part of the run" in result.stdout) == ("Identical" in result.stdout)


def test_a_file_full_of_false_beginnings_is_refused_quickly(tmp_path):
    beginning = b"\x06" + (2_000_000).to_bytes(8, "little") + bytes(28) + b"\x04\0\0\0zstd"
    (tmp_path / "false.mcap").write_bytes(MCAP0_MAGIC + beginning * 100_000)
    began_s = time.process_time()
    with pytest.raises(spinal.Refused, match="is not a recording"):
        spinal.load_recording(tmp_path / "false.mcap")
    assert time.process_time() - began_s < 1
