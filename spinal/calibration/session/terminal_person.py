"""The person at a terminal. Everything is printed on stderr, so that stdout is left for results."""

import os
import sys
import termios
import tty
from collections.abc import Mapping, Sequence

from spinal.calibration.session.person import Interrupted
from spinal.common.errors import Refused
from spinal.drivers.inputs.keyboard import CLOSED, STOP_KEYS, in_foreground, read_keys
from spinal.runtime.operator.terminal import answers_queries

LONGEST_LINE = 4096


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def was_stop_typed(descriptor: int) -> bool:
    """Return whether Space, x or q waits unread, because it was pressed between two motions."""
    try:
        before = termios.tcgetattr(descriptor)
        if not in_foreground(descriptor):
            return True
        tty.setcbreak(descriptor, termios.TCSANOW)  # which lets an unfinished line through
        try:
            return bool({*STOP_KEYS, CLOSED} & set(read_keys(descriptor, 0.0)))
        finally:
            termios.tcsetattr(descriptor, termios.TCSANOW, before)
    except termios.error:
        return True


class TerminalPerson:
    """A `Person` who reads and types at this process's terminal."""

    def __init__(self, descriptor: int = 0) -> None:
        present = os.isatty(descriptor) and in_foreground(descriptor)
        self.keys: int | None = descriptor if present else None
        self.terminal_answers = False
        self._was_queried = False

    def tell(self, text: str) -> None:
        say(text)

    def confirm(self, question: str) -> bool:
        return self._ask(f"{question} [y/N]").lower() in ("y", "yes")

    def choose(self, question: str, options: Sequence[str], truth: str | None = None) -> str | None:
        numbered = {str(number): option for number, option in enumerate(options, 1)}
        say("\n".join([question, *(f"{number:>4}  {option}" for number, option in numbered.items())]))
        answers: dict[str, str | None] = {**{each.lower(): each for each in options}, **numbered, "?": None}
        while (answer := self._ask("Type a number, or ? if you cannot tell:").lower()) not in answers:
            pass
        return answers[answer]

    def pose(
        self,
        instruction: str,
        joints: Mapping[str, float],
        orientation: Sequence[float] | None = None,
        error_rad: float = 0.0,
    ) -> None:
        self._ask(f"{instruction}\nPress Enter, and keep the robot still until the next instruction.")

    def let_go(self, instruction: str) -> None:
        self._ask(f"{instruction}\nThen press Enter.")

    def _ask(self, prompt: str) -> str:
        if self.keys is None or not in_foreground(self.keys):
            raise Refused("this step needs a person at a terminal; use one, or rehearse with --sim")
        try:
            if not self._was_queried:  # now, because SSH may hang before a motion begins
                self.terminal_answers = answers_queries(self.keys)
                self._was_queried = True
            termios.tcflush(self.keys, termios.TCIFLUSH)  # nothing typed earlier may count as the answer
            print(prompt, end=" ", file=sys.stderr, flush=True)
            line = os.read(self.keys, LONGEST_LINE)
        except (OSError, termios.error):
            line = b""
        if not line:
            raise Interrupted("The terminal was closed")
        return line.decode(errors="replace").strip()
