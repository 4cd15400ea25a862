"""`robot.yaml`: what is true of one machine."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from spinal.common.errors import Refused, suggest
from spinal.common.files import read_yaml
from spinal.common.libc import SECOND
from spinal.common.schema import (
    ANY_CASE,
    NOT_BOOLEAN,
    Integer,
    NonNegative,
    Number,
    Positive,
    Schema,
    explain,
    validated,
)
from spinal.drivers.families import IMUS, find_model
from spinal.drivers.family import GAPS, Family, Model
from spinal.drivers.frames import wire_time_ns
from spinal.drivers.imu import ImuFamily
from spinal.runtime.linkage_file import Linkages
from spinal.runtime.linkage_survey import check_linkages
from spinal.runtime.workspace_file import Workspace

FORMAT = 1
MAX_JOINTS = 256
MAX_BUSES = 128
MAX_JOINTS_BEFORE_IMU = 6
FD_BITRATE = 5_000_000
MAX_MODEL_BYTES = 32 * 1024 * 1024
STAND_KP_PER_NM = 2.5  # full torque at 0.4 rad of error
STAND_KD_PER_KP = 0.04


def _as_sign(value: object) -> object:
    return {"1": 1, "+1": 1, "-1": -1, "1.0": 1, "-1.0": -1}.get(str(value).strip(), value)


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError(f"should be [low, high], not {list(pair)}")
    return pair


def _known_drive(name: str) -> str:
    family, model = find_model(name)
    return f"{family.name}/{model}"


def _known_gap(name: str) -> str:
    if name not in GAPS:
        raise ValueError(f"unknown name '{name}'; {suggest(name, GAPS)}")
    return name


def _unit(axis: tuple[float, float, float]) -> tuple[float, float, float]:
    if abs(math.hypot(*axis) - 1) > 0.01:
        raise ValueError(f"should be an axis of length 1, such as [0, 0, 1], not {list(axis)}")
    return axis


Axis = Annotated[tuple[Number, Number, Number], AfterValidator(_unit)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Angle = Annotated[Number, Field(ge=-1000, le=1000)]
Interval = Annotated[tuple[Angle, Angle], AfterValidator(_ordered)]
Amount = Annotated[Positive, Field(ge=1e-3, le=1e5)]
Gain = Annotated[NonNegative, Field(le=1e6)]
PdPlace = Annotated[Literal["drive", "host"], ANY_CASE]
Milliseconds = Annotated[Positive, Field(ge=1, le=60_000)]
Seconds = Annotated[Positive, Field(ge=0.01, le=60)]


class Guessable(Schema):
    """`guessed` lists the fields that nobody has confirmed. Hardware runs no policy until it is empty."""

    guessed: tuple[Annotated[str, ANY_CASE], ...] = ()

    @model_validator(mode="after")
    def _guesses_are_fields(self) -> Self:
        for name in self.guessed:
            if name not in type(self).model_fields:
                raise ValueError(f"guessed: unknown field '{name}'; {suggest(name, type(self).model_fields)}")
        return self


class BusEntry(Guessable):
    interface: Annotated[Name, ANY_CASE] = "socketcan"
    channel: Name
    bitrate: Annotated[Integer, Field(ge=10_000, le=1_000_000)] = 1_000_000
    data_bitrate: Annotated[Integer, Field(ge=1_000_000, le=8_000_000)] | None = None
    usb_port: Name | None = None
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)


class ImuEntry(Guessable):
    driver: Annotated[str, AfterValidator(lambda name: IMUS.find(name).name)]
    port: Name
    baud: Annotated[Integer, Field(ge=9600, le=12_000_000)] = 921_600
    rate_hz: Annotated[Number, Field(ge=10, le=2000)] | None = None
    mount_rpy_deg: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)
    behind: Annotated[dict[Name, Axis], Field(max_length=MAX_JOINTS_BEFORE_IMU)] = Field(default_factory=dict)

    @property
    def family(self) -> ImuFamily:
        return IMUS.find(self.driver)

    @property
    def sample_hz(self) -> float:
        return self.rate_hz or self.family.rate_hz


class SwitchEntry(Schema):
    input: Annotated[Literal["serial", "gpio"], ANY_CASE]
    device: Name
    line: Integer | Name

    @model_validator(mode="after")
    def _modem_line(self) -> Self:
        if self.input == "serial" and str(self.line).lower() not in ("cts", "dsr", "cd", "ri"):
            raise ValueError(f"line: '{self.line}' should be cts, dsr, cd or ri")
        return self


class RangesEntry(Schema):
    """Ranges written to a drive in place of its model's."""

    position_rad: Annotated[Amount, Field(le=1e4)] | None = None
    speed_rad_s: Annotated[Amount, Field(le=1e4)] | None = None
    torque_nm: Annotated[Amount, Field(le=1e4)] | None = None
    turn_rad: Annotated[Amount, Field(le=1e4)] | None = None


