"""Real signals to real processes, judged from the frames that the simulator saw.

A reaction must come before the drives' own timeout would. How much sooner is for the benchmark to say.
"""

import os
import pty
import signal
import subprocess
import sys
import termios
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from spinal import load_robot
from testkit.bus_client import TIMED_OUT
from testkit.processes import Process
from testkit.turntable import JOINTS
from tests.support.live_robot import AT_REST, LiveRobot

pytestmark = [pytest.mark.live, pytest.mark.slow]


@pytest.fixture
def live_robot(tmp_path, swaying):
    with ExitStack() as stack:
        yield LiveRobot(tmp_path, swaying, stack)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize(
    ("name", "cause"), [("spinal-servo", "servo_lost"), ("spinal-policy", "policy_timeout")]
)
def test_a_lost_process_damps_the_robot(live_robot, name, cause, number):
    run = live_robot.simulate().expect("running")
    children = ("servo", "policy", "record", "sim", "input")
    assert set(run.processes) == {"spinal", *(f"spinal-{child}" for child in children)}
    since = run.send(number, name)
    assert run.result()["stop_cause"] == cause
    assert run.popen.returncode == 1
    live_robot.assert_stopped(since)
    assert run.leftovers() == []


def test_the_supervisor_damps_with_servo_and_policy_both_gone(live_robot):
    run = live_robot.simulate().expect("running")
    since = run.send(signal.SIGKILL, "spinal-policy", "spinal-servo")
    assert run.result()["stop_cause"] == "servo_lost"
    live_robot.assert_stopped(since)


@pytest.mark.parametrize("names", [["spinal"], ["spinal", "spinal-policy"]])
def test_the_servo_damps_and_leaves_when_the_supervisor_is_killed(live_robot, names):
    shared_memory = set(Path("/dev/shm").iterdir())
    run = live_robot.simulate().expect("running")
    since = run.send(signal.SIGKILL, *names)
    assert run.leftovers() == []
    live_robot.assert_stopped(since)
    assert set(Path("/dev/shm").iterdir()) <= shared_memory


def test_a_frozen_supervisor_damps_and_nothing_moves_when_it_thaws(live_robot):
    run = live_robot.simulate().expect("running")
    since = run.send(signal.SIGSTOP, "spinal")
    time.sleep(0.6)
    run.send(signal.SIGCONT, "spinal")
    assert run.result()["stop_cause"] == "supervisor_lost"
    live_robot.assert_stopped(since)


def test_the_drives_stop_themselves_when_everything_is_killed_and_a_restart_moves_nothing(live_robot):
    run = live_robot.serve().walk()
    since = run.send(signal.SIGSTOP, *run.processes)
    run.send(signal.SIGKILL, *run.processes)
    for entry in load_robot(live_robot.robot).joints.values():
        live_robot.host(entry.bus).await_status(entry.id, TIMED_OUT)
    live_robot.drive().expect("press a")
    assert all(live_robot.bus_log().kinds(name, since + 0.1) == ["disable"] for name in JOINTS)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_whole_group_stops_under_control(live_robot, number):
    run = live_robot.simulate().expect("running")
    since = time.time()
    os.killpg(run.popen.pid, number)
    assert run.result()["stop_cause"] is None
    live_robot.assert_stopped(since, AT_REST)
    assert run.leftovers() == []


def test_a_second_ctrl_c_is_an_estop(live_robot):
    run = live_robot.simulate().expect("running")
    os.killpg(run.popen.pid, signal.SIGINT)
    since = time.time()
    run.expect("stopping")
    for _ in range(5):
        os.killpg(run.popen.pid, signal.SIGINT)
        time.sleep(0.01)
    assert run.result()["stop_cause"] == "estop"
    live_robot.assert_stopped(since)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_calling_program_stops_under_control(live_robot, number):
    program = f"""
import os, signal, spinal, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # `nohup` would leave it ignored, which Spinal respects
sim = spinal.Simulation(clock="wall", frames={str(live_robot.frames)!r})
with spinal.connect({str(live_robot.robot)!r}, {str(live_robot.policy)!r}, sim) as robot:
    robot.wait_for("idle"), robot.arm(), robot.wait_for("ready"), robot.start(), robot.wait_for("running")
    print(time.time())
    os.kill(os.getpid(), {signal.SIGTSTP:d}), os.kill(os.getpid(), {number:d}), time.sleep(60)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=240)
    assert ended.returncode == 128 + number
    live_robot.assert_stopped(float(ended.stdout), AT_REST)


def test_an_exception_in_the_calling_program_damps(live_robot):
    program = f"""
import spinal, time
with spinal.connect({str(live_robot.robot)!r}, {str(live_robot.policy)!r}, spinal.Simulation(clock="wall", frames={str(live_robot.frames)!r})) as robot:
    robot.wait_for("idle"), robot.arm(), robot.wait_for("ready"), robot.start(), robot.wait_for("running")
    print(time.time())
    1 / 0
