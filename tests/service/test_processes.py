"""The service as real processes, with a `spinal sim` that outlives it."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import spinal
from spinal.common.files import read_yaml, yaml_text
from testkit.processes import Process
from testkit.turntable import swaying_policy
from tests.support.live_robot import AT_REST, LiveRobot

pytestmark = [pytest.mark.live, pytest.mark.slow]


@pytest.fixture
def live_robot(tmp_path, swaying):
    with ExitStack() as stack:
        yield LiveRobot(tmp_path, swaying, stack)


def serve(live_robot, robot, *options, **popen):
    service = live_robot.stack.enter_context(
        Process("serve", robot, live_robot.policy, "--port", 0, *options, **popen)
    )
    assert service.first_line()["ok"]
    return service, live_robot.stack.enter_context(spinal.Client())


def until(client, condition, timeout_s=30):
    deadline, status = time.monotonic() + timeout_s, None
    while time.monotonic() < deadline:
        with suppress(spinal.Unreachable):
            if condition(status := client.status()):
                return status
        time.sleep(0.05)
    pytest.fail(str(status))


def fill_stderr(service):
    """Fill the pipe of its log, which then blocks like a terminal after Ctrl-S."""
    pipe = os.open(f"/proc/{service.popen.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while os.write(pipe, b" " * 4096):
            pass
    os.close(pipe)


def walk(service, client):
    assert client.wait_for("idle", timeout_s=240)
    with client.commanding():
        client.arm()
        assert client.wait_for("ready")
        client.start()
        assert client.wait_for("running")
    return service.find_processes()


def test_a_killed_service_leaves_the_robot_damped_and_restarts_idle_with_its_recording(live_robot, tmp_path):
    robot = live_robot.serve().endpoints["robot"]
    service, client = serve(live_robot, robot)
    walk(service, client)
    name = until(client, lambda status: status.recording).recording
    since = service.send(signal.SIGKILL, "spinal")
    assert service.leftovers() == []
    live_robot.assert_stopped(since)
    service, client = serve(live_robot, robot)
    assert client.wait_for("idle")
    time.sleep(0.8)
    assert client.status().state == "idle"
    assert not [each for each in live_robot.bus_log().after("elbow", since) if each.kind == "enable"]
    recording = spinal.load_recording(client.fetch(name, tmp_path))
    assert recording.about["phases"].index("running") in recording.ticks["phase"]

    since = walk(service, client).send(signal.SIGTERM, *service.processes)  # as systemd does
    assert service.popen.wait(30) == 0
    assert service.leftovers() == []
    live_robot.assert_stopped(since, AT_REST)
    said = service.stderr_text + service.popen.stderr.read().decode()
    token = (Path(os.environ["XDG_STATE_HOME"]) / "spinal/service/token").read_text().strip()
    assert token not in said
    assert "Traceback" not in said
    assert token.encode() not in (tmp_path / name).read_bytes()


def test_an_estop_outlives_a_kill_and_a_normal_end_until_a_reset(live_robot):
    robot = live_robot.serve().endpoints["robot"]
    service, client = serve(live_robot, robot)
    family = walk(service, client)
    client.estop()
    since = family.send(signal.SIGKILL, *service.processes)
    for _ in range(2):
        assert service.leftovers() == []
        service, client = serve(live_robot, robot)
        status = until(client, lambda now: now.loop and now.loop.ticks > 300, 240)
        assert (status.state, status.stop_cause) == ("stopped", "estop")
        with client.commanding(), pytest.raises(spinal.Denied, match="needs a reset"):
            client.arm()
        service.find_processes().send(signal.SIGTERM, "spinal")
        assert service.popen.wait(30) == 0
    service, client = serve(live_robot, robot)
    until(client, lambda now: now.state == "stopped" and now.loop and now.loop.ticks > 300, 240)
    client.reset()
    assert client.wait_for("idle")
    assert not [each for each in live_robot.bus_log().after("elbow", since) if each.kind == "enable"]


def test_it_recovers_from_each_lost_process_with_its_policies_and_a_full_log_and_never_arms(
    live_robot, tmp_path
):
    service, client = serve(live_robot, live_robot.serve().endpoints["robot"])
    assert client.wait_for("idle", timeout_s=240)
    fill_stderr(service)
    with client.commanding():
        client.switch(client.load(swaying_policy(tmp_path / "other.onnx")))
    for name, number, cause in [
        ("spinal-servo", signal.SIGKILL, "servo_lost"),
        ("spinal-policy", signal.SIGKILL, "policy_timeout"),
        ("spinal-api", signal.SIGKILL, "api_lost"),
        ("spinal-api", signal.SIGSTOP, "api_lost"),
    ]:
        since = time.time()
        for process in walk(service, client).processes["spinal"].children(recursive=True):
            if process.name() == name:
                process.send_signal(number)
        status = until(client, lambda now: now.state == "idle")
        assert (status.last_stop.cause, status.policies, status.policy) == (
            cause,
            ["swaying", "other"],
            "other",
        )
        assert live_robot.bus_log().kinds("elbow", since)[-3:] == AT_REST
    client.estop()
    recording = until(client, lambda now: now.state == "stopped").recording
    service.find_processes().send(signal.SIGKILL, "spinal-policy")
    status = until(client, lambda now: now.recording not in (None, recording) and now.loop.ticks > 300)
    assert (status.state, status.stop_cause) == ("stopped", "estop")
    service.find_processes().send(signal.SIGKILL, "spinal-gate")
    assert service.popen.wait(30) == 1
    assert service.leftovers() == []


def test_it_waits_for_a_late_bus_and_for_one_that_was_unplugged(live_robot, tmp_path):
    def plug_in():
        robot = live_robot.stack.enter_context(Process("sim", live_robot.robot, "--folder", tmp_path / "sim"))
        (tmp_path / "imu").unlink(missing_ok=True)
        (tmp_path / "imu").symlink_to(read_yaml(Path(robot.first_line()["robot"]))["imu"]["port"])
        return robot

    content = read_yaml(live_robot.robot)
    content["imu"]["port"] = str(tmp_path / "imu")
    for number, bus in enumerate(spinal.load_robot(live_robot.robot).joints_by_bus()):
        content["buses"][bus] = {"interface": "unix", "channel": str(tmp_path / f"sim/bus{number}.sock")}
    (tmp_path / "late.yaml").write_text(yaml_text(content))
    service, client = serve(live_robot, tmp_path / "late.yaml")
    assert "bus0.sock" in until(client, lambda now: now.state == "waiting", 240).waiting_for
    with client.commanding(), pytest.raises(spinal.Denied, match="waits for"):
        client.arm()
    robot = plug_in()
    walk(service, client)
    robot.popen.terminate()
    robot.popen.wait(30)
    assert until(client, lambda now: "bus0.sock" in (now.waiting_for or "")).last_stop.cause == "bus_lost"
    plug_in()
    assert client.wait_for("idle")


def test_it_spares_a_users_files_tells_systemd_of_each_beat_and_runs_the_documented_program(live_robot):
    systemd = live_robot.stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind("")
    systemd.settimeout(240)
    address = "@" + systemd.getsockname()[1:].decode()
    (folder := Path(os.environ["XDG_STATE_HOME"]) / "spinal/service").mkdir(0o700, parents=True)
    (folder / "uploads").mkdir()
    for path in (own := [folder / "uploads/notes.txt", folder / "url"]):
        path.write_text("mine")
    service, client = serve(
        live_robot, live_robot.robot, "--sim", "--clock", "wall", env=os.environ | {"NOTIFY_SOCKET": address}
    )
    assert [path.read_text() for path in own] == ["mine"] * 2
    notices = ""
    while "STATUS=idle\nWATCHDOG=1" not in notices or "READY=1" not in notices:
        notices += systemd.recv(4096).decode()
    # systemd and a terminal signal every process, and the API has to outlast the robot's stop.
    web_process = service.find_processes().processes["spinal-api"]
    assert os.getsid(web_process.pid) == web_process.ppid()  # or its niceness would count for little
    service.send(signal.SIGTERM, "spinal-api")
    service.send(signal.SIGINT, "spinal-api")
    page = (Path(__file__).parents[2] / "docs/guides/service.md").read_text()
    program = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.startswith("(0.5, 0.0, 0.0)"), done.stderr
    assert client.status().state == "idle"
    assert service.find_processes().processes["spinal-api"] == web_process
