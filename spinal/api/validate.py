"""Validation: many lockstep episodes of the deployed code, scored and swept."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from spinal.api.connection import Simulation, Terms, as_policy, connect
from spinal.common.errors import Refused
from spinal.common.files import refuse_input_as_output, write_atomically
from spinal.common.schema import validated
from spinal.policies.policy_file import PolicyFile
from spinal.reports.validation_page import report_page
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.setup.stale_rules import refuse_unfed
from spinal.sim_harness.plant.variation import Variation
from spinal.sim_harness.validation.causes import with_cause
from spinal.sim_harness.validation.episodes import DELAY, EpisodePlan
from spinal.sim_harness.validation.host_gains import host_gain_notes
from spinal.sim_harness.validation.job import Job, RemoteJob
from spinal.sim_harness.validation.journal import journal
from spinal.sim_harness.validation.judging import judge
from spinal.sim_harness.validation.limits import fine_values, with_payloads
from spinal.sim_harness.validation.measured_dynamics import centred, without_delays
from spinal.sim_harness.validation.outcome import EpisodeOutcome
from spinal.sim_harness.validation.ray_cluster import on_ray
from spinal.sim_harness.validation.rollout import Rollout
from spinal.sim_harness.validation.scenario import FORMAT, Scenario, load_scenario, scenario_text
from spinal.sim_harness.validation.task import task_of
from spinal.sim_harness.validation.verdict import Validation, conclude, fine_delays
from spinal.sim_harness.validation.workers import MAX_WORKERS, on_cores

REPORT, RESULT, SCENARIO = "report.html", "validation.json", "scenario-used.yaml"


def validate(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    scenario: Scenario | Path | str | None = None,
    *,
    output: Path | str | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    wiring: Robot | Path | str | None = None,
    truth: bool = False,
    terms: Terms | Sequence[str] = (),
    variation: Variation | None = None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Validation:
    """Score a policy over many episodes, and find how much delay and model error it takes.

    With an `output` folder it writes a report there, and resumes if it was interrupted.
    `episodes` (randomised ones) and `seed` overrule the scenario, and `variation` its nominal conditions.
    `terms` are functions, or options as for `--term`.
    `ray` is the address of a cluster; without it, `workers` processes run here, or one a core.
    """
    if workers is not None and (ray or not 1 <= workers <= MAX_WORKERS):
        raise Refused(f"--workers {workers}: should be from 1 to {MAX_WORKERS}, and left out with --ray")
    job = _job(robot, policy, scenario, episodes, seed, wiring, truth, terms, variation)
    plan, folder = job.plan, None if output is None else Path(output)
    source = Path(scenario) if isinstance(scenario, Path | str) else None
    outputs = [REPORT, RESULT, SCENARIO] if variation or isinstance(scenario, Scenario) else [REPORT, RESULT]
    for name in outputs if folder else ():
        refuse_input_as_output(Path(output or "", name), filter(None, [*_inputs(job), source]))
    sim = Simulation(True, job.wiring, truth=truth, variation=plan.scenario.nominal)
    with connect(job.robot, job.policy, sim, job.load_terms(), False, alone=True):
        pass  # refuses a pair that cannot run, and loads the kernels for every worker
    outcomes: dict[str, EpisodeOutcome] = {}
    with ExitStack() as stack:
        pool = on_ray(RemoteJob.of(_run, job), ray) if ray else on_cores(partial(_run, job), workers)
        run_all = stack.enter_context(pool)
        save_outcome = stack.enter_context(journal(folder, job.fingerprint(), outcomes)) if folder else None

        def finish(names: Iterable[str]) -> None:
            missing = [name for name in names if name not in outcomes]
            total = len(outcomes) + len(missing)
            progress(len(outcomes), total)
            for outcome in run_all(missing):
                outcomes[outcome.name] = outcome
                if save_outcome:
                    save_outcome(outcome)
                progress(len(outcomes), total)

        finish(plan.first_round())
        finish(name for delay_ms in fine_delays(plan, outcomes) for name in plan.names(DELAY, delay_ms))
        fine = fine_values(plan, outcomes).items()
        finish(name for group, values in fine for value in values for name in plan.names(group, value))
        if SCENARIO in outputs:  # the commands that reproduce episodes need it as a file
            source = Path(output or "", SCENARIO)
        compared = plan, outcomes, job.robot, partial(job.command, source, folder or Path())
        validation = with_cause(conclude(*compared), *compared)
        if folder:
            validation = replace(validation, report=str(folder / REPORT))
            title = f"Validation of {job.policy.path.name} on {job.robot.name}"
            texts = {
                REPORT: report_page(title, plan, outcomes, validation),
                RESULT: json.dumps(validation.as_json(), indent=1, allow_nan=False),
                SCENARIO: scenario_text(plan.scenario),
            }
            for name in outputs:
                write_atomically(folder / name, texts[name].encode())
    return validation


def run_episode(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    name: str,
    scenario: Scenario | Path | str | None = None,
    *,
    record: Path | str | None = None,
    seed: int | None = None,
    wiring: Robot | Path | str | None = None,
    truth: bool = False,
    terms: Terms | Sequence[str] = (),
    variation: Variation | None = None,
) -> EpisodeOutcome:
    """Run one episode of a validation, exactly as it ran there."""
    job = _job(robot, policy, scenario, None, seed, wiring, truth, terms, variation)
    if record:
        source = [Path(scenario)] if isinstance(scenario, Path | str) else []
        refuse_input_as_output(Path(record), [*_inputs(job), *source])
    return _run(job, name, record)


def _job(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    scenario: Scenario | Path | str | None,
    episodes: int | None,
    seed: int | None,
    wiring: Robot | Path | str | None,
    truth: bool,
    terms: Terms | Sequence[str],
    variation: Variation | None = None,
) -> Job:
    robot, policy = as_robot(robot), as_policy(policy)
    refuse_unfed(policy, simulated=True)
    source = scenario if isinstance(scenario, Path | str) else "scenario"
    chosen = load_scenario(scenario) if isinstance(scenario, Path | str) else scenario
    content = (chosen or Scenario(format=FORMAT)).model_dump()
    content["randomised"] |= {} if episodes is None else {"episodes": episodes}
    content["nominal"] |= variation.model_dump(exclude_unset=True) if variation else {}
    chosen = validated(Scenario, content | ({} if seed is None else {"seed": seed}), "options")
    true_robot = as_robot(wiring or robot)
    task = task_of(true_robot, policy.spec, chosen.commands, source)
    task = replace(task, notes=task.notes + host_gain_notes(robot, policy.spec))
    plan = EpisodePlan(
        with_payloads(centred(chosen, true_robot), true_robot), task, not true_robot.fixed_base
    )
    return Job(robot, true_robot, policy, plan, truth, tuple(terms) if isinstance(terms, Sequence) else terms)


def _inputs(job: Job) -> list[Path]:
    return [
        job.robot.path,
        job.wiring.path,
        job.wiring.model_path,
        job.policy.path,
        *job.term_files().values(),
    ]


def _run(job: Job, name: str, record: Path | str | None = None) -> EpisodeOutcome:
    episode = job.plan.episode(name)
    wiring = without_delays(job.wiring)
    sim = Simulation(True, wiring, truth=job.truth, seed=episode.seed, variation=episode.conditions)
    with connect(job.robot, job.policy, sim, job.load_terms(), record or False, alone=True) as connection:
        assert connection.simulator
        rollout = Rollout(connection, connection.wait, connection.simulator, episode)
        rollout.run(job.plan.scenario.thresholds.max_tilt_rad)
        outcome = judge(rollout, job.plan)
        if connection.recorder:
            connection.recorder.add_result(episode=episode.name, faults=connection.simulator.faults.planned)
            rollout.stop_robot()
    return outcome
