"""Reads the records of an MCAP file that may be damaged anywhere, or is still being written.

The `mcap` library trusts each record's length, so it cannot find its way back after a damaged one.
"""

import fcntl
import json
import os
import re
import struct
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from itertools import islice, pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream, RecordBuilder
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC

from spinal.common.records import Bytes
from spinal.policies.policy_file import MAX_NETWORK_BYTES
from spinal.runtime.recording import format as layout

MAX_RECORD_BYTES = MAX_NETWORK_BYTES + 1024
MAX_FOREIGN_BYTES = 1 << 22  # searched in a file that does not begin as MCAP does
MAX_RESULT_BYTES = 1 << 22
MAX_REREADS = 8  # of the whole file, spent on records that turn out to be damaged
THREADS, STRETCHES_AHEAD, STRETCH_RECORDS = 2, 4, 20  # of `read_items_in_parallel`
UNREADABLE = (
    McapError,
    zstandard.ZstdError,
    struct.error,
    ValueError,
    LookupError,
    TypeError,
    RecursionError,
)

_PREFIX = struct.Struct("<BQ")  # the opcode, and the length of the rest
_CHUNK_TIMES = struct.Struct("<9xQQ")  # of its first and last message, after the prefix
_MESSAGE_HEADER = struct.Struct("<BQH")  # the prefix, and a message's channel
_MESSAGE_DATA = 31  # where a message's data begins, after its sequence number and two times
_MESSAGES_AT_ONCE = 1024
_KEPT_HEAP_BYTES = 1 << 24
_FOOTER = struct.Struct(f"<BQQQI{len(MCAP0_MAGIC)}s")
_BLOCK_BYTES, _OVERLAP_BYTES = 1 << 18, 64
# How a chunk, a metadata record and an attachment of Spinal's begin.
_BEGINNING = re.compile(
    rb"\x06.{4}\0{4}.{28}\x04\0\0\0zstd|\x0c.{4}\0{4}\x06\0\0\0[a-z]{6}|\x09.{4}\0{20}.\0\0\0[a-z]", re.DOTALL
)


def _ending() -> bytes:
    builder = RecordBuilder()
    records.DataEnd(0).write(builder)
    records.Footer(0, 0, 0).write(builder)
    return bytes(builder.end() + MCAP0_MAGIC)


ENDING = _ending()  # of a file without an index


class Damage(NamedTuple):
    """A stretch of bytes that cannot be read."""

    start: int
    end: int | None  # None if nothing intact follows


class Metadata(NamedTuple):
    """A metadata record of Spinal's, with its JSON decoded."""

    name: str
    content: dict[str, Any]


Item = records.Chunk | records.Attachment | Metadata | Damage


def checked(name: str, content: Mapping[str, Any]) -> dict[str, str]:
    """Return the fields of a metadata record with a checksum, since MCAP has none for these."""
    text = json.dumps(content)
    return {"json": text, "crc32": _checksum(name, text)}


def _checksum(name: str, text: str) -> str:
    return f"{zlib.crc32((name + text).encode()):08x}"


