"""Feeds outside signals from topics."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from spinal.common.errors import Refused, suggest
from spinal.policies.spec.outside_signals import MEASURES
from spinal.service.client import Client
from spinal.service.folder import Unreachable
from spinal.service.models import SignalInfo
from spinal.service.ros.bridge import Bridge, check_frame, checked_age_s
from spinal.service.ros.newest_jobs import NewestJobs

TYPES = (
    *(f"std_msgs/msg/Float{bits}{form}" for form in ("MultiArray", "") for bits in (64, 32)),
    *(
        f"geometry_msgs/msg/{name}{form}"
        for name in ("Point", "Vector3", "Quaternion", "Pose", "Transform", "Twist", "Wrench")
        for form in ("", "Stamped")
    ),
    "geometry_msgs/msg/PoseWithCovarianceStamped",
    "geometry_msgs/msg/TwistWithCovarianceStamped",
    "nav_msgs/msg/Odometry",
    "sensor_msgs/msg/Range",
)
ANY = ""  # the measure of plain numbers, which may mean anything
LENGTH_TOLERANCE = 0.02


class SignalTopic(NamedTuple):
    """Where a signal comes from. What is None follows from the policy's spec."""

    topic: str
    measure: str | None = None
    frame: str | None = None


def parse_topic(name: str, text: str) -> SignalTopic:
    """Read `TOPIC[:MEASURE][@FRAME]`."""
    found = re.fullmatch(r"([~/\w]+)(?::(\w+))?(?:@(\S+))?", text.strip())
    if not found:
        raise Refused(
            f"signal {name}: {text!r:.80} should be TOPIC[:MEASURE][@FRAME], as in /odom:position@map"
        )
    topic, measure, frame = found.groups()
    if measure and measure not in MEASURES:
        raise Refused(f"signal {name}: unknown measure '{measure}'; {suggest(measure, MEASURES)}")
    return SignalTopic(topic, measure, frame and frame.lstrip("/"))


def _xyz(vector: Any) -> list[float]:
    return [vector.x, vector.y, vector.z]


def _wxyz(quaternion: Any) -> list[float]:
    """Return a rotation as the simulator gives it in training: w first, and not negative."""
    values = [quaternion.w, *_xyz(quaternion)]
    if not abs((length := math.hypot(*values)) - 1) <= LENGTH_TOLERANCE:
        raise Refused(f"its quaternion has length {length:.3g}; give one of length 1")
    return [value / math.copysign(length, values[0]) for value in values]


def _parts(message: Any, frame: str) -> dict[str, tuple[Any, str]]:
    """Return, by measure, a function that reads it from the message, and the frame that it is in."""
    kind = type(message).__name__
    if kind == "Odometry":
        return _parts(message.pose, frame) | _parts(message.twist, message.child_frame_id)
    if kind.endswith(("Stamped", "WithCovariance")):
        fields = ("pose", "twist", "point", "vector", "quaternion", "transform", "wrench")
        return _parts(next(getattr(message, key) for key in fields if hasattr(message, key)), frame)
    readers: dict[str, Any]
    if kind in ("Pose", "Transform"):
        place, turn = (getattr(message, key) for key in message.get_fields_and_field_types())
        readers = {
            "position": lambda: _xyz(place),
            "orientation": lambda: _wxyz(turn),
            "pose": lambda: _xyz(place) + _wxyz(turn),
        }
    elif kind == "Twist":
        readers = {
            "linear_velocity": lambda: _xyz(message.linear),
            "angular_velocity": lambda: _xyz(message.angular),
            "velocity": lambda: _xyz(message.linear) + _xyz(message.angular),
        }
    elif kind == "Range":  # along the sensor's own axis, so it is the same in any frame
        readers, frame = {ANY: lambda: [message.range]}, ""
    else:
        readers = {
            "Point": {"position": lambda: _xyz(message)},
            "Vector3": {ANY: lambda: _xyz(message)},
            "Quaternion": {"orientation": lambda: _wxyz(message)},
            "Wrench": {ANY: lambda: _xyz(message.force) + _xyz(message.torque)},
        }.get(kind, {ANY: lambda: list(message.data) if kind.endswith("Array") else [message.data]})
    return {measure: (read, frame) for measure, read in readers.items()}


def read_values(message: Any, shape: list[int], measure: str | None) -> tuple[list[float], str]:
    """Return a signal's values from a message, and their frame. Without `measure`, only one may fit."""
    kind, size = type(message).__name__, math.prod(shape)
    if layout := getattr(message, "layout", None):
        sizes = [each.size for each in layout.dim]
        if layout.data_offset or (len(sizes) > 1 and len(shape) > 1 and sizes != shape):
            raise Refused(f"its layout is {sizes} from {layout.data_offset}; send {shape} with no offset")
    parts = _parts(message, message.header.frame_id if hasattr(message, "header") else "")
    fitting = [key for key in parts if key in (ANY, measure) or (not measure and len(MEASURES[key]) == size)]
    if not fitting:
        raise Refused(f"a {kind} holds no {measure or f'{size} values'}; publish another type")
    if len(fitting) > 1:
        raise Refused(
            f"a {kind} holds {' and '.join(fitting)}; choose one with --signal NAME=TOPIC:{fitting[0]}"
        )
    read, frame = parts[fitting[0]]
    return read(), frame


class SignalTopics:
    """The callbacks of the topics that feed signals. They need no lease."""

    def __init__(self, bridge: Bridge, topics: Mapping[str, SignalTopic]) -> None:
        self._bridge, self._topics = bridge, topics
        self._jobs = NewestJobs(bridge)
        self._client: Client | None = None

    def run(self) -> None:
        try:
            self._jobs.run()
        finally:
            self._disconnect()

    def topic_of(self, name: str) -> SignalTopic:
        return self._topics.get(name, SignalTopic(f"~/signals/{name}"))

    def take(self, name: str, message: Any, now_ns: int) -> None:
        if (status := self._bridge.status) is None or not status.joints:
            return  # the service has no devices open
        if (info := status.signals.get(name)) is None:
            raise Refused(f"no policy declares this signal; {suggest(name, status.signals)}")
        given = self.topic_of(name)
        values, frame = read_values(message, info.shape, given.measure or info.measure)
        fix = f"give --signal {name}={given.topic}@FRAME if the policy was trained in that frame"
        check_frame(frame, [given.frame] if given.frame else self._frames_of(info), fix)
        measured_s = time.monotonic() - checked_age_s(message, now_ns)
        self._jobs.put(f"signal {name}", lambda: self._feed(name, values, measured_s))

    def _frames_of(self, info: SignalInfo) -> list[str]:
        bridge = self._bridge
        is_world = info.frame == "world" and not bridge.described().fixed_base
        return [bridge.odom_frame] if is_world else bridge.base_frames

    def _feed(self, name: str, values: list[float], measured_s: float) -> None:
        self._client = self._client or self._bridge.connect()
        try:
            self._client.feed(name, values, time.monotonic() - measured_s)
        except Unreachable:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()
