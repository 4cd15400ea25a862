"""What is known of each serial CAN adapter. None of it was measured on a physical one."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class SerialAdapter:
    """One kind of adapter."""

    interface: str  # its name in a robot file and in python-can
    title: str
    usb_ids: tuple[tuple[int, int], ...]  # vendor and product
    id_proves: bool  # no other product has these IDs, or these with `usb_names`
    baud: int
    bitrates: tuple[int, ...]
    port_prefix: str  # of the name that Linux gives its port
    stable_path: Literal["by-id", "by-path"]  # the folder of /dev/serial that tells two of them apart
    usb_names: tuple[str, str] | None = None  # manufacturer and product, which must match too
    data_bitrates: tuple[int, ...] = ()  # of CAN FD; none if it cannot
    has_remote_frames: bool = True
    is_limited_by_baud: bool = False  # a true USB device ignores its baud
    # Bytes on the line for a frame, to the adapter and from it: a fixed number, and so many a data byte.
    bytes_out: tuple[int, int] = (11, 2)
    bytes_in: tuple[int, int] = (11, 2)
    host_ns: int = 60_000  # of the host's processor, for a command and its reply

    def line_baud(self, stated: int) -> int:
        """Return the baud that limits it, given the one that was asked for or 0. It is 0 if none does."""
        if self.is_limited_by_baud:
            return min(stated or self.baud, self.baud)
        return stated if self.interface == "slcan" else 0  # some of those are on a UART

    def bitrate_problem(self, bitrate: int, data_bitrate: int) -> str | None:
        """Say why it cannot run a bus at these rates. `data_bitrate` is 0 for a classic bus."""
        if data_bitrate and not self.data_bitrates:
            return lacks_fd(self.title)
        for rate, known in ((bitrate, self.bitrates), (data_bitrate, self.data_bitrates)):
            if rate and rate not in known:
                rates = ", ".join(map(str, sorted(known, reverse=True)))
                return f"the {self.title} cannot run at {rate} bit/s; choose from {rates}"
        return None


def lacks_fd(title: str) -> str:
    """Say that an adapter cannot carry CAN FD, and which can."""
    return f"the drives need CAN FD, which does not work through the {title}; use socketcan or fdcanusb"


def port_and_baud(channel: str, tty_baudrate: object = None) -> tuple[str, int]:
    """Split python-can's `PORT@BAUD`. The baud is 0 if neither that nor the option states one."""
    port, _, baud = channel.partition("@")
    baud = baud or str(tty_baudrate)
    return port, int(baud) if baud.isdecimal() else 0


def _kbit(*rates: int) -> tuple[int, ...]:
    return tuple(1000 * rate for rate in rates)


DAMIAO_USB2CAN = SerialAdapter(
    "damiao_usb2can",
    "Damiao USB2CAN",
    usb_ids=((0x2E88, 0x4603),),  # the default of its chip's maker
    id_proves=False,
    baud=921_600,
    bitrates=_kbit(1000, 800, 666, 500, 400, 250, 200, 125, 100, 80, 50, 40, 20, 10, 5),  # by their codes
    port_prefix="ttyACM",
    stable_path="by-path",  # nothing says that its serial numbers differ
    is_limited_by_baud=True,  # it may not be, but no source says so
    bytes_out=(30, 0),
    bytes_in=(16, 0),
)
FDCANUSB = SerialAdapter(
    "fdcanusb",
    "mjbots fdcanusb",
    usb_ids=((0x1209, 0x2323), (0x0483, 0x5740)),
    id_proves=True,
    usb_names=("mjbots", "fdcanusb"),
    baud=115_200,
    bitrates=_kbit(1000, 500, 250, 200, 125, 100),
    data_bitrates=_kbit(5000, 2500, 1000),  # those that divide its clock of 85 MHz
    port_prefix="ttyACM",
    stable_path="by-id",
)
SLCAN = SerialAdapter(
    "slcan",
    "slcan adapter",
    usb_ids=((0x16D0, 0x117E), (0xAD50, 0x60C4)),  # CANable 2 and 1; many other makes exist
    id_proves=True,
    baud=115_200,
    bitrates=(*_kbit(10, 20, 50, 100, 125, 250, 500, 750, 1000), 83_300),  # by python-can's codes
    port_prefix="ttyACM",
    stable_path="by-id",
    host_ns=140_000,  # python-can reads it a byte at a time
)
DAMIAO_USB2FDCAN = SerialAdapter(
    "damiao_usb2fdcan",
    "Damiao USB2FDCAN",
    usb_ids=((0x34B7, 0x6877),),
    id_proves=True,
    baud=115_200,
    # With its slcan firmware, by their codes. The next three select CAN FD, whose frames are not documented.
    bitrates=_kbit(100, 125, 200, 250, 500, 1000),
    port_prefix="ttyACM",
    stable_path="by-id",
)
ROBSTRIDE_USBCAN = SerialAdapter(
    "robstride_usbcan",
    "RobStride USB-CAN",
    usb_ids=((0x1A86, 0x7523),),  # of every CH340
    id_proves=False,
    baud=921_600,
    bitrates=_kbit(1000, 500, 250, 125),
    port_prefix="ttyUSB",
    stable_path="by-path",  # a CH340 has no serial number
    has_remote_frames=False,
    is_limited_by_baud=True,
    bytes_out=(9, 1),
    bytes_in=(9, 1),
)

# In the order in which they may be probed. The USB2CAN passes text on to its UART pins, where a drive's
# console may be, so it is ruled out first. To an slcan adapter, a line that starts with A is a setting.
ADAPTERS = {
    each.interface: each for each in (DAMIAO_USB2CAN, FDCANUSB, SLCAN, DAMIAO_USB2FDCAN, ROBSTRIDE_USBCAN)
}
