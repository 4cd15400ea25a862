"""`spinal calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.output import FAILED, JsonOption, print_json
from spinal.cli.robot_commands import WiringOption
from spinal.common.errors import Refused

HangingOption = Annotated[
    bool, typer.Option("--sim", help="Rehearse on a simulated robot that hangs from a rope.")
]
MiswireOption = Annotated[
    int | None,
    typer.Option(metavar="SEED", help="Shuffle the simulated robot's wiring, and add noise and mass errors."),
]
OptionalSeedOption = Annotated[int | None, typer.Option(metavar="N", help="Seed of the simulator's noise.")]


def calibrate(
    words: Annotated[list[str], typer.Argument(metavar="[STEP] ROBOT", help="A step, and the robot file.")],
    sim: HangingOption = False,
    wiring: WiringOption = None,
    miswire: MiswireOption = None,
    seed: OptionalSeedOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Accept changes to the file. Allows no motion.")] = False,
    pose: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=RAD|FILE", help="The pose for zeros, if not the rest pose. Repeatable."),
    ] = None,
    stops: Annotated[bool, typer.Option("--stops", help="Find the fine zero from the hard stops.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Find a robot's drives, IMU mounting, wiring, zeros and dynamics, and write them to its file.

    STEP is scan, imu, rough, wiring, zero or identify; or status, next or all. Without one, all that are
    left run in that order. Changes are shown before they are written, and the earlier file is kept.

    Example: spinal calibrate robot.yaml --sim --miswire 1
    """
    from spinal.calibration import api
    from spinal.calibration.pose_file import read_pose
    from spinal.calibration.setting import simulation
    from spinal.calibration.terminal import say

    if len(words) > 2 or (words[-1] in (*api.STEPS, *api.TOURS) and not Path(words[-1]).is_file()):
        raise Refused("give a step and then the robot file, as in: spinal calibrate scan robot.yaml")
    step, robot = ["all", *words][-2:]
    result = api.calibrate(
        step,
        robot,
        simulation(robot, sim, wiring, miswire, seed),
        yes=yes,
        pose=read_pose(pose or []),
        stops=stops,
        echo=say if as_json else lambda text: print(text, flush=True),
    )
    if as_json:
        print_json(result.as_json())
    raise typer.Exit(0 if result.ok else FAILED)
