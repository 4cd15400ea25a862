"""Works out which bus of the robot file is on which adapter, and which drive is each joint's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from spinal.calibration.setup.adapter import Adapter
from spinal.calibration.setup.survey import FoundDrive, Survey
from spinal.calibration.steps.scan_step import DriveAddress, match_joints
from spinal.robot.robot_file import Robot


@dataclass
class BusMatch:
    """The adapter of each bus that has one."""

    adapters: dict[str, Adapter] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)  # buses that another adapter would fit as well

    @property
    def known(self) -> dict[str, Adapter]:
        return {bus: adapter for bus, adapter in self.adapters.items() if bus not in self.guessed}

    def known_bus_on(self, adapter: Adapter) -> str | None:
        return next((bus for bus, each in self.known.items() if each == adapter), None)


def match_buses(robot: Robot, adapters: Sequence[Adapter], survey: Survey) -> BusMatch:
    """Go by a complete set of drives, then by what the file states, then by the most drives that fit."""
    members, match = robot.joints_by_bus(), BusMatch()
    fits = {
        (bus, each): _count_fitting(robot, members[bus], survey.on(each))
        for bus in members
        for each in adapters
    }
    stated = {
        (bus, adapter)
        for bus, adapter in fits
        if adapter.is_named_by(robot.buses[bus]) and "channel" not in robot.buses[bus].guessed
    }

    def rank(pair: tuple[str, Adapter]) -> tuple[bool, bool, int]:
        is_complete = fits[pair] == len(members[pair[0]])
        # A few drives that fit the stated bus as well are no reason to take its adapter away.
        is_better = all(fits[pair] > fits[other] for other in stated - {pair} if other[1] == pair[1])
        return is_complete and is_better, pair in stated, fits[pair]

    for pair in sorted(fits, key=rank, reverse=True):
        bus, adapter = pair
        if any(rank(pair)) and bus not in match.adapters and adapter not in match.adapters.values():
            free = [
                each
                for each in fits
                if each[0] not in match.adapters and each[1] not in match.adapters.values()
            ]
            rivals = [each for each in free if each != pair and (each[0] == bus or each[1] == adapter)]
            is_tied = any(rank(each) == rank(pair) for each in rivals)
            is_left_over = any(fits[other, adapter] == fits[pair] for other in match.guessed)
            if pair not in stated and (is_tied or is_left_over):
                match.guessed.add(bus)
            match.adapters[bus] = adapter
    _pair_the_rest(robot, adapters, survey, match)
    return match


def _count_fitting(robot: Robot, joints: list[str], drives: list[FoundDrive]) -> int:
    """Count the joints that have a drive here. One that the file knows as another joint's does not count."""
    owners = {entry.identity: name for name, entry in robot.joints.items() if entry.identity}
    return sum(
        any(each.fits(robot.joints[name]) and owners.get(each.identity or 0, name) == name for each in drives)
        for name in joints
    )


def _pair_the_rest(robot: Robot, adapters: Sequence[Adapter], survey: Survey, match: BusMatch) -> None:
    buses = [bus for bus in robot.joints_by_bus() if bus not in match.adapters]
    spare = [each for each in adapters if each not in match.adapters.values()]
    if len(spare) != len(buses):
        spare = [each for each in spare if survey.on(each)]
    for bus in buses:
        # A bus whose adapter is only unplugged keeps it, unless drives answer on another.
        usable = [each for each in spare if "channel" in robot.buses[bus].guessed or survey.on(each)]
        if usable:
            match.adapters[bus] = usable[0]
            spare.remove(usable[0])
            if len(adapters) > 1 or len(robot.joints_by_bus()) > 1:
                match.guessed.add(bus)


def drives_of_joints(robot: Robot, match: BusMatch, drives: Collection[FoundDrive]) -> dict[str, FoundDrive]:
    """Return the drive of each joint that has one. A new drive belongs to no joint yet."""
    found = {
        DriveAddress(bus, each.probed.family.name, each.probed.id): each
        for bus, adapter in match.adapters.items()
        for each in drives
        if each.adapter == adapter and not is_new(robot, each)
    }
    matched = match_joints(robot, {address: each.probed for address, each in found.items()})
    return {joint: found[address] for joint, address in matched.items()}


def is_new(robot: Robot, drive: FoundDrive) -> bool:
    return drive.has_factory_address and not any(map(drive.fits, robot.joints.values()))
