"""How much of a CAN bus, and of a serial adapter's line, one tick takes."""

from collections.abc import Iterator, Sequence

from spinal.common.libc import SECOND
from spinal.drivers.can_fd import FD_BITRATE, FdProfile
from spinal.drivers.links.link import LinkConfig
from spinal.drivers.links.load_limit import MAX_LOAD, highest_rate_hz
from spinal.drivers.serial_port import BITS_PER_SERIAL_BYTE

# python-can reads slcan a byte at a time. All such buses together may take half a core.
SLCAN_FRAME_NS, SLCAN_LOAD = 140_000, 0.5
SLCAN_CHARACTERS = 11  # around a frame's data, at most


def data_bitrate(config: LinkConfig) -> int:
    """Return the bit rate of the data in CAN FD frames, or 0 for a classic bus."""
    if any(drive.family.needs_fd for drive in config.drives):
        return config.data_bitrate or FD_BITRATE
    return config.data_bitrate or 0


def may_use_fd(config: LinkConfig) -> bool:
    """Return whether the bus has drives that can be set to classic CAN or to CAN FD."""
    return any(drive.family.fd.optional_rates for drive in config.drives)


def fd_profile(config: LinkConfig) -> FdProfile:
    """Return what the bus's drives need of CAN FD."""
    return next((drive.family.fd for drive in config.drives if drive.family.has_fd), FdProfile())


def max_load(config: LinkConfig) -> float:
    return fd_profile(config).max_load if data_bitrate(config) else MAX_LOAD


def fd_problems(config: LinkConfig) -> Iterator[str]:
    """Yield each reason why the bus's drives cannot use the `data_bitrate` that it states."""
    if config.data_bitrate is None:
        return
    where, families = f"buses.{config.name}", {drive.family.name: drive.family for drive in config.drives}
    if classic := " and ".join(name for name, family in families.items() if not family.has_fd):
        fix = "remove data_bitrate"
        if any(family.has_fd for family in families.values()):
            fix = f"give them a bus of their own, or set the other drives to classic CAN and {fix}"
        yield f"{where}.data_bitrate: {classic} drives have classic CAN only, and would jam CAN FD; {fix}"
    for name, family in families.items():
        if (rates := family.fd.optional_rates) and (config.bitrate, config.data_bitrate) not in rates:
            yield (
                f"{where}: {name} drives cannot be set to {config.bitrate} bit/s with data at "
                f"{config.data_bitrate}; use bitrate: {rates[0][0]} and one data_bitrate of "
                f"{', '.join(str(rate) for _, rate in rates)}, or remove data_bitrate for classic CAN"
            )


def frames_per_tick(config: LinkConfig) -> int:
    """Return the number of frames that the host sends in one tick."""
    return sum(drive.family.frames_per_tick for drive in config.drives)


def busy_ns(config: LinkConfig) -> int:
    """Return how long one tick's commands and replies occupy a bus."""
    rates = config.bitrate, data_bitrate(config)
    return sum(drive.family.exchange_ns(drive.id, *rates) for drive in config.drives)


def slcan_problems(configs: Sequence[LinkConfig], servo_hz: float) -> Iterator[str]:
    """Yield each reason why the slcan adapters cannot keep this rate."""
    period_ns = round(SECOND / servo_hz)
    serial = [config for config in configs if config.interface == "slcan"]
    for config in serial:
        where = f"buses.{config.name}"
        if data_bitrate(config):
            yield f"{where}.interface: its drives need CAN FD, and fail over slcan; use socketcan"
        # A USB adapter ignores its baud, so only a stated one counts.
        baud = str(config.options.get("tty_baudrate", config.channel.partition("@")[2]))
        if baud.isdecimal() and int(baud):
            line_ns = _slcan_characters(config) * BITS_PER_SERIAL_BYTE * SECOND // int(baud)
            if line_ns > MAX_LOAD * period_ns:
                rate_hz = highest_rate_hz(line_ns)
                yield f"{where}: {baud} baud is too slow; raise it, or set servo_hz to {rate_hz} or less"
    replies = sum(len(config.drives) for config in serial)
    if (load := replies * SLCAN_FRAME_NS / period_ns) > SLCAN_LOAD:
        rate_hz = highest_rate_hz(round(replies * SLCAN_FRAME_NS * MAX_LOAD / SLCAN_LOAD))
        yield (
            f"servo_hz: reading {replies} drives over slcan at {servo_hz:g} Hz takes {load:.0%} of a "
            f"core (limit {SLCAN_LOAD:.0%}); set it to {rate_hz} or less, or use SocketCAN adapters"
        )


def _slcan_characters(config: LinkConfig) -> int:
    """Return the characters of one tick in one direction of the line."""
    lengths = [length for drive in config.drives for length, _ in drive.family.traffic(drive.id)]
    return sum(SLCAN_CHARACTERS + 2 * length for length in lengths) // 2
