"""The procedure that finds the drives on each bus: listen, probe every ID, then read what answered."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from spinal.calibration.session.raw_buses import STEP_S, RawBuses
from spinal.common.records import fill, record
from spinal.drivers.drive import Drive, Heard
from spinal.drivers.family import Family, Model
from spinal.drivers.frames import Frame
from spinal.drivers.links.can.driver import DRIVER
from spinal.drivers.links.can.probes import ProbedDrive, is_harmless, protocol_of
from spinal.drivers.registry import DRIVES
from spinal.drivers.scan import Scan
from spinal.robot.device_entries import JointEntry
from spinal.robot.robot_file import Robot
from spinal.runtime.setup.servo_memory import fill_drive

LISTEN_S = 0.25  # two of the slowest heartbeats
REPLY_S = 0.04  # the slowest adapter's delay
BURST = 2  # frames for a bus in one step
TRIES = 3  # probes for a drive that should answer


@dataclass
class BusScan:
    """What is expected on one bus, and what was found there."""

    expected: list[JointEntry]
    drives: list[ProbedDrive] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)  # the names of families
    heard: list[Family] = field(default_factory=list)  # by a heartbeat or a reply
    commanded: bool = False  # by another program
    has_damaged_replies: bool = False

    def expects(self, family: Family) -> bool:
        return any(entry.family is family for entry in self.expected)

    @property
    def unexpected(self) -> list[Family]:
        """The families that were heard although the robot file has none of their protocol here."""
        protocols = {protocol_of(entry.family) for entry in self.expected}
        return [family for family in self.heard if protocol_of(family) not in protocols]


def drive_of(entry: JointEntry) -> ProbedDrive:
    drive = record(Drive)
    fill_drive(drive, entry)
    return DRIVER.probe(entry.family, drive)


def send_and_receive(
    buses: RawBuses, requests: Mapping[str, Iterable[Frame]], seconds: float
) -> dict[str, list[Frame]]:
    """Send on all buses at once, and return what each carried until `seconds` after the last request."""
    heard: dict[str, list[Frame]] = {bus: [] for bus in requests}
    waiting = {bus: iter(frames) for bus, frames in requests.items()}
    steps_left = round(seconds / STEP_S)
    while steps_left > 0:
        burst = [(bus, frame) for bus, rest in waiting.items() for frame in itertools.islice(rest, BURST)]
        for bus, frame in burst:
            buses.send(bus, frame)
        if not burst:
            steps_left -= 1
        for bus, frame in buses.wait():
            heard.get(bus, []).append(frame)
    return heard


def listen(buses: RawBuses, robot: Robot, names: list[str]) -> dict[str, BusScan]:
    """Listen for heartbeats and for another program's commands, and send nothing."""
    results = {}
    for bus, frames in send_and_receive(buses, dict.fromkeys(names, ()), LISTEN_S).items():
        result = BusScan([entry for entry in robot.joints.values() if entry.bus == bus])
        distinct = _distinct(frames)
        result.commanded = any(
            each.family.decode(each.drive, frame) == Heard.COMMANDER
            for each in map(drive_of, result.expected)
            for frame in distinct
        )
        for scan, families in _protocols(robot):
            if scan.is_heartbeat and any(map(scan.is_heartbeat, distinct)):
                result.heard.append(families[0])
        results[bus] = result
    return results


def scan_buses(
    buses: RawBuses, robot: Robot, names: list[str], may_disable: Callable[[], bool] = lambda: True
) -> dict[str, BusScan]:
    """Find the drives on each named bus, with frames that enable nothing and write no setting.

    `may_disable` is asked before any probe that makes a drive go limp.
    """
    results = listen(buses, robot, names)
    protocols = _protocols(robot)
    for scan, families in protocols:
        candidates = {}
        for bus, result in results.items():
            asked = [family for family in families if result.expects(family)] or families[:1]
            # Drives that have a choice of CAN FD obey classic probes too.
            is_fd = any(entry.family.needs_fd for entry in result.expected)
            is_allowed = all(_may_probe(family, scan, result, is_fd) for family in asked)
            if is_allowed and (not scan.goes_limp or may_disable()):
                result.asked += [family.name for family in asked]
                candidates[bus] = list(_candidates(asked, result))
        for bus, drives in _search(buses, candidates, results).items():
            results[bus].drives += drives
            results[bus].heard += [each.family for each in drives]
    found = [each for result in results.values() for each in result.drives]
    for step in sorted({step for each in found for step in each.read_steps[1:]}):
        _read_step(buses, results, step)
    for _, families in protocols:
        for result in results.values():
            _name_spare_drives(result, families)
    for bus, result in results.items():
        result.has_damaged_replies = buses.damaged[bus] >= TRIES
    return results


def models_of(found: ProbedDrive, family: Family) -> list[str] | None:
    """Return the family's models that have the ranges that the drive reports, or None if it cannot tell."""
    if not (family.scan and family.scan.tells_model):
        return None
    return [name for name, model in family.models.items() if has_ranges(found, model)]


