"""`spinal confirm`."""

from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption
from spinal.cli.output import print_json


def confirm(
    robot: Annotated[Path, typer.Argument(metavar="ROBOT", help="The robot file.")],
    fields: Annotated[
        list[str],
        typer.Argument(metavar="FIELD...", help="Groups, or fields such as ratio, zero_rad or imu.port."),
    ],
    joints: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN", help="Of the joints, only those that match, such as 'FL_*'. Repeatable."
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm without being asked.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show guessed values of a robot file, and mark them as confirmed by you.

    The groups are drives, limits, body, devices, and gaps: what the drives cannot guarantee. It also confirms
    a zero again after its joint's sign, ratio, drive, bus or id was edited. It opens no device. Comments and
    layout stay, and the earlier file is kept.

    Example: spinal confirm robot.yaml drives limits body
    """
    from spinal.calibration import confirm as api
    from spinal.calibration.session.terminal_person import say

    echo = say if as_json else lambda text: print(text, flush=True)
    result = api.confirm(robot, fields, joints=joints or (), yes=yes, echo=echo)
    if as_json:
        print_json(result.as_json())
