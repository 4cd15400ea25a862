"""Subscriptions that take the type and the quality of service of their topic's publishers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from spinal.drivers.ros import import_ros
from spinal.service.ros.bridge import Bridge

BOOL, EMPTY = "std_msgs/msg/Bool", "std_msgs/msg/Empty"
ESTOP_DEPTH = 5000  # so that a flood of `false` cannot push a `true` out


def message_class(name: str) -> Any:
    """Return the class of a type such as `std_msgs/msg/Bool`."""
    package, _, kind = name.rpartition("/")
    return getattr(import_ros(package.replace("/", ".")), kind)


def quality(depth: int, reliable: bool = True, latched: bool = False) -> Any:
    """Return a QoS profile. A reliable publisher and a best-effort subscriber match any other."""
    qos = import_ros("rclpy.qos")
    return qos.QoSProfile(
        depth=depth,
        reliability=qos.ReliabilityPolicy.RELIABLE if reliable else qos.ReliabilityPolicy.BEST_EFFORT,
        durability=qos.DurabilityPolicy.TRANSIENT_LOCAL if latched else qos.DurabilityPolicy.VOLATILE,
    )


@dataclass
class InputTopic:
    """A topic that takes one of several types. DDS allows a node only one at a time."""

    source: str  # its name in the diagnostics
    topic: str
    types: Sequence[str]
    callback: Callable[[Any, int], None]
    depth: int = 1
    reliable: bool = False  # if its publishers are; for a message that is sent only once

    _subscription: Any = None
    _form: tuple[str, bool] | None = None

    def match_publishers(self, node: Any, bridge: Bridge) -> None:
        """Subscribe, or subscribe anew if the publishers have another type or quality of service."""
        publishers = node.get_publishers_info_by_topic(self.topic)
        offered = {each.topic_type for each in publishers}
        present = self._form[0] if self._form else self.types[0]
        kind = next((each for each in (present, *self.types) if each in offered), present)
        for other in sorted(offered - {kind})[:1]:
            names = ", ".join(each.rpartition("/")[2] for each in self.types)
            bridge.report(self.source, f"a publisher of {other} is not heard; give all one type of: {names}")
        profiles = [each.qos_profile for each in publishers if each.topic_type == kind]
        reliable = self.reliable and all(each.reliability.name == "RELIABLE" for each in profiles)
        if self._form == (form := (kind, reliable)):
            return

        def take(message: Any) -> None:
            with bridge.reporting(self.source):
                bridge.refuse_backlog()
                self.callback(message, node.get_clock().now().nanoseconds)

        message_type = message_class(kind)
        if self._subscription:
            node.destroy_subscription(self._subscription)
        # While the executor holds the old one, ROS refuses another type. The next call then tries again.
        self._form = self._subscription = None
        self._subscription = node.create_subscription(
            message_type, self.topic, take, quality(self.depth, reliable)
        )
        self._form = form


class EstopTopic:
    """Hears every publisher of a `Bool` or an `Empty` at once, each with its own quality of service."""

    def __init__(self, topic: str, nodes: Mapping[str, Any], callback: Callable[[Any], None]) -> None:
        """`nodes` has a node for each type. They must be of different DDS participants."""
        self._topic, self._nodes, self._callback = topic, nodes, callback
        self._forms: set[tuple[str, bool, bool]] = set()
        self._subscribe(BOOL, True, False)
        self._subscribe(BOOL, False, False)

    def match_publishers(self, bridge: Bridge) -> None:
        for each in self._nodes[BOOL].get_publishers_info_by_topic(self._topic):
            kind, profile = each.topic_type, each.qos_profile
            if kind in self._nodes:
                reliable = profile.reliability.name == "RELIABLE"
                self._subscribe(kind, reliable, profile.durability.name == "TRANSIENT_LOCAL")
            else:
                bridge.report("estop", f"a publisher of {kind} is not heard; publish a Bool or an Empty")

    def _subscribe(self, kind: str, reliable: bool, latched: bool) -> None:
        if (kind, reliable, latched) not in self._forms:
            self._forms.add((kind, reliable, latched))
            self._nodes[kind].create_subscription(
                message_class(kind), self._topic, self._callback, quality(ESTOP_DEPTH, reliable, latched)
            )
