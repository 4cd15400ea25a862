"""The cap on automatic recordings."""

import os

import pytest

import spinal
from spinal.runtime.recording.folder import Pruner
from spinal.runtime.recording.recorder import Extras, Recorder
from tests.processes import BRISK


@pytest.fixture
def record(bench, swaying):
    def make(seconds=0.3, fault=False, finish=True, **changes):
        link = bench(safety=BRISK, **changes).link
        recorder, wait = Recorder(link, spinal.load_policy(swaying), None, Extras()), link.wait
        link.wait = lambda seconds: (wait(seconds), recorder.flush_if_due())
        link.wait_for("idle"), link.arm(), link.wait_for("ready"), link.start()
        for _ in range(round(seconds * 10)):
            link.wait(0.1)
        link.estop() if fault else link.stop()
        link.wait_for("stopped" if fault else "idle")
        recorder.finish() if finish else recorder.flush()
        return recorder

    return make


def test_the_oldest_go_first_faults_last_and_nothing_that_a_user_named(record, recordings, recorded):
    cut_short, open_one = record(finish=False), record(finish=False)
    cut_short.close()
    oldest_first = [record(fault=True), cut_short, record(), record()]
    for age, each in enumerate([open_one, *oldest_first]):
        os.utime(each.path, (age, age))
    kept = {recordings / name for name in ("renamed.mcap", "asked-for.mcap", "other.mcap")}
    os.rename(record().path, recordings / "renamed.mcap")  # noqa: PTH104
    (recordings / "asked-for.mcap").write_bytes(recorded.read_bytes())
    (recordings / "other.mcap").write_text("not even MCAP")
    gone = []
    for _ in range(5):
        before = set(recordings.iterdir()) - kept
        Pruner(recordings, sum(path.stat().st_size for path in before) - 1).prune(keep=None)
        gone += map(str, before - set(recordings.iterdir()))
    assert gone == [oldest_first[index].path for index in (2, 3, 0, 1)]
    assert {str(path) for path in recordings.iterdir()} == {*map(str, kept), open_one.path}


@pytest.mark.slow
def test_a_long_run_comes_in_parts_that_open_alone_and_replay_together(record, recordings):
    last = record(seconds=6, recording={"max_gb": 0.001}).path
    parts = sorted(map(spinal.load_recording, recordings.iterdir()), key=lambda part: part.ticks["tick"][0])
    assert len(parts) > 2
    result = spinal.replay(last)
    assert result.identical and result.ticks == sum(len(part.ticks) for part in parts)
    parts[0].path.unlink()
    with pytest.raises(spinal.Refused, match="which is gone"):
        spinal.replay(last)
