"""Shows the progress of a diagnosis, and prints its suspects."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn

from spinal.reports.diagnosis.diagnose import RunDiagnosis

_JSON_FIELDS = ("kind", "joints", "summary", "evidence", "confirm")


@contextmanager
def diagnosis_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that shows the progress on a terminal. The bar appears at its first call."""
    console, columns = Console(stderr=True), ("Searching for the fault", BarColumn(), TaskProgressColumn())
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", completed=-1, visible=False)

        def show(done: int, total: int) -> None:
            if done != bar.tasks[0].completed:
                bar.update(task, completed=done, total=total, visible=True, refresh=True)

        yield show


def diagnosis_json(diagnosis: RunDiagnosis | None) -> dict[str, Any]:
    suspects = diagnosis.suspects if diagnosis else []
    return {
        "suspects": [{name: getattr(each, name) for name in _JSON_FIELDS} for each in suspects],
        "diagnosis": diagnosis and {"recording": str(diagnosis.recording), "note": diagnosis.note},
    }


def print_diagnosis(diagnosis: RunDiagnosis) -> None:
    if diagnosis.suspects:
        print(f"Suspects for {diagnosis.recording}, the likeliest first:")
    for rank, each in enumerate(diagnosis.suspects, 1):
        print(f"  {rank}. {each.summary}.", *each.evidence, f"To confirm it: {each.confirm}", sep="\n     ")
    if diagnosis.note:
        print(diagnosis.note)
