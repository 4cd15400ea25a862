"""`robot.yaml`: what is true of one machine."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, StringConstraints, model_validator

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
    validated,
)
from spinal.drivers.drive import Ranges
from spinal.drivers.families import Family, find_model
from spinal.runtime.workspace_file import Workspace

FORMAT = 1
MAX_JOINTS = 256
MAX_BUSES = 128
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
    usb_port: Name | None = None
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)


class ImuEntry(Guessable):
    driver: Annotated[Literal["hipnuc"], ANY_CASE]
    port: Name
    baud: Annotated[Integer, Field(ge=9600, le=12_000_000)] = 921_600
    rate_hz: Annotated[Number, Field(ge=10, le=2000)] = 500.0
    mount_rpy_deg: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)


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


class TargetLimits(Schema):
    position_rad: Interval | None = None
    speed_rad_s: Amount | None = None
    acceleration_rad_s2: Amount | None = None


class JointEntry(Guessable):
    bus: Name
    drive: Annotated[str, AfterValidator(_known_drive)]
    id: Integer
    reply_id: Annotated[Integer, Field(ge=0, lt=0x7FF)] | None = None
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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.id not in self.family.ids:
            raise ValueError(f"id: {self.id} should be from {self.family.ids[0]} to {self.family.ids[-1]}")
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
    def ranges(self) -> Ranges:
        family, model = find_model(self.drive)
        return dataclasses.replace(family.models[model], **self.drive_ranges.model_dump(exclude_none=True))

    @property
    def turn_rad(self) -> float:
        """At power-up, the joint's angle is known only within this."""
        return math.tau / self.ratio

    @property
    def replies_on(self) -> int:
        return self.id + self.family.reply_offset if self.reply_id is None else self.reply_id

    @property
    def stand_gains(self) -> tuple[float, float]:
        firm_kp = STAND_KP_PER_NM * self.max_torque_nm
        kp = self.stand_kp if self.stand_kp is not None else 0.0 if self.continuous else firm_kp
        kd = min(STAND_KD_PER_KP * (kp or firm_kp), self.ranges.kd * self.ratio**2)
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
    safety: SafetyEntry = SafetyEntry()
    recording: RecordingEntry = RecordingEntry()
    workspace: Workspace | None = None
    joints: Annotated[dict[Name, JointEntry], Field(min_length=1, max_length=MAX_JOINTS)]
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
            for field, can_id in (("id", joint.id), ("reply_id", joint.replies_on)):
                owner = f"joints.{name}.{field}"
                if (other := owners.setdefault((joint.bus, can_id), owner)) != owner:
                    raise ValueError(
                        f"{owner}: {can_id} on bus {joint.bus} is also {other}; give each its own"
                    )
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

    def wire_time_ns(self, bus: str) -> int:
        """How long one tick's commands and replies occupy a bus."""
        bitrate = self.buses[bus].bitrate
        return sum(joint.family.exchange_ns(bitrate) for joint in self.joints.values() if joint.bus == bus)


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
