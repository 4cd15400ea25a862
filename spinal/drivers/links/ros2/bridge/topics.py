"""The bridge's ROS node. It takes messages straight from their queues, as an executor costs far more."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from spinal.drivers.links.ros2.bridge.plan import BridgePlan, ControllerPlan
from spinal.drivers.links.ros2.bridge.readings import NS_PER_S, MessageOrigin, StateReadings, nanoseconds
from spinal.drivers.ros import import_ros

STATE_DEPTH = 32  # several publishers may share the topic, each with some of the joints


def taken(subscription: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each waiting message with its information, and no more than the queue holds."""
    for _ in range(subscription.qos_profile.depth):
        with subscription.handle:
            found = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        if found is None:
            return
        yield found


def node_of(endpoint: Any) -> str:
    """Return the whole name of the node that owns a publisher or a subscription."""
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


def _subscribe(node: Any, kind: Any, topic: str, depth: int, raw: bool = False) -> Any:
    """Subscribe with best effort, which matches a publisher of either reliability."""
    qos = import_ros("rclpy.qos")
    profile = qos.QoSProfile(depth=depth, reliability=qos.ReliabilityPolicy.BEST_EFFORT)
    return node.create_subscription(kind, topic, lambda _: None, profile, raw=raw)


class ControllerTopics:
    """The topics of one controller. It publishes nothing until `order` is known."""

    def __init__(self, node: Any, plan: ControllerPlan, mark: str) -> None:
        self.plan, self.readings, self._node = plan, StateReadings(plan.slots), node
        self.order: Sequence[str] = ()  # the controller's own, of its joints
        self.endpoint: list[int] = []  # the identity of the subscription for which that order holds
        self.is_replaced = False
        self._mark, sensors = mark.encode(), import_ros("sensor_msgs.msg")
        if plan.is_trajectory:
            trajectories = import_ros("trajectory_msgs.msg")
            self._message = trajectories.JointTrajectory(points=[trajectories.JointTrajectoryPoint()])
            self._message.header.frame_id = mark
        else:
            standard = import_ros("std_msgs.msg")
            self._message, count = standard.Float64MultiArray(), len(plan.slots)
            self._message.layout.dim = [standard.MultiArrayDimension(label=mark, size=count, stride=count)]
        self.publisher = node.create_publisher(type(self._message), plan.commands, 1)
        self._commands = _subscribe(node, type(self._message), plan.commands, STATE_DEPTH, raw=True)
        self.states = _subscribe(node, sensors.JointState, plan.states, STATE_DEPTH)
        self.imu = _subscribe(node, sensors.Imu, plan.imu, 1) if plan.imu else None

    def read(self) -> list[Any]:
        """Update the readings, and return the joint states that came."""
        states = list(taken(self.states))
        for message, information in states:
            origin = MessageOrigin(*map(information.get, ("publisher_gid", "publication_sequence_number")))
            self.readings.take_joints(message, information["source_timestamp"] or time.time_ns(), origin)
        for message, _ in taken(self.imu) if self.imu else ():
            self.readings.take_imu(message)
        return [message for message, _ in states]

    def hears_commander(self) -> bool:
        """Return whether a command has come that lacks this bridge's mark."""
        return sum(self._mark not in content for content, _ in taken(self._commands)) > 0

    def spread_steps(self, span_ns: int) -> None:
        """Let a trajectory controller take this long for each step."""
        duration = self._message.points[0].time_from_start
        duration.sec, duration.nanosec = divmod(span_ns, NS_PER_S)

    def publish(self, values: Sequence[float]) -> None:
        """Send a value for each joint of `order`. A trajectory without a stamp begins when it arrives."""
        if self.is_replaced:  # its joints may now be in another order
            return
        if self.plan.is_trajectory:
            self._message.joint_names, self._message.points[0].positions = self.order, values
        else:
            self._message.data = values
        self.publisher.publish(self._message)

    def listeners(self) -> list[Any]:
        """Return the controller's own subscriptions to its commands."""
        found = self._node.get_subscriptions_info_by_topic(self.plan.commands)
        return [each for each in found if node_of(each) == self.plan.node]

    def is_controller_lost(self) -> bool:
        """Return whether the controller that was checked is gone, or another has its name."""
        endpoints = [list(each.endpoint_gid) for each in self.listeners()]
        self.is_replaced |= any(each != self.endpoint for each in endpoints)
        return endpoints != [self.endpoint]


class BridgeNode:
    """A node with the topics of each controller, and the clock's."""

    def __init__(self, plan: BridgePlan, name: str, mark: str, stack: ExitStack) -> None:
        rclpy, signals = import_ros(), import_ros("rclpy.signals")
        rclpy.init(args=[], signal_handler_options=signals.SignalHandlerOptions.NO)
        stack.callback(rclpy.shutdown)
        self.plan = plan
        self.node = rclpy.create_node(f"{name}_{mark[-8:]}", start_parameter_services=False)
        stack.callback(self.node.destroy_node)
        self.controllers = [ControllerTopics(self.node, each, mark) for each in plan.controllers]
        self.clock = None
        if plan.clock:
            self.clock = _subscribe(self.node, import_ros("rosgraph_msgs.msg").Clock, plan.clock, 1)

    def read_clock(self) -> int | None:
        """Return the simulation's time, if a new one has come."""
        return next((nanoseconds(each.clock) for each, _ in taken(self.clock)), None) if self.clock else None


def new_mark() -> str:
    """Return a text that tells this bridge's commands from all others. Controllers ignore its field."""
    return f"spinal_{uuid.uuid4().hex}"
