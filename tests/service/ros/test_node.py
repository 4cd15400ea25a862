"""`spinal ros` as a real process, between an rclpy node and a service with a bolted-down arm."""

import math
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from pytest import approx

import spinal
from testkit.processes import Process
from testkit.turntable import ROBOT, linear_policy, write_robot
from tests.service.test_processes import fill_stderr
from tests.support import turntable_arm
from tests.support.ros_peer import RosPeer, eventually, point, stamp_s
from tests.support.turntable_arm import DEFAULT_RAD, place

pytestmark = [pytest.mark.live, pytest.mark.slow]
JOINTS = list(ROBOT["joints"])
SHOULDER = JOINTS.index("shoulder")


def _policies(folder):
    robot = write_robot(folder / "arm.yaml", fixed_base=True)
    spinal.Stream().save(robot, folder / "stream.onnx")
    signals = {"cube": {"shape": 7, "max_age_ms": 2000}}
    joints = turntable_arm._joints("offset")
    return [
        turntable_arm.turning_policy(folder / "turn.onnx"),
        turntable_arm.reaching_policy(folder / "reach.onnx"),
        turntable_arm.numbers_policy(folder / "2-numbers.onnx"),
        linear_policy(folder / "look.onnx", ["cube"], np.eye(7)[:, 6:], joints=joints, signals=signals),
        folder / "stream.onnx",
    ]


@contextmanager
def _node(folder, *options):
    with Process("ros", "--folder", folder, *options) as node:
        assert node.first_line()["ok"]
        yield node


