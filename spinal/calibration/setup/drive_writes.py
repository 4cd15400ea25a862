"""Brings one drive's settings in line with its joint, and remembers from the log which joints are done."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spinal.calibration.session.findings import StepFindings
from spinal.calibration.setup.adapter import AdapterBuses, Rate
from spinal.calibration.setup.bus_matching import BusMatch
from spinal.calibration.setup.device_writes import DeviceWriter, SettingWrite, Value
from spinal.calibration.setup.drive_settings import DriveSettings
from spinal.calibration.setup.file_changes import FileChanges
from spinal.calibration.setup.survey import FoundDrive, Survey
from spinal.common.files import read_bytes
from spinal.robot.device_entries import JointEntry

MAX_LOG_BYTES = 16 << 20
MOTOR_OF, AND = "The motor of ", " and that of "
NEW_DRIVE = "The new drive"
CYCLE = "Switch the motors off and on, so that the new bit rate takes effect."


def logged_joints(log: Path) -> tuple[set[str], set[str]]:
    """Return the joints whose drives have saved an ID, and those whose last write may not have been saved."""
    numbered, states = set(), {}
    lines = read_bytes(log, MAX_LOG_BYTES).splitlines() if log.exists() else []
    for line in lines:
        with suppress(
            ValueError, KeyError, TypeError, AttributeError, RecursionError
        ):  # cut short, or edited
            record = json.loads(line)
            for joint in record["device"].removeprefix(MOTOR_OF).split(AND):
                states[joint] = record["state"]
                if record["setting"] == "ID" and record["state"] in ("written", "saved"):
                    numbered.add(joint)
    unsaved = {joint for joint, state in states.items() if state != "saved"}
    return numbered - unsaved, unsaved  # an ID that was not saved is lost at power-off


class DriveWriter:
    """Plans the writes to drives, and keeps the robot file true to them."""

    def __init__(
        self, file: FileChanges, buses: AdapterBuses, writer: DeviceWriter, echo: Callable[[str], None]
    ) -> None:
        self._file, self._buses, self._writer, self._echo = file, buses, writer, echo
        self.numbered, self._unsaved = logged_joints(writer.log)
        self.notes: list[str] = []

    def id_for(self, joint: str, factory_id: int, taken: Sequence[int] = ()) -> int:
        """Return the joint's ID. A guess that is the factory ID is replaced, as new motors share it."""
        robot = self._file.robot
        entry = robot.joints[joint]
        if entry.id != factory_id or "id" not in entry.guessed:
            return entry.id
        for joints in (
            robot.joints.values(),
            [each for each in robot.joints.values() if each.bus == entry.bus],
        ):
            used = {*taken, *(each.id for each in joints)}
            for free in (number for number in entry.family.ids if number not in used):
                return free
        return entry.id

    def assign(
        self,
        joint: str,
        drive: FoundDrive,
        settings: DriveSettings,
        survey: Survey,
        match: BusMatch,
        is_sure: bool,
    ) -> bool:
        """Make a drive that is new to the robot this joint's. Return False if the person declines."""
        entry = self._file.robot.joints[joint]
        new_id = self.id_for(
            joint, settings.factory_id, [each.probed.id for each in survey.on(drive.adapter)]
        )
        findings = StepFindings(
            rough={("joints", joint, key): getattr(entry, key) for key in ("sign", "zero_rad")}
        )
        told = findings.values if is_sure else findings.rough
        told["joints", joint, "id"] = new_id
        if drive.identity or entry.identity:
            findings.values["joints", joint, "identity"] = drive.identity
        if entry.bus not in match.known and not match.known_bus_on(drive.adapter):
            self._file.add_adapters(findings, {entry.bus: drive.adapter}, set() if is_sure else {entry.bus})
            told["joints", joint, "bus"] = entry.bus
        elif match.known.get(entry.bus) == drive.adapter:
            told["joints", joint, "bus"] = entry.bus
        reply_id = entry.model_copy(update={"id": new_id}).replies_on
        writes = [each for each in settings.writes(new_id, reply_id) if each.old != each.new]
        if not writes:
            return self._file.write(
                findings, lambda: self._writer.accept(f"Is {drive} the motor of {joint}?")
            )
        first, changes = writes[0], self._file.show(findings)

        def write_file_first() -> None:
            self._file.store(changes)  # a crash must not leave the old motor's zero in force
            first.write()

        if not self._apply(joint, entry, settings, [replace(first, write=write_file_first), *writes[1:]]):
            return False
        self.numbered.add(joint)
        return True

    def repairs(
        self, joint: str, drive: FoundDrive, settings: DriveSettings, survey: Survey
    ) -> list[SettingWrite]:
        """Return the writes that a drive with the right ID still needs, apart from its rate."""
        entry, others = self._file.robot.joints[joint], survey.on(drive.adapter)
        # A drive compares only the low eight bits of a CAN ID with its own.
        clashes = any(
            each.probed.id == drive.reply_id & 0xFF or (each is not drive and each.reply_id == drive.reply_id)
            for each in others
            if each.probed.family.replies == "own"
        )
        is_unset = drive.reply_id == 0 or drive.reply_id not in entry.family.reply_ids
        wanted = entry.model_copy(update={"id": drive.probed.id}).replies_on
        writes = settings.writes(drive.probed.id, wanted if clashes or is_unset else drive.reply_id)
        writes = [each for each in writes if each.old != each.new]
        if not writes and joint in self._unsaved and settings.can_save(entry):
            return [
                SettingWrite("last settings", "not saved", "as they are", lambda: None, lambda: "as they are")
            ]
        return writes

    def repair(self, joint: str, settings: DriveSettings, writes: list[SettingWrite]) -> bool:
        return self._apply(joint, self._file.robot.joints[joint], settings, writes)

    def set_rate(
        self,
        drives: Mapping[str | None, DriveSettings],
        old: Rate,
        new: Rate,
        wait: Callable[[], Iterator[None]],
    ) -> bool:
        """Change the rate of one bus's drives together, since drives at different rates jam each other."""
        group = list(drives.values())
        needs_power_up = any(each.changes_rate_at_power_up for each in group)

        def write() -> None:
            for each in group:
                each.require_alone()
            for each in group:
                each.send_rate(new)
            for each in group:
                each.rate = new

        def read() -> Value:
            if needs_power_up:
                self._echo(CYCLE)
                for _ in wait():
                    if all(each.read_rate() for each in group):
                        break
            rates = {each.read_rate() for each in group}
            return None if None in rates else " or ".join(sorted(map(str, rates)))

        def save() -> None:
            for each in group:
                if not each.changes_rate_at_power_up:  # those have stored it already
                    each.save()

        joints = [joint for joint in drives if joint]
        device = MOTOR_OF + AND.join(joints) if joints else NEW_DRIVE
        return self._writer.apply(device, [SettingWrite("bit rate", str(old), str(new), write, read)], save)

    def _apply(
        self, joint: str, entry: JointEntry, settings: DriveSettings, writes: list[SettingWrite]
    ) -> bool:
        can_save = settings.can_save(entry)
        is_done = self._writer.apply(MOTOR_OF + joint, writes, settings.save if can_save else None)
        if is_done and not can_save:
            self.notes.append(
                f"{joint}: its firmware has no save command; switch it off and on, then run "
                "`spinal setup` again to check that it has kept its ID"
            )
        if is_done:
            self._unsaved.discard(joint)
        return is_done
