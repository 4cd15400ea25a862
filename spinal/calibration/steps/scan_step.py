"""The `scan` step: compares the drives that answer on each bus with those that the robot file expects."""

from collections import Counter
from typing import Any, NamedTuple

from spinal.calibration.session.bench import Bench
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.raw_buses import open_raw_buses
from spinal.calibration.steps.bus_scan import BusScan, has_ranges, models_of, scan_buses
from spinal.calibration.steps.factory_built import list_motors
from spinal.common.errors import Refused
from spinal.drivers.can_fd import ANSWERS_IN_CLASSIC, ANSWERS_IN_FD
from spinal.drivers.links.can import fd_diagnosis
from spinal.drivers.links.can.probes import ProbedDrive, protocol_of
from spinal.drivers.links.link import LinkConfig
from spinal.robot.device_entries import JointEntry
from spinal.robot.robot_file import Robot

COMMANDED = (
    "carries commands already, from another program or a device of another family, so nothing was sent; "
    "stop that program, or correct `drive`"
)


class DriveAddress(NamedTuple):
    """Where a drive answers."""

    bus: str
    family: str
    id: int


def scan(bench: Bench) -> StepFindings:
    """List the drives on each bus, and propose their reply IDs and identities for the robot file."""
    if bench.robot.link_driver.is_factory_built:
        return list_motors(bench)
    robot, findings = bench.robot, StepFindings(details={"buses": {}})
    used = list(robot.joints_by_bus())
    with open_raw_buses(bench, used) as buses:
        results = scan_buses(buses, robot, used)
    for bus in (name for name in robot.buses if name not in used):
        try:
            with open_raw_buses(bench, [bus]) as buses:
                results |= scan_buses(buses, robot, [bus])
        except Refused as refusal:
            findings.notes.append(f"No joint is on {bus}, and it was left out: {refusal}")
    found = {
        DriveAddress(bus, each.family.name, each.id): each for bus in results for each in results[bus].drives
    }
    addresses = match_joints(robot, found)
    for bus, result in results.items():
        _list_drives(robot, bus, result, addresses, findings)
    for name, entry in robot.joints.items():
        if name in addresses:
            compare_drive(robot, name, addresses[name], found[addresses[name]], findings)
        elif entry.family.scan is None:
            findings.notes.append(
                f"{name}: NOT SCANNED, since the drive family '{entry.family.name}' describes no scan; "
                "check bus, id and reply_id yourself, or give the family a `scan` in the package that adds it"
            )
        elif not results[entry.bus].commanded:
            reason = _why_missing(entry, results[entry.bus], robot.link_config(entry.bus))
            findings.problems.append(f"{name}: {reason}")
    if findings.problems:  # an incomplete scan is no ground for changes
        return StepFindings(notes=findings.notes, problems=findings.problems, details=findings.details)
    for bus, names in robot.joints_by_bus().items():
        # Which limb the channel leads to is then left to `wiring`.
        if all(name in addresses and "bus" in robot.joints[name].guessed for name in names):
            findings.values["buses", bus, "channel"] = robot.buses[bus].channel
    return findings


def _why_missing(entry: JointEntry, result: BusScan, config: LinkConfig) -> str:
    family, where = entry.family, f"at ID {entry.id} on {entry.bus}"
    reasons = family.scan.also_answers if family.scan else {}
    for other in result.drives:
        if other.id == entry.id and (reason := reasons.get(protocol_of(other.family))):
            return f"the drive {where} {reason}, or correct drive if it is no {family.name} drive"
    if result.has_damaged_replies and (cause := fd_diagnosis.explain_damaged_replies(config)):
        return f"no {family.name} drive is understood {where}. {cause}"
    hint = None if result.drives else fd_diagnosis.hint_for_silence(config)
    firmware = f", and that its firmware is {family.firmware} or later" if family.firmware else ""
    return (
        f"no {family.name} drive answers {where}; "
        f"check its power, cable and bit rate{firmware}, or correct bus, id and drive"
    ) + (f". {hint}" if hint else "")


def match_joints(robot: Robot, found: dict[DriveAddress, ProbedDrive]) -> dict[str, DriveAddress]:
    """Find each joint's drive. Where addresses are guesses, spare drives fill the gaps if the counts fit."""
    stated = {name: DriveAddress(each.bus, each.family.name, each.id) for name, each in robot.joints.items()}
    matched = {name: address for name, address in stated.items() if address in found}
    usable = [address for address in sorted(found) if address.id in found[address].family.ids]
    same_bus_and_family, same_family = slice(0, 2), slice(1, 2)
    for guesses, shared in (({"id"}, same_bus_and_family), ({"id", "bus"}, same_family)):
        missing = [n for n in stated if n not in matched and guesses <= set(robot.joints[n].guessed)]
        spare = [address for address in usable if address not in matched.values()]
        for group, count in Counter(stated[name][shared] for name in missing).items():
            fitting = [address for address in spare if address[shared] == group]
            if len(fitting) == count:
                names = [name for name in missing if stated[name][shared] == group]
                matched |= zip(names, fitting, strict=True)
    return matched


