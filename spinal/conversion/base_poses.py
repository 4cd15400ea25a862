"""Where a floating base was: the simulator's truth, or else the estimate that a report draws."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.records import Floats
from spinal.common.ros1 import Rows, as_rows
from spinal.conversion.selection import SelectedBlock
from spinal.reports.analysis.legs import RecordedLegs
from spinal.reports.analysis.motion import drawn_angles
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.robot.robot_file import Robot


class BaseStates(NamedTuple):
    """The base's pose in a level frame, and its velocities in its own frame."""

    time_ns: Rows
    position: Floats
    orientation: Floats
    linear_velocity: Floats
    angular_velocity: Floats


def true_states(block: SelectedBlock, sampled: Rows) -> BaseStates | None:
    """Return the simulator's newest state at each sampled tick, with the time at which it held."""
    if (truth := block.source.truth) is None or not len(truth):
        return None
    ticks = block.every_tick[sampled]
    rows, places = np.unique(np.searchsorted(truth["time_ns"], ticks["time_ns"], "right"), return_index=True)
    truth, ticks = truth[rows[rows > 0] - 1], ticks[places[rows > 0]]
    pose = truth["position"], truth["orientation"]
    return BaseStates(truth["time_ns"], *pose, truth["linear_velocity"], ticks["angular_velocity"])


class BaseEstimator:
    """Follows the base by its IMU and legs. Without feet it stays above the origin."""

    def __init__(self, drawing: PosableRobot, robot: Robot) -> None:
        self._drawing, self._legs = drawing, RecordedLegs(drawing, robot)
        self._last: Rows | None = None

    def states(self, block: SelectedBlock, sampled: Rows) -> BaseStates | None:
        """Take the next ticks, and return the estimates at the sampled ones that have an IMU reading."""
        ticks, angles = block.every_tick, drawn_angles(self._drawing, block.every_tick)
        sampled = sampled & ticks["acceleration"].any(axis=1)
        sampled &= np.linalg.norm(ticks["orientation"], axis=1) > 0.5
        velocity = np.zeros((sampled.sum(), 3))
        if self._legs.feet:
            velocity = self._legs.estimate(ticks, angles, sampled)["base_velocity"]
        if not sampled.any():
            return None
        ticks = ticks[sampled]
        new = as_rows(
            {name: ticks[name] for name in ("time_ns", "orientation")} | {"base_velocity": velocity}
        )
        samples = np.concatenate([new[:1] if self._last is None else self._last, new])
        self._last = new[-1:]
        turns = Rotation.from_quat(samples["orientation"], scalar_first=True).as_matrix()
        heights_m = self._drawing.heights_m(turns[1:], angles[sampled])
        position = np.column_stack([self._legs.path(samples, turns)[1:], heights_m])
        return BaseStates(
            ticks["time_ns"], position, ticks["orientation"], velocity, ticks["angular_velocity"]
        )
