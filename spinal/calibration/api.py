"""`spinal.calibrate` and its result."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from spinal.api.connection import Simulation
from spinal.calibration.file_edits.robot_document import RobotDocument
from spinal.calibration.identify import Masses
from spinal.calibration.session.bench_setup import open_bench
from spinal.calibration.session.person import Interrupted
from spinal.calibration.session.terminal_person import TerminalPerson, say
from spinal.calibration.step_runner import SETTLED, StepOutcome, StepRunner
from spinal.calibration.steps.factory_built import skipped_steps
from spinal.calibration.steps.pose_file import checked_pose
from spinal.calibration.steps.step_list import STEPS
from spinal.calibration.steps.zero import ZeroOptions
from spinal.common.errors import Refused, suggest
from spinal.robot.guesses import next_commands
from spinal.robot.robot_file import Robot
from spinal.runtime.setup.compatibility import guesses

STEP_GROUPS = ("all", "next", "status")
NAMES = (*STEPS, *STEP_GROUPS)
STATES = {"done": "done", "changed": "to do again, as its inputs have changed", "open": "to do"}


@dataclass(frozen=True)
class Calibration:
    """The result of `calibrate`."""

    steps: list[StepOutcome]  # that ran, in order
    standing: dict[str, str]  # of every step: done, changed, open or skipped
    simulated: bool

    @property
    def problems(self) -> list[str]:
        return [problem for step in self.steps for problem in step.problems]

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, Any]:
        steps = [
            asdict(step) | {"backup": step.backup and str(step.backup), "page": step.page and str(step.page)}
            for step in self.steps
        ]
        written = any(step.written for step in self.steps)
        return {"ok": self.ok, "problems": self.problems, "written": written, **asdict(self), "steps": steps}


def _way_on(robot: Robot) -> list[str]:
    """Return what hardware still refuses, and the commands that come after calibration."""
    commands = [each for each in next_commands(robot) if each.startswith("spinal confirm")]
    commands.append(f"spinal rig {shlex.quote(str(robot.path))} POLICY")
    return [*guesses(robot), "Next:", *(f"  {command}" for command in commands)]


def calibrate(
    step: str,
    robot: Path | str,
    sim: Simulation | None = None,
    *,
    yes: bool = False,
    pose: Mapping[str, float] | None = None,
    stops: bool = False,
    joints: Sequence[str] = (),
    mass_kg: float | None = None,
    mass_tolerance: float | None = None,
    echo: Callable[[str], None] = say,
) -> Calibration:
    """Run one step with those that it needs, or the `next`, or `all` that are left; `status` runs none.

    `yes` accepts changes to the file, never a motion. Without it they are asked for at the terminal, if any.
    """
    step = step.strip().lower()
    if step not in NAMES:
        raise Refused(f"unknown step '{step}'; {suggest(step, NAMES)}")
    if stops and step not in ("zero", "all", "next"):
        raise Refused(f"--stops: is a way to find zeros, which `{step}` does not; leave it out")
    masses = Masses(mass_kg) if mass_tolerance is None else Masses(mass_kg, mass_tolerance)
    if masses != Masses() and step not in ("identify", "all", "next"):
        raise Refused(f"--mass-kg and --mass-tolerance: go with the step `identify`, not `{step}`")
    document = RobotDocument(Path(robot))
    terminal = TerminalPerson()
    if joints and step != "zero":
        raise Refused(f"--joint: goes with the step `zero`, not `{step}`; leave it out")
    for name in joints:
        if name not in document.robot.joints:
            raise Refused(f"--joint: {robot} has no joint '{name}'; {suggest(name, document.robot.joints)}")
    zeroing = ZeroOptions(checked_pose(document.robot, pose or {}), stops, joints)
    skipped = skipped_steps(document.robot)
    if sim is None and terminal.keys is None and step not in ("scan", "status", *skipped):
        raise Refused(f"`{step}` needs a person at a terminal; use one, or rehearse with --sim")

    def accept() -> bool:
        try:
            return yes or terminal.confirm(f"Write these changes to {robot}?")
        except Interrupted:
            return False

    may_write = step != "status" and (yes or terminal.keys is not None)
    bench = open_bench(document.robot, sim and replace(sim, rope=1.0), echo)
    runner = StepRunner(document, bench, accept if may_write else None, echo, zeroing, masses)
    if step in STEP_GROUPS:
        echo(f"{robot}, {'on hardware' if bench.is_real else 'in simulation'}:")
        for name, state in runner.step_states().items():
            words = f"skipped: {skipped[name]}" if name in skipped else STATES[state]
            echo(f"  {name:9} {STEPS[name].finds:31} {words}")
    if step != "status":
        runner.run(step)
        if not may_write and step not in skipped:
            echo("Nothing was written. Add --yes to accept the results.")
        elif step in STEP_GROUPS and all(state in SETTLED for state in runner.step_states().values()):
            left = _way_on(bench.robot) if bench.is_real else ["That was a rehearsal. Repeat it on hardware."]
            echo("\n".join(["Every step is done.", *left]))
    return Calibration(runner.outcomes, runner.step_states(), not bench.is_real)
