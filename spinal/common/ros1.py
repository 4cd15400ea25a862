"""Named numpy columns in the ROS 1 encoding, which is exactly a packed numpy record."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIELD = re.compile(r"^(bool|u?int(?:8|16|32|64)|float(?:32|64))(\[\d*\])? (\w+)$", re.MULTILINE)
Rows = NDArray[Any]
Columns = Mapping[str, NDArray[Any]]


def as_rows(columns: Columns) -> Rows:
    """Pack columns into one message for each row. A column of zero width is left out."""
    kept = {name: column for name, column in columns.items() if 0 not in column.shape[1:]}
    layout = [(name, column.dtype.newbyteorder("<"), column.shape[1:]) for name, column in kept.items()]
    rows = np.empty(len(kept["time_ns"]), layout)
    for name, column in kept.items():
        rows[name] = column
    return rows


def row_schema(rows: Rows) -> bytes:
    """Return the ROS 1 message definition of one row."""
    sizes = {name: "".join(f"[{size}]" for size in rows[name].shape[1:]) for name in rows.dtype.names or ()}
    return "".join(f"{rows[name].dtype.name}{size} {name}\n" for name, size in sizes.items()).encode()


@cache
def _name_of(kind: np.dtype[Any]) -> str:
    """Return a dtype's name. It is cached: numpy takes microseconds, and this runs between policy steps."""
    return kind.name


def column_schema(columns: Columns) -> bytes:
    """Return the ROS 1 definition of a message that holds each column as an array."""
    return "".join(f"{_name_of(column.dtype)}[] {name}\n" for name, column in columns.items()).encode()


def pack_columns(columns: Columns) -> bytes:
    return b"".join(column.size.to_bytes(4, "little") + column.tobytes() for column in columns.values())


@lru_cache
def row_layout(schema: bytes) -> np.dtype[Any]:
    """Return the numpy dtype that a definition from `row_schema` describes."""
    fields = _FIELD.findall(schema.decode())
    return np.dtype([(name, kind, (int(size[1:-1]),) if size else ()) for kind, size, name in fields])


def unpack_columns(schema: bytes, content: bytes | memoryview) -> Columns:
    columns, offset = {}, 0
    for name, kind in _column_types(schema):
        count = int.from_bytes(content[offset : offset + 4], "little")
        columns[name] = np.frombuffer(content, kind, count, offset + 4)
        offset += 4 + columns[name].nbytes
    return columns


@lru_cache
def _column_types(schema: bytes) -> list[tuple[str, np.dtype[Any]]]:
    return [(name, np.dtype(kind)) for kind, _, name in _FIELD.findall(schema.decode())]
