"""The wording of faults and warnings."""

import math
import os

from spinal.common.joint_units import Quantity
from spinal.common.records import fill, get_text, record
from spinal.drivers.links.link import LinkConfig
from spinal.policies.spec.on_stale import MAX_STALE_RULES
from spinal.robot.robot_file import Robot
from spinal.runtime.loop import gripper
from spinal.runtime.loop.faults import FAULTS, Cause, DetectedFault
from spinal.runtime.loop.linkage import motor_of
from spinal.runtime.loop.memory.exchange import GuardRefusals
from spinal.runtime.loop.memory.freshness import NO_POLICY
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.preflight import NEAR_TURNS, is_disabled
from spinal.runtime.loop.skills import ending, starting
from spinal.runtime.loop.states import Phase, follows_policy
from spinal.runtime.operator.signal_status import input_names, stale_signals, waiting_warnings
from spinal.runtime.operator.stream_warnings import stream_warnings

SUPPLY_MARGIN = 1.03
# The index of these is that of a policy's rule, and not of a joint.
STALE_CAUSES = (Cause.SIGNAL_STALE, Cause.SCAN_STALE, Cause.STREAM_STALE, Cause.SENDER_LOST)


def describe_fault(robot: Robot, servo: Servo, fault: DetectedFault) -> str | None:
    """Say what happened, to which joint, with which values, and what to check. None if there is no fault."""
    if (entry := FAULTS.get(Cause(fault.cause))) is None:
        return None
    name, joint = list(robot.joints.items())[fault.index % len(robot.joints)]
    detail, advice = _fault_detail(robot, servo, fault), entry.advice
    if fault.cause == Cause.BUS_LOST:
        lost = robot.link_configs()[fault.index]
        detail, advice = robot.link_driver.explain_loss(lost, int(fault.value)) or (detail, advice)
    is_linked = any(name in linkage.joints for linkage in robot.linkages.values())
    meaning = entry.meaning.format(
        joint=f"{name}'s motor" if is_linked and fault.cause != Cause.JOINT_RANGE else name,
        drive=f"{name} (ID {joint.id} on bus {joint.bus})",
        bus=list(robot.joints_by_bus())[fault.index] if fault.cause == Cause.BUS_LOST else "",
        value=Quantity(fault.value, joint.units),
        limit=Quantity(fault.limit, joint.units),
        units=joint.units,
        detail=detail,
    )
    if fault.cause == Cause.FALL and servo.status.tracking.run == servo.status.policy.run > 0:
        meaning += " against its motion's reference"
    advice = joint.units.with_keys(advice).format(detail=detail)
    if fault.cause in (Cause.DRIVE_SILENT, Cause.DRIVE_MISSING):
        number, config = list(robot.joints_by_bus()).index(joint.bus), robot.link_config(joint.bus)
        advice = robot.link_driver.advise_on_silence(servo.codec, number, config, advice)
    advice = robot.link_driver.advise(_link_at_fault(robot, fault), Cause(fault.cause).name.lower()) or advice
    return f"{meaning}. {advice}"


def _link_at_fault(robot: Robot, fault: DetectedFault) -> LinkConfig:
    if fault.cause == Cause.BUS_LOST:
        return robot.link_configs()[fault.index]
    if robot.imu and robot.imu.family.link and Cause(fault.cause).name.startswith("IMU"):
        return robot.link_config(robot.imu.port)
    return robot.link_config(list(robot.joints.values())[fault.index % len(robot.joints)].bus)


def _fault_detail(robot: Robot, servo: Servo, fault: DetectedFault) -> str:
    if fault.cause in STALE_CAUSES:
        return stale_input(servo, fault)
    name, joint = list(robot.joints.items())[fault.index]
    drive = servo.drives[servo.joints[fault.index].drive]
    if fault.cause == Cause.DRIVE_FAULT:
        return joint.family.describe_error(int(fault.value))
    if fault.cause == Cause.DRIVE_SETTING:
        return joint.family.objections[int(fault.value)]
    if fault.cause == Cause.TURN_UNKNOWN:
        return joint.units.distance(NEAR_TURNS * drive.turn_rad / joint.ratio)
    if fault.cause == Cause.DRIVE_IDENTITY:
        return f"{int(drive.identity):#x}"
    if fault.cause in (Cause.IMU_SILENT, Cause.IMU_INVALID) and robot.imu:
        return robot.imu.family.setting
    if fault.cause == Cause.BUS_LOST:
        return os.strerror(int(fault.value)) if fault.value else robot.link_driver.lost_reason
    if fault.cause == Cause.POLICY_FAILED:
        return get_text(servo.exchange.problem) or "a target is not a usable number"
    if fault.cause == Cause.LINKAGE_LOST:
        return next(key for key, linkage in robot.linkages.items() if name in linkage.joints)
    return ""


def stale_input(servo: Servo, fault: DetectedFault) -> str:
    """Return the name of the input that a fault from `staleness.react` is about."""
    slot, rule = divmod(fault.index, MAX_STALE_RULES)
    return "".join(input_names(servo.profiles[slot].stale)[rule : rule + 1])


