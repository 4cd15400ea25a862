"""Finds the drives behind every adapter, at whichever rate they have. It enables and writes nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spinal.calibration.setup.adapter import Adapter, AdapterBuses, Rate, rate_of
from spinal.calibration.setup.damiao_settings import DamiaoSettings
from spinal.calibration.setup.drive_settings import DriveSettings, Query
from spinal.calibration.setup.robstride_settings import RobstrideSettings
from spinal.calibration.steps.bus_scan import REPLY_S, BusScan, listen, scan_buses, send_and_receive
from spinal.drivers.family import Family
from spinal.drivers.links.can.probes import ProbedDrive, is_harmless, protocol_of
from spinal.robot.device_entries import BusEntry, JointEntry
from spinal.robot.robot_file import Robot

# By the family's name: a plug-in with the same protocol may store its settings in another way.
SETTINGS: Mapping[str, type[DriveSettings]] = {"damiao": DamiaoSettings, "robstride": RobstrideSettings}
COUNT_REQUESTS = 2
MOST_REPEATS = 4  # of a survey whose result keeps changing


class Address(NamedTuple):
    """Where a drive answers."""

    channel: str
    protocol: str
    id: int


@dataclass
class FoundDrive:
    """A drive that answered."""

    adapter: Adapter
    rate: Rate  # of the adapter when it answered
    probed: ProbedDrive
    is_shared: bool = False  # several drives answer at its address

    @property
    def address(self) -> Address:
        return Address(self.adapter.channel, protocol_of(self.probed.family), self.probed.id)

    @property
    def reply_id(self) -> int:
        return int(self.probed.drive.reply_id)

    @property
    def identity(self) -> int | None:
        return int(self.probed.drive.identity) or None

    @property
    def has_factory_address(self) -> bool:
        kind = SETTINGS.get(self.probed.family.name)
        return kind is not None and kind.has_factory_address(self.probed)

    def fits(self, entry: JointEntry) -> bool:
        """Whether it has this joint's protocol and ID, and is not merely new."""
        if (protocol_of(entry.family), entry.id) != self.address[1:]:
            return False
        return (
            not self.has_factory_address
            or entry.family.replies == "host"
            or entry.replies_on == self.reply_id
        )

    def settings(self, buses: AdapterBuses) -> DriveSettings | None:
        kind = SETTINGS.get(self.probed.family.name)
        return kind(buses, self.adapter, self.rate, self.probed) if kind else None

    def __str__(self) -> str:
        return f"the {self.probed.family.name} drive at ID {self.probed.id} on {self.adapter.channel}"


@dataclass
class Survey:
    """All drives that answered."""

    drives: list[FoundDrive] = field(default_factory=list)
    commanded: set[str] = field(default_factory=set)  # channels that carry another program's commands

    def on(self, adapter: Adapter) -> list[FoundDrive]:
        return [each for each in self.drives if each.adapter == adapter]

    def is_like(self, other: "Survey") -> bool:
        return (self._facts(), self.commanded) == (other._facts(), other.commanded)

    def _facts(self) -> set[object]:
        return {
            (each.address, each.rate, each.is_shared or (each.reply_id, each.identity))
            for each in self.drives
        }


