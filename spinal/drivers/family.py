"""How a drive family describes itself."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spinal.common.schema import Schema
from spinal.drivers.can_fd import FdProfile
from spinal.drivers.drive import NO_TURN_RAD, Actuation, Drive, StopMethod, set_float_scale, set_scale
from spinal.drivers.frames import Frame, wire_time_ns
from spinal.drivers.scan import Scan

CAN = "can"  # the name of that kind of link

# What a drive may be unable to guarantee. Hardware arms only once the robot file acknowledges each.
GAPS = {
    "no_timeout": "it has no known timeout, so it may hold its last command for ever if the host dies",
    "unchecked_timeout": "its timeout cannot be read over CAN; set it on the drive's serial console",
    "no_enabled_bit": "its replies do not say whether it is enabled, so a drive that drops out goes unseen",
    "no_fault_report": "it reports neither faults nor temperature",
    "starts_on_any_command": "any position frame starts it, even one that waited through a power cut",
    "ambiguous_turn": "after power-up it gives its angle only modulo a small turn, and a joint that is armed "
    "more than 0.7 of that from its rest pose goes unnoticed; rest the robot against hard stops or in a jig",
    "forgets_zero": "it forgets its zero at power-off, so arming takes each joint to be exactly at its "
    "rest_rad, and any error in that pose stays; rest the robot against hard stops or in a jig",
    "damps_on_host": "it takes torque alone, so a drive that is not heard goes limp instead of damping",
    "unlisted_motors": "the robot has motors that this file does not list. They are only damped, so a waist "
    "or arms will sag. Run `spinal init` on the whole robot's model, to hold the joints that a policy lacks",
    "position_only": "it takes positions alone, so its torque is limited only by how far a target may lead "
    "the joint; after a fault it holds its position for safety.damping_s and is then disabled, so a loaded "
    "joint may fall, unless it stays_powered",
    "stays_powered": "Spinal cannot switch it off. After any stop, an e-stop included, it holds its last "
    "position with all its strength; only the robot's own e-stop cuts its power",
    "keeps_last_effort": "its controller has no timeout. Spinal's bridge sends zero effort if the servo is "
    "lost, but the last effort stays if this computer or its network fails, or all processes are killed",
}
STOP_METHODS = {
    Actuation.IMPEDANCE: (StopMethod.DAMP, StopMethod.DAMP_ON_HOST),
    Actuation.TORQUE: (StopMethod.DAMP_ON_HOST,),
    Actuation.POSITION: (StopMethod.HOLD,),
}


@dataclass(frozen=True)
class Model:
    """One model of drive. The first five fields are the largest magnitudes that its commands carry."""

    position_rad: float
    speed_rad_s: float
    torque_nm: float
    kp: float
    kd: float
    turn_rad: float = math.tau  # after power-up, it gives its angle only modulo this
    trips_at_c: float = 100.0
    gaps: tuple[str, ...] = ()
    number: int = -1  # for a family that treats its models differently
    actuation: Actuation = Actuation.IMPEDANCE
    stop_method: StopMethod = StopMethod.DAMP
    lead_rad: float = 0.0  # of a drive that takes positions alone: the error at which it makes `torque_nm`

    def __post_init__(self) -> None:
        if unknown := set(self.gaps) - GAPS.keys():
            raise ValueError(f"unknown gaps {sorted(unknown)}; choose from {', '.join(GAPS)}")
        if self.actuation == Actuation.IMPEDANCE and self.kd == 0 and self.stop_method == StopMethod.DAMP:
            # It has no kd to damp with, and would go limp.
            object.__setattr__(self, "stop_method", StopMethod.DAMP_ON_HOST)
        if self.stop_method not in (allowed := STOP_METHODS[self.actuation]):
            names = " or ".join(f"StopMethod.{each.name}" for each in allowed)
            raise ValueError(f"stop_method: should be {names} for Actuation.{self.actuation.name}")
        if self.actuation != Actuation.IMPEDANCE and (self.kp or self.kd):
            raise ValueError(f"kp and kd: should be 0 for Actuation.{self.actuation.name}")
        if self.actuation == Actuation.POSITION and not 0 < self.lead_rad < math.inf:
            raise ValueError("lead_rad: should be the position error at which the drive makes torque_nm")

    @property
    def forgets_zero(self) -> bool:
        return self.turn_rad <= NO_TURN_RAD


class VendorGains(NamedTuple):
    """The gains that a robot's maker uses for one joint, named as in the robot file."""

    stand_kp: float
    stand_kd: float
    damping_kd: float


