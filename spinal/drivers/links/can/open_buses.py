"""Opens CAN buses. Whatever the interface, the result is a socket that carries `struct can_frame`."""

import fcntl
import hashlib
import re
import socket
import struct
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.common.records import record
from spinal.drivers.frames import FD_FRAME_BYTES
from spinal.drivers.links.can import frame_timing, ip_link
from spinal.drivers.links.can.adapter_health import AdapterHealth, publish
from spinal.drivers.links.can.serial_adapters.table import FDCANUSB
from spinal.drivers.links.can.socket_batches import stamp_arrivals
from spinal.drivers.links.link import DriveConfig, LinkConfig

UNIX = "unix"  # a socket of `spinal sim`
NETWORK_DEVICES = Path("/sys/class/net")
SERIAL_DEVICES = Path("/sys/class/tty")
NO_PORT = "no USB port"
_USB_PORT = re.compile(r"(?<=/)\d+-[\d.]+:\d+\.\d+")
_SIOCGIFFLAGS, _SIOCGIFMTU, _IFF_UP = 0x8913, 0x8921, 1
_INTERFACE_REQUEST = struct.Struct("16si20x")
_SEND_BUFFER_PER_FRAME = 1024  # the kernel doubles this and charges about 1 kB a frame: room for two ticks


def claim(interface: str, channel: str, stack: ExitStack) -> socket.socket:
    """Keep other Spinals on this host off a bus. The kernel frees the claim when its holders end."""
    device = str(Path(channel).resolve()) if "/" in channel else channel
    holder = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    try:
        holder.bind(b"\0spinal-bus-" + hashlib.sha256(f"{interface} {device}".encode()).hexdigest().encode())
    except OSError:
        raise Refused(f"another Spinal is using {channel}; stop it first") from None
    return holder


def usb_port_of(channel: str) -> str:
    """Return where an adapter is plugged in, such as `1-2:1.0`. Unlike its name, this survives a reboot."""
    serial = "/" in channel
    name = Path(channel.partition("@")[0]).resolve().name if serial else channel
    device = (SERIAL_DEVICES if serial else NETWORK_DEVICES) / name / "device"
    ports = _USB_PORT.findall(str(device.resolve())) if device.exists() else []
    return str(ports[-1]) if ports else NO_PORT


def refuse_swappable(configs: Sequence[LinkConfig]) -> None:
    """Refuse USB adapters that could swap names unnoticed: only its drives' IDs tell one bus from another."""
    seen: dict[frozenset[int], str] = {}
    for config in configs:
        if config.usb_port or config.channel.startswith("/dev/serial/by-"):
            continue
        if any(drive.identity for drive in config.drives) or (port := usb_port_of(config.channel)) == NO_PORT:
            continue
        ids = frozenset(drive.id for drive in config.drives)
        if (other := seen.setdefault(ids, config.name)) != config.name:
            raise Refused(
                f"buses.{config.name}: has the same drive IDs as {other}, so their adapters could swap names "
                f"unnoticed; check that {config.channel} is this bus, then add usb_port: '{port}'"
            )


def settings_of(config: LinkConfig) -> dict[str, Any]:
    """Return the arguments of `can.Bus` for a bus of a robot file."""
    settings = dict(
        config.options, interface=config.interface, channel=config.channel, bitrate=config.bitrate
    )
    if data_bitrate := frame_timing.data_bitrate(config):
        settings |= {"fd": True, "data_bitrate": data_bitrate}
        if config.interface == FDCANUSB.interface:
            profile = frame_timing.fd_profile(config)
            settings.setdefault("sample_point", profile.arbitration.sample_point)
            settings.setdefault("data_sample_point", profile.data.sample_point)
    return settings


def claim_and_open(
    config: LinkConfig, stack: ExitStack, burst: int = 0
) -> tuple[socket.socket, socket.socket]:
    """Open a bus of a robot file, and return its socket and its claim. By default a `burst` is one tick."""
    try:
        if config.usb_port and (found := usb_port_of(config.channel)) != config.usb_port:
            raise Refused(
                f"{config.channel} is on {found}, not on {config.usb_port}; "
                "adapters may have swapped names: correct channel, or plug them back"
            )
        holder = claim(config.interface, config.channel, stack)
        burst = burst or max(1, frame_timing.frames_per_tick(config))
        return open_bus(settings_of(config), burst, stack, config.drives, config.name), holder
    except Refused as refusal:
        raise Refused(f"buses.{config.name}: {refusal}") from None


def open_bus(
    settings: Mapping[str, Any],
    burst: int,
    stack: ExitStack,
    drives: Sequence[DriveConfig] = (),
    name: str = "",
) -> socket.socket:
    """Open a bus with the `settings` of `can.Bus`. `burst` is the number of frames in one tick.

    The `drives` decide the bit timing that a refusal advises. An adapter's health is listed by `name`.
    """
    interface, channel = settings["interface"], settings["channel"]
    if interface == UNIX:
        connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        try:
            stamp_arrivals(connection).connect(channel)
        except OSError as error:
            raise Refused(f"cannot connect to {channel} ({error}); is `spinal sim` running?") from None
    elif interface == "socketcan":
        rates = settings["bitrate"], settings.get("data_bitrate")
        connection = open_socketcan(LinkConfig(channel, drives, interface, channel, *rates, None, {}), stack)
        # Frames that nothing acknowledges wait in the kernel, and go out stale when the bus is back.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_PER_FRAME * burst)
    else:
        from spinal.drivers.links.can.adapter import start_adapter

        health = publish(name, record(AdapterHealth), stack)
        connection, child = start_adapter(settings, burst, health)
        stack.callback(child.end, grace_s=1.0)
        stack.enter_context(connection)
    return connection


def open_socketcan(config: LinkConfig, stack: ExitStack) -> socket.socket:
    from can.interfaces.socketcan import SocketcanBus

    channel, command = config.channel, ip_link.link_command_line(config)
    is_fd = bool(frame_timing.data_bitrate(config))
    try:
        # A classic socket would hide the replies of drives that are set to CAN FD, and so the reason.
        connection = stack.enter_context(
            SocketcanBus(channel, fd=is_fd or frame_timing.may_use_fd(config))
        ).socket
    except OSError as error:
        problem = f"cannot open {channel} ({error.strerror})"
        raise Refused(f"{problem}; plug in the adapter, then run: {command}") from None
    if is_fd and _ask(connection, channel, _SIOCGIFMTU) < FD_FRAME_BYTES:
        raise Refused(f"{channel} carries classic frames only; if its adapter has CAN FD, run: {command}")
    if not _ask(connection, channel, _SIOCGIFFLAGS) & _IFF_UP:
        raise Refused(f"{channel} is down; run: {command}")
    return connection


def _ask(connection: socket.socket, channel: str, question: int) -> int:
    request = _INTERFACE_REQUEST.pack(channel.encode(), 0)
    return int(_INTERFACE_REQUEST.unpack(fcntl.ioctl(connection, question, request))[1])
