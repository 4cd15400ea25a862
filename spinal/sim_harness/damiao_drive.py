"""Emulated Damiao firmware."""

import math

from spinal.common.kernels import inner
from spinal.drivers import damiao
from spinal.drivers.drive import Drive, Scale, assign, code_of, value_of
from spinal.drivers.frames import Frame, big_endian, bits_of_float, little_endian, put_big_endian
from spinal.sim_harness.memory import Motor

TRIP_C = 100.0
MASTER_ID, MOTOR_ID = 7, 8
OVER_CURRENT = 10


@inner
def boot(motor: Motor, now_ns: int) -> None:
    """What power-up leaves: disabled, no timeout, and the angle known within one turn."""
    drive = motor.drive
    trip(motor, 0, now_ns)
    drive.timeout_ns, motor.mode = 0, damiao.MIT_MODE
    turns = math.tau * round(drive.position / math.tau)
    motor.lost_rad += turns
    drive.position -= turns


@inner
def trip(motor: Motor, error: int, now_ns: int) -> None:
    if motor.drive.enabled:
        motor.released_ns = now_ns
    motor.drive.enabled, motor.drive.error = False, error
    assign(motor.drive.setpoint, 0.0, 0.0, 0.0, 0.0, 0.0)


@inner
def supervise(motor: Motor, now_ns: int) -> None:
    drive = motor.drive
    if drive.enabled and 0 < drive.timeout_ns <= now_ns - motor.fed_ns:
        trip(motor, damiao.TIMED_OUT, now_ns)
    elif drive.enabled and drive.temperature_c >= TRIP_C:
        trip(motor, damiao.COIL_HOT, now_ns)


@inner
def answer(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive = motor.drive
    if frame.length != 8:
        return False
    if frame.can_id == drive.can_id:
        motor.fed_ns = frame.time_ns
        if damiao.is_special(frame):
            _obey_special(motor, frame)
        elif drive.enabled and motor.mode == damiao.MIT_MODE:
            read_command(drive, frame)
        write_feedback(drive, reply)
        return True
    if frame.can_id == damiao.REGISTER_ID and little_endian(frame.payload, 0, 2) == drive.can_id:
        return _serve_register(motor, frame, reply)
    return False


@inner
def _obey_special(motor: Motor, frame: Frame) -> None:
    drive, request = motor.drive, frame.payload[7]
    if request == damiao.ENABLE:
        drive.enabled = drive.error == 0
    elif request == damiao.DISABLE:
        trip(motor, drive.error, frame.time_ns)
    elif request == damiao.CLEAR_FAULT:
        trip(motor, 0, frame.time_ns)
    else:
        motor.lost_rad += drive.position
        drive.position, drive.setpoint.position = 0.0, 0.0


@inner
def read_command(drive: Drive, frame: Frame) -> None:
    scales, first, second = drive.scales, big_endian(frame.payload, 2, 3), big_endian(frame.payload, 5, 3)
    assign(
        drive.setpoint,
        value_of(scales.position, big_endian(frame.payload, 0, 2)),
        value_of(scales.velocity, first >> 12),
        value_of(scales.torque, second & 0xFFF),
        value_of(scales.kp, first & 0xFFF),
        value_of(scales.kd, second >> 12),
    )


@inner
def _wrapped_code(scale: Scale, value: float) -> int:
    return code_of(scale, (value - scale.low) % (scale.high - scale.low) + scale.low)


@inner
def write_feedback(drive: Drive, reply: Frame) -> None:
    scales, status = drive.scales, damiao.ENABLED if drive.enabled else drive.error
    motion = _wrapped_code(scales.velocity, drive.velocity) << 12 | code_of(scales.torque, drive.torque)
    reply.can_id, reply.length = drive.reply_id, 8
    reply.payload[0] = status << 4 | drive.can_id
    put_big_endian(reply.payload, 1, 2, _wrapped_code(scales.position, drive.position))
    put_big_endian(reply.payload, 3, 3, motion)
    reply.payload[6] = reply.payload[7] = min(255, round(drive.temperature_c))


@inner
def _serve_register(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive, operation, register = motor.drive, big_endian(frame.payload, 2, 1), big_endian(frame.payload, 3, 1)
    if operation == damiao.REPORT:
        write_feedback(drive, reply)
        return True
    if operation == damiao.WRITE and register == damiao.TIMEOUT:
        drive.timeout_ns = little_endian(frame.payload, 4, 4) * damiao.TIMEOUT_UNIT_NS
    elif operation == damiao.WRITE and register == damiao.MODE:
        motor.mode = little_endian(frame.payload, 4, 4)
    # Any other write is rejected as the firmware does it, by echoing the old value.
    reply.can_id, reply.length = drive.reply_id, 4 if operation == damiao.SAVE else 8
    damiao.put_register(reply, drive.can_id, operation, register, _register_value(motor, register))
    return operation == damiao.READ or operation == damiao.WRITE or operation == damiao.SAVE


@inner
def _register_value(motor: Motor, register: int) -> int:
    drive = motor.drive
    for number, value in (
        (MASTER_ID, drive.reply_id),
        (MOTOR_ID, drive.can_id),
        (damiao.TIMEOUT, drive.timeout_ns // damiao.TIMEOUT_UNIT_NS),
        (damiao.MODE, motor.mode),
        (damiao.POSITION_RANGE, bits_of_float(drive.scales.position.high)),
        (damiao.SPEED_RANGE, bits_of_float(drive.scales.velocity.high)),
        (damiao.TORQUE_RANGE, bits_of_float(drive.scales.torque.high)),
    ):
        if number == register:
            return value
    return 0