def has_ranges(found: ProbedDrive, model: Model) -> bool:
    scales = found.drive.scales
    pairs = (scales.velocity.high, model.speed_rad_s), (scales.torque.high, model.torque_nm)
    return all(math.isclose(*pair, rel_tol=1e-3) for pair in pairs)


def _protocols(robot: Robot) -> list[tuple[Scan, list[Family]]]:
    """Group the families that have a scan by protocol, in the order of probing. The robot's own lead."""
    known = [*(entry.family for entry in robot.joints.values()), *map(DRIVES.find, DRIVES.built_in)]
    protocols: dict[str, tuple[Scan, list[Family]]] = {}
    for family in {each.name: each for each in known}.values():
        if family.scan:
            protocols.setdefault(family.scan.protocol, (family.scan, []))[1].append(family)
    return sorted(protocols.values(), key=lambda protocol: protocol[0].order)


def _may_probe(family: Family, scan: Scan, result: BusScan, is_fd: bool) -> bool:
    if result.commanded or family.needs_fd != is_fd:
        return False
    if result.expects(family):  # a mix that the robot file states was checked when it was loaded
        return is_harmless(family, result.unexpected)
    expected = [entry.family for entry in result.expected]
    if any(other.scan is None for other in expected):  # nothing says what its drives would mishear
        return False
    if scan.is_heartbeat and scan.protocol not in map(protocol_of, result.heard):
        return False
    if scan.goes_limp and len(result.drives) >= len(expected):
        return False
    return is_harmless(family, [*expected, *result.heard])


def _candidates(families: list[Family], result: BusScan) -> Iterator[ProbedDrive]:
    """Yield a drive for each ID of one protocol: the robot file's own, or one of the first family."""
    protocol = protocol_of(families[0])
    expected = {entry.id: entry for entry in result.expected if protocol_of(entry.family) == protocol}
    found_already = {
        each.id for each in result.drives if each.family.scan and protocol in each.family.scan.also_answers
    }
    examples: dict[int, ProbedDrive] = {}
    for family in families:
        entries = [entry for entry in expected.values() if entry.family is family]
        example = drive_of(entries[0] if entries else _any_entry(family))
        for number in (family.scan and family.scan.ids) or family.ids:
            examples.setdefault(number, example)
    for number in sorted({*examples, *expected} - found_already):
        if number in expected:
            yield drive_of(expected[number])
        else:
            family, drive = examples[number].family, examples[number].drive.copy()
            fill(drive, can_id=number, reply_id=family.default_reply_id(number))
            yield DRIVER.probe(family, drive)


def _any_entry(family: Family) -> JointEntry:
    drive = f"{family.name}/{next(iter(family.models))}"
    limits = {"continuous": True, "max_speed_rad_s": 1, "max_torque_nm": 1}
    return JointEntry.model_validate({"bus": "any", "drive": drive, "id": family.ids[0], **limits})


def _search(
    buses: RawBuses, candidates: Mapping[str, list[ProbedDrive]], results: Mapping[str, BusScan]
) -> dict[str, list[ProbedDrive]]:
    """Return the candidates that answer. Only those that the robot file expects are probed again."""
    found: dict[str, list[ProbedDrive]] = {bus: [] for bus in candidates}
    left = dict(candidates)
    for _ in range(TRIES):
        if not any(left.values()):
            break
        probes = {bus: [frame for each in drives for frame in each.probe()] for bus, drives in left.items()}
        for bus, frames in send_and_receive(buses, probes, REPLY_S).items():
            replies = _distinct(frames)
            found[bus] += [each for each in left[bus] if any(map(each.take_reply, replies))]
            expected = {(entry.family.name, entry.id) for entry in results[bus].expected}
            missing = expected - {(each.family.name, each.id) for each in found[bus]}
            left[bus] = [each for each in left[bus] if (each.family.name, each.id) in missing]
    return found


def _read_step(buses: RawBuses, results: Mapping[str, BusScan], step: int) -> None:
    left = {
        bus: [each for each in result.drives if step in each.read_steps[1:]]
        for bus, result in results.items()
    }
    for _ in range(TRIES):
        if not any(left.values()):
            break
        probes = {bus: [frame for each in left[bus] for frame in each.probe(step)] for bus in left}
        for bus, frames in send_and_receive(buses, probes, REPLY_S).items():
            left[bus] = [each for each in left[bus] if not any(each.take_reply(one, step) for one in frames)]


def _name_spare_drives(result: BusScan, families: list[Family]) -> None:
    """Give each drive that is not in the robot file to the family of its protocol that has its ranges."""
    protocol = protocol_of(families[0])
    expected = {entry.id for entry in result.expected if protocol_of(entry.family) == protocol}
    for each in result.drives:
        if protocol_of(each.family) == protocol and each.id not in expected:
            fitting = (family for family in (each.family, *families) if models_of(each, family))
            each.family = next(fitting, each.family)


def _distinct(frames: list[Frame]) -> list[Frame]:
    return list({(int(each.can_id), int(each.payload[0])): each for each in frames}.values())
