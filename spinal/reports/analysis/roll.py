"""Keeps the roll of a robot on its back from jumping between +180° and -180°."""

import numpy as np

from spinal.common.records import Floats


class ContinuousRoll:
    """Lets the roll go on past 180°, on the side to which the robot last leaned while it was upright."""

    def __init__(self) -> None:
        self._side = 1.0

    def continued(self, roll_deg: Floats) -> Floats:
        """Return the next samples, within ±270°. Those within ±90° are unchanged."""
        sides = np.r_[self._side, np.copysign(1.0, roll_deg)]
        is_upright = np.r_[True, np.abs(roll_deg) <= 90]
        sides = sides[np.maximum.accumulate(np.arange(len(sides)) * is_upright)]
        self._side = sides[-1]
        return np.where(roll_deg * sides[1:] < 0, roll_deg + 360 * sides[1:], roll_deg)
