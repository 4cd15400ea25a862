"""Decorators that compile per-tick code with numba."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from spinal.common.handles import Handle

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*|.*)", re.MULTILINE)
# Without numba's runtime a kernel cannot allocate, and pays for no reference counts.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _FirstCompilation(event.Listener):  # type: ignore[misc]
    """Explains the wait."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("spinal."):
            self.said = True
            logging.getLogger("spinal").warning("Compiling for this machine, once. That can take a minute.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    users_choice = numba.config.CACHE_DIR
    # numba notices edits to a kernel's own file only, and would run stale code from the files it calls.
    numba.config.CACHE_DIR = str(Path(users_choice or home / "spinal") / _digest(function.__module__))
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_choice


def inner(function: Function) -> Function:
    """Let kernels call a function. Called from Python, it stays plain Python."""
    return cast(Function, register_jitable(**OPTIONS)(function))


def bind(
    function: Callable[..., Result], *arguments: object, then: tuple[object, ...] = ()
) -> Callable[..., Result]:
    """A kernel with its first arguments filled in, compiled or loaded from disk but not run.

    Calls skip numba's dispatch, so the remaining arguments must have the types of the examples in `then`.
    """
    if numba.config.DISABLE_JIT:
        return partial(function, *arguments)
    passed = [Handle(each) if isinstance(each, tuple) else each for each in arguments]
    return partial(cast(Any, function).compile(tuple(map(numba.typeof, (*passed, *then)))), *passed)


@cache
def _digest(module: str) -> str:
    """A hash of a module's source and of all that it imports from Spinal or its own package."""
    sources: dict[str, str] = {}
    waiting, packages = [module], ("spinal", module.partition(".")[0])
    while waiting:
        name = waiting.pop()
        if name not in sources and name.partition(".")[0] in packages:
            sources[name], imported = _read(name)
            waiting += imported
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:16]


@cache
def _read(module: str) -> tuple[str, list[str]]:
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    source = Path(path).read_text("utf-8") if path.endswith(".py") else ""
    imported = []
    for origin, names in _IMPORT.findall(source):
        imported += [origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))]
    return source, imported
