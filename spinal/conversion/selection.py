"""Reads a span of a recorded run at a rate, block by block."""

import math
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.common.ros1 import Rows
from spinal.common.schema import validated
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.reports.analysis.digest import RecordingMetadata
from spinal.reports.analysis.motion import has_replied
from spinal.reports.analysis.recording_blocks import RecordedBlock, find_parts, read_blocks
from spinal.runtime.loop.states import Phase
from spinal.runtime.recording.reader import Recording, find_start, without_ticks


class SelectedBlock(NamedTuple):
    """The ticks of one block that lie in the span."""

    source: RecordedBlock
    every_tick: Rows
    kept: Rows  # which of them the rate keeps; perhaps none
    replied: Rows  # for each of them and each joint, whether its drive had replied yet
    events: list[dict[str, Any]]  # those up to the last kept tick that no earlier block had

    @property
    def ticks(self) -> Rows:
        return np.asarray(self.every_tick[self.kept])


def is_commanded(ticks: Rows) -> Rows:
    """Return in which ticks the drives were sent targets. Those of the other ticks mean nothing."""
    return np.asarray((ticks["phase"] >= Phase.RISING) & (ticks["phase"] <= Phase.DAMPING))


class RecordedRun:
    """All parts of a run. As in a report, its time counts from the policy's start."""

    def __init__(self, path: Path) -> None:
        """Read as far as it takes to find the policy's start, and every policy of the run."""
        self.paths = find_parts(path)
        parts = [Recording(each) for each in self.paths]
        self.head = parts[0]
        blocks = read_blocks(parts)
        if (block := next(blocks, None)) is None:
            raise without_ticks(self.head)
        ticks = chain([block.ticks], (later.ticks for later in blocks))
        self.first_ns, self.origin_ns = find_start(self.head, ticks)
        if self.head.about.get("room", {}).get("slots") != 1:
            for _ in blocks:  # all blocks share `specs` and `policies`, which grow as later ones are read
                pass
        self.about = validated(RecordingMetadata, self.head.about, f"{self.head.path}: is damaged")
        self.robot = self.head.robot
        self.specs: dict[int, PolicySpec | None] = block.specs
        self.policy_names = {number: str(about["policy_name"]) for number, about in block.policies.items()}
        self.is_simulated = block.truth is not None
        self.notes: list[str] = []

    def time_s(self, time_ns: Any) -> Any:
        return (time_ns - self.origin_ns) / SECOND

    def cause_name(self, number: int) -> str | None:
        return dict(enumerate(self.about.causes)).get(number, "unknown") if number else None

    def select(self, from_s: float, to_s: float, rate_hz: float) -> Iterator[SelectedBlock]:
        """Yield the span. A rate keeps the first tick of each of its periods, and averages nothing."""
        parts = [Recording(each) for each in self.paths]
        events: list[dict[str, Any]] = []
        last: SelectedBlock | None = None
        had_replied, last_period = np.zeros(len(self.robot.joints), bool), -math.inf
        for block in read_blocks(parts):
            for part in parts:
                events += [each for each in part.events if from_s <= self.time_s(each["time_ns"]) <= to_s]
                part.events.clear()
            time_s = self.time_s(block.ticks["time_ns"])
            inside = (from_s <= time_s) & (time_s <= to_s)
            replied = np.logical_or.accumulate(has_replied(block.ticks)) | had_replied
            had_replied = replied[-1]
            if inside.any():
                ticks, kept = block.ticks[inside], np.ones(inside.sum(), bool)
                if rate_hz < self.robot.servo_hz:
                    # Half a tick is added, so that a tick which came a little early stays in its period.
                    periods = np.floor((time_s[inside] + 0.5 / self.robot.servo_hz) * rate_hz)
                    kept, last_period = np.diff(periods, prepend=last_period) > 0, periods[-1]
                until_ns = ticks["time_ns"][kept].max(initial=-1)
                due = [each for each in events if each["time_ns"] <= until_ns]
                events = [each for each in events if each["time_ns"] > until_ns]
                last = SelectedBlock(block, ticks, kept, replied[inside], due)
                yield last
            if time_s[-1] >= to_s:
                break
        if last is None:
            length = f"to {time_s[-1]:.3f} s" if time_s[-1] < to_s else "on"
            raise Refused(
                f"{self.head.path}: has no tick between --from and --to; "
                f"counted from the policy's start, it lasts from {self.time_s(self.first_ns):.3f} s {length}"
            )
        if events:  # they came after the last kept tick, so the very last tick is kept too
            yield SelectedBlock(
                last.source, last.every_tick[-1:], np.ones(1, bool), had_replied[None], events
            )
        self.notes += [f"{part.path}: {part.damage}" for part in parts if part.damage]
