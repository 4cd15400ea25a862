"""Recomputes a recording, and finds the first place where it differs."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.policies.file import PolicyFile
from spinal.policies.io import PolicyIO
from spinal.policies.user_terms import TermFunction
from spinal.runtime.deployment import Deployment
from spinal.runtime.memory import NEVER
from spinal.runtime.recording.format import Batch, Rows, as_rows
from spinal.runtime.recording.playback import play
from spinal.runtime.recording.reader import Recording, read_chunks
from spinal.runtime.recording.tape import VECTORS, TapeReader
from spinal.runtime.recording.understudy import Comparison, Understudy

MAX_PARTS = 10_000
_UNMEASURED = ("linear_velocity", "foot_contacts", "tip_position")


@dataclass(frozen=True)
class Difference:
    time_s: float  # from the first tick
    where: str
    recorded: float | str
    replayed: float | str


@dataclass(frozen=True)
class Replay:
    identical: bool
    ticks: int  # that were recomputed
    policy_steps: int
    difference: Difference | None
    notes: list[str]
    other: Comparison | None = None


class RecordedSignals:
    """Gives a policy again what it was given beside the robot's own sensors."""

    def __init__(self, signals: frozenset[str]) -> None:
        self.signals = signals
        self.step: Any = None

    def __call__(self, io: PolicyIO) -> None:
        for name in self.signals if self.step is not None else ():
            if getattr(io, name).size:
                getattr(io, name)[:] = self.step[name]


def replay(
    path: Path | str, other: PolicyFile | None = None, terms: Mapping[str, TermFunction] | None = None
) -> Replay:
    """`other` is run beside the recorded policy, on the same states."""
    parts = [Recording(part) for part in _parts_up_to(Path(path))]
    batches = (chunk.batch for part in parts for chunk in read_chunks(part))
    if (first := next(batches, None)) is None:
        raise Refused(f"{path}: holds no tick; the run ended before it began")
    try:
        return _replay(parts, itertools.chain([first], batches), other, terms)
    except (ValueError, KeyError, IndexError) as error:
        raise Refused(f"{path}: is damaged ({error}); record the run again") from None


def _replay(
    parts: list[Recording],
    batches: Iterator[Batch],
    other: PolicyFile | None,
    terms: Mapping[str, TermFunction] | None,
) -> Replay:
    head = parts[0]
    signals = RecordedSignals(head.policy.spec.signals() & frozenset(_UNMEASURED))
    deployment = Deployment(head.robot, head.policy, terms, signals)
    servo, reader = deployment.servo, TapeReader(deployment.servo)
    understudy = Understudy(deployment, other, terms, signals) if other else None
    pause: Callable[[int], int] = understudy.attend if understudy else lambda _: NEVER
    counters, difference, targets = servo.status.counters, None, []
    for batch in batches:
        if (missing := batch.ticks["tick"][0] - counters.ticks) != 0:
            difference = Difference(_time_s(deployment), "ticks", f"{missing} are missing", "cannot go on")
            break
        steps = iter(batch.steps)

        def answer(steps: Iterator[Rows] = steps) -> bool:
            signals.step = next(steps, signals.step)
            return deployment.answer(servo.link.run)

        play(servo, batch.wire, answer, pause)
        if understudy:
            targets.append(repack_fields(batch.steps[["target_position", "target_velocity"]]))
        found = _first_difference(head, batch, reader.read(settled=True), counters.first_tick_ns)
        if (difference := difference or found) and not understudy:
            break
    notes = [f"{part.path.name}: {part.damage}" for part in parts if part.damage]
    if not difference and parts[-1].result is None:
        notes.append("the recording was cut short; all that it holds was compared")
    comparison = understudy.comparison(np.concatenate(targets)) if understudy and targets else None
    return Replay(
        not difference, int(counters.ticks), int(servo.link.answered), difference, notes, comparison
    )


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


def _first_difference(
    head: Recording, recorded: Batch, replayed: Batch | None, start_ns: int
) -> Difference | None:
    if replayed is None:
        raise ValueError("a chunk is longer than the servo's memory")
    if len(recorded.steps) != len(replayed.steps):
        time_s = float(recorded.ticks["time_ns"][0] - start_ns) / SECOND
        return Difference(time_s, "number of policy steps", len(recorded.steps), len(replayed.steps))
    frames = [_frames(batch) for batch in (recorded, replayed)]
    found = []
    # At one time, causes come before their effects.
    for label, (ours, theirs) in {
        "policy": (recorded.steps, replayed.steps),
        "servo": (recorded.ticks, replayed.ticks),
        "frame": frames,
    }.items():
        for name in ours.dtype.names or ():
            if name != "busy_ns" and ours[name].tobytes() != theirs[name].tobytes():
                differs = (ours[name] != theirs[name]) & ~(np.isnan(ours[name]) & np.isnan(theirs[name]))
                for place in map(tuple, np.argwhere(differs)[:1]):
                    time_s = float(ours["time_ns"][place[0]] - start_ns) / SECOND
                    where = f"{label} {name}{_element(head, label, name, place[1:])}"
                    found.append(
                        Difference(time_s, where, ours[name][place].item(), theirs[name][place].item())
                    )
    return min(found, key=lambda each: each.time_s, default=None)


def _frames(batch: Batch) -> Rows:
    count, wire = len(batch.ticks), batch.wire
    columns = {name: wire[f"sent_{name}"].reshape(count, -1) for name in ("can_id", "length")}
    words = wire["sent_payload"].view(">u8").reshape(*columns["length"].shape, -1)
    payloads = (words * np.arange(1, 2 * words.shape[2], 2, dtype=np.uint64)).sum(
        axis=2
    )  # of FD frames, a digest
    return as_rows({"time_ns": wire["time_ns"], "sent": wire["sent"], **columns, "payload": payloads})


def _element(head: Recording, label: str, name: str, place: tuple[int, ...]) -> str:
    if not place:
        return ""
    if label == "policy":
        return (
            f" of {head.about['policy_joints'][place[0]]}" if name.startswith("target") else f"[{place[0]}]"
        )
    return f"[{place[0]}]" if name in VECTORS or label == "frame" else f" of {head.joints[place[0]]}"
