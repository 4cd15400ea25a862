"""The drive family and the IMU that a robot file names for a Unitree robot, and their faults in words."""

from enum import IntEnum

from spinal.drivers.family import Model, by_bits, family_on_link, set_float_scales
from spinal.drivers.imu import ImuFamily
from spinal.drivers.links.unitree.gains import vendor_gains
from spinal.drivers.links.unitree.messages import GO, HG
from spinal.drivers.links.unitree.robots import ROBOTS

NAME = "unitree"
# The vendor stops a G1 or H1-2 at these. It publishes no limit for the other robots' motors.
HG_CASE_LIMIT_C, HG_WINDING_LIMIT_C, GO_LIMIT_C = 85.0, 120.0, 90.0
ABSOLUTE_TURN_RAD = 1000.0  # the robot reports each joint's true angle

# The low 32 bits of a drive's `error` are the motor's own. These follow.
GO_FLAGS, MOTORS_LOST, BOARD_LOST, OVER_CURRENT, COMMANDS_LOST, PAUSED, OTHER_MACHINE, LINKED_MOTORS = (
    1 << bit for bit in range(32, 40)
)
HG_COMMANDS_LOST, HG_MOTOR_LOST = 1 << 30, 1 << 31
_MOTOR_BITS = (1 << 32) - 1
_HG_FAULTS = (
    "over-current",
    "over-voltage",
    "over-voltage",
    "under-voltage",
    "its chip is too hot",
    "MOSFET temperature",
    "MOSFET temperature",
    "case temperature",
    "case temperature",
    "its winding is too hot",
    "rotor encoder",
    "rotor encoder",
    "output encoder",
    "calibration data",
    "unexpected reset",
    "locked",
    "chip check",
    "calibrating",
    "checksum",
    "old firmware",
)
_OTHER_FAULTS = {
    HG_MOTOR_LOST: "the robot's board has lost this motor",
    MOTORS_LOST: "the robot's board has lost its motors",
    BOARD_LOST: "the robot has lost its microcontroller",
    OVER_CURRENT: "over-current on the robot's board",
    COMMANDS_LOST: "the robot receives no commands",
    PAUSED: "Spinal sent no command for longer than safety.drive_timeout_ms",
    OTHER_MACHINE: "the robot's mode_machine has changed",
    LINKED_MOTORS: "the robot reports its ankles as motors, and not as pitch and roll (mode_pr)",
}
_describe_bits = by_bits(
    dict(enumerate(_HG_FAULTS)) | {flag.bit_length() - 1: words for flag, words in _OTHER_FAULTS.items()}
)


class Mismatch(IntEnum):
    """How a robot differs from its robot file."""

    NONE = 0
    MODE_MACHINE = 1
    EXTRA_MOTOR = 2
    MISSING_MOTOR = 3


_ADVICE = "run `spinal unitree status` on the robot file"
_OBJECTIONS = {
    Mismatch.MODE_MACHINE: f"is in a robot with another mode_machine than the robot file's; {_ADVICE}",
    Mismatch.EXTRA_MOTOR: f"is in a robot of another model, which has more motors; {_ADVICE}",
    Mismatch.MISSING_MOTOR: f"is in a robot of another model, which lacks a motor of the file; {_ADVICE}",
}


def describe_error(error: int) -> str:
    if not error & GO_FLAGS:
        return _describe_bits(error)
    others = _describe_bits(error & ~GO_FLAGS & ~_MOTOR_BITS)
    return ", ".join(filter(None, [f"error flags {error & _MOTOR_BITS:#x}", others]))


# A command carries floats, so these ranges only have to hold all that a robot can do.
MODELS = {
    name: Model(
        position_rad=1e6,
        speed_rad_s=1000.0,
        torque_nm=1000.0,
        kp=5000.0,
        kd=100.0,
        turn_rad=ABSOLUTE_TURN_RAD,
        trips_at_c=GO_LIMIT_C if robot.messages is GO else HG_CASE_LIMIT_C,
        gaps=("no_timeout",),
    )
    for name, robot in ROBOTS.items()
}
FAMILY = family_on_link(
    NAME,
    name=NAME,
    models=MODELS,
    ids=range(HG.slots),
    prepare=lambda drive, model, _: set_float_scales(drive, model),
    describe_error=describe_error,
    reads_ranges=True,  # no table of ranges can be wrong
    objections={int(mismatch): words for mismatch, words in _OBJECTIONS.items()},
    verified="the vendor's SDK, by its bytes and CRCs",
    vendor_gains=vendor_gains,
)
IMU = ImuFamily(
    NAME, None, sample_bytes=0, rate_hz=500.0, max_rate_hz=1000.0, setting="rt/lowstate", link=NAME
)
