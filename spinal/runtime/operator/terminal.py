"""An operator's terminal: its keys, and whether anyone is still at the other end.

A stalled SSH connection closes nothing, so the terminal is asked again and again where its cursor is.
Each answer and each key is a sign of life.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spinal.common.processes import Priority, become_realtime
from spinal.common.records import Record, record
from spinal.drivers.inputs import keyboard
from spinal.drivers.inputs.keyboard import ESTOP_KEY, STOP_KEYS

SILENT_NS = 750_000_000  # key repeat starts after up to 660 ms
QUERY_NS = 100_000_000
QUERY_AGAIN_NS = 500_000_000  # without an answer
BACKLOG_NS = 300_000_000  # in which a connection that comes back delivers what was typed meanwhile
POLL_S = 0.025
MAX_ANSWER_POLLS = 30
NEVER_STALE = (*STOP_KEYS, "0", keyboard.CLOSED)


class TerminalState(Record):
    """When the terminal was last heard. It is shared, so that one process can read and another judge."""

    heard_ns: int
    asked_ns: int
    awaits_answer: bool
    answers: bool  # it has at least once
    in_backlog: bool
    backlog_until_ns: int


class Terminal:
    """Reads keys, and tells whether the terminal has gone silent.

    A pipe is never silent, because a script does not wait for a person.
    """

    def __init__(self, descriptor: int, clock: Callable[[], int], answers: bool = False) -> None:
        """With `answers`, it is known to answer, so a connection that has already hung is noticed."""
        self.descriptor, self._clock, self._keys = descriptor, clock, keyboard.KeyReader(descriptor)
        self._is_terminal = os.isatty(descriptor)
        self._state = record(TerminalState)
        self._is_queried = self._is_terminal and not keyboard.is_multiplexed(descriptor)
        self._state.heard_ns, self._state.answers = clock(), answers

    @property
    def answers(self) -> bool:
        """Whether the terminal has ever answered a cursor query."""
        return bool(self._state.answers)

    @property
    def is_silent(self) -> bool:
        state = self._state
        return self._is_terminal and bool(self._clock() - state.heard_ns > SILENT_NS or state.in_backlog)

    @property
    def advice(self) -> str:
        """Why a velocity ended, and what the operator can do about it."""
        if self.answers:
            return "the terminal was silent; check the link"
        return "hold Enter to keep moving in this terminal"

    def read(self, wait_s: float) -> list[str]:
        """Return the keys, the e-stop first. Of those that waited in a hung connection, only stops count."""
        keys, state = self._keys.read(wait_s), self._state
        if not keys:
            return []
        now_ns = self._clock()
        if state.answers and now_ns - state.heard_ns > SILENT_NS:
            state.in_backlog, state.backlog_until_ns = True, now_ns + BACKLOG_NS
        are_stale = bool(state.in_backlog)
        state.heard_ns = now_ns
        if keyboard.ANSWER in keys and self._is_queried:  # Shift+F3 can look like an answer
            state.answers, state.awaits_answer = True, False
            state.in_backlog = are_stale and now_ns < state.backlog_until_ns
        keys = [key for key in keys if key != keyboard.ANSWER and (key in NEVER_STALE or not are_stale)]
        return sorted(keys, key=lambda key: key != ESTOP_KEY)

    def read_last_answer(self) -> list[str]:
        """Wait for an answer that is on its way, or the shell would get it. Returns the keys before it."""
        keys: list[str] = []
        state = self._state
        for _ in range(MAX_ANSWER_POLLS):  # the clock may have ended with the run
            if not state.awaits_answer or self._clock() - state.heard_ns > SILENT_NS:
                break
            keys += self.read(POLL_S)
        return keys

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Query the cursor in a thread that nobody waits for, since a write to a hung terminal blocks."""
        done = threading.Event()
        if self._is_queried:
            threading.Thread(target=self._query_cursor, args=(done,), daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _query_cursor(self, done: threading.Event) -> None:
        become_realtime(Priority.ESTOP)  # it shares an interpreter lock with the e-stop key
        state = self._state
        while not done.wait(POLL_S):
            now_ns = self._clock()
            # Less and less often, because a shell gets the answers that come after the run.
            pause_ns = (
                max(QUERY_AGAIN_NS, (now_ns - state.heard_ns) // 4) if state.awaits_answer else QUERY_NS
            )
            if now_ns - state.asked_ns >= pause_ns:
                state.asked_ns, state.awaits_answer = now_ns, True
                with suppress(OSError):  # it has hung up, or was opened for reading only
                    os.write(self.descriptor, keyboard.QUERY)


def answers_queries(descriptor: int) -> bool:
    """Find out whether a terminal answers cursor queries. Keys that are typed meanwhile are dropped."""
    if keyboard.is_multiplexed(descriptor):
        return False
    terminal = Terminal(descriptor, time.monotonic_ns)
    with keyboard.single_keys(descriptor), terminal.asking():
        for _ in range(MAX_ANSWER_POLLS):
            if not terminal.answers:
                terminal.read(POLL_S)
    return terminal.answers
