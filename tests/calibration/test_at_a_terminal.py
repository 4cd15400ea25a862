"""The hardware's path, with `spinal sim` on the other end of the buses and a person at a pty."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from spinal import load_robot
from spinal.calibration.session.terminal_person import was_stop_typed
from testkit.processes import Process
from testkit.turntable import MODEL, write_robot
from tests.calibration.miswired_turntable import PATIENT

ENABLE = "FFFFFFFFFFFFFFFC"
GEARED = 'damping="0.1" frictionloss="0.1"'  # so that limp joints keep still
SHORT = {"rest_rad": -0.1, "range_rad": [-0.3, 0.3]}  # this test runs on the wall clock
REST = {"wrist": SHORT, "shoulder": {"rest_rad": 0.1}, "elbow": {"rest_rad": 1.0}}


@pytest.fixture
def terminal():
    keyboard, device = os.openpty()
    yield keyboard, device
    os.close(keyboard)
    os.close(device)


def test_a_space_between_two_motions_is_not_lost(terminal):
    keyboard, device = terminal
    assert not was_stop_typed(device)
    os.write(keyboard, b" ")
    assert os.read(keyboard, 1) == b" "  # its echo, so it has arrived
    assert was_stop_typed(device)


@pytest.mark.slow
@pytest.mark.live
@pytest.mark.long
def test_only_a_fresh_yes_moves_the_robot_and_space_stops_it(tmp_path, terminal):
    (keyboard, device), frames = terminal, tmp_path / "frames.log"
    geared = MODEL.read_text().replace('damping="0.02"', GEARED).replace("-1.5 1.5", "-0.3 0.3")
    (model := tmp_path / "geared.xml").write_text(geared)
    true = write_robot(tmp_path / "true.yaml", model=str(model), safety=PATIENT, servo_hz=250, joints=REST)
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())  # a socket's path has to be short
        sim = stack.enter_context(Process("sim", true, "--rope", 1, "--folder", folder, "--frames", frames))
        path = Path(sim.first_line()["robot"])
        path.write_text(text := path.read_text().replace("zero_rad: -0.2", "zero_rad: 0.4"))

        def start(*prompts, ahead=b""):
            options = "--stops", "--joint", "wrist", "--yes"
            run = stack.enter_context(Process("calibrate", "zero", path, *options, stdin=device))
            for prompt in (*prompts, "Hang the robot up"):
                run.expect(prompt).expect("Enter")
                os.write(keyboard, b"\n" + ahead)
            return run.expect("[y/N]", 30)

        run = start("Put the joints", "The pose is measured", ahead=b"y\n")
        time.sleep(1)
        assert "wrist moves" not in run.stderr_text
        assert ENABLE not in frames.read_text()
        os.write(keyboard, b"y\n")
        deadline = time.monotonic() + 30
        while ENABLE not in frames.read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(1)
        os.write(keyboard, b" ")
        assert "e-stop" in run.result()["problems"][0].lower()
        assert run.popen.returncode == 1
        assert path.read_text() == text

        run = start("hang freely")
        os.write(keyboard, b"y\n")
        assert run.result(90)["problems"] == []
        assert load_robot(path).joints["wrist"].zero_rad == pytest.approx(-0.2, abs=0.01)
