"""`spinal.report`: draw a recording as a page or a GIF."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from spinal.api.diagnosis import diagnose_run, needs_diagnosis
from spinal.common.errors import Refused
from spinal.common.files import refuse_input_as_output, refuse_other_kind, write_atomically
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.analysis.verdict import Verdict, judge
from spinal.reports.diagnosis.diagnose import RunDiagnosis
from spinal.reports.diagnosis.search import Progress
from spinal.reports.diagnosis.suspect import Suspect
from spinal.reports.run_page.gif import render_gif
from spinal.reports.run_page.page import render_page
from spinal.reports.run_page.timeline import Timeline

MAX_GIF_S = 30.0


@dataclass(frozen=True)
class Report:
    """The files that `report` has written, its verdicts and its diagnosis."""

    page: Path | None
    gif: Path | None
    verdicts: list[Verdict]  # one for each recording
    diagnosis: RunDiagnosis | None = None  # None if no recording was diagnosed

    @property
    def suspects(self) -> list[Suspect]:
        """The faults that would explain the run, the likeliest first."""
        return self.diagnosis.suspects if self.diagnosis else []


def report(
    recording: Path | str,
    other: Path | str | None = None,
    *,
    output: Path | str | None = "report.html",
    gif: Path | str | None = None,
    gif_span_s: tuple[float, float] | None = None,
    model: Path | str | None = None,
    diagnose: bool | None = None,
    progress: Progress | None = None,
) -> Report:
    """Write a page that works offline, with `other` laid over `recording`, or a GIF, or both.

    `gif_span_s` counts from the policy's start; by default it leads up to the first stop or the end.
    `model` is an MJCF or URDF file to use in place of the recorded one.
    The first run that failed or tracked badly is diagnosed, unless `diagnose` is False. If it is True and
    there is no such run, `recording` is. `progress` gets the work that is done, and all of it.
    """
    page_path, gif_path, model_path = (None if each is None else Path(each) for each in (output, gif, model))
    paths = [Path(each) for each in (recording, other) if each is not None]
    _check_span(gif_span_s, gif_path)
    if page_path and gif_path and page_path.resolve() == gif_path.resolve():
        raise Refused(f"{gif_path}: cannot hold both the page and the GIF; give each a file of its own")
    for path, signatures in ((page_path, (b"<!doctype html", b"<html")), (gif_path, (b"gif8",))):
        if path:
            refuse_input_as_output(path, [*paths, *filter(None, [model_path])])
            refuse_other_kind(path, signatures)
    runs = [RunDigest(path, model_path, gif_span_s) for path in paths]
    timeline, verdicts = Timeline(runs), [judge(run) for run in runs]
    suspected = [] if diagnose is False else [*filter(needs_diagnosis, runs), *(runs if diagnose else [])]
    diagnosis = _diagnose(suspected[0], model_path, progress) if suspected else None
    if diagnosis and diagnosis.suspects:
        place = runs.index(suspected[0])
        verdicts[place] = _with_suspect(verdicts[place], diagnosis.suspects[0])
    contents = {page_path: render_page(timeline, verdicts, diagnosis).encode()} if page_path else {}
    if gif_path:
        contents[gif_path] = render_gif(timeline, *_gif_span(timeline, runs, gif_span_s))
    for path, content in contents.items():
        write_atomically(path, content)
    return Report(page_path, gif_path, verdicts, diagnosis)


def write_gif(recording: Path | str, output: Path | str, span_s: tuple[float, float] | None = None) -> None:
    """Write the report's animation alone. It needs no GPU and no display."""
    report(recording, output=None, gif=output, gif_span_s=span_s, diagnose=False)


def _diagnose(run: RunDigest, model: Path | None, progress: Progress | None) -> RunDiagnosis:
    try:
        return diagnose_run(run, model, progress)
    except Exception as error:  # a solver can fail on wild readings, and such a run needs its page most
        return RunDiagnosis(run.path, [], f"The search for the fault failed: {error}")


def _with_suspect(verdict: Verdict, suspect: Suspect) -> Verdict:
    """Lead the verdict with the suspect. It is no pass, because a policy can hide a fault and still walk."""
    if verdict.stop_cause:  # the stop's own cause is certain, and the suspect may be unrelated to it
        return verdict
    details = [f"The likeliest fault: {suspect.summary}.", *verdict.details]
    return replace(verdict, status="warn" if verdict.status == "pass" else verdict.status, details=details)


def _check_span(span_s: tuple[float, float] | None, gif: Path | None) -> None:
    if span_s and not gif:
        raise Refused("--gif-span: says which seconds a GIF shows; add --gif")
    if span_s and not (math.isfinite(span_s[0]) and 0 < span_s[1] - span_s[0] <= MAX_GIF_S):
        raise Refused(f"--gif-span: should be a start and a later end, at most {MAX_GIF_S:g} s apart")


def _gif_span(
    timeline: Timeline, runs: Sequence[RunDigest], wanted_s: tuple[float, float] | None
) -> tuple[float, float]:
    run = min(runs, key=lambda each: not each.stops)
    start_s, end_s = wanted_s or (run.focus.start_s - run.origin_s, run.focus.end_s - run.origin_s)
    first_s, last_s = timeline.span_s
    if start_s > last_s or end_s < first_s:
        raise Refused(f"--gif-span: should lie within the run, from {first_s:.1f} to {last_s:.1f} s")
    return max(start_s, first_s), min(end_s, last_s)
