"""The one way to change a device's settings: show them, ask, log the old values, write, and read back."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from spinal.common.errors import Refused

Value = int | float | str | None


@dataclass(frozen=True)
class SettingWrite:
    """A new value for one setting of a device. The values are as a person reads them."""

    setting: str
    old: Value  # None if the device cannot tell
    new: Value
    write: Callable[[], object]
    read: Callable[[], Value]  # asks the device again; None if it does not answer


@dataclass(frozen=True)
class WriteRecord:
    """One line of the log."""

    device: str
    setting: str
    old: Value
    new: Value
    state: str  # declined, started, written, failed or saved
    read_back: Value = None


class WriteFailed(Exception):
    """A device does not hold the value that was written. The message says what it holds."""


def log_path(robot_file: Path) -> Path:
    return robot_file.with_name(f"{robot_file.stem}.setup.jsonl")


class DeviceWriter:
    """Carries out every write to a device. `accept` puts a question to the person, and `echo` prints."""

    def __init__(self, log: Path, accept: Callable[[str], bool], echo: Callable[[str], None]) -> None:
        self.log, self.accept, self._echo = log, accept, echo
        self.records: list[WriteRecord] = []  # the last state of each write of this run

    def apply(
        self, device: str, writes: Sequence[SettingWrite], save: Callable[[], object] | None = None
    ) -> bool:
        """Make one device's writes in order after one question, then `save` them to its flash.

        Writes that change nothing are left out. Return False if the person declines. Raise `WriteFailed` at
        the first value that does not read back; nothing is saved then. `save` may raise it too.
        """
        if not (writes := [each for each in writes if each.old != each.new]):
            return True
        planned = [WriteRecord(device, each.setting, each.old, each.new, "declined") for each in writes]
        if not self._is_accepted(device, planned, save is not None):
            return False
        for each, record in zip(writes, planned, strict=True):
            self.records.append(self._logged(replace(record, state="started")))
            each.write()
            found = each.read()
            state = "written" if found == each.new else "failed"
            self.records[-1] = self._logged(replace(record, state=state, read_back=found))
            if state == "failed":
                result = "it no longer answers" if found is None else f"it reads back as {found}"
                raise WriteFailed(f"{device}: {each.setting} was set to {each.new}, but {result}")
        if save:
            save()
            done = self.records[-len(writes) :]
            self.records[-len(writes) :] = [self._logged(replace(each, state="saved")) for each in done]
        self._echo("  Written, read back and saved." if save else "  Written and read back.")
        return True

    def apply_together(
        self,
        device: str,
        old: Mapping[str, int | str],
        new: Mapping[str, int | str],
        write: Callable[[], Mapping[str, int | str]],
    ) -> Mapping[str, int | str] | None:
        """Change settings that act only together. `write` stores them all, and returns what it reads back.

        Return the settings that the device then has, for the caller to judge, or None if the person declines.
        """
        changed = [name for name in new if new[name] != old.get(name)]
        if not (
            planned := [WriteRecord(device, name, old.get(name), new[name], "declined") for name in changed]
        ):
            return old
        if not self._is_accepted(device, planned, True):
            return None
        self.records += [self._logged(replace(each, state="started")) for each in planned]
        found = write()
        self.records[-len(planned) :] = [
            self._logged(replace(each, state="saved" if value == each.new else "failed", read_back=value))
            for each in planned
            for value in [found.get(each.setting)]
        ]
        return found

    def _is_accepted(self, device: str, planned: list[WriteRecord], is_saved: bool) -> bool:
        lines = [f"  {each.setting}: {_shown(each.old)} -> {each.new}" for each in planned]
        self._echo("\n".join([f"{device}:", *lines]))
        if self.accept("Write this to the device" + (", and save it there?" if is_saved else "?")):
            return True
        self.records += planned
        return False

    def _logged(self, record: WriteRecord) -> WriteRecord:
        line = json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), **asdict(record)})
        try:
            with self.log.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise Refused(
                f"{self.log}: cannot be written ({error.strerror}), and no device is changed without a log; "
                "keep the robot file in a folder that you can write to"
            ) from None
        return record


def _shown(value: Value) -> str:
    return "(unknown)" if value is None else str(value)
