"""Names compiled code by a hash of all that went into it. numba notices edits to a kernel's own file only."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import EnumMeta
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.registry import cpu_target

from spinal.common import handles

# The key holds the versions of these, in place of their code.
_LIBRARIES = {"numba", "llvmlite", "numpy", *sys.stdlib_module_names}
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
# These generate code, but no kernel names them.
_GENERATORS = handles.__file__, *sorted(Path(__file__).parent.glob("*.py"))


def key_of(function: Callable[..., Any], arguments: Sequence[Any], result: Any, kind: str) -> str:
    """Return the name of a function's code for these numba types. `kind` tells apart its forms."""
    machine = cpu_target.target_context.codegen().magic_tuple(), numba.config.BOUNDSCHECK, numba.config.OPT
    key = hashlib.sha256(repr((_VERSIONS, machine, [*map(_describe_type, arguments)], result, kind)).encode())
    for piece in (*map(_hash_of_file, _GENERATORS), *_describe(function, set())):
        key.update(piece)
    return f"{function.__name__}-{key.hexdigest()[:32]}"


@cache
def _describe_type(kind: Any) -> object:
    if isinstance(kind, handles.HandleType):
        members = [(name, _describe_type(member)) for name, member in kind.members.items()]
        return kind.name, members, [*_describe(tuple(kind.methods.values()), set())]
    return str(kind)


def _describe(value: object, seen: set[object]) -> Iterator[bytes]:
    """Yield bytes that identify a value for the cache key. A function includes what it calls and reads."""
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, FunctionType) and not _is_library(value.__module__):
        yield value.__qualname__.encode()
        if value not in seen:
            seen.add(value)
            yield from _describe_function(value, seen)
    elif isinstance(value, CodeType):
        yield value.co_code + repr(value.co_names).encode()
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, tuple | frozenset):
        yield repr((len(value), getattr(value, "_fields", ()))).encode()
        for each in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _describe(each, seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, int | float | complex | str | bytes | None):
        yield repr(value).encode()
    elif isinstance(value, EnumMeta):
        yield repr(value.__members__).encode()
    else:
        yield repr((getattr(value, "__name__", type(value).__name__), getattr(value, "_fields", ()))).encode()


def _describe_function(function: FunctionType, seen: set[object]) -> Iterator[bytes]:
    """Identify a function by its loaded code, as its file may be edited, and by that file, for overloads."""
    yield _source_of(function.__module__)
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    yield from _describe((function.__code__, function.__defaults__, enclosed), seen)
    names, scopes = _names_in(function.__code__), [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            yield from _describe(value, seen)
            is_own_module = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_own_module and not any(vars(value) is known for known in scopes):
                yield _source_of(value.__name__)
                scopes.append(vars(value))


def _names_in(code: CodeType) -> list[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in nested for name in _names_in(each))]


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _source_of(module: str) -> bytes:
    """Return a hash of the module's file, if it has one."""
    return _hash_of_file(getattr(sys.modules.get(module), "__file__", None) or "")


@cache
def _hash_of_file(path: Path | str) -> bytes:
    with suppress(OSError):
        return hashlib.sha256(Path(path).read_bytes()).digest()
    return b""
