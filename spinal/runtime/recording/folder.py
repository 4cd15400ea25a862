"""The folder of automatic recordings, and its cap."""

import contextlib
import fcntl
import json
import os
import re
import time
from pathlib import Path

from mcap.reader import make_reader
from mcap.stream_reader import StreamReader

from spinal.runtime.recording.format import ABOUT, RESULT
from spinal.runtime.robot_file import Robot

MAX_HEAD_BYTES = 1 << 24


def folder_of(robot: Robot) -> Path:
    if robot.recording.folder:
        return robot.path.parent / Path(robot.recording.folder).expanduser()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "spinal/recordings"


def new_name(robot: Robot) -> str:
    label = re.sub(r"[^A-Za-z0-9_-]+", "_", robot.name)[:40]
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{label}-{os.urandom(3).hex()}.mcap"


class Pruner:
    """Deletes only files that say they were made unasked under their present name. Renaming one keeps it."""

    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self._folder, self._cap_bytes = folder, cap_bytes
        self._runs: dict[Path, str | None] = {}  # None for a file that is not automatic
        self._faulted: dict[Path, bool] = {}

    def prune(self, keep: str | None) -> None:
        """Oldest first, but runs with a fault last. A replay needs all of a run's parts."""
        found, paths = {}, list(self._folder.glob("*.mcap"))
        for path in paths:
            with contextlib.suppress(OSError):  # another run prunes too
                if path not in self._runs:
                    self._runs[path] = _automatic_run(path)
                if self._runs[path]:
                    found[path] = path.stat()
        for known in (self._runs, self._faulted):  # a service prunes for months
            for path in known.keys() - set(paths):
                del known[path]
        if (excess := sum(each.st_size for each in found.values()) - self._cap_bytes) <= 0:
            return
        closed = [path for path in found if str(path.absolute()) != keep and _is_closed(path)]
        self._faulted |= {path: _has_fault(path) for path in closed if path not in self._faulted}
        if keep and Path(keep) in found and _is_closed(Path(keep)):
            self._faulted[Path(keep)] = _has_fault(Path(keep))
        faulted = {self._runs[path] for path in found if self._faulted.get(path)}
        for path in sorted(closed, key=lambda path: (self._runs[path] in faulted, found[path].st_mtime_ns)):
            if excess > 0:
                path.unlink(missing_ok=True)
                excess -= found[path].st_size


def _automatic_run(path: Path) -> str | None:
    with path.open("rb") as file, contextlib.suppress(Exception):  # any file may lie here
        records = StreamReader(file, emit_chunks=True, record_size_limit=MAX_HEAD_BYTES).records
        _, metadata = next(records), vars(next(records))
        about = json.loads(metadata["metadata"]["json"])
        if metadata["name"] == ABOUT and about["automatic"] == path.name:
            return str(about["run"])
    return None


def _is_closed(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _has_fault(path: Path) -> bool:
    """A recording that was cut short counts as one of a fault."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        reader = make_reader(file)
        if reader.get_summary():
            result = next(each for each in reader.iter_metadata() if each.name == RESULT)
            return bool(json.loads(result.metadata["json"])["faulted"])
    return True
