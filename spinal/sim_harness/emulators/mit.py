"""Emulated Mini Cheetah and CubeMars AK firmware. A Mini Cheetah's old firmware is the one for mbed."""

from spinal.common.kernels import inner
from spinal.common.libc import MICROSECOND, MILLISECOND
from spinal.drivers import mit, mit_frames
from spinal.drivers.drive import Drive, Setpoint, assign, code_of, value_of, wrapped_code
from spinal.drivers.frames import Frame, big_endian, put_big_endian
from spinal.sim_harness.emulators.motor import Emulator, go_limp, is_starved, is_too_hot, set_zero, trip, wake
from spinal.sim_harness.memory import Motor

TOO_HOT, OVER_CURRENT = 1, 2
CHEETAH_TIMEOUT_NS = 25 * MILLISECOND
MENU_NS = 1500 * MICROSECOND  # to print the console's menu, during which it hears nothing
PRINTS_UNTIL_NS = 0  # in `Motor.own`


def boot(motor: Motor) -> None:
    motor.drive.timeout_ns = 0 if motor.drive.own[mit.IS_CUBEMARS] else CHEETAH_TIMEOUT_NS
    assign(motor.kept, 0.0, 0.0, 0.0, 0.0, 0.0)
    wake(motor)


@inner
def tend(motor: Motor, now_ns: int, _reply: Frame) -> bool:
    if motor.drive.enabled and is_starved(motor, now_ns):  # it stays enabled, and obeys the next command
        motor.released_ns = motor.fed_ns + motor.drive.timeout_ns
        go_limp(motor)
    if motor.drive.own[mit.IS_CUBEMARS] and is_too_hot(motor):
        trip(motor, TOO_HOT, now_ns)
    return False


@inner
def answer(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive, is_cubemars = motor.drive, motor.drive.own[mit.IS_CUBEMARS] != 0
    if frame.length != 8 or frame.can_id > 0x7FF or frame.can_id & 0x7F != drive.can_id:
        return False
    is_mbed = motor.old_firmware and not is_cubemars
    if frame.time_ns < motor.own[PRINTS_UNTIL_NS]:
        return False
    if is_mbed:
        motor.fed_ns = frame.time_ns
    reply.can_id, reply.length = drive.can_id if is_cubemars else drive.reply_id, 8 if is_cubemars else 6
    write_motion(drive, reply)
    reply.payload[0], reply.payload[6] = drive.can_id, min(255, round(drive.temperature_c))
    reply.payload[7] = drive.error
    if not mit_frames.is_special(frame):
        motor.fed_ns = frame.time_ns
        if drive.enabled or not is_mbed:
            read_command(drive, frame, drive.setpoint if drive.enabled else motor.kept)
    elif frame.payload[7] == mit_frames.ENABLE and not drive.enabled and not drive.error:
        drive.enabled, drive.setpoint, motor.fed_ns = True, motor.kept, frame.time_ns
    elif frame.payload[7] == mit_frames.DISABLE:
        trip(motor, drive.error * is_cubemars, frame.time_ns)
        motor.kept = drive.setpoint
        if is_mbed:
            motor.own[PRINTS_UNTIL_NS] = frame.time_ns + MENU_NS
    elif frame.payload[7] == mit_frames.SET_ZERO and (is_mbed or not drive.enabled):
        set_zero(motor)
    return True


@inner
def read_command(drive: Drive, frame: Frame, into: Setpoint) -> None:
    scales, first, second = drive.scales, big_endian(frame.payload, 2, 3), big_endian(frame.payload, 5, 3)
    assign(
        into,
        value_of(scales.position, big_endian(frame.payload, 0, 2)),
        value_of(scales.velocity, first >> 12),
        value_of(scales.torque, second & 0xFFF),
        value_of(scales.kp, first & 0xFFF),
        value_of(scales.kd, second >> 12),
    )


@inner
def write_motion(drive: Drive, reply: Frame) -> None:
    scales = drive.scales
    motion = wrapped_code(scales.velocity, drive.velocity) << 12 | code_of(scales.torque, drive.torque)
    put_big_endian(reply.payload, 1, 2, wrapped_code(scales.position, drive.position))
    put_big_endian(reply.payload, 3, 3, motion)


EMULATOR = Emulator(boot, answer, tend, OVER_CURRENT)
