"""The table of steps, in the order that they build on each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spinal.calibration import inputs
from spinal.calibration.step import Findings
from spinal.calibration.zero import rough, zero_from_pose
from spinal.runtime.robot_file import Robot

if TYPE_CHECKING:
    from spinal.calibration.course import Course


@dataclass(frozen=True)
class Step:
    finds: str
    run: Callable[["Course"], Findings]
    inputs: Callable[[Robot], object]  # once these change, the step counts as not done
    needs: tuple[str, ...] = ()  # are run first, unless they are done
    fields: tuple[str, ...] = ()  # if none is a guess, the owner has done the step by other means


def _zero(course: "Course") -> Findings:
    return zero_from_pose(course.bench, course.pose, course.is_met("wiring"))


STEPS = {
    "rough": Step("a rough zero", lambda c: rough(c.bench, c.pose), inputs.drives),
    # "wiring": Step("each drive's joint and sign", lambda c: wiring(c.bench, c.reference()), inputs.wiring, ("imu",), ("bus", "id", "sign")),  # noqa: E501
    "zero": Step("the fine zero", _zero, inputs.zeros, fields=("zero_rad",)),
    # "identify": Step("delay, friction and inertia", lambda c: identify(c.bench), inputs.dynamics, ("wiring", "zero")),  # noqa: E501
}
