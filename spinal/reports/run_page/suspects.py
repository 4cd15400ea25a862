"""The section on the faults that would explain the run."""

from spinal.reports.diagnosis.diagnose import RunDiagnosis
from spinal.reports.diagnosis.suspect import Chart, Suspect
from spinal.reports.html import Block, Series, code, folded, grid, note, plot, section, text, verdict
from spinal.reports.run_page.timeline import Timeline, TimelineRun

_RECORDED, _WITH_FAULT, _WITHOUT = "#1f6fd0", "#e07b00", "#9aa3ad"


def suspects(timeline: Timeline, diagnosis: RunDiagnosis) -> Block:
    """Show the first suspect in full, and fold the others."""
    shown, blocks = next(each for each in timeline if each.run.path == diagnosis.recording), []
    for rank, suspect in enumerate(diagnosis.suspects, 1):
        parts = _suspect(shown, suspect, rank)
        blocks += parts if rank == 1 else [folded(f"{rank}. {suspect.summary}", *parts)]
    return section(shown.named("Suspects"), *blocks, text(diagnosis.note) if diagnosis.note else None)


def _suspect(shown: TimelineRun, suspect: Suspect, rank: int) -> list[Block]:
    return [
        verdict("warn", f"{rank}. {suspect.summary}", *suspect.evidence),
        note("To confirm it:"),
        code(suspect.confirm),
        grid(*(_plot(shown, chart) for chart in suspect.charts)),
    ]


def _plot(shown: TimelineRun, chart: Chart) -> Block:
    series = [
        Series(name, chart.time_s - shown.run.origin_s, values, colour=_colour(name))
        for name, values in reversed(chart.curves.items())  # so that the first is on top
    ]
    x_label = "s from the policy's start" if shown.run.started else "s"
    return plot(chart.title, series, x_label, chart.unit, height_px=240)


def _colour(curve: str) -> str:
    return _WITHOUT if "without" in curve else _WITH_FAULT if "with" in curve else _RECORDED
