"""Leads through the steps: runs what each depends on, shows its changes, and writes those accepted."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from spinal.calibration import inputs
from spinal.calibration.bench import Bench
from spinal.calibration.document import Change, Document, changes_for, plain
from spinal.calibration.person import Interrupted
from spinal.calibration.progress import Done, Track, digest, load_progress, save_track
from spinal.calibration.reference import read_motors
from spinal.calibration.step import Findings, Reference
from spinal.calibration.steps import STEPS
from spinal.calibration.views import address
from spinal.common.errors import Refused
from spinal.common.files import write_atomically
from spinal.runtime.robot_file import Robot

REHEARSED = "This robot is simulated: nothing is confirmed, and each value that changes is marked as guessed."


@dataclass
class Outcome:
    step: str
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    written: bool = False
    backup: Path | None = None
    page: Path | None = None


class _Halt(Exception):
    """A step failed or its changes were declined, so nothing may build on it."""


def standing(robot: Robot, track: Track) -> dict[str, str]:
    """For each step: done, changed (done, but on other inputs) or open."""
    return {
        name: "open" if not done else "done" if done.inputs == digest(step.inputs(robot)) else "changed"
        for name, step in STEPS.items()
        for done in [track.steps.get(name)]
    }


class Course:
    def __init__(
        self,
        document: Document,
        bench: Bench,
        accept: Callable[[], bool] | None,
        echo: Callable[[str], None],
        pose: Mapping[str, float],
        stops: bool = False,
    ) -> None:
        """Without `accept` nothing is written, and each step builds on the changes that were shown."""
        self.bench, self.pose, self.stops = bench, pose, stops
        self._document, self._accept, self._echo = document, accept, echo
        self.outcomes: list[Outcome] = []
        truth = bench.simulator.wiring if bench.simulator else bench.robot
        self._as_filed = bench.simulator is not None and truth is bench.robot
        subject = digest([inputs.zeros(truth), inputs.imu(truth)]) if truth is not bench.robot else ""
        progress = load_progress(document.path)
        track = progress.hardware if bench.is_real else progress.simulation
        self._track = track if track.subject == subject else Track(subject=subject)
        self._fresh_reference = False
        if accept and not bench.is_real and progress.hardware.steps:
            raise Refused(
                f"{document.path}: holds a real robot's calibration, which a simulation must not overwrite; "
                "rehearse on a copy"
            )

    def standing(self) -> dict[str, str]:
        return standing(self.bench.robot, self._track)

    def is_met(self, name: str) -> bool:
        """Whether later steps may rely on what this one finds."""
        robot, state = self.bench.robot, self.standing().get(name, "open")
        if state == "done" or self._as_filed:
            return True
        if name not in STEPS or not STEPS[name].fields or self.bench.sim or state == "changed":
            return False
        entries = [*robot.joints.values(), *filter(None, [robot.imu])]
        return not any(set(each.guessed) & set(STEPS[name].fields) for each in entries)

    def reference(self) -> Reference:
        """The one on record, if it outlasts switching the drives off; else a new one."""
        entries = self.bench.robot.joints.values()
        lasts = not self._as_filed and all(each.turn_rad > math.tau - 0.01 for each in entries)
        if not self._fresh_reference and not (lasts and self.standing()["rough"] == "done"):
            self._take("rough")
        reference = self._track.reference
        assert reference
        if self._fresh_reference:
            return reference
        self.bench.person.let_go("Let the robot hang freely.")
        motors = dict(reference.motors_rad)
        for entry, now_rad in zip(entries, read_motors(self.bench)[0].tolist(), strict=True):
            apart_rad = math.remainder(motors[address(entry)] - now_rad, entry.ranges.turn_rad)
            motors[address(entry)] = now_rad + apart_rad
        return Reference(pose_rad=reference.pose_rad, motors_rad=motors)

    def follow(self, name: str) -> None:
        """A step, or `next`, or `all` that are not done."""
        try:
            if name in STEPS:
                self._take(name)
                return
            for each in STEPS:
                if self.standing()[each] != "done" and not (each == "rough" and self._is_past_rough()):
                    self._take(each)
                    if name == "next":
                        return
        except _Halt:
            pass

    def _is_past_rough(self) -> bool:
        return self.standing().get("wiring") == "done"

    def _take(self, name: str) -> None:
        step = STEPS[name]
        for needed in step.needs:
            if needed in STEPS and not self.is_met(needed):
                self._echo(f"{name} needs {STEPS[needed].finds} first.")
                self._take(needed)
        self._echo(f"\n== {name}: {step.finds}")
        try:
            findings = step.run(self)
        except Interrupted as interruption:
            findings = Findings(problems=[str(interruption)])
        changes = changes_for(self.bench.robot, findings, self.bench.is_real)
        notes = findings.notes + [REHEARSED] * (bool(changes) and not self.bench.is_real)
        outcome = Outcome(name, findings.problems, notes, changes, plain(findings.details))
        self.outcomes.append(outcome)
        for line in [*notes, *(f"Problem: {each}" for each in findings.problems), *describe(changes)]:
            self._echo(line)
        self._document.apply(changes)
        if changes and self._accept and not self._accept():
            self._echo("Nothing was written.")
            raise _Halt
        self.bench.robot = self._document.robot
        self._note(name, findings)
        self._write(outcome, findings.page)
        if findings.problems:
            raise _Halt

    def _note(self, name: str, findings: Findings) -> None:
        now = datetime.now().astimezone().isoformat(" ", "seconds")
        finished = ["rough"] * bool(findings.reference)
        finished += [name] * (not findings.problems and (name != "zero" or not findings.rough))
        steps = {each: done for each, done in self._track.steps.items() if each != name}
        steps |= {
            each: Done(at=now, inputs=digest(STEPS[each].inputs(self.bench.robot))) for each in finished
        }
        self._fresh_reference |= bool(findings.reference)
        reference = findings.reference or self._track.reference
        self._track = Track(subject=self._track.subject, steps=steps, reference=reference)

    def _write(self, outcome: Outcome, page: str | None) -> None:
        path = self._document.path
        if self._accept is None:
            self._echo("Nothing was written. Add --yes to accept the results.")
            return
        outcome.backup, outcome.written = self._document.save(), True
        save_track(path, self._track, self.bench.is_real)
        if outcome.backup:
            self._echo(f"Wrote {path}. The earlier file is {outcome.backup}.")
        if page:
            outcome.page = path.with_suffix(f".{outcome.step}{'' if self.bench.is_real else '-sim'}.html")
            write_atomically(outcome.page, page.encode())
            self._echo(f"Wrote {outcome.page}.")


def describe(changes: list[Change]) -> list[str]:
    """A line for each entry of the file."""
    entries: dict[str, list[str]] = {}
    for change in changes:
        text = str(Change(change.place[-1:], change.old, change.new))
        if change.place[-1] == "guessed":
            gone, new = (
                sorted(set(a) - set(b)) for a, b in ((change.old, change.new), (change.new, change.old))
            )
            text = "; ".join(
                f"{how} {', '.join(names)}" for how, names in (("confirms", gone), ("guesses", new)) if names
            )
        entries.setdefault(".".join(change.place[:-1]) or "robot", []).append(text)
    return ["Changes:", *(f"  {where}  {'; '.join(texts)}" for where, texts in entries.items())] * bool(
        changes
    )
