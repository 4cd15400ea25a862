"""Reads recordings as arrays. A damaged stretch of a file loses only what it held."""

import contextlib
import json
import math
import mmap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from mcap import records
from mcap.reader import SeekingReader

from spinal.common.errors import Refused
from spinal.common.files import parse_yaml
from spinal.common.libc import SECOND
from spinal.common.records import Bytes
from spinal.common.ros1 import Columns, Rows, row_layout, unpack_columns
from spinal.policies.policy_file import PolicyFile, parse_policy
from spinal.robot.robot_file import Robot, parse_robot
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording import format as layout
from spinal.runtime.recording.format import TickBatch
from spinal.runtime.recording.mcap_records import (
    MAX_RECORD_BYTES,
    UNREADABLE,
    Damage,
    Item,
    Metadata,
    read_items,
    read_items_in_parallel,
    settled_size,
    split_chunk,
)
from spinal.runtime.recording.versions import renumbered, with_classic_buses

GROWTH = 1.25  # of an array that is full
TimeSpan = tuple[float, float]  # in nanoseconds on the servo's clock, with both ends


@dataclass
class RecordedPolicy:
    """One policy of a recording, with its file and its steps."""

    name: str
    about: dict[str, Any] = field(repr=False)
    origin: Path = field(repr=False)
    content: bytes = field(repr=False)  # empty if it was lost to damage
    steps: Rows = field(default_factory=lambda: np.empty(0), repr=False)

    @cached_property
    def file(self) -> PolicyFile:
        if not self.content:
            raise Refused(f"{self.origin}: is damaged; `spinal report` still reads the rest of the recording")
        return parse_policy(self.origin, self.content)


@dataclass
class Recording:
    """The content of a recording.

    `ticks`, `steps` and `truth` are structured arrays: `ticks["position"]` is ticks by joints.
    `policy` and `steps` are those of the file's first policy. `policies` has all, by `ticks["policy"]`.
    """

    path: Path
    about: dict[str, Any] = field(default_factory=dict)
    result: dict[str, Any] | None = None  # None if the recording was cut short
    damage: str | None = None  # where the file is damaged or cut off, if it is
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
        robot = parse_robot(content, Path(self.about["robot_path"]))
        return with_classic_buses(robot) if self.about["format"] == 1 else robot

    @property
    def policy(self) -> PolicyFile:
        return self.policies[self.about["policy"]].file


def without_ticks(recording: Recording) -> Refused:
    """Return the error for a recording that holds no tick."""
    return Refused(f"{recording.path}: holds no tick; {recording.damage or 'the run ended before it began'}")


class _GrowingRows:
    """Collects rows. Unlike a `bytearray`, it lets other threads run while it fills new pages."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        self._size, self._layout = 0, np.dtype(np.void)

    def extend(self, rows: Rows) -> None:
        start, self._size, self._layout = self._size, self._size + rows.nbytes, rows.dtype
        if self._size > len(self._memory):
            self._memory.resize(int(GROWTH * self._size))
        np.frombuffer(self._memory, np.uint8)[start : self._size] = rows.view(np.uint8)

    def finish(self) -> Rows:
        if not self._size:
            return np.empty(0, self._layout)
        self._memory.resize(self._size)
        return np.frombuffer(self._memory, self._layout)


def load_recording(path: Path | str, from_s: float | None = None, to_s: float | None = None) -> Recording:
    """Read all that is intact in a recording, or only a span of seconds from the policy's start."""
    recording, content = Recording(Path(path)), defaultdict[str | int, _GrowingRows](_GrowingRows)
    span_ns = None if from_s is None and to_s is None else _span_ns(recording.path, from_s, to_s)
    for chunk in read_chunks(recording, span_ns, in_parallel=span_ns is None):
        for topic, rows in chunk.rows.items():
            key = chunk.policy if topic == layout.STEPS else topic
            content[key].extend(rows[_is_within(span_ns, rows["time_ns"])] if span_ns else rows)
    arrays = {key: rows.finish() for key, rows in content.items()}
    if span_ns and not len(arrays.get(layout.TICKS, ())):
        reason = recording.damage or "both count from the policy's start"
        raise Refused(f"{path}: has no tick between from_s and to_s; {reason}")
    if layout.TICKS not in arrays:
        raise without_ticks(recording)
    if span_ns:
        recording.events = [each for each in recording.events if _is_within(span_ns, each["time_ns"])]
    for number, policy in recording.policies.items():
        policy.steps = arrays.get(number, policy.steps)
    recording.ticks, recording.steps = arrays[layout.TICKS], next(iter(recording.policies.values())).steps
    recording.truth = arrays.get(layout.TRUTH)
    return recording


def _is_within(span_ns: TimeSpan, time_ns: Any) -> Any:
    """Return whether a time, or each of an array of times, lies in the span."""
    return (span_ns[0] <= time_ns) & (time_ns <= span_ns[1])


