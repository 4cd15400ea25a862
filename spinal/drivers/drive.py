"""What the runtime knows of any drive. All values are the motor's own, before sign, zero and ratio."""

import math
from dataclasses import dataclass
from enum import IntEnum

from spinal.common.kernels import inner
from spinal.common.records import Record


class Order(IntEnum):
    """What a drive's next frame is for."""

    DISABLE = 0  # also the poll of an idle drive
    CONFIGURE = 1  # the family's next step towards `configured`
    CLEAR_FAULT = 2
    ENABLE = 3
    COMMAND = 4


class Heard(IntEnum):
    """What a frame meant to one drive."""

    NOTHING = 0
    FEEDBACK = 1
    SETTING = 2
    COMMANDER = 3  # someone else commands this drive


class Objection(IntEnum):
    """Why a drive cannot be configured."""

    NONE = 0
    MODE = 1
    RANGE = 2
    TIMEOUT = 3


class Scale(Record):
    """How a frame carries one quantity: `low + code * step`, with codes from 0 to `last_code`."""

    low: float
    high: float
    step: float
    last_code: int


class Scales(Record):
    position: Scale
    velocity: Scale
    torque: Scale
    kp: Scale
    kd: Scale


class Setpoint(Record):
    """Asks for `kp * (position - measured) + kd * (velocity - measured) + torque`."""

    position: float
    velocity: float
    torque: float
    kp: float
    kd: float


class Drive(Record):
    family: int
    can_id: int
    reply_id: int
    timeout_ns: int
    scales: Scales

    order: int
    setpoint: Setpoint

    position: float
    velocity: float
    torque: float
    temperature_c: float
    enabled: bool
    error: int  # the family's own code, or 0

    setup_step: int
    configured: bool
    objection: int
    objection_value: float


@dataclass(frozen=True)
class Ranges:
    """The largest magnitudes that a drive's frames carry."""

    position_rad: float
    speed_rad_s: float
    torque_nm: float
    kp: float
    kd: float


@inner
def set_scale(scale: Scale, low: float, high: float, bits: int) -> None:
    scale.low, scale.high, scale.last_code = low, high, (1 << bits) - 1
    scale.step = (high - low) / scale.last_code


@inner
def code_of(scale: Scale, value: float) -> int:
    """The nearest code. Values out of range saturate, and NaN becomes zero."""
    clipped = 0.0 if math.isnan(value) else min(max(value, scale.low), scale.high)
    # Zero lies between two codes, and vendors send the lower one.
    return math.floor((clipped - scale.low) / scale.step + 0.499)


@inner
def value_of(scale: Scale, code: int) -> float:
    return scale.low + code * scale.step


@inner
def as_carried(scale: Scale, value: float) -> float:
    return value_of(scale, code_of(scale, value))


@inner
def torque_of(setpoint: Setpoint, position: float, velocity: float) -> float:
    spring = setpoint.kp * (setpoint.position - position)
    return spring + setpoint.kd * (setpoint.velocity - velocity) + setpoint.torque


@inner
def assign(setpoint: Setpoint, position: float, velocity: float, torque: float, kp: float, kd: float) -> None:
    setpoint.position, setpoint.velocity, setpoint.torque = position, velocity, torque
    setpoint.kp, setpoint.kd = kp, kd
