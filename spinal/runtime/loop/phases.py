"""Advances the phase: reads requests, tells when a phase is finished, and enters the next."""

import math

from spinal.common.kernels import inner, separate
from spinal.common.libc import MILLISECOND, NEVER, SECOND, fence
from spinal.drivers.drive import StopMethod
from spinal.runtime.loop import (
    gripper,
    joint_stalls,
    linkage,
    policy_exchange,
    position_control,
    preflight,
    staleness,
    switching,
    targets,
)
from spinal.runtime.loop.faults import Cause, Reaction, damps, reaction_to, report
from spinal.runtime.loop.gravity import compensation
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.requests import NO_MEANING
from spinal.runtime.loop.memory.servo import Servo, ServoStatus
from spinal.runtime.loop.sensing import is_silent
from spinal.runtime.loop.skills import ending
from spinal.runtime.loop.states import Phase, is_stiff, may_be_enabled, next_phase

LISTEN_NS = 100 * MILLISECOND
SOFTEN_NS = 200 * MILLISECOND
RELEASE_NS = 500 * MILLISECOND
WAIT_AFTER_FAULT_NS = 30 * SECOND  # that a hot robot keeps balancing, so that someone can get to it
STILL_NS = 200 * MILLISECOND
# Key repeat starts after up to 660 ms, so a button that is held down counts once.
FRESH_ARM_NS = 700 * MILLISECOND
SIGNAL_WAIT_NS = 2 * SECOND  # of a start. A later one could surprise a person who has gone to the robot


@separate
def advance(servo: Servo) -> None:
    """Latch this tick's fault, and move to the phase that it and the requests call for."""
    status, found = servo.status, servo.status.found
    cause = status.stop.cause
    if not damps(status.stop, servo.settings.fixed_base):
        report(status.stop, found.cause, found.index, found.value, found.limit)
    if status.stop.cause != cause:
        status.stop_ns, status.stop.rests = status.now_ns, found.rests
    _read_requests(status, servo.settings.fixed_base)
    if status.start_held and not staleness.has_fresh_signals(servo):
        status.events.start = False
        status.start_held = status.now_ns - status.start_asked_ns < SIGNAL_WAIT_NS
    _decide_on_sending(servo)
    status.events.finished = _is_finished(servo)
    phase = next_phase(status.phase, status.events)
    if phase != status.phase:
        _enter(servo, phase)


@inner
def _decide_on_sending(servo: Servo) -> None:
    """Send only after listening, and at most one stop against another commander.

    Even a disable command would drop a robot that another program holds up.
    """
    status = servo.status
    if status.has_second_commander:
        if status.phase == Phase.LATCHED:
            status.may_send = False
    elif not status.may_send and status.now_ns - status.listening_ns > LISTEN_NS:
        status.may_send = True
        servo.codec.begin_sending()


@inner
def _read_requests(status: ServoStatus, fixed_base: bool) -> None:
    events, asked, earlier = status.events, status.requests, status.earlier
    events.fault = damps(status.found, fixed_base)
    events.has_cause = status.stop.cause != Cause.NONE
    reaction = reaction_to(status.found.cause)
    events.hold = reaction == Reaction.HOLD or status.found.rests
    hurried = asked.hurry != earlier.hurry
    if hurried or events.has_cause:
        status.hurried_ns = min(status.hurried_ns, status.now_ns + (0 if hurried else WAIT_AFTER_FAULT_NS))
    events.stop = hurried or reaction == Reaction.REST or status.found.rests or asked.stop != earlier.stop
    if status.phase != Phase.READY:
        status.start_held, status.start_asked_ns = False, 0
    elif asked.start != earlier.start:
        status.start_held, status.start_asked_ns = True, status.now_ns
    events.start = (
        status.start_held
        and status.now_ns >= status.shifted_ns
        and not switching.is_pending(status)
        and not status.gravity.is_doubted
    )
    events.reset = asked.reset != earlier.reset
    events.arm = asked.arm != earlier.arm and status.now_ns - status.arm_requested_ns > FRESH_ARM_NS
    if asked.arm != earlier.arm:
        status.arm_requested_ns = status.now_ns
    status.supported |= asked.support != earlier.support and status.phase == Phase.BALANCING
    # The operator's confirmation of the pose holds only until the robot may have moved.
    status.at_rest = (status.at_rest or asked.at_rest != earlier.at_rest) and not may_be_enabled(status.phase)