def _span_ns(path: Path, from_s: float | None, to_s: float | None) -> TimeSpan:
    first_s, last_s = -math.inf if from_s is None else from_s, math.inf if to_s is None else to_s
    if not first_s <= last_s:
        raise Refused(f"from_s and to_s: should be a start and a later end, not {first_s:g} and {last_s:g}")
    recording = Recording(path)
    chunks = (chunk.rows[layout.TICKS] for chunk in read_chunks(recording))
    start_ns = find_start(recording, (renumbered(ticks, recording.about) for ticks in chunks)).policy_ns
    return start_ns + first_s * SECOND, start_ns + last_s * SECOND


class RunStart(NamedTuple):
    """When a recorded run began, on the servo's clock."""

    first_tick_ns: int
    policy_ns: int  # the first tick in which a policy ran, or else the first tick


def find_start(recording: Recording, blocks: Iterable[Rows]) -> RunStart:
    """Take blocks of the recording's ticks, with this release's phase numbers, until a policy runs."""
    first_ns = None
    for ticks in blocks:
        first_ns = int(ticks["time_ns"][0]) if first_ns is None else first_ns
        if len(running_ns := ticks["time_ns"][ticks["phase"] == Phase.RUNNING]):
            return RunStart(first_ns, int(running_ns[0]))
    if first_ns is None:
        raise without_ticks(recording)
    return RunStart(first_ns, first_ns)


@dataclass(frozen=True)
class RecordingChunk:
    """What the recorder wrote at one time: rows by topic, raw inputs, and perhaps a snapshot."""

    rows: dict[str, Rows]
    wire: Columns
    policy: int  # of all its ticks and steps
    state: Columns | None  # a snapshot from just before its first tick

    @property
    def batch(self) -> TickBatch:
        return TickBatch(self.rows[layout.TICKS], self.rows[layout.STEPS], self.wire)


def read_chunks(
    recording: Recording, span_ns: TimeSpan | None = None, in_parallel: bool = False
) -> Iterator[RecordingChunk]:
    """Yield the chunks one at a time. All but the arrays is filled into `recording` on the way.

    Chunks that lie outside `span_ns` may be left out. `in_parallel` uses threads, so do not fork meanwhile.
    """
    try:
        with recording.path.open("rb") as file:
            yield from _ChunkReader(recording, file).chunks(span_ns, in_parallel)
    except OSError as error:
        raise Refused(f"{recording.path}: cannot be read ({error.strerror}); check the path") from None


