"""Emulated ODrive firmware 0.6, with an absolute encoder. Of its control modes, only torque moves it.

Old firmware is 0.5.6, which has no version, identity or parameters to ask for.
"""

import math

from spinal.common.kernels import inner
from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers import odrive
from spinal.drivers.frames import (
    REMOTE,
    Frame,
    bits_of_float,
    get_float,
    little_endian,
    put_big_endian,
    put_float,
)
from spinal.sim_harness.emulators.motor import Emulator, bounded, is_starved, is_too_hot, trip, wake
from spinal.sim_harness.memory import Motor

OVER_CURRENT, TOO_HOT, TOO_FAST, WATCHDOG_EXPIRED, ESTOPPED = (1 << bit for bit in (12, 14, 15, 24, 25))
HEARTBEAT_MS, ENCODER_MS = 100.0, 10.0  # sent unasked
POSITION_CONTROL = 3
VELOCITY_GAIN = 0.1667  # N·m for each rev/s below the limit, while the limit cuts the torque
# `Motor.own` holds the parameters where the driver holds their endpoints, and then these.
HEARTBEAT_DUE, ENCODER_DUE = 6, 7


def boot(motor: Motor) -> None:
    speed_limit = motor.drive.scales.velocity.high / math.tau
    motor.own[:HEARTBEAT_DUE] = 0.0, False, True, ENCODER_MS, speed_limit, True
    motor.drive.timeout_ns, motor.mode, motor.kept.torque = 0, POSITION_CONTROL, 0.0
    wake(motor)


@inner
def tend(motor: Motor, now_ns: int, reply: Frame) -> bool:
    drive, speed, limit = motor.drive, motor.drive.velocity / math.tau, motor.own[odrive.SPEED_LIMIT]
    if is_starved(motor, now_ns):  # while idle too
        trip(motor, drive.error | WATCHDOG_EXPIRED, now_ns)
    elif is_too_hot(motor) or (drive.enabled and abs(speed) > 1.2 * limit):
        trip(motor, TOO_HOT if is_too_hot(motor) else TOO_FAST, now_ns)
    torque = motor.kept.torque * (drive.enabled and motor.mode == odrive.TORQUE_PASSTHROUGH)
    if motor.own[odrive.SPEED_CUTS_TORQUE]:
        torque = min(max(torque, VELOCITY_GAIN * (-limit - speed)), VELOCITY_GAIN * (limit - speed))
    drive.setpoint.torque = torque
    for due, period_ms, command in (
        (HEARTBEAT_DUE, HEARTBEAT_MS, odrive.HEARTBEAT),
        (ENCODER_DUE, motor.own[odrive.ENCODER_PERIOD], odrive.ENCODER),
    ):
        if period_ms and now_ns >= motor.own[due]:
            motor.own[due] = now_ns + period_ms * MILLISECOND
            return _report(motor, command, reply)
    return False


@inner
def answer(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive, can_id = motor.drive, int(frame.can_id) & ~REMOTE
    command = can_id & 0x1F
    if can_id >> 5 != drive.can_id and can_id >> 5 != odrive.BROADCAST:
        return False
    if motor.old_firmware and command in (odrive.VERSION, odrive.ASK_PARAMETER, odrive.ADDRESS):
        if command == odrive.ADDRESS:  # there it sets the node ID
            drive.can_id = little_endian(frame.payload, 0, 1)
        return False
    if frame.can_id & REMOTE:
        return _report(motor, command, reply)
    if command == odrive.SET_TORQUE and frame.length >= 4:
        motor.kept.torque, motor.fed_ns = bounded(get_float(frame.payload, 0)), frame.time_ns
    elif command == odrive.SET_STATE and frame.payload[0] == odrive.CLOSED_LOOP:
        drive.enabled = drive.error == 0
    elif command == odrive.SET_STATE:
        trip(motor, drive.error, frame.time_ns)
    elif command == odrive.ESTOP:
        trip(motor, ESTOPPED, frame.time_ns)
    elif command == odrive.UPDATE_FIRMWARE:  # it is gone until its power is cycled
        trip(motor, 0, frame.time_ns)
        motor.powered = False
    elif command == odrive.CLEAR_ERRORS:
        drive.error = 0
    elif command == odrive.SET_MODE and frame.length == 8:
        motor.mode = little_endian(frame.payload, 0, 8)
    elif command == odrive.ASK_PARAMETER and frame.length >= 4:
        return _serve_parameter(motor, frame, reply)
    return False


@inner
def _serve_parameter(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive, endpoint = motor.drive, little_endian(frame.payload, 1, 2)
    for setting in range(HEARTBEAT_DUE):
        if drive.own[setting] != endpoint:
            continue
        is_float = setting in (odrive.TIMEOUT, odrive.SPEED_LIMIT)
        if frame.payload[0] == 0:
            value = bits_of_float(motor.own[setting]) if is_float else int(motor.own[setting])
            odrive.put(drive, reply, odrive.PARAMETER, 8, endpoint << 8 | value << 32)
            return True
        whole = little_endian(frame.payload, 4, 4 if setting == odrive.ENCODER_PERIOD else 1)
        motor.own[setting] = get_float(frame.payload, 4) if is_float else float(whole)
        watched = motor.own[odrive.WATCHDOG] != 0 and 0 < motor.own[odrive.TIMEOUT] < 1e6
        drive.timeout_ns = round(motor.own[odrive.TIMEOUT] * SECOND) if watched else 0
    return False


@inner
def _report(motor: Motor, command: int, reply: Frame) -> bool:
    drive = motor.drive
    odrive.put(drive, reply, command, 8, 0)
    if command == odrive.HEARTBEAT:
        state = odrive.CLOSED_LOOP if drive.enabled else odrive.IDLE
        odrive.put(drive, reply, command, 8, drive.error | state << 32)
    elif command == odrive.VERSION:
        put_big_endian(reply.payload, 0, 7, 2 << 48 | int(drive.own[odrive.STATED_VERSION]))
    elif command == odrive.ADDRESS:
        odrive.put(drive, reply, command, 7, drive.can_id | (drive.identity & (1 << 48) - 1) << 8)
    elif command == odrive.ENCODER:
        _put_pair(reply, drive.position / math.tau, drive.velocity / math.tau)
    elif command == odrive.TORQUES:
        _put_pair(reply, drive.setpoint.torque, drive.torque)
    elif command == odrive.TEMPERATURE:
        _put_pair(reply, drive.temperature_c, math.nan)
    elif command == odrive.SUPPLY:
        _put_pair(reply, drive.voltage_v, 0.0)
    else:
        return False
    return True


@inner
def _put_pair(reply: Frame, first: float, second: float) -> None:
    put_float(reply.payload, 0, first)
    put_float(reply.payload, 4, second)


EMULATOR = Emulator(boot, answer, tend, OVER_CURRENT)
