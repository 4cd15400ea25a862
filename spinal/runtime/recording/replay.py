"""Recomputes a recording, and finds the first place where it differs."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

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
from spinal.runtime.recording.format import Batch, Rows, as_rows
from spinal.runtime.recording.playback import play
from spinal.runtime.recording.reader import RecordedPolicy, Recording, read_chunks
from spinal.runtime.recording.tape import VECTORS, TapeReader
from spinal.runtime.recording.understudy import Comparison, Understudy

MAX_PARTS = 10_000
Names = tuple[list[str], list[str]]  # of the robot's joints, and of the policy's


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
    batches = ((part.policies[chunk.policy], chunk.batch) for part in parts for chunk in read_chunks(part))
    if (first := next(batches, None)) is None:
        raise Refused(f"{path}: holds no tick; the run ended before it began")
    try:
        return _replay(parts, itertools.chain([first], batches), other, terms)
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise Refused(f"{path}: is damaged ({error}); record the run again") from None


def _replay(
    parts: list[Recording],
    batches: Iterator[tuple[RecordedPolicy, Batch]],
    other: PolicyFile | None,
    terms: Mapping[str, TermFunction] | None,
) -> Replay:
    head = parts[0]
    signals = RecordedSignals()
    deployment = Deployment(head.robot, head.policy, terms, signals, _room(head))
    servo, reader = deployment.servo, TapeReader(deployment.servo)
    understudy = Understudy(deployment, other, terms, signals) if other else None
    pause: Callable[[int], int] = understudy.attend if understudy else lambda _: NEVER
    counters, difference = servo.status.counters, None
    for policy, batch in batches:
        if (missing := batch.ticks["tick"][0] - counters.ticks) != 0:
            difference = Difference(_time_s(deployment), "ticks", f"{missing} are missing", "cannot go on")
            break
        steps, number = iter(batch.steps), policy.about["policy"]
        if not any(pilot.number == number for pilot in deployment.pilots.values()):
            deployment.add(policy.file, number)
        if understudy:
            understudy.expect(policy.file)

        def answer(steps: Iterator[Rows] = steps) -> bool:
            signals.step = next(steps, signals.step)
            return deployment.answer(servo.link.run)

        play(servo, batch.wire, answer, pause)
        if understudy:
            understudy.note(batch.steps)
        names = head.joints, policy.about["policy_joints"]
        found = _first_difference(names, batch, reader.read(settled=True), counters.first_tick_ns)
        if (difference := difference or found) and not understudy:
            break
    notes = [f"{part.path.name}: {part.damage}" for part in parts if part.damage]
    if not difference and parts[-1].result is None:
        notes.append("the recording was cut short; all that it holds was compared")
    comparison = understudy.comparison() if understudy else None
    return Replay(
        not difference, int(counters.ticks), int(servo.tape.written.steps), difference, notes, comparison
    )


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


def _first_difference(
    names: Names, recorded: Batch, replayed: Batch | None, start_ns: int
) -> Difference | None:
    if replayed is None:
        raise ValueError("a chunk is longer than the servo's memory")
    time_s = float(recorded.ticks["time_ns"][0] - start_ns) / SECOND
    if (ours := recorded.ticks["policy"][-1]) != (theirs := replayed.ticks["policy"][-1]):
        return Difference(time_s, "active policy", int(ours), int(theirs))
    if len(recorded.steps) != len(replayed.steps):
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
                    where = f"{label} {name}{_element(names, label, name, place[1:])}"
                    found.append(
                        Difference(time_s, where, ours[name][place].item(), theirs[name][place].item())
                    )
    return min(found, key=lambda each: each.time_s, default=None)


def _frames(batch: Batch) -> Rows:
    count, wire = len(batch.ticks), batch.wire
    columns = {name: wire[f"sent_{name}"].reshape(count, -1) for name in ("can_id", "length")}
    words = wire["sent_payload"].view(">u8").reshape(*columns["length"].shape, -1)
    payloads = words @ np.arange(1, 2 * words.shape[2], 2, dtype=np.uint64)  # of FD frames, a digest
    return as_rows({"time_ns": wire["time_ns"], "sent": wire["sent"], **columns, "payload": payloads})


def _element(names: Names, label: str, name: str, place: tuple[int, ...]) -> str:
    if not place:
        return ""
    if label == "policy":
        return f" of {names[1][place[0]]}" if name.startswith("target") else f"[{place[0]}]"
    return f"[{place[0]}]" if name in VECTORS or label == "frame" else f" of {names[0][place[0]]}"
