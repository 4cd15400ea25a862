"""The drive family and the IMU that a robot file names for a robot under `ros2_control`."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from spinal.common.schema import Positive, Schema
from spinal.drivers.drive import Actuation, StopMethod
from spinal.drivers.family import Model, by_bits, family_on_link, set_float_scales
from spinal.drivers.imu import ImuFamily
from spinal.drivers.links.ros2 import packets

NAME = "ros2"
EFFORT, POSITION, TRAJECTORY = "effort", "position", "trajectory"
LEAD_RAD = 0.1
_UNSEEN = ("no_enabled_bit", "no_fault_report")
_ERRORS = {
    packets.TIMED_OUT: "the bridge got no command for safety.drive_timeout_ms, and let go or held",
    packets.CLOCK_WENT_BACK: "the simulation's clock jumped back",
    packets.BRIDGE_LOST: "the bridge froze or ended, or its standby ended",
    packets.CONTROLLER_LOST: "its controller was unloaded, configured again, or cannot be reached",
    packets.SECOND_PUBLISHER: "another node began to publish the joints' states; stop it, and connect again",
}


class ControlledJointOptions(Schema):
    """The `options` of a joint."""

    lead_rad: Annotated[Positive, Field(ge=1e-4, le=1)] = LEAD_RAD  # of a position, over the measured one


def _fit(model: Model, torque_nm: float, per_rad: float, options: ControlledJointOptions) -> Model:
    """Give the model the joint's own limit, since a controller has no range of its own."""
    lead_rad = options.lead_rad * per_rad if model.actuation == Actuation.POSITION else 0.0
    return replace(model, torque_nm=torque_nm, lead_rad=lead_rad)


# Messages carry doubles and each joint's true angle, so these ranges only have to hold all that a robot does.
_ANY = Model(position_rad=1e6, speed_rad_s=1e4, torque_nm=1e5, kp=0.0, kd=0.0, turn_rad=1e4, gaps=_UNSEEN)
_BY_POSITION = replace(
    _ANY,
    actuation=Actuation.POSITION,
    stop_method=StopMethod.HOLD,
    lead_rad=LEAD_RAD,
    gaps=("stays_powered", *_UNSEEN),
)
FAMILY = family_on_link(
    NAME,
    name=NAME,
    models={
        EFFORT: replace(
            _ANY, actuation=Actuation.TORQUE, gaps=("keeps_last_effort", "damps_on_host", *_UNSEEN)
        ),
        POSITION: _BY_POSITION,
        TRAJECTORY: _BY_POSITION,
    },
    ids=range(packets.SLOTS),
    prepare=lambda drive, model, _: set_float_scales(drive, model),
    fit=_fit,
    options=ControlledJointOptions,
    describe_error=by_bits({bit.bit_length() - 1: words for bit, words in _ERRORS.items()}),
    reads_ranges=True,  # no table of ranges can be wrong
    verified="the source of ros2_controllers",
)
IMU = ImuFamily(
    NAME, None, sample_bytes=0, rate_hz=100.0, max_rate_hz=2000.0, setting="sensor_msgs/Imu", link=NAME
)
