"""Feeds recorded inputs to the same tick code that ran on the robot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spinal.common.kernels import bind, inner, kernel
from spinal.common.libc import NEVER, copy_record
from spinal.common.records import Bytes, Record, Table, as_array, record, table
from spinal.common.ros1 import Columns, Rows
from spinal.drivers.imu import CHUNK_BYTES
from spinal.drivers.links.link import Packets, largest_payload, packets_like
from spinal.runtime.loop import tick, tuning
from spinal.runtime.loop.memory.profiles import TunedValues
from spinal.runtime.loop.memory.requests import Requests
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.memory.stream import Waypoint
from spinal.runtime.recording import columns
from spinal.runtime.recording.columns import field_of

DONE, RESULT_DUE, PAUSED = 0, 1, 2


class TickInputs(Record):
    """What one tick was given."""

    time_ns: int
    completed: int
    run_for_ns: int
    packets_count: int
    imu_bytes_count: int
    waypoints_count: int
    requests: Requests
    tuning: TunedValues


class PlaybackCursor(Record):
    """How far the playback of one batch has come."""

    tick: int
    packet: int
    imu_byte: int
    waypoint: int
    sensed: bool
    pause_ns: int


class PlaybackInputs(NamedTuple):
    """The recorded inputs of one batch of ticks."""

    cursor: PlaybackCursor
    ticks: Table[TickInputs]
    packets: Packets
    imu_bytes: Bytes
    waypoints: Table[Waypoint]


@kernel
def _play(servo: Servo, inputs: PlaybackInputs) -> int:
    """Run ticks until the inputs end, a tick needs a policy's result, or one has sensed at `pause_ns`."""
    cursor, exchange = inputs.cursor, servo.exchange
    while cursor.tick < len(inputs.ticks):
        entry = inputs.ticks[cursor.tick]
        if not cursor.sensed:
            _feed(servo, inputs, entry)
            if tick.sense(servo, entry.time_ns, entry.packets_count):
                exchange.requested += 1
            cursor.sensed = True
        if entry.time_ns >= cursor.pause_ns:
            return PAUSED
        if entry.completed == exchange.requested != exchange.completed:
            return RESULT_DUE
        tuning.profile_due(servo).tuning = entry.tuning  # after `sense`, which may switch the policy
        tick.act(servo, entry.completed)
        cursor.tick += 1
        cursor.sensed = False
    return DONE


@inner
def _feed(servo: Servo, inputs: PlaybackInputs, entry: TickInputs) -> None:
    cursor = inputs.cursor
    for index in range(entry.packets_count):
        servo.inbox[index] = inputs.packets[cursor.packet + index]
    for index in range(entry.imu_bytes_count):
        servo.imu_bytes.content[index] = inputs.imu_bytes[cursor.imu_byte + index]
    for index in range(entry.waypoints_count):
        servo.stream.inbox[index] = inputs.waypoints[cursor.waypoint + index]
    cursor.waypoint += entry.waypoints_count
    servo.stream.status.waypoints = entry.waypoints_count
    cursor.packet += entry.packets_count
    cursor.imu_byte += entry.imu_bytes_count
    servo.imu_bytes.length = entry.imu_bytes_count
    servo.settings.run_for_ns = entry.run_for_ns
    copy_record(servo.mailbox, entry.requests)


def play(servo: Servo, wire: Columns, step: Callable[[], bool], pause: Callable[[int], int]) -> None:
    """Run a batch's ticks. `step` runs a policy step; `pause` gets the time and returns its next time."""
    inputs = _inputs_of(servo, wire)
    cursor, advance, exchange = inputs.cursor, bind(_play, servo, inputs), servo.exchange
    while (outcome := advance()) != DONE:
        if outcome == PAUSED:
            cursor.pause_ns = pause(int(servo.status.now_ns))
        else:
            exchange.failed = not step()
            exchange.completed = exchange.requested


def compile_kernel(servo: Servo) -> None:
    """Compile now what the first call of `play` would."""
    bind(_play, servo, _blank_inputs(servo, 0, 0, 0, 0))


def _blank_inputs(servo: Servo, ticks: int, packets: int, imu_bytes: int, waypoints: int) -> PlaybackInputs:
    return PlaybackInputs(
        record(PlaybackCursor),
        table(TickInputs, ticks),
        packets_like(servo.inbox, packets),
        np.zeros(imu_bytes, np.uint8),
        table(Waypoint, waypoints),
    )


def _put(field: Rows, values: Rows) -> None:
    """Fill a field from its column. The command had fewer values in an earlier release."""
    if field.ndim == 1:
        field[:] = values
    else:
        values = values.reshape(len(field), -1)
        field[:, : values.shape[1]] = values


def _inputs_of(servo: Servo, wire: Columns) -> PlaybackInputs:
    """Decode a batch's inputs. Raises ValueError unless every index that the kernel will use is in bounds."""
    counts = wire["tick"], wire["received_bus"], wire["imu_bytes"], wire.get("waypoint_joint", ())
    inputs = _blank_inputs(servo, *map(len, counts))
    inputs.imu_bytes[:] = wire["imu_bytes"]
    ticks, packets, waypoints = as_array(inputs.ticks), as_array(inputs.packets), as_array(inputs.waypoints)
    # A request that the recording lacks was never made, so it stays as a new servo has it.
    ticks["requests"] = np.asarray(servo.mailbox)
    ticks["requests"]["command_meaning"] = servo.settings.command.meaning  # each command was for the policy
    ticks["requests"]["signal_ns"] = -NEVER
    ticks["packets_count"], ticks["imu_bytes_count"] = wire["frames_count"], wire["imu_bytes_count"]
    ticks["waypoints_count"] = wire.get("waypoints_count", 0)
    for rows, stated in (
        (ticks, columns.INPUTS),
        (ticks, [column for column in columns.TUNING if column.name in wire]),
        (ticks["requests"], [column for column in columns.REQUESTS if column.name in wire]),
        (packets, [column for column in columns.received_columns(servo.codec) if column.name in wire]),
        (waypoints, columns.WAYPOINTS if len(waypoints) else ()),
    ):
        for column in stated:
            _put(field_of(rows, column), wire[column.name])
    payloads = wire["received_payload"].reshape(len(packets), -1 if len(packets) else 0)
    packets["payload"][:, : payloads.shape[1]] = payloads
    packets["time_ns"] = np.repeat(ticks["time_ns"], ticks["packets_count"]) - wire["received_age_ns"]
    bounds = (
        (ticks["packets_count"], len(servo.inbox)),
        (ticks["imu_bytes_count"], CHUNK_BYTES),
        (packets["length"], largest_payload(servo.inbox)),
        (packets["bus"], len(servo.links) - 1),
        (ticks["waypoints_count"], len(servo.stream.inbox)),
        (waypoints["joint"], len(servo.stream.tracks) - 1),
    )
    in_bounds = all(((values >= 0) & (values <= most)).all() for values, most in bounds)
    counted = ticks["imu_bytes_count"].sum(), ticks["waypoints_count"].sum()
    if not in_bounds or counted != (len(inputs.imu_bytes), len(waypoints)):
        raise ValueError("the inputs do not fit the robot")
    return inputs
