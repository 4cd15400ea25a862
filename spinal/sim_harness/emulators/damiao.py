"""Emulated Damiao firmware: release 17, or as old firmware release 12, which has no registers."""

from spinal.common.kernels import inner
from spinal.drivers import damiao, mit_frames
from spinal.drivers.drive import Drive
from spinal.drivers.frames import FAST_DATA, FD, Frame, big_endian, bits_of_float, little_endian
from spinal.sim_harness.emulators.mit import read_command, write_motion
from spinal.sim_harness.emulators.motor import Emulator, is_starved, is_too_hot, set_zero, trip, wake
from spinal.sim_harness.memory import Motor

MASTER_ID, MOTOR_ID, VERSION, MOTOR_POSITION = 7, 8, 14, 80
OUTPUT_ENCODER_FAULT, OVER_CURRENT = 2, 10
RELEASE_17 = int.from_bytes(b"5017", "little")
# In `Motor.own`. The saved ID is 0 until the first power-up.
VERSION_TEXT, SAVED_BITRATE, SAVED_DATA_BITRATE, SAVED_ID, SAVED_MASTER_ID, SAVED_MODE, SAVED_TIMEOUT = range(
    7
)
FACTORY_ID, FACTORY_MASTER_ID, LAST_MODE, LAST_ID = 1, 0, 4, 0x7FF
# By the value of register 35, as the vendor lists them. From 2 Mbit/s on, they are data rates of CAN FD.
RATES = (125_000, 200_000, 250_000, 500_000, 1_000_000, 2_000_000, 2_500_000, 3_200_000, 4_000_000, 5_000_000)
FASTEST_CLASSIC = 4


def boot(motor: Motor) -> None:
    drive, flash = motor.drive, motor.own
    if not flash[SAVED_ID]:  # it is set up as the robot file says
        drive.timeout_ns, motor.mode = 0, damiao.MIT_MODE
        _save(motor)
    flash[VERSION_TEXT] = RELEASE_17
    drive.can_id, drive.reply_id = int(flash[SAVED_ID]), int(flash[SAVED_MASTER_ID])
    drive.timeout_ns, motor.mode = int(flash[SAVED_TIMEOUT]), int(flash[SAVED_MODE])
    motor.bitrate, motor.data_bitrate = int(flash[SAVED_BITRATE]), int(flash[SAVED_DATA_BITRATE])
    if motor.bad_encoder:  # nothing checks the encoder again, so once this is cleared the drive enables
        motor.drive.error = OUTPUT_ENCODER_FAULT
    wake(motor)


def reset(motor: Motor) -> None:
    """Store the settings with which it leaves the factory. They act at the next `boot`."""
    flash = motor.own
    flash[SAVED_ID], flash[SAVED_MASTER_ID] = FACTORY_ID, FACTORY_MASTER_ID
    flash[SAVED_MODE], flash[SAVED_TIMEOUT] = damiao.MIT_MODE, 0
    flash[SAVED_BITRATE], flash[SAVED_DATA_BITRATE] = RATES[FASTEST_CLASSIC], 0


@inner
def _save(motor: Motor) -> None:
    """Store every register, the timeout included."""
    drive, flash = motor.drive, motor.own
    flash[SAVED_ID], flash[SAVED_MASTER_ID] = drive.can_id, drive.reply_id
    flash[SAVED_MODE], flash[SAVED_TIMEOUT] = motor.mode, drive.timeout_ns
    flash[SAVED_BITRATE], flash[SAVED_DATA_BITRATE] = motor.bitrate, motor.data_bitrate


@inner
def tend(motor: Motor, now_ns: int, _reply: Frame) -> bool:
    if motor.drive.enabled and is_starved(motor, now_ns):
        trip(motor, damiao.TIMED_OUT, now_ns)
    elif is_too_hot(motor):
        trip(motor, damiao.COIL_HOT, now_ns)
    return False


@inner
def answer(motor: Motor, frame: Frame, reply: Frame) -> bool:
    """Obey a classic or an FD frame alike, and answer at the rate that the drive has afterwards."""
    if not _obey(motor, frame, reply):
        return False
    reply.fd_flags = FD | FAST_DATA if motor.data_bitrate else 0
    return True


