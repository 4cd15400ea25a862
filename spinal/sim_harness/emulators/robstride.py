"""Emulated RobStride and CyberGear firmware.

Old firmware is the last before a fix. RS01 and RS02 then apply their gains too strongly, RS05 and RS06 tell
no version, and a CyberGear cannot be asked for its position.
"""

import math

from spinal.common.kernels import inner
from spinal.drivers import robstride
from spinal.drivers.drive import NO_TURN_RAD, assign, code_of, value_of, wrapped_code
from spinal.drivers.frames import (
    EXTENDED,
    Frame,
    big_endian,
    bits_of_float,
    little_endian,
    put_big_endian,
    put_little_endian,
)
from spinal.sim_harness.emulators.motor import Emulator, is_starved, is_too_hot, set_zero, trip, wake
from spinal.sim_harness.memory import Motor

OVER_CURRENT, TOO_HOT = 2, 4
SET_ZERO, SET_ID, SAVE, SET_RATE, SET_PROTOCOL = 6, 7, 22, 23, 25  # types of frame
KEY = 0x01_02_03_04_05_06  # the data that the last three begin with
RATES = (1_000_000, 500_000, 250_000, 125_000)  # by their codes, from 1
FACTORY_ID = 127
WINDOW, CURRENT = 0x7029, 0x701A
NM_PER_AMPERE = 1.0  # roughly; each model has its own
# In `Motor.own`: whom it last heard from, the saved value of WINDOW, other saved values, and the protocol in
# use. The saved ID is 0 until the first power-up.
HOST, WAKES_CENTRED, SAVED_ID, SAVED_BITRATE, SAVED_PROTOCOL, PROTOCOL = range(6)
# By model number. A second encoder, on the output, tells the angle within a whole turn of that.
RS01, RS02, CYBERGEAR = 1, 2, 7
WAKES_WITHIN_RAD = {RS01: math.tau / 7.75, CYBERGEAR: NO_TURN_RAD}
VERSIONS = (0x00000305, 0x00010305, 0x00020309, 0x00030109, 0x0004010B, 0x00050009, 0x00060009, 0)
OLD_VERSIONS = (0x00000205, 0x00010303, 0x00020305, 0x00030104, 0x0004010A, 0, 0, 0)
OLD_GAIN = 1.4167


def boot(motor: Motor) -> None:
    drive, number = motor.drive, _model(motor)
    drive.timeout_ns, motor.mode = 0, 0
    flash = motor.own
    if not flash[SAVED_ID]:  # it is set up as the robot file says
        flash[SAVED_ID], flash[SAVED_BITRATE] = drive.can_id, motor.bitrate
    drive.can_id, motor.bitrate = int(flash[SAVED_ID]), int(flash[SAVED_BITRATE])
    flash[PROTOCOL] = flash[SAVED_PROTOCOL]
    # The robot file may state another turn. Otherwise the driver's table is not trusted.
    if any((each.number, each.turn_rad) == (number, drive.turn_rad) for each in robstride.MODELS.values()):
        drive.turn_rad = WAKES_WITHIN_RAD.get(number, math.tau)
    wake(motor, centred=bool(motor.own[WAKES_CENTRED]))


def reset(motor: Motor) -> None:
    """Store the settings with which it leaves the factory. They act at the next `boot`."""
    flash = motor.own
    flash[SAVED_ID], flash[SAVED_BITRATE] = FACTORY_ID, RATES[0]
    flash[SAVED_PROTOCOL], flash[WAKES_CENTRED] = 0, 0


@inner
def _model(motor: Motor) -> int:
    return int(motor.drive.own[robstride.MODEL])


@inner
def tend(motor: Motor, now_ns: int, reply: Frame) -> bool:
    if motor.drive.enabled and is_starved(motor, now_ns):
        trip(motor, 0, now_ns)  # no fault bit tells of it
    if not is_too_hot(motor):
        return False
    trip(motor, TOO_HOT, now_ns)
    if _model(motor) == CYBERGEAR:
        robstride.address(reply, robstride.FAULT_REPORT, int(motor.own[HOST]), motor.drive.can_id)
    else:
        robstride.address(reply, robstride.FAULT_REPORT, motor.drive.can_id, int(motor.own[HOST]))
    reply.payload[0] = 1
    return True


