"""Diagnoses a recording, and simulates the run with each suspected fault."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spinal.api.connection import Simulation, connect
from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.common.ros1 import Rows
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.analysis.verdict import OFF_COMMAND, SATURATED_SHARE, judge
from spinal.reports.diagnosis import comparison
from spinal.reports.diagnosis.comparison import SimulatedRun
from spinal.reports.diagnosis.diagnose import RunDiagnosis, diagnose, model_file
from spinal.reports.diagnosis.hypotheses import NO_FAULT, Hypothesis
from spinal.reports.diagnosis.samples import POLICY_PHASES, Excerpt, read_excerpt
from spinal.reports.diagnosis.search import Progress
from spinal.reports.drawing.model_source import find_model
from spinal.robot.joint_arrays import grippers
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.run_sequence import RunSequence
from spinal.runtime.recording.reader import Recording
from spinal.runtime.recording.tuning_events import TUNED
from spinal.runtime.setup.stale_rules import refuse_unfed

BADLY_TRACKED = 0.6  # of the speed errors at which the verdict warns
STEP_S, LONGER_S = 0.02, 1.5  # a simulation goes on past the recording, as it may fail a little later
SEARCH_PERCENT = 60  # of the progress; the simulations take the rest


def needs_diagnosis(run: RunDigest) -> bool:
    """Return whether the run failed or tracked badly."""
    is_off_command = (run.motion.error.mean > BADLY_TRACKED * np.array(OFF_COMMAND)).any()
    is_saturated = (run.saturation.mean[~grippers(run.robot)] > SATURATED_SHARE).any()
    is_steered = run.floating and run.commands.has_speeds
    return bool(judge(run).status == "fail" or is_saturated or (is_steered and is_off_command))


def diagnose_run(
    run: RunDigest, model: Path | None = None, progress: Progress | None = None, simulate: bool = True
) -> RunDiagnosis:
    """Rank the suspects. `model` replaces the recorded one. The simulations do not change the ranks."""
    show = progress or (lambda done, total: None)
    show(0, 100)
    excerpt = read_excerpt([Recording(part.path) for part in run.parts])
    with model_file(find_model(run.parts[0], model)) as path:
        found = diagnose(run, excerpt, path, lambda done, total: show(SEARCH_PERCENT * done // total, 100))
        if simulate and path and found.suspects:
            found = _with_simulations(found, run, excerpt, path, show)
    show(100, 100)
    return found


def _with_simulations(
    found: RunDiagnosis, run: RunDigest, excerpt: Excerpt, model: Path, show: Progress
) -> RunDiagnosis:
    faults, simulated = [NO_FAULT, *(each.fault for each in found.suspects)], []
    try:
        _refuse_unrepeatable(run, excerpt.ticks)
        for done, fault in enumerate(faults, 1):
            simulated.append(_simulate(run, excerpt.ticks, model, fault))
            show(SEARCH_PERCENT + (100 - SEARCH_PERCENT) * done // len(faults), 100)
    except Exception as error:  # the suspects stand without it; a policy may need a program's own terms
        notes = found.note, f"The suspects could not be simulated: {error}"
        return replace(found, note=" ".join(filter(None, notes)))
    suspects = [
        comparison.compared(suspect, run.robot, excerpt.ticks, own, simulated[0])
        for suspect, own in zip(found.suspects, simulated[1:], strict=True)
    ]
    return replace(found, suspects=suspects)


def _refuse_unrepeatable(run: RunDigest, ticks: Rows) -> None:
    """Refuse a run that its first policy and its commands alone would not repeat."""
    head = run.parts[0]
    refuse_unfed(head.policy, simulated=True)
    if head.policy.spec.stream:
        raise Refused("the targets of a stream came from a program")
    if (ticks["policy"][np.isin(ticks["phase"], POLICY_PHASES)] != head.about["policy"]).any():
        raise Refused("the run switched to another policy")
    events = (each for each in run.events if each.get("time_ns", 0) <= ticks["time_ns"][-1])
    if any(str(each.get("text")).startswith(TUNED) for each in events):
        raise Refused("the policy was tuned during the run")


def _simulate(run: RunDigest, ticks: Rows, model: Path, fault: Hypothesis) -> SimulatedRun:
    """Run the recorded policy with the recorded commands, from the simulator's own start."""
    head, running = run.parts[0], ticks[np.isin(ticks["phase"], POLICY_PHASES)]
    robot = run.robot.model_copy(update={"model": str(model.resolve())})
    time_s = (running["time_ns"] - running["time_ns"][:1]) / SECOND
    wiring, faults = comparison.with_fault(robot, fault, comparison.start_s(ticks))
    sim = Simulation(lockstep=True, wiring=wiring, faults=faults)
    with connect(robot, head.policy, sim, record=False, alone=True) as connection:
        reader, batches = connection.tick_reader(), list[Rows]()
        values = head.policy.spec.resolved_command().size

        def follow(seconds: float) -> None:
            if values and len(running) and Phase.READY <= connection.phase <= Phase.RUNNING:
                row = min(int(np.searchsorted(time_s, connection.policy_time_s)), len(running) - 1)
                connection.command(*running["command"][row, :values].tolist(), hold=True)
            connection.wait(seconds)
            if batch := reader.read(settled=True):
                batches.append(batch.ticks)

        RunSequence(connection, at_rest=True).reach(Phase.RUNNING, follow, STEP_S)
        while (
            connection.phase == Phase.RUNNING and connection.policy_time_s < time_s.max(initial=0) + LONGER_S
        ):
            follow(STEP_S)
        return SimulatedRun(np.concatenate(batches), connection.stop_cause, connection.policy_time_s)
