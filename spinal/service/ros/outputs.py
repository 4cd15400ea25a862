"""Publishes the robot's joints, IMU, odometry and description."""

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from spinal.common.errors import Refused
from spinal.common.phase import Phase
from spinal.common.robot_state import MeasuredState
from spinal.robot import ros_messages
from spinal.service.client import Client
from spinal.service.models import Denied, RobotDescription
from spinal.service.ros.bridge import RETRY_S, Bridge
from spinal.service.ros.stamps import TickStamps
from spinal.service.ros.subscriptions import message_class, quality

if TYPE_CHECKING:
    from spinal.runtime.estimator.odometry import Odometer

# Standard deviations for the odometry's covariances. The first two are above the errors in simulation.
SPEED_M_S, SHARE_OF_PATH = 0.05, 0.05
POSITION_M, ANGLE_RAD, RATE_RAD_S = 0.01, 0.02, 0.02
HEADING_RAD_PER_M = 0.005


def fill(message: Any, fields: ros_messages.Fields) -> Any:
    """Set a message's fields, and return it."""
    for key, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, key), value)
        else:
            setattr(message, key, value)
    return message


class OutputTopic:
    """A reliable publisher, which matches subscribers of either kind, and one message that it fills anew."""

    def __init__(self, node: Any, kind: str, topic: str, depth: int = 10, latched: bool = False) -> None:
        self._publisher = node.create_publisher(message_class(kind), topic, quality(depth, latched=latched))
        self._node, self._message = node, message_class(kind)()

    def publish(self, fields: ros_messages.Fields) -> None:
        self._publisher.publish(fill(self._message, fields))

    def close(self) -> None:
        self._node.destroy_publisher(self._publisher)


class RobotTopics(NamedTuple):
    """The topics that a robot under `ros2_control` publishes by itself."""

    joints: OutputTopic
    imu: OutputTopic
    description: OutputTopic


def open_robot_topics(node: Any, robot: RobotDescription) -> RobotTopics:
    """Leave the usual names to a robot that has them, or its link would read this node's copies."""
    prefix = "~/" if robot.is_on_ros else ""
    return RobotTopics(
        OutputTopic(node, "sensor_msgs/msg/JointState", f"{prefix}joint_states"),
        OutputTopic(node, "sensor_msgs/msg/Imu", f"{prefix}imu"),
        OutputTopic(node, "std_msgs/msg/String", f"{prefix}robot_description", 1, latched=True),
    )


class StatePublisher:
    """Reads states from the service, and publishes them with the time of their tick."""

    def __init__(self, bridge: Bridge, node: Any) -> None:
        self._bridge, self._node = bridge, node
        self._topics: RobotTopics | None = None
        self._odom = OutputTopic(node, "nav_msgs/msg/Odometry", "odom")
        self._transform = message_class("geometry_msgs/msg/TransformStamped")()
        self._stamps = TickStamps(lambda: node.get_clock().now().nanoseconds)
        self._tf: OutputTopic | None = None
        self._odometer: Odometer | None = None
        self.lacking: list[str] = []  # what is not published, and why

    def run(self) -> None:
        """Publish until the node ends, also through restarts of the service."""
        bridge = self._bridge
        while not bridge.done.is_set():
            with bridge.reporting("service"), bridge.connect() as client:
                self._adopt(client.describe())
                self._follow(client)
            bridge.done.wait(RETRY_S)

    def _adopt(self, robot: RobotDescription) -> None:
        """Prepare for a robot. If it is the same as before a restart, the odometry goes on."""
        earlier = self._bridge.robot
        if robot == earlier:
            return
        lacking = list(robot.notes)
        try:
            if earlier is None or (robot.legs, robot.servo_hz) != (earlier.legs, earlier.servo_hz):
                self._odometer = None
                self._odometer = _odometer_for(robot)
            if self._odometer and self._bridge.settings.tf and not self._tf:
                self._tf = OutputTopic(self._node, "tf2_msgs/msg/TFMessage", "/tf", 100)
        except Refused as refusal:
            lacking.append(f"no {'transform' if self._odometer else 'odometry'}: {refusal}")
        for text in lacking:
            self._bridge.log(text)
        for topic in self._topics or ():
            topic.close()
        self._topics = open_robot_topics(self._node, robot)
        if robot.urdf:
            self._topics.description.publish({"data": robot.urdf})
        self.lacking, self._bridge.robot = lacking, robot

    def _follow(self, client: Client) -> None:
        period_s, due_s, last_tick = 1 / self._bridge.settings.hz, time.monotonic(), -1
        while not self._bridge.done.wait(due_s - time.monotonic()):
            due_s = max(due_s + period_s, time.monotonic())
            try:
                measured = client.measure(last_tick)
            except Denied as denied:
                if denied.code != "state":
                    raise
                last_tick = -1  # the devices are being opened again
                continue
            tick = measured.state.tick
            if tick == last_tick:
                continue
            if self._odometer and (last_tick < 0 or tick - last_tick != len(measured.readings)):
                self._odometer.interrupt(keeps_heading=0 <= last_tick < tick)
            last_tick = tick
            self._publish(measured)

    def _publish(self, measured: MeasuredState) -> None:
        bridge, state, topics = self._bridge, measured.state, self._topics
        assert topics is not None
        time_ns = self._stamps.of(measured.measured_s, state.time_ns)
        if measured.has_joints:
            names = bridge.described().joints
            topics.joints.publish(
                ros_messages.joint_state(time_ns, names, state.position, state.velocity, state.torque)
            )
        if measured.has_imu:
            readings = state.orientation, state.angular_velocity_rad_s, state.acceleration_m_s2
            topics.imu.publish(ros_messages.imu(time_ns, bridge.base_frame, *readings))
        if self._odometer and measured.has_joints and measured.has_imu:
            self._publish_odometry(self._odometer, measured, time_ns)
        elif self._odometer:  # an IMU that comes back may have restarted
            self._odometer.interrupt(keeps_heading=measured.has_imu)

    def _publish_odometry(self, odometer: "Odometer", measured: MeasuredState, time_ns: int) -> None:
        state = measured.state
        found = odometer.advance(
            measured.readings, state.time_ns, Phase.RISING <= state.phase <= Phase.DAMPING
        )
        if found is None:
            return
        pose = time_ns, self._bridge.odom_frame, self._bridge.base_frame, found.position_m, found.orientation
        level_m, heading_rad = (
            POSITION_M + SHARE_OF_PATH * found.travelled_m,
            ANGLE_RAD + HEADING_RAD_PER_M * found.travelled_m,
        )
        pose_variances = [
            each**2 for each in (level_m, level_m, POSITION_M, ANGLE_RAD, ANGLE_RAD, heading_rad)
        ]
        twist_variances = [SPEED_M_S**2] * 3 + [RATE_RAD_S**2] * 3
        velocities = found.linear_velocity_m_s, state.angular_velocity_rad_s
        self._odom.publish(ros_messages.odometry(*pose, *velocities, pose_variances, twist_variances))
        if self._tf:
            self._tf.publish({"transforms": [fill(self._transform, ros_messages.transform(*pose))]})


def _odometer_for(robot: RobotDescription) -> "Odometer | None":
    if robot.legs is None:
        return None
    from spinal.runtime.estimator.odometry import Odometer, legs_from_json  # an arm needs none of the runtime

    return Odometer(legs_from_json(robot.legs, len(robot.joints)), len(robot.joints), robot.servo_hz)
