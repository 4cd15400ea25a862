"""`spinal.confirm`, with which the owner marks values of a robot file as checked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from spinal.calibration.file_edits.robot_document import Change, RobotDocument, value_at
from spinal.calibration.file_edits.yaml_edit import flow
from spinal.calibration.file_edits.zero_records import record_zeros, upgrade_zeros
from spinal.calibration.session.findings import Place
from spinal.calibration.session.person import Interrupted
from spinal.calibration.session.terminal_person import TerminalPerson, say
from spinal.common.errors import Refused, suggest
from spinal.drivers.family import GAPS
from spinal.robot.device_entries import BusEntry, Guessable, ImuEntry, JointEntry
from spinal.robot.drive_ratings import above_ratings, lower_rated_torque, with_real_ranges
from spinal.robot.guesses import GAPS_GROUP, GROUPS, next_commands, open_gaps
from spinal.robot.robot_file import Robot
from spinal.robot.zero_review import TAKEN_WITH, describe_doubts, review_zeros
from spinal.runtime.setup.compatibility import guesses, unacknowledged

_ZERO_KEYS = ("zero_rad", "zero_m")
# By the prefix that `check` shows before their fields.
_KINDS: dict[str, type[Guessable]] = {
    "": Robot,
    "imu.": ImuEntry,
    "buses.*.": BusEntry,
    "joints.*.": JointEntry,
}


@dataclass(frozen=True)
class Confirmation:
    """The result of `confirm`."""

    values: dict[str, Any]  # that were shown, by their place in the file, such as joints.knee.sign
    written: bool
    backup: Path | None
    left: list[str]  # what hardware still refuses in the file, as it now is
    next: list[str]  # the commands that clear it

    def as_json(self) -> dict[str, Any]:
        return {"ok": True, **asdict(self), "backup": self.backup and str(self.backup)}


def confirm(
    robot: Path | str,
    fields: str | Sequence[str],
    *,
    joints: str | Sequence[str] = (),
    yes: bool = False,
    echo: Callable[[str], None] = say,
) -> Confirmation:
    """Show the unconfirmed values of these fields, and take them out of `guessed`.

    A field may be a group: drives, limits, body, devices, or gaps, which fills `acknowledge`.
    `zero_rad` also gets a record of what it now holds with. `joints` are patterns such as `FL_*`.
    Without `yes` the terminal is asked, and with neither nothing is written.
    """
    document = RobotDocument(Path(robot))
    before = document.robot
    words = _listed(fields)
    places = _unconfirmed(before, words, _matching(before, _listed(joints)))
    gaps = open_gaps(before) if {GAPS_GROUP, "acknowledge"} & set(map(str.lower, words)) else {}
    is_named = any(word.lower().endswith("drive_ranges") for word in words)  # then the owner vouches for them
    narrowed = [] if is_named else _real_ranges(before, places)
    notes = [f"{change}, to fit a real drive of that model" for change in narrowed]
    document.apply(narrowed)
    lowered = _lowered_ratings(document.robot, places)
    document.apply(lowered)
    content = document.robot.model_dump(mode="json")
    values = {".".join(place): value_at(content, place) for place in places}
    lines = _shown(document.robot, content, places) + notes
    lines += [f"{change}, which is its drive's continuous rating" for change in lowered]
    lines += [f"acknowledge {gap}: {', '.join(names)}: {GAPS[gap]}" for gap, names in gaps.items()]
    if lines and GAPS_GROUP in map(str.lower, words) and not gaps:
        lines.append("gaps: there are none to accept")
    for line in lines or ["Nothing of that is left to confirm."]:
        echo(line)
    _apply(document, places)
    if gaps:
        values["acknowledge"] = [*before.acknowledge, *gaps]
        document.apply([Change(("acknowledge",), list(before.acknowledge), values["acknowledge"])])
    written = bool(values) and (yes or _is_accepted(robot))
    backup = document.save() if written else None
    if written:
        echo(f"Wrote {robot}. The earlier file is {backup}.")
    elif values:
        echo("Nothing was written. Add --yes to confirm these without being asked.")
    now = document.robot if written else before
    doubts = describe_doubts(now, review_zeros(now).doubted)
    if commands := list(next_commands(now)):
        echo("\n  ".join(["Before hardware runs a policy, run:", *commands]))
    if doubts:
        echo("\n  ".join(["Hardware still needs these confirmed:", *doubts]))
    return Confirmation(values, written, backup, guesses(now) + doubts + unacknowledged(now), commands)


def _listed(given: str | Sequence[str]) -> list[str]:
    words = [given] if isinstance(given, str) else given
    return [piece.strip() for word in words for piece in word.split(",") if piece.strip()]


def _matching(robot: Robot, patterns: list[str]) -> list[str]:
    matched = set() if patterns else set(robot.joints)
    for pattern in patterns:
        if not (names := [name for name in robot.joints if name == pattern or fnmatchcase(name, pattern)]):
            raise Refused(
                f"--joints: no joint of {robot.path} matches '{pattern}', in which * stands for any text; "
                f"{suggest(pattern, robot.joints)}"
            )
        matched.update(names)
    return [name for name in robot.joints if name in matched]


def _entries(robot: Robot, joints: list[str]) -> Iterator[tuple[str, Place, Guessable]]:
    yield "", (), robot
    if robot.imu:
        yield "imu.", ("imu",), robot.imu
    for name, bus in robot.buses.items():
        yield "buses.*.", ("buses", name), bus
    for name in joints:
        yield "joints.*.", ("joints", name), robot.joints[name]


def _unconfirmed(robot: Robot, fields: list[str], joints: list[str]) -> list[Place]:
    """Find the unconfirmed places of fields that are named alone, as `check` names them, or in full."""
    if not fields:
        raise Refused("name the fields to confirm, as in: spinal confirm robot.yaml drives limits")
    zeros = review_zeros(robot)
    asked = {field.lower() for field in fields}
    grouped = {field for group in asked & GROUPS.keys() for field in GROUPS[group]}
    without_record = {*zeros.doubted, *zeros.calibrated, *zeros.unrecorded}
    plain = {key: None for kind in _KINDS.values() for key in kind.model_fields}
    plain |= dict.fromkeys([*GROUPS, GAPS_GROUP])
    plain |= {entry.key_of(key): None for entry in robot.joints.values() for key in JointEntry.model_fields}
    known = {prefix + key for prefix, kind in _KINDS.items() for key in kind.model_fields}
    places = []
    for prefix, where, entry in _entries(robot, joints):
        for field in type(entry).model_fields:
            key = entry.key_of(field)
            spellings = {key, prefix + key, ".".join((*where, key)).lower()}
            known |= spellings
            is_open = field in entry.guessed or (field == "zero_rad" and where[1] in without_record)
            if is_open and (field in grouped or spellings & asked):
                places.append((*where, key))
    for field in fields:
        if field.lower() not in known | plain.keys():
            raise Refused(f"{robot.path}: has no field '{field}' to confirm; {suggest(field, plain)}")
    return places


def _real_ranges(robot: Robot, places: list[Place]) -> list[Change]:
    """Take out the frame ranges that `init` invented, and lower the limits that needed them."""
    changes = []
    for name in (place[1] for place in places if place[-1] == "drive_ranges"):
        entry = robot.joints[name]
        real = with_real_ranges(entry)
        changes.append(
            Change(("joints", name, "drive_ranges"), entry.drive_ranges.model_dump(exclude_none=True), {})
        )
        changes += [
            Change(("joints", name, entry.key_of(field)), getattr(entry, field), getattr(real, field))
            for field in ("max_torque_nm", "rated_torque_nm", "max_speed_rad_s")
            if getattr(entry, field) != getattr(real, field)
        ]
    return changes


def _lowered_ratings(robot: Robot, places: list[Place]) -> list[Change]:
    """Lower a continuous torque that is above the rating of the drive and ratio that are confirmed.

    `init` wrote it for the drive that it chose, which the owner may have corrected since.
    """
    changes = []
    for name in dict.fromkeys(place[1] for place in places if place[-1] in ("drive", "ratio")):
        entry = robot.joints[name]
        if lower := lower_rated_torque(entry):
            place = ("joints", name, entry.key_of("rated_torque_nm"))
            changes.append(Change(place, entry.rated_torque_nm, lower))
    return changes


def _shown(robot: Robot, content: dict[str, Any], places: list[Place]) -> list[str]:
    """Return a line for each value, field by field. Joints that have the same value share a line."""
    doubted = review_zeros(robot).doubted
    shared: dict[tuple[str, str, str], list[str]] = {}
    for place in places:
        value = value_at(content, place)
        if place[-1] == "drive_ranges":
            value = {key: each for key, each in value.items() if each is not None}
        text = flow(value)
        if len(place) < 3 or place[0] != "joints":
            shared[".".join(place[:-1]), place[-1], text] = []
            continue
        _, name, key = place
        entry = robot.joints[name]
        if key in _ZERO_KEYS:
            text += f", with {', '.join(f'{each} {getattr(entry, each)}' for each in TAKEN_WITH)}"
            text += f"\n  It {doubted[name]}." if name in doubted else ""
        elif key == "drive":
            text += "".join(f"\n  {line}" for line in above_ratings(entry))
        shared.setdefault(("joints", key, text), []).append(name)
    order = list(dict.fromkeys(each[:2] for each in shared))
    lines = []
    for (section, key, text), names in sorted(shared.items(), key=lambda item: order.index(item[0][:2])):
        who = ", ".join(names)
        if len(names) > 1:
            who = "*" if len(names) == len(robot.joints) else f"{{{who}}}"
        lines.append(f"{'.'.join(filter(None, [section, who, key]))}: {text}")
    return lines


def _apply(document: RobotDocument, places: list[Place]) -> None:
    zeroed = [place[1] for place in places if place[-1] in _ZERO_KEYS]
    if zeroed and document.robot.format == 1:
        document.apply(upgrade_zeros(document.robot, but_for=zeroed))
    content = document.robot.model_dump(mode="json")
    changes = []
    for where in dict.fromkeys(place[:-1] for place in places):
        old = value_at(content, (*where, "guessed"))
        if (new := [key for key in old if (*where, key) not in places]) != old:
            changes.append(Change((*where, "guessed"), old, new))
    document.apply(changes + record_zeros(document.robot, zeroed))


def _is_accepted(robot: Path | str) -> bool:
    terminal = TerminalPerson()
    try:
        return terminal.keys is not None and terminal.confirm(f"Are these right, so that {robot} may say so?")
    except Interrupted:
        return False
