"""The path that hardware takes: real processes, sockets and keys, against `spinal sim`."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import spinal
from spinal.api.demo import DEMOS
from spinal.calibration.rig.facts import facts_of
from spinal.calibration.rig.progress import Attempt, Progress, progress_path, save_progress

QUADRUPED = DEMOS["quadruped"]
SPINAL = [sys.executable, "-m", "spinal"]
PATIENCE_S = 120
# Tests share their machine, and a stall of it must not stop the robot.
PATIENT = """
safety: {servo_silence_ms: 1000, supervisor_silence_ms: 2000, drive_silence_ms: 1000, imu_silence_ms: 1000,
  drive_timeout_ms: 2000, overrun_ms: 5000, policy_timeout_periods: 100, setup_timeout_ms: 5000}
"""


def start(stack, *arguments, **options):
    process = stack.enter_context(subprocess.Popen([*SPINAL, *map(str, arguments)], **options))
    stack.callback(process.terminate)
    return process


def converse(robot, stage, answers):
    """Each answer is typed once its cue is on the screen."""
    with ExitStack() as stack:
        screen, terminal = os.openpty()
        stack.callback(os.close, screen)
        stack.callback(os.close, terminal)
        streams = {"stdin": terminal, "stderr": terminal, "stdout": subprocess.PIPE}
        process = start(stack, "rig", robot, QUADRUPED.policy(), stage, "--json", **streams)
        seen, answers, end = "", list(answers), time.monotonic() + PATIENCE_S
        while answers and process.poll() is None:
            assert time.monotonic() < end, seen
            if select.select([screen], [], [], 0.1)[0]:
                seen += os.read(screen, 4096).decode(errors="replace")
            if answers[0][0] in seen:
                os.write(screen, answers.pop(0)[1].encode())
                seen = ""
        return json.loads(process.communicate(timeout=PATIENCE_S)[0]), process.returncode


def vouch_for(path, *stages):
    """`spinal sim` has no hands to turn its joints with."""
    facts = facts_of(spinal.load_robot(path), spinal.load_policy(QUADRUPED.policy()), {}, None)
    attempts = {stage: Attempt(number=0, time="", facts="now") for stage in stages}
    save_progress(
        progress_path(path, False), Progress(simulated=False, attempts=attempts, facts={"now": facts})
    )


@pytest.mark.slow
def test_a_person_at_a_terminal_climbs_with_keys_and_space_fails_the_stage(tmp_path):
    source = QUADRUPED.robot.read_text().replace("quadruped.xml", str(QUADRUPED.folder / "quadruped.xml"))
    (tmp_path / "robot.yaml").write_text(source.replace("servo_hz: 1000", "servo_hz: 500") + PATIENT)
    with ExitStack() as stack:
        options = ("--rope", 1, "--folder", tmp_path, "--json")
        served = start(stack, "sim", tmp_path / "robot.yaml", *options, stdout=subprocess.PIPE)
        assert served.stdout.readline()
        robot, yes = tmp_path / "simulated.yaml", ("[y/N]", "y\n")
        vouch_for(robot, "unpowered")
        keys = [(f"Step {number} of 5", "n") for number in range(1, 6)]
        ladder, status = converse(
            robot, "all", [("Press Enter", "\n"), yes, yes, *keys, yes, ("[y/N]", "\n")]
        )
        assert ladder["problems"] == ["suspended was not finished. It was not allowed to go on."]
        assert (ladder["ran"], ladder["simulated"], status) == (["shadow", "playback", "steps"], False, 1)
        assert len(spinal.load_recording(ladder["stages"][2]["attempt"]["recordings"][0]).ticks)
        ladder, status = converse(robot, "steps", [yes, ("Step 1 of 5", " ")])
        assert (ladder["failed"], status) == ("steps", 1)
        assert "e-stop" in ladder["problems"][0]
