"""Runs calibration's steps with those that they depend on, shows their changes, and writes those accepted."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from spinal.calibration.file_edits.robot_document import Change, RobotDocument, changes_for, plain
from spinal.calibration.file_edits.zero_records import record_zeros, upgrade_zeros
from spinal.calibration.identify import Masses
from spinal.calibration.session.bench import Bench
from spinal.calibration.session.findings import StepFindings
from spinal.calibration.session.person import Interrupted
from spinal.calibration.steps.factory_built import skipped_steps
from spinal.calibration.steps.rough_zero import on_present_turns
from spinal.calibration.steps.step_list import STEPS
from spinal.calibration.steps.zero import ZeroOptions
from spinal.common.errors import Refused
from spinal.common.files import write_atomically
from spinal.robot import calibration_inputs as inputs
from spinal.robot.calibration_progress import DoneStep, RoughZero, StepHistory, load_progress, save_history
from spinal.robot.robot_file import Robot
from spinal.robot.zero_review import review_zeros

SETTLED = ("done", "skipped")
HARMLESS_FIELDS = ("identity", "guessed")
REHEARSED = "This robot is simulated: nothing is confirmed, and each value that changes is marked as guessed."


@dataclass
class StepOutcome:
    """What one step found, and what was written."""

    step: str
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    written: bool = False
    backup: Path | None = None
    page: Path | None = None
    skipped: bool = False  # it makes no sense on this robot, and `notes` says why


class _StepFailed(Exception):
    """A step failed or its changes were declined, so nothing may build on it."""


def step_states(robot: Robot, history: StepHistory) -> dict[str, str]:
    """Return each step's state: done, changed (done, but on other inputs), open or skipped."""
    states, skipped = {}, skipped_steps(robot)
    for name, step in STEPS.items():
        if name in skipped:
            states[name] = "skipped"
        elif name not in history.steps:
            states[name] = "open"
        elif history.steps[name].inputs == inputs.digest(step.inputs(robot)):
            states[name] = "done"
        else:
            states[name] = "changed"
    return states


