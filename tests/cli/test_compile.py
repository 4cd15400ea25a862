"""After `spinal compile`, no run waits for the compiler."""

import json
import os
from pathlib import Path

import pytest

import spinal
from spinal.common.compiler import store
from spinal.common.compiler.progress import NOTICE
from testkit import processes
from testkit.dashboard import serving
from testkit.turntable import write_robot

QUADRUPED = Path(spinal.__file__).parent / "sim_harness/robots/quadruped"
ROBOT, POLICY = QUADRUPED / "robot.yaml", QUADRUPED / "walk.onnx"


@pytest.mark.slow
@pytest.mark.long
def test_nothing_is_compiled_afterwards(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    first = processes.spinal("compile", ROBOT, POLICY, "--stream", "--json")
    folder = Path(json.loads(first.stdout)["folder"])
    kept = set(folder.iterdir())
    assert json.loads(first.stdout)["compiled"] == len(kept)
    assert first.stderr.count(NOTICE) == 1
    assert "\r" not in first.stderr

    run, recording = ("run", ROBOT, POLICY, "--sim", "--duration", 0.1), tmp_path / "run.mcap"
    for command in (
        (*run, "--lockstep"),
        (*run, "--clock", "waiting", "--record", recording),
        ("replay", recording),
        ("compile", ROBOT, POLICY, "--no-sim"),
    ):
        ran = processes.spinal(*command)
        assert ran.returncode == 0, ran.stderr
        assert set(folder.iterdir()) == kept, command
    with serving(tmp_path, ROBOT, POLICY, "--stream", "--clock", "waiting"):
        assert set(folder.iterdir()) == kept


def test_it_leaves_no_descriptor_and_needs_none_of_the_robots_devices(tmp_path, swaying):
    robot = write_robot(tmp_path / "robot.yaml")
    assert spinal.compile(robot, swaying).notes == []
    descriptors = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    again = spinal.compile(robot, swaying)
    assert (again.ok, again.compiled) == (True, 0)
    assert len(os.listdir("/proc/self/fd")) <= descriptors  # noqa: PTH208


def test_without_a_policy_it_compiles_for_a_stream(tmp_path):
    assert spinal.compile(write_robot(tmp_path / "robot.yaml"), simulator=False).ok


def test_a_policy_of_another_robot_is_refused(tmp_path):
    with pytest.raises(spinal.Refused, match="FL_hip"):
        spinal.compile(write_robot(tmp_path / "robot.yaml"), POLICY)


def test_code_that_could_not_be_kept_is_a_failure(tmp_path, swaying, monkeypatch):
    def compile_unsaved(_):
        store.write("code", b"")

    (tmp_path / "spinal").write_text("a file is in the way")
    robot = write_robot(tmp_path / "robot.yaml")
    spinal.compile(robot, swaying, simulator=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("spinal.runtime.processes.ahead_of_time.compile_all", compile_unsaved)
    result = spinal.compile(robot, swaying, simulator=False)
    assert not result.ok
    assert "XDG_CACHE_HOME" in result.notes[0]
