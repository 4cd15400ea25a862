"""Adds gravity's load to each joint's target, before the torque bound, and fades it in and out.

The load is in the targets only from `add_to_targets` until the tick is recorded. So ramps, blends and holds
work on targets without it, and cannot count it twice.
"""

from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers.drive import torque_of
from spinal.runtime.loop import targets
from spinal.runtime.loop.gravity import floating, loads
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo, ServoStatus
from spinal.runtime.loop.states import Phase, is_stiff

SWITCH_NS = 300 * MILLISECOND  # a target must move by the sag meanwhile, within its limit on acceleration
ROUNDING_STEPS = 4.0  # of a frame's torque. More than that is not rounding, but the torque bound


@separate
def add_to_targets(servo: Servo) -> None:
    """Put the compensation into the targets of a stiff robot."""
    if len(servo.gravity.links) == 0:
        return
    loads.compute_loads(servo.gravity, servo.joints)
    share = _fade(servo.status, servo.settings.compensates_gravity)
    weight = servo.settings.period_ns / SECOND / targets.AVERAGING_S
    for joint in servo.joints:
        gravity = joint.gravity
        gravity.mean_nm += (gravity.applied_nm - gravity.mean_nm) * weight
        gravity.applied_nm = share * _bounded_load(joint)
        gravity.own_target = joint.target
        joint.target.torque += gravity.applied_nm + gravity.rounding_nm
        if floating.is_floating(servo.status, joint):
            floating.restrain(joint)


@inner
def _bounded_load(joint: Joint) -> float:
    """A model that is far too heavy must leave the gains able to pull the joint back."""
    return min(max(joint.gravity.load_nm, -joint.limits.torque_nm), joint.limits.torque_nm)


@inner
def coming_change(servo: Servo, joint: Joint) -> float:
    """Return what the compensation will have added to a joint's torque once a switch has faded it."""
    return (_bounded_load(joint) if servo.settings.compensates_gravity else 0.0) - joint.gravity.applied_nm


@inner
def blend_ns(servo: Servo) -> int:
    """Return the time of a blend that keeps pace with the compensation's fade, if there is one."""
    has_arrived = servo.status.gravity.progress == (1.0 if servo.settings.compensates_gravity else 0.0)
    return targets.BLEND_NS if has_arrived else SWITCH_NS


@inner
def _fade(status: ServoStatus, is_wanted: bool) -> float:
    """Return the share of the load that acts."""
    change = (status.now_ns - status.previous_ns) / _fading_ns(status)
    is_growing = is_wanted and status.phase != Phase.RELEASING
    progress = status.gravity.progress + (change if is_growing else -change)
    status.gravity.progress = min(max(progress, 0.0), 1.0)
    return targets.smoothstep(status.gravity.progress)


@inner
def _fading_ns(status: ServoStatus) -> float:
    """Return the time in which the gains change, so that the compensation never acts without them."""
    if status.phase == Phase.RISING:
        return status.ramp_ns / targets.GAINS_FIRST
    if status.phase == Phase.READY or status.phase == Phase.RELEASING:
        return status.ramp_ns
    return SWITCH_NS


@inner
def remove_from_targets(servo: Servo) -> None:
    """Give each joint its own target back, and note what its frame lost by rounding."""
    if len(servo.gravity.links) > 0 and is_stiff(servo.status.phase):
        for joint in servo.joints:
            joint.gravity.rounding_nm = _lost_by_rounding(servo, joint)
            joint.target = joint.gravity.own_target


@inner
def reset(servo: Servo) -> None:
    """End the compensation at once, so that the next arming fades it in."""
    servo.status.gravity.progress = 0.0
    for joint in servo.joints:
        joint.gravity.applied_nm = joint.gravity.mean_nm = joint.gravity.rounding_nm = 0.0


@inner
def _lost_by_rounding(servo: Servo, joint: Joint) -> float:
    """Return what the next frame must make up for. Half a step of torque makes a floating joint drift."""
    lost_nm = torque_of(joint.target, joint.position, joint.velocity) - joint.commanded_torque
    step_nm = servo.drives[joint.drive].scales.torque.step * abs(joint.transmission.gear)
    is_rounding = abs(lost_nm) <= ROUNDING_STEPS * step_nm
    return lost_nm if is_rounding and joint.floats else 0.0
