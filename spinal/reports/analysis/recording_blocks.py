"""Reads a run's recording, however many files it fills, as a stream of blocks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spinal.common.errors import Refused
from spinal.common.ros1 import Rows, as_rows
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.reports.analysis.reference import reference_rows
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording.format import STEPS, TICKS, TRUTH
from spinal.runtime.recording.mcap_records import read_about
from spinal.runtime.recording.reader import Recording, RecordingChunk, read_chunks
from spinal.runtime.recording.versions import UNKNOWN, todays_numbers

BLOCK_TICKS = 8192  # enough that numpy's cost per call does not count
_SHARED = ("time_ns", "asked_ns", "tip_position")
_REFERENCES = "references"


class RecordedBlock(NamedTuple):
    """Some thousands of consecutive ticks, with the policy steps and the simulator's truth of that time."""

    ticks: Rows
    steps: Rows  # the fields that all policies have
    policy_steps: dict[int, Rows]  # whole, by the policy's number; the run's first policy always comes first
    truth: Rows | None
    policies: dict[int, dict[str, Any]]
    specs: dict[int, PolicySpec | None]  # None if this machine cannot open the policy
    references: Rows | None  # of the steps that tracked a motion

    @property
    def actions(self) -> Rows:
        """The steps of the run's first policy."""
        return next(iter(self.policy_steps.values()))


def find_parts(path: Path) -> list[Path]:
    """List in order all parts of the run that are in this one's folder. A renamed part is still found."""
    own = _metadata_of(path)
    if not own.get("automatic"):
        return [path]
    heads = {other: _metadata_of(other) for other in sorted(path.parent.glob("*.mcap"))} | {path: own}
    by_name = {str(head["automatic"]): other for other, head in heads.items() if head.get("automatic")}
    by_previous = {str(head["previous"]): other for other, head in heads.items() if head.get("previous")}
    parts = [path]
    while (earlier := by_name.pop(str(heads[parts[0]].get("previous")), None)) and earlier not in parts:
        parts.insert(0, earlier)
    while (later := by_previous.pop(str(heads[parts[-1]].get("automatic")), None)) and later not in parts:
        parts.append(later)
    return parts


def _metadata_of(path: Path) -> dict[str, Any]:
    """Return a recording's metadata, or nothing if it cannot be read."""
    with contextlib.suppress(Exception):  # any file may lie here; reading it in full names what is wrong
        if path.is_file():
            with path.open("rb") as file:
                return read_about(file)
    return {}


def _spec_of(recording: Recording, number: int) -> PolicySpec | None:
    try:
        return recording.policies[number].file.spec
    except Refused:
        return None


def read_blocks(recordings: list[Recording]) -> Iterator[RecordedBlock]:
    """Yield the parts' content in blocks. A later part that cannot be read is marked as damaged."""
    waiting: dict[str | int, list[Rows]] = {}  # by topic, or by the number of the steps' policy
    policies: dict[int, dict[str, Any]] = {}
    specs: dict[int, PolicySpec | None] = {}
    first: RecordingChunk | None = None

    def joined() -> RecordedBlock:
        rows = {topic: _without_infinities(np.concatenate(waiting.pop(topic))) for topic in list(waiting)}
        steps = {number: each for number, each in rows.items() if isinstance(number, int)}
        return RecordedBlock(
            rows[TICKS], rows[STEPS], steps, rows.get(TRUTH), policies, specs, rows.get(_REFERENCES)
        )

    for recording in recordings:
        try:
            for chunk in read_chunks(recording):
                first, steps = first or chunk, chunk.rows[STEPS]
                policies[chunk.policy] = recording.policies[chunk.policy].about
                if chunk.policy not in specs:
                    specs[chunk.policy] = _spec_of(recording, chunk.policy)
                waiting.setdefault(first.policy, [first.rows[STEPS][:0]])
                waiting.setdefault(chunk.policy, []).append(steps)
                shared = as_rows({name: steps[name] for name in _SHARED})
                ticks = _with_todays_phases(chunk, recording)
                for topic, rows in (chunk.rows | {TICKS: ticks, STEPS: shared}).items():
                    waiting.setdefault(topic, []).append(rows)
                tracked = reference_rows(steps, specs[chunk.policy], recording.about["joints"])
                if tracked is not None:
                    waiting.setdefault(_REFERENCES, []).append(tracked)
                if sum(map(len, waiting[TICKS])) >= BLOCK_TICKS:
                    yield joined()
        except Refused:
            if recording is recordings[0]:
                raise
            recording.damage = "this part cannot be read"
        # Each part repeats the policy.
        recording.attachments, recording.policies = recordings[0].attachments, recordings[0].policies
    if waiting:
        yield joined()


def _with_todays_phases(chunk: RecordingChunk, recording: Recording) -> Rows:
    """Return the ticks with this release's phase numbers. An unknown phase counts as the one before it."""
    ticks, names = chunk.rows[TICKS].copy(), recording.about.get("phases")
    if not isinstance(names, list):
        raise Refused(f"{recording.path}: is damaged: it does not name its phases")
    numbers = todays_numbers(names, Phase)
    known_before = np.maximum.accumulate(np.where(numbers == UNKNOWN, 0, np.arange(len(numbers))))
    ticks["phase"] = numbers[known_before][ticks["phase"]]
    return ticks


def _without_infinities(rows: Rows) -> Rows:
    """Replace infinities by NaN, which is the one mark of a value that cannot be shown."""
    for name in rows.dtype.names or ():
        if rows[name].dtype.kind == "f":
            rows[name][np.isinf(rows[name])] = np.nan
    return rows
