"""The table of faults: for each cause, the reaction and the message."""

from enum import IntEnum
from typing import NamedTuple

from spinal.common.kernels import inner
from spinal.common.records import Record


class Cause(IntEnum):
    """Why the robot stopped. Users see the names in lower case."""

    NONE = 0
    ESTOP = 1
    ESTOP_SWITCH = 2
    SERVO_LOST = 3
    SUPERVISOR_LOST = 4
    OVERRUN = 5
    POLICY_TIMEOUT = 6
    POLICY_FAILED = 7
    BUS_LOST = 8
    SECOND_COMMANDER = 9
    DRIVE_SILENT = 10
    DRIVE_FAULT = 11
    DRIVE_DISABLED = 12
    DRIVE_MISSING = 13
    DRIVE_MODE = 14
    DRIVE_RANGE = 15
    DRIVE_TIMEOUT_UNSET = 16
    ENABLE_FAILED = 17
    DISABLE_UNCONFIRMED = 18
    ZERO_LOST = 19
    TURN_UNKNOWN = 20
    JOINT_RANGE = 21
    OVERSPEED = 22
    ENCODER_JUMP = 23
    IMU_SILENT = 24
    IMU_FROZEN = 25
    IMU_INVALID = 26
    FALL = 27
    OVERHEAT = 28
    OVERLOAD = 29
    DRIVE_SETTING = 30
    DRIVE_IDENTITY = 31
    IMU_SLOW = 32
    SPEED_SCALE = 33
    SUPPLY = 34
    LINKAGE_LOST = 35
    ZERO_FORGOTTEN = 36
    JOINT_STALLED = 37
    JOINT_BLOCKED = 38
    NO_TORQUE = 39
    RAMP_NOT_FOLLOWED = 40
    RUNAWAY = 41
    DIVERGED = 42
    STREAM_STALE = 43
    SENDER_LOST = 44
    SIGNAL_STALE = 45
    GRAVITY_MISMATCH = 46
    BATTERY_LOW = 47
    START_POSE = 48
    START_TILT = 49
    SCAN_STALE = 50


class Reaction(IntEnum):
    """How the robot is stopped, from the mildest way to the hardest."""

    NONE = 0
    REST = 1  # come to rest under control
    HOLD = 2  # keep the measured pose on a fixed base; damp on any other
    DAMP = 3


class FaultRule(NamedTuple):
    """The message for one cause, and the reaction to it.

    A value with the format `position`, `speed` or `torque` is shown in its joint's units.
    """

    meaning: str
    advice: str
    reaction: Reaction = Reaction.DAMP


_WIRING = "Check its power, cable and ID, the bus's bit rate and its two terminating resistors."
_ZERO = "Check sign, zero_rad, ratio and range_rad of this joint."
_STALL = (
    "Check that nothing blocks it, and that its encoder follows when you move it by hand. "
    "If it is meant to press on objects, set grips: true."
)
_START = "Bring the robot to a pose that the start of its spec allows, or choose another policy."
_LOAD = "Run with real-time privileges, free a core, or lower servo_hz."