def is_being_written(file: BinaryIO) -> bool:
    """Return whether a recorder still holds its shared lock on the file."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.flock(file, fcntl.LOCK_UN)
    return False


def settled_size(file: BinaryIO) -> tuple[int, bytes]:
    """Return how many of the file's bytes will never change, and the ending that makes a whole file of them.

    Each write replaces the ending of a recording, so its last bytes must not be copied.
    """
    descriptor, growing = file.fileno(), is_being_written(file)
    size = os.fstat(descriptor).st_size
    if not growing or os.pread(descriptor, len(MCAP0_MAGIC), 0) != MCAP0_MAGIC:
        return size, b""
    return max(_record_boundaries(descriptor, size - len(ENDING))), ENDING


def _record_boundaries(descriptor: int, size: int) -> Iterator[int]:
    """Yield where the first record begins and where each ends, by lengths that nothing has checked."""
    yield (offset := len(MCAP0_MAGIC))
    while len(prefix := os.pread(descriptor, _PREFIX.size, offset)) == _PREFIX.size:
        opcode, length = _PREFIX.unpack(prefix)
        offset += _PREFIX.size + length
        if opcode == Opcode.DATA_END or offset > size:
            return
        yield offset


def read_items_in_parallel(file: BinaryIO, size: int, ended: bool) -> Generator[Item]:
    """Yield what `read_items` does. Up to the first damage, threads decompress stretches of the file."""

    def read_stretch(start: int, end: int) -> list[Item] | None:
        items: list[Item] = []
        for item in read_items(file, end, ended=False, start=start):
            if isinstance(item, Damage):
                return None
            items.append(item)
        return items

    # Once glibc has freed a block this large, it keeps smaller ones, and their pages need no new faults.
    bytes(_KEPT_HEAP_BYTES)
    offset, boundaries = len(MCAP0_MAGIC), _record_boundaries(file.fileno(), size)
    stretches = pairwise(islice(boundaries, 0, None, STRETCH_RECORDS))
    with suppress(RuntimeError), ThreadPoolExecutor(THREADS) as pool:  # no thread starts while Python exits
        tasks = ((pool.submit(read_stretch, start, end), end) for start, end in stretches)
        ahead = deque(islice(tasks, STRETCHES_AHEAD))
        while ahead and (items := ahead[0][0].result()) is not None:
            ahead.extend(islice(tasks, 1))
            _, offset = ahead.popleft()
            yield from items
    yield from read_items(file, size, ended, start=offset)


def read_items(
    file: BinaryIO,
    size: int,
    ended: bool = True,
    is_wanted: Callable[[int, int], bool] | None = None,
    start: int = len(MCAP0_MAGIC),
) -> Generator[Item]:
    """Yield each intact record from `start` to `size`, and the damage between. Chunks come decompressed.

    Unless the file is `ended`, it may stop after any record. `is_wanted` gets the log times of a chunk's
    first and last message, and a chunk that it rejects is not read.
    """
    descriptor, offset, wasted = file.fileno(), start, 0
    damaged_from = None if os.pread(descriptor, len(MCAP0_MAGIC), 0) == MCAP0_MAGIC else 0
    while offset < size and wasted <= MAX_REREADS * size:
        body = b""
        try:
            opcode, length = _PREFIX.unpack(os.pread(descriptor, _PREFIX.size, offset))
            if length > min(MAX_RECORD_BYTES, size - offset - _PREFIX.size):
                raise ValueError("too long")
            item = None
            if not (is_wanted and _is_skipped(descriptor, offset, opcode, is_wanted)):
                body = os.pread(descriptor, length, offset + _PREFIX.size)
                item = _parse(opcode, body)
        except UNREADABLE:
            damaged_from = offset if damaged_from is None else damaged_from
            end = size if damaged_from else min(size, MAX_FOREIGN_BYTES)
            offset, wasted = _next_beginning(descriptor, offset + 1, end) or size, wasted + len(body)
            continue
        if damaged_from is not None:
            yield Damage(damaged_from, offset)
        if opcode == Opcode.DATA_END:
            return
        if item:
            yield item
        offset, damaged_from = offset + _PREFIX.size + length, None
    if ended or damaged_from is not None:
        yield Damage(offset if damaged_from is None else damaged_from, None)


def _is_skipped(descriptor: int, offset: int, opcode: int, is_wanted: Callable[[int, int], bool]) -> bool:
    if opcode != Opcode.CHUNK:
        return False
    # No checksum covers the times, so they are trusted only if the bytes around them are as expected.
    beginning = os.pread(descriptor, _OVERLAP_BYTES, offset)
    return bool(_BEGINNING.match(beginning)) and not is_wanted(*_CHUNK_TIMES.unpack_from(beginning))


def _next_beginning(descriptor: int, start: int, end: int) -> int | None:
    for offset in range(start, end, _BLOCK_BYTES):
        if found := _BEGINNING.search(os.pread(descriptor, _BLOCK_BYTES + _OVERLAP_BYTES, offset)):
            return offset + found.start()
    return None


def _parse(opcode: int, body: bytes) -> Item | None:
    """Parse a record. Raises unless it fills its length exactly, and has the right checksum if it has one."""
    if opcode == Opcode.MESSAGE_INDEX and len(body) == 6 + int.from_bytes(body[2:6], "little"):
        return None
    if opcode == Opcode.DATA_END and len(body) == 4:
        return None
    stream = ReadDataStream(BytesIO(body))
    item: Item | None = None
    if opcode == Opcode.HEADER:
        records.Header.read(stream)
    elif opcode == Opcode.CHUNK:
        item = _decompressed(records.Chunk.read(stream))
    elif opcode == Opcode.METADATA:
        item = _metadata(records.Metadata.read(stream))
    elif opcode == Opcode.ATTACHMENT and zlib.crc32(body[:-4]).to_bytes(4, "little") == body[-4:]:
        item = records.Attachment.read(stream)
    if not body or stream.count != len(body):
        raise ValueError("not a record")
    return item


def _decompressed(chunk: records.Chunk) -> records.Chunk:
    if max(zstandard.frame_content_size(chunk.data), chunk.uncompressed_size) > MAX_RECORD_BYTES:
        raise ValueError("too large")
    chunk.data, chunk.compression = zstandard.decompress(chunk.data, chunk.uncompressed_size), ""
    if zlib.crc32(chunk.data) != chunk.uncompressed_crc:
        raise ValueError("wrong checksum")
    return chunk


class ChunkContent(NamedTuple):
    """The records in a chunk."""

    schemas: list[records.Schema]
    channels: list[records.Channel]
    messages: dict[int, list[Bytes]]  # by channel, in arrays that have a row for each message's data


def split_chunk(chunk: records.Chunk) -> ChunkContent:
    """Split a decompressed chunk. The library makes an object of each message, which is many times slower."""
    found, data, offset = ChunkContent([], [], {}), chunk.data, 0
    while offset < len(data):
        opcode, length, channel = _MESSAGE_HEADER.unpack_from(data, offset)
        size, count = _PREFIX.size + length, 1
        if opcode == Opcode.MESSAGE:
            count = _count_alike(data, offset, size)
            rows = np.frombuffer(data, np.uint8, count * size, offset).reshape(count, size)
            found.messages.setdefault(channel, []).append(rows[:, _MESSAGE_DATA:])
        elif opcode in (Opcode.SCHEMA, Opcode.CHANNEL):
            stream = ReadDataStream(BytesIO(data[offset + _PREFIX.size : offset + size]))
            if opcode == Opcode.SCHEMA:
                found.schemas.append(records.Schema.read(stream))
            else:
                found.channels.append(records.Channel.read(stream))
        offset += count * size
    return found


def _count_alike(data: bytes, offset: int, size: int) -> int:
    """Count the messages in a row that have the size and the channel of the one at `offset`."""
    room = min((len(data) - offset) // size, _MESSAGES_AT_ONCE)
    if not room or size < _MESSAGE_DATA:
        raise ValueError("a message has an impossible length")
    headers = np.ndarray(room, f"S{_MESSAGE_HEADER.size}", data, offset, size)
    return int((headers != headers[0]).argmax()) or room


def _metadata(record: records.Metadata) -> Metadata | None:
    """Decode a metadata record, or return None if another program added it. Format 1 has no checksums."""
    name, fields = record.name, record.metadata
    if name not in layout.METADATA and not {"json", "crc32"} <= fields.keys():
        return None
    if len(fields) > 1 and fields["crc32"] != _checksum(name, fields["json"]):
        raise ValueError("wrong checksum")
    return Metadata(name, dict(json.loads(fields["json"])))


def read_result(file: BinaryIO) -> dict[str, Any]:
    """Return how the run went. Empty if the file has no index, and an error if that is damaged.

    The library would first parse the index of every chunk, which takes long for a long run.
    """

    def records_from(offset: int) -> Iterator[Any]:
        file.seek(offset)
        return StreamReader(file, skip_magic=True, record_size_limit=MAX_RESULT_BYTES).records

    footer = next(records_from(os.fstat(file.fileno()).st_size - _FOOTER.size))
    if not footer.summary_offset_start:
        return {}
    groups = records_from(footer.summary_offset_start)
    group = next(each for each in groups if each.group_opcode == Opcode.METADATA_INDEX)
    index = next(each for each in records_from(group.group_start) if each.name == layout.RESULT)
    return dict(json.loads(next(records_from(index.offset)).metadata["json"]))


def read_about(file: BinaryIO) -> dict[str, Any]:
    """Return the metadata that describes a recording, or its copy. Empty for any other file."""
    is_damaged = False
    for item in read_items(file, os.fstat(file.fileno()).st_size):
        is_damaged |= isinstance(item, Damage)
        if isinstance(item, Metadata) and item.name == layout.ABOUT:
            return item.content
        if isinstance(item, Metadata) and item.name == layout.BACKUP and layout.ABOUT in item.content:
            return dict(item.content[layout.ABOUT][0])
        if not is_damaged:
            break
    return {}
