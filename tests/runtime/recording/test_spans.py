"""A span of a recording is the same rows as in the whole."""

from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader

import spinal
from spinal.runtime.recording.reader import Recording, read_chunks

STORED = Path(__file__).parents[2] / "stored"
FILES = ["format1/switch.mcap", "format2/switch.mcap", "format2/tuned.mcap", "format2/unitree.mcap"]


def start_ns(run):
    return int(run.ticks["time_ns"][run.ticks["phase"] == run.about["phases"].index("running")][0])


@pytest.mark.parametrize("name", FILES)
def test_a_span_holds_the_rows_and_events_of_those_seconds(name):
    whole, random = spinal.load_recording(STORED / name), np.random.default_rng(0)
    origin_ns = start_ns(whole)
    seconds = (whole.ticks["time_ns"] - origin_ns) / 1e9
    for from_s, to_s in np.sort(random.uniform(seconds[0], seconds[-1], (6, 2))) + np.array([0, 0.01]):
        part = spinal.load_recording(STORED / name, from_s, to_s)

        def within(rows, span=(from_s, to_s)):
            return [each for each in rows if span[0] <= (each["time_ns"] - origin_ns) / 1e9 <= span[1]]

        assert part.ticks.tobytes() == whole.ticks[(from_s <= seconds) & (seconds <= to_s)].tobytes()
        assert part.events == within(whole.events)
        for number, policy in whole.policies.items():
            steps = part.policies[number].steps if number in part.policies else []
            assert [each.tobytes() for each in steps] == [each.tobytes() for each in within(policy.steps)]
        assert (part.result, part.damage) == (whole.result, None)


def test_one_end_of_a_span_can_be_left_open():
    path = STORED / FILES[1]
    before, after = spinal.load_recording(path, to_s=0), spinal.load_recording(path, from_s=0)
    assert len(before.ticks) + len(after.ticks) == len(spinal.load_recording(path).ticks) + 1


def test_chunks_outside_a_span_are_not_read():
    whole = spinal.load_recording(STORED / FILES[1])
    last_ns = int(whole.ticks["time_ns"][-1])
    assert len([*read_chunks(Recording(whole.path), (last_ns, last_ns))]) == 1
    assert len([*read_chunks(Recording(whole.path))]) > 1


def test_a_span_of_a_later_policy_still_has_the_columns_of_the_first_ones_steps():
    whole = spinal.load_recording(STORED / FILES[1])
    part = spinal.load_recording(
        whole.path, from_s=(whole.ticks["time_ns"][-1] - start_ns(whole)) / 1e9 - 0.01
    )
    assert whole.about["policy"] not in part.ticks["policy"]
    assert (len(part.steps), part.steps.dtype) == (0, whole.steps.dtype)


def test_damage_that_begins_at_a_chunks_times_is_reported(tmp_path):
    whole, path = spinal.load_recording(STORED / FILES[1]), tmp_path / "damaged.mcap"
    content = bytearray(whole.path.read_bytes())
    with whole.path.open("rb") as file:
        last = make_reader(file).get_summary().chunk_indexes[-1]
    times_at = last.chunk_start_offset + 9
    content[times_at : times_at + 100] = bytes(100)
    path.write_bytes(content)
    assert spinal.load_recording(path, from_s=0).damage == spinal.load_recording(path).damage is not None
    with pytest.raises(spinal.Refused, match=r"has no tick between .* damaged"):
        spinal.load_recording(path, from_s=(whole.ticks["time_ns"][-1] - start_ns(whole)) / 1e9 - 0.001)


@pytest.mark.parametrize(
    ("span", "message"),
    [((900, 901), "has no tick between"), ((2, 1), "later end"), ((np.nan, 1), "later end")],
)
def test_a_span_without_ticks_is_refused(span, message):
    with pytest.raises(spinal.Refused, match=message):
        spinal.load_recording(STORED / FILES[1], *span)
