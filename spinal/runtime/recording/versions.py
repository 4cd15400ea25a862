"""Finds and bridges differences between the Spinal that made a recording and this one."""

import hashlib
import importlib.metadata
import platform
from collections.abc import Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinal.common.ros1 import Rows
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.faults import Cause
from spinal.runtime.loop.states import Phase

VERSIONED = ("spinal", "onnxruntime", "numba", "numpy", "mujoco")
UNKNOWN = 255  # in place of a phase or cause that this release does not have
_TICK_FOLDERS = ("common", "drivers", "policies", "robot", "runtime")


def versions() -> dict[str, str]:
    installed = {name: importlib.metadata.version(name) for name in VERSIONED}
    return installed | {"python": platform.python_version(), "machine": platform.machine()}


@cache
def tick_digest() -> str:
    """Return a hash of the source that a replay runs. A version would miss a change between releases."""
    package, digest = Path(__file__).parents[2], hashlib.sha256()
    for folder in _TICK_FOLDERS:
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def names_of(kind: type[IntEnum]) -> list[str]:
    """Return the names that a recording stores for an enum, by number. An unused number has an empty one."""
    names = {each.value: each.name.lower() for each in kind}
    return [names.get(number, "") for number in range(max(names) + 1)]


def tick_change(about: Mapping[str, Any]) -> str | None:
    """Return a note if the recording was made with another tick. Format 1 has no digest, and is older."""
    if about.get("tick_digest") == tick_digest():
        return None
    then, now = about.get("versions", {}).get("spinal"), versions()["spinal"]
    maker = f"Spinal {then}" if then != now else f"another build of Spinal {then}"
    return f"the tick has changed since {maker} made this recording; only that Spinal is sure to repeat it"


def rounding_change(about: Mapping[str, Any]) -> str | None:
    """Return a note if the network may round differently here."""
    then, now = about.get("versions", {}), versions()
    changed = [name for name in ("onnxruntime", "numba", "machine") if then.get(name) != now[name]]
    changes = ", ".join(f"{name} was {then.get(name)} and is {now[name]}" for name in changed)
    return f"the last digits may be rounded differently: {changes}" if changed else None


def with_classic_buses(robot: Robot) -> Robot:
    """Return the robot of a format-1 recording. Its release used CAN FD only for drives that need it."""
    kept = {entry.bus for entry in robot.joints.values() if entry.family.needs_fd}
    buses = {
        name: bus.model_copy(update={"data_bitrate": None}) if bus.data_bitrate and name not in kept else bus
        for name, bus in robot.buses.items()
    }
    return robot.model_copy(update={"buses": buses})


def todays_numbers(stored_names: list[str], kind: type[IntEnum]) -> NDArray[np.uint8]:
    """Return a table from stored numbers to today's. A release may insert names, which shifts the rest."""
    today, numbers = {each.name.lower(): each.value for each in kind}, np.full(256, UNKNOWN, np.uint8)
    numbers[: len(stored_names)] = [today.get(name, UNKNOWN) for name in stored_names]
    return numbers


def renumbered(ticks: Rows, about: Mapping[str, Any]) -> Rows:
    """Return a copy whose phases and causes can be compared with `Phase` and `Cause`."""
    ticks = ticks.copy()
    ticks["phase"] = todays_numbers(about["phases"], Phase)[ticks["phase"]]
    ticks["cause"] = todays_numbers(about["causes"], Cause)[ticks["cause"]]
    return ticks
