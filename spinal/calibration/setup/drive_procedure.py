"""Leads the person from motors in a box to a drive for every joint: look, repair, ask for the next motor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from spinal.calibration.session.findings import StepFindings
from spinal.calibration.setup.adapter import Adapter, AdapterBuses, Rate, rate_of
from spinal.calibration.setup.bus_matching import BusMatch, drives_of_joints, is_new, match_buses
from spinal.calibration.setup.device_writes import DeviceWriter
from spinal.calibration.setup.drive_settings import DriveSettings
from spinal.calibration.setup.drive_writes import DriveWriter
from spinal.calibration.setup.file_changes import FileChanges
from spinal.calibration.setup.robstride_settings import RobstrideSettings
from spinal.calibration.setup.support_check import SupportCheck
from spinal.calibration.setup.survey import SETTINGS, Address, FoundDrive, Survey, Surveyor
from spinal.drivers.links.can.probes import protocol_of
from spinal.robot.robot_file import Robot

SWEEP_PERIOD_S = 15.0  # of waiting, between two searches at all rates
MOST_ROUNDS_A_JOINT = 20
HOW = (
    "Connect new motors one at a time, each when its joint is named, and label it. Those that are done may "
    "stay. Switch the power off while you plug. Ctrl+C stops, and `spinal setup` goes on from there."
)


@dataclass(frozen=True)
class Prompts:
    """What the person at the robot can be asked."""

    tell: Callable[[str], None]
    wait_s: float  # for each motor to be plugged in or unplugged
    choose: Callable[[str, Sequence[str]], str | None] | None = None  # None if nobody is at a terminal
    confirm: Callable[[str], bool] | None = None  # likewise


class DriveProcedure:
    """After `run`, its fields say what was found in the end."""

    def __init__(
        self,
        file: FileChanges,
        buses: AdapterBuses,
        adapters: Sequence[Adapter],
        writer: DeviceWriter,
        prompts: Prompts,
    ) -> None:
        self._file, self._buses, self._adapters, self._prompts = file, buses, adapters, prompts
        self.support = SupportCheck(prompts.confirm)
        self._surveyor, self._accept = Surveyor(buses, adapters, self.support.may_disable), writer.accept
        self.writes = DriveWriter(file, buses, writer, prompts.tell)
        self.survey, self.match = Survey(), BusMatch()
        self.drives: dict[str, FoundDrive] = {}  # by joint
        self.problems: list[str] = []
        self._done = set(self.writes.numbered)  # joints whose drives need no ID, even while unplugged
        self._checked: set[tuple[Address, int, int | None]] = set()
        self._left_alone: set[Address] = set()
        self._seen: set[Address] = set()  # before the last request
        self._contested: set[Address] = set()  # several drives had it, so one that has it may be any joint's
        self._named: str | None = None  # the joint whose motor was asked for
        self._last_request = ""

    @property
    def robot(self) -> Robot:
        return self._file.robot

    @property
    def missing(self) -> list[str]:
        return [
            name for name, entry in self.robot.joints.items() if name not in self.drives and entry.family.scan
        ]

    def run(self) -> None:
        for name, entry in self.robot.joints.items():
            if entry.family.scan and entry.family.scan.goes_limp:
                self.support.require(f"the drive of {name}")
        self._take(
            self._surveyor.survey(self.robot, match_buses(self.robot, self._adapters, self.survey).known)
        )
        if self.missing and not self._new_drives():
            self._take(self._surveyor.survey(self.robot, self.match.known, self._incomplete_adapters()))
        self._look(self.survey)
        for _ in range(MOST_ROUNDS_A_JOINT * len(self.robot.joints)):
            if self.survey.commanded:
                return
            if self._write_something():
                self._look()
            elif not ((request := self._next_request()) and self._await_change(request)):
                return

    def _look(self, last: Survey | None = None) -> None:
        self._take(self._surveyor.settled(self.robot, self.match.known, last))

    def _take(self, survey: Survey) -> None:
        # All are checked before any is disabled: a joint without load may still keep the robot upright.
        for drive in survey.drives:
            if isinstance(settings := drive.settings(self._buses), RobstrideSettings):
                self.support.require(drive, settings.is_idle)
        self.survey, self.match = survey, match_buses(self.robot, self._adapters, survey)
        self.drives = drives_of_joints(self.robot, self.match, survey.drives)

    def _incomplete_adapters(self) -> list[Adapter]:
        short = {self.robot.joints[name].bus for name in self.missing}
        return [each for each in self._adapters if self.match.known_bus_on(each) in {*short, None}]

    def _new_drives(self) -> list[FoundDrive]:
        return [each for each in self.survey.drives if is_new(self.robot, each)]

    def _write_something(self) -> bool:
        """Make the next change that is needed and allowed, and return whether there was one."""
        if any(each.is_shared for each in self.survey.drives):
            return False
        return (
            self._assign() or self._adopt_fd() or self._repair() or self._set_rates() or self._move_joints()
        )

    def _usable_settings(self, drive: FoundDrive, joint: str | None) -> DriveSettings | None:
        if drive.address in self._left_alone or not (settings := drive.settings(self._buses)):
            return None
        if objection := settings.objection(self.robot.joints[joint] if joint else None):
            self._leave_alone(drive, f"{joint or drive}: {objection}")
            return None
        return settings

    def _leave_alone(self, drive: FoundDrive, problem: str) -> None:
        self._left_alone.add(drive.address)
        self.problems.append(problem)

    def _declined(self, drive: FoundDrive, name: object) -> bool:
        self._leave_alone(
            drive, f"{name}: its settings were left as they are; accept the writes, or add --yes"
        )
        return False

    def _assign(self) -> bool:
        candidates = [
            each for each in self.survey.drives if is_new(self.robot, each) or self._was_asked_for(each)
        ]
        if len(candidates) != 1 or (drive := candidates[0]).address in self._left_alone:
            return False
        if not drive.settings(self._buses):
            return False
        joint, is_sure = self._joint_of(drive)
        if joint is None or not (settings := self._usable_settings(drive, joint)):
            return False
        self._contested.discard(drive.address)
        self._named = None
        if drive.fits(self.robot.joints[joint]) and not drive.has_factory_address:
            return False  # it is the one that the joint had
        self._prompts.tell(f"Found {drive}.")
        if not self.writes.assign(joint, drive, settings, self.survey, self.match, is_sure):
            return self._declined(drive, joint)
        self._done.add(joint)
        self._seen.discard(drive.address)
        return True

    def _was_asked_for(self, drive: FoundDrive) -> bool:
        """Whether a drive that has some ID already is the only one to appear since a joint was named."""
        if self._named is None or drive.probed.family is not self.robot.joints[self._named].family:
            return False
        if drive.address in self._contested:
            kind = SETTINGS.get(drive.probed.family.name)
            is_others = self._owner_by_identity(drive) not in (None, self._named)
            return not is_others and (
                drive.has_factory_address or not kind or drive.probed.id != kind.factory_id
            )
        appeared = [each for each in self.survey.drives if each.address not in self._seen]
        appeared = [
            each for each in appeared if not any(each.fits(self.robot.joints[name]) for name in self._done)
        ]
        is_only = len(appeared) == 1 and appeared[0] is drive
        return is_only and (drive.has_factory_address or not any(map(drive.fits, self.robot.joints.values())))

    def _owner_by_identity(self, drive: FoundDrive) -> str | None:
        joints = self.robot.joints.items()
        return next(
            (name for name, each in joints if each.identity and each.identity == drive.identity), None
        )

    def _joint_of(self, drive: FoundDrive) -> tuple[str | None, bool]:
        """Return the joint that a new drive is for, and whether that is more than a guess."""
        joints = self.robot.joints
        if (owner := self._owner_by_identity(drive)) in self.missing:
            return owner, True
        is_same_family = self._named and joints[self._named].family is drive.probed.family
        if self._named and is_same_family and self.drives.get(self._named, drive) is drive:
            return self._named, True
        open_joints = [name for name in self.missing if joints[name].family is drive.probed.family]
        if len(open_joints) <= 1:
            return next(iter(open_joints), None), True
        if self._prompts.choose:
            if (joint := self._prompts.choose(f"Which joint is {drive} for?", open_joints)) is None:
                self._leave_alone(
                    drive, f"{drive}: is for no known joint; unplug it, and run `spinal setup` again"
                )
            return joint, True
        bus = self.match.known_bus_on(drive.adapter)
        fitting = [name for name in self._to_ask() if name in open_joints and bus in (None, joints[name].bus)]
        return next(iter(fitting), None), False

    def _repair(self) -> bool:
        for joint, drive in self.drives.items():
            if (key := (drive.address, drive.reply_id, drive.identity)) in self._checked:
                continue
            self._checked.add(key)
            if not (settings := self._usable_settings(drive, joint)):
                continue
            if writes := self.writes.repairs(joint, drive, settings, self.survey):
                if self.writes.repair(joint, settings, writes):
                    return True
                self._declined(drive, joint)
        return False

    def own_rate(self, drive: FoundDrive) -> Rate:
        """Return the rate that a drive is set to. One that has classic CAN answers on a CAN FD link too."""
        if not drive.probed.answers_in_fd:
            return Rate(drive.rate.bitrate)
        settings = None if drive.rate.data_bitrate else drive.settings(self._buses)
        return (settings and settings.read_rate()) or drive.rate

    def _adopt_fd(self) -> bool:
        """Keep CAN FD where all drives of a bus are set to it, as a kit's may be."""
        for bus, joints in self.robot.joints_by_bus().items():
            if rate_of(self.robot, bus).data_bitrate or not all(name in self.drives for name in joints):
                continue
            rate, *others = {self.own_rate(self.drives[name]) for name in joints}
            if rate.data_bitrate and not others and self.drives[joints[0]].address not in self._left_alone:
                self._prompts.tell(f"All drives of {bus} are set to {rate}.")
                findings = StepFindings({("buses", bus, key): value for key, value in rate._asdict().items()})
                if self._file.write(findings, lambda: self._accept(f"Write this to {self.robot.path}?")):
                    return True
                self._left_alone |= {self.drives[name].address for name in joints}
        return False

    def _set_rates(self) -> bool:
        # New drives have classic CAN and would jam CAN FD, so that waits until all have their IDs.
        is_numbering = bool(self._to_ask() and self.writes.numbered)
        groups: dict[tuple[Adapter, Rate, Rate], dict[str | None, FoundDrive]] = {}
        drives: list[tuple[str | None, FoundDrive]] = [*self.drives.items()]
        drives += [(None, each) for each in self._new_drives() if self.missing and not self._to_ask()]
        for joint, drive in drives:
            if bus := self.robot.joints[joint].bus if joint else self.match.known_bus_on(drive.adapter):
                old, new = self.own_rate(drive), rate_of(self.robot, bus)
                new = Rate(new.bitrate) if is_numbering and not old.data_bitrate else new
                kind = SETTINGS.get(drive.probed.family.name)
                if old != new and kind and new in kind.rates and new in drive.adapter.rates:
                    groups.setdefault((drive.adapter, old, new), {})[joint] = drive
        for (adapter, old, new), group in groups.items():
            usable = {joint: self._usable_settings(drive, joint) for joint, drive in group.items()}
            entries = {joint: self.robot.joints[joint] if joint else None for joint in group}
            settings = {
                joint: each for joint, each in usable.items() if each and each.can_save(entries[joint])
            }
            if len(settings) == len(group):
                if self.writes.set_rate(settings, old, new, self._waiting):
                    self._surveyor.expect_at(adapter, new)
                    return True
                self._left_alone |= {drive.address for drive in group.values()}
        return False

    def _move_joints(self) -> bool:
        """Follow the cables where they split the joints among the buses in another way than was guessed."""
        moves = {name: bus for name in self.missing if (bus := self.other_bus_of(name))}
        joints = self.robot.joints
        if (
            not moves
            or len(moves) < len(self.missing)
            or any("bus" not in joints[name].guessed for name in moves)
        ):
            return False
        after = [(moves.get(name, entry.bus), entry.id) for name, entry in joints.items()]
        sizes = sorted([bus for bus, _ in after].count(each) for each in self.robot.joints_by_bus())
        if len(set(after)) < len(after) or sizes != sorted(map(len, self.robot.joints_by_bus().values())):
            return False
        findings = StepFindings({("joints", name, "bus"): bus for name, bus in moves.items()})
        return self._file.write(findings, lambda: self._accept(f"Write this to {self.robot.path}?"))

    def other_bus_of(self, joint: str) -> str | None:
        """Return the bus on which a missing joint's drive answers, if that is no other joint's drive."""
        spare = [
            each for each in self.survey.drives if all(each is not other for other in self.drives.values())
        ]
        fitting = [each for each in spare if each.fits(self.robot.joints[joint])]
        return self.match.known_bus_on(fitting[0].adapter) if len(fitting) == 1 else None

    def _to_ask(self) -> list[str]:
        """Return the joints whose motors may be new. One that keeps an ID which others have goes last."""
        contested = {address[1:] for address in self._contested}

        def goes_last(name: str) -> bool:
            entry = self.robot.joints[name]
            factory_id = SETTINGS[entry.family.name].factory_id
            is_kept = self.writes.id_for(name, factory_id) == factory_id
            return is_kept or (protocol_of(entry.family), entry.id) in contested

        joints = [name for name in self.missing if self.robot.joints[name].family.name in SETTINGS]
        joints = [
            name for name in joints if (contested or name not in self._done) and not self.other_bus_of(name)
        ]
        return sorted(joints, key=lambda name: (goes_last(name), name in self._done))

    def _next_request(self) -> str | None:
        """Return what the person should do next, or None if nothing that they could plug would help."""
        before, self._named = self._named, None
        self._done |= {name for name, drive in self.drives.items() if not drive.is_shared}
        if self._left_alone or self.foreign_drives():
            return None
        shared = [each for each in self.survey.drives if each.is_shared]
        if shared and not (self.missing and all(each.settings(self._buses) for each in shared)):
            return None
        self._contested |= {each.address for each in shared}
        crowd = [each for each in self.survey.drives if each.address in self._contested]
        if crowd and (shared or before is None):
            places = " and ".join(f"ID {each.probed.id} on {each.adapter.channel}" for each in crowd)
            return f"Unplug all motors that have {places}. Several share it, so none can be set up."
        if not self.missing or (self._new_drives() and not self._to_ask() and self._prompts.choose):
            return None
        if len(self._new_drives()) > 1:
            return "Unplug the new motors: more than one is connected."
        if not (joints := self._to_ask()):
            missing = self._by_bus(self.missing)
            return f"Connect all motors now, each to the adapter of its bus. Missing: {missing}."
        self._named = joints[0]
        self._seen |= {each.address for each in self.survey.drives}
        entry = self.robot.joints[self._named]
        adapter = self.match.known.get(entry.bus)
        choices = [adapter] if adapter else self.free_adapters()
        where = choices[0].channel if len(choices) == 1 else "any free adapter"
        about = f"{entry.drive}; {entry.bus}, on {where}"
        return f"Plug in the motor of {self._named} ({about}). {len(joints)} to go."

    def free_adapters(self) -> list[Adapter]:
        return [each for each in self._adapters if not self.match.known_bus_on(each)]

    def foreign_drives(self) -> list[FoundDrive]:
        """Return the drives that have another protocol than any joint, and may be meant for a missing one."""
        protocols = {protocol_of(entry.family) for entry in self.robot.joints.values()}
        return [
            each for each in self.survey.drives if self.missing and each.address.protocol not in protocols
        ]

    def _by_bus(self, joints: list[str]) -> str:
        members = {
            bus: [name for name in names if name in joints]
            for bus, names in self.robot.joints_by_bus().items()
        }
        return "; ".join(f"{', '.join(names)} on {bus}" for bus, names in members.items() if names)

    def _await_change(self, request: str) -> bool:
        if self._prompts.wait_s <= 0 or not self._adapters:
            return False
        if not self._last_request:
            self._prompts.tell(HOW)
        if request != self._last_request:
            self._prompts.tell(request)
        self._last_request, swept_s = request, self._buses.now_s()
        for _ in self._waiting():
            is_due = self._buses.now_s() - swept_s > SWEEP_PERIOD_S
            survey = self._surveyor.survey(
                self.robot, self.match.known, self._incomplete_adapters() if is_due else ()
            )
            swept_s = self._buses.now_s() if is_due else swept_s
            if not survey.is_like(self.survey):
                self._look(survey)
                return True
            self._buses.wait()
        return False

    def _waiting(self) -> Iterator[None]:
        deadline_s = self._buses.now_s() + self._prompts.wait_s
        while self._buses.now_s() < deadline_s:
            yield
