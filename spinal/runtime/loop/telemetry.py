"""Writes each tick's inputs and outputs to the ring buffers. The servo overwrites them and never waits."""

from spinal.common.kernels import inner
from spinal.common.libc import fence
from spinal.common.rotations import store
from spinal.runtime.loop.memory.rings import TickSample
from spinal.runtime.loop.memory.servo import Servo


@inner
def sample_of(servo: Servo, tick: int) -> TickSample:
    """Return a tick's entry in the ring of ticks."""
    return servo.tick_samples[tick % len(servo.tick_samples)]


@inner
def record_inputs(servo: Servo, packet_count: int) -> None:
    """Record the packets and IMU bytes that this tick received."""
    rings, written = servo.rings, servo.rings.written
    first_packet, first_byte = written.packets, written.imu_bytes
    written.packets += packet_count
    written.imu_bytes += servo.imu_bytes.length
    fence()  # the counts tell a late reader which entries are being overwritten
    for index in range(packet_count):
        rings.received[(first_packet + index) % len(rings.received)] = servo.inbox[index]
    for index in range(servo.imu_bytes.length):
        rings.imu_bytes[(first_byte + index) % len(rings.imu_bytes)] = servo.imu_bytes.content[index]


@inner
def record_waypoints(servo: Servo) -> None:
    """Record the waypoints that this tick was given."""
    ring, written = servo.rings.waypoints, servo.rings.written
    for index in range(servo.stream.status.waypoints):
        ring[written.waypoints % len(ring)] = servo.stream.inbox[index]
        written.waypoints += 1


@inner
def record_tick(servo: Servo, completed: int) -> None:
    """Record the state at the end of a tick, and the packets that it sends."""
    status, imu, rings = servo.status, servo.imu, servo.rings
    sample = sample_of(servo, status.counters.ticks)
    sample.time_ns, sample.phase, sample.cause = status.now_ns, status.phase, status.stop.cause
    sample.requests = status.requests
    sample.completed = completed
    sample.run_for_ns = servo.settings.run_for_ns
    sample.sent = status.may_send
    sample.written = rings.written
    sample.policy = status.policy.sizes
    store(sample.command, status.command)
    store(sample.orientation, imu.orientation)
    store(sample.angular_velocity, imu.angular_velocity)
    store(sample.acceleration, imu.acceleration)
    first = status.counters.ticks % len(servo.tick_samples) * len(servo.joints)
    for index, joint in enumerate(servo.joints):
        row = servo.joint_samples[first + index]
        row.position, row.velocity, row.torque = joint.position, joint.velocity, joint.torque
        row.temperature_c = servo.drives[joint.drive].temperature_c
        row.commanded_torque, row.target = joint.commanded_torque, joint.target
    first = status.counters.ticks % len(servo.tick_samples) * len(servo.outbox)
    for index, packet in enumerate(servo.outbox):
        rings.sent[first + index] = packet


@inner
def record_step(servo: Servo) -> None:
    """Record the policy step whose result this tick takes."""
    io, rings, policy = servo.io, servo.rings, servo.status.policy
    slot, arrays = rings.written.steps % len(rings.steps), rings.step_arrays
    step = rings.steps[slot]
    step.requested_ns, step.time_ns = policy.requested_ns, servo.status.now_ns
    step.failed = servo.exchange.failed
    for index in range(policy.sizes.observed):  # the capacity for these two may be far larger
        arrays.observation[slot, index] = io.observation[index]
    for index in range(policy.sizes.signals):
        arrays.signals[slot, index] = io.signals[index]
    store(arrays.action[slot], io.action)
    store(arrays.target_position[slot], io.target_position)
    store(arrays.target_velocity[slot], io.target_velocity)
    store(arrays.target_torque[slot], io.target_torque)
    rings.written.steps += 1
