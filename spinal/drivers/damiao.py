"""Damiao DM-J drives in MIT mode."""

from spinal.common.kernels import inner
from spinal.drivers import mit_frames
from spinal.drivers.can_fd import ANSWERS_IN_CLASSIC, ANSWERS_IN_FD, FD_BITRATE, FdProfile, PhaseTiming
from spinal.drivers.drive import (
    Drive,
    Heard,
    Objection,
    Order,
    Scales,
    answers_only_probes,
    is_setting_up,
    next_step,
    object_to,
    set_scale,
    should_probe,
)
from spinal.drivers.family import Family, Model, by_code, set_scales
from spinal.drivers.frames import Frame, big_endian, float_of_bits, little_endian, put_little_endian
from spinal.drivers.scan import Scan

KP_MAX, KD_MAX = 500.0, 5.0
# Factory ranges. Users can rewrite them, so those read from the drive take their place.
MODELS = {
    name: Model(position, speed, torque, KP_MAX, KD_MAX)
    for name, position, speed, torque in [
        ("DM3507", 12.566, 50.0, 5.0),
        ("DM4310", 12.5, 30.0, 10.0),
        ("DM4310_48V", 12.5, 50.0, 10.0),
        ("DM4340", 12.5, 10.0, 28.0),
        ("DM4340_48V", 12.5, 20.0, 28.0),
        ("DM6006", 12.5, 45.0, 12.0),
        ("DM6248", 12.566, 20.0, 120.0),
        ("DM8006", 12.5, 45.0, 20.0),
        ("DM8009", 12.5, 45.0, 54.0),
        ("DM10010", 12.5, 20.0, 200.0),
        ("DM10010L", 12.5, 25.0, 200.0),
    ]
}
ERRORS = {
    2: "output encoder fault",
    3: "output encoder fault",
    4: "calibration fault",
    **dict.fromkeys((5, 6, 7), "failed self-test"),
    8: "over-voltage",
    9: "under-voltage",
    10: "over-current",
    11: "MOSFETs too hot",
    12: "coil too hot",
    13: "communication lost",
    14: "overload",
}

ENABLED, COIL_HOT, TIMED_OUT = 1, 12, 13  # status
FIRST_START_UP_FAULT, LAST_START_UP_FAULT = 2, 7
REGISTER_ID = 0x7FF
READ, WRITE, SAVE, REPORT = 0x33, 0x55, 0xAA, 0xCC
TIMEOUT, MODE, VERSION, POSITION_RANGE, SPEED_RANGE, TORQUE_RANGE, LAST_REGISTER = 9, 10, 14, 21, 22, 23, 81
MIT_MODE = 1
BIT_RATE = 35  # the register. Its value is an index into these pairs of bit rate and FD data rate.
RATE_CODES = (
    *((rate, 0) for rate in (125_000, 200_000, 250_000, 500_000, 1_000_000)),
    *((1_000_000, rate) for rate in (2_000_000, 2_500_000, 3_200_000, 4_000_000, 5_000_000)),
)
# The timing is OpenArm's. Eight drives at 1 kHz take 92 % of a bus if every frame is as long as it can be,
# and about 82 % with usual values. The vendor ran nine without loss.
FD_PROFILE = FdProfile(
    arbitration=PhaseTiming(0.75),
    data=PhaseTiming(0.75, 2),
    optional_rates=tuple(rates for rates in RATE_CODES if rates[1]),
    max_load=0.93,
    fails_with_canable=False,
)
TIMEOUT_UNIT_NS = 50_000
LARGEST_RANGE = 1e4

SETUP_OPERATIONS = (READ, READ, READ, READ, WRITE, READ, READ)
SETUP_REGISTERS = (MODE, POSITION_RANGE, SPEED_RANGE, TORQUE_RANGE, TIMEOUT, TIMEOUT, VERSION)
# The set-up ends before the version. Only a scan needs that, to say why a drive takes no MIT frame.
STEPS = VERSION_STEP = SETUP_REGISTERS.index(VERSION)
WITHOUT_MIT_MODE, FIRST_V3_SERIES = 0x3431, 0x3530  # release "41" of series "50" on, in ASCII

