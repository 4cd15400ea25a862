"""Decorators that compile per-tick code with numba."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

from spinal.common.compiler.calls import declare_inner, declare_part
from spinal.common.compiler.dispatcher import dispatcher_of
from spinal.common.compiler.lowering import OPTIONS
from spinal.common.compiler.progress import compilations
from spinal.common.handles import Handle, declare_method

__all__ = ["OPTIONS", "bind", "compilations", "inner", "kernel", "method", "separate"]

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if numba.config.DISABLE_JIT:
        return function
    return cast(Function, dispatcher_of(function))


def inner(function: Function) -> Function:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    declare_inner(function)
    return function


def separate(function: Function) -> Function:
    """Like `inner`, for a function with much code behind it, which is compiled and cached on its own.

    Kernels share that code, and the cores share the work of compiling. It is never inlined, and it returns
    a bool, an int, a float or None, as annotated.
    """
    declare_part(function)
    return function


def method(function: Function) -> Function:
    """Let kernels call a method of a named tuple. The call is direct, as each class is compiled apart."""
    declare_method(function)
    return inner(function)


def bind(
    function: Callable[..., Result], *arguments: object, then: tuple[object, ...] = ()
) -> Callable[..., Result]:
    """Compile or load a kernel without running it, and return it with its first arguments filled in.

    Calls skip numba's dispatch, so the remaining arguments must have the types of the examples in `then`.
    """
    if numba.config.DISABLE_JIT:
        return partial(function, *arguments)
    passed = [Handle(each) if isinstance(each, tuple) else each for each in arguments]
    return partial(cast(Any, function).compile(tuple(map(numba.typeof, (*passed, *then)))), *passed)
