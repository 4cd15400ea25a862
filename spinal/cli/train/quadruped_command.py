"""`spinal train quadruped`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from spinal.cli.options import JsonOption
from spinal.cli.output import print_json
from spinal.common.errors import Refused

STEPS = 12_000_000


def quadruped(
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="walk or walk-delta.")] = "walk",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: POLICY.onnx.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, max=10**10, help="Policy steps in the whole run.")] = STEPS,
    minutes: Annotated[
        float | None, typer.Option(help="Stop after this long. The same command resumes.")
    ] = None,
    checkpoints: Annotated[
        Path, typer.Option(metavar="FOLDER", help="For the checkpoint and the log of rewards.")
    ] = Path("checkpoints"),
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train a walking policy for the bundled quadruped with PPO. It resumes from its checkpoint.

    Example: spinal train quadruped walk -o walk.onnx
    """
    if minutes is not None and not minutes > 0:
        raise Refused(f"--minutes: {minutes:g} should be more than 0")
    from rich.console import Console
    from rich.progress import Progress

    try:
        from spinal.training.quadruped.recipe import Training
    except ModuleNotFoundError as error:
        raise Refused(f"training needs {error.name}; in Spinal's clone: pip install '.[train]'") from None
    from spinal.training.quadruped.rewards import TERMS

    name, console = policy.lower(), Console(stderr=True, highlight=False)
    training = Training(name, output or Path(f"{name}.onnx"), checkpoints, seed)
    sizes = training.learner.reward_sizes()
    console.print(f"Rewards at step {training.learner.steps:,}:\n{'':28}{'weight':>8}{'a step':>8}")
    for term in TERMS:
        console.print(f"  {term.group:12}{term.name:14}{term.weight:8g}{sizes[term.name]:8.3f}")
    with Progress(console=console) as progress:
        bar = progress.add_task(name, total=steps, completed=training.learner.steps)

        def show(row: dict[str, float]) -> None:
            status = f"reward {row['reward']:.2f}, {row['level']:.0%} of full speed"
            progress.update(bar, completed=row["steps"], description=f"{name}: {status}")

        result = training.run(steps, math.inf if minutes is None else 60 * minutes, show)
    if as_json:
        print_json({key: str(v) if isinstance(v, Path) else v for key, v in asdict(result).items()})
    else:
        print(f"Wrote {result.policy} after {result.steps:,} steps and {result.cpu_s / 60:.1f} CPU minutes.")
        print(f"Rewards are in {result.log}." + ("" if result.finished else " Run this again to go on."))