@inner
def answer(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive, can_id = motor.drive, int(frame.can_id)
    if can_id >> 29 != EXTENDED >> 29 or can_id & 0xFF != drive.can_id:
        return False
    if motor.own[PROTOCOL]:  # the other two are not emulated
        return False
    kind, data, payload = can_id >> 24 & 0x1F, can_id >> 8 & 0xFFFF, frame.payload
    # Programs for the vendor's adapter send a single byte where the data means nothing.
    if frame.length != 8 and not (frame.length == 1 and kind in (robstride.IDENTIFY, robstride.ENABLE)):
        return False
    if kind == robstride.COMMAND:
        motor.fed_ns = frame.time_ns
        if drive.enabled and motor.mode == 0:
            _read_command(motor, frame, data)
    else:
        motor.own[HOST] = data & 0xFF
    if _change_setting(motor, kind, data, frame) or kind == robstride.IDENTIFY:
        robstride.address(reply, robstride.IDENTIFY, drive.can_id, robstride.IDENTIFIED)
        put_big_endian(reply.payload, 0, 8, drive.identity)
        return True
    if kind == robstride.READ:
        _report_parameter(motor, little_endian(payload, 0, 2), reply)
        return True
    if kind == robstride.ENABLE:
        drive.enabled, motor.fed_ns = drive.error == 0, frame.time_ns
    elif kind == robstride.DISABLE:
        trip(motor, 0 if payload[0] == 1 else drive.error, frame.time_ns)
    elif kind == SET_ZERO and payload[0] == 1:
        set_zero(motor)
    elif kind == robstride.WRITE:
        _write_parameter(motor, little_endian(payload, 0, 2), little_endian(payload, 4, 4))
    _write_feedback(motor, reply)
    version = (OLD_VERSIONS if motor.old_firmware else VERSIONS)[_model(motor)]
    if kind == robstride.DISABLE and big_endian(payload, 0, 2) == 0x00C4 and version:
        put_big_endian(reply.payload, 0, 8, (0x00C456 << 32 | version) << 8)
    return True


@inner
def _change_setting(motor: Motor, kind: int, data: int, frame: Frame) -> bool:
    """Obey a frame that changes a stored setting, and return whether the identity is its reply.

    No manual says whether a new ID lasts without a save. Here it does only on a CyberGear, which has none.
    """
    flash, is_cybergear = motor.own, _model(motor) == CYBERGEAR
    has_key, value = big_endian(frame.payload, 0, 6) == KEY, big_endian(frame.payload, 6, 1)
    if kind == SET_ID and data >> 8:
        motor.drive.can_id = data >> 8
        if is_cybergear:
            flash[SAVED_ID] = motor.drive.can_id
    elif kind == SAVE and is_cybergear:
        _save_rate(motor, big_endian(frame.payload, 0, 1))
    elif kind == SAVE and has_key:
        flash[SAVED_ID] = motor.drive.can_id
        return False
    elif kind == SET_RATE and has_key and not is_cybergear:
        _save_rate(motor, value)
    elif kind == SET_PROTOCOL and has_key and not is_cybergear:
        flash[SAVED_PROTOCOL] = value
    else:
        return False
    return True


@inner
def _save_rate(motor: Motor, code: int) -> None:
    if 1 <= code <= len(RATES):
        motor.own[SAVED_BITRATE] = RATES[code - 1]


@inner
def _read_command(motor: Motor, frame: Frame, torque_code: int) -> None:
    scales, payload = motor.drive.scales, frame.payload
    gain = OLD_GAIN if motor.old_firmware and _model(motor) in (RS01, RS02) else 1.0
    assign(
        motor.drive.setpoint,
        value_of(scales.position, big_endian(payload, 0, 2)),
        value_of(scales.velocity, big_endian(payload, 2, 2)),
        value_of(scales.torque, torque_code),
        gain * value_of(scales.kp, big_endian(payload, 4, 2)),
        gain * value_of(scales.kd, big_endian(payload, 6, 2)),
    )


@inner
def _write_parameter(motor: Motor, index: int, value: int) -> None:
    if index == robstride.TIMEOUT and motor.drive.own[robstride.HAS_TIMEOUT]:
        motor.drive.timeout_ns = value * robstride.TIMEOUT_UNIT_NS
    elif index == robstride.RUN_MODE and not motor.drive.enabled:
        motor.mode = value & 0xFF


@inner
def _report_parameter(motor: Motor, index: int, reply: Frame) -> None:
    drive, value, failed = motor.drive, 0, 0
    is_cybergear = _model(motor) == CYBERGEAR
    if index == robstride.RUN_MODE:
        value = motor.mode
    elif index == robstride.TIMEOUT and drive.own[robstride.HAS_TIMEOUT]:
        value = drive.timeout_ns // robstride.TIMEOUT_UNIT_NS
    elif index == WINDOW and not is_cybergear:
        value = int(motor.own[WAKES_CENTRED])
    elif index in (robstride.POSITION, robstride.VELOCITY) and not (is_cybergear and motor.old_firmware):
        value = bits_of_float(drive.position if index == robstride.POSITION else drive.velocity)
    elif index == CURRENT and not (is_cybergear and motor.old_firmware):
        value = bits_of_float(drive.torque / NM_PER_AMPERE)
    else:
        failed = 1
    robstride.address(reply, robstride.READ, failed << 8 | drive.can_id, int(motor.own[HOST]))
    put_little_endian(reply.payload, 0, 8, index | value << 32)


@inner
def _write_feedback(motor: Motor, reply: Frame) -> None:
    drive, scales = motor.drive, motor.drive.scales
    status = robstride.RUNNING * drive.enabled << 6 | drive.error
    robstride.address(reply, robstride.FEEDBACK, status << 8 | drive.can_id, int(motor.own[HOST]))
    put_big_endian(reply.payload, 0, 2, wrapped_code(scales.position, drive.position))
    put_big_endian(reply.payload, 2, 2, code_of(scales.velocity, drive.velocity))
    put_big_endian(reply.payload, 4, 2, code_of(scales.torque, drive.torque))
    put_big_endian(reply.payload, 6, 2, round(10 * drive.temperature_c))


EMULATOR = Emulator(boot, answer, tend, OVER_CURRENT)
