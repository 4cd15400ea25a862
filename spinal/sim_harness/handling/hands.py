"""Moves a live simulated robot as a person does: smoothly, so that its sensors show no jump."""

from collections.abc import Iterator, Mapping, Sequence

import mujoco
import numpy as np

from spinal.common import rotations
from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.sim_harness.handling.manual_posing import ManualPosing
from spinal.sim_harness.plant import rope
from spinal.sim_harness.plant.plant import CLEARANCE_M
from spinal.sim_harness.simulator import Simulator

# Mean speeds. The peak is 1.9 times as high.
TURN_RAD_S, CARRY_M_S = 1.5, 0.8
SHORTEST_S = 0.3

Action = Iterator[None]  # is advanced before each step of the physics, until it ends


class Hands:
    """The hands of a person beside a robot that was built to be `handled`.

    They keep a limp robot wholly still. Once a drive is enabled they hold only the base, by the tether.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._plant, self._wiring, self._world = simulator.plant, simulator.wiring, simulator.world
        self._posing = ManualPosing(simulator)
        self.rope_share = simulator.rope_share if self._plant.floating else 0.0
        self._home = self._base(self._plant.data.qpos)[:2].copy()
        self._slowness = np.full(self._plant.model.nv, 1 / TURN_RAD_S)
        for name, entry in self._wiring.joints.items():
            self._slowness[self._plant.model.joint(name).dofadr] /= entry.per_rad
        if self._plant.floating:
            self._slowness[self._plant.base_dof :][:3] = 1 / CARRY_M_S

    @property
    def holds_base(self) -> bool:
        return self._plant.floating and bool(self._world.support.supporting)

    @property
    def holds_joints(self) -> bool:
        return self._posing.is_still

    def pose(self, joints: Mapping[str, float]) -> Action:
        """Move these joints, and keep the whole robot still until it is let go or a drive is enabled."""
        if not self._posing.is_limp:
            raise Refused("the drives are enabled, so no hand can move a joint; stop the robot first")
        yield from self._glide(self._goal(joints, None, None if self.rope_share == 1 else 0.0))
        if not self._posing.is_still:
            raise Refused("a drive was enabled before the pose was reached")

    def tip(self, roll_deg: float, pitch_deg: float) -> Action:
        """Hold the base at these angles from level, facing as it does."""
        self._require_free_base()
        goal = self._goal({}, (roll_deg, pitch_deg), None if self.rope_share == 1 else 0.0)
        self._world.support.supporting = True
        yield from self._glide(goal)

    def hang(self, share: float) -> Action:
        """Put the robot upright on a rope that carries this share of it: in the air at 1, else on the floor.

        Then let go, unless it is on the floor and needs support.
        """
        self._require_free_base()
        plant = self._plant
        if share < 1 and not plant.can_stand:
            raise Refused(f"{self._wiring.model_path} has no collision shape to stand on; give its feet some")
        goal = self._goal(
            {}, (0.0, 0.0), rope.clear_height_m(plant.model, plant.data, plant.base) * (share == 1)
        )
        if plant.course:  # only there is the ground's height known
            self._base(goal)[:2] = self._home
        self._world.support.supporting = True
        plant.tie_rope(0.0)
        yield from self._glide(goal)
        plant.tie_rope(share)
        self.rope_share = share
        if share == 1 or not self._wiring.needs_support:
            self.let_go()

    def hold(self) -> None:
        """Take hold of the robot where it is."""
        self._world.support.supporting = True
        if self._posing.is_limp:
            self._posing.keep_still()

    def let_go(self) -> None:
        self._world.support.supporting = False
        self._posing.let_go()

    def wait(self, seconds: float) -> Iterator[float]:
        """Yield the share of this time that has passed, which ends at 1."""
        clock, share = self._world.clock, 0.0
        began_ns = int(clock.now_ns)
        while share < 1:
            yield (share := min(1.0, (clock.now_ns - began_ns) / SECOND / seconds))

    def _require_free_base(self) -> None:
        if not self._plant.floating:
            raise Refused(f"the base of {self._wiring.path} is fixed; only its joints can be moved")

    def _base(self, qpos: Floats) -> Floats:
        return qpos[self._plant.base_qpos :][:7]

    def _goal(
        self, joints: Mapping[str, float], tilt_deg: Sequence[float] | None, above_m: float | None
    ) -> Floats:
        """Return the present positions with these changes. `above_m` is the lowest point's height."""
        plant, qpos = self._plant, self._plant.data.qpos
        now, orientation = qpos.copy(), None
        if tilt_deg is not None:
            heading = rotations.about_vertical(rotations.heading_rad(self._base(now)[3:]))
            orientation = rotations.product(heading, rotations.from_rpy_deg(tilt_deg[0], tilt_deg[1], 0.0))
        self._posing.place(now, joints, orientation)
        if plant.floating and above_m is not None and (heights := plant.heights_above_floor()):
            self._base(qpos)[2] += above_m + CLEARANCE_M - min(heights.values())
        goal, qpos[:] = qpos.copy(), now
        mujoco.mj_kinematics(plant.model, plant.data)
        return np.asarray(goal)

    def _glide(self, goal: Floats) -> Action:
        """Go to `goal` on the path of least jerk, which is how people move their hands."""
        plant, model, data = self._plant, self._plant.model, self._plant.data
        start, way = data.qpos.copy(), np.zeros(model.nv)
        mujoco.mj_differentiatePos(model, way, 1.0, start, goal)
        seconds = max(SHORTEST_S, float((np.abs(way) * self._slowness).max()))
        if self._posing.is_limp:
            self._posing.keep_still()
        for t in self.wait(seconds):
            qpos = start.copy()
            mujoco.mj_integratePos(model, qpos, way, t**3 * (10 - 15 * t + 6 * t**2))
            if plant.floating:
                data.mocap_pos[-1], data.mocap_quat[-1] = self._base(qpos)[:3], self._base(qpos)[3:]
            if self._posing.is_still:
                data.qpos[:] = qpos
                data.qvel[:] = way * (30 * (t * (1 - t)) ** 2 / seconds)
                data.qacc[:] = way * (60 * t * (1 - t) * (1 - 2 * t) / seconds**2)
                for update in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_comVel):
                    update(model, data)  # for an IMU behind a joint
            yield
