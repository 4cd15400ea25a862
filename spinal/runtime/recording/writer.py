"""One MCAP file, which is whole after every write."""

import fcntl
import io
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any, cast

from mcap.data_stream import RecordBuilder
from mcap.records import DataEnd, Footer
from mcap.writer import MCAP0_MAGIC, Writer

from spinal.runtime.recording import format as layout
from spinal.runtime.recording.format import Batch, Rows

_MEDIA_TYPES = {layout.ROBOT: "application/yaml", layout.MODEL: "application/xml"}


class _AlwaysEnded:
    """A file that has an ending, which each write replaces. So any reader opens it after a crash."""

    def __init__(self, path: Path) -> None:
        self.file = io.FileIO(path, "x")
        fcntl.flock(self.file, fcntl.LOCK_SH)  # keeps the pruner off it
        builder = RecordBuilder()
        DataEnd(0).write(builder)
        Footer(0, 0, 0).write(builder)
        self._ending, self._size = builder.end() + MCAP0_MAGIC, 0

    def tell(self) -> int:
        return self._size

    def write(self, content: bytes) -> None:
        whole, descriptor, done = content + self._ending, self.file.fileno(), 0
        try:
            while done < len(whole):
                done += os.pwrite(descriptor, whole[done:], self._size + done)
        except OSError:  # the disk is full, but the old ending's room is still ours
            os.pwrite(descriptor, self._ending, self._size)
            self.file.truncate(self._size + len(self._ending))
            raise
        self._size += len(content)

    def flush(self) -> None:
        pass


class RecordingFile:
    def __init__(self, path: Path, about: Mapping[str, Any], attachments: Mapping[str, bytes]) -> None:
        """`about["epoch_ns"]` is the wall clock's reading when the servo's clock read zero."""
        self.path, self._epoch_ns, self._channels = path, about["epoch_ns"], dict[str, int]()
        self._step_topics = {about["policy"]: layout.STEPS}
        self._stream = _AlwaysEnded(path)
        self.descriptor = self._stream.file.fileno()
        self._writer = Writer(cast(IO[bytes], self._stream), chunk_size=1 << 40)
        try:
            self._writer.start(library="spinal")
            self._writer.add_metadata(layout.ABOUT, {"json": json.dumps(about)})
            for name, content in attachments.items():
                self._attach(name, content)
        except OSError:
            self.close()
            path.unlink()
            raise

    @property
    def size(self) -> int:
        return self._stream.tell()

    def _attach(self, name: str, content: bytes) -> None:
        self._writer.add_attachment(0, 0, name, _MEDIA_TYPES.get(name, "application/octet-stream"), content)

    def introduce(self, about: Mapping[str, Any], content: bytes) -> None:
        """A policy, before any batch of its own. Each is stored once."""
        if (number := about["policy"]) not in self._step_topics:
            self._step_topics[number] = f"{layout.STEPS}/{number}"
            self._attach(layout.later_attachment(number), content)
            self._writer.add_metadata(layout.LATER, {"json": json.dumps(about)})

    def add(self, batch: Batch, truth: Rows | None, events: Iterable[Mapping[str, Any]]) -> None:
        """One chunk, which ends with the batch's wire message. All of it has one policy."""
        steps = self._step_topics[batch.ticks["policy"][0]]
        for topic, rows in ((layout.TICKS, batch.ticks), (steps, batch.steps), (layout.TRUTH, truth)):
            if rows is not None:
                channel, content, size = (
                    self._channel(topic, layout.row_schema(rows)),
                    rows.tobytes(),
                    rows.itemsize,
                )
                for index, stamp in enumerate((rows["time_ns"] + self._epoch_ns).tolist()):
                    self._writer.add_message(
                        channel, stamp, content[index * size : (index + 1) * size], stamp
                    )
        for event in events:
            channel = self._channel(layout.EVENTS, json.dumps(layout.EVENT_SCHEMA).encode())
            stamp = event["time_ns"] + self._epoch_ns
            self._writer.add_message(channel, stamp, json.dumps(event).encode(), stamp)
        channel = self._channel(layout.WIRE, layout.column_schema(batch.wire))
        stamp = int(batch.ticks["time_ns"][-1]) + self._epoch_ns
        self._writer.add_message(channel, stamp, layout.pack_columns(batch.wire), stamp)
        self._writer.flush()

    def _channel(self, topic: str, schema: bytes) -> int:
        if topic not in self._channels:
            language, encoding = ("jsonschema", "json") if topic == layout.EVENTS else ("ros1msg", "ros1")
            kind, _, policy = topic[1:].partition("/")
            name = layout.TYPE_NAMES.get(f"/{kind}", "spinal/Event") + policy
            number = self._writer.register_schema(name, language, schema)
            self._channels[topic] = self._writer.register_channel(topic, encoding, number)
        return self._channels[topic]

    def finish(self, result: Mapping[str, Any]) -> None:
        """Add how the run went, and the index."""
        self._writer.add_metadata(layout.RESULT, {"json": json.dumps(result)})
        self._writer.finish()
        self._stream.file.truncate(self.size)

    def close(self) -> None:
        self._stream.file.close()
