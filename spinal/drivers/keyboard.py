"""Single key presses from a terminal or a pipe."""

import os
import re
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CLOSED = "closed"
_KEY = re.compile(r"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}


@contextmanager
def single_keys(descriptor: int) -> Iterator[None]:
    """Deliver keys without Enter. Keys typed earlier are dropped, so that none of them arms the robot."""
    if not os.isatty(descriptor):
        yield
        return
    before = termios.tcgetattr(descriptor)
    tty.setcbreak(descriptor, termios.TCSAFLUSH)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may have hung up
            termios.tcsetattr(descriptor, termios.TCSANOW, before)


def in_foreground(descriptor: int) -> bool:
    """Reading the terminal from a background job would suspend the process."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return True  # a pipe, or not this process's own terminal


def read_keys(descriptor: int, wait_s: float) -> list[str]:
    """Lower-case characters, arrows by name, or `CLOSED`."""
    try:
        if not select.select([descriptor], [], [], wait_s)[0]:
            return []
        typed = os.read(descriptor, 4096)
    except OSError:
        return [CLOSED]
    keys = _KEY.findall(typed.decode("latin-1"))
    return [_ARROWS.get(key[-1], "") if len(key) > 1 else key.lower() for key in keys] or [CLOSED]
