"""Checks each drive before it is enabled, and checks that enabling and disabling took effect."""

import math

from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND
from spinal.drivers.drive import NO_TURN_RAD, Drive, Objection, Order
from spinal.runtime.loop import transmission
from spinal.runtime.loop.faults import Cause, report
from spinal.runtime.loop.linkage import motor_of, update_joints
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.states import Phase

NEAR_TURNS = 0.3  # of the motor. A joint further from its rest pose might as well be on the next turn


@inner
def is_setting_up(phase: int) -> bool:
    return phase == Phase.CHECKING or phase == Phase.ARMING


@inner
def begin_setup(joint: Joint, drive: Drive) -> None:
    drive.setup_step = 0
    drive.configured = False
    drive.objection = Objection.NONE
    joint.reported, joint.was_enabled = False, False
    joint.swing_rad_s, joint.reversals = 0.0, 0


@inner
def is_disabled(joint: Joint, drive: Drive) -> bool:
    return joint.reported and not drive.enabled


@inner
def setup_order(joint: Joint, drive: Drive, arming: bool) -> Order:
    """Return the next order of a drive's set-up."""
    if not is_disabled(joint, drive):
        return Order.DISABLE
    if not drive.configured:
        return Order.CONFIGURE
    # A latched fault is cleared only when the operator arms.
    return Order.CLEAR_FAULT if arming and drive.error else Order.DISABLE


@inner
def _has_complied(joint: Joint, drive: Drive, phase: int) -> bool:
    if phase == Phase.ENABLING:
        return drive.enabled
    if phase == Phase.DISABLING:
        return is_disabled(joint, drive)
    return is_disabled(joint, drive) and drive.configured and not (phase == Phase.ARMING and drive.error)


@inner
def first_pending_joint(servo: Servo) -> int:
    """Return the first joint whose drive has not yet done what this phase asks of it, or -1."""
    for index, joint in enumerate(servo.joints):
        if not _has_complied(motor_of(servo, joint), servo.drives[joint.drive], servo.status.phase):
            return index
    return -1


@inner
def is_overdue(servo: Servo) -> bool:
    return servo.status.now_ns - servo.status.entered_ns > servo.settings.setup_timeout_ns


@separate
def inspect(servo: Servo) -> bool:
    """Report drives that object or lag. Return whether all are set up, and about to be enabled."""
    phase = servo.status.phase
    if not (is_setting_up(phase) or phase == Phase.ENABLING or phase == Phase.DISABLING):
        return False
    pending = first_pending_joint(servo)
    if is_setting_up(phase):
        for index in range(len(servo.joints)):
            _check_settings(servo, index)
    if pending >= 0 and is_overdue(servo):
        _report_pending(servo, pending)
    about_to_enable = pending < 0 and phase == Phase.ARMING
    if about_to_enable:
        find_turns(servo)
    return about_to_enable


@inner
def _check_settings(servo: Servo, index: int) -> None:
    found, joint = servo.status.found, motor_of(servo, servo.joints[index])
    drive = servo.drives[joint.drive]
    torque, reach = transmission.motor_torque_needed(joint), transmission.motor_reach_needed(joint)
    if drive.objection == Objection.MODE:
        report(found, Cause.DRIVE_MODE, index, drive.objection_value, 0.0)
    elif drive.objection == Objection.TIMEOUT:
        report(found, Cause.DRIVE_TIMEOUT_UNSET, index, drive.objection_value, drive.timeout_ns / MILLISECOND)
    elif drive.objection == Objection.RANGE:
        report(found, Cause.DRIVE_RANGE, index, drive.objection_value, torque)
    elif drive.objection == Objection.SETTING:
        report(found, Cause.DRIVE_SETTING, index, drive.objection_value, 0.0)
    elif drive.configured and joint.identity not in (0, drive.identity):
        report(found, Cause.DRIVE_IDENTITY, index, 0.0, 0.0)
    elif drive.configured and _falls_short(drive.scales.torque.high, torque):
        report(found, Cause.DRIVE_RANGE, index, drive.scales.torque.high, torque)
    elif drive.configured and _falls_short(drive.scales.position.high, reach):
        report(found, Cause.DRIVE_RANGE, index, drive.scales.position.high, reach)


@inner
def _falls_short(reported: float, needed: float) -> bool:
    return reported < needed * (1 - 1e-6)  # drives keep single precision


@inner
def _report_pending(servo: Servo, index: int) -> None:
    status, drive = servo.status, servo.drives[servo.joints[index].drive]
    if status.phase == Phase.ENABLING:
        report(status.found, Cause.ENABLE_FAILED, index, 0.0, 0.0)
    elif status.phase == Phase.DISABLING or drive.enabled:
        report(status.found, Cause.DISABLE_UNCONFIRMED, index, 0.0, 0.0)
    elif drive.configured and drive.error:
        report(status.found, Cause.DRIVE_FAULT, index, drive.error, 0.0)
    else:
        report(status.found, Cause.DRIVE_MISSING, index, 0.0, 0.0)


@inner
def find_turns(servo: Servo) -> None:
    for index in range(len(servo.joints)):
        _find_turn(servo, index)
    update_joints(servo, True)


@inner
def _find_turn(servo: Servo, index: int) -> None:
    """Find which turn a motor is on. After power-up, its encoder gives the angle only modulo one turn."""
    joint = motor_of(servo, servo.joints[index])
    status, margin = servo.status, servo.settings.range_margin_rad * joint.per_rad
    turn = transmission.turn_rad(joint, servo.drives[joint.drive])
    if joint.continuous:  # whole revolutions are forgotten, or arming would wind them all back
        transmission.shift(joint, round((joint.standing.position - joint.position) / math.tau) * math.tau)
    if joint.turn_known:
        return
    lowest = math.ceil((joint.limits.low_rad - margin - joint.position) / turn)
    highest = math.floor((joint.limits.high_rad + margin - joint.position) / turn)
    rest_rad = joint.stated_rest_rad
    if math.isnan(rest_rad) and status.requests.rests_at_default:
        rest_rad = joint.standing.position
    to_rest = (rest_rad - joint.position) / turn  # NaN without a rest pose
    is_confirmed = status.at_rest and not math.isnan(rest_rad)
    if servo.drives[joint.drive].turn_rad <= NO_TURN_RAD:
        if is_confirmed:
            transmission.shift(joint, rest_rad - joint.position)
        else:
            report(status.found, Cause.ZERO_FORGOTTEN, index, 0.0, 0.0)
    elif lowest > highest:
        report(status.found, Cause.ZERO_LOST, index, joint.position, 0.0)
    elif lowest == highest:
        transmission.shift(joint, lowest * turn)
    elif is_confirmed and abs(to_rest - round(to_rest)) < NEAR_TURNS:
        transmission.shift(joint, round(to_rest) * turn)
    else:
        report(status.found, Cause.TURN_UNKNOWN, index, joint.position, highest - lowest + 1)
