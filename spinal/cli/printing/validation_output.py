"""What `spinal validate` prints."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from spinal.cli.output import print_json
from spinal.sim_harness.validation import result_text
from spinal.sim_harness.validation.episodes import DELAY, NOMINAL, RANDOM
from spinal.sim_harness.validation.hand_overs import HandOverValidation
from spinal.sim_harness.validation.measured_dynamics import BY_FILE_KEY
from spinal.sim_harness.validation.outcome import KINDS, EpisodeOutcome, Measure
from spinal.sim_harness.validation.scenario import VARIABLES
from spinal.sim_harness.validation.verdict import ADVICE, Validation

LOGGED_STEPS = 10  # lines of progress where there is no terminal
SHOWN_FAILURES = 5


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that shows the progress. The bar has no thread, which would make forking unsafe."""
    console = Console(stderr=True, highlight=False)
    columns = ("episodes", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    bar = Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    )
    logged: int | None = None  # the count in the last line

    def show(done: int, total: int) -> None:
        nonlocal logged
        if logged is None:
            logged = done
            if done:
                console.print(f"Resuming after {done} episodes.")
        elif LOGGED_STEPS * done // total > LOGGED_STEPS * logged // total and not console.is_terminal:
            logged = done
            console.print(f"{done} of the {total} episodes planned so far")
        bar.update(task, completed=done, total=total, refresh=True)

    task = bar.add_task("", total=None)
    with bar:
        yield show


def print_hand_overs(validation: HandOverValidation) -> None:
    """Print a line for each kind of trial, and one for each that failed."""
    for (to, kind, command), group in groupby(
        validation.trials, lambda each: (each.to, each.kind, each.command)
    ):
        trials, moving = list(group), f" at {','.join(f'{each:g}' for each in command)}" if command else ""
        what = {"switch": f"{validation.policy}{moving} to {to}", "end": f"{to} to its end{moving}"}
        passed = [trial for trial in trials if not trial.failure]
        line = f"{what.get(kind, f'a stop during {to}')}: {len(passed)} of {len(trials)} passed"
        if passed:
            line += f"; largest tilt {max(each.max_tilt_rad for each in passed):.2f} rad"
            line += f", longest wait {max(each.waited_s for each in passed):.2f} s"
        print(line)
        for trial in (each for each in trials if each.failure):
            print(f"  {trial.name}, at {trial.at_s:.2f} s: {trial.failure}: {trial.message}")
    print("Passed." if validation.passed else "FAILED. To see one, add: --episode NAME --record FILE.mcap")


def _measure_lines(measures: Iterable[Measure]) -> Iterator[str]:
    for each in measures:
        kind = KINDS[each.name]
        figures = f"{each.figure} (limit {each.bound})"
        if kind.score:
            mark = "-" if each.value is None else "pass" if each.passed else "FAIL"
            yield f"{kind.score:11} {mark:4}  {kind.label}: {figures}"


def _failure_lines(validation: Validation) -> Iterator[str]:
    """Show the first failures. Those of a sweep are expected, unless the validation failed."""
    failures = validation.failures
    unexpected = [each for each in failures if each.episode.startswith((NOMINAL, RANDOM))]
    shown = (unexpected if validation.passed else failures)[:SHOWN_FAILURES]
    for each in shown:
        yield f"{result_text.failure(each)}\n  {each.reproduce}"
    if others := len(failures) - len(shown):
        reason = "" if unexpected else " in the sweeps, which look for the policy's limits"
        yield f"{others} {'more ' if shown else ''}episode(s) failed{reason}. The report lists them."
    if failures:
        yield ""


def print_validation(validation: Validation) -> None:
    lines = list(_failure_lines(validation))
    lines += [f"Note: {note}" for note in validation.notes]
    lines += _measure_lines(each for score in validation.scores.values() for each in score.measures)
    lines.append(f"{'randomised':17} {result_text.rate(validation.randomised)}")
    lines.append(f"{'delay margin':17} {result_text.margin(validation)}")
    if (delay_ms := validation.measured_delay_ms) is not None:
        lines.append(f"{'measured delay':17} {result_text.measured_delay(validation, delay_ms)}")
    for variable, sweep in validation.sweeps.items():
        if variable != DELAY:
            lines.append(f"{VARIABLES[variable].label:17} {result_text.breaks(variable, sweep)}")
    lines += [f"{result_text.finding(each)}. {ADVICE[each.name]}" for each in validation.findings]
    if validation.training_ranges:
        lines.append("\nRandomise these in the next training:")
    for key, each in validation.training_ranges.items():
        label, unit, _ = BY_FILE_KEY[key]
        figures = f"{result_text.span(each.low, each.high)} {unit}".rstrip()
        lines.append(f"  {label:15} {figures} ({len(each.joints)} joint(s) measured)")
    lines.append(f"\n{result_text.headline(validation)}. Report: {validation.report}")
    if validation.likeliest_cause:
        lines += [f"{result_text.cause(validation)}. {validation.advice}", f"Next: {validation.next_command}"]
        lines.append("All that failed:")
    print(*lines, *(f"  {problem}" for problem in validation.problems), sep="\n")


def print_episode(outcome: EpisodeOutcome, record: Path | None, as_json: bool) -> None:
    if as_json:
        fields = {key: value for key, value in asdict(outcome).items() if key != "trace"}
        print_json({"passed": not outcome.failure, **fields, "recording": record and str(record)})
        return
    ending = f"failed after {outcome.time_s:.1f} s: {outcome.message}" if outcome.failure else "survived"
    print(*_measure_lines(outcome.measures), f"{outcome.name} {ending}", sep="\n")
    if record:
        print(f"To see it: spinal report {shlex.quote(str(record))} -o report.html")
