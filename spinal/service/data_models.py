"""The API's targets, outside signals and states, which may come as often as the servo ticks."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from spinal.service.models import LeaseId, Name, Reply, Sent

MAX_JSON_BYTES = 1 << 16  # the supervisor parses it, and holds its interpreter lock meanwhile
MAX_DATA_BYTES = 1 << 21
MAX_NAMES = 256  # as many joints as a robot may have
MAX_DIMENSIONS = 8
MAX_READINGS_BYTES = 1 << 19
MAX_WINDOW = 256  # states that a client may leave unacknowledged

Row = Annotated[list[float], Field(fail_fast=True)]
Rows = Annotated[list[Row], Field(fail_fast=True)]
Planes = Annotated[list[Rows], Field(fail_fast=True)]
JointTargets = Annotated[
    Row | Rows | dict[Name, float | Row] | None,
    Field(description="In the robot file's order, or by name. With `dt_s`, rows, or a list for each name."),
]
Shape = Annotated[
    list[Annotated[int, Field(ge=0, le=MAX_DATA_BYTES)]], Field(max_length=MAX_DIMENSIONS, fail_fast=True)
]


class BinaryArray(BaseModel):
    """An array that follows the JSON of a binary message, as little-endian float64, row after row."""

    model_config = ConfigDict(extra="forbid", strict=True)

    field: Literal["position", "velocity", "torque", "values"]
    joint: Name | None = Field(default=None, description="For targets by name.")
    shape: Shape


class DataRequest(BaseModel):
    """The base of all requests on `/api/data`."""

    model_config = ConfigDict(extra="forbid", strict=True)

    id: int | None = Field(default=None, ge=0, lt=2**53, description="Comes back in the reply.")


class ArrayRequest(DataRequest):
    """A request with arrays. Time on the network, counted from `sent_s`, adds to their age."""

    sent_s: Sent
    binary: list[BinaryArray] = Field(
        default=[], max_length=3 * MAX_NAMES, fail_fast=True, description="Only in a binary message."
    )


class SendRequest(ArrayRequest):
    """Targets for the active stream."""

    action: Literal["send"] = "send"
    lease: LeaseId
    position: JointTargets = None
    velocity: JointTargets = None
    torque: JointTargets = None
    dt_s: float | None = Field(default=None, description="The time from one row to the next.")


class FeedRequest(ArrayRequest):
    """The newest values of an outside signal."""

    action: Literal["feed"] = "feed"
    name: Name
    values: float | Row | Rows | Planes | None = None


class StateRequest(DataRequest):
    """A request for the robot's state."""

    action: Literal["state"] = "state"
    wait: bool = Field(default=False, description="For the next tick, in place of the newest.")
    after_tick: int | None = Field(
        default=None, ge=-1, lt=2**53, description="Also return `readings`, of the ticks after this one."
    )


class TimeRequest(DataRequest):
    """A request that does nothing. Its reply has `time_s`."""

    action: Literal["time"] = "time"


class AbortRequest(DataRequest):
    """Says that the sender of targets has failed. An arm then holds, and a floating base stops."""

    action: Literal["abort"] = "abort"
    lease: LeaseId


AnyDataRequest = SendRequest | FeedRequest | StateRequest | TimeRequest | AbortRequest
Readings = list[float | None]


class StateSample(BaseModel):
    """The robot after one servo tick. Joints are in the robot file's order, and null stands for NaN."""

    tick: int = Field(description="As in the recording. It starts again when the devices are opened again.")
    time_ns: int = Field(description="When the tick began, on the recording's clock.")
    phase: str = Field(description="A finer state, such as `rising` or `running`.")
    position: Readings
    velocity: Readings
    torque: Readings
    temperature_c: Readings
    target: Readings
    orientation: Readings = Field(description="Base to world: w, x, y, z.")
    angular_velocity_rad_s: Readings
    acceleration_m_s2: Readings


class TickReadings(BaseModel):
    """Every tick's readings up to a state's, for a client that estimates motion. They span at most 1 s."""

    age_s: float = Field(description="Of the state, at the reply's `time_s`.")
    has_joints: bool = Field(description="False while a drive is silent, so that its readings are old.")
    has_imu: bool = Field(description="False if there is no IMU, or while it is silent.")
    rows: str = Field(
        description="Base64 of little-endian float64. A row is the time in ns from the state's, the "
        "orientation, angular velocity and acceleration, and all positions, all velocities and all torques."
    )


class DataReply(Reply):
    """The reply to targets, to a signal, or to a request for the state."""

    accepted: bool = Field(
        default=False, description="False if targets or a signal were refused, or nothing ran to take them."
    )
    state: StateSample | None = Field(default=None, description="Only in the reply to a request for it.")
    readings: TickReadings | None = Field(default=None, description="Only if `after_tick` was given.")
