"""Annotated classes as numpy records, so that kernels use named fields and mypy checks them."""

import math
import mmap
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Vector = Annotated[Floats, np.float64, 3]
Quaternion = Annotated[Floats, np.float64, 4]  # w, x, y, z


class Record:
    """Declares a C struct. A field is a float, int, bool, Record, or `Annotated[type, dtype, *shape]`."""


Row = TypeVar("Row", bound=Record)


class Table(Protocol[Row]):
    """A numpy array of records."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Row]: ...
    def __getitem__(self, index: int) -> Row: ...
    def __setitem__(self, index: int, row: Row) -> None: ...


def dtype_of(kind: type) -> np.dtype[Any]:
    return np.dtype((np.record, _struct_of(kind)))


@cache
def _struct_of(kind: type) -> np.dtype[Any]:
    """As a field of another record, an `np.record` would lose its alignment."""
    fields: list[tuple[Any, ...]] = []
    for name, hint in get_type_hints(kind, include_extras=True).items():
        if hasattr(np.record, name):
            raise TypeError(f"{kind.__name__}.{name} would be hidden by numpy's attribute of that name")
        if get_origin(hint) is Annotated:
            _, dtype, *shape = get_args(hint)
            fields.append((name, dtype, tuple(shape)))
        else:
            fields.append((name, _struct_of(hint) if issubclass(hint, Record) else hint))
    return np.dtype(fields, align=True)


def shared_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Zeros that stay shared with forked processes. The memory has no name, so none is left behind."""
    count = shape if isinstance(shape, int) else math.prod(shape)
    # Populated now, because the first touch of a page costs more than a whole tick.
    memory = mmap.mmap(-1, max(1, count * np.dtype(dtype).itemsize), mmap.MAP_SHARED | mmap.MAP_POPULATE)
    return np.frombuffer(memory, dtype, count).reshape(shape)


def table(kind: type[Row], count: int) -> Table[Row]:
    return cast(Table[Row], shared_zeros(count, dtype_of(kind)))


def record(kind: type[Row]) -> Row:
    return table(kind, 1)[0]


def as_array(rows: Table[Any]) -> NDArray[Any]:
    """The same memory, typed for slicing and whole columns."""
    return cast(NDArray[Any], rows)


def fill(row: Record, **values: object) -> None:
    """Set fields from Python. Unlike plain assignment, a misspelt name is an error."""
    for name, value in values.items():
        cast(Any, row)[name] = value


def put_text(field: Bytes, text: str) -> None:
    field[:] = bytearray(text.encode(errors="surrogateescape")[: len(field)].ljust(len(field), b"\0"))


def get_text(field: Bytes) -> str:
    return field.tobytes().rstrip(b"\0").decode(errors="replace")