@pytest.fixture(scope="module")
def running(ros_domain, serving, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ros")
    with ExitStack() as stack:
        service = stack.enter_context(serving(folder, _policies(folder), fixed_base=True))
        node = stack.enter_context(_node(service.folder, "--allow-arm", "--signal", "cube=/camera/cube"))
        peer = stack.enter_context(RosPeer())
        yield SimpleNamespace(
            folder=service.folder,
            node=node,
            peer=peer,
            client=stack.enter_context(spinal.Client(folder=service.folder)),
            diagnostics=peer.listen("/diagnostics", "diagnostic_msgs/DiagnosticArray"),
        )
        node.popen.send_signal(signal.SIGINT)
        assert node.popen.wait(30) == 0
        assert b"Traceback" not in node.popen.stderr.read()


@pytest.fixture
def arm(running):
    """The arm, which is idle again afterwards."""
    running.diagnostics.clear()
    yield running
    client = running.client
    client.estop()
    assert client.wait_for("stopped")
    client.reset()
    assert client.wait_for("idle")


def order(arm, *names):
    for name in names:
        success, text = arm.peer.call(f"spinal/{name}")
        if "held button" in text:  # the last test armed just now
            time.sleep(0.8)
            success, text = arm.peer.call(f"spinal/{name}")
        assert success, text


def refusal(arm, service):
    success, text = arm.peer.call(service)
    assert not success, text
    return text


def shoulder_rad(arm):
    return arm.client.read_state().position[SHOULDER]


def repeat(publish, condition):
    """Publish again and again, as a ROS program does, until a condition holds."""
    return eventually(lambda: publish() or condition())


def entries(arm, name):
    return [each for array in list(arm.diagnostics) for each in array.status if each.name == name]


def complains(arm, text):
    return any(text in each.message for each in entries(arm, "spinal: topics"))


@pytest.mark.long
def test_a_refused_message_is_explained_on_the_terminal_and_in_rosout(arm):
    with (
        RosPeer() as peer,
        peer.publishing("spinal/joint_trajectory", "trajectory_msgs/JointTrajectory") as publish,
    ):
        log = peer.listen("/rosout", "rcl_interfaces/Log")
        repeat(
            lambda: publish(joint_names=["tail"], points=[point(1, 0.0)]),
            lambda: any("no joint 'tail'" in each.msg for each in log),
        )
    arm.node.expect("no joint 'tail'", 60)


def test_states_go_out_at_full_precision_with_the_time_of_their_tick(running):
    peer, states = running.peer, {}
    joints, imu = peer.listen("joint_states", "sensor_msgs/JointState"), peer.listen("imu", "sensor_msgs/Imu")
    description = peer.listen("robot_description", "std_msgs/String", latched=True)

    def published_state():
        state = running.client.read_state()
        states[tuple(state.acceleration_m_s2)] = state  # its noise tells the IMU's samples apart
        for sample in imu[-20:]:
            found = states.get(tuple(getattr(sample.linear_acceleration, axis) for axis in "xyz"))
            same_tick = [each for each in joints[-20:] if each.header.stamp == sample.header.stamp]
            if found and same_tick and list(same_tick[0].position) == found.position.tolist():
                return found, sample, same_tick[0]
        return None

    state, sample, joint_state = eventually(published_state)
    assert joint_state.name == JOINTS
    assert [getattr(sample.orientation, axis) for axis in "wxyz"] == state.orientation.tolist()
    assert sample.header.frame_id == "base_link"
    assert sample.linear_acceleration.z == approx(9.81, abs=0.5)
    assert 0 < time.time() - stamp_s(sample) < 30
    urdf = ElementTree.fromstring(eventually(lambda: description)[0].data)
    assert set(JOINTS) <= {joint.get("name") for joint in urdf.iterfind("joint")}
    for subscription in list(peer.node.subscriptions)[1:]:
        peer.node.destroy_subscription(subscription)


def test_cmd_vel_steers_stamped_or_not_and_lapses_with_its_lease(arm):
    order(arm, "switch/turn", "arm", "start")
    with arm.peer.publishing("cmd_vel", "geometry_msgs/Twist") as publish:
        repeat(lambda: publish(linear__x=0.5), lambda: shoulder_rad(arm) > DEFAULT_RAD + 0.4)
        repeat(lambda: publish(linear__x=0.5), lambda: arm.client.status().commander == "ROS node /spinal")
        repeat(publish, lambda: arm.client.status().commander is None)  # zeros keep no lease
    assert arm.client.status().command == (0, 0, 0)
    with arm.peer.publishing("cmd_vel", "geometry_msgs/TwistStamped", reliable=False) as publish:
        repeat(
            lambda: publish(header__stamp=arm.peer.stamp(), twist__linear__y=0.1, twist__angular__z=-0.2),
            lambda: arm.client.status().command == approx((0, 0.1, -0.2)),
        )
    eventually(lambda: arm.client.status().command == (0, 0, 0))


@pytest.mark.long
@pytest.mark.parametrize(
    ("age_s", "fields", "complaint"),
    [
        (5, {}, "too old"),
        (-5, {}, "in the future"),
        (0, {"header__frame_id": "map"}, "its frame is 'map'"),
        (0, {"twist__angular__x": math.nan}, "NaN"),
        (0, {"twist__linear__y": 7.0}, "vy"),
    ],
)
def test_a_bad_velocity_moves_nothing_and_is_explained(arm, age_s, fields, complaint):
    order(arm, "switch/turn", "arm", "start")
    with arm.peer.publishing("cmd_vel", "geometry_msgs/TwistStamped") as publish:

        def is_explained():
            assert arm.client.status().command == (0, 0, 0)
            return complains(arm, complaint)

        repeat(
            lambda: publish(header__stamp=arm.peer.stamp(age_s), twist__linear__x=0.5, **fields), is_explained
        )


@pytest.mark.long
def test_ros_waits_for_another_commander(arm):
    order(arm, "switch/turn", "arm", "start")
    with arm.peer.publishing("cmd_vel", "geometry_msgs/Twist") as publish:
        with arm.client.commanding("patrol"):
            repeat(lambda: publish(linear__x=0.5), lambda: complains(arm, "patrol holds the lease"))
            assert arm.client.status().command == (0, 0, 0)
            assert "patrol holds the lease" in refusal(arm, "spinal/switch/reach")
        repeat(lambda: publish(linear__x=0.5), lambda: arm.client.status().command == (0.5, 0, 0))


@pytest.mark.long
def test_one_pose_moves_the_tip_and_stays(arm):
    order(arm, "switch/reach", "arm", "start")
    x, y, z = place(1.0)
    with arm.peer.publishing("spinal/pose", "geometry_msgs/PoseStamped") as publish:
        fields = {"pose__position__x": x, "pose__position__y": y, "pose__position__z": z}
        repeat(lambda: publish(header__frame_id="base_link", **fields), lambda: shoulder_rad(arm) > 0.6)
    eventually(lambda: arm.client.status().commander is None)
    assert arm.client.status().target_m == approx((x, y, z))


@pytest.mark.long
def test_an_array_gives_a_command_of_any_kind(arm):
    order(arm, "switch/policy_2_numbers", "arm", "start")
    with arm.peer.publishing("spinal/command", "std_msgs/Float64MultiArray") as publish:
        repeat(lambda: publish(data=[0.2, 0.3]), lambda: arm.client.status().command == approx((0.2, 0.3)))
    eventually(lambda: arm.client.status().command == approx((0, 0.3)))


@pytest.mark.long
def test_a_stream_follows_targets_and_trajectories(arm):
    order(arm, "switch/stream", "arm", "start")
    with arm.peer.publishing("spinal/joint_targets", "sensor_msgs/JointState") as publish:
        repeat(
            lambda: publish(name=["shoulder"], position=[0.5]), lambda: abs(shoulder_rad(arm) - 0.5) < 0.02
        )
        repeat(lambda: publish(name=["sholder"], position=[0.0]), lambda: complains(arm, "'shoulder'"))
    with arm.peer.publishing("spinal/joint_trajectory", "trajectory_msgs/JointTrajectory") as publish:
        repeat(
            lambda: publish(joint_names=["shoulder"], points=[point(0.2, 0.7), point(60, -1.0)]),
            lambda: shoulder_rad(arm) > 0.6,
        )
        eventually(lambda: arm.client.read_state().target[SHOULDER] < 0.69)
        publish()  # one without points ends it
        eventually(lambda: arm.client.status().commander is None, 30)
    assert arm.client.status().state == "running"


@pytest.mark.long
def test_a_signal_comes_from_its_topic_with_w_first(arm):
    order(arm, "switch/look", "arm")
    assert "the signal cube is not fresh" in refusal(arm, "spinal/start")
    with arm.peer.publishing("/camera/cube", "geometry_msgs/PoseStamped", reliable=False) as publish:

        def feed():
            publish(header__stamp=arm.peer.stamp(), pose__orientation__z=0.6, pose__orientation__w=0.8)

        repeat(feed, lambda: arm.peer.call("spinal/start")[0])
        repeat(feed, lambda: abs(shoulder_rad(arm) - DEFAULT_RAD - 0.6) < 0.02)


@pytest.mark.parametrize(
    ("kind", "quality"),
    [
        ("Bool", {}),
        pytest.param("Bool", {"reliable": False}, marks=pytest.mark.long),
        pytest.param("Empty", {}, marks=pytest.mark.long),
    ],
)
def test_the_estop_topic_latches_until_the_reset_service(arm, kind, quality):
    order(arm, "switch/turn", "arm")
    with RosPeer() as peer, peer.publishing("spinal/estop", f"std_msgs/{kind}", **quality) as publish:
        fields = {"data": True} if kind == "Bool" else {}
        repeat(lambda: publish(**fields), lambda: arm.client.status().stop_cause == "estop")
        assert arm.client.wait_for("stopped")
    eventually(lambda: any(each.level == b"\x02" for each in entries(arm, "spinal: robot")))
    assert "needs a reset" in refusal(arm, "spinal/arm")
    eventually(lambda: arm.peer.call("spinal/reset")[0])
    assert arm.client.status().state == "idle"


@pytest.mark.long
def test_an_estop_of_one_type_is_heard_beside_a_publisher_of_the_other(arm):
    with arm.peer.publishing("spinal/estop", "std_msgs/Bool") as release, RosPeer() as other:
        for _ in range(25):
            release(data=False)
            time.sleep(0.02)
        assert arm.client.status().state == "idle"
        with other.publishing("spinal/estop", "std_msgs/Empty") as publish:
            repeat(publish, lambda: arm.client.status().stop_cause == "estop")


@pytest.mark.long
def test_stops_get_through_a_flood_of_commands(arm):
    order(arm, "switch/turn", "arm", "start")
    done = threading.Event()
    with arm.peer.publishing("cmd_vel", "geometry_msgs/Twist") as publish:

        def flood():
            while not done.wait(0.0002):
                publish(linear__x=0.3)

        (thread := threading.Thread(target=flood)).start()
        try:
            eventually(lambda: arm.client.status().command[0])
            order(arm, "stop")
            assert arm.client.wait_for("idle")
            order(arm, "arm", "start", "estop")  # the flood does not keep anyone from arming
            assert arm.client.status().stop_cause == "estop"
        finally:
            done.set()
            thread.join()


@pytest.mark.long
def test_without_the_choice_ros_cannot_arm_but_can_stop_another_commander(arm):
    with _node(arm.folder, "--ros-args", "-r", "__ns:=/dog"), arm.client.commanding("patrol") as client:
        for name in ("arm", "start", "reset", "switch/turn"):
            assert "--allow-arm" in refusal(arm, f"/dog/spinal/{name}")
        assert client.status().state == "idle"
        client.arm()
        assert client.wait_for("ready")
        assert arm.peer.call("/dog/spinal/stop")[0]
        assert client.wait_for("idle")
        assert arm.peer.call("/dog/spinal/estop")[0]
        assert client.wait_for("stopped")


@pytest.mark.long
def test_an_estop_that_was_published_before_the_node_began_counts(arm):
    topic = "/late/spinal/estop", "std_msgs/Bool"
    with arm.peer.publishing(*topic, False), arm.peer.publishing(*topic, False, latched=True) as publish:
        publish(data=True)
        with _node(arm.folder, "--ros-args", "-r", "__ns:=/late"):
            eventually(lambda: arm.client.status().stop_cause == "estop")


@pytest.mark.long
def test_a_blocked_terminal_delays_no_command_and_no_stop(arm):
    order(arm, "switch/turn", "arm", "start")
    with _node(arm.folder, "--ros-args", "-r", "__ns:=/mute") as node:
        fill_stderr(node)
        with arm.peer.publishing("/mute/cmd_vel", "geometry_msgs/Twist") as publish:
            repeat(
                lambda: publish(linear__x=math.nan),
                lambda: any("NaN" in each.message for each in entries(arm, "mute/spinal: topics")),
            )
            time.sleep(0.5)
            repeat(lambda: publish(linear__x=0.5), lambda: arm.client.status().command[0])
        assert arm.peer.call("/mute/spinal/estop")[0]
        node.popen.terminate()
        assert node.popen.wait(60) == 0


@pytest.mark.long
def test_a_command_that_waited_for_a_stalled_node_is_dropped(arm):
    order(arm, "switch/turn", "arm", "start")
    with arm.peer.publishing("cmd_vel", "geometry_msgs/Twist") as publish:
        repeat(lambda: publish(linear__y=0.1), lambda: arm.client.status().command[1])
        arm.node.popen.send_signal(signal.SIGSTOP)
        try:
            time.sleep(0.1)
            publish(linear__x=0.5)
            time.sleep(1)
        finally:
            arm.node.popen.send_signal(signal.SIGCONT)
        repeat(
            lambda: arm.client.status().command[0] and pytest.fail("it moved"),
            lambda: complains(arm, "stalled"),
        )
