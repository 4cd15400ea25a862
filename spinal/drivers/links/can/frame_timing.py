"""How much of a CAN bus one tick takes."""

from collections.abc import Iterator

from spinal.drivers.can_fd import FD_BITRATE, FdProfile
from spinal.drivers.links.link import LinkConfig
from spinal.drivers.links.load_limit import MAX_LOAD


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
