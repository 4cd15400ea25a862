"""An rclpy client steers a simulated quadruped. The service, the node and the client are real processes."""

import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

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
        self._stack, self._files, self._recordings = stack, (robot, policy), recordings
        self.serve()
        self.node = stack.enter_context(Process("ros", "--allow-arm"))
        assert self.node.first_line() == {"ok": True, "node": "/spinal", "allow_arm": True}
        self.peer, self.client = stack.enter_context(RosPeer()), stack.enter_context(spinal.Client())
        self.odometry = self.peer.listen("odom", "nav_msgs/Odometry")
        self.bring_up()

    def serve(self):
        self.service = self._stack.enter_context(
            Process("serve", *self._files, "--sim", "--clock", "waiting", "--no-network")
        )
        self.service.expect("idle")

    def bring_up(self):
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
        """Wait on the simulated clock."""
        until_ns = self.client.read_state().time_ns + seconds * 1e9
        eventually(lambda: self.client.read_state().time_ns > until_ns, 300)

    def end(self):
        """End the service, and return its recording."""
        self.service.popen.send_signal(signal.SIGTERM)
        assert self.service.popen.wait(60) == 0
        (path,) = self._recordings.glob("*.mcap")
        return spinal.load_recording(path)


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


def seen_from_start(positions, orientations):
    """Return level positions as complex numbers, and headings, as seen from the first pose."""
    places, headings = np.array(positions)[:, :2] @ [1, 1j], np.unwrap(list(map(heading_rad, orientations)))
    return (places - places[0]) / np.exp(1j * headings[0]), headings - headings[0]


def values(part, axes):
    return [getattr(part, axis) for axis in axes]


def test_the_odometry_is_within_a_tenth_of_a_path_of_ten_metres(files, walk):
    robot, samples, positions = walk(*files), [], []
    robot.steer(0.7, 0.1)
    while np.linalg.norm(np.diff(positions or [[0]], axis=0), axis=1).sum() < 11:
        robot.let_pass(0.5)
        samples.append(robot.odometry[-1])
        positions.append(values(samples[-1].pose.pose.position, "xyz"))
        assert len(samples) < 100
    assert (np.diff(list(map(stamp_s, robot.odometry))) > 0).all()
    orientations = [values(each.pose.pose.orientation, "wxyz") for each in samples]

    # The stamps are on the wall clock, and simulated time waits. The gyroscope's reading identifies the tick.
    recording = robot.end()
    rates = [values(each.twist.twist.angular, "xyz") for each in samples]
    distances, ticks = KDTree(recording.ticks["angular_velocity"]).query(rates)
    assert distances.max() < 1e-6
    truth = at(recording.truth, recording.ticks["time_ns"][ticks])
    path, headings = seen_from_start(positions, orientations)
    true_path, true_headings = seen_from_start(truth["position"], truth["orientation"])
    length_m, true_length_m = (abs(np.diff(each)).sum() for each in (path, true_path))
    error_m = abs(path - true_path).max()
    print(f"{length_m:.2f} m for a true {true_length_m:.2f} m, and never more than {error_m:.2f} m off")
    assert true_length_m > 10
    assert length_m == pytest.approx(true_length_m, rel=0.1)
    assert error_m < 1
    assert abs(headings - true_headings).max() < 0.1
    assert np.median(abs(np.array(positions)[:, 2] - truth["position"][:, 2])) < 0.03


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

    truth = robot.end().truth
    before, killed, slowed, stood = (at(truth, killed_ns + s * 1e9)["position"] for s in (-1, 0, 1.5, 2.9))
    print(f"went on for {np.linalg.norm(stood - killed):.3f} m, then {np.linalg.norm(stood - slowed):.3f} m")
    assert np.linalg.norm(killed - before) > 0.3
    assert np.linalg.norm(stood - killed) < 0.5
    assert np.linalg.norm(stood - slowed) < 0.05
    assert stood[2] > 0.8 * killed[2]


def test_the_transform_is_the_pose_of_the_odometry(walk):
    pytest.importorskip("tf2_msgs")  # only a whole ROS installation has it
    robot = walk()
    heard = robot.peer.listen("/tf", "tf2_msgs/TFMessage")
    robot.steer(0.5, 0.5)
    robot.let_pass(2)
    (sent,) = heard[-1].transforms
    odometry = eventually(lambda: next((each for each in robot.odometry if each.header == sent.header), None))
    position, translation = odometry.pose.pose.position, sent.transform.translation
    assert (sent.header.frame_id, sent.child_frame_id) == ("odom", "base_link")
    assert (translation.x, translation.y, translation.z) == (position.x, position.y, position.z)
    assert sent.transform.rotation == odometry.pose.pose.orientation
    assert translation.x > 0.3
    assert sent.transform.rotation.z > 0.2


def test_the_node_outlives_a_restart_of_the_service_and_its_odometry_does_not_jump(walk):
    robot = walk()
    robot.steer(0.7, 0.0)
    robot.let_pass(2)
    robot.end()
    before = robot.odometry[-1].pose.pose.position
    robot.serve()
    robot.odometry.clear()
    after = eventually(lambda: robot.odometry)[0].pose.pose.position
    assert before.x > 0.5
    assert (after.x, after.y) == pytest.approx((before.x, before.y), abs=0.05)
    with spinal.Client() as client:
        assert client.status().state == "idle"  # although `cmd_vel` never ceased
        robot.bring_up()
        eventually(lambda: client.status().command[0] == 0.7)
