"""The emulators, by the names of their drivers."""

from types import FunctionType

from spinal.common.plugins import Registry
from spinal.drivers.registry import DRIVES, IMUS, LINKS
from spinal.sim_harness.emulators.imu import PacketWriter
from spinal.sim_harness.emulators.motor import Emulator
from spinal.sim_harness.transport.link_server import LinkServerFactory
from spinal.sim_harness.transport.lockstep_link import LockstepLinkFactory

EMULATED_DRIVES = Registry[Emulator](
    "spinal.emulated_drives",
    "emulated drive family",
    {name: f"spinal.sim_harness.emulators.{name}:EMULATOR" for name in DRIVES.built_in},
    Emulator,
    unitree="spinal.sim_harness.emulators.unitree:EMULATOR",
    ros2="spinal.sim_harness.emulators.ros2:EMULATOR",
)
EMULATED_IMUS = Registry[PacketWriter](
    "spinal.emulated_imus",
    "emulated IMU",
    {name: f"spinal.sim_harness.emulators.{name}:write_sample" for name in IMUS.built_in},
    FunctionType,
)
EMULATED_LINKS = Registry[LockstepLinkFactory](
    "spinal.emulated_links",
    "emulated link",
    {name: f"spinal.sim_harness.transport.{name}_lockstep:lockstep_link" for name in LINKS.built_in},
    FunctionType,
)
LINK_SERVERS = Registry[LinkServerFactory](
    "spinal.link_servers",
    "server of an emulated link",
    {name: f"spinal.sim_harness.transport.{name}_server:link_server" for name in LINKS.built_in},
    FunctionType,
)
