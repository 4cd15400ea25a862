"""`spinal.calibrate`."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from spinal.api.connection import Simulation
from spinal.calibration.course import Course, Outcome
from spinal.calibration.document import Document
from spinal.calibration.pose_file import checked_pose
from spinal.calibration.setting import open_bench
from spinal.calibration.steps import STEPS
from spinal.calibration.terminal import TerminalPerson, say
from spinal.common.errors import Refused, suggest

TOURS = ("all", "next", "status")
STATES = {"done": "done", "changed": "to do again, as its inputs have changed", "open": "to do"}


@dataclass(frozen=True)
class Calibration:
    steps: list[Outcome]  # that ran, in order
    standing: dict[str, str]  # of every step: done, changed or open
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


def calibrate(
    step: str,
    robot: Path | str,
    sim: Simulation | None = None,
    *,
    yes: bool = False,
    pose: Mapping[str, float] | None = None,
    stops: bool = False,
    echo: Callable[[str], None] = say,
) -> Calibration:
    """Run one step with those that it needs, or the `next`, or `all` that are left; `status` runs none.

    `yes` accepts changes to the file, never a motion. Without it they are asked for at the terminal, if any.
    """
    step = step.strip().lower()
    if step not in (*STEPS, *TOURS):
        raise Refused(f"unknown step '{step}'; {suggest(step, [*STEPS, *TOURS])}")
    if stops and step not in ("zero", "all", "next"):
        raise Refused(f"--stops: is a way to find zeros, which `{step}` does not; leave it out")
    document, terminal = Document(Path(robot)), TerminalPerson()
    pose = checked_pose(document.robot, pose or {})

    def accept() -> bool:
        return yes or terminal.confirm(f"Write these changes to {robot}?")

    may_write = step != "status" and (yes or terminal.keys is not None)
    bench = open_bench(document.robot, sim, echo)
    course = Course(document, bench, accept if may_write else None, echo, pose, stops)
    if step in TOURS:
        echo(f"{robot}, {'on hardware' if bench.is_real else 'in simulation'}:")
        for name, state in course.standing().items():
            echo(f"  {name:9} {STEPS[name].finds:31} {STATES[state]}")
    if step != "status":
        course.follow(step)
    return Calibration(course.outcomes, course.standing(), not bench.is_real)
