"""The servo's side of a switch between policies. The request stands until it can be met."""

from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND
from spinal.runtime.loop import commands, policy_exchange, staleness, targets, tuning
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.profiles import JointProfile
from spinal.runtime.loop.memory.servo import Servo, ServoStatus
from spinal.runtime.loop.skills import ending, pose_change, starting
from spinal.runtime.loop.states import Phase, follows_policy, may_be_enabled
from spinal.runtime.loop.stream import following

SHORTEST_SHIFT_NS = 200 * MILLISECOND  # of a robot that stands ready


@inner
def is_pending(status: ServoStatus) -> bool:
    """Return whether the operator wants another policy than the active one."""
    return status.requests.policy != status.policy.sizes.number


@separate
def switch_if_requested(servo: Servo) -> None:
    """Switch to the requested policy if that is possible now. It runs early, so each tick has one policy."""
    status, exchange = servo.status, servo.exchange
    slot, phase = status.requests.policy % len(servo.profiles), status.phase
    if status.requests.abandoned == exchange.requested:
        exchange.completed = status.policy.taken = exchange.requested
    installed = servo.profiles[slot].sizes.number == status.requests.policy
    # The policies share their inputs, so the last must have finished with them.
    if not (is_pending(status) and installed and status.policy.taken == exchange.requested):
        return
    if not may_be_enabled(phase):
        adopt(servo, slot)
    elif phase == Phase.READY:
        adopt(servo, slot)
        _shift_pose(servo)
    elif _may_take_over(servo, slot):
        ramps = pose_change.is_needed(servo, slot)
        stated_ns = max(ending.rules_of(servo).blend_ns, servo.profiles[slot].start.blend_ns)
        for joint in servo.joints:
            targets.begin_blend(joint)
        adopt(servo, slot)
        _take_over(servo, stated_ns or targets.BLEND_NS, ramps)


@inner
def _may_take_over(servo: Servo, slot: int) -> bool:
    """Return whether the policy in this slot can run now. A stop goes on without a switch, if it can."""
    status = servo.status
    if not follows_policy(status.phase) or staleness.first_stale_signal(servo, slot) >= 0:
        return False
    if not starting.can_start(servo, slot):
        return False
    if staleness.is_falling_back(status):
        return True
    ends = ending.rules_of(servo).is_used
    if status.phase == Phase.BALANCING:
        return ends and status.skill.may_leave and not servo.profiles[slot].end.is_used
    has_slowed = pose_change.has_slowed(servo) or not pose_change.is_needed(servo, slot)
    return has_slowed and (status.skill.may_leave or not ends)


@inner
def adopt(servo: Servo, slot: int) -> None:
    """Load the settings and joint profiles of the policy in a slot. Its torque limits hold at once."""
    profile, settings, count = servo.profiles[slot], servo.settings, len(servo.joints)
    servo.status.policy.sizes = profile.sizes
    settings.policy_period_ns = profile.period_ns
    settings.policy_timeout_ns = round(settings.policy_timeout_periods * profile.period_ns)
    settings.command = profile.command
    settings.stream = profile.stream
    settings.compensates_gravity = profile.compensates_gravity
    commands.restart(servo)
    first = slot * (count + len(servo.motors))
    for index, joint in enumerate(servo.joints):
        _apply_profile(joint, servo.joint_profiles[first + index])
        tuning.restart(servo, joint, servo.joint_profiles[first + index])
        if joint.member < 0:
            servo.drives[joint.drive].torque_limit_nm = joint.limits.torque_nm / abs(joint.transmission.gear)
    for index, motor in enumerate(servo.motors):
        _apply_profile(motor, servo.joint_profiles[first + count + index])


@inner
def _apply_profile(joint: Joint, joint_profile: JointProfile) -> None:
    joint.policy_index = joint_profile.policy_index
    joint.driven, joint.floats = joint_profile.driven, joint_profile.floats
    joint.standing = joint_profile.standing
    joint.trained_kp, joint.trained_kd = joint_profile.trained_kp, joint_profile.trained_kd
    joint.damping_kd = joint_profile.damping_kd
    joint.stream = joint_profile.stream
    # In this order, `min` passes over a NaN in the profile.
    joint.limits.torque_nm = min(joint.limits.stated_torque_nm, abs(joint_profile.torque_nm))


@inner
def _shift_pose(servo: Servo) -> None:
    """Plan a ramp to the new policy's default pose."""
    status = servo.status
    status.ramp_ns = SHORTEST_SHIFT_NS
    for joint in servo.joints:
        status.ramp_ns = max(status.ramp_ns, targets.plan_move(joint, targets.start_position(joint)))
    status.shifted_ns = status.now_ns + status.ramp_ns


@inner
def _take_over(servo: Servo, blend_ns: int, ramps: bool) -> None:
    """Plan the blend, and request the new policy's first step in this very tick or else after the ramp."""
    status, period_ns = servo.status, servo.settings.period_ns
    ramp_ns = pose_change.plan_ramp(servo, blend_ns) if ramps else 0
    policy_exchange.restart_policy(servo, (status.now_ns + ramp_ns) // period_ns * period_ns)
    status.policy.targets_ns += ramp_ns
    servo.exchange.under_way = True
    if servo.settings.stream.is_used:
        following.take_over(servo)
    elif not ramps:
        for joint in servo.joints:
            targets.plan_blend(joint, status.now_ns, blend_ns)
