"""`spinal setup`."""

from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption
from spinal.cli.output import FAILED, print_json


def setup(
    robot: Annotated[Path, typer.Argument(metavar="ROBOT", help="The robot file.")],
    yes: Annotated[
        bool, typer.Option("--yes", help="Write to devices and to the file without being asked.")
    ] = False,
    wait: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="The longest wait for a motor to be plugged in. 900 at a terminal, else 10 with --yes.",
        ),
    ] = None,
    ports: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Use the ports of `spinal sim --factory` in this folder, as SPINAL_PORTS also does.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the adapters, drives and IMU, configure new ones, and write their ports into the robot file.

    It asks for new Damiao and RobStride motors one at a time, and gives each its ID. Every write to a device
    is shown, confirmed, read back and logged. Nothing is enabled.

    Example: spinal setup robot.yaml
    """
    from spinal.calibration.session.terminal_person import say
    from spinal.calibration.setup import api

    result = api.setup(robot, yes=yes, wait_s=wait, ports=ports, echo=say)
    if as_json:
        print_json(result.as_json())
    if not result.ok:
        raise typer.Exit(FAILED)
