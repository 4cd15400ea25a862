"""Recomputes a recording, and finds the first place where it differs."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.policies.file import PolicyFile
from spinal.policies.io import PolicyIO
from spinal.policies.term_spec import MAX_OBSERVATION
from spinal.policies.user_terms import TermFunction
from spinal.runtime.assembly import room_for
from spinal.runtime.deployment import Deployment
from spinal.runtime.memory import NEVER
from spinal.runtime.profiles import SLOTS, Room
from spinal.runtime.recording import releases
from spinal.runtime.recording.difference import Difference, first_difference, lacking
from spinal.runtime.recording.format import Rows
from spinal.runtime.recording.playback import play
from spinal.runtime.recording.reader import Chunk, Recording, read_chunks, without_ticks
from spinal.runtime.recording.tape import TapeReader
from spinal.runtime.recording.understudy import Comparison, Understudy

MAX_PARTS = 10_000


@dataclass(frozen=True)
class Replay:
    identical: bool
    ticks: int  # that were recomputed
    policy_steps: int
    difference: Difference | None
    notes: list[str]
    other: Comparison | None = None
    whole: bool = True  # False if only a part of the run was compared; `notes` says which
    tick_changed: bool = False  # since the recording was made


class RecordedSignals:
    """Gives a policy again what it was given beside the robot's own sensors."""

    signals = frozenset({"linear_velocity", "foot_contacts", "tip_position"})
    step: Any = None

    def __call__(self, io: PolicyIO) -> None:
        for name in self.signals if self.step is not None else ():
            if name in self.step.dtype.names and getattr(io, name).shape == self.step[name].shape:
                getattr(io, name)[:] = self.step[name]


def replay(
    path: Path | str, other: PolicyFile | None = None, terms: Mapping[str, TermFunction] | None = None
) -> Replay:
    """`other` is run beside the recorded policy, on the same states."""
    parts = [Recording(part) for part in _parts_up_to(Path(path))]
    chunks = ((part, chunk) for part in parts for chunk in read_chunks(part))
    if (first := next(chunks, None)) is None:
        raise without_ticks(parts[-1])
    change = releases.tick_change(first[0].about)
    try:
        return _Replayer(first[0], other, terms).run(itertools.chain([first], chunks), parts)
    except Refused as refusal:
        raise Refused(f"{refusal}\n{path}: {change}" if change else str(refusal)) from None
    except (ValueError, KeyError, IndexError, TypeError) as error:
        if change:
            raise Refused(
                f"{path}: cannot be replayed, as {change}; `spinal report` still reads it"
            ) from None
        raise Refused(f"{path}: is damaged ({error}); record the run again") from None


class _Replayer:
    def __init__(
        self, head: Recording, other: PolicyFile | None, terms: Mapping[str, TermFunction] | None
    ) -> None:
        self._head, self._signals = head, RecordedSignals()
        self._deployment = deployment = Deployment(head.robot, head.policy, terms, self._signals, _room(head))
        self._servo, self._reader = deployment.servo, TapeReader(deployment.servo)
        self._understudy = Understudy(deployment, other, terms, self._signals) if other else None
        self._steps: Iterator[Rows] = iter(())
        self._ticks, self._lacking = 0, set[str]()

    def run(self, chunks: Iterator[tuple[Recording, Chunk]], parts: list[Recording]) -> Replay:
        difference = None
        for part, chunk in chunks:
            if missing := chunk.batch.ticks["tick"][0] - self._servo.status.counters.ticks:
                difference = Difference(
                    _time_s(self._deployment), "ticks", f"{missing} are missing", "cannot go on"
                )
                break
            found = self._play(part, chunk)
            if (difference := difference or found) and not self._understudy:
                break
        return self._verdict(difference, parts)

    def _play(self, part: Recording, chunk: Chunk) -> Difference | None:
        policy, understudy = part.policies[chunk.policy], self._understudy
        batch = chunk.batch._replace(ticks=releases.renumbered(chunk.batch.ticks, part.about))
        if not any(pilot.number == chunk.policy for pilot in self._deployment.pilots.values()):
            self._deployment.add(policy.file, chunk.policy)
        if understudy:
            understudy.expect(policy.file)
        self._steps = iter(batch.steps)
        play(self._servo, batch.wire, self._answer, understudy.attend if understudy else lambda _: NEVER)
        if understudy:
            understudy.note(batch.steps)
        if (replayed := self._reader.read(settled=True)) is None:
            raise ValueError("a chunk is longer than the servo's memory")
        self._ticks += len(batch.ticks)
        self._lacking |= lacking(batch, replayed)
        names = self._head.joints, policy.about["policy_joints"]
        return first_difference(names, batch, replayed, self._servo.status.counters.first_tick_ns)

    def _answer(self) -> bool:
        self._signals.step = next(self._steps, self._signals.step)
        return self._deployment.answer(self._servo.link.run)

    def _verdict(self, difference: Difference | None, parts: list[Recording]) -> Replay:
        result, about = parts[-1].result, self._head.about
        notes = [f"{part.path.name}: {part.damage}" for part in parts if part.damage]
        if not difference and result is None:
            notes.append("the recording was cut short; all that it holds was compared")
        if result and result.get("continued"):
            notes.append("the run goes on in a later part, which was not compared")
        whole, change = not notes, releases.tick_change(about)
        if self._lacking:
            notes.append(
                f"the recording lacks {', '.join(sorted(self._lacking))}, which this release added; "
                "these were left at their defaults, and not compared"
            )
        if difference:
            notes += filter(None, [change or releases.rounding_change(about)])
        steps = int(self._servo.tape.written.steps)
        comparison = self._understudy.comparison() if self._understudy else None
        return Replay(not difference, self._ticks, steps, difference, notes, comparison, whole, bool(change))


def _room(head: Recording) -> Room:
    robot, stated = head.robot, head.about["room"]
    most = Room(SLOTS, 0, MAX_OBSERVATION, MAX_OBSERVATION, MAX_OBSERVATION, 0.0)
    if not all(0 <= int(size) <= getattr(most, name, -1) for name, size in stated.items()):
        raise ValueError("its policies' sizes are impossible")
    room = Room(joints=len(robot.joints), rate_hz=robot.servo_hz, **stated)
    own = room_for(robot, [head.policy.spec])
    return own if room.slots == 1 else Room._make(map(max, room, own))


def _time_s(deployment: Deployment) -> float:
    status = deployment.servo.status
    return float(status.now_ns - status.counters.first_tick_ns) / SECOND


def _parts_up_to(path: Path) -> list[Path]:
    """A long automatic recording comes in parts, and each needs those before it."""
    parts = [path]
    while len(parts) < MAX_PARTS:
        next(read_chunks(part := Recording(parts[0])), None)
        if not (previous := part.about.get("previous")):
            break
        parts.insert(0, path.parent / Path(str(previous)).name)
        if not parts[0].is_file():
            raise Refused(f"{path}: continues {parts[0].name}, which is gone; `spinal report` still reads it")
    return parts
