"""An rclpy client steers a simulated quadruped. The service, the node and the client are real processes."""

import math
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import spinal
from spinal.common.rotations import heading_rad
from testkit import corpus
from testkit.processes import Process
from tests.support.ros_peer import RosPeer, eventually, stamp_s

pytestmark = [pytest.mark.live, pytest.mark.slow, pytest.mark.long]
ROOT = Path(__file__).parents[3]
QUADRUPED = ROOT / "spinal/sim_harness/robots/quadruped"


class Walk:
    """A robot that was armed and started from ROS."""

    def __init__(self, stack, robot, policy, recordings):
        self._stack, self._recordings = stack, recordings
        self.service = stack.enter_context(
            Process("serve", robot, policy, "--sim", "--clock", "waiting", "--no-network")
        )
        self.service.expect("idle")
        self.node = stack.enter_context(Process("ros", "--allow-arm"))
        assert self.node.first_line() == {"ok": True, "node": "/spinal", "allow_arm": True}
        self.peer, self.client = stack.enter_context(RosPeer()), stack.enter_context(spinal.Client())
        self.odometry = self.peer.listen("odom", "nav_msgs/Odometry")
        for name in ("arm", "start"):
            success, text = self.peer.call(f"spinal/{name}")
            assert success, text
        eventually(lambda: self.odometry)

    def steer(self, vx, yaw_rate):
        command = [sys.executable, "-m", "tests.support.ros_peer", str(vx), str(yaw_rate)]
        client = self._stack.enter_context(subprocess.Popen(command, cwd=ROOT))
        self._stack.callback(client.kill)
        eventually(lambda: self.client.status().command[0])
        return client

    def let_pass(self, seconds):
        """Wait on the simulated clock, and return its time."""
        until_ns = self.client.read_state().time_ns + seconds * 1e9
        eventually(lambda: self.client.read_state().time_ns > until_ns, 300)
        return until_ns

    def place(self):
        position = self.odometry[-1].pose.pose.position
        return np.array([position.x, position.y])

    def truth(self):
        """End the service, and return the simulator's path from its recording."""
        self.service.popen.send_signal(signal.SIGTERM)
        assert self.service.popen.wait(60) == 0
        (path,) = self._recordings.glob("*.mcap")
        return spinal.load_recording(path).truth


@pytest.fixture
def walk(ros_domain, recordings):
    with ExitStack() as stack:
        yield lambda *files: Walk(
            stack, *files or (QUADRUPED / "robot.yaml", QUADRUPED / "walk.onnx"), recordings
        )


def at(truth, time_ns):
    return truth[np.searchsorted(truth["time_ns"], time_ns)]


@pytest.fixture(params=["quadruped", "rl_sar_go2_robot_lab", "rl_sar_go2_himloco"])
def files(request, tmp_path):
    if request.param == "quadruped":
        return ()
    request.getfixturevalue("shared")
    spinal.write_starter(
        corpus.CORPUS / request.param / "robot.xml", tmp_path / "robot.yaml", "unitree/go2", interface="lo"
    )
    return tmp_path / "robot.yaml", corpus.policy_path(request.param, tmp_path)


def test_the_odometry_is_within_a_tenth_of_a_path_of_ten_metres(files, walk):
    robot = walk(*files)
    began_ns, began = robot.let_pass(1), robot.odometry[-1].pose.pose
    client = robot.steer(0.7, 0.1)
    eventually(lambda: np.linalg.norm(robot.place()) > 10.5, 600)
    client.kill()
    ended_ns, ended = robot.let_pass(2), robot.odometry[-1].pose.pose
    assert (np.diff(list(map(stamp_s, robot.odometry))) > 0).all()

    truth = robot.truth()
    first, last = at(truth, began_ns), at(truth, ended_ns)
    turns = [heading_rad([getattr(pose.orientation, axis) for axis in "wxyz"]) for pose in (began, ended)]
    true_way = complex(*(last["position"] - first["position"])[:2]) / np.exp(
        1j * heading_rad(first["orientation"])
    )
    way = complex(ended.position.x - began.position.x, ended.position.y - began.position.y) / np.exp(
        1j * turns[0]
    )
    true_turn = heading_rad(last["orientation"]) - heading_rad(first["orientation"])
    print(f"true {true_way:.3f}, odometry {way:.3f}, error {abs(way - true_way) / abs(true_way):.2%}")
    assert abs(true_way) > 10
    assert abs(way - true_way) < 0.1 * abs(true_way)
    assert abs(math.remainder(turns[1] - turns[0] - true_turn, math.tau)) < 0.1
    assert ended.position.z == pytest.approx(last["position"][2], abs=0.03)


@pytest.mark.parametrize(
    ("victim", "number"), [("client", signal.SIGKILL), ("node", signal.SIGKILL), ("node", signal.SIGSTOP)]
)
def test_the_robot_comes_to_a_stand_without_the_client_or_the_node(walk, victim, number):
    robot = walk()
    client = robot.steer(0.7, 0.0)
    robot.let_pass(2)
    eventually(lambda: robot.client.status().command[0])
    (client if victim == "client" else robot.node.popen).send_signal(number)
    killed_ns = robot.client.read_state().time_ns
    robot.let_pass(3)
    eventually(lambda: robot.client.status().commander is None)
    status = robot.client.status()
    assert (status.state, status.command) == ("running", (0, 0, 0))

    truth = robot.truth()
    before, killed, slowed, stood = (at(truth, killed_ns + s * 1e9)["position"] for s in (-1, 0, 1.5, 2.9))
    print(f"went on for {np.linalg.norm(stood - killed):.3f} m, then {np.linalg.norm(stood - slowed):.3f} m")
    assert np.linalg.norm(killed - before) > 0.3
    assert np.linalg.norm(stood - killed) < 0.5
    assert np.linalg.norm(stood - slowed) < 0.05
    assert stood[2] > 0.8 * killed[2]
