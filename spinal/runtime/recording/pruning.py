"""Names automatic recordings, and keeps their folder within its size limit."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from spinal.common.files import expand_home
from spinal.robot.robot_file import Robot
from spinal.runtime.recording.mcap_records import is_being_written, read_about, read_result


def folder_of(robot: Robot) -> Path:
    """Return the folder of this robot's automatic recordings."""
    if robot.recording.folder:
        return robot.path.parent / expand_home(robot.recording.folder, f"{robot.path}: recording.folder")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "spinal/recordings"


def new_name(robot: Robot) -> str:
    """Return a unique file name with the time and the robot's name."""
    label = re.sub(r"[^A-Za-z0-9_-]+", "_", robot.name)[:40]
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{os.urandom(3).hex()}.mcap"


class _RecordingPart(NamedTuple):
    """Where an automatic recording belongs in its run."""

    run: str
    previous: str | None  # the name of the part before it


class Pruner:
    """Deletes automatic recordings, which are those that hold their own file name. Renaming one keeps it."""

    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self._folder, self._cap_bytes = folder, cap_bytes
        self._parts: dict[Path, _RecordingPart] = {}  # of automatic recordings
        self._others: dict[Path, int] = {}  # when each was changed; searching a damaged one takes long
        self._faulted: dict[Path, bool] = {}

    def prune(self, keep: str | None) -> None:
        """Delete recordings until the folder is within its limit. `keep` is the newest part of this run."""
        found, paths = {}, list(self._folder.glob("*.mcap"))
        for path in paths:
            with contextlib.suppress(OSError):  # another run prunes too
                status = path.stat()
                if self._others.get(path) == status.st_mtime_ns:
                    continue
                if part := self._parts.get(path) or _automatic_part(path):
                    self._parts[path], found[path] = part, status
                else:
                    self._others[path] = status.st_mtime_ns
        for known in (self._parts, self._others, self._faulted):  # a service prunes for months
            for path in known.keys() - set(paths):
                del known[path]
        if (excess := sum(each.st_size for each in found.values()) - self._cap_bytes) <= 0:
            return
        closed = set(filter(_is_closed, found))
        # One that was cut short is kept as long as one with a fault.
        self._faulted |= {path: has_fault(path) is not False for path in closed - self._faulted.keys()}
        newest = {path for path in found if path not in closed or str(path.absolute()) == keep}
        for path in self._least_needed_first(sorted(found, key=lambda path: found[path].st_mtime_ns), newest):
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= found[path].st_size

    def _least_needed_first(self, oldest_first: list[Path], newest: set[Path]) -> list[Path]:
        """Return the order of deletion. It leaves out `newest`, the last part of each run that goes on."""
        parts, faults = self._parts, {path for path, faulted in self._faulted.items() if faulted}
        current_runs, faulted_runs = ({parts[path].run for path in paths} for paths in (newest, faults))
        before_now, before_fault = ({parts[path].previous for path in paths} for paths in (newest, faults))

        def need(path: Path) -> tuple[bool, ...]:
            run, leads_to_fault = parts[path].run, path in faults or path.name in before_fault
            return run in current_runs, path.name in before_now, leads_to_fault, run in faulted_runs

        return sorted((path for path in oldest_first if path not in newest), key=need)


def _automatic_part(path: Path) -> _RecordingPart | None:
    with contextlib.suppress(Exception):  # any file may lie here
        if path.is_file():
            with path.open("rb") as file:
                about = read_about(file)
            if about["automatic"] == path.name:
                return _RecordingPart(str(about["run"]), about["previous"] and str(about["previous"]))
    return None


def _is_closed(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return not is_being_written(file)
    return False


def has_fault(path: Path) -> bool | None:
    """Return whether the recording holds a fault, or None if it was cut short or is still being written."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        return bool(read_result(file)["faulted"])
    return None