class TargetLimits(Schema):
    position_rad: Interval | None = None
    speed_rad_s: Amount | None = None
    acceleration_rad_s2: Amount | None = None


class JointEntry(Guessable):
    bus: Name
    drive: Annotated[str, AfterValidator(_known_drive)]
    id: Integer
    reply_id: Integer | None = None
    identity: Annotated[Integer, Field(gt=0, lt=1 << 63)] | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    drive_ranges: RangesEntry = RangesEntry()
    sign: Annotated[Literal[1, -1], BeforeValidator(_as_sign), NOT_BOOLEAN] = 1
    zero_rad: Angle = 0.0
    ratio: Annotated[Positive, Field(ge=0.01, le=1000)] = 1.0
    continuous: bool = False
    range_rad: Interval | None = None
    max_speed_rad_s: Amount
    max_torque_nm: Amount
    rated_torque_nm: Amount | None = None
    inertia_kg_m2: Annotated[Positive, Field(ge=1e-9)] | None = None
    rest_rad: Angle | None = None
    hold_rad: Angle | None = None
    stand_kp: Gain | None = None
    stand_kd: Gain | None = None
    damping_kd: Annotated[Gain, Field(gt=0)] | None = None
    pd: PdPlace | None = None
    target_limits: TargetLimits = TargetLimits()

    @field_validator("options")
    @classmethod
    def _options_of_the_family(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """What they read from another file is kept, so that a recording needs no more than this one."""
        if "drive" not in info.data:
            return given
        try:
            options = find_model(info.data["drive"])[0].options.model_validate(given, context=info.context)
        except ValidationError as error:
            raise ValueError(explain(error.errors()[0])) from None
        return options.model_dump(mode="json", exclude_unset=True)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, value, ids in (
            ("id", self.id, self.family.ids),
            ("reply_id", self.replies_on, self.family.reply_ids),
        ):
            if value not in ids:
                raise ValueError(f"{key}: {value} should be from {ids[0]} to {ids[-1]}")
        if self.continuous == (self.range_rad is not None):
            raise ValueError("give either range_rad: [low, high], or continuous: true for a wheel")
        for field in ("rest_rad", "hold_rad"):
            angle = getattr(self, field)
            if angle is not None and self.range_rad and not self.range_rad[0] <= angle <= self.range_rad[1]:
                raise ValueError(f"{field}: {angle} should be within range_rad {list(self.range_rad)}")
        return self

    @property
    def family(self) -> Family:
        return find_model(self.drive)[0]

    @property
    def ranges(self) -> Model:
        family, model = find_model(self.drive)
        return dataclasses.replace(family.models[model], **self.drive_ranges.model_dump(exclude_none=True))

    @property
    def turn_rad(self) -> float:
        """At power-up, the joint's angle is known only within this."""
        return self.ranges.turn_rad / self.ratio

    @property
    def replies_on(self) -> int:
        return self.family.default_reply_id(self.id) if self.reply_id is None else self.reply_id

    @property
    def stand_gains(self) -> tuple[float, float]:
        firm_kp = STAND_KP_PER_NM * self.max_torque_nm
        kp = self.stand_kp if self.stand_kp is not None else 0.0 if self.continuous else firm_kp
        kd = min(STAND_KD_PER_KP * (kp or firm_kp), self.ranges.kd * self.ratio**2 or math.inf)
        return kp, kd if self.stand_kd is None else self.stand_kd


class SafetyEntry(Schema):
    drive_timeout_ms: Annotated[Milliseconds, Field(le=10_000)] = 80.0
    servo_silence_ms: Milliseconds = 18.0
    supervisor_silence_ms: Milliseconds = 100.0
    drive_silence_ms: Milliseconds = 24.0
    imu_silence_ms: Milliseconds = 50.0
    overrun_ms: Milliseconds = 100.0
    setup_timeout_ms: Milliseconds = 1000.0
    command_timeout_ms: Milliseconds = 250.0
    policy_timeout_periods: Annotated[Number, Field(ge=1.25, le=1000)] = 2.25
    max_tilt_rad: Annotated[Positive, Field(le=3.15)] = 1.0
    range_margin_rad: Annotated[NonNegative, Field(le=1)] = 0.15
    encoder_jump_rad: Annotated[Positive, Field(le=7)] = 0.2
    overspeed_ms: Milliseconds = 50.0
    warn_temperature_c: Annotated[Positive, Field(le=150)] = 75.0
    stop_temperature_c: Annotated[Positive, Field(le=150)] = 90.0
    supply_v: Interval | None = None
    overload_time_s: Annotated[Number, Field(ge=1, le=3600)] = 30.0
    ramp_s: Seconds = 1.5
    settle_s: Seconds = 1.0
    support_wait_s: Seconds = 3.0
    damping_s: Seconds = 3.0


class RecordingEntry(Schema):
    folder: str | None = None
    max_gb: Annotated[Positive, Field(ge=1e-3, le=1e6)] = 2.0


class Robot(Guessable):
    format: Literal[1]
    name: Name = "robot"
    model: str | None = None
    servo_hz: Annotated[Number, Field(ge=10, le=5000)] = 1000.0
    fixed_base: bool = False
    needs_support: bool = False
    pd: PdPlace = "drive"
    buses: Annotated[dict[Name, BusEntry], Field(min_length=1, max_length=MAX_BUSES)]
    imu: ImuEntry | None = None
    estop: Annotated[tuple[SwitchEntry, ...], Field(max_length=8)] = ()
    acknowledge: tuple[Annotated[str, ANY_CASE, AfterValidator(_known_gap)], ...] = ()
    safety: SafetyEntry = SafetyEntry()
    recording: RecordingEntry = RecordingEntry()
    workspace: Workspace | None = None
    joints: Annotated[dict[Name, JointEntry], Field(min_length=1, max_length=MAX_JOINTS)]
    linkages: Linkages = Field(default_factory=dict)
    _path: Path = PrivateAttr(Path("robot.yaml"))

    @model_validator(mode="after")
    def _addresses_are_unique(self) -> Self:
        owners: dict[object, str] = {}
        for name, bus in self.buses.items():
            if (other := owners.setdefault((bus.interface, bus.channel), name)) != name:
                raise ValueError(f"buses.{name}.channel: {bus.channel} is also bus {other}; merge the two")
        for name, joint in self.joints.items():
            if joint.bus not in self.buses:
                raise ValueError(
                    f"joints.{name}.bus: unknown bus '{joint.bus}'; {suggest(joint.bus, self.buses)}"
                )
            for field, can_id, owner in _claims(name, joint):
                if (other := owners.setdefault((joint.bus, can_id), owner)) != owner:
                    value = joint.id if field == "id" else joint.replies_on
                    raise ValueError(
                        f"joints.{name}.{field}: {value} on bus {joint.bus} is also {other}; change one"
                    )
            first = self.joints[owners.setdefault(joint.bus, name)]
            if joint.family.needs_fd != first.family.needs_fd:
                raise ValueError(
                    f"joints.{name}.bus: {joint.bus} would carry CAN FD past classic drives, which jam it; "
                    f"give {joint.family.name} and {first.family.name} a bus each"
                )
        for name in self.imu.behind if self.imu else ():
            if name not in self.joints:
                raise ValueError(f"imu.behind: unknown joint '{name}'; {suggest(name, self.joints)}")
        check_linkages(self.linkages, self.joints)
        return self

    @model_validator(mode="after")
    def _workspace_stands_still(self) -> Self:
        if self.workspace and not self.fixed_base:
            raise ValueError(
                "workspace: guards a robot on a fixed base only; set fixed_base: true, or remove it"
            )
        return self

    @property
    def path(self) -> Path:
        return self._path

    @property
    def period_ns(self) -> int:
        return round(SECOND / self.servo_hz)

    @property
    def model_path(self) -> Path:
        if self.model is None:
            raise Refused(f"{self.path}: model: is missing; name the robot's MJCF or URDF file")
        return self.path.parent / Path(self.model).expanduser()

    def joints_by_bus(self) -> dict[str, list[str]]:
        """Buses that have drives, each with its joints in the order that their frames are sent."""
        members: dict[str, list[str]] = {name: [] for name in self.buses}
        for name, joint in self.joints.items():
            members[joint.bus].append(name)
        return {bus: names for bus, names in members.items() if names}

    def data_bitrate(self, bus: str) -> int:
        """0 for a classic bus."""
        needs_fd = any(joint.family.needs_fd for joint in self.joints.values() if joint.bus == bus)
        return (self.buses[bus].data_bitrate or FD_BITRATE) * needs_fd

    def traffic(self, bus: str) -> list[tuple[int, bool]]:
        """The length of each frame of one tick, both ways, and whether its ID is extended."""
        joints = (joint for joint in self.joints.values() if joint.bus == bus)
        return [frame for joint in joints for frame in joint.family.traffic(joint.id)]

    def wire_time_ns(self, bus: str) -> int:
        """How long one tick's commands and replies occupy a bus."""
        rates = self.buses[bus].bitrate, self.data_bitrate(bus)
        return sum(wire_time_ns(*frame, *rates) for frame in self.traffic(bus))


def _claims(name: str, joint: JointEntry) -> Iterator[tuple[str, int, str]]:
    """Each CAN ID that a joint's drive uses: the field that sets it, the ID, and its owner."""
    for can_id in joint.family.claimed_ids(joint.id):
        yield "id", can_id, f"joints.{name}.id"
    if joint.family.replies == "own":
        yield "reply_id", joint.replies_on, f"joints.{name}.reply_id"
    elif joint.family.replies == "shared" and joint.replies_on != joint.id:
        yield "reply_id", joint.replies_on, f"the reply ID of the {joint.family.name} drives"


def parse_robot(content: Any, path: Path) -> Robot:
    """A robot from the plain data of a robot file at `path`."""
    if isinstance(content, dict) and isinstance(found := content.get("format"), int) and found > FORMAT:
        raise Refused(f"{path}: format: {found} is newer than this Spinal reads ({FORMAT}); upgrade Spinal")
    robot = validated(Robot, content, path)
    robot._path = path
    return robot


def load_robot(path: Path | str) -> Robot:
    robot = parse_robot(read_yaml(Path(path)), Path(path))
    if robot.workspace is None and "workspace" in robot.model_fields_set:
        raise Refused(
            f"{path}: workspace: is empty; indent its keys, or write `workspace: {{}}`, or remove it"
        )
    if robot.workspace and robot.workspace.skeleton:  # copied from a recording: the model may have changed
        workspace = Workspace(**robot.workspace.model_dump(exclude={"skeleton"}))
        return robot.model_copy(update={"workspace": workspace})
    return robot


def as_robot(robot: Robot | Path | str) -> Robot:
    return robot if isinstance(robot, Robot) else load_robot(robot)
