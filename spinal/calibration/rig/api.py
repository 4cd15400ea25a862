"""`spinal.rig`: run the rig's stages, or show their states."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinal.api.connection import Simulation, Terms, as_policy
from spinal.api.feeding import Feeder
from spinal.calibration.rig import page
from spinal.calibration.rig.curves import CurveStore
from spinal.calibration.rig.fingerprint import Facts, changes, facts_of
from spinal.calibration.rig.ladder import Ladder, change_lines, stage_statuses
from spinal.calibration.rig.outcome import StageOutcome
from spinal.calibration.rig.progress import (
    Attempt,
    RigProgress,
    key_of,
    load_progress,
    save_progress,
)
from spinal.calibration.rig.sensor_reading import SensorsUnreadable, require_sensors
from spinal.calibration.rig.session import FailsInSimulation, RigSession
from spinal.calibration.rig.stages.stage_list import STAGES, stage_names
from spinal.calibration.rig.stages.tuning import TuningPlan, tune
from spinal.calibration.session.bench import Bench
from spinal.calibration.session.bench_setup import open_bench
from spinal.calibration.session.person import Interrupted
from spinal.common.errors import Refused, suggest
from spinal.common.files import make_folder, refuse_input_as_output
from spinal.policies.policy_file import PolicyFile
from spinal.robot.precautions import rig_progress_path
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.recording.pruning import folder_of
from spinal.runtime.setup.devices import refuse_guesses
from spinal.runtime.setup.stale_rules import refuse_unfed
from spinal.runtime.setup.tuning_checks import Patterns, TunedValue

__all__ = ["Ladder", "rig"]

STATUS, NEXT, ALL, TUNE = "status", "next", "all", "tune"


def rig(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    sim: Simulation | None = None,
    *,
    stage: str = ALL,
    terms: Terms | None = None,
    feed: Feeder | None = None,
    at_rest: bool = False,
    report: Path | str | None = None,
    keep: bool = True,
    tuning: Mapping[str, TunedValue | None] | None = None,
    joints: Patterns | None = None,
    save: Path | str | None = None,
    echo: Callable[[str], None] = lambda _: None,
) -> Ladder:
    """Test a robot and its policy in stages, each compared with a simulation.

    `stage` is one by name; "next"; "all" that are left, until one fails; or "status", which runs none.
    The stage "tune" runs the policy while keys tune its `joints`, beginning with the values in `tuning`. It
    counts for no stage, and writes the result to `save`.
    Without `keep`, a simulation starts from the first stage and leaves no file but a `report` that is named.
    `feed` is called every 10 ms with the connection, to feed the policy's outside signals.
    `echo` gets a line for each thing that happens.
    """
    robot, policy, terms, stage = as_robot(robot), as_policy(policy), terms or {}, stage.strip().lower()
    if not (keep or sim):
        raise Refused("keep: a test on hardware is always remembered and recorded; leave this out")
    names, path = stage_names(robot, policy.spec), rig_progress_path(robot.path, sim is not None)
    if stage not in (choices := [STATUS, NEXT, ALL, TUNE, *names]):
        raise Refused(f"stage: the rig has no '{stage}' for this robot and policy; {suggest(stage, choices)}")
    for name, signal in policy.spec.signals.items():
        if not signal.simulated_source(name):
            raise Refused(
                f"{policy.path}: signals.{name}: the rig runs each stage in simulation first, where nothing "
                "feeds it; add sim to it, which names a body or site"
            )
    if not (sim or feed or stage == STATUS):
        refuse_unfed(policy, simulated=False)
    Deployment(robot, [policy], terms)  # refuses what no stage could run
    plan = TuningPlan(tuning or {}, joints, None if save is None else Path(save))
    plan.check(robot, policy.spec, stage == TUNE)
    page_path = path.with_suffix(".html") if keep else None
    if report:
        page_path = Path(report)
    if page_path:
        truth = as_robot(sim.wiring) if sim and sim.wiring else robot
        refuse_input_as_output(page_path, [robot.path, robot.model_path, policy.path, truth.path, path])
        if not page_path.parent.is_dir():
            raise Refused(f"{page_path}: cannot be written, as its folder does not exist; give another path")
    progress = load_progress(path, sim is not None) if keep else RigProgress(simulated=True)
    runner = _StageRunner(
        robot, names, facts_of(robot, policy, terms, sim), progress, path if keep else None, echo
    )
    if stage == TUNE:
        runner.refuse_unless_tunable(is_needed=keep)
        bench = open_bench(robot, sim and replace(sim, rope=1.0), echo)
        return runner.tune(RigSession(bench, policy, terms, at_rest, runner.prefix, feed), plan)
    if runner.due_stage(stage):
        bench = open_bench(robot, sim and replace(sim, rope=1.0), echo)
        runner.run_stages(RigSession(bench, policy, terms, at_rest, runner.prefix, feed), stage)
    ladder = runner.ladder()
    # An earlier page is written again, since a change may have made its passes void.
    if not page_path or not (ladder.ran or report or page_path.is_file()):
        return ladder
    try:
        page.write(page_path, ladder, robot, policy, runner.curves)
    except Refused:
        if ladder.ran or report:
            raise
        return ladder  # the states can be read in a folder that cannot be written
    return replace(ladder, report=str(page_path))


class _StageRunner:
    """Runs the stages that are due, and saves each attempt."""

    def __init__(
        self,
        robot: Robot,
        names: list[str],
        facts: Facts,
        progress: RigProgress,
        path: Path | None,
        echo: Callable[[str], None],
    ) -> None:
        self._names, self._facts, self._progress, self._path, self._echo = names, facts, progress, path, echo
        self._changes, self._ran = self._changed(), list[str]()
        self._interrupted: str | None = None
        label = path and hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]
        self.prefix = folder_of(robot) / f"rig-{label}-" if label else None
        self.curves = CurveStore(self.prefix)

    def ladder(self) -> Ladder:
        stages = stage_statuses(self._names, self._progress, self._facts)
        path = str(self._path) if self._path else None
        return Ladder(self._progress.simulated, stages, self._changes, self._ran, self._interrupted, path)

    def _changed(self) -> list[str]:
        latest = self._progress.latest
        return changes(self._progress.facts[latest.facts], self._facts) if latest else []

    def due_stage(self, stage: str) -> str | None:
        """Return the next stage to run for the `stage` that was asked for, or None if there is none."""
        ladder = self.ladder()
        if stage == STATUS or not ladder.ok or (self._ran and stage != ALL):
            return None
        if stage in (NEXT, ALL):
            return ladder.next
        if ladder.next and self._names.index(ladder.next) < self._names.index(stage):
            raise Refused(f"stage: {stage} comes after {ladder.next}, which has not passed; run that first")
        return stage

    def run_stages(self, session: RigSession, stage: str) -> None:
        _refuse_unattended(session.bench)
        due = self.due_stage(stage)
        if session.bench.sim is None and due and (stage == ALL or STAGES[due].moves):
            try:
                refuse_guesses(session.robot, session.policy)
            except Refused as refusal:
                hint = (
                    ""
                    if STAGES[due].moves
                    else f"\nUntil then, you can name the stage {due}: it enables nothing."
                )
                raise Refused(f"{refusal}{hint}") from None
        if self._path and self.prefix:  # before anything moves, so that no verdict is lost to a full disk
            save_progress(self._path, self._progress)
            make_folder(self.prefix.parent, "set recording.folder to another")
        for line in change_lines(self._changes):
            self._echo(line)
        while name := self.due_stage(stage):
            self._echo(
                f"\nStage {self._names.index(name) + 1} of {len(self._names)}, {name}: {STAGES[name].about}"
            )
            self._attempt(session, name)

    def _has_passed(self, name: str) -> bool:
        lowest = self.ladder().next
        return name in self._names and (not lowest or self._names.index(lowest) > self._names.index(name))

    def refuse_unless_tunable(self, is_needed: bool) -> None:
        if is_needed and not self._has_passed("steps"):
            raise Refused(
                f"stage: tune comes after steps, and {self.ladder().next} has not passed; run that first"
            )

    def tune(self, session: RigSession, plan: TuningPlan) -> Ladder:
        """Tune in the air, or on the floor once the robot has stood on part of its weight."""
        _refuse_unattended(session.bench)
        if session.bench.sim is None:
            refuse_guesses(session.robot, session.policy)
        if self.prefix:
            make_folder(self.prefix.parent, "set recording.folder to another")
        tuning, problem = tune(session, plan, on_the_floor=self._has_passed("weight"))
        saved = str(plan.save) if plan.save and tuning and not problem else None
        return replace(self.ladder(), interrupted=problem, tuning=tuning, saved=saved)

    def _attempt(self, session: RigSession, name: str) -> None:
        outcome = session.begin(name)
        try:
            if session.bench.sim is None and name == "shadow":  # it alone asks for a pose before it connects
                require_sensors(session)
            STAGES[name].run(session)
        except FailsInSimulation as problem:
            outcome.problems.append(
                f"This fails in simulation already, so the robot was spared it. {problem} "
                "Check the policy against the model with `spinal validate`."
            )
        except SensorsUnreadable as problem:
            outcome.problems.append(str(problem))
        except (Interrupted, KeyboardInterrupt) as reason:
            # An earlier part of the stage may have moved the robot.
            why = "It was not allowed to go on" if outcome.figures else str(reason)
            self._interrupted = f"{name} was not finished. {why or 'It was interrupted'}."
            if not outcome.problems:
                return
        outcome.curves["names"] = np.array(session.names)
        self._remember(name, outcome)
        self._echo(f"{name} {'failed' if outcome.problems else 'passed'}")

    def _remember(self, name: str, outcome: StageOutcome) -> None:
        latest = self._progress.latest
        attempt = Attempt(
            number=latest.number + 1 if latest else 1,
            time=time.strftime("%Y-%m-%d %H:%M:%S"),
            facts=key_of(self._facts),
            problems=tuple(outcome.problems),
            changes=tuple(self._changed()),
            figures=tuple(outcome.figures),
            recordings=tuple(outcome.recordings),
            fell=outcome.fell,
        )
        above = self._names[self._names.index(name) + 1 :]
        self._progress = self._progress.after(name, attempt, self._facts, above)
        self._ran.append(name)
        if self._path:
            save_progress(self._path, self._progress)
        self.curves.put(name, attempt, outcome.curves)


def _refuse_unattended(bench: Bench) -> None:
    if bench.sim is None and bench.person.keys is None:
        raise Refused("on hardware the rig needs a person at a terminal; use one, or rehearse with --sim")
