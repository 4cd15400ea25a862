"""`spinal train arm`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption
from spinal.cli.output import FAILED, print_json


def arm(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the policies and their report.")
    ] = Path("arm"),
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31, help="Seed of both methods.")] = 0,
    episodes: Annotated[int, typer.Option(metavar="N", min=1, max=10**7, help="Of Q-learning.")] = 40_000,
    steps: Annotated[int, typer.Option(metavar="N", min=1, max=10**7, help="Of DQN.")] = 160_000,
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, max=961, help="Start cells to try in MuJoCo.")
    ] = 961,
    bundled: Annotated[
        bool, typer.Option("--bundled", help="Train nothing: score the policies that come with Spinal.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Teach the bundled arm to reach, by tabular Q-learning and by DQN, and score both from every start.

    Example: spinal train arm -o arm
    """
    from spinal.training.arm import recipe, task

    def print_progress(line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    if bundled:
        outcome = recipe.score_bundled(output, trials, print_progress)
    else:
        outcome = recipe.train(output, seed, episodes, steps, trials, print_progress)
    if as_json:
        print_json(outcome.as_json())
    else:
        for name, score in outcome.scores.items():
            on_grid, in_mujoco = score.describe()
            print(
                f"{name} {'passed' if score.passed else 'FAILED'}\n  grid    {on_grid}\n  MuJoCo  {in_mujoco}"
            )
        policy = outcome.scores[recipe.NETWORK].policy.path
        print(f"Heat maps and paths: {outcome.page}")
        print(f"To run one: {shlex.join(['spinal', 'run', str(task.ROBOT_FILE), str(policy), '--lockstep'])}")
    raise typer.Exit(0 if outcome.passed else FAILED)
