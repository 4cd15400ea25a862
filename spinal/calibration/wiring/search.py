"""Searches for the most likely layout, and for the alternatives that come closest to it."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from spinal.calibration.wiring.layouts import SIGNS, WiringLayout, sides_of
from spinal.calibration.wiring.likelihood import LayoutLikelihood
from spinal.common.records import Floats, Integers

Allowed = NDArray[np.bool_]  # over choices: joint, motor and side
FORBIDDEN = 1e6
ROUGH_ROUNDS, MAX_SWEEPS = 3, 8
TWISTED_RAD = 2.0
PRUNING_COST = 25.0  # a change that is this much worse by the rough costs is not looked at


def permits(allowed: Allowed, layout: WiringLayout) -> bool:
    """Return whether every choice of the layout is allowed."""
    return bool(allowed[np.arange(len(allowed)), layout.motors, sides_of(layout.signs)].all())


def penalties(allowed: Allowed) -> Floats:
    """Return the cost to add to each choice, so that only allowed ones are taken."""
    return np.where(allowed, 0.0, FORBIDDEN)


def assign(costs: Floats, turns: Integers) -> WiringLayout:
    """Return the layout with the lowest sum of these costs of single choices."""
    joints, motors = linear_sum_assignment(costs.min(axis=2))
    sides = costs[joints, motors].argmin(axis=1)
    return WiringLayout(motors, SIGNS[sides], turns[joints, motors, sides])


class LayoutSearch:
    """A local search that keeps the best layout and the cost of each one that it tried."""

    def __init__(self, likelihood: LayoutLikelihood, allowed: Allowed) -> None:
        self.likelihood, self._allowed = likelihood, allowed
        self._geometry = likelihood.geometry
        body = likelihood.geometry.body
        self._tried: dict[bytes, tuple[float, WiringLayout]] = {}
        self._settled = False
        self._limbs = [
            sorted(np.flatnonzero(row).tolist(), key=body.depth.__getitem__) for row in body.carries
        ]
        hanging_pose = body.hanging_pose(np.median(likelihood.friction_nm) / 2 * self._geometry.ratios)
        self._hanging_pose, poses = hanging_pose, np.tile(hanging_pose, (len(likelihood.responses.rad_s), 1))
        for _ in range(ROUGH_ROUNDS):
            self._update_rough_costs(poses, hanging_pose)
            self.best = assign(self._rough, self._turns)
            poses = self._geometry.outputs(self.best)
        self.best = min(self.best, self._as_stated(), key=self.cost)
        self._tried.clear()
        likelihood.locate_imu(self.best)

    def _as_stated(self) -> WiringLayout:
        """Return the robot file's own addresses with the best signs, which need no guess at the pose."""
        joints = np.arange(len(self._limbs))
        layout = self._changed(
            self.best, joints.tolist(), joints, SIGNS[self._rough[joints, joints].argmin(1)]
        )
        for joint in 2 * joints.tolist():
            layout = min(layout, self._flipped(layout, [joint]), key=self.cost)
        return layout

    @property
    def is_twisted(self) -> bool:
        """Whether a joint is so far from hanging freely that the search may have begun in a wrong place."""
        body = self._geometry.body
        away = abs(self._geometry.outputs(self.best).mean(axis=0) - self._hanging_pose) / body.per_rad
        return bool((away[self._geometry.turn_rad > 0] > TWISTED_RAD).any())

    def _update_rough_costs(self, poses: Floats, expected: Floats) -> None:
        self._turns = self._geometry.choices(expected)[0]
        self._rough = self.likelihood.rough_costs(poses, expected) + penalties(self._allowed)

    def cost(self, layout: WiringLayout) -> float:
        if not permits(self._allowed, layout):
            return np.inf
        if (key := layout.key) not in self._tried:
            self._tried[key] = self.likelihood.cost(layout), layout
        return self._tried[key][0]

    @property
    def least(self) -> float:
        return self.cost(self.best)

    def _rough_cost(self, layout: WiringLayout) -> float:
        return float(self._rough[np.arange(len(layout.motors)), layout.motors, sides_of(layout.signs)].sum())

    def _changed(
        self, layout: WiringLayout, joints: Sequence[int], motors: Integers, signs: Integers
    ) -> WiringLayout:
        changed = WiringLayout(*map(np.copy, layout))
        changed.motors[joints], changed.signs[joints] = motors, signs
        changed.turns[joints] = self._turns[joints, motors, sides_of(signs)]
        return changed

    def _flipped(self, layout: WiringLayout, joints: Sequence[int]) -> WiringLayout:
        return self._changed(layout, joints, layout.motors[joints], -layout.signs[joints])

    def _with_best_signs(self, layout: WiringLayout, joints: Sequence[int]) -> WiringLayout:
        for joint in joints:
            other = self._flipped(layout, [joint])
            if self._rough_cost(other) < self._rough_cost(layout) + PRUNING_COST / 4:
                layout = min(layout, other, key=self.cost)
        return layout

    def _with_best_turns(self, layout: WiringLayout, joints: Sequence[int]) -> WiringLayout:
        """Try each count of lost turns with either sign, for drives that know only a small turn."""
        for joint in joints:
            own = np.arange(len(layout.turns)) == joint
            for signed in (layout, self._flipped(layout, [joint])):
                for turns in self._geometry.other_turns(signed, joint):
                    layout = min(
                        layout, signed._replace(turns=np.where(own, turns, signed.turns)), key=self.cost
                    )
        return layout

    def _reassigned(self, joints: list[int], motors: Integers) -> Iterator[WiringLayout]:
        layout = self._changed(self.best, joints, motors, SIGNS[self._rough[joints, motors].argmin(axis=1)])
        if self._rough_cost(layout) < self._rough_cost(self.best) + PRUNING_COST:
            layout = self._with_best_signs(layout, joints)
            yield (
                self._with_best_turns(layout, joints)
                if self.cost(layout) < self.least + PRUNING_COST
                else layout
            )

    def _neighbours(self) -> Iterator[WiringLayout]:
        """Yield small changes, each to the layout that is best at that moment."""
        count = len(self._limbs)
        yield self.best._replace(turns=0 * self.best.turns)
        for joint, limb in enumerate(self._limbs):
            yield self._flipped(self.best, [joint])
            yield self._flipped(self.best, limb)
            yield from (self._flipped(self.best, [joint, other]) for other in limb[1:])
            yield self._with_best_turns(self.best, [joint])
        for one, other in itertools.combinations(range(count), 2):
            yield from self._reassigned([one, other], self.best.motors[[other, one]])
            first, second = self._limbs[one], self._limbs[other]
            if len(first) == len(second):  # limbs that may look alike
                for length in range(2, len(first) + 1):
                    here, there = first[:length], second[:length]
                    yield from self._reassigned(here + there, self.best.motors[there + here])
        for joint in range(count):  # longer cycles
            costs = self._rough.copy()
            costs[joint, self.best.motors[joint]] = FORBIDDEN
            motors = assign(costs, self._turns).motors
            moved = np.flatnonzero(motors != self.best.motors)
            yield from self._reassigned(moved.tolist(), motors[moved])

    def improve(self, sweeps: int = MAX_SWEEPS) -> bool:
        """Move to better neighbours for up to this many sweeps. Return True once none is better."""
        if self._settled:
            return True
        for _ in range(sweeps):
            before = self.best
            poses = self._geometry.outputs(self.best)
            self._update_rough_costs(poses, poses.mean(axis=0))
            for layout in self._neighbours():
                self.best = min(self.best, layout, key=self.cost)
            if self.best is before:
                self._settled = True
                break
            self.likelihood.locate_imu(self.best)
            self._tried.clear()
        return self._settled

    def restrict(self, allowed: Allowed) -> None:
        """Keep to these choices from now on, and change the best layout as little as they need."""
        self._settled &= np.array_equal(allowed, self._allowed)
        self._allowed = allowed.copy()
        if not permits(allowed, self.best):
            kept = np.ones_like(self._rough)
            kept[np.arange(len(kept)), self.best.motors, sides_of(self.best.signs)] = 0.0
            self.best = assign(self._rough + PRUNING_COST * kept + penalties(allowed), self._turns)

    def alternatives(self) -> Iterator[tuple[float, WiringLayout]]:
        """Yield each allowed layout that was tried, after its cost."""
        return (each for each in self._tried.values() if permits(self._allowed, each[1]))
