"""`spinal sim --factory`: the simulated robot as a kit that has just been assembled."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.drivers.family import CAN
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.drivers.usb_ports import UsbPort, write_stand_in
from spinal.robot.robot_file import Robot
from spinal.sim_harness.transport.imu_port import ImuPort


def require_adapters(wiring: Robot, interfaces: Mapping[str, str]) -> None:
    """Refuse a bus that `spinal setup` could not find."""
    if wiring.link_driver.name != CAN:
        raise Refused(f"--factory: is for a kit of CAN drives, unlike {wiring.path}; leave it out")
    for bus in wiring.joints_by_bus():
        if interfaces.get(bus, wiring.buses[bus].interface) not in ADAPTERS:
            raise Refused(
                f"{wiring.path}: buses.{bus}.interface: --factory emulates only serial adapters; "
                f"write the file with `spinal init --adapter`, or add --serve {bus}=slcan"
            )


def plug_into_usb(folder: Path, buses: Mapping[str, Mapping[str, Any]], imu: ImuPort | None) -> None:
    """List the adapters and the IMU in `folder` as USB ports, in an order that tells nothing of the buses."""
    ports = [UsbPort(imu.path, imu.usb[0], imu.usb[1], product=imu.usb[2])] if imu else []
    for number, where in enumerate(buses.values()):
        adapter = ADAPTERS[where["interface"]]
        names = adapter.usb_names or ("", "USB Serial")
        serial_number = f"5E1A{number:04X}" if adapter.stable_path == "by-id" else ""
        ports.append(UsbPort(where["channel"], *adapter.usb_ids[0], *names, serial_number))
    write_stand_in(folder, ports[::-1])
