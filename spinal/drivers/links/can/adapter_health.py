"""What `spinal-adapter` has seen go wrong, so that a stop can name its cause."""

from contextlib import ExitStack
from typing import Annotated

import numpy as np

from spinal.common.records import Bytes, Record, fill, get_text
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.drivers.links.link import LinkConfig

# Below this, dropped frames are the price of a late tick, and silence no drive.
LASTING_NS = 15_000_000


class AdapterHealth(Record):
    """One adapter's state, in shared memory. The tick never reads it."""

    is_closed: bool  # by the connection, as it ended
    is_gone: bool
    trouble: Annotated[Bytes, np.uint8, 200]  # as `LineProtocol.trouble`
    dropped_frames: int
    longest_full_ns: int  # for which the adapter left frames waiting
    longest_stall_ns: int  # for which frames waited because its process did not run


# By the bus's name. A process that is forked later shares them. One stays after its bus has closed, because
# a run's result is put into words only then.
_ADAPTERS_OF_BUSES: dict[str, AdapterHealth] = {}


def publish(bus: str, health: AdapterHealth, stack: ExitStack) -> AdapterHealth:
    """Let messages about a bus use its adapter's health. The adapter is open until `stack` closes."""
    _ADAPTERS_OF_BUSES[bus] = health
    stack.callback(fill, health, is_closed=True)
    return health


def forget_closed() -> None:
    """Keep the adapters of earlier connections out of the messages of a new one."""
    for bus in [bus for bus, health in _ADAPTERS_OF_BUSES.items() if health.is_closed]:
        del _ADAPTERS_OF_BUSES[bus]


def _title(config: LinkConfig) -> str:
    known = ADAPTERS.get(config.interface)
    return known.title if known else f"{config.interface} adapter"


def explain_silence(config: LinkConfig) -> str | None:
    """Say how a bus's adapter has kept its drives from being heard, if it has."""
    if (health := _ADAPTERS_OF_BUSES.get(config.name)) is None:
        return None
    title = _title(config)
    if trouble := get_text(health.trouble):
        return f"The {title} {trouble}"
    dropped = f"{health.dropped_frames} frames were dropped"
    if health.dropped_frames and health.longest_full_ns >= LASTING_NS:
        return (
            f"The {title} took no frames for {health.longest_full_ns / 1e6:.0f} ms, and {dropped}. "
            "Lower servo_hz, or plug it into the computer without a hub."
        )
    if health.dropped_frames and health.longest_stall_ns >= LASTING_NS:
        return (
            f"This computer did not run spinal-adapter for {health.longest_stall_ns / 1e6:.0f} ms, and "
            f"{dropped}. Run `spinal doctor`, which checks the real-time priority."
        )
    return None


def explain_loss(config: LinkConfig, has_failed: bool) -> tuple[str, str] | None:
    """Return what happened to a lost bus and what to do about it, if it has an adapter's process."""
    if (health := _ADAPTERS_OF_BUSES.get(config.name)) is None:
        return None
    title = _title(config)
    if not has_failed:
        return (
            f"its {title} reports bus-off",
            "Check the bus's wires and termination, and that all drives have its bit rate. "
            "Then connect again; if that fails, unplug the adapter to reset it.",
        )
    if health.is_gone:
        return f"its {title} was unplugged, or lost its USB connection", "Plug it in, and connect again."
    return "the process spinal-adapter has ended", "Look for its error above, and connect again."
