"""The entries of a robot file that each describe one device."""

import dataclasses
import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from spinal.common.errors import suggest
from spinal.common.joint_units import JointSchema, metres_per_rad
from spinal.common.schema import (
    ANY_CASE,
    NOT_BOOLEAN,
    Integer,
    NonNegative,
    Number,
    Positive,
    Schema,
    explain,
)
from spinal.drivers.drive import Actuation, StopMethod
from spinal.drivers.family import Family, Model, VendorGains
from spinal.drivers.imu import ImuFamily
from spinal.drivers.registry import IMUS, find_model

MAX_JOINTS_BEFORE_IMU = 6
STAND_KP_PER_NM = 2.5  # full torque at 0.4 rad of error
STAND_KD_PER_KP = 0.04
MAX_RATIO = 1000
LEAST_TRAVEL_M, MOST_TRAVEL_M = 1e-3, 20.0  # bounded so that millimetres are noticed


def _as_sign(value: object) -> object:
    return {"1": 1, "+1": 1, "-1": -1, "1.0": 1, "-1.0": -1}.get(str(value).strip(), value)


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError(f"should be [low, high], not {list(pair)}")
    return pair


def _known_drive(name: str) -> str:
    family, model = find_model(name)
    return f"{family.name}/{model}"


def _unit(axis: tuple[float, float, float]) -> tuple[float, float, float]:
    if abs(math.hypot(*axis) - 1) > 0.01:
        raise ValueError(f"should be an axis of length 1, such as [0, 0, 1], not {list(axis)}")
    return axis


Axis = Annotated[tuple[Number, Number, Number], AfterValidator(_unit)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Angle = Annotated[Number, Field(ge=-1000, le=1000)]
Interval = Annotated[tuple[Angle, Angle], AfterValidator(_ordered)]
Amount = Annotated[Positive, Field(ge=1e-3, le=1e5)]
Bias = Annotated[Number, Field(ge=-0.5, le=0.5)]
Gain = Annotated[NonNegative, Field(le=1e6)]
Sign = Annotated[Literal[1, -1], BeforeValidator(_as_sign), NOT_BOOLEAN]
PdPlace = Annotated[Literal["drive", "host"], ANY_CASE]


class Guessable(Schema):
    """An entry whose `guessed` lists unconfirmed fields. Hardware runs no policy until that is empty."""

    guessed: tuple[Annotated[str, ANY_CASE], ...] = ()

    @model_validator(mode="after")
    def _guesses_are_fields(self) -> Self:
        for name in self.guessed:
            if name not in type(self).model_fields:
                keys = map(self.key_of, type(self).model_fields)
                raise ValueError(f"guessed: unknown field '{name}'; {suggest(name, keys)}")
        return self

    def key_of(self, field: str) -> str:
        """Return the key that a field has in this entry of the file."""
        return field


class BusEntry(Guessable):
    """One link to a set of drives, such as a CAN bus."""

    interface: Annotated[Name, ANY_CASE] = "socketcan"
    channel: Name
    bitrate: Annotated[Integer, Field(ge=10_000, le=1_000_000)] = 1_000_000
    data_bitrate: Annotated[Integer, Field(ge=1_000_000, le=8_000_000)] | None = None
    usb_port: Name | None = None
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)


class ImuEntry(Guessable):
    """The IMU, and how it is mounted."""

    driver: Annotated[str, AfterValidator(lambda name: IMUS.find(name).name)]
    port: Name
    baud: Annotated[Integer, Field(ge=9600, le=12_000_000)] = 921_600
    rate_hz: Annotated[Number, Field(ge=10, le=2000)] | None = None
    mount_rpy_deg: tuple[Angle, Angle, Angle] = (0.0, 0.0, 0.0)
    gyro_bias_rad_s: tuple[Bias, Bias, Bias] = (0.0, 0.0, 0.0)
    behind: Annotated[dict[Name, Axis], Field(max_length=MAX_JOINTS_BEFORE_IMU)] = Field(default_factory=dict)

    @property
    def family(self) -> ImuFamily:
        return IMUS.find(self.driver)

    @property
    def sample_hz(self) -> float:
        return self.rate_hz or self.family.rate_hz


class SwitchEntry(Schema):
    """One e-stop switch."""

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
    """Limits on a joint's target position, and on how fast it may change."""

    position_rad: Interval | None = None
    speed_rad_s: Amount | None = None
    acceleration_rad_s2: Amount | None = None


class Dynamics(Schema):
    """A joint's delay, friction and inertia, at the joint and in true torque."""

    delay_ms: Annotated[NonNegative, Field(le=200)] | None = None
    friction_nm: Annotated[NonNegative, Field(le=1000)] | None = None
    damping_nm_s_rad: Annotated[NonNegative, Field(le=1000)] | None = None
    rotor_inertia_kg_m2: Annotated[NonNegative, Field(le=1000)] | None = None
    torque_gain: Annotated[NonNegative, Field(le=10)] | None = None

    @model_serializer(mode="wrap")
    def _only_what_is_known(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value not in (None, {})}


class Measured(Dynamics):
    """Dynamics found by identification. The simulator and validation use them; the runtime does not."""

    torque_gain: Annotated[Number, Field(ge=0.1, le=10)] | None = None
    plus_minus: Dynamics = Dynamics()


class ZeroRecord(Schema):
    """What a joint's entry said when its zero was taken or confirmed. The zero holds only with these."""

    bus: Name
    drive: Annotated[Name, AfterValidator(_known_drive)]
    id: Integer
    sign: Sign
    ratio: Positive
    linkage: Name | None = None  # a digest of how a linkage ties this motor to its joints