NO_REGISTERS, NO_MIT_MODE = 100, 101  # objections, beside the start-up faults
FIRMWARE = "V13 (on V2 hardware 3175 for a DM4310, or 3x17)"
OBJECTIONS = {
    NO_REGISTERS: "answers commands but no register read, so its timeout cannot be set; "
    f"update its firmware to {FIRMWARE} or later",
    NO_MIT_MODE: "has firmware release 41, which has no MIT mode; install the standard one, such as V17",
    ANSWERS_IN_FD: "is set to CAN FD, but the robot file has its bus as classic CAN; "
    f"add data_bitrate: {FD_BITRATE} to that bus, or the drive's own data rate if it is another",
    ANSWERS_IN_CLASSIC: "is set to classic CAN, but the robot file has its bus as CAN FD; "
    "set the drive's rate with `spinal setup`, or remove data_bitrate from that bus",
    **{
        status: f"reports a start-up fault ({ERRORS[status]}, status {status}), so its angle cannot be "
        "trusted; switch it off and on, and if the fault stays, calibrate it with the vendor's tool"
        for status in range(FIRST_START_UP_FAULT, LAST_START_UP_FAULT + 1)
    },
}


@inner
def _set_range(scales: Scales, register: int, largest: float) -> None:
    if register == POSITION_RANGE:
        set_scale(scales.position, -largest, largest, 16)
    elif register == SPEED_RANGE:
        set_scale(scales.velocity, -largest, largest, 12)
    else:
        set_scale(scales.torque, -largest, largest, 12)


@inner
def encode(drive: Drive, frame: Frame, _part: int) -> bool:
    frame.can_id, frame.length = drive.can_id, 8
    if should_probe(drive):
        mit_frames.put_special(frame, mit_frames.DISABLE)
        return True
    if drive.order == Order.COMMAND:
        mit_frames.put_command(drive, frame)
    elif drive.order == Order.CONFIGURE:
        operation = SETUP_OPERATIONS[drive.setup_step]
        value = drive.timeout_ns // TIMEOUT_UNIT_NS if operation == WRITE else 0
        frame.can_id = REGISTER_ID
        put_register(frame, drive.can_id, operation, SETUP_REGISTERS[drive.setup_step], value)
    elif drive.order == Order.POLL:
        frame.can_id = REGISTER_ID
        put_register(frame, drive.can_id, REPORT, 0, 0)
    elif drive.order == Order.CLEAR_FAULT and not _has_start_up_fault(drive):
        mit_frames.put_special(frame, mit_frames.CLEAR_FAULT)
    else:
        mit_frames.put_special(
            frame, mit_frames.ENABLE if drive.order == Order.ENABLE else mit_frames.DISABLE
        )
    return drive.order != Order.CONFIGURE


@inner
def _has_start_up_fault(drive: Drive) -> bool:
    """Tell the faults that must not be cleared: the firmware would then enable with a wrong angle."""
    return FIRST_START_UP_FAULT <= drive.error <= LAST_START_UP_FAULT


@inner
def put_register(frame: Frame, motor_id: int, operation: int, register: int, value: int) -> None:
    put_little_endian(frame.payload, 0, 2, motor_id)
    frame.payload[2], frame.payload[3] = operation, register
    put_little_endian(frame.payload, 4, 4, value)


