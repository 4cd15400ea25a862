"""Estimates how sure each joint's wiring is, even if the IMU faces another way than the robot file says."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.calibration.wiring.layouts import LayoutGeometry, WiringLayout
from spinal.calibration.wiring.likelihood import LayoutLikelihood
from spinal.calibration.wiring.responses import WiggleResponses
from spinal.calibration.wiring.search import Allowed, LayoutSearch
from spinal.common.records import Floats

SURE_MARGIN = 8.0  # the least margin, in units of log-likelihood
MAX_MARGIN = 100.0  # margins are not followed beyond this
YAWS_DEG = (0, 90, 180, 270)
USUAL_MISFIT, WORST_MISFIT, WORST_MOTOR_MISFIT = 0.5, 1.0, 4.0


@dataclass(frozen=True)
class LayoutConfidence:
    """The best layout, and how sure each of its joints is."""

    layout: WiringLayout
    margins: Floats  # by joint: how much worse the best layout is that differs there
    misfit: float = 0.0
    yaw_deg: int = 0  # by which the IMU's readings had to be turned


class ConfidenceEstimator:
    """Runs a search for each way that the IMU may face, and compares them."""

    def __init__(
        self,
        geometry: LayoutGeometry,
        responses: WiggleResponses,
        shares: Floats,
        allowed: Allowed,
        yaws: Sequence[int],
    ) -> None:
        turns = {yaw: Rotation.from_euler("z", yaw, degrees=True).as_matrix() for yaw in yaws}
        self.searches = {
            yaw: LayoutSearch(LayoutLikelihood(geometry, responses.turned(turn), shares), allowed)
            for yaw, turn in turns.items()
        }

    def estimate(self, allowed: Allowed) -> LayoutConfidence:
        """Return the best layout among the allowed choices, with its margins."""
        for search in self.searches.values():
            search.restrict(allowed)
            search.improve(1)
        least = min(search.least for search in self.searches.values())
        self.searches = {yaw: each for yaw, each in self.searches.items() if each.least < least + MAX_MARGIN}
        settled = [search.improve() for search in self.searches.values()]
        yaw, best_search = min(self.searches.items(), key=lambda item: item[1].least)
        if 0 in self.searches and self.searches[0].least < best_search.least + SURE_MARGIN:
            yaw, best_search = 0, self.searches[0]
        margins = np.full(len(allowed), MAX_MARGIN)
        misfits = best_search.likelihood.misfits(best_search.best)
        for search in self.searches.values():
            for cost, alternative in search.alternatives():
                np.minimum.at(
                    margins, alternative.differs(best_search.best), max(0.0, cost - best_search.least)
                )
        misfit = float(np.median(misfits))
        margins /= max(1.0, misfit / USUAL_MISFIT)
        if not all(settled):
            margins[:] = 0.0
        if best_search.is_twisted:
            margins[best_search.best.motors != np.arange(len(margins))] = 0.0
        margins[misfits[best_search.best.motors] > WORST_MOTOR_MISFIT] = 0.0
        return LayoutConfidence(best_search.best, margins, misfit, yaw)
