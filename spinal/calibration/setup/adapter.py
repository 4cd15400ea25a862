"""A CAN adapter that set-up may use, and the rates that it can be set to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from spinal.calibration.session.raw_buses import RawBuses
from spinal.drivers.links.can.frame_timing import data_bitrate
from spinal.robot.device_entries import BusEntry
from spinal.robot.robot_file import Robot


class Rate(NamedTuple):
    """A bus's bit rate and, for CAN FD, that of its data."""

    bitrate: int
    data_bitrate: int = 0

    def __str__(self) -> str:
        return (
            f"CAN FD at {_per_second(self.data_bitrate)}" if self.data_bitrate else _per_second(self.bitrate)
        )


def _per_second(bits: int) -> str:
    return f"{bits / 1e6:g} Mbit/s" if bits >= 1_000_000 else f"{bits / 1e3:g} kbit/s"


# The likeliest first.
COMMON_RATES = (
    Rate(1_000_000),
    Rate(1_000_000, 5_000_000),
    *(Rate(bitrate) for bitrate in (500_000, 250_000, 125_000, 200_000)),
    *(Rate(1_000_000, data) for data in (2_000_000, 4_000_000, 2_500_000, 3_200_000)),
)


def rate_of(robot: Robot, bus: str) -> Rate:
    return Rate(robot.buses[bus].bitrate, data_bitrate(robot.link_config(bus)))


@dataclass(frozen=True)
class Adapter:
    """One connection to a CAN bus."""

    interface: str
    channel: str  # the most stable name that it has
    title: str
    rates: tuple[Rate, ...] = COMMON_RATES  # those that it can be set to, the likeliest first
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    usb_port: str | None = None  # of a SocketCAN interface, whose name can change

    def is_named_by(self, bus: BusEntry) -> bool:
        if bus.interface != self.interface:
            return False
        if self.usb_port and bus.usb_port:
            return self.usb_port == bus.usb_port
        is_path = bus.channel.startswith("/")
        return bus.channel == self.channel or (
            is_path and os.path.realpath(bus.channel) == os.path.realpath(self.channel)
        )


class AdapterBuses(RawBuses, Protocol):
    """The buses behind the adapters, each by its adapter's `channel`."""

    def tune(self, adapter: Adapter, rate: Rate) -> bool:
        """Open the adapter at this rate, unless it is so already. Return whether it now is."""

    def now_s(self) -> float: ...