class NoOptions(Schema):
    """The options of a family that has none."""


@dataclass(frozen=True)
class Family:
    """Drives that speak one protocol. `encode` and `decode` are compiled; `drive` says what they do."""

    name: str
    models: Mapping[str, Model]
    ids: range
    prepare: Callable[[Drive, Model, Any], None]  # sets the scales, given a joint's options
    encode: Callable[[Drive, Frame, int], int]
    decode: Callable[[Drive, Frame], int]
    describe_error: Callable[[int], str]
    default_reply_id: Callable[[int], int]
    claimed_ids: Callable[[int], Iterable[int]]  # CAN IDs that a drive listens on, with their flags
    # The length of each frame of one tick, both ways, and whether its ID is extended.
    traffic: Callable[[int], Sequence[tuple[int, bool]]] = lambda _: [(8, False)] * 2
    reply_ids: range = range(0x7E0)  # every ODrive obeys those above
    replies: str = "own"  # `reply_id` is a CAN ID of the drive's own, one that is "shared", or the "host"'s
    # Kinds of frame, "id_7ff" or "extended_ids": those that it is sent, and those that it wrongly obeys.
    needs: tuple[str, ...] = ()
    mishears: tuple[str, ...] = ()
    frames_per_tick: int = 1
    needs_fd: bool = False
    reads_ranges: bool = False
    options: type[Schema] = NoOptions
    objections: Mapping[int, str] = field(default_factory=dict)
    firmware: str = ""  # the oldest that can be driven, if older ones exist
    verified: str = ""
    scan: Scan | None = None  # without one, `spinal calibrate scan` cannot look for its drives
    link: str = CAN  # for any other kind, see `family_on_link`
    fd: FdProfile = field(default_factory=FdProfile)
    # For a drive with no ranges of its own: its model, given the joint's limit, `per_rad` and options.
    fit: Callable[[Model, float, float, Any], Model] | None = None
    # For a factory-built robot: a joint's default gains, given the model's name and the drive's ID.
    vendor_gains: Callable[[str, int], VendorGains | None] = lambda *_: None

    @property
    def has_fd(self) -> bool:
        return self.needs_fd or bool(self.fd.optional_rates)

    def exchange_ns(self, drive_id: int, bitrate: int, data_bitrate: int) -> int:
        """Return how long one drive's frames of one tick occupy a CAN bus. `data_bitrate` is 0 unless FD."""
        rates = bitrate, data_bitrate if self.has_fd else 0
        return sum(wire_time_ns(*frame, *rates) for frame in self.traffic(drive_id))


def family_on_link(link: str, **fields: Any) -> Family:
    """Build a family whose link encodes and decodes all its drives. It has no CAN frames or IDs."""
    return Family(
        link=link,
        encode=lambda *_: 0,
        decode=lambda *_: 0,
        default_reply_id=lambda _: 0,
        claimed_ids=lambda _: (),
        **fields,
    )


def set_scales(drive: Drive, model: Model, position_bits: int, other_bits: int) -> None:
    """Set the scales of a drive whose commands carry integers of these widths."""
    scales = drive.scales
    set_scale(scales.position, -model.position_rad, model.position_rad, position_bits)
    set_scale(scales.velocity, -model.speed_rad_s, model.speed_rad_s, other_bits)
    set_scale(scales.torque, -model.torque_nm, model.torque_nm, other_bits)
    set_scale(scales.kp, 0.0, model.kp, other_bits)
    set_scale(scales.kd, 0.0, model.kd, other_bits)


def set_float_scales(drive: Drive, model: Model) -> None:
    """Set the scales of a drive whose commands carry floats."""
    scales = drive.scales
    set_float_scale(scales.position, -model.position_rad, model.position_rad)
    set_float_scale(scales.velocity, -model.speed_rad_s, model.speed_rad_s)
    set_float_scale(scales.torque, -model.torque_nm, model.torque_nm)
    set_float_scale(scales.kp, 0.0, model.kp)
    set_float_scale(scales.kd, 0.0, model.kd)


def by_code(words: Mapping[int, str]) -> Callable[[int], str]:
    """Make a `describe_error` for an error that is one code."""
    return lambda code: words.get(code, f"code {code}")


def by_bits(words: Mapping[int, str]) -> Callable[[int], str]:
    """Make a `describe_error` for an error that has a bit for each fault."""

    def describe(code: int) -> str:
        bits = (bit for bit in range(code.bit_length()) if code >> bit & 1)
        return ", ".join(dict.fromkeys(words.get(bit, f"bit {bit}") for bit in bits))

    return describe
