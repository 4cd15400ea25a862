"""`spinal compile`."""

from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption, RobotArgument, SimTruthOption, TermOption
from spinal.cli.output import FAILED, print_json


def compile_(
    robot: RobotArgument,
    policies: Annotated[
        list[Path] | None, typer.Argument(metavar="POLICY...", help="Without one, it compiles for a stream.")
    ] = None,
    stream: Annotated[bool, typer.Option("--stream", help="Also for targets that a program sends.")] = False,
    no_sim: Annotated[bool, typer.Option("--no-sim", help="Leave out the simulator's code.")] = False,
    term: TermOption = None,
    sim_truth: SimTruthOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compile now all that a robot and its policies need, so that no run waits. It opens no device.

    Run it after each installation or upgrade. It covers run, serve, lockstep and replay.

    Example: spinal compile robot.yaml policy.onnx
    """
    from spinal.api import precompile
    from spinal.api.connection import PolicySource
    from spinal.api.stream import Stream
    from spinal.policies.pipeline.user_terms import load_terms

    given: list[PolicySource] = [*(policies or ()), *([Stream()] if stream else ())]
    terms = load_terms(term or [])
    result = precompile.compile(robot, given, simulator=not no_sim, sim_truth=sim_truth, terms=terms)
    if as_json:
        print_json(result.as_json())
    else:
        for note in result.notes:
            print(f"Note: {note}")
        if result.ok and result.compiled:
            print(f"Compiled {result.compiled} piece(s) in {result.seconds:.0f} s, kept in {result.folder}.")
        elif result.ok:
            print(f"Everything was compiled already, in {result.folder}.")
    raise typer.Exit(0 if result.ok else FAILED)
