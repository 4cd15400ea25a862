"""Detects faults. `faults` has the reaction to each, and `states` the phase that follows."""

import math

from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND
from spinal.drivers.drive import Drive
from spinal.runtime.loop import gripper, joint_stalls, preflight, staleness, transmission
from spinal.runtime.loop.faults import Cause, report
from spinal.runtime.loop.gravity import floating
from spinal.runtime.loop.linkage import motor_of
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo, ServoStatus, Settings
from spinal.runtime.loop.sensing import allowed_silence_ns, is_silent
from spinal.runtime.loop.skills import starting, tracking
from spinal.runtime.loop.states import Phase, follows_policy, is_armed, is_stiff
from spinal.runtime.loop.stream import waypoints

MISSED_SHARE = 4  # the servo may miss one tick for every four that it makes
HOT_NS = 200 * MILLISECOND  # longer than a stray sample
TILTED_NS = 20 * MILLISECOND
TILTED_SAMPLES = 3
WARN_LOAD = 0.8
STOP_BELOW_TRIP_C, WARN_BELOW_TRIP_C = 5.0, 15.0
SPEED_MISMATCHES = 4


@separate
def detect(servo: Servo) -> None:
    """Report what is wrong to `status.found`, causes before their consequences."""
    status, settings = servo.status, servo.settings
    _check_operator(status)
    for joint in servo.joints:
        _track_limits(servo, motor_of(servo, joint))
    about_to_enable = preflight.inspect(servo)
    if about_to_enable or is_armed(status.phase):
        _check_timing(servo)
        staleness.check_signals(servo)
        waypoints.check_age(servo)
        for index in range(len(servo.joints)):
            _check_drive(servo, index)
        if settings.has_imu:
            _check_imu(servo)
        for index in range(len(servo.joints)):
            _check_motion(servo, index)
            _check_limits(servo, index)
        _check_battery(servo)
        starting.check_pose(servo, about_to_enable)
    if is_stiff(status.phase) or status.phase == Phase.DAMPING:
        for index in range(len(servo.joints)):
            joint_stalls.check_response(servo, index)
    floating.check_model(servo)
    if status.phase == Phase.RISING:
        for index in range(len(servo.joints)):
            joint_stalls.check_ramp(servo, index, status.now_ns - status.entered_ns >= status.ramp_ns)


@inner
def _check_operator(status: ServoStatus) -> None:
    requests = status.requests
    if requests.estop != status.earlier.estop:
        report(status.found, Cause.ESTOP, 0, 0.0, 0.0)
    if requests.servo_lost:
        report(status.found, Cause.SERVO_LOST, 0, 0.0, 0.0)
    if requests.diverged:
        report(status.found, Cause.DIVERGED, 0, 0.0, 0.0)
    if status.now_ns > requests.supervised_until_ns:
        report(status.found, Cause.SUPERVISOR_LOST, 0, 0.0, 0.0)
    if (
        requests.switch_openings != status.earlier.switch_openings
        or status.now_ns > requests.switches_closed_until_ns
    ):
        report(status.found, Cause.ESTOP_SWITCH, 0, 0.0, 0.0)


@inner
def _report_time(status: ServoStatus, cause: int, index: int, age_ns: int, limit_ns: int) -> None:
    if age_ns > limit_ns:
        report(status.found, cause, index, age_ns / MILLISECOND, limit_ns / MILLISECOND)


