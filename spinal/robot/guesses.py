"""Finds the values of a robot file that are still guesses, and the commands that clear them."""

import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spinal.robot.device_entries import Guessable
from spinal.robot.robot_file import Robot

# What `spinal confirm` takes under one name. Nothing that calibration measures is in a group.
GROUPS = {
    "drives": ("drive", "drive_ranges", "ratio", "rated_torque_nm"),
    "limits": ("range_rad", "continuous", "max_speed_rad_s", "max_torque_nm", "grips", "inertia_kg_m2"),
    "body": ("fixed_base", "needs_support"),
    "devices": ("interface", "channel", "bitrate", "data_bitrate", "driver", "port", "baud", "rate_hz"),
}
GAPS_GROUP = "gaps"  # what the drives cannot guarantee, which goes into `acknowledge`
_STEPS = {
    **dict.fromkeys(("bus", "id", "sign"), "wiring"),
    **dict.fromkeys(("reply_id", "identity"), "scan"),
    **dict.fromkeys(("mount_rpy_deg", "gyro_bias_rad_s"), "imu"),
    "zero_rad": "zero",
}
_HOW_TO_CHECK = {
    "range_rad": "compare it with the joint's travel in `spinal calibrate scan {robot} --watch`",
    "ratio": "move the joint by a known amount in `spinal calibrate scan {robot} --watch`",
    "drive": "read the motor's label",
    "drive_ranges": "it is wider than a real drive's, so check that the model's own limits will do",
}


class Guess(NamedTuple):
    """One field that is guessed, with the buses or joints that guess it."""

    prefix: str  # such as `joints.*.`
    field: str
    key: str  # as the file spells it
    owners: list[str]


def find_guesses(robot: Robot) -> list[Guess]:
    """Return each field that is in a `guessed` list."""
    sections: list[tuple[str, str, Guessable | None]] = [("", "", robot), ("imu.", "", robot.imu)]
    sections += [("buses.*.", name, bus) for name, bus in robot.buses.items()]
    sections += [("joints.*.", name, joint) for name, joint in robot.joints.items()]
    owners: dict[tuple[str, str, str], list[str]] = {}
    for prefix, name, section in sections:
        if section:
            for field in section.guessed:
                owners.setdefault((prefix, field, section.key_of(field)), []).append(name)
    return [Guess(*place, names) for place, names in owners.items()]


def describe_guess(robot: Robot, guess: Guess) -> str:
    """Say where a field is guessed, and give the command that clears it."""
    names, path = guess.owners, _path(robot)
    where = f" for {', '.join(names[:3])}" if names[0] else ""
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    if step := _step_for(robot, guess):
        advice = f"run `spinal calibrate {step} {path}`"
    elif _is_found_by_setup(robot, guess):
        advice = f"run `spinal setup {path}`, or check it and run `{confirm_command(robot, [guess])}`"
    else:
        how = _HOW_TO_CHECK.get(guess.field, "check it against the robot or its data sheets")
        advice = f"{how.format(robot=path)}, then run `{confirm_command(robot, [guess])}`"
    return f"{guess.prefix}{guess.key}: is a guess{where}{more}; {advice}"


def confirm_command(robot: Robot, guesses: Iterable[Guess] = (), with_gaps: bool = False) -> str:
    """Return the one `spinal confirm` that shows these guesses."""
    groups = {field: group for group, fields in GROUPS.items() for field in fields}
    words = {groups.get(each.field, each.key) for each in guesses}
    ordered = [group for group in GROUPS if group in words] + sorted(words - GROUPS.keys())
    return " ".join(["spinal confirm", _path(robot), *ordered, *([GAPS_GROUP] if with_gaps else [])])


def open_gaps(robot: Robot) -> dict[str, list[str]]:
    """Return what the drives and links cannot guarantee and the file does not accept, with who lacks it."""
    lacking: dict[str, dict[str, None]] = {}
    for entry in robot.joints.values():
        for gap in entry.gaps:
            lacking.setdefault(gap, {})[entry.drive] = None
    for config in robot.link_configs():
        for gap in robot.link_driver.gaps(config):
            lacking.setdefault(gap, {})[f"bus {config.name}"] = None
    return {gap: list(names) for gap, names in lacking.items() if gap not in robot.acknowledge}


def next_commands(robot: Robot) -> Iterator[str]:
    """Yield, in order, the commands that leave the file without a guess or an open gap."""
    guesses = find_guesses(robot)
    by_owner = [each for each in guesses if not _step_for(robot, each)]
    if any(_is_found_by_setup(robot, each) for each in guesses):
        yield f"spinal setup {_path(robot)}"
    if by_owner or open_gaps(robot):
        yield confirm_command(robot, by_owner, with_gaps=bool(open_gaps(robot)))
    if len(by_owner) < len(guesses):
        yield f"spinal calibrate {_path(robot)}"


def _step_for(robot: Robot, guess: Guess) -> str | None:
    is_beyond_steps = robot.link_driver.is_factory_built or (
        guess.field == "mount_rpy_deg" and robot.fixed_base
    )
    return None if is_beyond_steps else _STEPS.get(guess.field)


def _is_found_by_setup(robot: Robot, guess: Guess) -> bool:
    return guess.field in GROUPS["devices"] and not robot.link_driver.is_factory_built


def _path(robot: Robot) -> str:
    return shlex.quote(str(robot.path))