def _list_drives(
    robot: Robot, bus: str, result: BusScan, addresses: dict[str, DriveAddress], findings: StepFindings
) -> None:
    joints = {address: name for name, address in addresses.items()}
    rows: list[dict[str, Any]] = []
    findings.notes.append(
        f"{bus} ({robot.buses[bus].channel}): {len(result.drives)} found; "
        f"asked for {', '.join(result.asked) or 'nothing'}"
    )
    if result.commanded:
        findings.problems.append(f"{bus}: {COMMANDED}")
    for each in sorted(result.drives, key=lambda each: each.id):
        family = each.family
        identity = int(each.drive.identity) or None
        if robot.buses[bus].data_bitrate and not family.has_fd:
            findings.problems.append(
                f"{bus}: {family.name} {each.id} has classic CAN only, and would jam CAN FD; "
                "move it to another bus, or remove data_bitrate"
            )
        joint = joints.get(DriveAddress(bus, family.name, each.id))
        models = models_of(each, family)
        reply_id = None if family.replies == "host" else int(each.drive.reply_id)
        about = {"family": family.name, "id": each.id, "reply_id": reply_id, "identity": identity}
        rows.append(about | {"models": models, "joint": joint})
        facts = []
        if reply_id is not None:
            facts.append(f"replies on {reply_id:#04x}")
        if identity:
            facts.append(f"identity {identity}")
        if models is not None:
            facts.append(f"ranges of {' or '.join(models) or 'its own'}")
        if each.id not in family.ids:
            facts.append(f"give it an ID from {family.ids[0]} to {family.ids[-1]}")
        line = f"  {family.name} {each.id:<3} {joint or 'NOT IN THE FILE'}  {', '.join(facts)}"
        findings.notes.append(line.rstrip())
    findings.details["buses"][bus] = {"asked": result.asked, "drives": rows}


def compare_drive(
    robot: Robot, name: str, address: DriveAddress, found: ProbedDrive, findings: StepFindings
) -> None:
    entry, drive = robot.joints[name], found.drive
    where = f"{address.bus}/{address.id}"
    if (address.bus, address.id) != (entry.bus, entry.id):
        findings.rough["joints", name, "id"] = address.id
        if address.bus != entry.bus:
            findings.rough["joints", name, "bus"] = address.bus
        findings.notes.append(f"{name}: takes the spare drive {where}, until `wiring` has told which it is")
    stated_reply_id = entry.model_copy(update={"id": address.id}).replies_on
    if entry.family.replies != "host" and drive.reply_id != stated_reply_id:
        findings.values["joints", name, "reply_id"] = int(drive.reply_id)
    if objection := found.objection():
        findings.problems.append(f"{name}: {objection}")
    if entry.family.fd.optional_rates and found.answers_in_fd != bool(robot.buses[address.bus].data_bitrate):
        kind = ANSWERS_IN_FD if found.answers_in_fd else ANSWERS_IN_CLASSIC
        findings.problems.append(f"{name}: {entry.family.objections[kind]}")
    if models_of(found, found.family) is not None and not has_ranges(found, entry.ranges):
        findings.notes.append(
            f"{name}: its drive carries {drive.scales.velocity.high:g} rad/s and "
            f"{drive.scales.torque.high:g} N·m, unlike the file's {entry.drive}; "
            "read its label, and correct drive or drive_ranges"
        )
    identity = int(drive.identity) or None
    if _has_known_identity(entry) and identity != entry.identity:
        owners = [
            other
            for other, each in robot.joints.items()
            if _has_known_identity(each) and each.identity == identity
        ]
        if owners:
            findings.problems.append(
                f"{name}: the drive at {where} is {owners[0]}'s; have adapters or cables been swapped?"
            )
        findings.notes.append(f"{name}: this is another drive than before, so its sign and zero are guesses")
        findings.rough.update({("joints", name, key): getattr(entry, key) for key in ("sign", "zero_rad")})
    if identity or entry.identity:
        findings.values["joints", name, "identity"] = identity


def _has_known_identity(entry: JointEntry) -> bool:
    return entry.identity is not None and "identity" not in entry.guessed
