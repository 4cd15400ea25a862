"""What each drive is told in each phase, according to its declared actuation and stop method."""

from spinal.common.kernels import inner, separate
from spinal.common.libc import SECOND
from spinal.drivers.drive import Actuation, Drive, Order, StopMethod
from spinal.runtime.loop import linkage, position_control, preflight, targets, torque
from spinal.runtime.loop.gravity import compensation
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo, ServoStatus
from spinal.runtime.loop.sensing import is_silent
from spinal.runtime.loop.states import Phase, follows_policy, is_stiff
from spinal.runtime.loop.stream import following


@separate
def set_orders(servo: Servo) -> None:
    """Set each drive's order and setpoint for this tick."""
    status, phase = servo.status, servo.status.phase
    if is_stiff(phase):
        period_s = servo.settings.period_ns / SECOND
        is_streamed = following.sets_targets(servo)
        if is_streamed:
            following.follow(servo)
        for joint in servo.joints:
            targets.average_torque(joint, period_s)
            if not (status.blind or is_streamed) and phase != Phase.HOLDING:
                _move_target(joint, status, period_s)
        for motor in servo.motors:
            targets.average_torque(motor, period_s)
        compensation.add_to_targets(servo)
        linkage.distribute_to_motors(servo)
    for each in servo.joints:
        joint, drive = linkage.motor_of(servo, each), servo.drives[each.drive]
        joint.commanded_torque = 0.0
        drive.order = Order.COMMAND
        if is_stiff(phase):
            if drive.actuation == Actuation.POSITION:
                saturated = position_control.command_target(joint, drive)
            else:
                saturated = torque.command_target(joint, drive, status.blind)
            if saturated and phase == Phase.RUNNING:
                joint.saturated_ticks += 1
        elif not _needs_stop_command(joint, drive, phase):
            _order_without_torque(joint, drive, phase)
        elif drive.stop_method == StopMethod.HOLD:
            position_control.hold(joint, drive)
            if is_silent(servo, joint, status.now_ns):  # it may restart, and a position may switch it on
                drive.order = Order.POLL
        else:
            torque.damp(joint, drive)
    linkage.gather_commands(servo)


@inner
def _needs_stop_command(joint: Joint, drive: Drive, phase: int) -> bool:
    """Return whether to damp or hold a drive: during a stop, and while it waits for others to be enabled."""
    if drive.stop_method == StopMethod.HOLD and not drive.enabled:  # a position may switch it on again
        return False
    return (phase == Phase.DAMPING and not joint.cut_off) or (phase == Phase.ENABLING and joint.was_enabled)


@inner
def _order_without_torque(joint: Joint, drive: Drive, phase: int) -> None:
    if drive.actuation == Actuation.POSITION:
        position_control.stay_at_measured(drive)
    if phase == Phase.ENABLING:
        drive.order = Order.ENABLE
    elif preflight.is_setting_up(phase):
        drive.order = preflight.setup_order(joint, drive, phase == Phase.ARMING)
    else:
        drive.order = Order.DISABLE
        joint.target.kp, joint.target.kd = 0.0, 0.0


@inner
def _move_target(joint: Joint, status: ServoStatus, period_s: float) -> None:
    began_ns = status.shifted_ns - status.ramp_ns if status.phase == Phase.READY else status.entered_ns
    progress = (status.now_ns - began_ns) / status.ramp_ns
    if follows_policy(status.phase):
        targets.follow_policy(joint, status.now_ns, period_s)
    elif status.phase == Phase.RISING or status.phase == Phase.RESTING:
        targets.follow_ramp(joint, progress, progress * targets.GAINS_FIRST, period_s)
    else:
        targets.follow_ramp(joint, progress, progress, period_s)
