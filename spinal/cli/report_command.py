"""`spinal report`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption
from spinal.cli.output import print_json


def report(
    recording: Annotated[Path, typer.Argument(metavar="FILE", help="A recording, or any of its parts.")],
    other: Annotated[Path | None, typer.Argument(metavar="OTHER", help="A recording to lay over it.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page.")] = Path(
        "report.html"
    ),
    gif: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the animation as a GIF.")
    ] = None,
    gif_span: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="FROM TO", help="Seconds of the policy in the GIF. By default, its last ones."),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="MJCF or URDF to use, in place of the recorded model."),
    ] = None,
    diagnose: Annotated[
        bool | None,
        typer.Option(
            "--diagnose/--no-diagnose",
            help="Search for the fault, or do not. By default, only if the run failed or tracked badly.",
            show_default=False,
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a recording as one page that works offline: why it stopped, the suspects, an animation, and plots.

    Example: spinal report robot.mcap simulator.mcap -o report.html
    """
    from spinal.api import report as api
    from spinal.cli.printing import diagnosis_output

    with diagnosis_output.diagnosis_bar() as show:
        result = api.report(
            recording,
            other,
            output=output,
            gif=gif,
            gif_span_s=gif_span,
            model=model,
            diagnose=diagnose,
            progress=show,
        )
    if as_json:
        verdicts = [asdict(verdict) for verdict in result.verdicts]
        written = {"page": str(output), "gif": gif and str(gif)}
        print_json(written | {"verdicts": verdicts} | diagnosis_output.diagnosis_json(result.diagnosis))
        return
    for path, verdict in zip((recording, other), result.verdicts, strict=False):
        print(f"{path}: {verdict.headline}.", *verdict.details, sep="\n  ")
    if result.diagnosis:
        diagnosis_output.print_diagnosis(result.diagnosis)
    print(f"Wrote {output}" + (f" and {gif}" if gif else ""))
