"""From ROS's messages to Spinal's values, with no node running."""

import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from spinal import Refused
from spinal.robot.robot_file import parse_robot
from spinal.service.ros import trajectories
from spinal.service.ros.outputs import open_robot_topics
from spinal.service.ros.signals import SignalTopic, parse_topic, read_values
from spinal.service.ros.subscriptions import InputTopic
from spinal.service.web.description import _without_model
from tests.support.ros_peer import RosPeer, message, point

pytestmark = pytest.mark.usefixtures("ros_domain")


@pytest.mark.parametrize(
    ("kind", "fields", "size", "measure", "values", "frame"),
    [
        ("std_msgs/Float64MultiArray", {"data": [1.0, 2.0]}, 2, None, [1, 2], ""),
        ("std_msgs/Float32", {"data": 0.5}, 1, None, [0.5], ""),
        ("sensor_msgs/Range", {"range": 2.0, "header__frame_id": "sonar"}, 1, None, [2], ""),
        ("geometry_msgs/Quaternion", {"x": 0.6, "w": -0.8}, 4, None, [0.8, -0.6, 0, 0], ""),
        ("geometry_msgs/PointStamped", {"point__y": 1.0, "header__frame_id": "a"}, 3, None, [0, 1, 0], "a"),
        ("geometry_msgs/Transform", {"translation__z": 1.0}, 7, None, [0, 0, 1, 1, 0, 0, 0], ""),
        ("geometry_msgs/PoseWithCovarianceStamped", {"pose__pose__position__x": 1.0}, 3, None, [1, 0, 0], ""),
        ("geometry_msgs/WrenchStamped", {"wrench__torque__x": 1.0}, 6, None, [0, 0, 0, 1, 0, 0], ""),
        (
            "nav_msgs/Odometry",
            {"twist__twist__linear__x": 0.5, "header__frame_id": "odom", "child_frame_id": "base"},
            3,
            "linear_velocity",
            [0.5, 0, 0],
            "base",
        ),
    ],
)
def test_a_signal_is_read_with_its_frame(kind, fields, size, measure, values, frame):
    assert read_values(message(kind, **fields), [size], measure) == (approx(values), frame)


@pytest.mark.parametrize(
    ("kind", "fields", "size", "reason"),
    [
        ("nav_msgs/Odometry", {}, 3, "choose one with --signal"),
        ("geometry_msgs/Point", {}, 7, "holds no 7 values"),
        ("geometry_msgs/Quaternion", {"w": 0.0}, 4, "length 0"),
        ("geometry_msgs/Quaternion", {"w": math.nan}, 4, "length nan"),
        ("std_msgs/Float64MultiArray", {"layout__data_offset": 1}, 2, "no offset"),
    ],
)
def test_a_signal_that_would_be_a_guess_is_refused(kind, fields, size, reason):
    with pytest.raises(Refused, match=reason):
        read_values(message(kind, **fields), [size], None)


def test_a_signals_topic_may_name_a_measure_and_a_frame():
    assert parse_topic("cube", " /odom:position@/map ") == SignalTopic("/odom", "position", "map")
    with pytest.raises(Refused, match="'position'"):
        parse_topic("cube", "/odom:postion")


def rows(points, start=0.0, age_s=0.0):
    read = trajectories.read_points(points, 1, age_s)
    position, _, dt_s = trajectories.sample(read, np.array([start]), -age_s)
    return dt_s * np.arange(1, len(position) + 1), position[:, 0]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0.03, 2), st.floats(-3, 3)), min_size=1, max_size=6))
def test_a_trajectory_without_velocities_runs_on_straight_lines(steps):
    spans_s, positions = zip(*steps, strict=True)
    knots_s = np.cumsum(spans_s)
    times_s, sampled = rows(list(map(point, knots_s, positions)), 0.5)
    assert times_s[-1] == approx(knots_s[-1])
    assert sampled == approx(np.interp(times_s, [0, *knots_s], [0.5, *positions]), abs=1e-5)


def test_a_trajectory_with_velocities_runs_on_cubics():
    times_s, sampled = rows([point(t, t**3, velocities=[3 * t**2]) for t in (0.0, 0.5, 1.5)])
    assert sampled == approx(times_s**3)


def test_a_trajectory_begins_at_its_stamp():
    points = [point(1.0, 1.0), point(2.0, 2.0)]
    times_s, sampled = rows(points, age_s=-1.0)
    assert sampled == approx(np.maximum(times_s - 1, 0))
    times_s, sampled = rows(points, 1.5, age_s=1.5)
    assert sampled == approx(times_s + 1.5)


@pytest.mark.parametrize(
    ("points", "age_s", "reason"),
    [
        ([(1.0, 0.0), (1.0, 1.0)], 0, "should rise"),
        ([(1.0, math.inf)], 0, "infinity"),
        ([(601.0, 0.0)], 0, "within 600 s"),
        ([(1.0, 0.0)], 5, "ended 4.00 s ago"),
    ],
)
def test_a_bad_trajectory_is_refused(points, age_s, reason):
    with pytest.raises(Refused, match=reason):
        rows([point(*each) for each in points], age_s=age_s)


@pytest.mark.parametrize(("drive", "prefix"), [("ros2/position", "/peer/"), ("damiao/DM4310", "/")])
def test_the_node_leaves_joint_states_to_a_robot_that_ros_drives(drive, prefix):
    joint = {"bus": "arm", "drive": drive, "id": 1, "range_rad": [-1, 1], "max_speed_rad_s": 1}
    content = {"format": 1, "fixed_base": True, "buses": {"arm": {"channel": "arm"}}}
    robot = parse_robot(content | {"joints": {"a": joint | {"max_torque_nm": 1}}}, Path("robot.yaml"))
    with RosPeer() as peer:
        open_robot_topics(peer.node, _without_model(robot))
        names = {each.topic_name for each in peer.node.publishers} - {"/parameter_events"}
    assert names == {prefix + name for name in ("joint_states", "imu", "robot_description")}


def test_a_subscription_that_ros_refused_is_tried_again():
    topic = InputTopic("cmd_vel", "retried", ["geometry_msgs/msg/Twist"], print)
    with RosPeer() as peer:
        with (
            peer.publishing("retried", "geometry_msgs/TwistStamped", wait=False),
            pytest.raises(Exception, match="incompatible type"),
        ):
            topic.match_publishers(peer.node, SimpleNamespace(report=print))
        topic.match_publishers(peer.node, None)
        assert [each.topic_name for each in peer.node.subscriptions] == ["/retried"]
