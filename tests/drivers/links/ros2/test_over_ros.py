"""Real processes on real rclpy, against the stand-in for `ros2_control`."""

import os
import signal
import time
from contextlib import ExitStack

import pytest

import spinal
from spinal.common.errors import Refused
from spinal.common.files import yaml_text
from spinal.runtime.setup.devices import open_devices
from testkit.processes import BRISK, PATIENT, Process
from testkit.processes import spinal as run_spinal
from testkit.ros2_control.stand_in import controller_manager
from testkit.turntable import linear_policy

pytestmark = [pytest.mark.slow, pytest.mark.long, pytest.mark.live, pytest.mark.usefixtures("ros_domain")]
START_RAD = {"shoulder": 0.3, "elbow": 0.9}
GAPS = [
    "no_enabled_bit",
    "no_fault_report",
    "position_only",
    "stays_powered",
    "keeps_last_effort",
    "damps_on_host",
]
LIMITS = {"range_rad": [-2, 2], "max_speed_rad_s": 10, "max_torque_nm": 10, "inertia_kg_m2": 0.5}


def write_robot(folder, model, clock=True, joints=START_RAD, channel="arm", **changes):
    content = {"format": 1, "fixed_base": True, "servo_hz": 100, "acknowledge": GAPS}
    content["safety"] = BRISK | PATIENT | {"bus_silence_ms": 300, "ramp_s": 0.5}
    content["buses"] = {"arm": {"channel": channel, "options": {"clock": "/clock"} if clock else {}}}
    content["joints"] = {
        name: {"bus": "arm", "drive": f"ros2/{model}", "id": slot, "stand_kp": 20, "stand_kd": 4, **LIMITS}
        for slot, name in enumerate(joints)
    }
    (folder / "robot.yaml").write_text(yaml_text(content | changes))
    return folder / "robot.yaml"


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    joints = [{"name": name, "default_rad": rad, "kp": 20, "kd": 4} for name, rad in START_RAD.items()]
    clock = {"term": "gait_clock", "period_s": 2.0, "phases": [0.0], "order": "sin_cos"}
    path = tmp_path_factory.mktemp("policy") / "sway.onnx"
    return linear_policy(path, [clock], [[0.2, -0.1], [0, 0]], joints=joints, rate_hz=25)


@pytest.fixture
def running(tmp_path, policy):
    """Return a function that starts the stand-in and `spinal run`, and lets the policy run."""

    def start(model, clock=True):
        controllers = [["arm", model, ["elbow", "shoulder"]]]
        manager = stack.enter_context(controller_manager(tmp_path, START_RAD, controllers, has_clock=clock))
        robot = write_robot(tmp_path, model, clock)
        run = stack.enter_context(Process("run", robot, policy, "--record", tmp_path / "run.mcap"))
        run.expect("press a")
        assert manager.wait(1)["commands"] == 0
        run.type("a")
        run.expect("press g").type("g")
        run.expect("running")
        manager.wait(30)
        return manager, run

    with ExitStack() as stack:
        yield start


def assert_let_go(manager, model):
    """Assert that the commands have ended with no effort, or near where the joints were."""
    manager.wait(120)
    first, last = manager.wait(1), manager.wait(20)
    assert first["commands"] == last["commands"]
    if model == "effort":
        assert last["commanded"] == dict.fromkeys(START_RAD, 0.0)
    else:
        for update in manager.updates():
            assert update["commanded"] == pytest.approx(START_RAD, abs=0.25)


@pytest.mark.parametrize(("model", "clock"), [("effort", False), ("position", True), ("trajectory", False)])
def test_a_run_moves_each_joint_by_its_name_and_replays(running, tmp_path, model, clock):
    manager, run = running(model, clock)
    manager.wait(30)
    furthest = max(manager.updates(), key=lambda each: each["position"]["shoulder"])["position"]
    assert furthest["shoulder"] > 0.4
    assert furthest["elbow"] < 0.86
    run.send(signal.SIGTERM, next(iter(run.processes)))
    assert run.result()["stop_cause"] is None
    assert_let_go(manager, model)
    assert run.leftovers() == []
    assert run_spinal("replay", tmp_path / "run.mcap").returncode == 0


