"""A subscription that takes the type and the quality of service of its topic's publishers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from spinal.drivers.ros import import_ros
from spinal.service.ros.bridge import Bridge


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
    is_stop: bool = False  # so that even an old message counts

    _subscription: Any = None
    _form: tuple[str, bool, bool] | None = None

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
        latched = self.is_stop and {each.durability.name for each in profiles} == {"TRANSIENT_LOCAL"}
        if self._form == (form := (kind, reliable, latched)):
            return

        def take(message: Any) -> None:
            with bridge.reporting(self.source):
                if not self.is_stop:
                    bridge.refuse_backlog()
                self.callback(message, node.get_clock().now().nanoseconds)

        message_type = message_class(kind)
        if self._subscription:
            node.destroy_subscription(self._subscription)
        self._form, self._subscription = form, None
        self._subscription = node.create_subscription(
            message_type, self.topic, take, quality(self.depth, reliable, latched)
        )
