"""Sets the joints' targets from a stream: as it begins, while it runs, when it ceases and as it stops."""

from spinal.common.kernels import inner, separate
from spinal.common.libc import SECOND
from spinal.drivers.drive import assign
from spinal.runtime.loop import gripper, targets
from spinal.runtime.loop.gravity import compensation
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.memory.stream import StreamTrack
from spinal.runtime.loop.states import Phase
from spinal.runtime.loop.stream import limiter, reference
from spinal.runtime.loop.stream.reference import clamp

LARGEST_SAG_RAD = 0.1  # that a joint may give way by as its feed-forward torque fades


@inner
def sets_targets(servo: Servo) -> bool:
    """Return whether a stream sets the targets in this tick. It also brakes for a stop or a hold."""
    return servo.settings.stream.is_used and Phase.RUNNING <= servo.status.phase <= Phase.HOLDING


@inner
def note_phase(servo: Servo) -> None:
    """Give the guard its time to find the way to rest as a hold begins, as it has in a stop."""
    status, settings = servo.status, servo.settings
    is_early = status.phase == Phase.HOLDING and status.now_ns - status.entered_ns < settings.settle_ns
    servo.stream.status.plans_rest = is_early and settings.has_workspace and settings.stream.is_used


@inner
def begin(servo: Servo) -> None:
    """Start a stream whose joints stay at `from_policy`, until targets come."""
    stream = servo.stream
    stream.status.began_ns, stream.status.fresh_until_ns = servo.status.now_ns, 0
    stream.status.is_lost = False
    for index, joint in enumerate(servo.joints):
        track = stream.tracks[index]
        reference.rest_at(track, joint.from_policy.position)
        track.goal.velocity = track.velocity = 0.0
        track.goal.torque = track.torque = joint.from_policy.torque
        track.taken_ns = track.due_ns = track.velocity_until_ns = track.clipped = 0
        track.interval_s = track.peak_lag = 0.0
        track.fresh_until_ns, track.is_chunk, track.is_pushed = 0, False, False
        # Any other joint without stiffness would fall before its first torque.
        track.stands = joint.trained_kp == 0.0 and not (joint.floats or joint.grips)


@inner
def take_over(servo: Servo) -> None:
    """Start a stream while the robot runs, so that the robot stays where the last policy has it."""
    for joint in servo.joints:
        _plan_blend(servo, joint)
    begin(servo)


@inner
def _plan_blend(servo: Servo, joint: Joint) -> None:
    """Plan the blend to a target at which the stream's gains carry the same load."""
    start, kp = joint.blend.start, joint.trained_kp
    position, torque = joint.position, 0.0
    if kp > 0.0:
        most = joint.limits.torque_nm
        load = start.kp * (start.position - position) + start.torque
        lead = clamp(load - compensation.coming_change(servo, joint), -most, most) / kp
        low, high = limiter.allowed_range(joint)
        position = clamp(position + lead, min(low, position), max(high, position))
    elif joint.grips:
        torque = gripper.grip_torque(joint)
    assign(joint.from_policy, position, 0.0, torque, kp, joint.trained_kd)
    joint.blend.began_ns, joint.blend.span_ns = servo.status.now_ns, compensation.blend_ns(servo)


@inner
def write_look_ahead(servo: Servo) -> None:
    """Give a step the positions for the workspace guard to clear. A stream's network passes them on."""
    step_s = servo.settings.policy_period_ns / SECOND
    for index, joint in enumerate(servo.joints):
        if joint.policy_index >= 0:
            wanted = limiter.look_ahead(joint, servo.stream.tracks[index], step_s)
            servo.io.joint_position[joint.policy_index] = wanted


@separate
def follow(servo: Servo) -> None:
    """Set every joint's target for this tick."""
    status, period_s = servo.status, servo.settings.period_ns / SECOND
    is_stopping = status.phase != Phase.RUNNING
    for index, joint in enumerate(servo.joints):
        track = servo.stream.tracks[index]
        if is_stopping or 0 < track.fresh_until_ns < status.now_ns:
            _expire(joint, track, is_stopping, status.now_ns)
        reference.advance(track, status.previous_ns, status.now_ns)
        if status.blind:
            continue
        if track.stands:
            _stand(joint, track, period_s)
        elif status.previous_ns - joint.blend.began_ns < joint.blend.span_ns != 0:  # up to its very end
            targets.follow_blend(joint, joint.from_policy.position, status.now_ns, period_s)
        elif joint.trained_kp == 0.0:
            _follow_without_stiffness(joint, track, period_s)
        else:
            _follow_position(servo, joint, track, is_stopping and not joint.grips)


@inner
def _expire(joint: Joint, track: StreamTrack, is_stopping: bool, now_ns: int) -> None:
    """End a joint's feed-forward, unless it grips. Hold one whose own stiffness would not keep it there."""
    if joint.grips:
        return
    if not track.stands and _needs_holding(joint, track, is_stopping):
        track.stands = True
        reference.rest_at(track, joint.position)
    if track.goal.velocity != 0.0 or track.goal.torque != 0.0:
        reference.fade_feed_forward(track, now_ns)
    track.velocity_until_ns = 0


@inner
def _needs_holding(joint: Joint, track: StreamTrack, is_stopping: bool) -> bool:
    kp = joint.trained_kp
    if kp == 0.0:
        return track.is_pushed or is_stopping
    # The sender's torque may be what carries the load of a soft joint.
    return kp < joint.standing.kp and abs(track.goal.torque) > kp * LARGEST_SAG_RAD * joint.per_rad


@inner
def _stand(joint: Joint, track: StreamTrack, period_s: float) -> None:
    target, standing = joint.target, joint.standing
    velocity = limiter.accelerated(joint, target.velocity, 0.0, period_s)
    position = track.reference if standing.kp > 0.0 else joint.position
    assign(target, position, velocity, track.torque, standing.kp, standing.kd)
    joint.target_speed = 0.0


@inner
def _follow_without_stiffness(joint: Joint, track: StreamTrack, period_s: float) -> None:
    low, high = limiter.allowed_range(joint)
    wanted = track.velocity
    if not joint.grips:
        wanted = limiter.limited_speed(joint, wanted, joint.position, low, high, period_s)
    velocity = limiter.accelerated(joint, joint.target.velocity, wanted, period_s)
    assign(joint.target, joint.position, velocity, track.torque, 0.0, joint.trained_kd)
    joint.target_speed = 0.0


@inner
def _follow_position(servo: Servo, joint: Joint, track: StreamTrack, brakes: bool) -> None:
    target, is_guarded = joint.target, servo.settings.has_workspace
    period_s = servo.settings.period_ns / SECOND
    wanted = 0.0 if brakes else limiter.chasing_speed(joint, track, is_guarded, period_s)
    joint.target_speed = limiter.accelerated(joint, joint.target_speed, wanted, period_s)
    position, velocity = target.position + joint.target_speed * period_s, joint.target_speed
    # A velocity of the sender's would push the joint beyond what the guard has cleared.
    if servo.status.now_ns <= track.velocity_until_ns and not is_guarded:
        low, high = limiter.allowed_range(joint)
        velocity = limiter.limited_speed(joint, track.velocity, position, low, high, period_s)
    velocity = limiter.accelerated(joint, target.velocity, velocity, period_s)
    assign(target, position, velocity, track.torque, joint.trained_kp, joint.trained_kd)
    if track.is_chunk and not brakes:
        track.peak_lag = max(track.peak_lag, abs(track.reference - position))
