"""Compares the ROS graph with the robot file, before anything is published."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

from spinal.common.errors import Refused
from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.bridge.readings import KEPT_GAPS, NS_PER_S
from spinal.drivers.links.ros2.bridge.topics import BridgeNode, ControllerTopics, node_of
from spinal.drivers.ros import import_ros

WAIT_S = 10.0  # for each thing that discovery must bring
POLL_S = 0.002
ENOUGH_GAPS = KEPT_GAPS // 2
SLOWEST_SHARE = 0.9  # of servo_hz
CLOCK_TOLERANCE_NS = 5 * NS_PER_S
OWN_LISTENERS = 2  # the bridge and its standby, which listen for other commanders
_ARRAY, _TRAJECTORY = "std_msgs/msg/Float64MultiArray", "trajectory_msgs/msg/JointTrajectory"


def _listed(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:8]) + (f" and {len(ordered) - 8} more" if ordered[8:] else "") or "none"


class GraphInspection:
    """Finds each controller and topic. A refusal begins with the robot file's field that it concerns."""

    def __init__(self, bridge: BridgeNode) -> None:
        self._bridge, self._node = bridge, bridge.node
        self._clock_ns: int | None = None
        self._names: dict[str, set[str]] = {}  # by topic: all joints that it has named

    def run(self) -> None:
        """Give each controller its order of joints, or raise `Refused`."""
        for controller in self._bridge.controllers:
            self._find_controller(controller)
            self._read_parameters(controller)
            self._check_states(controller)
            self._check_imu(controller)
            self._check_clock(controller)

    def _await(self, condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + WAIT_S
        while not condition():
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_S)
            self._listen()
        return True

    def _listen(self) -> None:
        if (clock_ns := self._bridge.read_clock()) is not None:
            self._clock_ns = clock_ns
        for controller in self._bridge.controllers:
            for message in controller.read():
                self._names.setdefault(controller.plan.states, set()).update(message.name)

    def _topics_of(self, *kinds: str) -> list[str]:
        return [name for name, types in self._node.get_topic_names_and_types() if set(types) & set(kinds)]

    def _find_controller(self, controller: ControllerTopics) -> None:
        plan, field = controller.plan, f"buses.{controller.plan.bus}.channel"
        if not self._await(controller.listeners):
            raise Refused(f"{field}: {self._explain_absence(controller)}")
        listener, *others = controller.listeners()
        if others:
            raise Refused(f"{field}: several nodes are named {plan.node}; give each robot its own namespace")
        if listener.topic_type != (kind := _TRAJECTORY if plan.is_trajectory else _ARRAY):
            raise Refused(f"{field}: {plan.commands} takes {listener.topic_type}, not {kind}; name another")
        if not self._await(lambda: controller.publisher.get_subscription_count() > OWN_LISTENERS):
            raise Refused(
                f"{field}: {plan.commands} was found, but did not connect; check its QoS and any firewall"
            )
        controller.endpoint = list(listener.endpoint_gid)

    def _explain_absence(self, controller: ControllerTopics) -> str:
        plan, drives = controller.plan, {}
        for topic in self._topics_of(_ARRAY, _TRAJECTORY):
            for each in self._node.get_subscriptions_info_by_topic(topic):
                if topic.rpartition("/")[0] == node_of(each):
                    is_trajectory = each.topic_type == _TRAJECTORY
                    drives[node_of(each)] = "trajectory" if is_trajectory else "effort or ros2/position"
        if plan.node in drives:
            return f"{plan.node} does not listen to {plan.commands}; give its joints ros2/{drives[plan.node]}"
        return (
            f"no controller {plan.node} listens to {plan.commands} in ROS domain {self._bridge.plan.domain}. "
            f"Load and activate it, or name another; those found are: {_listed(drives)}"
        )

    def _parameter(self, controller: ControllerTopics, name: str) -> Any:
        """Return a parameter's value, or None. Each is asked alone: one unknown name voids a whole answer."""
        plan, service = controller.plan, import_ros("rcl_interfaces.srv").GetParameters
        client = self._node.create_client(service, f"{plan.node}/get_parameters")
        deadline, future = time.monotonic() + WAIT_S, None
        # A server drops its answer if it has not yet discovered the client, so the request is repeated.
        while not (future and future.done()) and time.monotonic() < deadline:
            if client.wait_for_service(WAIT_S):
                future = client.call_async(service.Request(names=[name]))
                import_ros().spin_until_future_complete(self._node, future, timeout_sec=WAIT_S / 4)
        self._node.destroy_client(client)
        if not (future and future.done()):
            raise Refused(
                f"buses.{plan.bus}.channel: {plan.node}/get_parameters does not answer, so the order of its "
                "joints is unknown; check that the controller manager runs"
            )
        convert = import_ros("rclpy.parameter").parameter_value_to_python
        return next(map(convert, future.result().values), None)

    def _read_parameters(self, controller: ControllerTopics) -> None:
        plan, field = controller.plan, f"buses.{controller.plan.bus}.channel"
        joints = self._parameter(controller, "joints")
        if not isinstance(joints, list) or not joints or len(set(map(str, joints))) != len(joints):
            raise Refused(
                f"{field}: {plan.node} has no parameter `joints` that names each joint once; "
                "use a forward command controller or a joint trajectory controller"
            )
        if lacking := plan.slots.keys() - set(joints):
            raise Refused(
                f"{field}: {plan.node} does not command {_listed(lacking)}; "
                f"its joints are {_listed(map(str, joints))}"
            )
        extra = set(joints) - plan.slots.keys()
        if extra and not (plan.is_trajectory and self._parameter(controller, "allow_partial_joints_goal")):
            raise Refused(
                f"{field}: {plan.node} also commands {_listed(extra)}, and needs a value for each; "
                "add them to this bus, or take them out of the controller"
            )
        wanted = "effort" if plan.is_effort else "position"
        if not plan.is_trajectory and (found := self._parameter(controller, "interface_name")) != wanted:
            fix = f"give its joints ros2/{found}" if found in ("effort", "position") else "name another"
            raise Refused(f"{field}: the interface_name of {plan.node} is {found}, not {wanted}; {fix}")
        # Otherwise each step would begin again at the measured position, and the lead would come and go.
        smooth = ("interpolate_from_desired_state", "open_loop_control") if plan.is_trajectory else ()
        if any(self._parameter(controller, name) for name in smooth):
            controller.spread_steps(self._bridge.plan.period_ns)
        controller.order = [name for name in joints if name in plan.slots]

    def _explain_silence(self, subscription: Any, kind: str) -> str:
        topic = subscription.topic_name
        publishers = self._node.get_publishers_info_by_topic(topic)
        if not publishers:
            others = [each for each in self._topics_of(kind) if self._node.count_publishers(each)]
            return f"nothing publishes {topic}; the topics of {kind} are: {_listed(others)}"
        for each in publishers:
            if each.topic_type != kind:
                return f"{topic} carries {each.topic_type}, not {kind}; name another topic"
        nodes = _listed(map(node_of, publishers))
        return f"{topic} is silent; activate its publisher {nodes}, and let a paused simulation run"

    def _check_states(self, controller: ControllerTopics) -> None:
        plan, joints = controller.plan, controller.readings.joints
        field = f"buses.{plan.bus}.options.states"
        self._await(lambda: all(len(joint.gaps_ns) >= ENOUGH_GAPS for joint in joints.values()))
        if plan.states not in self._names:
            raise Refused(
                f"{field}: {self._explain_silence(controller.states, 'sensor_msgs/msg/JointState')}"
            )
        if lacking := [name for name, joint in joints.items() if not joint.is_named]:
            heard = _listed(self._names[plan.states])
            raise Refused(f"{field}: {plan.states} lacks {_listed(lacking)}; its joints are {heard}")
        if lacking := [name for name, joint in joints.items() if not joint.gaps_ns]:
            raise Refused(
                f"{field}: {plan.states} gives {_listed(lacking)} no finite position with an advancing "
                "stamp; check the state_interface position, and the broadcaster's use_sim_time"
            )
        if doubled := controller.readings.doubled:
            nodes = _listed(map(node_of, self._node.get_publishers_info_by_topic(plan.states)))
            raise Refused(f"{field}: several of {nodes} publish {_listed(doubled)}; stop all but one")
        rates_hz = {name: NS_PER_S / statistics.median_low(each.gaps_ns) for name, each in joints.items()}
        slowest, servo_hz = min(rates_hz, key=rates_hz.__getitem__), NS_PER_S / self._bridge.plan.period_ns
        if (rate_hz := rates_hz[slowest]) < SLOWEST_SHARE * servo_hz:
            raise Refused(
                f"servo_hz: is {servo_hz:.0f}, and {plan.states} gives {slowest} at {rate_hz:.0f} Hz; "
                "lower it, or raise the controller manager's update_rate"
            )

    def _check_imu(self, controller: ControllerTopics) -> None:
        readings, field = controller.readings, f"buses.{controller.plan.bus}.options.imu"
        if controller.imu is None:
            return
        if not self._await(lambda: readings.words[packets.IMU_COUNT]):
            raise Refused(f"{field}: {self._explain_silence(controller.imu, 'sensor_msgs/msg/Imu')}")
        if not readings.has_orientation:
            raise Refused(f"{field}: {controller.plan.imu} has no orientation; name a filter's output")

    def _check_clock(self, controller: ControllerTopics) -> None:
        clock, field = self._bridge.clock, f"buses.{controller.plan.bus}.options.clock"
        if clock is None:
            return
        if not self._await(lambda: self._clock_ns is not None):
            reason = self._explain_silence(clock, "rosgraph_msgs/msg/Clock")
            raise Refused(f"{field}: {reason}. For a real robot, remove this option")
        self._listen()
        apart_ns = max(abs(each - (self._clock_ns or 0)) for each in controller.readings.times_ns())
        if apart_ns > CLOCK_TOLERANCE_NS:
            raise Refused(
                f"{field}: the stamps of {controller.plan.states} are {apart_ns / NS_PER_S:.0f} s from "
                f"{clock.topic_name}; set use_sim_time on its publisher. For a real robot, remove this option"
            )
