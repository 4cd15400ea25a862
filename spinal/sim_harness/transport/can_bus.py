"""Emulated CAN buses: frames queue, win arbitration by ID, and take their bit time."""

from spinal.common import indirect_calls
from spinal.common.kernels import inner, separate
from spinal.common.libc import MICROSECOND, NEVER
from spinal.drivers.frames import BUS_OFF, ERROR, EXTENDED, RESTARTED, Frame, wire_time_ns
from spinal.drivers.links.can.frame_format import BUS_ERROR, FORM_ERROR, PROTOCOL, WHILE_SENDING
from spinal.sim_harness.memory import (
    FROM_DRIVE,
    QUEUE_FRAMES,
    EmulatedBus,
    FrameQueue,
    Motor,
    QueuedFrame,
    World,
    uniform,
)

TURNAROUND_NS = 20 * MICROSECOND
RELEASED_FRAMES = 64  # that an adapter hands over at once
STALLED_QUEUE_FRAMES = 10  # Linux's default for a CAN interface


@inner
def _slot(world: World, queue: FrameQueue, position: int) -> QueuedFrame:
    return world.queued[queue.first + position % QUEUE_FRAMES]


@inner
def _takes_part(motor: Motor, bus: EmulatedBus) -> bool:
    return motor.powered and motor.bitrate == bus.bitrate


@inner
def _carries_fd(world: World, bus: EmulatedBus) -> bool:
    """Return whether all nodes have one data rate. Any other node destroys an FD frame."""
    for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
        motor = world.motors[index]
        if _takes_part(motor, bus) and motor.data_bitrate != bus.data_bitrate:
            return False
    return bus.data_bitrate != 0


@inner
def _is_stalled(world: World, bus: EmulatedBus) -> bool:
    """Return whether no frame can leave: one that no drive acknowledges is repeated for ever."""
    for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
        if _takes_part(world.motors[index], bus):
            return bus.jammed
    return True


@inner
def post(world: World, frame: Frame, number: int, sent_ns: int, origin: int) -> None:
    """Queue a host's frame on a bus. A full queue loses it."""
    bus = world.buses[number]
    room = STALLED_QUEUE_FRAMES if _is_stalled(world, bus) else QUEUE_FRAMES
    if bus.off or bus.commands.tail - bus.commands.head >= room:
        return
    jitter_ns = int(bus.jitter_ns * uniform(world.clock)) if bus.jitter_ns else 0
    bus.last_ready_ns = max(bus.last_ready_ns, sent_ns + bus.delay_ns + jitter_ns)
    queued = _slot(world, bus.commands, bus.commands.tail)
    queued.frame, queued.origin = frame, origin
    queued.frame.bus, queued.frame.time_ns = number, bus.last_ready_ns
    bus.commands.tail += 1


@separate
def carry(world: World, until_ns: int) -> None:
    """Append the frames that end by `until_ns` to `world.passed`, and let the drives answer them."""
    for number, bus in enumerate(world.buses):
        if bus.off != bus.was_off:
            _report_bus_state(world, number, until_ns)
        if _is_stalled(world, bus):
            bus.free_ns = max(bus.free_ns, until_ns)
        while _carry_next(world, bus, until_ns):
            pass
        for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
            motor, reply = world.motors[index], _slot(world, bus.replies, bus.replies.tail)
            if motor.powered and indirect_calls.call(motor.tend_address, motor, until_ns, reply.frame):
                _queue_reply(world, motor, number, until_ns)
        _release_held(world, bus, until_ns)


@inner
def _report_bus_state(world: World, number: int, now_ns: int) -> None:
    bus, queued = world.buses[number], world.passed[world.clock.passed]
    bus.was_off = bus.off
    bus.commands.head, bus.replies.head = bus.commands.tail, bus.replies.tail
    frame, queued.origin = queued.frame, FROM_DRIVE
    frame.can_id, frame.length, frame.fd_flags = ERROR | (BUS_OFF if bus.off else RESTARTED), 8, 0
    frame.bus, frame.time_ns, frame.payload[:] = number, now_ns, 0
    _log(world, queued)
    _pass_on(world, queued)


@inner
def _ready_ns(world: World, queue: FrameQueue) -> int:
    return _slot(world, queue, queue.head).frame.time_ns if queue.head < queue.tail else NEVER


@inner
def _priority(frame: Frame) -> int:
    """Return a frame's rank in arbitration; the lowest wins. A short ID is the top of a long one."""
    can_id = int(frame.can_id) & ERROR - 1
    return can_id if frame.can_id & EXTENDED else can_id << 18


