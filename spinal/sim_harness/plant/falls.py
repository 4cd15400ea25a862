"""Detects a simulated fall: the robot tipped over, or the ground carries more of it than its feet."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from spinal.common.libc import MILLISECOND, NEVER
from spinal.common.records import field_view
from spinal.robot.model import soles
from spinal.robot.model.feet import find_feet
from spinal.robot.model.kinematics import Kinematics
from spinal.robot.model.parts import colliding_geoms, lineage
from spinal.sim_harness.memory import World
from spinal.sim_harness.plant.plant import Plant

FALLEN_TILT_RAD = math.radians(60)
CHECK_NS = 50 * MILLISECOND
DOWN_NS = 100 * MILLISECOND  # anything shorter is a scrape
SOLE_SHARE, SOLE_M = 0.1, 0.02  # shapes this near the ground, standing, are those that the robot stands on
# Of the standing height of the centre of mass, above the ground that the robot touches:
KNEELING_SHARE = 2 / 3
SUNK_SHARE = 1 / 2  # for a trunk that has no shape to touch the ground with
GROUND_NORMAL = 0.5  # the upward part of a contact's normal; less than this is a wall


class FallDetector:
    """Sets `fell`. Heights count from where the robot touches the ground, so slopes change nothing."""

    def __init__(
        self, plant: Plant, world: World, joints: Iterable[str], standing: Mapping[str, float]
    ) -> None:
        self._plant, self._world, model = plant, world, plant.model
        self._next_ns, self._down_since_ns = 0, NEVER
        self._now_ns = field_view(world.clock, "now_ns")
        self._max_tilt_rad = field_view(world.measures, "max_tilt_rad")
        self._ground = (model.body_weldid[model.geom_bodyid] == 0) | (
            model.body_mocapid[model.geom_bodyid] >= 0
        )
        self._own = model.body_rootid[model.geom_bodyid] == plant.base
        if plant.floating:
            kinematics = Kinematics(model, joints, start=plant.data.qpos)
            kinematics.pose_by_name(standing)
            self._sort_shapes(kinematics)

    def _sort_shapes(self, standing: Kinematics) -> None:
        """Sort the shapes into soles, upper legs and the trunk."""
        plant, model = self._plant, self._plant.model
        solid, lowest = self._meeting_the_ground(), np.full(model.ngeom, np.inf)
        for geom in np.flatnonzero(solid).tolist():
            lowest[geom] = soles.lowest_m(soles.balls_of(model, standing.data, geom))
        feet = find_feet(standing, solid=solid)
        self._height_m = max([0.0, *(foot.depth_m for foot in feet)])
        sole_m = max(SOLE_M, SOLE_SHARE * self._height_m)
        is_sole = lowest < lowest.min(initial=np.inf) + sole_m
        for foot in feet:  # a foot may stand higher than the others
            is_sole[foot.geoms] = lowest[foot.geoms] < lowest[foot.geoms[0]] + sole_m
        links = model.body_weldid[model.geom_bodyid]
        legs = [body for foot in feet for body in lineage(model, foot.link)]
        self._trunk = (links == plant.base) & ~is_sole
        self._upper_legs = np.isin(links, legs) & ~is_sole
        self._has_trunk = bool((solid & (links == plant.base)).any())
        self._above_soles = set(np.flatnonzero(self._trunk | self._upper_legs).tolist())

    def _meeting_the_ground(self) -> np.ndarray:
        """Return which of the robot's shapes can touch the ground. Often only the feet can."""
        model, ground = self._plant.model, self._ground & colliding_geoms(self._plant.model)
        types, affinities = (
            np.bitwise_or.reduce(each[ground]) for each in (model.geom_contype, model.geom_conaffinity)
        )
        meets = ((model.geom_contype & affinities) | (model.geom_conaffinity & types)) != 0
        meets[model.pair_geom1[ground[model.pair_geom2]]] = True
        meets[model.pair_geom2[ground[model.pair_geom1]]] = True
        return np.asarray(meets & self._own)

    def update(self) -> None:
        """Check for a fall. Call it every few physics steps."""
        if self._max_tilt_rad[()] > FALLEN_TILT_RAD:
            self._world.measures.fell = True
        now_ns = self._now_ns[()]
        if now_ns < self._next_ns or not self._plant.floating:
            return
        self._next_ns, support = now_ns + CHECK_NS, self._world.support
        # A robot sags while its gains come up, so contact counts only once it has had time to stand.
        if support.watching and now_ns > support.standing_ns and self._is_down():
            self._down_since_ns = min(self._down_since_ns, now_ns)
        else:
            self._down_since_ns = NEVER
        if now_ns - self._down_since_ns >= DOWN_NS:
            self._world.measures.fell = True

    def _is_down(self) -> bool:
        data = self._plant.data
        contacts = data.contact
        if self._has_trunk and self._above_soles.isdisjoint(contacts.geom.ravel().tolist()):
            return False  # the usual case, found at a fraction of the cost
        pairs, upward = contacts.geom, contacts.frame[:, 2:3] * [-1, 1]  # a normal points to the second shape
        carried = self._own[pairs] & self._ground[pairs[:, ::-1]] & (upward > GROUND_NORMAL)
        carried &= (contacts.efc_address >= 0)[:, None]
        if not len(touching := pairs[carried]):
            return False
        ground_m, support = contacts.pos[carried.any(axis=1), 2].min(), self._world.support
        if support.has_reference:  # a motion may kneel or lie down on purpose
            below_m = support.reference_height_m - (data.xpos[self._plant.base, 2] - ground_m)
            if below_m < (1 - KNEELING_SHARE) * self._height_m:
                return False
        height_m = data.subtree_com[self._plant.base, 2] - ground_m
        kneels = self._upper_legs[touching].any() and height_m < KNEELING_SHARE * self._height_m
        sunk = not self._has_trunk and height_m < SUNK_SHARE * self._height_m
        return bool(self._trunk[touching].any() or kneels or sunk)
