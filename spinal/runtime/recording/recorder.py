"""Records a run. Live, that is the job of `spinal-record`, so no disk can hold up control or an e-stop."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from spinal.common.errors import Refused
from spinal.common.files import backup_name, refuse_input_as_output, yaml_text
from spinal.common.libc import SECOND, now_ns
from spinal.common.processes import Child
from spinal.common.records import Bytes, Record, get_text, put_text, record
from spinal.common.ros1 import Columns, Rows, as_rows
from spinal.runtime.loop.faults import Cause
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.robot_view import RobotView
from spinal.runtime.operator.run_summary import summarise
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.recording import columns, pruning, versions
from spinal.runtime.recording import format as layout
from spinal.runtime.recording.event_log import EventLog
from spinal.runtime.recording.model_text import whole_model
from spinal.runtime.recording.policy_files import PolicyFiles
from spinal.runtime.recording.ring_reader import RingReader
from spinal.runtime.recording.snapshot import ReplaySnapshot, SnapshotTaker
from spinal.runtime.recording.writer import RecordingFile

FLUSH_S = 0.25
SYNC_S = 0.5  # so that a power cut loses little
SYNCS_PER_PRUNE = 4
PARTS_IN_CAP = 4
SNAPSHOT_S = 2.0  # after lost ticks, a replay goes on from the next snapshot
SNAPSHOT_BYTES_PER_S = 25_000  # before compression; larger snapshots come less often
LONGEST_WAIT_S = 30.0  # of a full part, for a snapshot to begin the next with
FINISH_S = 5.0
LOST = "recording: the recorder ended early, so the end of this run is missing"


@dataclass(frozen=True)
class RecordingExtras:
    """What something beside the runtime, such as a simulator, adds to a recording."""

    about: Mapping[str, Any] = field(default_factory=dict)
    truth: Callable[[], Rows | None] = lambda: None
    result: Callable[[], Mapping[str, Any]] = dict
    inputs: Sequence[Path] = ()


class RecorderState(Record):
    """What the recorder's process and the supervisor share."""

    path: Annotated[Bytes, np.uint8, 4096]
    problem: Annotated[Bytes, np.uint8, 4096]
    dropped_ticks: int
    faulted: bool  # in the newest part
    leave: bool
    finished: bool


