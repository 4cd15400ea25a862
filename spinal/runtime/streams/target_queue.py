"""Both ends of the queue of targets. The servo never waits for the sender, and never takes half of a call.

Each joint has two buffers. The sender fills the spare one, and then names it under a sequence lock. The servo
takes each row only as it comes due, so that it holds no chunk in its own memory, or in a snapshot.
"""

import math
from enum import IntEnum

from spinal.common import libc
from spinal.common.kernels import inner, kernel, separate
from spinal.common.records import Floats
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.memory.stream import TargetQueue
from spinal.runtime.loop.states import Phase
from spinal.runtime.loop.stream.waypoints import LARGEST_VALUE

READS = 3  # in one tick, if the sender keeps changing the queue


class SendOutcome(IntEnum):
    """What became of a call's targets."""

    SENT = 0
    NOT_RUNNING = 1
    NO_STREAM = 2
    NOT_FINITE = 3
    WRONG_SIZE = 4


@inner
def _capacity(queue: TargetQueue) -> int:
    return len(queue.rows) // (2 * len(queue.sent))


@inner
def _first_row(queue: TargetQueue, joint: int, side: int) -> int:
    return (2 * joint + side % 2) * _capacity(queue)


@separate
def fetch(servo: Servo) -> None:
    """Between the halves of a tick, fill its inbox with each joint's next waypoint, where that is new."""
    stream, queue = servo.stream, servo.stream.queue
    stream.status.waypoints = 0
    if not servo.settings.stream.is_used or servo.status.phase != Phase.RUNNING:
        return
    for _ in range(READS):
        changes = queue.version.changes
        libc.fence()
        count = 0
        for joint in range(len(queue.sent)):
            if _read_waypoint(servo, joint, count):
                count += 1
        libc.fence()
        if changes % 2 == 0 and changes == queue.version.changes:
            for index in range(count):
                cursor = queue.cursors[stream.inbox[index].joint]
                cursor.serial, cursor.row = cursor.read_serial, cursor.read_row
                cursor.run = servo.status.policy.run
            stream.status.waypoints = count
            return


@inner
def _read_waypoint(servo: Servo, joint: int, place: int) -> bool:
    queue, status = servo.stream.queue, servo.status
    sent, cursor, waypoint = queue.sent[joint], queue.cursors[joint], servo.stream.inbox[place]
    rows, step_ns, sent_ns = sent.rows, sent.step_ns, sent.sent_ns
    is_current = sent.policy == status.policy.sizes.number and sent.times_armed == status.counters.times_armed
    if not (is_current and 0 < rows <= _capacity(queue)):
        return False
    # What was sent between the request to start and the start itself counts from the start.
    sent_ns = max(sent_ns, servo.stream.status.began_ns) if sent.is_early else sent_ns
    row = min(max(0, (status.now_ns - sent_ns - 1) // step_ns), rows - 1) if step_ns > 0 else 0
    cursor.read_serial, cursor.read_row = sent.serial, row
    # A chunk that a switch has cut short does not go on after a switch back.
    if cursor.read_serial == cursor.serial and (row == cursor.row or cursor.run != status.policy.run):
        return False
    waypoint.joint, waypoint.sent_ns = joint, sent_ns
    waypoint.due_ns = sent_ns + (row + 1) * step_ns if step_ns > 0 else 0
    waypoint.row = queue.rows[_first_row(queue, joint, sent.side) + row]
    return True


@kernel
def put(
    servo: Servo, position: Floats, velocity: Floats, torque: Floats, named: int, step_ns: int, sent_ns: int
) -> int:
    """Send rows of targets, and return a `SendOutcome`. Only one thread may call this at a time.

    Each array is empty, or has the same whole number of rows, which fit the queue. `named` has a bit for each
    array in which NaN stands for a joint that was left out.
    """
    status, mailbox, queue = servo.status, servo.mailbox, servo.stream.queue
    if not (
        _are_usable(position, named & 1)
        and _are_usable(velocity, named & 2)
        and _are_usable(torque, named & 4)
    ):
        return SendOutcome.NOT_FINITE.value
    policy = mailbox.policy
    if not servo.profiles[policy % len(servo.profiles)].stream.is_used:
        return SendOutcome.NO_STREAM.value
    times_armed = status.counters.times_armed
    # The request before the phase: the servo may be turning one into the other.
    is_starting = mailbox.start != status.earlier.start
    libc.fence()
    is_starting |= status.start_held
    libc.fence()
    phase = status.phase
    if not (Phase.SOFTENING <= phase <= Phase.RUNNING or (phase == Phase.READY and is_starting)):
        return SendOutcome.NOT_RUNNING.value
    count = len(queue.sent)
    rows = max(len(position), len(velocity), len(torque)) // count
    for joint in range(count):
        first = _first_row(queue, joint, queue.sent[joint].side + 1)
        for row in range(rows):
            target, index = queue.rows[first + row], row * count + joint
            target.position = _value(position, index)
            target.velocity, target.torque = _value(velocity, index), _value(torque, index)
        _plan_passage(queue, first, rows, step_ns / libc.SECOND)
    _count_change(queue)
    for joint in range(count):
        sent = queue.sent[joint]
        target = queue.rows[_first_row(queue, joint, sent.side + 1)]
        if not (math.isnan(target.position) and math.isnan(target.velocity) and math.isnan(target.torque)):
            sent.serial, sent.policy, sent.times_armed = queue.version.changes, policy, times_armed
            sent.sent_ns, sent.is_early, sent.step_ns = sent_ns, phase != Phase.RUNNING, step_ns
            sent.rows, sent.side = rows, (sent.side + 1) % 2
    _count_change(queue)
    return SendOutcome.SENT.value


@kernel
def put_positions(servo: Servo, position: Floats, sent_ns: int) -> int:
    """Send one position for each joint, as `put` does. Python calls this sooner, with fewer arguments."""
    if len(position) != len(servo.stream.queue.sent):
        return SendOutcome.WRONG_SIZE.value
    return put(servo, position, position[:0], position[:0], 0, 0, sent_ns)


@kernel
def clear(queue: TargetQueue) -> None:
    """Drop all targets that the servo has not taken yet."""
    _count_change(queue)
    for sent in queue.sent:
        sent.rows = 0
    _count_change(queue)


@inner
def _count_change(queue: TargetQueue) -> None:
    libc.fence()
    queue.version.changes += 1
    libc.fence()


@inner
def _value(values: Floats, index: int) -> float:
    return float(values[index]) if len(values) else math.nan


@inner
def _are_usable(values: Floats, may_lack: int) -> bool:
    for value in values:  # noqa: SIM110
        if not (abs(value) < LARGEST_VALUE or (may_lack and math.isnan(value))):
            return False
    return True


@inner
def _plan_passage(queue: TargetQueue, first: int, rows: int, step_s: float) -> None:
    """Give each row the speed at which a monotonic cubic passes it, and the end of its monotonic stretch."""
    last = queue.rows[first + rows - 1]
    last.slope, last.turn = 0.0, last.position
    for index in range(first + rows - 2, first - 1, -1):
        row, following = queue.rows[index], queue.rows[index + 1]
        after = following.position - row.position
        before = row.position - queue.rows[index - 1].position if index > first else after
        if before * after > 0.0:
            row.slope, row.turn = 2.0 * before * after / ((before + after) * step_s), following.turn
        else:
            row.slope, row.turn = 0.0, row.position
