"""Chooses the servo's rate, the buses, and a bus and an ID for each joint."""

import itertools
import math
from dataclasses import replace
from typing import Any

from spinal.common.errors import Refused
from spinal.drivers.can_fd import FD_BITRATE
from spinal.drivers.family import Family
from spinal.drivers.links.can.serial_adapters import budget
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.drivers.links.link import DriveConfig, LinkConfig

SERVO_HZ, BITRATE = 1000, 1_000_000
SERIAL_SERVO_HZ = 250  # a kit has few serial adapters, and 1 kHz would take one for every two drives
SOCKETCAN = "socketcan"


def bus_kind(family: Family, adapter: str | None, can_fd: bool) -> LinkConfig:
    """Return a bus with one drive, as the pattern for all. Refuse an adapter that cannot carry the drives."""
    interface = (adapter or SOCKETCAN).strip().lower().replace("-", "_")
    if interface not in (SOCKETCAN, *ADAPTERS):
        raise Refused(f"--adapter {adapter}: is not known; choose from {SOCKETCAN}, {', '.join(ADAPTERS)}")
    if can_fd and not family.has_fd:
        raise Refused(f"--can-fd: {family.name} drives have classic CAN only; leave it out")
    drive = DriveConfig("", family, family.ids[-1], 0, None)  # the highest ID has the longest frames
    kind = LinkConfig("", (drive,), interface, "", BITRATE, FD_BITRATE if can_fd else None, None, {})
    if problem := next(budget.adapter_problems(kind), None):
        raise Refused(f"--adapter {interface}: {problem}")
    return kind


def assign_buses(names: list[str], kind: LinkConfig, buses: int | None) -> tuple[int, dict[str, list[str]]]:
    """Return the servo's rate, and the joints on each bus. `kind` is from `bus_kind`."""
    fewest = math.ceil(len(names) / len([each for each in kind.drives[0].family.ids if each != 0]))

    def members(count: int) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for index, name in enumerate(names):
            groups.setdefault(f"bus{index * count // len(names)}", []).append(name)
        return groups

    def rate_hz(count: int) -> int:
        configs = [replace(kind, drives=[*kind.drives] * len(group)) for group in members(count).values()]
        return min(SERVO_HZ, budget.highest_servo_hz(configs))

    if buses is None:
        wanted_hz = min(SERIAL_SERVO_HZ if kind.interface in ADAPTERS else SERVO_HZ, rate_hz(len(names)))
        buses = next(count for count in itertools.count(fewest) if rate_hz(count) >= wanted_hz)
    if not fewest <= buses <= len(names):
        raise Refused(f"--buses: {len(names)} drives need from {fewest} to {len(names)} buses, not {buses}")
    return rate_hz(buses), members(buses)


def bus_entry(kind: LinkConfig, number: int) -> dict[str, Any]:
    """Return a bus of the robot file. Its channel is the name that Linux is likely to give the adapter."""
    adapter = ADAPTERS.get(kind.interface)
    channel = f"/dev/{adapter.port_prefix}{number}" if adapter else f"can{number}"
    rates = {"bitrate": kind.bitrate} | ({"data_bitrate": kind.data_bitrate} if kind.data_bitrate else {})
    return {"interface": kind.interface, "channel": channel, **rates, "guessed": ["channel"]}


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
