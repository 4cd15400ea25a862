"""Writes a request to the servo, which takes any change in its counter for one."""

import time

from spinal.common.libc import fence
from spinal.common.records import fill
from spinal.runtime.loop.memory.requests import Requests


def request(mailbox: Requests, name: str, is_supervisor: bool) -> None:
    """Change a request's counter, safely from any process.

    Two processes that both add 1 can write the same value, and one request would be lost. So only the
    supervisor counts. Any other process writes the time, which the counter has never held.
    """
    fence()
    fill(mailbox, **{name: getattr(mailbox, name) + 1 if is_supervisor else time.monotonic_ns()})
