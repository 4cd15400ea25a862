"""Writes ROS 2 messages to an MCAP file, many at a time. It needs no ROS."""

import struct
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from typing import Any, BinaryIO

import numpy as np
from mcap.writer import Writer
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_typestore
from rosbags.typesys.store import Typestore

from spinal.common.files import MCAP_MAGIC, yaml_text
from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.robot.ros_messages import Fields

PROFILE, LIBRARY = "ros2", "spinal convert"
CHUNK_BYTES = 4 << 20
_HEADER = b"".join(struct.pack("<I", len(each)) + each.encode() for each in (PROFILE, LIBRARY))
BAG_BEGINNING = MCAP_MAGIC + struct.pack("<BQ", 1, len(_HEADER)) + _HEADER
# A time and numbers that no name or constant holds, so that their places in a message can be found.
_MARKED_NS, _MARKED_NUMBER = 0x7EFDFCFB * SECOND + 0x3AF9F8F7, 0x7FE1FFFE00000000
_KEEP_LAST = _RELIABLE = _TRANSIENT_LOCAL = _AUTOMATIC = 1  # as rmw numbers its policies
_VOLATILE = 2


@cache
def _types() -> Typestore:
    return get_typestore(Stores.ROS2_HUMBLE)  # later releases define these messages alike


def serialize(kind: str, fields: Fields) -> bytes:
    return bytes(_types().serialize_cdr(_message(kind, fields), kind, little_endian=True))


def _message(kind: str, fields: Fields) -> object:
    values = {name: _value(node, fields[name]) for name, node in _types().fielddefs[kind][1]}
    return _types().types[kind](**values)


def _value(node: Any, value: Any) -> Any:
    shape, inner = node
    if shape == Nodetype.BASE:
        return value
    if shape == Nodetype.NAME:
        return _message(inner, value)
    if inner[0][1][0] == "float64":
        return np.array(value, np.float64)
    return [_value(inner[0], each) for each in value]


class MessageTemplate:
    """Serializes messages that differ only in their time and numbers, by filling in copies of one."""

    def __init__(self, kind: str, count: int, build: Callable[[int, Floats], Fields]) -> None:
        """`build` takes a time and `count` numbers, and must put each in the message once, unchanged."""
        self.kind = kind
        marks = (_MARKED_NUMBER + np.arange(count, dtype="<u8")).view("<f8")
        content = serialize(kind, build(_MARKED_NS, marks))
        self._content = np.frombuffer(content, np.uint8)
        stamp = struct.pack("<iI", *divmod(_MARKED_NS, SECOND))
        stamps = [start for start in range(0, len(content), 4) if content.startswith(stamp, start)]
        self._stamp_bytes = np.add.outer(stamps, np.arange(8))
        self._number_bytes = np.add.outer([content.index(each.tobytes()) for each in marks], np.arange(8))

    def serialize(self, time_ns: Rows, numbers: Floats) -> list[bytes]:
        """Return a message for each time and row of numbers."""
        messages = np.tile(self._content, (len(time_ns), 1))
        stamps = np.column_stack(np.divmod(time_ns, SECOND)).astype("<i4")
        messages[:, self._stamp_bytes] = stamps.view(np.uint8)[:, None]
        messages[:, self._number_bytes.ravel()] = np.ascontiguousarray(numbers, "<f8").view(np.uint8)
        return list(messages.view(f"V{len(self._content)}").ravel().tolist())


class BagFile:
    """Collects messages, and writes them in the order of their times."""

    def __init__(self, file: BinaryIO, epoch_ns: int) -> None:
        """Times are on the servo's clock. `epoch_ns` is the wall clock's reading when that read zero."""
        self._writer, self.epoch_ns = Writer(file, CHUNK_BYTES), epoch_ns
        self._writer.start(PROFILE, LIBRARY)
        self._channels: dict[str, int] = {}
        self._waiting: list[tuple[int, int, bytes]] = []

    def add(
        self, topic: str, kind: str, time_ns: int, build: Callable[[int], Fields], latched: bool = False
    ) -> None:
        """Add one message. `build` takes the time for its stamp."""
        stamp_ns = int(time_ns) + self.epoch_ns
        self._waiting.append(
            (stamp_ns, self._channel(topic, kind, latched), serialize(kind, build(stamp_ns)))
        )

    def add_many(self, topic: str, template: MessageTemplate, time_ns: Rows, *numbers: Floats) -> None:
        """Add a message for each time. A row with a value that is not a number is left out."""
        rows = np.column_stack(numbers)
        if (known := np.isfinite(rows).all(axis=1)).any():
            channel, stamps_ns = self._channel(topic, template.kind, False), time_ns[known] + self.epoch_ns
            messages = template.serialize(stamps_ns, rows[known])
            self._waiting += zip(stamps_ns.tolist(), [channel] * len(messages), messages, strict=True)

    def flush(self) -> None:
        for stamp_ns, channel, content in sorted(self._waiting, key=itemgetter(0)):
            self._writer.add_message(channel, stamp_ns, content, stamp_ns)
        self._waiting.clear()

    def finish(self) -> None:
        self.flush()
        self._writer.finish()

    def _channel(self, topic: str, kind: str, latched: bool) -> int:
        if topic not in self._channels:
            definition, _ = _types().generate_msgdef(kind, ros_version=2)
            schema = self._writer.register_schema(kind, "ros2msg", definition.encode())
            about = {"offered_qos_profiles": _quality(latched), "topic_type_hash": _types().hash_rihs01(kind)}
            self._channels[topic] = self._writer.register_channel(topic, "cdr", schema, about)
        return self._channels[topic]


def _quality(latched: bool) -> str:
    """Return a topic's quality of service, in the numbers that rosbag2 expects of a bare MCAP file."""
    default = {"sec": 0, "nsec": 0}
    profile = {
        "history": _KEEP_LAST,
        "depth": 1 if latched else 10,
        "reliability": _RELIABLE,
        "durability": _TRANSIENT_LOCAL if latched else _VOLATILE,
        "deadline": default,
        "lifespan": default,
        "liveliness": _AUTOMATIC,
        "liveliness_lease_duration": default,
        "avoid_ros_namespace_conventions": False,
    }
    return yaml_text([profile])