class _ChunkReader:
    """Decodes one open file, and reads the backups if it is damaged."""

    def __init__(self, recording: Recording, file: BinaryIO) -> None:
        self._recording, self._file = recording, file
        self._size, ending = settled_size(file)
        self._ended, self._damages, self._next_tick = not ending, list[Damage](), 0
        self._later: dict[int, dict[str, Any]] = {}  # what the file says of each policy beside its first
        self._schemas: dict[int, bytes] = {}
        self._topics: dict[int, str] = {}  # by channel
        self._layouts: dict[str, bytes] = {}  # by topic

    def chunks(self, span_ns: TimeSpan | None, in_parallel: bool) -> Iterator[RecordingChunk]:
        if in_parallel:
            items = read_items_in_parallel(self._file, self._size, self._ended)
        else:
            is_wanted = partial(self._overlaps, span_ns) if span_ns else None
            items = read_items(self._file, self._size, self._ended, is_wanted)
        with contextlib.closing(items):  # ends the threads before the file closes
            for item in items:
                try:
                    chunk = self._take(item)
                except UNREADABLE:  # its checksum is right, but what it needs is lost
                    self._recording.damage = self._recording.damage or "a part of the file is damaged"
                    continue
                if chunk:
                    yield chunk
        self._refuse_unless_ours()

    def _overlaps(self, span_ns: TimeSpan, *log_times_ns: int) -> bool:
        about = self._recording.about
        if about.get("format", 1) == 1:  # it defines a channel only in the chunk that first uses it
            return True
        times_ns = [each - about["epoch_ns"] for each in log_times_ns]
        return bool(span_ns[0] <= max(times_ns) and min(times_ns) <= span_ns[1])

    def _take(self, item: Item) -> RecordingChunk | None:
        recording = self._recording
        if isinstance(item, Damage):
            self._note(item)
        elif isinstance(item, records.Attachment):
            recording.attachments[item.name] = item.data
        elif isinstance(item, records.Chunk):
            self._refuse_unless_ours()
            return self._decode(item)
        elif item.name == layout.ABOUT:
            recording.about = item.content
        elif item.name == layout.RESULT:
            recording.result = item.content
        elif item.name == layout.LATER:
            self._later[item.content["policy"]] = item.content
        elif item.name == layout.BACKUP:  # the chunk that defined its channels may have been left out
            self._define_copied_channels(item.content)
        return None

    def _note(self, damage: Damage) -> None:
        self._damages.append(damage)
        first, more = self._damages[0], len(self._damages) - 1
        how = "damaged" if first.end is not None else "cut off or damaged"
        others = f", and in {more:,} more place(s)" if more else ""
        self._recording.damage = f"the file is {how} at byte {first.start:,}{others}"
        if not more and damage.end is not None:
            self._read_backups()

    def _read_backups(self) -> None:
        """Recover what later chunks need from the copies. Format 1 repeats only channels, in its index."""
        recording = self._recording
        for item in read_items(self._file, self._size):
            if isinstance(item, Metadata) and item.name == layout.BACKUP:
                copies = item.content
                for about in copies.get(layout.ABOUT, []):
                    recording.about = recording.about or dict(about)
                for robot in copies.get(layout.ROBOT, []):
                    recording.attachments[layout.ROBOT] = robot.encode()
                self._later |= {about["policy"]: about for about in copies.get(layout.LATER, [])}
                self._define_copied_channels(copies)
        with contextlib.suppress(Exception):  # the index may be damaged in any way
            self._file.seek(0)
            if summary := SeekingReader(self._file, record_size_limit=MAX_RECORD_BYTES).get_summary():
                for number in summary.channels.keys() - self._topics.keys():
                    channel = summary.channels[number]
                    self._define(number, channel.topic, summary.schemas[channel.schema_id].data)

    def _define_copied_channels(self, copies: dict[str, Any]) -> None:
        for number, topic, schema in copies.get(layout.CHANNELS, []):
            self._define(number, topic, schema.encode())

    def _define(self, channel: int, topic: str, schema: bytes) -> None:
        self._topics[channel], self._layouts[topic] = topic, schema

    def _refuse_unless_ours(self) -> None:
        recording = self._recording
        path, version = recording.path, recording.about.get("format")
        if isinstance(version, int) and version > layout.FORMAT:
            raise Refused(f"{path}: has format {version}, which is newer than this Spinal; upgrade Spinal")
        if version is None or layout.ROBOT not in recording.attachments:
            raise Refused(f"{path}: is not a recording of Spinal, or is cut off before its first tick")

    def _policy(self, number: int) -> RecordedPolicy:
        recording, is_first = self._recording, number == self._recording.about["policy"]
        if number not in recording.policies:
            about = recording.about if is_first else self._later[number]
            name = layout.POLICY if is_first else layout.later_attachment(number)
            origin, content = Path(f"{recording.path}: {name}"), recording.attachments.get(name, b"")
            recording.policies[number] = RecordedPolicy(str(about["policy_name"]), about, origin, content)
        return recording.policies[number]

    def _decode(self, chunk: records.Chunk) -> RecordingChunk:
        messages = self._messages(chunk)

        def content(topic: str) -> tuple[bytes, bytes | memoryview]:
            parts = [each.ravel().data for each in messages.get(topic, [])]
            return self._layouts[topic], parts[0] if len(parts) == 1 else b"".join(parts)

        def rows_of(topic: str) -> Rows:
            packed = np.concatenate(messages[topic]) if topic in messages else b""
            return np.frombuffer(packed, row_layout(self._layouts[topic]))

        rows = {topic: rows_of(topic) for topic in (layout.TICKS, layout.TRUTH) if topic in self._layouts}
        ticks, first = rows[layout.TICKS], self._policy(self._recording.about["policy"])
        if ticks["tick"][0] < self._next_tick:
            raise ValueError("out of order")
        number = int(ticks["policy"][0])
        if first.steps.dtype.names is None and layout.STEPS in self._layouts:
            # A span may hold only later policies, and the first one's steps still have their columns.
            first.steps = np.empty(0, row_layout(self._layouts[layout.STEPS]))
        rows[layout.STEPS] = rows_of(
            layout.STEPS if self._policy(number) is first else f"{layout.STEPS}/{number}"
        )
        state = unpack_columns(*content(layout.STATE)) if layout.STATE in messages else None
        decoded = RecordingChunk(rows, unpack_columns(*content(layout.WIRE)), number, state)
        self._recording.events += (
            json.loads(row.tobytes()) for rows in messages.get(layout.EVENTS, []) for row in rows
        )
        self._next_tick = int(ticks["tick"][-1]) + 1
        return decoded

    def _messages(self, chunk: records.Chunk) -> dict[str, list[Bytes]]:
        """Return a chunk's messages by topic. Those of a channel that is lost are left out."""
        content = split_chunk(chunk)
        self._schemas |= {schema.id: schema.data for schema in content.schemas}
        for channel in content.channels:
            self._define(channel.id, channel.topic, self._schemas[channel.schema_id])
        return {
            self._topics[number]: each for number, each in content.messages.items() if number in self._topics
        }
