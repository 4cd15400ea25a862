"""Recordings as arrays."""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zstandard
from mcap import records
from mcap.exceptions import McapError
from mcap.stream_reader import CRCValidationError, StreamReader, breakup_chunk

from spinal.common.errors import Refused
from spinal.common.files import parse_yaml
from spinal.policies.file import MAX_NETWORK_BYTES, PolicyFile, parse_policy
from spinal.runtime.recording import format as layout
from spinal.runtime.recording.format import Batch, Rows
from spinal.runtime.robot_file import Robot, parse_robot

MAX_RECORD_BYTES = MAX_NETWORK_BYTES + 1024
_DAMAGE = (
    McapError,
    CRCValidationError,
    zstandard.ZstdError,
    struct.error,
    ValueError,
    LookupError,
    TypeError,
)


@dataclass
class RecordedPolicy:
    name: str
    about: dict[str, Any] = field(repr=False)
    origin: Path = field(repr=False)
    content: bytes = field(repr=False)
    steps: Rows = field(default_factory=lambda: np.empty(0), repr=False)

    @cached_property
    def file(self) -> PolicyFile:
        return parse_policy(self.origin, self.content)


@dataclass
class Recording:
    """`ticks`, `steps` and `truth` are structured arrays: `ticks["position"]` is ticks by joints.

    `policy` and `steps` are those of the file's first policy. `policies` has all, by `ticks["policy"]`.
    """

    path: Path
    about: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] | None = None  # None if the recording was cut short
    damage: str | None = None  # why reading ended early, if it did
    attachments: dict[str, bytes] = field(default_factory=dict, repr=False)
    events: list[dict[str, Any]] = field(default_factory=list, repr=False)
    policies: dict[int, RecordedPolicy] = field(default_factory=dict, repr=False)
    ticks: Rows = field(default_factory=lambda: np.empty(0), repr=False)
    steps: Rows = field(default_factory=lambda: np.empty(0), repr=False)
    truth: Rows | None = field(default=None, repr=False)  # the simulated base's motion

    @property
    def joints(self) -> list[str]:
        return list(self.about["joints"])

    @cached_property
    def robot(self) -> Robot:
        content = parse_yaml(self.attachments[layout.ROBOT], Path(f"{self.path}: {layout.ROBOT}"))
        return parse_robot(content, Path(self.about["robot_path"]))

    @property
    def policy(self) -> PolicyFile:
        return self.policies[self.about["policy"]].file

    def _introduce(self, about: dict[str, Any], attachment: str) -> None:
        origin, content = Path(f"{self.path}: {attachment}"), self.attachments[attachment]
        self.policies[about["policy"]] = RecordedPolicy(str(about["policy_name"]), about, origin, content)


def load_recording(path: Path | str) -> Recording:
    """All that is intact in the file."""
    recording, content, layouts = Recording(Path(path)), dict[str | int, bytearray](), {}
    for chunk in read_chunks(recording):
        for topic, rows in chunk.rows.items():
            key = chunk.policy if topic == layout.STEPS else topic
            content.setdefault(key, bytearray()).extend(rows.tobytes())
            layouts[key] = rows.dtype
    if layout.TICKS not in content:
        raise Refused(f"{path}: holds no tick; the run ended before it began")
    arrays = {topic: np.frombuffer(content[topic], layouts[topic]) for topic in content}
    for number, policy in recording.policies.items():
        policy.steps = arrays.get(number, policy.steps)
    recording.ticks, recording.steps = arrays[layout.TICKS], next(iter(recording.policies.values())).steps
    recording.truth = arrays.get(layout.TRUTH)
    return recording


@dataclass(frozen=True)
class Chunk:
    rows: dict[str, Rows]
    wire: layout.Columns
    policy: int  # of all its ticks and steps

    @property
    def batch(self) -> Batch:
        return Batch(self.rows[layout.TICKS], self.rows[layout.STEPS], self.wire)


def read_chunks(recording: Recording) -> Iterator[Chunk]:
    """One at a time, in flat memory. All but the arrays is filled into `recording` on the way."""
    path, decoder = recording.path, _Decoder(recording)
    try:
        with path.open("rb") as file:
            for record in StreamReader(file, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES).records:
                if isinstance(record, records.Chunk) and _is_ours(recording):
                    yield decoder.decode(record)
                elif isinstance(record, records.Attachment):
                    recording.attachments[record.name] = record.data
                    if record.name == layout.POLICY:
                        recording._introduce(recording.about, record.name)
                elif isinstance(record, records.Metadata) and record.name == layout.LATER:
                    about = dict(json.loads(record.metadata["json"]))
                    recording._introduce(about, layout.later_attachment(about["policy"]))
                elif isinstance(record, records.Metadata) and record.name == layout.ABOUT:
                    recording.about = dict(json.loads(record.metadata["json"]))
                elif isinstance(record, records.Metadata) and record.name == layout.RESULT:
                    recording.result = dict(json.loads(record.metadata["json"]))
                elif isinstance(record, records.DataEnd):
                    break
    except OSError as error:
        raise Refused(f"{path}: cannot be read ({error.strerror}); check the path") from None
    except (*_DAMAGE, RecursionError) as error:
        recording.damage = f"the file is cut off or damaged ({type(error).__name__})"
    _is_ours(recording)


def _is_ours(recording: Recording) -> bool:
    version = recording.about.get("format")
    if isinstance(version, int) and version > layout.FORMAT:
        raise Refused(
            f"{recording.path}: has format {version}, which is newer than this Spinal; upgrade Spinal"
        )
    if version is None or layout.ROBOT not in recording.attachments or not recording.policies:
        raise Refused(f"{recording.path}: is not a recording of Spinal, or is cut off before its first tick")
    return True


class _Decoder:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._channel_of_topic: dict[str, int] = {}
        self._schemas: dict[int, bytes] = {}
        self._channels: dict[int, tuple[str, bytes]] = {}

    def decode(self, chunk: records.Chunk) -> Chunk:
        size = zstandard.frame_content_size(chunk.data) if chunk.compression == "zstd" else 0
        if max(size, chunk.uncompressed_size) > MAX_RECORD_BYTES:
            raise ValueError("too large")
        messages: dict[int, list[bytes]] = {}
        for record in breakup_chunk(chunk, validate_crc=True):
            if isinstance(record, records.Message):
                messages.setdefault(record.channel_id, []).append(record.data)
            elif isinstance(record, records.Schema):
                self._schemas[record.id] = record.data
            elif isinstance(record, records.Channel):
                self._channels[record.id] = record.topic, self._schemas[record.schema_id]
                self._channel_of_topic[record.topic] = record.id
        rows, wires = {}, {}
        for number, (topic, schema) in self._channels.items():
            contents = messages.get(number, [])
            if topic == layout.EVENTS:
                self._recording.events += map(json.loads, contents)
            elif topic == layout.WIRE:
                wires[topic] = layout.unpack_columns(schema, b"".join(contents))
            elif topic in (layout.TICKS, layout.TRUTH):
                rows[topic] = np.frombuffer(b"".join(contents), layout.row_layout(schema))
        policy = int(rows[layout.TICKS]["policy"][0])
        first = self._recording.policies[policy].about is self._recording.about
        number = self._channel_of_topic[layout.STEPS if first else f"{layout.STEPS}/{policy}"]
        content, schema = b"".join(messages.get(number, [])), self._channels[number][1]
        rows[layout.STEPS] = np.frombuffer(content, layout.row_layout(schema))
        return Chunk(rows, wires[layout.WIRE], policy)