def why_cannot_start(robot: Robot, servo: Servo, number: int, is_at_once: bool = True) -> str | None:
    """Say why a policy cannot start from the robot's pose. One that first ramps needs only its tilt."""
    slot = number % len(servo.profiles)
    cause, index, value, limit = starting.objection(servo, slot)
    is_mended = cause == Cause.START_POSE and not (is_at_once or servo.profiles[slot].start.in_place)
    if cause == Cause.NONE or is_mended:
        return None
    fill(fault := record(DetectedFault), cause=cause, index=index, value=value, limit=limit)
    return describe_fault(robot, servo, fault)


def _hand_over_warnings(robot: Robot, servo: Servo) -> list[str]:
    """Return a line if a policy is over or asked to go, and the next cannot take over."""
    status, rules = servo.status, ending.rules_of(servo)
    number = int(servo.mailbox.policy)
    if number == status.policy.sizes.number:
        number = int(rules.successor) if rules.is_used and status.skill.may_leave else NO_POLICY
    if number == NO_POLICY or not follows_policy(status.phase):
        return []
    stale = [f"its signal {name} is not fresh" for name in stale_signals(servo, number)]
    reason = next(iter(stale), None) or why_cannot_start(robot, servo, number)
    return [f"The next policy cannot take over: {reason}"] if reason else []


def _fallback_warnings(servo: Servo) -> list[str]:
    reason = servo.status.fallback.reason
    slot, rule = divmod(reason.index, MAX_STALE_RULES)
    if reason.cause == Cause.NONE or servo.profiles[slot].stale.fallbacks[rule] != servo.mailbox.policy:
        return []
    if reason.cause == Cause.SENDER_LOST:
        return ["The robot has switched its policy because the stream's sender is gone"]
    return [
        f"The robot has switched its policy because {stale_input(servo, reason)} was older than "
        f"{reason.limit:g} ms"
    ]


def list_warnings(robot: Robot, servo: Servo) -> list[str]:
    """Return a line for each problem that has not stopped the robot."""
    lost_linkages = [
        f"No pose of {name} fits its cranks, so its joints show the last that did"
        for name, linkage in zip(robot.linkages, servo.linkages, strict=True)
        if linkage.lost
    ]
    inputs = waiting_warnings(servo) + _fallback_warnings(servo) + stream_warnings(robot, servo)
    inputs += _hand_over_warnings(robot, servo)
    return lost_linkages + _drive_warnings(robot, servo) + _workspace_warnings(robot, servo) + inputs


def _drive_warnings(robot: Robot, servo: Servo) -> list[str]:
    lines = [
        f"The battery is at {link.battery_percent} %"
        for link in servo.links
        if 0 < link.battery_percent < robot.safety.warn_battery_percent
    ]
    is_latched = servo.status.phase == Phase.LATCHED
    low_v, high_v = robot.safety.supply_v or (0.0, math.inf)
    for name, joint in zip(robot.joints, servo.joints, strict=True):
        motor, drive = motor_of(servo, joint), servo.drives[joint.drive]
        if motor.warned:
            load = f"{math.sqrt(motor.load):.0%} of its rated {robot.joints[name].units.torque_word}"
            if gripper.torque_limit(motor) < motor.limits.torque_nm:
                load += ", so it eases its grip"
            lines.append(f"{name} is running hot: {drive.temperature_c:.0f} °C, at {load}")
        if drive.voltage_v and not low_v * SUPPLY_MARGIN < drive.voltage_v < high_v / SUPPLY_MARGIN:
            lines.append(f"{name}'s supply is near its limit: {drive.voltage_v:.1f} V")
        if motor.cut_off:
            lines.append(
                f"{name} was disabled early, as damping could not slow it; check its motor and encoder"
            )
        if is_latched and motor.was_enabled and not is_disabled(motor, drive):
            lines.append(f"{name} has not confirmed that it is disabled; cut the motor power")
    return lines


def _workspace_warnings(robot: Robot, servo: Servo) -> list[str]:
    exchange = servo.exchange
    lines = [describe_arming_refusal(robot, servo)] if exchange.refused_arming.count else []
    if count := exchange.refused_target.count:
        lines.append(
            f"{_obstruction(robot, exchange.refused_target)}: the workspace guard has refused {count} "
            "target(s), and held the last safe one"
        )
    if exchange.refused_rest.count:
        lines.append(
            f"On the way to rest, {_obstruction(robot, exchange.refused_rest)}: the robot lets go where it is"
        )
    return lines


def describe_arming_refusal(robot: Robot, servo: Servo) -> str:
    """Say why the workspace guard has refused to arm."""
    return (
        f"Not armed, as {_obstruction(robot, servo.exchange.refused_arming)}: move the robot by hand "
        "towards its rest pose or the policy's default, and arm again"
    )


def _obstruction(robot: Robot, refusals: GuardRefusals) -> str:
    assert robot.workspace
    return robot.workspace.describe(refusals.first, refusals.second, refusals.proven)
