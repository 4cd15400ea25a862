"""The live servo loop: the tick, between the clock and the links. It runs without Python or the GIL."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from spinal.common import futex, libc
from spinal.common.kernels import inner, kernel, separate
from spinal.common.libc import MICROSECOND
from spinal.common.records import Integers, Record, fill, record
from spinal.drivers.imu import CHUNK_BYTES
from spinal.drivers.links.link import IGNORE_STAMPS, Transport
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.robot.robot_file import Robot
from spinal.runtime.loop import policy_exchange, tick
from spinal.runtime.loop.memory.profiles import SLOTS
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.telemetry import sample_of
from spinal.runtime.processes import outside_clock, policy_wait, waiting_clock
from spinal.runtime.processes.policy_wait import PolicyWait
from spinal.runtime.streams import target_queue

SPIN_NS = 60 * MICROSECOND  # a wake-up comes about this late
RETRY_NS = 250 * MICROSECOND  # time for a packet or two to leave a full queue


class LoopControl(Record):
    """The live loop's descriptors and deadlines, which the supervisor shares."""

    imu_descriptor: int  # -1 without a serial IMU
    request_eventfds: Annotated[Integers, np.int64, SLOTS]
    result_eventfd: int
    policy_wait: PolicyWait
    deadline_ns: int
    heartbeat_ns: int  # when the last tick was done; the watchdog reads it
    exit_requested: bool
    next_tick: futex.Futex  # on which the program waits for a new state


class ServoIO(NamedTuple):
    """All that the live loop needs beside the servo's memory."""

    control: LoopControl
    clock: WaitingClock
    transport: Transport


def connect(
    robot: Robot,
    servo: Servo,
    link_descriptors: Sequence[int],
    imu_descriptor: int = -1,
    clock: WaitingClock | None = None,
) -> ServoIO:
    """Tie the servo to open descriptors. Without a `clock`, it follows the wall clock."""
    control = record(LoopControl)
    fill(control, imu_descriptor=imu_descriptor, request_eventfds=-1, result_eventfd=-1)
    transport = robot.link_driver.transport(servo.codec, servo.inbox, servo.outbox, link_descriptors)
    return ServoIO(control, record(WaitingClock) if clock is None else clock, transport)


@kernel
def run_ticks(servo: Servo, io: ServoIO, count: int) -> None:
    """Run `count` ticks, each at its deadline."""
    control, period_ns = io.control, servo.settings.period_ns
    for _ in range(count):
        if io.clock.is_outside:
            now_ns = outside_clock.await_tick(io.clock, servo, control.exit_requested)
        elif io.clock.is_used:
            now_ns = waiting_clock.await_tick(io.clock, period_ns)
        else:
            now_ns = _await_deadline(io)
        _run_tick(servo, io, now_ns)
        control.deadline_ns = policy_wait.next_tick_ns(control.policy_wait, now_ns, period_ns)


@separate
def _run_tick(servo: Servo, io: ServoIO, now_ns: int) -> None:
    began_ns = libc.monotonic_ns() if io.clock.is_used else now_ns
    packet_count = _receive(servo, io, now_ns)
    if tick.sense(servo, now_ns, packet_count):
        _request_step(servo, io, began_ns)
    if servo.exchange.completed != servo.exchange.requested:
        _collect_result(servo, io)
    target_queue.fetch(servo)
    if tick.act(servo, servo.exchange.completed):
        io.transport.send()
    io.control.heartbeat_ns = now_ns
    sample_of(servo, servo.status.counters.ticks - 1).busy_ns = libc.monotonic_ns() - began_ns
    futex.wake_all(io.control.next_tick)


@separate
def _await_deadline(io: ServoIO) -> int:
    """Sleep until the next tick, and return its time. Meanwhile, send what a full queue held back."""
    wake_ns = io.control.deadline_ns - SPIN_NS
    while io.transport.has_unsent() and libc.monotonic_ns() + RETRY_NS < wake_ns:
        libc.sleep_until(libc.monotonic_ns() + RETRY_NS)
        io.transport.send_rest()
    libc.sleep_until(wake_ns)
    while libc.monotonic_ns() < io.control.deadline_ns:
        pass
    return libc.monotonic_ns()


@inner
def _receive(servo: Servo, io: ServoIO, now_ns: int) -> int:
    """Fill the inbox and the IMU's bytes, and return the number of packets."""
    wall_ns = libc.wall_clock_ns() - (libc.monotonic_ns() - now_ns)
    count = io.transport.receive(now_ns, IGNORE_STAMPS if io.clock.is_used else wall_ns)
    chunk, descriptor = servo.imu_bytes, io.control.imu_descriptor
    chunk.length = 0
    if descriptor >= 0:
        chunk.length = max(0, libc.read(descriptor, libc.address_of(chunk), CHUNK_BYTES))
    return count


@inner
def _request_step(servo: Servo, io: ServoIO, began_ns: int) -> None:
    """Wake the policy, and wait for its result as long as `policy_wait` allows."""
    exchange, control, period_ns = servo.exchange, io.control, servo.settings.period_ns
    deadline_ns = policy_wait.deadline_ns(control.policy_wait, began_ns, period_ns)
    # Spinning saves a wake-up, but only if the policy is already running on another core.
    waiting_on_cpu = policy_exchange.awaited_result(servo).waiting_on_cpu
    spin = waiting_on_cpu >= 0 and waiting_on_cpu != libc.current_cpu()
    libc.fence()
    exchange.requested += 1
    libc.signal_eventfd(control.request_eventfds[exchange.policy % len(servo.profiles)])
    while libc.monotonic_ns() < deadline_ns and not policy_exchange.is_completed(servo):
        if not spin:
            libc.wait_eventfd(control.result_eventfd, deadline_ns)
    if not io.clock.is_used:  # no other clock's tick can be put off, so those earn no overtime
        policy_wait.settle(control.policy_wait, began_ns, libc.monotonic_ns(), period_ns)


@inner
def _collect_result(servo: Servo, io: ServoIO) -> None:
    """Copy the policy's result into the servo's memory, if it has come."""
    exchange = servo.exchange
    time_waits = io.clock.is_used and not io.clock.is_outside
    if time_waits and not waiting_clock.await_result(io.clock, servo, io.control.result_eventfd):
        return
    if policy_exchange.is_completed(servo):
        libc.fence()
        result = policy_exchange.awaited_result(servo)
        policy_exchange.copy_result(servo, result.failed or result.crashed)
        exchange.completed = exchange.requested
