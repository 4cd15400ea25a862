"""Linux system calls for kernels, which make them without Python or the GIL, and memory fences."""

import ctypes
import platform
import select
import time
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, type_callable

from spinal.common.kernels import inner

SECOND = 1_000_000_000  # times are integer nanoseconds
MILLISECOND = 1_000_000
MICROSECOND = 1_000
NEVER = 1 << 62  # a time later than any other

# Linux's timer interrupt comes on whole milliseconds. This clock runs behind, so its deadlines avoid them.
_BEHIND_NS = 200 * MICROSECOND
_MONOTONIC, _REALTIME, _ABSOLUTE = 1, 0, 1
_READABLE = select.POLLIN
_REORDERS = platform.machine() != "x86_64"  # x86 only lets a load pass an earlier store
_int, _long, _words = types.int32, types.intp, types.CPointer(types.int64)


def _declare(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


read = _declare("read", _long, _int, _long, _long)
write = _declare("write", _long, _int, _long, _long)
recvmmsg = _declare("recvmmsg", _int, _int, _long, _int, _int, _long)
sendmmsg = _declare("sendmmsg", _int, _int, _long, _int, _int)
kill = _declare("kill", _int, _int, _int)
current_cpu = _declare("sched_getcpu", _int)
_errno_location = _declare("__errno_location", types.CPointer(_int))
_clock_gettime = _declare("clock_gettime", _int, _int, _words)
_clock_nanosleep = _declare("clock_nanosleep", _int, _int, _int, _words, _long)
_ppoll = _declare("ppoll", _int, _words, _long, _words, _long)
_eventfd_read = _declare("eventfd_read", _int, _int, _words)
_eventfd_write = _declare("eventfd_write", _int, _int, _long)


def _two_words(_context: Any) -> Any:
    def build(_target: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64), size=2)

    return _words(), build


def _address_of(_context: Any, row: Any) -> Any:
    def build(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], cgutils.intp_t)

    return _long(row), build


def _copy_record(_context: Any, target: Any, source: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(builder.load(arguments[1]), arguments[0])
        return context.get_dummy_value()

    return (types.none(target, source), build) if target == source else None


def _full_fence(_context: Any) -> Any:
    def build(target: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        builder.fence("seq_cst")
        return target.get_dummy_value()

    return types.none(), build


two_words = intrinsic(_two_words)  # stack space for a timespec or a pollfd
address_of = intrinsic(_address_of)  # of a record
copy_record = intrinsic(_copy_record)
full_fence = intrinsic(_full_fence)  # unlike `fence`, it also keeps a load behind an earlier store


@cache
def full_fence_for_python() -> Callable[[], None]:
    """Compile a full fence that keeps the GIL. Neither Python nor the C library offers one."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    module = binding.parse_assembly("define void @full_fence() { fence seq_cst ret void }")
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    address = engine.get_function_address("full_fence")
    engine.detach()  # the code must stay for as long as the process does
    return ctypes.PYFUNCTYPE(None)(address)


def fence() -> None:
    """Order accesses to shared memory, in a kernel or in Python. On x86 this takes no instruction.

    A writer calls it between the data and the word that announces them. A reader calls it between that word
    and the data. Without both calls, an ARM processor may show the new word with the old data.
    """
    if _REORDERS:
        full_fence_for_python()()


def _build_fence(target: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
    builder.fence("acq_rel")
    return target.get_dummy_value()


type_callable(fence)(lambda _context: lambda: types.none)
lower_builtin(fence)(_build_fence)
fence()  # compiles now, so that no real-time process has to


def now_ns() -> int:
    """Read the runtime's monotonic clock from Python. Kernels use `monotonic_ns`."""
    return time.monotonic_ns() - _BEHIND_NS


@inner
def errno() -> int:
    return int(_errno_location()[0])


@inner
def _clock_ns(clock: int) -> int:
    timespec = two_words()
    _clock_gettime(clock, timespec)
    return int(timespec[0] * SECOND + timespec[1])


@inner
def monotonic_ns() -> int:
    return _clock_ns(_MONOTONIC) - _BEHIND_NS


@inner
def wall_clock_ns() -> int:
    return _clock_ns(_REALTIME)


@inner
def sleep_until(deadline_ns: int) -> None:
    timespec = two_words()
    timespec[0], timespec[1] = divmod(deadline_ns + _BEHIND_NS, SECOND)
    while monotonic_ns() < deadline_ns:  # a signal can cut a sleep short
        _clock_nanosleep(_MONOTONIC, _ABSOLUTE, timespec, 0)


@inner
def wait_readable(descriptor: int, deadline_ns: int) -> bool:
    """Wait until a descriptor is readable or the deadline passes, and return whether it is readable."""
    pollfd, timespec = two_words(), two_words()
    pollfd[0] = _READABLE << 32 | descriptor
    timespec[0], timespec[1] = divmod(max(0, deadline_ns - monotonic_ns()), SECOND)
    return bool(_ppoll(pollfd, 1, timespec, 0) > 0)


@inner
def signal_eventfd(eventfd: int) -> None:
    """Wake whoever waits on a non-blocking eventfd."""
    _eventfd_write(eventfd, 1)


@inner
def wait_eventfd(eventfd: int, deadline_ns: int) -> None:
    """Wait until an eventfd is signalled or the deadline passes, and clear the signal."""
    if wait_readable(eventfd, deadline_ns):
        _eventfd_read(eventfd, two_words())
