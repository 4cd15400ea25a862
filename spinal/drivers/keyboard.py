"""Single key presses from a terminal or a pipe."""

import os
import re
import select
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CLOSED = "closed"
MOVING_KEYS = "ag"  # these count only when typed alone, so never as part of pasted text
SEQUENCE_WAIT_S = 0.02
_KEY = re.compile(r"\x1b(?:\[\[.|[\[O][0-9;]*[A-Za-z~]|.)|.", re.DOTALL)
_UNFINISHED = re.compile(rb"\x1b(\[\[|[\[O][0-9;]*)?\Z")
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
        if _UNFINISHED.search(typed) and select.select([descriptor], [], [], SEQUENCE_WAIT_S)[0]:
            typed += os.read(descriptor, 4096)
    except OSError:
        return [CLOSED]
    text = typed.decode("latin-1")
    return [_name(key, alone=key == text.strip()) for key in _KEY.findall(text)] or [CLOSED]


def _name(key: str, alone: bool) -> str:
    if key[-1] == " ":
        return " "
    if len(key) > 1:
        return _ARROWS.get(key[-1], "") if len(key) > 2 and key[2] != "[" else ""
    # A capital A may be the late end of an arrow.
    return "" if key.lower() in MOVING_KEYS and not (alone and key.islower()) else key.lower()
