"""Publishes the service's status and the node's own problems as ROS diagnostics."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from spinal.robot import ros_messages
from spinal.service.models import Status
from spinal.service.ros.bridge import Bridge
from spinal.service.ros.outputs import OutputTopic
from spinal.service.ros.subscriptions import message_class

OK, WARN, ERROR, STALE = range(4)
PERIOD_S = 1.0


def judge(status: Status | None) -> tuple[int, str]:
    """Return the robot's level and message."""
    if status is None:
        return STALE, "the service does not answer"
    if status.stop_cause:
        return ERROR, f"{status.state}: {status.stop_message}"
    if status.waiting_for:
        return ERROR, f"waiting for {status.waiting_for}"
    warnings = [
        *status.warnings,
        *(["hold it, then run `spinal ctl support`"] if status.awaits_support else []),
    ]
    return (WARN, f"{status.state}: {'; '.join(warnings)}") if warnings else (OK, status.state)


def _values_of(status: Status) -> dict[str, object]:
    keys = ("state", "stop_cause", "policy", "commander", "simulated", "recording")
    temperatures = {f"{name} temperature_c": joint.temperature_c for name, joint in status.joints.items()}
    return {key: getattr(status, key) for key in keys} | status.loop.model_dump() | temperatures


class DiagnosticsPublisher:
    """Publishes each second, and as soon as a level or the state changes."""

    def __init__(self, bridge: Bridge, node: Any) -> None:
        self._bridge, self._node = bridge, node
        self._topic = OutputTopic(node, "diagnostic_msgs/msg/DiagnosticArray", "/diagnostics")
        self._published_s = -math.inf
        self._summary: object = None

    def publish_if_due(self, lacking: Sequence[str]) -> None:
        bridge, now_s = self._bridge, time.monotonic()
        status = bridge.status if now_s - bridge.status_s < PERIOD_S else None
        (level, message), problems = judge(status), bridge.problems
        summary = level, status and status.state, set(problems)
        if summary == self._summary and now_s - self._published_s < PERIOD_S:
            return
        self._summary, self._published_s = summary, now_s
        texts = [*(f"{source}: {text}" for source, text in problems.items()), *lacking]
        entries = [
            self._entry("robot", level, message, _values_of(status) if status else {}),
            self._entry("topics", WARN if texts else OK, "; ".join(texts) or "fine", problems),
        ]
        header = ros_messages.header(self._node.get_clock().now().nanoseconds)
        self._topic.publish({"header": header, "status": entries})

    def _entry(self, part: str, level: int, message: str, values: Mapping[str, object]) -> Any:
        pair, robot = message_class("diagnostic_msgs/msg/KeyValue"), self._bridge.robot
        return message_class("diagnostic_msgs/msg/DiagnosticStatus")(
            level=bytes([level]),
            name=f"{self._node.get_fully_qualified_name().lstrip('/')}: {part}",
            message=message,
            hardware_id=robot.name if robot else "",
            values=[
                pair(key=key, value="" if value is None else str(value)) for key, value in values.items()
            ],
        )
