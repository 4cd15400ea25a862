"""Narrows a planned motion until the links keep clear of each other and of the workspace's boxes."""

import numpy as np

from spinal.common.records import Floats
from spinal.runtime.robot_file import Robot
from spinal.runtime.workspace_file import Workspace
from spinal.runtime.workspace_model import with_skeleton
from spinal.runtime.workspace_ways import Geometry

CLEARANCE_M = 0.04  # soft gains let a limb stray from its plan
KEPT_SHARE = 0.5  # of a gap that is narrower than that at home
SHRINK, NARROWEST_RAD = 0.8, 0.01


class Clearance:
    def __init__(self, robot: Robot, home_rad: Floats, floating: bool) -> None:
        workspace = robot.workspace or Workspace()
        workspace = workspace.model_copy(update={"margin_m": max(2 * workspace.margin_m, CLEARANCE_M)})
        robot = with_skeleton(robot.model_copy(update={"workspace": workspace}))
        if floating and robot.workspace and (skeleton := robot.workspace.skeleton):  # it hangs clear of it
            own = tuple(shape for shape in skeleton.shapes if not shape.scenery)
            workspace = workspace.model_copy(update={"skeleton": skeleton.model_copy(update={"shapes": own})})
            robot = robot.model_copy(update={"workspace": workspace})
        self._geometry, self._home = Geometry(robot), home_rad
        gaps_m, margin_m = self._geometry.gaps_m(home_rad), workspace.margin_m
        # Shapes that overlap at home are only the model's simplification.
        self._needs_m = np.where(gaps_m > margin_m, 0.75 * margin_m, KEPT_SHARE * gaps_m)
        self._needs_m[gaps_m <= 0] = -np.inf

    def narrowed(self, offsets_rad: Floats) -> Floats:
        """`offsets_rad` are poses less the home. Returns what to scale each joint's by: below, and above."""
        scales = np.ones((2, offsets_rad.shape[1]))
        while True:
            before = scales.copy()
            for offset in offsets_rad:
                self._clear(offset, scales)
            if (scales == before).all():
                return scales

    def _clear(self, offset: Floats, scales: Floats) -> None:
        sides = (offset > 0).astype(int), np.arange(len(offset))
        while (lacks_m := self._lacks_m(away := offset * scales[sides])).any():
            pair, moved = lacks_m.argmax(), np.flatnonzero(away)
            relief_m = np.zeros(len(offset))
            for joint in moved:
                eased = np.where(sides[1] == joint, SHRINK * away, away)
                relief_m[joint] = lacks_m[pair] - self._lacks_m(eased)[pair]
            blamed = relief_m > relief_m.max() / 2 if relief_m.max() > 0 else away != 0
            scales[sides] *= np.where(blamed, SHRINK * (abs(away) > NARROWEST_RAD), 1.0)

    def _lacks_m(self, offset: Floats) -> Floats:
        return np.maximum(self._needs_m - self._geometry.gaps_m(self._home + offset), 0.0)
