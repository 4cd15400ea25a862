"""Compiles parts on every core, and loads their machine code into this process.

Code calls a part by its key, so a part that several kernels call, such as the tick, is compiled once.
"""

import gc
import logging
import os
import pickle
import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from llvmlite import binding as llvm
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from spinal.common.compiler import store
from spinal.common.compiler.linking import LazyLibrary, Part, environments_of
from spinal.common.compiler.lowering import lower
from spinal.common.compiler.progress import compilations
from spinal.common.errors import Refused
from spinal.common.processes import Child

MOST_WORKERS = 8
HUNG_S = 600.0  # without a word from any worker; a part takes seconds, or a minute on a slow board

_ADDRESSES: dict[str, int] = {}  # of the parts in this process, by key
_LOADED: list["MachineCode"] = []  # keeps their environments in memory


class MachineCode(NamedTuple):
    """A compiled part."""

    object_file: bytes
    calls: list[str]  # the keys of other parts
    environments: list[Any]
    is_portable: bool  # it holds no address that is valid in this process only


def address_of(key: str, part: Part) -> int:
    """Load or compile a part, and return the address of its code."""
    with global_compiler_lock:
        provide({key: part})
    return _ADDRESSES[key]


def load(key: str, fresh: Mapping[str, MachineCode] | None = None) -> bool:
    """Load a part and those that it calls, from `fresh` or the cache. Return whether all were there."""
    if key in _ADDRESSES:
        return True
    code = (fresh or {}).get(key) or store.read(key)
    if code is None or not all(load(each, fresh) for each in code.calls):
        return False
    codegen = cpu_target.target_context.codegen()
    codegen._engine._ee.add_object_file(llvm.ObjectFileRef.from_data(code.object_file))
    codegen._engine.finalize_object()
    for each in code.environments:
        codegen.set_env(each.env_name, each)
    _ADDRESSES[key] = codegen._engine.get_function_address(key)
    _LOADED.append(code)
    return True


def provide(parts: Mapping[str, Part]) -> None:
    """Load these parts, and first compile those that the cache lacks."""
    if missing := {key: part for key, part in parts.items() if not load(key)}:
        with compilations.running(), ExitStack() as stack:
            fresh = _Build(stack).run(missing)
        for key in missing:
            if not load(key, fresh):
                raise RuntimeError(f"{key}: was compiled, but a part that it calls is missing")


def _compile(key: str, part: Part) -> Iterator[Any]:
    """Yield the parts that a part calls, so that their compilation can start; and then its machine code."""
    library = LazyLibrary(key)
    lowered = lower(*part, library)
    library._final_module.get_function(lowered.fndesc.llvm_func_name).name = key
    yield (calls := library.all_parts())
    module = library.optimised({key})
    is_portable = not any(each.name.startswith("numba.dynamic.globals") for each in module.global_variables)
    yield MachineCode(library.codegen._tm.emit_object(module), [*calls], environments_of(module), is_portable)


def _work(line: Connection) -> None:
    """Compile the parts that arrive. The parent repeats one that fails, and so gets its error."""
    gc.disable()  # a worker is too short-lived for its garbage to matter
    with suppress(Exception):
        while True:
            for message in _compile(*pickle.loads(line.recv_bytes())):
                line.send_bytes(dumps(message))


def _open_line() -> tuple[Connection, Connection]:
    """Return both ends of a worker's line. The first gives up on a message that stalls halfway."""
    near, far = socket.socketpair()
    near.setblocking(True)  # whatever default timeout the program has set
    far.setblocking(True)
    timeval = struct.pack("ll", *divmod(round(HUNG_S * 1e6), 10**6))
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        near.setsockopt(socket.SOL_SOCKET, option, timeval)
    return Connection(near.detach()), Connection(far.detach())


class _Build:
    """Compiles some parts, and all that they turn out to call. Its workers end with `stack`."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._parts: dict[str, Part] = {}
        self._waiting: list[str] = []
        self._done: dict[str, MachineCode] = {}
        self._workers: dict[Connection, Child] = {}
        self._idle: list[Connection] = []
        self._busy: dict[Any, str] = {}  # each worker's line, and the key of its part
        cores = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
        self._may_start = cores if cores > 1 else 0

    def run(self, parts: Mapping[str, Part]) -> dict[str, MachineCode]:
        self._add(parts)
        while self._waiting or self._busy:
            # A fork is not worth its time for the first part, if that is the only one so far.
            while self._waiting and len(self._parts) > 1 and (line := self._free_worker()):
                self._busy[line] = key = self._waiting.pop(0)
                with suppress(OSError):  # its loss shows when the line is read
                    line.send_bytes(dumps((key, self._parts[key])))
            if not self._busy:
                self._compile_here(self._waiting.pop(0))
            elif ready := wait(self._busy, HUNG_S):
                for each in ready:
                    self._receive(each)
            else:
                logging.getLogger("spinal").warning(
                    f"spinal-compile: no answer for {HUNG_S:g} s, so this process does its work"
                )
                for each in list(self._busy):
                    self._take_over(each)
        return self._done

    def _add(self, parts: Mapping[str, Part]) -> None:
        new = {key: part for key, part in parts.items() if key not in self._parts and not load(key)}
        self._parts |= new
        self._waiting += new
        compilations.expect(len(new))

    def _free_worker(self) -> Connection | None:
        if not self._idle and self._may_start:
            self._may_start -= 1
            with suppress(OSError, Refused):  # without memory for a worker, fewer do the work
                near, far = _open_line()
                self._stack.callback(near.close)
                with far:
                    worker = Child("spinal-compile", lambda: _work(far), [far.fileno()])
                self._stack.callback(worker.end, grace_s=0)
                self._workers[near] = worker
                self._idle.append(near)
        return self._idle.pop() if self._idle else None

    def _receive(self, line: Any) -> None:
        try:
            message = pickle.loads(line.recv_bytes())
        except (EOFError, OSError):
            self._take_over(line)
            return
        self._take(self._busy[line], message)
        if isinstance(message, MachineCode):
            del self._busy[line]
            self._idle.append(line)

    def _take_over(self, line: Connection) -> None:
        """End a worker that is lost or hangs, and compile its part."""
        self._workers[line].end(grace_s=0)
        self._compile_here(self._busy.pop(line))

    def _compile_here(self, key: str) -> None:
        for message in _compile(key, self._parts[key]):
            self._take(key, message)

    def _take(self, key: str, message: Any) -> None:
        if not isinstance(message, MachineCode):
            self._add(message)
            return
        self._done[key] = message
        if message.is_portable:
            store.write(key, message)
        compilations.finish_one()