"""  # noqa: E501
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ZeroDivisionError" in ended.stderr
    live_robot.assert_stopped(float(ended.stdout))


def test_the_estop_key_works_while_the_terminal_is_blocked(live_robot):
    keyboard, terminal = pty.openpty()
    run = live_robot.simulate(stdin=terminal, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    seen = b""
    while b"RUNNING" not in seen:
        seen += os.read(keyboard, 4096)
    termios.tcflow(terminal, termios.TCOOFF)
    time.sleep(0.6)
    since = time.time()
    os.write(keyboard, b" ")
    assert run.first_line()["stop_cause"] == "estop"
    assert run.popen.wait(10) == 1
    assert live_robot.bus_log().after("elbow", since - 0.1)[0].kind == "stiff"
    live_robot.assert_stopped(since)
    assert termios.tcgetattr(terminal)[3] & termios.ECHO
    os.close(keyboard)
    os.close(terminal)


def test_hardware_waits_for_the_operator_and_stops_when_the_keyboard_is_lost(live_robot):
    run = live_robot.serve().drive().expect("press a")
    run.type("g")
    time.sleep(0.3)
    assert not live_robot.bus_log().ever("enable")
    run.type("a")
    run.expect("press g").type("g")
    run.expect("running").type("\x1b[A" * 3)
    time.sleep(0.2)
    assert live_robot.bus_log().commands["wheel"][-1].velocity == pytest.approx(3, abs=0.05)
    since = time.time()
    run.popen.stdin.close()
    assert run.result()["stop_cause"] is None
    live_robot.assert_stopped(since, AT_REST)


def test_a_read_only_run_ignores_the_arm_key(live_robot):
    robot = live_robot.serve().endpoints["robot"]
    with Process("run", robot, live_robot.policy, "--read-only") as run:
        run.expect("idle: reading only").type("a")
        time.sleep(0.3)
        run.type("x")
        assert run.result()["stop_cause"] is None
    assert not live_robot.bus_log().ever("enable", "stiff")


def test_a_second_spinal_is_refused_and_the_first_carries_on(live_robot):
    first = live_robot.serve().walk()
    second = live_robot.drive()
    assert "another Spinal" in second.result()["problems"][0]
    assert second.popen.returncode == 2
    assert first.popen.poll() is None
    assert live_robot.bus_log().commands["elbow"][-1].kind == "stiff"


def test_polls_and_stray_frames_do_no_harm_but_a_second_commander_damps(live_robot):
    run, host = live_robot.serve().walk(), live_robot.host("left")
    for _ in range(50):
        host.post(0x7FF, bytes([2, 0, 0x33, 21, 0, 0, 0, 0]))
        host.post(0x7FF, bytes([3, 0, 0xCC, 0, 0, 0, 0, 0]))
        host.post(0x12, b"\x02\xff\xff")
        time.sleep(0.005)
    assert live_robot.bus_log().commands["elbow"][-1].kind == "stiff"
    since = time.time()
    host.post(2, bytes.fromhex("7fff7ff0000007ff"))
    assert run.result()["stop_cause"] == "second_commander"
    live_robot.assert_stopped(since)


def test_nothing_is_sent_while_another_program_commands_the_bus(live_robot):
    host, run = live_robot.serve().host("left"), live_robot.drive()
    while run.popen.poll() is None:
        host.post(2, bytes.fromhex("7fff7ff0000007ff"))
        time.sleep(0.01)
    assert run.result()["stop_cause"] == "second_commander"
    assert not live_robot.bus_log().ever("enable", "disable")


def test_a_stalled_servo_skips_ticks_and_never_bursts(live_robot):
    run = live_robot.simulate("--duration", 1).expect("running")
    since = run.send(signal.SIGSTOP, "spinal-servo")
    time.sleep(0.02)
    thawed = run.send(signal.SIGCONT, "spinal-servo")
    result = run.result()
    assert result["stop_cause"] is None
    assert result["missed_ticks"] >= 15
    assert sum(each.time < thawed + 0.02 for each in live_robot.bus_log().after("elbow", since + 0.002)) <= 23


def test_an_overrun_that_lasts_damps(live_robot):
    run = live_robot.simulate().expect("running")
    for _ in range(10):
        run.send(signal.SIGSTOP, "spinal-servo")
        time.sleep(0.04)
        since = run.send(signal.SIGCONT, "spinal-servo")
        time.sleep(0.005)
    assert run.result()["stop_cause"] == "overrun"
    assert live_robot.bus_log().kinds("elbow", since)[-1] == "disable"


def test_a_lost_simulator_is_a_lost_bus(live_robot):
    run = live_robot.simulate().expect("running")
    run.send(signal.SIGKILL, "spinal-sim")
    assert run.result()["stop_cause"] == "bus_lost"
    assert run.leftovers() == []


def test_without_privileges_it_runs_and_says_what_is_missing(live_robot):
    def give_up_realtime():
        import ctypes
        import resource

        resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0))
        drop_capability, sys_nice = 24, 23
        ctypes.CDLL(None).prctl(drop_capability, sys_nice, 0, 0, 0)

    run = live_robot.simulate("--duration", 0.3, preexec_fn=give_up_realtime).expect(
        "No real-time privileges"
    )
    assert run.result()["stop_cause"] is None
