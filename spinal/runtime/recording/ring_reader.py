"""Copies ticks out of the servo's rings, in the shape that recordings store."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinal.common.libc import NEVER, fence
from spinal.common.records import as_array
from spinal.common.ros1 import Columns, Rows, as_rows
from spinal.runtime.loop.memory.rings import EventRings
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.recording import columns
from spinal.runtime.recording.columns import filled
from spinal.runtime.recording.format import TickBatch

SHORT_PAYLOAD = 8  # bytes, as in a classic CAN frame
# The field of `PolicySizes` that says how much of a step's array its policy uses.
_WIDTHS = {"signals": "signals", "observation": "observed", "action": "actions"}
_WIDTHS |= dict.fromkeys(("target_position", "target_velocity", "target_torque"), "joints")


class RingReader:
    """Reads the servo's rings in batches. If it lags by a whole ring it loses ticks, and counts them."""

    def __init__(self, servo: Servo) -> None:
        self._counters, self._rings = servo.status.counters, servo.rings
        self._samples, self._command_size = as_array(servo.tick_samples), len(servo.io.command)
        self._joints = as_array(servo.joint_samples).reshape(len(self._samples), -1)
        self._sent = as_array(servo.rings.sent).reshape(len(self._samples), -1)
        self._received_columns = columns.received_columns(servo.codec)
        self._sent_columns = columns.sent_columns(servo.codec)
        self._next, self._written = 0, np.zeros(1, self._samples["written"].dtype)
        self.dropped = 0

    @property
    def waiting(self) -> int:
        return int(self._counters.ticks) - self._next

    def skip_to_present(self) -> None:
        """Read on from the servo's next tick. The servo must not be ticking."""
        self._next = int(self._counters.ticks)
        self._written = np.array([self._rings.written], self._written.dtype)

    def batches(self, settled: bool = False, split_at: int = 0) -> Iterator[TickBatch]:
        """Yield the ticks since the last call. A new batch begins at each switch, and at tick `split_at`."""
        end = int(self._counters.ticks) - (not settled)
        while self._next < end:
            if batch := self.read(settled, until_switch=True, split_at=split_at):
                yield batch

    def read(self, settled: bool = False, until_switch: bool = False, split_at: int = 0) -> TickBatch | None:
        """Return the ticks since the last call. Unless the servo has settled, leave out its newest.

        A batch has the steps of only one policy, so use `batches` to get them all.
        """
        first, end = self._next, int(self._counters.ticks) - (not settled)
        if end <= first:
            return None
        fence()
        if end - first > len(self._samples) * 7 // 8:
            # Start again well clear of the entry that the servo writes next.
            first = end - len(self._samples) // 2
            self._written = _slice(self._samples, first - 1, first)["written"]
        if first < split_at < end:
            end = split_at
        samples, before = _slice(self._samples, first, end), self._written
        if until_switch and len(switches := np.flatnonzero(np.diff(samples["policy"]["number"]))):
            samples, end = samples[: switches[0] + 1], first + int(switches[0]) + 1
        batch = self._copy(first, samples, np.concatenate([before, samples["written"]]))
        fence()
        rings, now = self._rings, self._rings.written
        overwritten = (
            self._counters.ticks - first >= len(self._samples)
            or now.packets - before["packets"][0] > len(rings.received)
            or now.imu_bytes - before["imu_bytes"][0] > len(rings.imu_bytes)
            or now.steps - before["steps"][0] >= len(rings.steps)
        )
        self.dropped += (end if overwritten else first) - self._next
        self._next, self._written = end, samples["written"][-1:]
        return None if overwritten else batch

    def _copy(self, first: int, samples: Rows, written: Rows) -> TickBatch:
        rings, joints = self._rings, _slice(self._joints, first, first + len(samples))
        numbers = np.arange(first, first + len(samples))

        def span(ring: Any, counter: str) -> NDArray[Any]:
            return _slice(as_array(ring), written[counter][0], written[counter][-1])

        received, policies = span(rings.received, "packets"), samples["policy"]
        since = np.flatnonzero(np.diff(policies["number"], prepend=-1))[-1]
        step_columns = _step_columns(rings, policies[-1], written["steps"][since], written["steps"][-1])
        wire = (
            {"tick": numbers}
            | filled(columns.INPUTS, samples)
            | filled(columns.TUNING, samples)
            | filled(columns.REQUESTS, samples["requests"])
        )
        wire["request_command"] = wire["request_command"][:, : self._command_size]
        fed = np.flatnonzero((wire["request_signal_ns"] != -NEVER).any(axis=0))
        wire["request_signal_ns"] = wire["request_signal_ns"][:, : fed.max(initial=-1) + 1]
        wire |= {
            "frames_count": np.diff(written["packets"]),
            "imu_bytes_count": np.diff(written["imu_bytes"]),
        }
        wire |= filled(self._received_columns, received)
        wire["received_payload"] = _payloads(received)
        wire["received_age_ns"] = np.repeat(samples["time_ns"], wire["frames_count"]) - received["time_ns"]
        wire |= {"imu_bytes": span(rings.imu_bytes, "imu_bytes"), "sent": samples["sent"]}
        if len(rings.waypoints):  # this ring holds as many ticks as that of the ticks
            wire["waypoints_count"] = np.diff(written["waypoints"])
            wire |= filled(columns.WAYPOINTS, span(rings.waypoints, "waypoints"))
        sent = _slice(self._sent, first, first + len(samples))
        wire |= filled(self._sent_columns, sent) | {"sent_payload": _payloads(sent)}
        flat = {name: column.ravel() for name, column in wire.items()}
        ticks = filled([columns.TIME], samples) | {"tick": numbers}
        ticks |= filled(columns.STATUS, samples) | filled(columns.JOINTS, joints)
        ticks["command"] = ticks["command"][:, : self._command_size]
        return TickBatch(as_rows(ticks), as_rows(step_columns), flat)


def _slice(ring: NDArray[Any], first: int, end: int) -> NDArray[Any]:
    return ring.take(np.arange(first, min(end, first + len(ring))), axis=0, mode="wrap")


def _step_columns(rings: EventRings, sizes: Rows, first: int, end: int) -> Columns:
    steps = _slice(as_array(rings.steps), first, end)
    found, rows = filled(columns.STEP, steps), np.arange(first, first + len(steps)) % len(rings.steps)
    for name, kind, field in columns.STEP_ARRAYS:
        width = sizes[_WIDTHS[name]] if name in _WIDTHS else None
        found[name] = getattr(rings.step_arrays, field)[rows, :width].astype(kind, copy=False)
    return found


def _payloads(packets: Rows) -> NDArray[np.uint8]:
    """Return the payloads, zeroed past their length. They have their full width unless all are short."""
    payloads: NDArray[np.uint8] = packets["payload"]
    if packets["length"].max(initial=0) <= SHORT_PAYLOAD:
        payloads = payloads[..., :SHORT_PAYLOAD]
    return payloads * (np.arange(payloads.shape[-1]) < packets["length"][..., None])