class StepRunner:
    """Runs steps on one robot, and keeps its file and its progress up to date."""

    def __init__(
        self,
        document: RobotDocument,
        bench: Bench,
        accept: Callable[[], bool] | None,
        echo: Callable[[str], None],
        zeroing: ZeroOptions,
        masses: Masses | None = None,
    ) -> None:
        """Without `accept` nothing is written, and each step builds on the changes that were shown."""
        self.bench: Bench = bench
        self.zeroing: ZeroOptions = zeroing
        self.masses: Masses | None = masses
        self._document = document
        self._accept = accept
        self._echo = echo
        self.outcomes: list[StepOutcome] = []
        truth = bench.simulator.wiring if bench.simulator else bench.robot
        self._simulated_as_stated = bench.simulator is not None and truth is bench.robot
        subject = ""
        if truth is not bench.robot and not bench.is_real:
            subject = inputs.digest([inputs.zeros(truth), inputs.imu(truth)])
        progress = load_progress(document.path)
        history = progress.hardware if bench.is_real else progress.simulation
        self._history = history if history.subject == subject else StepHistory(subject=subject)
        self._has_new_reference = False
        if accept and not bench.is_real and progress.hardware.steps:
            raise Refused(
                f"{document.path}: holds a real robot's calibration, which a simulation must not overwrite; "
                "rehearse on a copy"
            )
        # These are shown and written with the first step's changes.
        self._doubts = review_zeros(document.robot).doubted
        self._upgrades = upgrade_zeros(document.robot)
        if self._upgrades:
            document.apply(self._upgrades)
            bench.robot = document.robot

    def step_states(self) -> dict[str, str]:
        """Return each step's state. On hardware, `zero` is not done while any zero is a guess."""
        states = step_states(self.bench.robot, self._history)
        entries = self.bench.robot.joints.values()
        is_guessed = self.bench.is_real and any("zero_rad" in entry.guessed for entry in entries)
        if is_guessed and states["zero"] == "done":
            states["zero"] = "changed"
        return states

    def is_met(self, name: str) -> bool:
        """Return whether later steps may rely on what this one finds."""
        robot, state = self.bench.robot, self.step_states()[name]
        if state in SETTLED or self._simulated_as_stated:
            return True
        fields = set(STEPS[name].fields)
        if not fields or self.bench.sim or state == "changed":
            return False
        entries = [*robot.joints.values(), *filter(None, [robot.imu])]
        return not any(set(each.guessed) & fields for each in entries)

    def require(self, *names: str) -> None:
        """Run those of these steps that are not met."""
        for name in names:
            if not self.is_met(name):
                self._run_step(name)
        self.bench.allowed = False

    def reference(self) -> RoughZero:
        """Return the stored rough zero if it still tells which turn each drive is on, or take a new one."""
        kept = self._history.reference
        if (
            kept
            and not self._has_new_reference
            and not self._simulated_as_stated
            and self.step_states()["rough"] == "done"
        ):
            is_fixed = self.bench.robot.fixed_base
            self.bench.person.let_go("Let go of the robot." if is_fixed else "Let the robot hang freely.")
            if unwrapped := on_present_turns(self.bench, kept):
                return unwrapped
        if not self._has_new_reference:
            self._run_step("rough")
            self._echo("")
        assert self._history.reference
        return self._history.reference

    def run(self, name: str) -> None:
        """Run one step, or the `next` one, or `all` that are not done."""
        try:
            if name in STEPS:
                self._check(self._with_needs([name]))
                self._run_step(name)
                return
            due = [each for each in STEPS if self._is_due(each)]
            self._check(self._with_needs(due[:1] if name == "next" else due))
            for each in filter(self._is_due, STEPS):
                self._run_step(each)
                if name == "next":
                    return
        except _StepFailed:
            pass

    def _is_due(self, name: str) -> bool:
        return self.step_states()[name] not in SETTLED and not (name == "rough" and self._is_past_rough())

    def _with_needs(self, names: list[str]) -> list[str]:
        """Return these steps and those that will run for them, in order."""
        planned = set(names) - skipped_steps(self.bench.robot).keys()
        for name in reversed(STEPS):
            if name in planned:
                more = ("imu", "wiring") if name == "zero" and self.zeroing.stops else ()
                planned |= {each for each in (*STEPS[name].needs, *more) if not self.is_met(each)}
        return [name for name in STEPS if name in planned]

    def _check(self, names: list[str]) -> None:
        """Refuse before the first step for whatever a later one would, so that no pose is held in vain."""
        for name in names:
            try:
                STEPS[name].check(self)
            except Refused as refusal:
                raise Refused(f"the step `{name}` cannot run, so none was begun\n{refusal}") from None

    def _is_past_rough(self) -> bool:
        return self.step_states()["wiring"] == "done"

    def _run_step(self, name: str) -> None:
        step = STEPS[name]
        if reason := skipped_steps(self.bench.robot).get(name):
            self.outcomes.append(StepOutcome(name, [], [f"Skipped: {reason}."], skipped=True))
            self._echo(f"\n== {name}: {step.finds}\nSkipped: {reason}.")
            return
        self.require(*step.needs)
        self.bench.allowed = False
        self._echo(f"\n== {name}: {step.finds}")
        try:
            if name != "scan" and (self.bench.robot.imu or name != "imu"):
                self.bench.require_answers(with_imu=name == "imu")
            findings = step.run(self)
        except Interrupted as interruption:
            findings = StepFindings(problems=[str(interruption)])
        changes = changes_for(self.bench.robot, findings, self.bench.is_real)
        changes += record_zeros(self.bench.robot, self._zeroed_joints(findings, changes), changes)
        notes = [f"{joint}: its zero {reason}, so it is a guess" for joint, reason in self._doubts.items()]
        notes += findings.notes
        if changes and not self.bench.is_real:
            notes.append(REHEARSED)
        outcome = StepOutcome(
            name, findings.problems, notes, self._upgrades + changes, plain(findings.details)
        )
        self._doubts, self._upgrades = {}, []
        self.outcomes.append(outcome)
        for line in [*notes, *(f"Problem: {each}" for each in findings.problems), *describe(outcome.changes)]:
            self._echo(line)
        self._document.apply(changes)
        if outcome.changes and self._accept and not self._accept():
            self._echo("Nothing was written.")
            raise _StepFailed
        earlier = self.step_states()
        self.bench.robot = self._document.robot
        # Recording a drive's identity for the first time undoes nothing.
        harmless = (
            name == "scan"
            and not findings.rough
            and all(each.place[-1] in HARMLESS_FIELDS for each in changes)
        )
        self._mark_done(
            name, findings, [each for each, state in earlier.items() if harmless and state == "done"]
        )
        self._write(outcome, findings.page)
        if findings.problems:
            raise _StepFailed

    def _zeroed_joints(self, findings: StepFindings, changes: list[Change]) -> list[str]:
        """Return the joints whose zeros this step has changed or confirmed."""
        places = {change.place for change in changes}
        if self.bench.is_real:
            places |= findings.values.keys()
        return [name for name in self.bench.robot.joints if ("joints", name, "zero_rad") in places]

    def _mark_done(self, name: str, findings: StepFindings, still_done: list[str]) -> None:
        now = datetime.now().astimezone().isoformat(" ", "seconds")
        finished = [each for each in still_done if each != name]
        if findings.reference:
            finished.append("rough")
        if not findings.problems and (name != "zero" or self._has_all_zeros(findings)):
            finished.append(name)
        steps = {each: done for each, done in self._history.steps.items() if each != name}
        steps |= {
            each: DoneStep(at=now, inputs=inputs.digest(STEPS[each].inputs(self.bench.robot)))
            for each in finished
        }
        self._has_new_reference |= bool(findings.reference)
        reference = findings.reference or self._history.reference
        self._history = StepHistory(subject=self._history.subject, steps=steps, reference=reference)

    def _has_all_zeros(self, findings: StepFindings) -> bool:
        return all(
            ("joints", name, "zero_rad") in findings.values
            or (self.bench.is_real and "zero_rad" not in entry.guessed)
            for name, entry in self.bench.robot.joints.items()
        )

    def _write(self, outcome: StepOutcome, page: str | None) -> None:
        path = self._document.path
        if self._accept is None:
            return
        outcome.backup = self._document.save()
        outcome.written = True
        save_history(path, self._history, self.bench.is_real)
        if outcome.backup:
            self._echo(f"Wrote {path}. The earlier file is {outcome.backup}.")
        if page:
            outcome.page = path.with_suffix(f".{outcome.step}{'' if self.bench.is_real else '-sim'}.html")
            write_atomically(outcome.page, page.encode())
            self._echo(f"Wrote {outcome.page}.")


def describe(changes: list[Change]) -> list[str]:
    """Return a line for each changed entry of the robot file."""
    if not changes:
        return []
    entries: dict[str, list[str]] = {}
    for change in changes:
        text = str(Change(change.place[-1:], change.old, change.new))
        if change.place[-1] == "zeroed_with":
            text = "stores its sign and drive with the zero"
        elif change.place[-1] == "measured" and change.new:
            values = (
                f"{key} {value:g}" for key, value in change.new.items() if isinstance(value, float | int)
            )
            text = f"measured: {', '.join(values)}"
        elif change.place[-1] == "guessed":
            gone, new = (
                sorted(set(a) - set(b)) for a, b in ((change.old, change.new), (change.new, change.old))
            )
            text = "; ".join(
                f"{how}: {', '.join(names)}"
                for how, names in (("no longer a guess", gone), ("not yet known on hardware", new))
                if names
            )
        entries.setdefault(".".join(change.place[:-1]) or "robot", []).append(text)
    return ["Changes:", *(f"  {where}  {'; '.join(texts)}" for where, texts in entries.items())]
