"""`spinal convert`."""

from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption
from spinal.cli.output import print_json


def convert(
    recording: Annotated[Path, typer.Argument(metavar="FILE", help="A recording, or any of its parts.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A .csv, a .parquet, or a .mcap for ROS 2.")
    ],
    from_s: Annotated[
        float | None,
        typer.Option("--from", metavar="S", help="Seconds from the policy's start, as in a report."),
    ] = None,
    to_s: Annotated[
        float | None, typer.Option("--to", metavar="S", help="The end, on the same clock.")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Ticks to keep each second. By default, all.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="MJCF or URDF for a bag, in place of the recorded model."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a recording as a table with named columns, or as a ROS 2 bag with standard messages.

    Example: spinal convert fall.mcap -o fall.csv --from 10 --to 15 --rate 100
    """
    from rich.console import Console

    from spinal.api import convert as api

    with Console(stderr=True).status("Reading") as status:
        result = api.convert(
            recording,
            output,
            from_s=from_s,
            to_s=to_s,
            rate_hz=rate,
            model=model,
            progress=lambda done: status.update(f"Converted up to {done.to_s:,.0f} s"),
        )
    if as_json:
        print_json(vars(result) | {"output": str(output)})
        return
    for note in result.notes:
        print(f"Note: {note}")
    print(f"Wrote {output}: {result.ticks:,} ticks, from {result.from_s:.3f} to {result.to_s:.3f} s")
