"""Assembles the report's page from its sections."""

from collections.abc import Sequence
from importlib.resources import files

from spinal.reports.analysis.verdict import Verdict
from spinal.reports.diagnosis.diagnose import RunDiagnosis
from spinal.reports.html import page
from spinal.reports.run_page import base_sections, drive_sections, overview
from spinal.reports.run_page.animation import animation
from spinal.reports.run_page.suspects import suspects
from spinal.reports.run_page.timeline import Timeline


def render_page(
    timeline: Timeline, verdicts: Sequence[Verdict], diagnosis: RunDiagnosis | None = None
) -> str:
    here, names = files(__package__), dict.fromkeys(shown.run.robot.name for shown in timeline)
    scripts = files("spinal.reports.drawing") / "scene.js", here / "animation.js"
    return page(
        f"{' and '.join(names)}: {' against '.join(shown.file for shown in timeline)}",
        *(block for pair in zip(timeline, verdicts, strict=True) for block in overview.headline(*pair)),
        suspects(timeline, diagnosis) if diagnosis else None,
        overview.events(timeline),
        overview.policies(timeline),
        animation(timeline),
        base_sections.velocity(timeline),
        base_sections.balance(timeline),
        base_sections.command(timeline),
        base_sections.tip(timeline),
        drive_sections.joints(timeline),
        drive_sections.spectra(timeline),
        base_sections.gait(timeline),
        drive_sections.temperatures(timeline),
        drive_sections.timing(timeline),
        overview.provenance(timeline),
        scripts=["".join(script.read_text("utf-8") for script in scripts)],
        style=(here / "animation.css").read_text("utf-8"),
    )
