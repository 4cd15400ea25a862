"""The record of a clock that may stand still, which the servo shares with whatever simulates its robot."""

import os
from contextlib import ExitStack
from typing import cast

from spinal.common.records import Record, dtype_of, fill, record, shared_zeros


class WaitingClock(Record):
    """The time that the servo and the simulated devices share."""

    is_used: bool
    tick_ns: int  # of the servo's next or present tick
    devices_ns: int  # the devices have run until then
    devices_eventfd: int
    servo_eventfd: int
    lag_ns: int  # behind the wall clock
    waited_ns: int  # the part of that lag since the first tick
    heartbeats: int  # of the servo, also while it waits
    policy_delay_ns: int  # how long each result is withheld, as an injected fault
    hung_request: int  # that time no longer waits for

    is_outside: bool  # the devices are another program's simulation, which waits for nobody
    devices_heartbeats: int  # also while that is paused
    is_abandoned: bool  # the simulation or the supervisor is gone, so a pause may never end
    runs_free: bool  # on the wall clock, until the simulation moves again
    stood_ns: int  # `devices_ns` when it began to run free


def clock_in(descriptor: int) -> WaitingClock:
    """Return the clock that a memory file holds, which unlike anonymous memory survives an `exec`."""
    os.ftruncate(descriptor, dtype_of(WaitingClock).itemsize)
    return cast(WaitingClock, shared_zeros(1, dtype_of(WaitingClock), descriptor=descriptor)[0])


def open_waiting_clock(stack: ExitStack, descriptor: int | None = None) -> WaitingClock:
    """Make a clock, in a memory file if one is given. Its eventfds close with `stack`."""
    clock = record(WaitingClock) if descriptor is None else clock_in(descriptor)
    fill(clock, is_used=True)
    for name in ("devices_eventfd", "servo_eventfd"):
        eventfd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        stack.callback(os.close, eventfd)
        fill(clock, **{name: eventfd})
    return clock
