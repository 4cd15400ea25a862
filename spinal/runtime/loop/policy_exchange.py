"""The servo's side of a policy step: it writes the state and takes the targets, and never waits."""

import math

from spinal.common import rotations
from spinal.common.kernels import inner, separate
from spinal.common.libc import NEVER, fence
from spinal.runtime.loop import commands, staleness, telemetry, tuning
from spinal.runtime.loop.faults import Cause, report
from spinal.runtime.loop.memory.exchange import StepResult
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.skills import ending, tracking
from spinal.runtime.loop.states import Phase, follows_policy
from spinal.runtime.loop.stream import following

LARGEST_TARGET = 1e9


@inner
def begin_run(servo: Servo) -> None:
    """Start the active policy. Its first step is due at the next tick."""
    policy, now_ns, period_ns = servo.status.policy, servo.status.now_ns, servo.settings.period_ns
    policy.started_ns, policy.ended_ns = now_ns, NEVER
    servo.exchange.under_way = False
    restart_policy(servo, (now_ns // period_ns + 1) * period_ns)
    commands.restart(servo)
    for joint in servo.joints:
        joint.from_policy = joint.target
        joint.blend.span_ns = 0
        joint.home_rad = joint.rest_rad
    if servo.settings.stream.is_used:
        following.begin(servo)


@inner
def restart_policy(servo: Servo, due_ns: int) -> None:
    """Give the policy a new run number, which resets it, and set when its first step is due."""
    policy = servo.status.policy
    policy.run += 1
    policy.steps = 0
    policy.targets_ns = servo.status.now_ns
    # An IMU's heading is arbitrary, and training starts facing along x.
    policy.heading_rad = rotations.heading_rad(servo.imu.orientation)
    servo.exchange.due_ns = due_ns
    ending.restart(servo.status, due_ns)


@inner
def _takes_steps(servo: Servo) -> bool:
    """Return whether steps are run now. The tick follows a stream itself, so only its guard needs them."""
    if servo.settings.stream.is_used and not servo.settings.has_workspace:
        return False
    return follows_policy(servo.status.phase) or servo.stream.status.plans_rest


@separate
def write_request(servo: Servo) -> bool:
    """Fill the policy's inputs if a step is due and the last is over. The caller counts the request."""
    status, exchange = servo.status, servo.exchange
    policy, period_ns = status.policy, servo.settings.policy_period_ns
    if not _takes_steps(servo) or status.now_ns < exchange.due_ns:
        return False
    if policy.taken != exchange.requested:
        if policy.late != exchange.requested:
            status.counters.late_policy_steps += 1
        policy.late = exchange.requested
        return False
    if not staleness.has_fresh_signals(servo):
        return False
    missed_ns = (status.now_ns - exchange.due_ns) // period_ns * period_ns
    exchange.due_ns += missed_ns + period_ns
    if policy.sizes.motion_index >= 0:  # a motion skips no frame, so its end and `no_exit_s` come later too
        status.skill.began_ns += missed_ns
    fence()  # or the policy could take an abandoned request for its own
    exchange.policy, exchange.run = policy.sizes.number, policy.run
    policy.requested_ns = status.now_ns
    write_state(servo)
    if servo.settings.stream.is_used:
        following.write_look_ahead(servo)
    tuning.pass_to_policy(servo)
    _write_readings(servo)
    return True


@inner
def _write_readings(servo: Servo) -> None:
    """Put this tick's readings in the rings early, because the state estimator reads them there."""
    servo.exchange.tick = tick = servo.status.counters.ticks
    sample, imu = telemetry.sample_of(servo, tick), servo.imu
    sample.time_ns = servo.status.now_ns
    rotations.store(sample.acceleration, imu.acceleration)
    rotations.store(sample.angular_velocity, imu.angular_velocity)
    rotations.store(sample.orientation, imu.orientation)
    for index, joint in enumerate(servo.joints):
        row = servo.joint_samples[tick % len(servo.tick_samples) * len(servo.joints) + index]
        row.position, row.velocity, row.torque = joint.position, joint.velocity, joint.torque


@inner
def write_state(servo: Servo) -> None:
    """Fill the policy's inputs from the joints, the IMU and the command."""
    status, io = servo.status, servo.io
    for joint in servo.joints:
        if joint.policy_index >= 0:
            io.joint_position[joint.policy_index] = joint.position
            io.joint_velocity[joint.policy_index] = joint.velocity
            io.joint_torque[joint.policy_index] = joint.torque
    facing_forward = rotations.about_vertical(-status.policy.heading_rad)
    w, x, y, z = rotations.product(facing_forward, servo.imu.orientation)
    sign = math.copysign(1.0, w)  # q and -q are one rotation, but not one observation
    rotations.store(io.orientation, (sign * w, sign * x, sign * y, sign * z))
    rotations.store(io.angular_velocity, servo.imu.angular_velocity)
    commands.write(servo)


@inner
def awaited_result(servo: Servo) -> StepResult:
    """Return the header in which the requested policy reports its result."""
    return servo.results.headers[servo.exchange.policy % len(servo.profiles)]


@inner
def is_completed(servo: Servo) -> bool:
    """Return whether the result is for exactly this request, so that none counts for later ones."""
    result = awaited_result(servo)
    return result.completed == servo.exchange.requested or result.crashed


@inner
def copy_result(servo: Servo, failed: bool) -> None:
    """Copy a result to the servo's own memory, where it cannot change. All sizes are the servo's."""
    exchange, io, result = servo.exchange, servo.io, awaited_result(servo)
    exchange.failed, exchange.rests_at_target = failed, result.rests_at_target
    exchange.refused_target, exchange.refused_rest = result.refused_target, result.refused_rest
    for index in range(len(exchange.problem)):
        exchange.problem[index] = result.problem[index]
    slot, sizes, first = exchange.policy % len(servo.profiles), servo.status.policy.sizes, 0
    doubles, singles = servo.results.doubles[slot], servo.results.singles[slot]
    for values in (io.target_position, io.target_velocity, io.target_torque):
        for index in range(len(values)):
            values[index] = doubles[first + index]
        first += len(values)
    for index in range(len(io.action)):
        io.action[index] = singles[index]
    for index in range(sizes.observed):  # the capacity for these two may be far larger
        io.observation[index] = singles[len(io.action) + index]
    for index in range(sizes.signals):
        io.signals[index] = doubles[first + index]


@inner
def _rest_of(joint: Joint, at_target: bool) -> float:
    """Return the rest angle that the guard chose, of two that the servo allows anyway."""
    if at_target:
        return min(max(joint.from_policy.position, joint.limits.target_low_rad), joint.limits.target_high_rad)
    return joint.home_rad


@inner
def take_result(servo: Servo) -> None:
    """Record a completed step. If it belongs to this run, check its targets and adopt them."""
    status, exchange, io, policy = servo.status, servo.exchange, servo.io, servo.status.policy
    policy.taken = exchange.requested
    telemetry.record_step(servo)
    if not _takes_steps(servo) or exchange.run != policy.run:
        return
    usable = not exchange.failed
    for index in range(policy.sizes.joints):
        size = abs(io.target_position[index]) + abs(io.target_velocity[index]) + abs(io.target_torque[index])
        usable &= size < LARGEST_TARGET
    if not (usable and tracking.take_reference(servo)):
        report(status.found, Cause.POLICY_FAILED, 0, 0.0, 0.0)
        return
    for joint in servo.joints:
        if joint.policy_index >= 0:
            wanted, place = joint.from_policy, joint.policy_index
            wanted.position, wanted.velocity = io.target_position[place], io.target_velocity[place]
            wanted.torque, wanted.kp, wanted.kd = io.target_torque[place], joint.trained_kp, joint.trained_kd
        if servo.settings.has_workspace:
            joint.rest_rad = _rest_of(joint, exchange.rests_at_target)
    commands.take_tip(servo)
    policy.targets_ns = policy.requested_ns
    status.counters.policy_steps += 1
    if status.phase == Phase.RUNNING:
        policy.steps += 1
        policy.last_step_ns = policy.requested_ns
        if policy.steps == 1:
            policy.first_step_ns = policy.requested_ns
