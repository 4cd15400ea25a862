"""Decorators that compile per-tick code with numba."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from spinal.common.handles import Handle, declare_method
from spinal.common.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

# Without numba's runtime a kernel cannot allocate, and pays for no reference counts.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _Compilations(event.Listener):  # type: ignore[misc]
    """Counts the kernels that start to compile, and logs a message at the first, to explain the wait."""

    count = 0

    def on_start(self, started: Any) -> None:
        if not started.data["dispatcher"].py_func.__module__.startswith("spinal."):
            return
        self.count += 1
        if self.count == 1:
            logging.getLogger("spinal").warning("Compiling for this machine, once. That can take a minute.")

    def on_end(self, ended: Any) -> None:
        pass


compilations = _Compilations()
event.register("numba:compile", compilations)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    if numba.config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function, OPTIONS)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    return cast(Function, register_jitable(**OPTIONS)(function))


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
