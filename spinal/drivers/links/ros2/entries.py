"""What a robot file says of a robot under `ros2_control`. Each bus is one controller."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from spinal.common.schema import Integer, Schema, explain
from spinal.drivers.links.link import LinkConfig

SIMULATED = "unix"  # the `interface` of a bus that `spinal sim` serves
_ROS_NAME = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)


def absolute_name(name: str) -> str:
    """Return a node's or a topic's name with its leading slash. Raise ValueError if ROS would refuse it."""
    whole = "/" + name.strip().removeprefix("/")
    if len(whole) > 200 or not _ROS_NAME.fullmatch(whole):
        raise ValueError(f"'{name}' should be a ROS name: letters, digits and _, with / between its parts")
    return whole


RosName = Annotated[str, AfterValidator(absolute_name)]


class ControllerOptions(Schema):
    """The `options` of a bus."""

    states: RosName = "/joint_states"
    imu: RosName = "/imu_sensor_broadcaster/imu"  # read if the robot file's IMU names this bus
    clock: RosName | None = None  # follow this topic in place of the wall clock
    domain: Annotated[Integer, Field(ge=0, le=232)] | None = None  # in place of ROS_DOMAIN_ID


def options_of(config: LinkConfig) -> ControllerOptions:
    return ControllerOptions.model_validate(dict(config.options))


def problems(config: LinkConfig) -> Iterator[str]:
    """Yield each reason why this is not one controller."""
    first = config.drives[0]
    try:
        options_of(config)
        if config.interface != SIMULATED:
            absolute_name(config.channel)
    except ValidationError as error:
        yield f"buses.{config.name}.options: {explain(error.errors()[0])}"
    except ValueError as error:
        yield f"buses.{config.name}.channel: {error}; give the controller's name"
    for drive in config.drives:
        if drive.model != first.model:
            yield (
                f"joints.{drive.joint}.drive: ros2/{drive.model} differs from ros2/{first.model} of "
                f"{first.joint}, on the same controller; give each controller a bus of its own"
            )


def disagreements(configs: Sequence[LinkConfig]) -> Iterator[str]:
    """Yield each setting in which the controllers of one robot differ, although they cannot."""
    first = configs[0]
    for config in configs[1:]:
        for key in ("clock", "domain"):
            if getattr(options_of(config), key) != getattr(options_of(first), key):
                yield f"buses.{config.name}.options.{key}: differs from that of {first.name}; make them equal"
        if (config.interface == SIMULATED) != (first.interface == SIMULATED):
            yield f"buses.{config.name}.interface: differs from that of {first.name}; make them equal"