class Recorder:
    """Copies the servo's ticks to a recording, in this process or in one of its own."""

    def __init__(
        self,
        deployment: Deployment,
        path: Path | None,
        extras: RecordingExtras,
        epoch_ns: int = 0,
    ) -> None:
        """Without a `path` the recording is automatic: it comes in parts, and may be pruned."""
        self._servo, self._view = deployment.servo, RobotView(deployment.robot, deployment.servo)
        self._extras, self._automatic = extras, path is None
        policy = deployment.active.file
        self.policy_files = PolicyFiles(deployment.servo)
        self.policy_files.add(0, policy.path.stem, policy.path, policy.content, policy.spec)
        self._reader, self._event_log = RingReader(deployment.servo), EventLog(self._view, self.policy_files)
        self._progress = record(RecorderState)
        self._unwritten = 0  # ticks
        self._snapshots = SnapshotTaker(deployment.servo, self.policy_files.by_number)
        self._snapshot_due_s = SNAPSHOT_S
        self._snapshot: ReplaySnapshot | None = None  # until the tick that it comes before is written
        self._full_s: float | None = None  # the run's age when the present part became full
        robot = deployment.robot
        self._folder, self._cap_bytes = pruning.folder_of(robot), round(robot.recording.max_gb * 1e9)
        self._about = _about(deployment, epoch_ns) | dict(extras.about)
        self._about["run"] = os.urandom(8).hex() if self._automatic else None  # the same in all its parts
        robot_text = yaml_text(robot.model_dump(mode="json", exclude_none=True))
        self._attachments = {layout.ROBOT: robot_text.encode()}
        with contextlib.suppress(Refused):  # hardware runs without a model
            self._attachments[layout.MODEL] = whole_model(robot.model_path)
        self._file: RecordingFile | None = None
        self._child: Child | None = None
        self._added: dict[str, Any] = {}
        if path is None:
            with self._ending_on_disk_error():
                self._folder.mkdir(parents=True, exist_ok=True)
                self._open(None)
            return
        model = [robot.model_path] if robot.model else []
        refuse_input_as_output(path, [robot.path, policy.path, *model, *extras.inputs])
        try:
            if path.is_file():
                path.rename(backup_name(path))
            self._open(path)
        except OSError as error:
            raise Refused(f"{path}: cannot be written ({error.strerror}); give another path") from None

    @property
    def path(self) -> str | None:
        """The path of the newest part."""
        return get_text(self._progress.path) or None

    @property
    def problem(self) -> str | None:
        lost = self._child and self._child.has_ended() and not self._progress.finished
        return get_text(self._progress.problem) or (LOST if lost else None)

    @property
    def has_fault(self) -> bool:
        """Whether the newest part holds a fault or an e-stop."""
        return bool(self._progress.faulted)

    @property
    def dropped_ticks(self) -> int:
        return int(self._progress.dropped_ticks)

    def _open(self, path: Path | None, previous: str | None = None, policy: int = 0) -> None:
        path = path or self._folder / pruning.new_name(self._view.robot)
        about = self._about | {"automatic": path.name if self._automatic else None, "previous": previous}
        first = self.policy_files.by_number[policy]
        self._file = RecordingFile(
            path, about | first.about, self._attachments | {layout.POLICY: first.content}
        )
        self._head_bytes, self._full_s = self._file.size, None
        put_text(self._progress.path, str(path.absolute()))

    @contextlib.contextmanager
    def _ending_on_disk_error(self) -> Iterator[None]:
        """End the recording if the disk fails, and let the robot go on."""
        try:
            yield
        except OSError as error:
            where = self._file.path if self._file else self._folder
            put_text(self._progress.problem, f"recording: {where} cannot be written ({error.strerror})")
            self.close()

    def flush(self, settled: bool = False) -> None:
        """Write all ticks so far. Unless the servo has settled, its newest may be half written, and waits."""
        with self.policy_files.catching_up():
            self._snapshot_if_due()
            for batch in self._reader.batches(settled, self._snapshot.tick if self._snapshot else 0):
                self._progress.faulted |= bool(batch.ticks["cause"].any())
                with self._ending_on_disk_error():
                    self._write(batch)
                if self._file is None:
                    self._unwritten += len(batch.ticks)
        self._progress.dropped_ticks = self._reader.dropped + self._unwritten

    @property
    def _age_s(self) -> float:
        status = self._servo.status
        return float(status.now_ns - status.counters.first_tick_ns) / SECOND

    def _is_part_done(self, has_snapshot: bool) -> bool:
        if self._full_s is None:
            return False
        return has_snapshot or self._age_s - self._full_s > LONGEST_WAIT_S

    def _snapshot_if_due(self) -> None:
        if self._snapshot or not self._file:
            return
        if self._age_s >= self._snapshot_due_s or self._full_s is not None:
            self._snapshot = self._snapshots.take()
        if self._snapshot:
            size = sum(map(len, self._snapshot.columns.values()))
            self._snapshot_due_s = self._age_s + max(SNAPSHOT_S, size / SNAPSHOT_BYTES_PER_S)

    def _snapshot_before(self, tick: int, policy: int) -> Columns | None:
        snapshot = self._snapshot
        if snapshot is None or snapshot.tick > tick:
            return None
        self._snapshot = None
        if (snapshot.tick, snapshot.policy) == (tick, policy):
            return snapshot.columns
        self._snapshot_due_s = 0.0  # its tick was lost, or began with a switch
        return None

    def _write(self, batch: layout.TickBatch) -> None:
        file, policy = self._file, int(batch.ticks["policy"][0])
        self.policy_files.receive()
        if policy not in self.policy_files.by_number:  # the recorder had stalled while many files were loaded
            raise OSError(0, "a policy file did not reach the recorder")
        state = self._snapshot_before(int(batch.ticks["tick"][0]), policy)
        if file and self._is_part_done(has_snapshot=state is not None):
            self._finish_file(file, continued=True)
            self._open(None, file.path.name, policy)
        if self._file:
            about, content, signal_layout = self.policy_files.by_number[policy]
            self._file.add_policy(about, content)
            batch = batch._replace(steps=columns.with_signal_columns(batch.steps, signal_layout))
            poses = self._extras.truth()
            truth = None if poses is None else as_rows(columns.filled(columns.TRUTH, poses))
            self._file.add(batch, truth, self._event_log.events(batch), state)
            is_full = self._file.size - self._head_bytes > self._cap_bytes / PARTS_IN_CAP
            if self._automatic and is_full and self._full_s is None:
                self._full_s = self._age_s

    def flush_if_due(self) -> None:
        """Write the ticks before the rings fill. On virtual time, call this at least every few ticks."""
        self._snapshot_if_due()
        if self._reader.waiting >= len(self._servo.tick_samples) // 4:
            self.flush(settled=True)

    def add_result(self, **facts: Any) -> None:
        """On virtual time, add facts to the result that were not known when the file was opened."""
        self._added |= facts

    def finish(self) -> None:
        """Write the last ticks, the result and the index, and close the file."""
        self.flush(settled=True)
        if self._file:
            with self._ending_on_disk_error():
                self._finish_file(self._file, continued=False)

    def _finish_file(self, file: RecordingFile, continued: bool) -> None:
        result = asdict(summarise(self._view, self._servo)) | dict(self._extras.result()) | self._added
        # A run that ends with a drive that may be enabled was cut off.
        at_rest = continued or self._view.phase <= Phase.IDLE
        faulted = self.has_fault or bool(result.get("fell")) or not at_rest
        file.finish(
            result | {"faulted": faulted, "continued": continued, "dropped_ticks": self.dropped_ticks}
        )
        if continued:
            self._progress.faulted = self._view.stop_cause is not None
        os.fsync(file.descriptor)
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    @contextlib.contextmanager
    def in_own_process(self) -> Iterator[None]:
        """Record in the process `spinal-record` during the block."""
        supervisor, kept = os.getpid(), [self._file.descriptor] if self._file else []
        with self.policy_files.across_fork() as more:
            self._child = child = Child("spinal-record", lambda: self._serve(supervisor), kept + more)
            self.close()
            try:
                yield
            finally:
                self._progress.leave = True
                child.end(grace_s=FINISH_S)

    def _serve(self, supervisor: int) -> None:
        pruner = pruning.Pruner(self._folder, self._cap_bytes)
        threading.Thread(target=self._prune_and_sync, args=(pruner,), daemon=True).start()
        counters, ticks = self._servo.status.counters, -1
        # An orphan stays for as long as the servo does, to record how it stops the robot.
        while not self._progress.leave and (os.getppid() == supervisor or ticks != counters.ticks):
            ticks, due_ns = int(counters.ticks), now_ns() + FLUSH_S * 1e9
            self.flush()
            while now_ns() < due_ns and not self._progress.leave:
                time.sleep(FLUSH_S / 8)
                self._snapshot_if_due()
        self.finish()
        self._progress.finished = True
        if self._automatic:
            pruner.prune(keep=self.path)

    def _prune_and_sync(self, pruner: pruning.Pruner) -> None:
        while True:
            if self._automatic:
                pruner.prune(keep=self.path)
            for _ in range(SYNCS_PER_PRUNE):
                time.sleep(SYNC_S)
                if file := self._file:
                    with contextlib.suppress(OSError):  # it may just have been closed
                        os.fdatasync(file.descriptor)


def _about(deployment: Deployment, epoch_ns: int) -> dict[str, Any]:
    robot, io = deployment.robot, deployment.servo.io
    return {
        "format": layout.FORMAT,
        "epoch_ns": epoch_ns,
        "robot_path": str(robot.path.absolute()),
        "joints": list(robot.joints),
        "room": {  # the capacity, which the largest policy fits
            "slots": len(deployment.servo.profiles),
            "signals": len(io.signals),
            "observed": len(io.observation),
            "actions": len(io.action),
            "command": len(io.command),
            "streams": len(deployment.servo.stream.tracks) > 0,
        },
        "phases": versions.names_of(Phase),
        "causes": versions.names_of(Cause),
        "versions": versions.versions(),
        "tick_digest": versions.tick_digest(),
    }