@inner
def _carry_next(world: World, bus: EmulatedBus, until_ns: int) -> bool:
    command_ns, reply_ns = _ready_ns(world, bus.commands), _ready_ns(world, bus.replies)
    start_ns = max(bus.free_ns, min(command_ns, reply_ns))
    command, reply = (
        _slot(world, bus.commands, bus.commands.head),
        _slot(world, bus.replies, bus.replies.head),
    )
    command_wins = command_ns <= start_ns and (
        reply_ns > start_ns or _priority(command.frame) < _priority(reply.frame)
    )
    queued, queue = (command, bus.commands) if command_wins else (reply, bus.replies)
    length = queued.frame.length
    data_bitrate = bus.data_bitrate if queued.frame.fd_flags else 0
    end_ns = start_ns + wire_time_ns(length, queued.frame.can_id >= EXTENDED, bus.bitrate, data_bitrate)
    if end_ns > until_ns or not _has_room(world):
        return False
    queue.head += 1
    bus.free_ns = queued.frame.time_ns = end_ns
    if queued.frame.fd_flags and not _carries_fd(world, bus):
        _report_destroyed(world, bus, queued.frame, command_wins)
    elif bus.loss == 0.0 or uniform(world.clock) >= bus.loss:
        _log(world, queued)
        if command_wins:
            _pass_on(world, queued)
            _offer_to_drives(world, bus, queued.frame)
        if bus.echoes or not command_wins:
            _hand_to_adapter(world, bus, queued.frame)
    return True


@inner
def _report_destroyed(world: World, bus: EmulatedBus, frame: Frame, is_hosts: bool) -> None:
    """Turn a frame into the adapter's report of it. Unlike on a real bus, its sender does not repeat it."""
    frame.can_id, frame.length, frame.fd_flags, frame.payload[:] = ERROR | PROTOCOL | BUS_ERROR, 8, 0, 0
    frame.payload[2] = FORM_ERROR | (WHILE_SENDING if is_hosts else 0)
    _hand_to_adapter(world, bus, frame)


@inner
def _hand_to_adapter(world: World, bus: EmulatedBus, frame: Frame) -> None:
    held = bus.held
    if held.tail - held.head < QUEUE_FRAMES:
        queued = _slot(world, held, held.tail)
        queued.frame, queued.origin = frame, FROM_DRIVE
        held.tail += 1
        if bus.batch_ns:
            queued.frame.time_ns = (frame.time_ns // bus.batch_ns + 1) * bus.batch_ns
        queued.frame.time_ns = max(queued.frame.time_ns, bus.held_until_ns)


@inner
def _release_held(world: World, bus: EmulatedBus, until_ns: int) -> None:
    for _ in range(RELEASED_FRAMES):
        if _ready_ns(world, bus.held) > until_ns or not _has_room(world):
            return
        _pass_on(world, _slot(world, bus.held, bus.held.head))
        bus.held.head += 1


@inner
def _has_room(world: World) -> bool:
    """Return whether another frame may pass. Each bus keeps a place for its error frame."""
    return world.clock.passed + len(world.buses) < len(world.passed)


@inner
def _pass_on(world: World, queued: QueuedFrame) -> None:
    world.passed[world.clock.passed] = queued
    world.clock.passed += 1


@inner
def _log(world: World, queued: QueuedFrame) -> None:
    clock = world.clock
    if clock.logging and clock.logged < len(world.log):
        world.log[clock.logged] = queued.frame
        clock.logged += 1


@inner
def _offer_to_drives(world: World, bus: EmulatedBus, frame: Frame) -> None:
    for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
        motor, reply = world.motors[index], _slot(world, bus.replies, bus.replies.tail)
        if _takes_part(motor, bus) and indirect_calls.call(motor.answer_address, motor, frame, reply.frame):
            _queue_reply(world, motor, frame.bus, frame.time_ns)


@inner
def _queue_reply(world: World, motor: Motor, number: int, now_ns: int) -> None:
    """Send what the motor has written into the queue's next slot."""
    bus = world.buses[number]
    is_heard = motor.bitrate == bus.bitrate and not (motor.silent or bus.off)
    if is_heard and bus.replies.tail - bus.replies.head < QUEUE_FRAMES - 1:
        reply = _slot(world, bus.replies, bus.replies.tail)
        reply.frame.bus, reply.frame.time_ns, reply.origin = number, now_ns + TURNAROUND_NS, FROM_DRIVE
        bus.replies.tail += 1
