"""Named child processes and real-time scheduling."""

import contextlib
import ctypes
import gc
import os
import select
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from itertools import pairwise
from pathlib import Path

from spinal.common.errors import Refused

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_MCL_CURRENT, _MCL_ONFAULT = 1, 4
_PR_SET_PDEATHSIG = 1
_SYS_PIDFD_OPEN = 434  # on x86 and ARM alike


class Priority(IntEnum):
    """SCHED_FIFO priorities. All stay below the 50 of the interrupt threads that deliver frames."""

    WATCHDOG = 48
    SERVO = 46
    ESTOP = 44
    POLICY = 42
    TRANSPORT = 40  # threads that pass frames to and from an adapter or an emulator


def become_realtime(priority: Priority, thread: int = 0) -> bool:
    """Move a thread, by default the calling one, to SCHED_FIFO, where that is allowed."""
    try:
        os.sched_setscheduler(thread, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(priority))
    except PermissionError:
        return False
    return True


def keep_in_memory() -> None:
    """Lock this process's pages in memory where that is allowed, since a page fault costs many ticks."""
    ctypes.CDLL(None).mlockall(_MCL_CURRENT | _MCL_ONFAULT)


def may_be_realtime() -> bool:
    """Return whether this process may use SCHED_FIFO, by trying it in a temporary thread."""
    allowed: list[bool] = []
    trial = threading.Thread(target=lambda: allowed.append(become_realtime(Priority.WATCHDOG)))
    trial.start()
    trial.join()
    return allowed[0]


@contextlib.contextmanager
def handling_stop_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """Call `handle` on a stop signal within the block. Outside the main thread this does nothing."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda caught, _: handle(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def name_process(name: str) -> None:
    Path("/proc/self/comm").write_text(name)


def is_readable(descriptor: int, wait_s: float = 0.0) -> bool:
    """Return whether a descriptor is readable within `wait_s`. A pidfd is readable once its process ends."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(wait_s * 1000))


def _open_pidfd(pid: int) -> int:
    """Open a pidfd by a raw system call: Python from conda or uv, and glibc before 2.36, lack a wrapper."""
    descriptor = int(
        ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_SYS_PIDFD_OPEN, pid, 0)))
    )
    if descriptor < 0:
        raise Refused(
            f"cannot watch a process (pidfd_open: {os.strerror(ctypes.get_errno())}); "
            f"Spinal needs Linux 5.3 or later with that call allowed, and this is {os.uname().release}"
        )
    return descriptor


class Child:
    """A forked process. It shares Spinal's records, and keeps only the descriptors it is given.

    It ignores the signals that a terminal sends to the whole group: the supervisor stops the robot first.
    """

    def __init__(self, name: str, work: Callable[[], None], descriptors: Iterable[int]) -> None:
        self.name = name
        self._reaped = False
        os.close(_open_pidfd(os.getpid()))  # start nothing that cannot be watched
        unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                _run_and_exit(name, work, descriptors)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, unblocked)
        self.pidfd = _open_pidfd(self.pid)

    def has_ended(self, wait_s: float = 0.0) -> bool:
        return self._reaped or is_readable(self.pidfd, wait_s)

    def end(self, grace_s: float) -> None:
        """Give the process time to exit by itself, then kill it."""
        if self._reaped:
            return
        if not self.has_ended(grace_s):
            os.kill(self.pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self.pid, 0)
        os.close(self.pidfd)
        self._reaped = True


def reap_ended(children: list[Child]) -> None:
    """Reap the processes that have ended, and remove them from the list."""
    for child in [each for each in children if each.has_ended()]:
        child.end(grace_s=0)
        children.remove(child)


def _run_and_exit(name: str, work: Callable[[], None], descriptors: Iterable[int]) -> None:
    status = 1
    try:
        gc.freeze()  # the parent's objects must never be finalised here
        name_process(name)
        for number in (*STOP_SIGNALS, signal.SIGTSTP):
            signal.signal(number, signal.SIG_IGN)
        signal.set_wakeup_fd(-1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        # Not up to the limit, which can be a billion: some builds of Python close them one by one.
        end = 1 + max(int(entry.name) for entry in Path("/proc/self/fd").iterdir())
        kept = sorted({2, *(each for each in descriptors if each > 2), end})
        for low, high in pairwise(kept):
            os.closerange(low + 1, high)
        os.dup2(2, 1)  # stdout is the supervisor's, for its JSON
        # Line-buffered, because a user's term may print, and nothing is flushed when this process ends.
        with contextlib.redirect_stdout(os.fdopen(1, "w", 1, errors="backslashreplace", closefd=False)):
            work()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


@contextlib.contextmanager
def short_path(folder: Path, name: str) -> Iterator[str]:
    """Yield a short path to a file in `folder`, because a socket's path may have only 107 bytes."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)
