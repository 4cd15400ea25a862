"""Annotated classes as numpy records, so that kernels use named fields and mypy checks them."""

import ctypes
import math
import mmap
import os
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Vector = Annotated[Floats, np.float64, 3]
Quaternion = Annotated[Floats, np.float64, 4]  # w, x, y, z
Blocks = weakref.WeakSet[mmap.mmap]

_LIBC = ctypes.CDLL(None, use_errno=True)
_ALL_BLOCKS = Blocks()
_blocks: ContextVar[Blocks] = ContextVar("blocks", default=_ALL_BLOCKS)


class Record:
    """Declares a C struct. A field is a float, int, bool, Record, or `Annotated[type, dtype, *shape]`."""


Row = TypeVar("Row", bound=Record)


class Table(Protocol[Row]):
    """A numpy array of records."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Row]: ...
    def __getitem__(self, index: int) -> Row: ...
    def __setitem__(self, index: int, row: Row) -> None: ...


class _FieldsByName(np.record):  # type: ignore[misc]
    """A row whose fields are attributes. `np.record` takes seven times as long to find one."""

    def __getattribute__(self, name: str) -> Any:
        if name in _NUMPY_NAMES:
            return object.__getattribute__(self, name)
        try:
            value = _get_field(self, name)
        except ValueError:
            raise AttributeError(f"the record has no field '{name}'") from None
        return value.view(_by_name(value.dtype)) if type(value) is np.void else value

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            self[name] = value
        except ValueError:
            super().__setattr__(name, value)  # fails too, with the error that fits the name or the value


_NUMPY_NAMES = frozenset(dir(_FieldsByName))
_get_field: Any = np.void.__getitem__


@cache
def _by_name(struct: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype((_FieldsByName, struct))


def dtype_of(kind: type) -> np.dtype[Any]:
    """Return the numpy dtype of a `Record` class."""
    return _by_name(_struct_of(kind))


@cache
def _struct_of(kind: type) -> np.dtype[Any]:
    """Return a record class as a plain struct, because a nested `np.record` would lose its alignment."""
    fields: list[tuple[Any, ...]] = []
    for name, hint in get_type_hints(kind, include_extras=True).items():
        if name in _NUMPY_NAMES:
            raise TypeError(f"{kind.__name__}.{name} would be hidden by numpy's attribute of that name")
        if get_origin(hint) is Annotated:
            _, dtype, *shape = get_args(hint)
            fields.append((name, dtype, tuple(shape)))
        else:
            fields.append((name, _struct_of(hint) if issubclass(hint, Record) else hint))
    return np.dtype(fields, align=True)


def shared_zeros(
    shape: int | tuple[int, ...], dtype: DTypeLike = np.float64, populated: bool = True, descriptor: int = -1
) -> NDArray[Any]:
    """Allocate zeros that stay shared with forked processes. The memory is anonymous, so it cannot leak.

    With the `descriptor` of a memory file, it is that file's content instead.
    """
    count = shape if isinstance(shape, int) else math.prod(shape)
    # Populated now, because the first touch of a page costs more than a whole tick.
    flags = mmap.MAP_SHARED | (mmap.MAP_POPULATE if populated else 0)
    memory = mmap.mmap(descriptor, max(1, count * np.dtype(dtype).itemsize), flags)
    _ALL_BLOCKS.add(memory)
    _blocks.get().add(memory)
    return np.frombuffer(memory, dtype, count).reshape(shape)


@contextmanager
def collecting(blocks: Blocks) -> Iterator[None]:
    """Add to `blocks` all shared memory that this thread allocates meanwhile."""
    token = _blocks.set(blocks)
    try:
        yield
    finally:
        _blocks.reset(token)


def make_read_only(spared: Iterable[Any]) -> None:
    """Make all shared memory read-only in this process, but for the page-aligned `spared` buffers."""
    for block in _ALL_BLOCKS:
        _protect(block, mmap.PROT_READ)
    for buffer in spared:
        _protect(buffer, mmap.PROT_READ | mmap.PROT_WRITE)


def _protect(buffer: Any, rights: int) -> None:
    content = np.frombuffer(buffer, np.uint8)
    start, size = ctypes.c_void_p(content.ctypes.data), ctypes.c_size_t(content.size)
    if _LIBC.mprotect(start, size, rights):
        raise OSError(ctypes.get_errno(), f"mprotect: {os.strerror(ctypes.get_errno())}")


def paged_rows(count: int, length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Allocate shared rows of at least this length, in whole pages so that each can be protected alone."""
    per_page = mmap.PAGESIZE // np.dtype(dtype).itemsize
    return shared_zeros((count, math.ceil(length / per_page) * per_page), dtype)


def paged_table(kind: type[Row], count: int) -> Table[Row]:
    """Allocate a shared table in which each row has a page of its own."""
    struct = _struct_of(cast(type, kind))
    names: list[Any] = list(struct.names or ())
    fields = {"names": names, "formats": [struct[name] for name in names], "itemsize": mmap.PAGESIZE}
    struct = np.dtype(cast(Any, fields), align=True)
    return cast(Table[Row], shared_zeros(count, _by_name(struct)))


def table(kind: type[Row], count: int) -> Table[Row]:
    """Allocate `count` zeroed records in shared memory."""
    return cast(Table[Row], shared_zeros(count, dtype_of(kind)))


def record(kind: type[Row]) -> Row:
    """Allocate one zeroed record in shared memory."""
    return table(kind, 1)[0]


def as_array(rows: Table[Any]) -> NDArray[Any]:
    """Return a table as a numpy array of the same memory, for slicing and for whole columns."""
    return cast(NDArray[Any], rows)


def field_view(row: Record, name: str) -> Any:
    """Return a view of one number in a record, whose value is `view[()]`. That is ten times as quick."""
    return np.asarray(row)[name].data


def fill(row: Record, **values: object) -> None:
    """Set fields from Python. Unlike plain assignment, a misspelt name is an error."""
    for name, value in values.items():
        cast(Any, row)[name] = value


def put_text(field: Bytes, text: str) -> None:
    """Store text in a byte field, cut or zero-padded to fit."""
    field[:] = bytearray(text.encode(errors="surrogateescape")[: len(field)].ljust(len(field), b"\0"))


def get_text(field: Bytes) -> str:
    return field.tobytes().rstrip(b"\0").decode(errors="replace")
