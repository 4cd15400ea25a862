"""Calls from a kernel to a function that is chosen at run time, such as a drive family's encoder.

Each is compiled on its own, and only if a robot uses it. An address stays valid in forked processes too.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.errors import NumbaError
from numba.extending import intrinsic, overload

from spinal.common.compiler import parts
from spinal.common.compiler.keys import key_of
from spinal.common.compiler.linking import Part
from spinal.common.errors import Refused
from spinal.common.kernels import OPTIONS
from spinal.common.records import dtype_of

_FUNCTIONS: dict[int, Callable[..., int]] = {}


@cache
def address_of(function: Callable[..., int], *kinds: type) -> int:
    """Compile `function` and return its address for `call`.

    It takes records or ints of these kinds, and returns an int or a bool.
    """
    address = id(function)
    if not numba.config.DISABLE_JIT:
        passed = tuple(types.int64 if kind is int else numba.from_dtype(dtype_of(kind)) for kind in kinds)
        part = Part(function, passed, types.int64)
        try:
            address = parts.address_of(key_of(*part, "part"), part)
        except (NumbaError, KeyError) as error:  # KeyError: a field that a record lacks
            raise Refused(f"{function.__module__}.{function.__name__}: does not compile: {error}") from None
    _FUNCTIONS[address] = function
    return address


def call(address: int, *arguments: object) -> int:
    """Call the function at `address`. Nothing checks the arguments against the kinds in `address_of`."""
    return _FUNCTIONS[address](*arguments)


def _jump(_context: Any, address: Any, arguments: Any) -> Any:
    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        target = builder.inttoptr(values[0], convention.get_function_type(types.int64, kinds).as_pointer())
        passed = cgutils.unpack_tuple(builder, values[1])
        return convention.call_function(builder, target, types.int64, kinds, passed)[1]

    return types.int64(address, arguments), lower


jump = intrinsic(_jump)
overload(call, jit_options=OPTIONS, strict=False)(lambda address, *arguments: _call)


def _call(address: int, *arguments: object) -> Any:
    return jump(address, arguments)
