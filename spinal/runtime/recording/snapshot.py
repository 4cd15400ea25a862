"""Takes and restores snapshots of the servo and its policy between two ticks, where a replay can begin.

The servo takes no part: the recorder copies its memory, and tries again if a tick came between.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spinal.common.libc import fence
from spinal.common.records import as_array
from spinal.common.ros1 import Columns
from spinal.drivers.links.link import largest_payload
from spinal.policies.spec.signals import SignalLayout, split_signals
from spinal.runtime.loop import switching
from spinal.runtime.loop.faults import Cause
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.states import Phase, follows_policy
from spinal.runtime.loop.telemetry import sample_of
from spinal.runtime.policy_host import stored_names
from spinal.runtime.policy_host.policy_runner import PolicyRunner
from spinal.runtime.policy_host.saved_state import SavedState
from spinal.runtime.policy_host.stored_names import Arrays, arrays_of, holding, stored_fields
from spinal.runtime.recording.policy_files import RecordablePolicy
from spinal.runtime.recording.snapshot_names import servo_names
from spinal.runtime.recording.versions import UNKNOWN, todays_numbers

RECENT_TICKS = 2  # of the joints' ring, which the workspace guard reads
TRIES = 3


class ReplaySnapshot(NamedTuple):
    """A packed snapshot, with the tick that follows it and the number of the active policy."""

    tick: int  # the next
    policy: int
    columns: Columns


class SnapshotTaker:
    """Takes snapshots of a servo that may be ticking in another process."""

    def __init__(self, servo: Servo, policies: Mapping[int, RecordablePolicy]) -> None:
        self._servo, self._policies = servo, policies
        self._arrays: Arrays = holding(arrays_of(servo), servo_names(servo)) | {
            "io.signals": servo.io.signals
        }
        self._bytes = [array.reshape(-1).view(np.uint8) for array in self._arrays.values()]
        self._saved = [SavedState(pages) for pages in servo.results.saved]

    def take(self) -> ReplaySnapshot | None:
        """Return a snapshot, or None at a bad moment. The policy then saves its state after each step."""
        snapshot = next(filter(None, (self._try() for _ in range(TRIES))), None)
        for saved in self._saved:
            saved.wanted = snapshot is None
        return snapshot

    def _copy(self) -> list[bytes]:
        contents = [each.tobytes() for each in self._bytes]
        fence()
        return contents

    def _try(self) -> ReplaySnapshot | None:
        contents, again = self._copy(), self._copy()
        if contents != again:
            return None
        arrays: Arrays = {
            path: np.frombuffer(content, array.dtype).reshape(array.shape)
            for (path, array), content in zip(self._arrays.items(), contents, strict=True)
        }
        status, exchange = arrays["status"], arrays["exchange"]
        tick, clock = int(status["counters"]["ticks"]), status["policy"]
        # A tick sets the time first, and counts itself last.
        if tick < RECENT_TICKS or sample_of(self._servo, tick - 1).time_ns != status["now_ns"]:
            return None
        number, policy = int(clock["sizes"]["number"]), b""
        if number not in self._policies:  # its file has not reached this process yet
            return None
        if follows_policy(int(status["phase"])) or arrays["stream.status"]["plans_rest"]:
            if clock["taken"] != exchange["requested"]:
                return None
            if exchange["run"] == clock["run"]:  # otherwise its next step resets it
                policy = self._saved[number % len(self._saved)].read(int(exchange["requested"])) or b""
                if not policy:
                    return None
        ring, rows = _recent_rows(self._servo, tick)
        arrays["recent"] = ring[rows]
        fence()
        if self._servo.status.counters.ticks - tick > len(ring) // 2:  # this process stalled meanwhile
            return None
        servo = stored_names.packed(_servo_fields(self._servo, arrays, self._policies[number].signal_layout))
        columns = {"servo": np.frombuffer(servo, np.uint8), "policy": np.frombuffer(policy, np.uint8)}
        return ReplaySnapshot(tick, number, columns)


def _servo_fields(servo: Servo, arrays: Arrays, layout: SignalLayout) -> Arrays:
    signals = split_signals(arrays["io.signals"], layout)
    fields = stored_fields(arrays, servo_names(servo))
    return fields | {f"io__{name}": values for name, values in signals.items()}


def _recent_rows(servo: Servo, tick: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
    ring = as_array(servo.joint_samples).reshape(len(servo.tick_samples), -1)
    return ring, np.arange(tick - RECENT_TICKS, tick) % len(ring)


def resume(servo: Servo, runner: PolicyRunner, columns: Columns, about: dict[str, Any]) -> set[str]:
    """Restore the servo and the active policy, and return the stored names that the snapshot lacks.

    Raises ValueError if the snapshot does not fit the robot.
    """
    switching.adopt(servo, runner.slot)
    recent = np.zeros((RECENT_TICKS, len(servo.joints)), as_array(servo.joint_samples).dtype)
    fields = _servo_fields(servo, arrays_of(servo) | {"recent": recent}, runner.policy.io.layout)
    lacking = stored_names.restore(fields, columns["servo"].tobytes())
    status, reader = servo.status, servo.imu.reader
    ring, rows = _recent_rows(servo, status.counters.ticks)
    ring[rows] = recent
    status.phase = todays_numbers(about["phases"], Phase)[status.phase]
    status.stop.cause = todays_numbers(about["causes"], Cause)[status.stop.cause]
    longest_packet = as_array(servo.outbox)["length"].max()
    in_bounds = 0 <= reader.held <= len(reader.packet) and longest_packet <= largest_payload(servo.outbox)
    if not in_bounds or UNKNOWN in (status.phase, status.stop.cause):
        raise ValueError("a snapshot does not fit the robot")
    if len(columns["policy"]):
        lacking |= runner.restore_state(columns["policy"].tobytes(), int(servo.exchange.run))
    return lacking
