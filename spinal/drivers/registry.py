"""The drive families, the IMUs and the kinds of link, by name."""

from spinal.common.errors import suggest
from spinal.common.plugins import Registry
from spinal.drivers.family import CAN, Family
from spinal.drivers.imu import ImuFamily
from spinal.drivers.links.link import LinkDriver

DRIVES = Registry[Family](
    "spinal.drives",
    "drive family",
    {name: f"spinal.drivers.{name}:FAMILY" for name in ("damiao", "robstride", "mit", "odrive", "moteus")},
    Family,
    unitree="spinal.drivers.links.unitree.family:FAMILY",
    ros2="spinal.drivers.links.ros2.family:FAMILY",
)
IMUS = Registry[ImuFamily](
    "spinal.imus",
    "IMU",
    {name: f"spinal.drivers.{name}:FAMILY" for name in ("hipnuc", "witmotion", "xsens")},
    ImuFamily,
    unitree="spinal.drivers.links.unitree.family:IMU",
    ros2="spinal.drivers.links.ros2.family:IMU",
)
LINKS = Registry[LinkDriver](
    "spinal.links",
    "link",
    {name: f"spinal.drivers.links.{name}.driver:DRIVER" for name in (CAN, "unitree", "ros2")},
    LinkDriver,
)


def find_model(name: str) -> tuple[Family, str]:
    """Return the family and the model's proper name, from `family/model` in any letter case."""
    family_name, slash, wanted = name.partition("/")
    if not slash:
        raise ValueError(f"'{name}' should be family/model, such as damiao/DM8009")
    family = DRIVES.find(family_name)
    for model in family.models:
        if model.lower() == wanted.strip().lower():
            return family, model
    raise ValueError(f"unknown {family.name} model '{wanted}'; {suggest(wanted, family.models)}")