@inner
def _is_finished(servo: Servo) -> bool:
    status, settings, phase = servo.status, servo.settings, servo.status.phase
    elapsed_ns = status.now_ns - status.entered_ns
    if phase == Phase.RUNNING:
        return elapsed_ns >= settings.run_for_ns or ending.is_over(servo)
    if phase == Phase.BALANCING:
        gave_up = status.now_ns - status.hurried_ns >= settings.support_wait_ns
        return ending.has_settled(servo) and (status.supported or gave_up or not settings.needs_support)
    if phase == Phase.SOFTENING and not staleness.has_fresh_signals(servo):
        return elapsed_ns >= SIGNAL_WAIT_NS  # the gains are the policy's by now, so its `on_stale` decides
    if is_stiff(phase):
        return elapsed_ns >= status.ramp_ns
    if phase == Phase.DAMPING:
        return _has_settled(servo) or elapsed_ns >= settings.damping_ns
    if phase == Phase.LISTENING:
        return status.may_send
    return preflight.first_pending_joint(servo) < 0 or (
        phase == Phase.DISABLING and preflight.is_overdue(servo)
    )


@inner
def _has_settled(servo: Servo) -> bool:
    status = servo.status
    after_fault = damps(status.stop, servo.settings.fixed_base)
    for each in servo.joints:
        joint = linkage.motor_of(servo, each)
        if after_fault and servo.drives[joint.drive].stop_method == StopMethod.HOLD:
            return False  # it has not sunk to rest, so it is held as long as a stop may take
        # A joint that is not heard may be moving.
        if not joint_stalls.is_still(joint) or is_silent(servo, joint, status.now_ns):
            status.moving_ns = status.now_ns
    return status.now_ns - status.moving_ns >= STILL_NS


@inner
def _enter(servo: Servo, phase: int) -> None:
    status = servo.status
    if status.phase == Phase.RUNNING:
        status.policy.ended_ns = status.now_ns
    if not is_stiff(phase):
        compensation.reset(servo)
    if phase == Phase.DISABLING:
        servo.mailbox.command_meaning = NO_MEANING
    fence()  # whoever sees the phase also sees the fault that caused it
    status.phase = phase
    status.entered_ns = status.moving_ns = status.now_ns
    if phase == Phase.LISTENING:
        status.stop.cause = Cause.NONE
        status.listening_ns = status.now_ns
        status.has_second_commander = False
        status.may_send = False
    elif phase == Phase.ARMING:
        status.hurried_ns = NEVER
        status.supported = False
        status.shifted_ns = 0
        status.armed_ns = status.now_ns
        status.counters.times_armed += 1
    elif phase == Phase.RUNNING:
        status.fallback.reason.cause = Cause.NONE
        policy_exchange.begin_run(servo)
    elif phase == Phase.HOLDING and not servo.settings.stream.is_used:  # a stream brakes, and stays
        for joint in servo.joints:
            targets.hold(joint)
    elif phase == Phase.RISING or phase == Phase.RESTING:
        status.ramp_ns = servo.settings.ramp_ns
        for joint in servo.joints:
            status.ramp_ns = max(status.ramp_ns, _plan_move(joint, phase))
    elif phase == Phase.SOFTENING or phase == Phase.RELEASING:
        status.ramp_ns = SOFTEN_NS if phase == Phase.SOFTENING else RELEASE_NS
        for joint in servo.joints:
            _plan_gains(joint, phase)
    for each in servo.joints:
        joint, drive = linkage.motor_of(servo, each), servo.drives[each.drive]
        if preflight.is_setting_up(phase):
            preflight.begin_setup(joint, drive)
        if phase == Phase.ENABLING:
            joint_stalls.begin_watching(joint, status.now_ns)
        elif phase == Phase.DAMPING:
            joint_stalls.begin_damping(joint)
            if drive.stop_method == StopMethod.HOLD:
                position_control.begin_hold(joint, drive)
        elif phase == Phase.DISABLING:
            joint.reported = False


@inner
def _plan_move(joint: Joint, phase: int) -> int:
    if phase == Phase.RESTING and gripper.is_gripping(joint):  # opening would drop the object on the way
        gripper.keep_grip(joint)
        targets.plan_gains(joint, joint.target.kp, joint.target.kd)
        return 0
    if phase == Phase.RESTING:
        return targets.plan_move(joint, joint.position if joint.continuous else joint.rest_rad)
    joint.response.travel_rad = 0.0
    # Without a stated rest pose, the robot goes back to where it was armed.
    joint.rest_rad = joint.position if math.isnan(joint.stated_rest_rad) else joint.stated_rest_rad
    return targets.plan_move(joint, targets.start_position(joint))


@inner
def _plan_gains(joint: Joint, phase: int) -> None:
    if phase == Phase.RELEASING:
        targets.plan_gains(joint, 0.0, joint.target.kd)
    elif joint.trained_kp > 0.0:
        targets.plan_gains(joint, joint.trained_kp, joint.trained_kd)
    else:  # nothing would hold the joint until the policy's first torque
        targets.plan_gains(joint, joint.target.kp, joint.target.kd)