FAULTS = {
    Cause.ESTOP: FaultRule("The e-stop was pressed", "Make the robot safe, then reset or start again."),
    Cause.ESTOP_SWITCH: FaultRule(
        "An e-stop switch is open or cannot be read", "Release it, and check its cable."
    ),
    Cause.SERVO_LOST: FaultRule("The servo process froze or ended, and the supervisor took over", _LOAD),
    Cause.SUPERVISOR_LOST: FaultRule("The supervisor process froze or ended", "Do not suspend Spinal."),
    Cause.DIVERGED: FaultRule(
        "The simulation diverged, so this run says nothing about the robot or its policy",
        "A link of the model probably has almost no inertia; `spinal init` names such joints. "
        "Give them their rotor's, as armature in MJCF or as measured.rotor_inertia_kg_m2.",
    ),
    Cause.OVERRUN: FaultRule("The servo fell {value:.0f} ms behind (limit {limit:.0f} ms)", _LOAD),
    Cause.POLICY_TIMEOUT: FaultRule(
        "The policy's targets are {value:.0f} ms old (limit {limit:.0f} ms)",
        "The policy process hung, ended or is too slow. Check your own terms and the processor's load.",
        reaction=Reaction.HOLD,
    ),
    Cause.POLICY_FAILED: FaultRule(
        "The policy failed: {detail}", "Run `spinal check` on the policy file.", reaction=Reaction.HOLD
    ),
    Cause.STREAM_STALE: FaultRule(
        "The stream's last target is {value:.0f} ms old (limit {limit:.0f} ms)",
        "Check the program that sends the targets, and the stream's max_age_ms.",
        reaction=Reaction.HOLD,
    ),
    Cause.SENDER_LOST: FaultRule(
        "The program that sent the stream's targets is gone",
        "Check that program and its connection.",
        reaction=Reaction.HOLD,
    ),
    Cause.SIGNAL_STALE: FaultRule(
        "The signal {detail} is {value:.0f} ms old (limit {limit:.0f} ms)",
        "Check the program that feeds it, and the signal's max_age_ms.",
        reaction=Reaction.HOLD,
    ),
    Cause.SCAN_STALE: FaultRule(
        "The height scan {detail} is {value:.0f} ms old (limit {limit:.0f} ms)",
        "Check the program that feeds it, and the scan's max_age_ms.",
        reaction=Reaction.REST,
    ),
    Cause.BUS_LOST: FaultRule(
        "Bus {bus} is lost: {detail}", "Check the adapter, the cable and `ip -details link`."
    ),
    Cause.SECOND_COMMANDER: FaultRule("Another program commands {drive}", "Stop that program."),
    Cause.DRIVE_SILENT: FaultRule(
        "{drive} has been silent for {value:.0f} ms (limit {limit:.0f} ms)", _WIRING
    ),
    Cause.DRIVE_FAULT: FaultRule(
        "{drive} reports a fault: {detail}", "Remove the cause; arming clears the fault."
    ),
    Cause.DRIVE_DISABLED: FaultRule(
        "{drive} disabled itself", "It probably rebooted. Check its power supply."
    ),
    Cause.DRIVE_MISSING: FaultRule(
        "{drive} does not answer",
        _WIRING
        + " It must reply on reply_id, in the protocol and firmware generation that the robot file names.",
    ),
    Cause.DRIVE_MODE: FaultRule(
        "{drive} is in control mode {value:.0f}",
        "Set it to MIT or impedance mode with the vendor's tool, and save.",
    ),
    Cause.DRIVE_RANGE: FaultRule(
        "{drive} reports a range of {value:g}, and the joint needs {limit:g}",
        "Write wider ranges to the drive, or lower the joint's limits. A range of 0 means a rejected read.",
    ),
    Cause.DRIVE_TIMEOUT_UNSET: FaultRule(
        "{drive} keeps a timeout of {value:g} ms after {limit:g} ms was written", "Update its firmware."
    ),
    Cause.ENABLE_FAILED: FaultRule("{drive} did not enable", "Check its supply voltage and its LED."),
    Cause.DISABLE_UNCONFIRMED: FaultRule(
        "{drive} did not confirm that it is disabled", "Cut the motor power."
    ),
    Cause.ZERO_LOST: FaultRule(
        "{joint} reads {value:position}, outside its range on any turn of the motor", _ZERO
    ),
    Cause.TURN_UNKNOWN: FaultRule(
        "{joint} reads {value:position}, and {limit:.0f} turns of the motor fit its range",
        "State its rest_rad, put it within {detail} of that, and confirm it with --at-rest.",
    ),
    Cause.ZERO_FORGOTTEN: FaultRule(
        "{drive} forgets its zero at power-off, so the {units.position_word} of {joint} is not known",
        "State its rest_rad, put it exactly there, and confirm it with --at-rest.",
    ),
    Cause.JOINT_RANGE: FaultRule(
        "{joint} is at {value:position}, past the end of its range at {limit:{units.position_format}}", _ZERO
    ),
    Cause.LINKAGE_LOST: FaultRule(
        "The cranks of {detail} read {value:.3f} and {limit:.3f} rad, which fits no pose that they can hold",
        "Check the rods, each motor's sign, zero_rad and ratio, and the linkage's points.",
    ),
    Cause.OVERSPEED: FaultRule(
        "{joint} keeps {units.moving} at {value:speed} (limit {limit:{units.speed_format}})",
        "Check its sign, and that the policy is not flailing in the air.",
    ),
    Cause.ENCODER_JUMP: FaultRule(
        "{joint} jumped by {value:position} between two replies (limit {limit:{units.position_format}})",
        "Check the encoder and the zero, and that no two drives share an ID.",
    ),
    Cause.JOINT_STALLED: FaultRule(
        "{joint} is blocked, or its encoder is frozen: its {units.position_word} did not change by "
        "one count, while its {units.torque_word} swung by {value:torque} and it reported {limit:speed}",
        _STALL,
    ),
    Cause.JOINT_BLOCKED: FaultRule(
        "{joint} is blocked, overloaded or limp: it has not advanced in {limit:.0f} ms at {value:torque}",
        _STALL,
    ),
    Cause.NO_TORQUE: FaultRule(
        "{drive} is enabled, and makes {value:torque} where {limit:.1f} are commanded",
        "Check the motor's phase wires, its supply, and the drive's current limit.",
    ),
    Cause.RAMP_NOT_FOLLOWED: FaultRule(
        "{joint} did not follow its ramp: it is at {value:position}, "
        "and its goal is {limit:{units.position_format}}",
        "Check that nothing blocks it, that its motor and encoder work, and that its stand_kp can carry it.",
    ),
    Cause.RUNAWAY: FaultRule(
        "Damping did not slow {drive} from {value:speed}, so it was disabled",
        "Its torque may be opposite to its encoder: check its phase wires, and calibrate the drive.",
    ),
    Cause.IMU_SILENT: FaultRule(
        "The IMU has been silent for {value:.0f} ms (limit {limit:.0f} ms)",
        "If it has never worked, `spinal setup` sets its baud and has it send {detail}. "
        "Otherwise check its cable.",
    ),
    Cause.IMU_FROZEN: FaultRule(
        "The IMU has repeated one sample for {value:.0f} ms", "Switch it off and on."
    ),
    Cause.IMU_INVALID: FaultRule(
        "The IMU has sent impossible samples for {value:.0f} ms",
        "Check that it sends {detail}, and that its filter has settled.",
    ),
    Cause.FALL: FaultRule(
        "The base is tilted by {value:.2f} rad (limit {limit:.2f})",
        "If the robot was upright, check imu.mount_rpy_deg. If it fell, check each joint's sign and zero.",
    ),
    Cause.DRIVE_SETTING: FaultRule("{drive} {detail}", "Nothing was enabled."),
    Cause.DRIVE_IDENTITY: FaultRule(
        "{drive} has the identity {detail}, and not the one in the robot file",
        "Check that two adapters have not swapped names. If the drive was replaced, calibrate it again.",
    ),
    Cause.IMU_SLOW: FaultRule(
        "The IMU sends a sample every {value:.0f} ms (limit {limit:.0f} ms)",
        "An IMU leaves the factory too slow. `spinal setup` raises its rate and baud.",
    ),
    Cause.SPEED_SCALE: FaultRule(
        "{drive} reports {value:.2f} times the speed that its position shows",
        "Check its model and drive_ranges: its frames have other ranges, perhaps for torque too.",
        reaction=Reaction.REST,
    ),
    Cause.GRAVITY_MISMATCH: FaultRule(
        "{joint} would not float: it needs {value:torque} to stay still, and the model says {limit:torque}",
        "Let go of it while it starts. Check its sign and zero, and the model's masses and mounting.",
        reaction=Reaction.REST,
    ),
    Cause.START_POSE: FaultRule(
        "{joint} is at {value:position}, and the policy starts no further out than "
        "{limit:{units.position_format}}",
        _START,
        reaction=Reaction.REST,
    ),
    Cause.START_TILT: FaultRule(
        "The base is tilted {value:.2f} rad from where the policy starts (limit {limit:.2f})",
        _START,
        reaction=Reaction.REST,
    ),
    Cause.SUPPLY: FaultRule(
        "{drive} is supplied with {value:.1f} V (limit {limit:.1f})",
        "Check the battery.",
        reaction=Reaction.REST,
    ),
    Cause.BATTERY_LOW: FaultRule(
        "The battery is at {value:.0f} % (limit {limit:.0f} %)", "Charge it.", reaction=Reaction.REST
    ),
    Cause.OVERHEAT: FaultRule(
        "{drive} is at {value:.0f} °C (limit {limit:.0f})", "Let it cool.", reaction=Reaction.REST
    ),
    Cause.OVERLOAD: FaultRule(
        "{joint} has averaged {value:torque}, above its rating of {limit:.1f}",
        "Check for a blocked joint, and check rated_torque_nm.",
        reaction=Reaction.REST,
    ),
}
_RESTING = tuple(cause for cause, entry in FAULTS.items() if entry.reaction == Reaction.REST)
_HOLDING = tuple(cause for cause, entry in FAULTS.items() if entry.reaction == Reaction.HOLD)


class DetectedFault(Record):
    """A cause, with the values for its message."""

    cause: int
    index: int  # of the joint or link, or of a stale input's slot and rule
    value: float
    limit: float
    rests: bool  # the policy ends and the robot goes to rest, where the cause alone would hold or damp


@inner
def reaction_to(cause: int) -> Reaction:
    if cause == Cause.NONE:
        return Reaction.NONE
    if cause in _RESTING:
        return Reaction.REST
    return Reaction.HOLD if cause in _HOLDING else Reaction.DAMP


@inner
def damps(fault: DetectedFault, fixed_base: bool) -> bool:
    """Return whether the fault calls for damping at once."""
    return reaction_to(fault.cause) >= (Reaction.DAMP if fixed_base or fault.rests else Reaction.HOLD)


@inner
def report(fault: DetectedFault, cause: int, index: int, value: float, limit: float) -> None:
    """Keep the first cause, unless the new one calls for a harder reaction."""
    if reaction_to(cause) > reaction_to(fault.cause):
        fault.cause, fault.index, fault.value, fault.limit = cause, index, value, limit
        fault.rests = False