@inner
def decode(drive: Drive, frame: Frame) -> Heard:
    if frame.can_id == drive.reply_id and frame.length == 8:
        if _is_register_reply(drive, frame):
            return _take_setting(drive, frame)
        if frame.payload[0] & 0xF == drive.can_id:
            _take_feedback(drive, frame)
            return Heard.FEEDBACK
    # It compares only the low eight bits. The other control modes are 0x100, 0x200 and 0x300 higher.
    elif frame.can_id & 0xFFFF_F8FF == drive.can_id or _is_register_write(drive, frame):
        return Heard.COMMANDER
    return Heard.NOTHING


@inner
def _is_register_write(drive: Drive, frame: Frame) -> bool:
    addressed = frame.can_id == REGISTER_ID and little_endian(frame.payload, 0, 2) == drive.can_id
    return addressed and frame.length == 8 and frame.payload[2] == WRITE


@inner
def _is_register_reply(drive: Drive, frame: Frame) -> bool:
    """Tell a register reply from feedback on the same ID. Only a disabled motor at top speed looks alike."""
    payload = frame.payload
    known_operation = payload[2] == READ or payload[2] == WRITE or payload[2] == SAVE
    return little_endian(payload, 0, 2) == drive.can_id and known_operation and payload[3] <= LAST_REGISTER


@inner
def _take_feedback(drive: Drive, frame: Frame) -> None:
    mit_frames.take_motion(drive, frame)
    payload, status = frame.payload, big_endian(frame.payload, 0, 1) >> 4
    drive.temperature_c = max(payload[6], payload[7])
    drive.enabled = status == ENABLED
    drive.error = status if status > ENABLED else 0
    if _has_start_up_fault(drive):
        object_to(drive, Objection.SETTING, drive.error)
    elif answers_only_probes(drive):
        object_to(drive, Objection.SETTING, NO_REGISTERS)


@inner
def _take_setting(drive: Drive, frame: Frame) -> Heard:
    if not is_setting_up(drive):
        return Heard.NOTHING
    register = SETUP_REGISTERS[drive.setup_step]
    if frame.payload[2] != SETUP_OPERATIONS[drive.setup_step] or frame.payload[3] != register:
        return Heard.NOTHING
    value = little_endian(frame.payload, 4, 4)
    if register == MODE:
        if value != MIT_MODE:
            return object_to(drive, Objection.MODE, float(value))
    elif register == VERSION:
        series, release = big_endian(frame.payload, 4, 2), big_endian(frame.payload, 6, 2)
        if series >= FIRST_V3_SERIES and release == WITHOUT_MIT_MODE:
            return object_to(drive, Objection.SETTING, NO_MIT_MODE)
        return Heard.SETTING
    elif register == TIMEOUT:
        if value != drive.timeout_ns // TIMEOUT_UNIT_NS:
            return object_to(drive, Objection.TIMEOUT, value * TIMEOUT_UNIT_NS / 1e6)
    elif 0.0 < float_of_bits(value) <= LARGEST_RANGE:
        _set_range(drive.scales, register, float_of_bits(value))
    else:
        return object_to(drive, Objection.RANGE, float_of_bits(value))
    return next_step(drive, STEPS)


FAMILY = Family(
    name="damiao",
    models=MODELS,
    ids=range(1, 16),  # a higher ID spills into the status bits of the feedback
    prepare=lambda drive, model, _: set_scales(drive, model, 16, 12),
    encode=encode,
    decode=decode,
    describe_error=by_code(ERRORS),
    default_reply_id=lambda motor_id: motor_id + 0x10,
    claimed_ids=lambda motor_id: range(motor_id, 0x800, 0x100),
    needs=("id_7ff",),
    fd=FD_PROFILE,
    reads_ranges=True,
    objections=OBJECTIONS,
    firmware=FIRMWARE,
    scan=Scan(
        "damiao",
        read_steps=(0, 1, 2, 3, VERSION_STEP),
        ids=range(1, 128),
        order=20,
        also_answers={"mit": OBJECTIONS[NO_REGISTERS]},
        tells_model=True,
    ),
    verified="vectors from the vendor's code; the client `damiao-motor` drives the emulator",
)