@pytest.mark.parametrize(
    ("model", "number", "names"),
    [
        ("effort", signal.SIGKILL, ["supervisor", "spinal-servo"]),
        ("position", signal.SIGSTOP, ["supervisor", "spinal-servo"]),
        ("effort", signal.SIGKILL, ["supervisor", "spinal-servo", "spinal-bridge"]),
        ("effort", signal.SIGKILL, ["supervisor"]),
    ],
)
def test_the_last_command_does_not_outlive_spinal(running, model, number, names):
    manager, run = running(model, clock=False)
    run.send(number, *(next(iter(run.processes)) if name == "supervisor" else name for name in names))
    assert_let_go(manager, model)
    assert number == signal.SIGSTOP or run.leftovers() == []


def test_the_last_effort_does_not_outlive_a_killed_job(running):
    manager, run = running("effort", clock=False)
    os.killpg(run.popen.pid, signal.SIGKILL)
    assert_let_go(manager, "effort")
    assert run.leftovers() == []


@pytest.mark.parametrize(
    ("number", "name", "cause"),
    [
        (signal.SIGKILL, "spinal-bridge", "drive_fault"),
        (signal.SIGSTOP, "spinal-bridge", "drive_silent"),
        (signal.SIGKILL, "spinal-standby", "drive_fault"),
        (signal.SIGKILL, "spinal-servo", "servo_lost"),
    ],
)
def test_a_lost_process_stops_the_robot(running, number, name, cause):
    manager, run = running("effort", clock=number == signal.SIGKILL)
    run.send(number, name)
    assert run.result()["stop_cause"] == cause
    assert_let_go(manager, "effort")


@pytest.mark.parametrize(
    ("condition", "cause", "words"),
    [
        ("silence", "drive_silent", "/joint_states"),
        ("rival", "second_commander", "/arm/commands"),
        ("zeros", "drive_fault", "another node began to publish"),
        ("rewind", "drive_fault", "clock jumped back"),
    ],
)
def test_trouble_in_ros_stops_the_robot_and_is_named(running, condition, cause, words):
    manager, run = running("position")
    manager.switch(condition)
    result = run.result()
    assert result["stop_cause"] == cause
    assert words in result["stop_message"]
    assert manager.wait(1)["commanded"] == pytest.approx(START_RAD, abs=0.25)


def test_a_pause_is_no_fault_and_an_estop_works_during_one(running):
    manager, run = running("effort")
    manager.switch("pause")
    time.sleep(6)  # longer than any process may hang
    manager.switch("pause")
    assert manager.wait(100)["commanded"]["shoulder"] != 0.0
    manager.switch("pause")
    time.sleep(0.3)
    run.type(" ")
    assert run.result()["stop_cause"] == "estop"
    manager.switch("pause")
    assert_let_go(manager, "effort")


def test_a_simulation_that_ends_stops_the_run(running):
    manager, run = running("position")
    manager.process.stdin.close()
    assert run.result(60)["stop_cause"] in ("drive_silent", "drive_fault")
    assert run.leftovers() == []


def test_a_graph_that_does_not_fit_the_file_is_refused_before_any_command(tmp_path):
    controllers = [["arm", "position", ["elbow", "shoulder"]]]
    with controller_manager(tmp_path, START_RAD, controllers, has_clock=False) as manager:
        for changes, words in [
            (
                {"model": "effort"},
                "interface_name of /arm is position, not effort; give its joints ros2/position",
            ),
            ({"joints": ["elbow"]}, "also commands shoulder"),
            ({"joints": ["elbow", "shoulder", "wrist"]}, "does not command wrist"),
            ({"servo_hz": 500}, "servo_hz: is 500"),
            ({"channel": "leg"}, "no controller /leg .* those found are: /arm"),
            ({"clock": True}, "nothing publishes /clock"),
        ]:
            path = write_robot(tmp_path, **{"model": "position", "clock": False} | changes)
            with pytest.raises(Refused, match=words), ExitStack() as stack:
                open_devices(spinal.load_robot(path), stack)
        assert manager.wait(1)["commands"] == 0