@inner
def _obey(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive = motor.drive
    if frame.length != 8:
        return False
    if frame.can_id < damiao.REGISTER_ID and frame.can_id & 0xFF == drive.can_id:  # it compares eight bits
        motor.fed_ns = frame.time_ns
        if mit_frames.is_special(frame):
            _obey_special(motor, frame)
        elif drive.enabled and motor.mode == damiao.MIT_MODE and frame.can_id == drive.can_id:
            read_command(drive, frame, drive.setpoint)
        write_feedback(drive, reply)
        return True
    if frame.can_id == damiao.REGISTER_ID and little_endian(frame.payload, 0, 2) == drive.can_id:
        return not motor.old_firmware and _serve_register(motor, frame, reply)
    return False


@inner
def _obey_special(motor: Motor, frame: Frame) -> None:
    drive, request = motor.drive, frame.payload[7]
    if request == mit_frames.ENABLE:
        drive.enabled = drive.error == 0
    elif request == mit_frames.DISABLE:
        trip(motor, drive.error, frame.time_ns)
    elif request == mit_frames.CLEAR_FAULT:
        trip(motor, 0, frame.time_ns)
    else:
        set_zero(motor)
        drive.setpoint.position = 0.0


@inner
def write_feedback(drive: Drive, reply: Frame) -> None:
    reply.can_id, reply.length = drive.reply_id, 8
    reply.payload[0] = (damiao.ENABLED if drive.enabled else drive.error) << 4 | drive.can_id
    write_motion(drive, reply)
    reply.payload[6] = reply.payload[7] = min(255, round(drive.temperature_c))


@inner
def _serve_register(motor: Motor, frame: Frame, reply: Frame) -> bool:
    drive, operation, register = motor.drive, big_endian(frame.payload, 2, 1), big_endian(frame.payload, 3, 1)
    if operation == damiao.REPORT:
        write_feedback(drive, reply)
        return True
    if operation == damiao.WRITE:
        _write_register(motor, register, little_endian(frame.payload, 4, 4))
    elif operation == damiao.SAVE:
        if drive.enabled:
            return False
        _save(motor)
    reply.can_id, reply.length = drive.reply_id, 4 if operation == damiao.SAVE else 8
    damiao.put_register(reply, drive.can_id, operation, register, _register_value(motor, register))
    return operation == damiao.READ or operation == damiao.WRITE or operation == damiao.SAVE


@inner
def _write_register(motor: Motor, register: int, value: int) -> None:
    """Any other write is rejected as the firmware does it: the echo has the old value."""
    if register == damiao.TIMEOUT:
        motor.drive.timeout_ns = value * damiao.TIMEOUT_UNIT_NS
    elif register == damiao.MODE and damiao.MIT_MODE <= value <= LAST_MODE:
        motor.mode = value
    elif register == damiao.BIT_RATE:
        _set_rate(motor, value)
    elif register == MOTOR_ID and 0 < value <= LAST_ID:
        motor.drive.can_id = value
    elif register == MASTER_ID and value <= LAST_ID:
        motor.drive.reply_id = value


@inner
def _set_rate(motor: Motor, code: int) -> None:
    if code <= FASTEST_CLASSIC:
        motor.bitrate, motor.data_bitrate = RATES[code], 0
    elif code < len(RATES):
        motor.bitrate, motor.data_bitrate = RATES[FASTEST_CLASSIC], RATES[code]


@inner
def _rate_code(motor: Motor) -> int:
    for code, rate in enumerate(RATES):
        if rate == (motor.data_bitrate or motor.bitrate):
            return code
    return FASTEST_CLASSIC


@inner
def _register_value(motor: Motor, register: int) -> int:
    drive = motor.drive
    for number, value in (
        (MASTER_ID, drive.reply_id),
        (MOTOR_ID, drive.can_id),
        (damiao.TIMEOUT, drive.timeout_ns // damiao.TIMEOUT_UNIT_NS),
        (damiao.MODE, motor.mode),
        (damiao.BIT_RATE, _rate_code(motor)),
        (VERSION, int(motor.own[VERSION_TEXT])),
        (MOTOR_POSITION, bits_of_float(drive.position)),
        (damiao.POSITION_RANGE, bits_of_float(drive.scales.position.high)),
        (damiao.SPEED_RANGE, bits_of_float(drive.scales.velocity.high)),
        (damiao.TORQUE_RANGE, bits_of_float(drive.scales.torque.high)),
    ):
        if number == register:
            return value
    return 0


EMULATOR = Emulator(boot, answer, tend, OVER_CURRENT)
