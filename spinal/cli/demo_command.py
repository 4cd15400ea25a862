"""`spinal demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spinal.cli.output import JsonOption, print_json
from spinal.cli.run_command import perform, status_of, with_options_of_a_run


@with_options_of_a_run("sim", "read_only", "at_rest")
def demo(
    robot: Annotated[str, typer.Argument(metavar="ROBOT", help="quadruped or arm.")] = "quadruped",
    policy: Annotated[
        str | None, typer.Option(metavar="NAME", help="walk or walk-delta; for the arm, dqn or q-table.")
    ] = None,
    command: Annotated[
        str | None, typer.Option(metavar="VX,VY,YAW", help="Velocity, in m/s and rad/s. 0.8,0,0 by default.")
    ] = None,
    duration: Annotated[
        float | None, typer.Option(metavar="S", help="Of policy time. 8 by default, or 3 for the arm.")
    ] = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Run a bundled robot through emulated CAN, then draw the run. It takes the keys of `spinal run`.

    Example: spinal demo arm
    """
    from spinal.api.demo import final_distance_m, find_demo

    shown = find_demo(robot)
    if not options["gamepad"]:
        command, duration = command or shown.command, shown.duration_s if duration is None else duration
    options |= {"sim": True, "command": command or "0,0,0", "duration": duration}
    result = perform(shown.robot, shown.policy(policy), **options)
    from spinal.api.report import report
    from spinal.cli.status import print_summary

    page, distance_m, closing = None, None, []
    if result.recording and not result.dropped_ticks:
        page = Path(result.recording).with_name("spinal-demo.html")
        report(result.recording, output=page)
        if (distance_m := final_distance_m(result.recording)) is not None:
            closing.append(f"tip     ended {100 * distance_m:.1f} cm from its target")
        closing.append(f"Open the report: {page.as_uri()}")
    if as_json:
        print_json(result.as_json() | {"report": page and str(page), "tip_error_m": distance_m})
    else:
        print_summary(result, closing)
    raise typer.Exit(status_of(result))
