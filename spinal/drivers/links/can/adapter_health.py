"""What `spinal-adapter` has seen go wrong, so that a stop can name its cause."""

from contextlib import ExitStack
from typing import Annotated

import numpy as np

from spinal.common.records import Bytes, Record, get_text
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.drivers.links.link import LinkConfig

# Below this, dropped frames are the price of a late tick, and silence no drive.
LASTING_NS = 15_000_000


class AdapterHealth(Record):
    """One adapter's state, in shared memory. Only its process writes it, and the tick never reads it."""

    is_gone: bool
    trouble: Annotated[Bytes, np.uint8, 200]  # as `LineProtocol.trouble`
    dropped_frames: int
    longest_full_ns: int  # for which the adapter left frames waiting
    longest_stall_ns: int  # for which frames waited because its process did not run


# Of the open buses, by name. A process that is forked later shares them.
OPEN_ADAPTERS: dict[str, AdapterHealth] = {}


def publish(bus: str, health: AdapterHealth, stack: ExitStack) -> AdapterHealth:
    """List an adapter in `OPEN_ADAPTERS` until `stack` closes."""
    OPEN_ADAPTERS[bus] = health
    stack.callback(OPEN_ADAPTERS.pop, bus, None)
    return health


def _title(config: LinkConfig) -> str:
    known = ADAPTERS.get(config.interface)
    return known.title if known else f"{config.interface} adapter"


def explain_silence(config: LinkConfig) -> str | None:
    """Say how a bus's adapter has kept its drives from being heard, if it has."""
    if (health := OPEN_ADAPTERS.get(config.name)) is None:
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


def explain_loss(config: LinkConfig, is_closed: bool) -> tuple[str, str] | None:
    """Return what happened to a lost bus and what to do about it, if it has an adapter's process."""
    if (health := OPEN_ADAPTERS.get(config.name)) is None:
        return None
    title = _title(config)
    if not is_closed:
        return (
            f"its {title} reports bus-off",
            "Check the bus's wires and termination, and that all drives have its bit rate. "
            "Then connect again; if that fails, unplug the adapter to reset it.",
        )
    if health.is_gone:
        return f"its {title} was unplugged, or lost its USB connection", "Plug it in, and connect again."
    return "the process spinal-adapter has ended", "Look for its error above, and connect again."
