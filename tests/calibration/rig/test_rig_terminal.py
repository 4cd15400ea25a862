"""The path that hardware takes: real processes, sockets and keys, against `spinal sim`."""

import json
import os
import select
import subprocess
import time
from contextlib import ExitStack

import pytest

import spinal
from spinal.calibration.rig.fingerprint import facts_of
from spinal.calibration.rig.progress import Attempt, RigProgress, save_progress
from spinal.robot.precautions import rig_progress_path
from testkit.processes import SPINAL, START_S
from testkit.turntable import write_robot
from tests.calibration.miswired_turntable import PATIENT


def start(stack, *arguments, **options):
    process = stack.enter_context(subprocess.Popen([*SPINAL, *map(str, arguments)], **options))
    stack.callback(process.terminate)
    return process


def run_in_terminal(robot, policy, stage, answers, *options):
    """Run `spinal rig`, and type each answer once its prompt is on the screen."""
    with ExitStack() as stack:
        screen, terminal = os.openpty()
        stack.callback(os.close, screen)
        stack.callback(os.close, terminal)
        streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
        process = start(stack, "rig", robot, policy, stage, "--json", *options, **streams)
        seen, answers, end = "", list(answers), time.monotonic() + START_S
        while answers and process.poll() is None:
            assert time.monotonic() < end, seen
            if select.select([screen], [], [], 0.1)[0]:
                seen += os.read(screen, 4096).decode(errors="replace")
            if answers[0][0] in seen:
                os.write(screen, answers.pop(0)[1].encode())
                seen = ""
        return json.loads(process.communicate(timeout=START_S)[0]), process.returncode


def mark_as_passed(path, policy, *stages):
    """Write these stages as passed, so that a test can begin at a later one."""
    facts = facts_of(spinal.load_robot(path), spinal.load_policy(policy), {}, None)
    attempts = {stage: Attempt(number=0, time="", facts="now") for stage in stages}
    save_progress(
        rig_progress_path(path, False), RigProgress(simulated=False, attempts=attempts, facts={"now": facts})
    )


@pytest.mark.slow
@pytest.mark.live
@pytest.mark.long
def test_a_person_at_a_terminal_runs_stages_with_keys_and_space_fails_the_stage(tmp_path, swaying):
    write_robot(tmp_path / "robot.yaml", servo_hz=250, safety=PATIENT)
    with ExitStack() as stack:
        options = ("--rope", 1, "--folder", tmp_path, "--json")
        served = start(stack, "sim", tmp_path / "robot.yaml", *options, stdout=subprocess.PIPE)
        assert served.stdout.readline()
        robot, yes = tmp_path / "simulated.yaml", ("[y/N]", "y\n")
        mark_as_passed(robot, swaying, "unpowered")
        keys = [(f"Step {number} of 5", "n") for number in range(1, 6)]
        regret = ("[y/N]", "y\n ")  # the space comes before anything listens for it
        ladder, status = run_in_terminal(
            robot, swaying, "all", [("Press Enter", "\n"), yes, yes, *keys, yes, regret]
        )
        assert ladder["problems"] == ["suspended was not finished. It was not allowed to go on."]
        assert (ladder["ran"], ladder["simulated"], status) == (["shadow", "playback", "steps"], False, 1)
        assert len(spinal.load_recording(ladder["stages"][2]["attempt"]["recordings"][0]).ticks)
        ladder, status = run_in_terminal(robot, swaying, "steps", [yes, ("Step 1 of 5", " ")])
        assert (ladder["failed"], status) == ("steps", 1)
        assert "e-stop" in ladder["problems"][0]


@pytest.mark.slow
@pytest.mark.live
@pytest.mark.long
def test_a_person_at_a_terminal_tunes_with_keys_and_the_run_replays(tmp_path, swaying, recordings):
    write_robot(tmp_path / "robot.yaml", servo_hz=250, safety=PATIENT)
    with ExitStack() as stack:
        options = ("--rope", 1, "--folder", tmp_path, "--json")
        served = start(stack, "sim", tmp_path / "robot.yaml", *options, stdout=subprocess.PIPE)
        assert served.stdout.readline()
        robot = tmp_path / "simulated.yaml"
        mark_as_passed(robot, swaying, "unpowered", "shadow", "playback", "steps")
        keys = [("[y/N]", "y\n"), ("Keys:", "-"), ("0.95", "3"), ("[scale]", "+"), ("worst joint", "n")]
        options = ("--joints", "elbow", "--save", tmp_path / "new.onnx")
        ladder, status = run_in_terminal(robot, swaying, "tune", keys, *options)
    assert (ladder["problems"], status) == ([], 0)
    assert ladder["tuning"] == {"kp": {"elbow": 0.95}, "scale": {"elbow": 1.05}}
    assert spinal.load_policy(ladder["saved"]).spec.resolved_joints()[1].scale == 1.05
    assert spinal.replay(*recordings.glob("*.mcap")).identical