class Surveyor:
    """Runs the scan of calibration on adapters whose buses may not be known yet."""

    def __init__(
        self, buses: AdapterBuses, adapters: Sequence[Adapter], may_disable: Callable[[], bool]
    ) -> None:
        self._buses, self._adapters, self._may_disable = buses, adapters, may_disable
        self._heard_at: dict[Adapter, list[Rate]] = {each: [] for each in adapters}

    def expect_at(self, adapter: Adapter, rate: Rate) -> None:
        self._heard_at[adapter].append(rate)

    def settled(self, robot: Robot, known: Mapping[str, Adapter], last: Survey | None = None) -> Survey:
        """Survey until two results agree. A motor plugged in during one can look like another kind."""
        last = last or self.survey(robot, known)
        for _ in range(MOST_REPEATS):
            before, last = last, self.survey(robot, known)
            if last.is_like(before):
                break
        return last

    def survey(self, robot: Robot, known: Mapping[str, Adapter], sweep: Iterable[Adapter] = ()) -> Survey:
        """Scan each adapter at its usual rates, and those of `sweep` at all. `known` is by bus."""
        result, sweep = Survey(), set(sweep)
        buses = {each: [bus for bus in known if known[bus] == each] for each in self._adapters}
        unknown = [bus for bus in robot.joints_by_bus() if bus not in known] or list(robot.joints_by_bus())
        waiting = {}
        for adapter in self._adapters:
            usual = [rate_of(robot, bus) for bus in buses[adapter] or unknown]
            usual = [rate if rate in adapter.rates else Rate(rate.bitrate) for rate in usual]
            rates = [*usual, *self._heard_at[adapter], *(adapter.rates if adapter in sweep else ())]
            waiting[adapter] = [rate for rate in dict.fromkeys(rates) if rate in adapter.rates]
        while turn := {adapter: rates.pop(0) for adapter, rates in waiting.items() if rates}:
            tuned = {adapter: rate for adapter, rate in turn.items() if self._buses.tune(adapter, rate)}
            self._scan(robot, tuned, {adapter: buses[adapter] or unknown for adapter in tuned}, result)
            waiting = {each: rates for each, rates in waiting.items() if each.channel not in result.commanded}
        for adapter in self._adapters:
            self._heard_at[adapter] = list(dict.fromkeys(each.rate for each in result.on(adapter)))
        return result

    def _scan(
        self, robot: Robot, rates: Mapping[Adapter, Rate], buses: Mapping[Adapter, list[str]], result: Survey
    ) -> None:
        """Try each kind of bus that an adapter may lead to, until something answers."""
        waiting = {each: _kinds_of_bus(robot, buses[each], rates[each]) for each in rates}
        found: list[FoundDrive] = []
        while turn := {adapter: kinds.pop(0) for adapter, kinds in waiting.items() if kinds}:
            for adapter, scan in self._scan_as(robot, turn, rates, buses).items():
                seen = {each.address for each in result.on(adapter)}
                drives = [FoundDrive(adapter, rates[adapter], each) for each in scan.drives]
                found += [each for each in drives if each.address not in seen]
                if scan.commanded:
                    result.commanded.add(adapter.channel)
                if scan.commanded or scan.drives:
                    waiting[adapter] = []
        self._count(found)
        result.drives += found

    def _scan_as(
        self,
        robot: Robot,
        expected: Mapping[Adapter, list[JointEntry]],
        rates: Mapping[Adapter, Rate],
        buses: Mapping[Adapter, list[str]],
    ) -> dict[Adapter, BusScan]:
        # With no data_bitrate stated, only the families that need CAN FD are sent such frames.
        entries = {
            each.channel: BusEntry(channel=each.channel, bitrate=rates[each].bitrate) for each in expected
        }
        joints = {
            f"{adapter.channel} {number}": entry.model_copy(update={"bus": adapter.channel})
            for adapter in expected
            for number, entry in enumerate(expected[adapter])
        }
        view = robot.model_copy(update={"buses": entries, "joints": joints})
        wary = [each for each in expected if _must_be_heard_first(robot, expected[each], buses[each])]
        heard = listen(self._buses, view, [each.channel for each in wary]) if wary else {}
        channels = [channel for channel in entries if channel not in heard or heard[channel].heard]
        scans = scan_buses(self._buses, view, channels, self._may_disable)
        return {each: scans[each.channel] for each in expected if each.channel in scans}

    def _count(self, drives: Sequence[FoundDrive]) -> None:
        """Mark the addresses from which more replies come than were asked for."""
        queries = [(drive, query) for drive in drives for query in self._queries(drive)]
        requests: dict[str, list[object]] = {drive.adapter.channel: [] for drive in drives}
        for drive, query in queries * COUNT_REQUESTS:
            requests[drive.adapter.channel].append(query.frame)
        heard = send_and_receive(self._buses, requests, REPLY_S) if drives else {}  # type: ignore[arg-type]
        for drive, query in queries:
            drive.is_shared |= sum(map(query.is_reply, heard[drive.adapter.channel])) > COUNT_REQUESTS

    def _queries(self, drive: FoundDrive) -> list[Query]:
        if settings := drive.settings(self._buses):
            return settings.counting_queries(drive.probed.id)
        copy = ProbedDrive(drive.probed.family, drive.probed.drive.copy())
        return [Query(copy.probe()[-1], copy.take_reply)]


def _families(robot: Robot, buses: Iterable[str]) -> list[Family]:
    return [entry.family for entry in robot.joints.values() if entry.bus in buses]


def _kinds_of_bus(robot: Robot, buses: list[str], rate: Rate) -> list[list[JointEntry]]:
    """Return the joints of buses with the same families together, in the order in which probing is safe."""
    kinds: dict[frozenset[str], list[JointEntry]] = {}
    for bus in buses:
        families = _families(robot, [bus])
        is_fd = bool(rate.data_bitrate)
        if all(each.has_fd if is_fd else not each.needs_fd for each in families):
            entries = [entry for entry in robot.joints.values() if entry.bus == bus]
            kinds.setdefault(frozenset(each.name for each in families), []).extend(entries)
    return sorted(
        kinds.values(),
        key=lambda kind: max(each.family.scan.order if each.family.scan else 0 for each in kind),
    )


def _must_be_heard_first(robot: Robot, expected: list[JointEntry], buses: list[str]) -> bool:
    """Whether these drives have a heartbeat, and their probes could harm another kind that may be here."""
    return any(
        each.family.scan
        and each.family.scan.is_heartbeat
        and not is_harmless(each.family, _families(robot, buses))
        for each in expected
    )
