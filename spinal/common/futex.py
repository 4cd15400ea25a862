"""A word of shared memory on which Python threads sleep, and which a kernel wakes without ever blocking."""

import ctypes
import platform
from collections.abc import Callable
from functools import partial

from numba import types

from spinal.common import libc
from spinal.common.kernels import inner
from spinal.common.records import Record

# The C library has no function for this system call. Other 64-bit processors share the generic number.
_FUTEX = {"x86_64": 202, "ppc64le": 221, "s390x": 238}.get(platform.machine(), 98)
_WAIT, _WAKE, _EVERYONE = 0, 1, (1 << 31) - 1
_syscall = types.ExternalFunction("syscall", types.intp(*[types.intp] * 4))


class Futex(Record):
    """A futex. The system reads the first 32 bits."""

    awaited: int  # a thread sets it to 1 before it sleeps


@inner
def wake_all(word: Futex) -> None:
    """Wake the threads that wait. If none does, no system call is made."""
    libc.full_fence()
    if word.awaited:
        word.awaited = 0
        _syscall(_FUTEX, libc.address_of(word), _WAKE, _EVERYONE)


def waiter(address: int, timeout_ns: int) -> Callable[[], object]:
    """Return a function that sleeps, without the GIL, while the word at this address is 1."""
    timespec = (ctypes.c_long * 2)(*divmod(timeout_ns, libc.SECOND))
    return partial(ctypes.CDLL(None).syscall, *map(ctypes.c_long, (_FUTEX, address, _WAIT, 1)), timespec)
