"""Checks a program's targets and puts them into the queue."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from spinal.common.errors import Refused, suggest
from spinal.common.kernels import bind
from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.memory.stream import MAX_ROWS
from spinal.runtime.loop.stream.waypoints import LARGEST_VALUE
from spinal.runtime.streams import target_queue
from spinal.runtime.streams.target_queue import SendOutcome

Targets = ArrayLike | Mapping[str, ArrayLike] | None
SHORTEST_STEP_S, LONGEST_STEP_S, OLDEST_S = 1e-5, 3600.0, 3600.0

_ABSENT, _DOUBLE = np.zeros(0), np.dtype(np.float64)
_FIELDS = ("position", "velocity", "torque")
_NOT_FINITE = SendOutcome.NOT_FINITE.value


class TargetSender:
    """The program's end of the queue. Any of its threads may call it."""

    def __init__(self, servo: Servo, joints: Sequence[str], clock: Callable[[], int]) -> None:
        self._places, self._shape = {name: place for place, name in enumerate(joints)}, (len(joints),)
        self._clock, self._lock = clock, threading.RLock()  # a signal handler may send too
        self._put = bind(target_queue.put, servo, then=(_ABSENT, _ABSENT, _ABSENT, 0, 0, 0))
        with_any_strides = np.zeros(4)[::2]
        self._put_positions = bind(target_queue.put_positions, servo, then=(with_any_strides, 0))
        self._clear = bind(target_queue.clear, servo.stream.queue)

    def send(
        self, position: Targets, velocity: Targets, torque: Targets, dt_s: float | None, age_s: float
    ) -> int:
        """Send targets and return a `SendOutcome`, or refuse them all."""
        sent_ns = self._clock()
        if age_s:
            sent_ns -= _checked_ns("age_s", age_s, 0.0, OLDEST_S)
        # The usual call comes after a sleep, when each call into numpy costs microseconds.
        is_plain = type(position) is ndarray and position.dtype is _DOUBLE and position.ndim == 1
        if is_plain and velocity is None and torque is None and dt_s is None:
            with self._lock:
                outcome = self._put_positions(position, sent_ns)
            if outcome < _NOT_FINITE:  # otherwise the checks below say what is wrong
                return outcome
        arguments = self._arguments((position, velocity, torque), dt_s)
        with self._lock:
            outcome = self._put(*arguments, sent_ns)
        if outcome == _NOT_FINITE:
            for place, (field, values) in enumerate(zip(_FIELDS, arguments[:3], strict=True)):
                if not arguments[3] & 1 << place:
                    _require_finite(field, values, list(self._places))
        return outcome

    def clear(self) -> None:
        """Drop all targets that the servo has not taken yet."""
        with self._lock:
            self._clear()

    def _arguments(
        self, given: tuple[Targets, Targets, Targets], dt_s: float | None
    ) -> tuple[Floats, Floats, Floats, int, int]:
        """Return the three arrays flat, a bit for each that was given by name, and the time between rows."""
        step_ns = 0 if dt_s is None else _checked_ns("dt_s", dt_s, SHORTEST_STEP_S, LONGEST_STEP_S)
        arrays, named, size = [_ABSENT, _ABSENT, _ABSENT], 0, 0
        for place, values in enumerate(given):
            if values is None:
                continue
            if (by_name := _labelled(values)) is not None:
                array, named = self._by_name(_FIELDS[place], by_name, step_ns > 0), named | 1 << place
            else:
                array = self._in_order(_FIELDS[place], values, step_ns > 0)
            if size and len(array) not in (0, size):
                raise Refused(
                    "send: position, velocity and torque differ in their number of rows; match them"
                )
            arrays[place], size = array, size or len(array)
        if not size:
            raise Refused("send: there is no target; give a position, a velocity or a torque")
        return arrays[0], arrays[1], arrays[2], named, step_ns

    def _in_order(self, field: str, values: object, has_rows: bool) -> Floats:
        array = _numbers(field, values)
        if array.shape == self._shape:
            return array.ravel()
        if array.shape[1:] != self._shape:
            raise Refused(
                f"send: {field} has the shape {array.shape}; give {'rows of ' * has_rows}{len(self._places)} "
                f"numbers in the robot file's order ({', '.join(self._places)}), or a dict by name"
            )
        _check_rows(field, len(array), has_rows)
        return array.ravel()

    def _by_name(self, field: str, given: Mapping[str, ArrayLike], has_rows: bool) -> Floats:
        if unknown := [name for name in given if name not in self._places]:
            raise Refused(
                f"send: {field}: unknown joint '{unknown[0]}'; {suggest(str(unknown[0]), self._places)}"
            )
        if not given:
            return _ABSENT
        columns = _numbers(field, list(given.values()))
        if columns.ndim > 2:
            raise Refused(f"send: {field}: give each joint one number, or with dt_s a flat list of them")
        if columns.ndim == 2:
            _check_rows(field, columns.shape[1], has_rows)
        _require_finite(field, columns.T, list(given))
        array = np.full((columns.size // len(given), len(self._places)), np.nan)
        array[:, [self._places[name] for name in given]] = columns.T
        return array.ravel()


def _labelled(values: Any) -> Mapping[str, ArrayLike] | None:
    """Return values that carry names, as a dict and a table of pandas do. Their order means nothing."""
    if isinstance(values, Mapping):
        return values
    if hasattr(values, "keys") and any(isinstance(name, str) for name in values.keys()):  # noqa: SIM118
        return dict(values)
    return None


def _numbers(field: str, values: object) -> Floats:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "fiu":
        raise Refused(
            f"send: {field} should hold only numbers, and as many for each joint; got {values!r:.60}"
        )
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise Refused(f"send: {field} has masked values; to leave joints out, give a dict by name")
    return array.astype(_DOUBLE, copy=False)


def _check_rows(field: str, rows: int, has_rows: bool) -> None:
    if not has_rows:
        raise Refused(f"send: {field} has rows; give dt_s, the time from one row to the next")
    if not 0 < rows <= MAX_ROWS:
        raise Refused(f"send: {field} has {rows:,} rows; give 1 to {MAX_ROWS:,}")


def _require_finite(field: str, values: Floats, joints: list[str]) -> None:
    if not (usable := np.abs(values) < LARGEST_VALUE).all():
        index = int(usable.argmin())
        row, place = divmod(index, len(joints))
        where = f" in row {row}" if values.size > len(joints) else ""
        raise Refused(
            f"send: {field} of {joints[place]} is {values.flat[index]:g}{where}; "
            f"give a finite number below {LARGEST_VALUE:g}"
        )


def _checked_ns(field: str, seconds: float, least: float, most: float) -> int:
    try:
        if not isinstance(seconds, bool) and least <= seconds <= most:
            return round(float(seconds) * SECOND)
    except (TypeError, ValueError):
        pass
    raise Refused(f"send: {field} is {seconds!r:.40}; give a number of seconds from {least:g} to {most:g}")
