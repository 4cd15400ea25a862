"""Chooses the servo's rate, and a bus and an ID for each joint."""

import itertools
import math

from spinal.common.errors import Refused
from spinal.drivers.can_fd import FD_BITRATE
from spinal.drivers.family import Family
from spinal.drivers.links.load_limit import MAX_LOAD, highest_rate_hz

SERVO_HZ, BITRATE = 1000, 1_000_000


def assign_buses(
    names: list[str], family: Family, buses: int | None, data_bitrate: int | None = None
) -> tuple[int, dict[str, list[str]]]:
    """Return the servo's rate, and the joints on each bus."""
    ids = len([each for each in family.ids if each != 0])
    data_bitrate = data_bitrate or (FD_BITRATE if family.needs_fd else 0)
    exchange_ns = family.exchange_ns(family.ids[-1], BITRATE, data_bitrate)
    limit = family.fd.max_load if data_bitrate else MAX_LOAD
    fit = max(
        (n for n in range(1, ids + 1) if highest_rate_hz(n * exchange_ns, limit) >= SERVO_HZ), default=1
    )
    buses = math.ceil(len(names) / fit) if buses is None else buses
    if not (fewest := math.ceil(len(names) / ids)) <= buses <= len(names):
        raise Refused(f"--buses: {len(names)} drives need from {fewest} to {len(names)} buses, not {buses}")
    members: dict[str, list[str]] = {}
    for index, name in enumerate(names):
        members.setdefault(f"bus{index * buses // len(names)}", []).append(name)
    return min(SERVO_HZ, highest_rate_hz(math.ceil(len(names) / buses) * exchange_ns, limit)), members


def ids_by_bus(members: dict[str, list[str]], family: Family) -> list[list[int]]:
    """Give the buses different IDs where possible, so that two swapped adapters are noticed."""
    ids, chosen = itertools.cycle(filter(None, family.ids)), list[list[int]]()
    for group in members.values():
        for _ in family.ids:
            if (taken := sorted(itertools.islice(ids, len(group)))) not in chosen:
                break
            next(ids)
        chosen.append(taken)
    return chosen