@inner
def count_missed_ticks(status: ServoStatus, period_ns: int) -> None:
    """Count the ticks skipped before this one, and track how far a stiff robot's servo has fallen behind."""
    missed = max(0, status.now_ns // period_ns - status.previous_ns // period_ns - 1)
    status.counters.missed_ticks += missed
    if is_stiff(status.phase):
        status.backlog_ns = max(0, status.backlog_ns + missed * period_ns - period_ns // MISSED_SHARE)
    else:
        status.backlog_ns = 0


@inner
def _check_timing(servo: Servo) -> None:
    status, settings, policy = servo.status, servo.settings, servo.status.policy
    _report_time(status, Cause.OVERRUN, 0, status.backlog_ns, settings.overrun_ns)
    # After a stall of the whole host, the policy gets a moment for its step before it is blamed.
    had_time = (
        policy.taken != servo.exchange.requested
        and status.now_ns - policy.requested_ns >= settings.policy_period_ns // 5
    )
    if follows_policy(status.phase) and had_time:
        _report_time(
            status, Cause.POLICY_TIMEOUT, 0, status.now_ns - policy.targets_ns, settings.policy_timeout_ns
        )


@inner
def _check_drive(servo: Servo, index: int) -> None:
    status, joint = servo.status, motor_of(servo, servo.joints[index])
    drive = servo.drives[joint.drive]
    joint.was_enabled |= drive.enabled
    if is_silent(servo, joint, status.now_ns):
        silent_ns = status.now_ns - joint.heard_ns
        _report_time(status, Cause.DRIVE_SILENT, index, silent_ns, allowed_silence_ns(servo, joint))
    elif drive.error:
        report(status.found, Cause.DRIVE_FAULT, index, drive.error, 0.0)
    elif joint.was_enabled and not drive.enabled:
        report(status.found, Cause.DRIVE_DISABLED, index, 0.0, 0.0)
        joint.turn_known = False


@inner
def _check_imu(servo: Servo) -> None:
    status, imu, limit_ns = servo.status, servo.imu, servo.settings.imu_silence_ns
    # A silent link is blamed in place of the IMU that it carries.
    is_cut_off = servo.settings.imu_on_link and servo.links[servo.settings.imu_link_number].unanswered > 1
    # After a stall of the whole host, the IMU gets time for one more packet before it is blamed.
    if imu.awaited_ns > limit_ns // 4 and not is_cut_off:
        cause, lately_ns = Cause.IMU_FROZEN, status.now_ns - limit_ns // 2
        if imu.valid_ns < lately_ns:
            cause = Cause.IMU_SILENT if imu.heard_ns < lately_ns else Cause.IMU_INVALID
        _report_time(status, cause, 0, status.now_ns - imu.changed_ns, limit_ns)
    if status.phase == Phase.ARMING:
        longest_ns = servo.settings.policy_period_ns * 5 // 4 + servo.settings.period_ns
        _report_time(status, Cause.IMU_SLOW, 0, min(imu.gaps_ns[0], imu.gaps_ns[1]), longest_ns)
    if imu.tilted_samples >= TILTED_SAMPLES and imu.valid_ns - imu.upright_ns >= TILTED_NS:
        report(status.found, Cause.FALL, 0, tracking.tilt_error_rad(servo), servo.settings.max_tilt_rad)


@inner
def _track_limits(servo: Servo, joint: Joint) -> None:
    """Note when speed, temperature and supply were last within their limits, and average the load."""
    status, settings, drive = servo.status, servo.settings, servo.drives[joint.drive]
    if abs(joint.velocity) <= transmission.speed_limit(joint, drive):
        joint.speed_ok_ns = status.now_ns
    if drive.temperature_c < _stop_temperature_c(drive, settings):
        joint.temperature_ok_ns = status.now_ns
    if drive.voltage_v in (0.0, _allowed_voltage_v(drive, settings)):
        joint.supply_ok_ns = status.now_ns
    weight = settings.period_ns / settings.overload_time_ns
    torque = 0.0 if is_silent(servo, joint, status.now_ns) else joint.torque
    joint.load += weight * ((torque / joint.limits.rated_torque_nm) ** 2 - joint.load)
    warn_c = min(settings.warn_temperature_c, drive.trips_at_c - WARN_BELOW_TRIP_C)
    joint.warned = joint.load >= WARN_LOAD or drive.temperature_c >= warn_c


@inner
def _stop_temperature_c(drive: Drive, settings: Settings) -> float:
    return min(settings.stop_temperature_c, drive.trips_at_c - STOP_BELOW_TRIP_C)


@inner
def _allowed_voltage_v(drive: Drive, settings: Settings) -> float:
    return min(max(drive.voltage_v, settings.lowest_supply_v), settings.highest_supply_v)


@inner
def _check_motion(servo: Servo, index: int) -> None:
    status, settings, joint = servo.status, servo.settings, servo.joints[index]
    nearest = min(max(joint.position, joint.limits.low_rad), joint.limits.high_rad)
    if abs(joint.position - nearest) > settings.range_margin_rad * joint.per_rad:
        report(status.found, Cause.JOINT_RANGE, index, joint.position, nearest)
    joint = motor_of(servo, joint)
    if status.now_ns - joint.speed_ok_ns > settings.overspeed_ns and not status.blind:
        report(
            status.found,
            Cause.OVERSPEED,
            index,
            joint.velocity,
            transmission.speed_limit(joint, servo.drives[joint.drive]),
        )


@inner
def _check_battery(servo: Servo) -> None:
    limit = servo.settings.stop_battery_percent
    for link in servo.links:
        if 0 < link.battery_percent < limit:
            report(servo.status.found, Cause.BATTERY_LOW, 0, link.battery_percent, limit)


@inner
def _check_limits(servo: Servo, index: int) -> None:
    status, joint = servo.status, motor_of(servo, servo.joints[index])
    drive, settings = servo.drives[joint.drive], servo.settings
    # Before arming there is no hurry, so one bad sample is enough to wait.
    since_ns = status.now_ns - (0 if status.phase == Phase.ARMING else HOT_NS)
    if joint.temperature_ok_ns < since_ns:
        report(status.found, Cause.OVERHEAT, index, drive.temperature_c, _stop_temperature_c(drive, settings))
    if joint.supply_ok_ns < since_ns:
        report(status.found, Cause.SUPPLY, index, drive.voltage_v, _allowed_voltage_v(drive, settings))
    if abs(joint.speed_window.mismatches) >= SPEED_MISMATCHES:
        report(status.found, Cause.SPEED_SCALE, index, joint.speed_window.ratio, 0.0)
    if joint.load > (gripper.OVERLOAD if joint.grips else 1.0):
        rating = joint.limits.rated_torque_nm
        report(status.found, Cause.OVERLOAD, index, rating * math.sqrt(joint.load), rating)