class JointEntry(Guessable, JointSchema):
    """One joint: its drive, how that is fitted, and its limits.

    If it `slides`, its fields hold metres and newtons, and `ratio` is in radians of the motor per metre.
    """

    bus: Name
    drive: Annotated[str, AfterValidator(_known_drive)]
    id: Integer
    reply_id: Integer | None = None
    identity: Annotated[Integer, Field(gt=0, lt=1 << 63)] | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    drive_ranges: RangesEntry = RangesEntry()
    sign: Sign = 1
    zero_rad: Angle = 0.0
    zeroed_with: ZeroRecord | None = None
    ratio: Annotated[Positive, Field(ge=0.01, le=1e5)] = 1.0
    continuous: bool = False
    grips: bool = False  # it is meant to stall on objects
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
    measured: Measured = Measured()

    @field_validator("options")
    @classmethod
    def _options_of_the_family(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Check the options, and keep what they read from other files, so that a recording needs none."""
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
        if self.slides:
            self._check_sliding()
        elif self.ratio > MAX_RATIO:
            raise ValueError(f"ratio: {self.ratio:g} should be {MAX_RATIO} or less for a joint that turns")
        if self.continuous == (self.range_rad is not None):
            raise ValueError("give either range_rad: [low, high], or continuous: true for a wheel")
        if self.continuous and self.ranges.actuation == Actuation.POSITION:
            raise ValueError(f"continuous: {self.drive} takes positions alone; give range_rad instead")
        for field in ("rest_rad", "hold_rad"):
            angle = getattr(self, field)
            if angle is not None and self.range_rad and not self.range_rad[0] <= angle <= self.range_rad[1]:
                text = f"{field}: {angle} should be within range_rad {list(self.range_rad)}"
                raise ValueError(self.units.with_keys(text))
        return self

    def _check_sliding(self) -> None:
        if self.continuous or self.range_rad is None:
            raise ValueError("range_m: a sliding joint has two ends; give [low, high], and no continuous")
        if not LEAST_TRAVEL_M <= (travel_m := self.range_rad[1] - self.range_rad[0]) <= MOST_TRAVEL_M:
            raise ValueError(
                f"range_m: spans {travel_m:g} m; give it in metres, "
                f"with a travel from {LEAST_TRAVEL_M:g} to {MOST_TRAVEL_M:g}"
            )
        if "ratio" not in self.model_fields_set:
            raise ValueError(
                "ratio: is missing; give the motor's radians for each metre, "
                "such as 50 for a pinion with a radius of 0.02 m"
            )

    def key_of(self, field: str) -> str:
        return self.units.key(field)

    @property
    def per_rad(self) -> float:
        """The joint's motion that counts as one radian in any threshold: 1, or metres if it slides."""
        return (
            metres_per_rad(self.range_rad[1] - self.range_rad[0]) if self.slides and self.range_rad else 1.0
        )

    @property
    def family(self) -> Family:
        return find_model(self.drive)[0]

    @property
    def ranges(self) -> Model:
        """The drive's model, with any `drive_ranges` in place of its own."""
        family, name = find_model(self.drive)
        model = family.models[name]
        if family.fit:
            options = family.options.model_validate(self.options)
            model = family.fit(model, self.max_torque_nm / self.ratio, self.per_rad * self.ratio, options)
        return dataclasses.replace(model, **self.drive_ranges.model_dump(exclude_none=True))

    @property
    def gear(self) -> float:
        """The motor's turn for a turn of the joint: sign times ratio."""
        return self.sign * self.ratio

    @property
    def turn_rad(self) -> float:
        """The angle modulo which the joint's position is known after power-up."""
        return self.ranges.turn_rad / self.ratio

    @property
    def gaps(self) -> tuple[str, ...]:
        """What this joint's drive cannot guarantee, as keys of `GAPS`."""
        model = self.ranges
        gaps = list(model.gaps)
        low, high = self.range_rad or (0.0, 0.0)
        if model.forgets_zero and not self.continuous:
            gaps.append("forgets_zero")
        elif self.turn_rad < min(math.inf if self.slides else math.pi, high - low):
            gaps.append("ambiguous_turn")
        if model.actuation == Actuation.POSITION:
            gaps.append("position_only")
        # A model that only has no kd, and declares nothing, keeps the gaps that it lists.
        elif model.actuation == Actuation.TORQUE or (
            model.kd and model.stop_method == StopMethod.DAMP_ON_HOST
        ):
            gaps.append("damps_on_host")
        return tuple(dict.fromkeys(gaps))

    @property
    def replies_on(self) -> int:
        return self.family.default_reply_id(self.id) if self.reply_id is None else self.reply_id

    @property
    def vendor_gains(self) -> VendorGains | None:
        family, model = find_model(self.drive)
        return family.vendor_gains(model, self.id)

    @property
    def stand_gains(self) -> tuple[float, float]:
        """The kp and kd for ramps and for standing."""
        vendor = self.vendor_gains
        firm_kp = vendor.stand_kp if vendor else STAND_KP_PER_NM * self.max_torque_nm / self.per_rad
        default_kp = 0.0 if self.continuous else firm_kp
        kp = default_kp if self.stand_kp is None else self.stand_kp
        firm_kd = vendor.stand_kd if vendor else STAND_KD_PER_KP * (kp or firm_kp)
        kd = min(firm_kd, self.ranges.kd * self.ratio**2 or math.inf)
        return kp, kd if self.stand_kd is None else self.stand_kd

    def fault_damping_kd(self, stand_kd: float) -> float:
        """Return the kd after a fault. `stand_kd` is given because a wheel stands with its policy's."""
        if self.damping_kd:
            return self.damping_kd
        if vendor := self.vendor_gains:
            return vendor.damping_kd
        return max(stand_kd, self.max_torque_nm / self.max_speed_rad_s)
