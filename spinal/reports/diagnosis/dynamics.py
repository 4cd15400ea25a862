"""The equations of motion of a robot at each sample, with the ground's forces as unknowns."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.records import Floats
from spinal.drivers.imu import STANDARD_GRAVITY
from spinal.reports.diagnosis.samples import MotionSamples
from spinal.robot.model.kinematics import joint_addresses
from spinal.robot.model.parts import colliding_geoms, lineage
from spinal.robot.model.soles import balls_of
from spinal.robot.robot_file import Robot
from spinal.sim_harness.plant.plant import Plant, PlantOptions, least_rotors_kg

CONTACT_POINTS = 10  # the lowest ones at each sample
MAX_BALLS_PER_LINK = 16
BASE_ROWS = 6  # a force, then a moment
_OUTWARD = Rotation.create_group("O").apply([1.0, 0.2, 0.1])


class MotionEquations(NamedTuple):
    """Each array has a row for each sample. The equations of a floating base come before the joints'."""

    needed: Floats  # equations by links: the force that moving each link takes
    contact_jacobian: Floats  # points by equations by x, y and z of the world
    contact_height_m: Floats  # above the lowest point
    contact_velocity: Floats  # in the world's frame, without that of the base's origin


class InverseDynamics:
    """Computes `MotionEquations` from the model that the simulator would use."""

    def __init__(self, robot: Robot, model_path: Path) -> None:
        options = PlantOptions(
            model_path,
            {name: entry.max_torque_nm for name, entry in robot.joints.items()},
            floating=not robot.fixed_base,
            least_rotors_kg=least_rotors_kg(robot.joints),
        )
        plant = Plant(options, 1e-3, {})
        self._plant, model = plant, plant.model
        self.floating = plant.floating
        self._joints = joint_addresses(model, robot.joints)
        self._qpos = plant.data.qpos.copy()
        self.start_pose = self._qpos[self._joints.qpos]
        self._links = np.flatnonzero(model.body_rootid == plant.base)
        self.weight_n = float(model.body_subtreemass[plant.base]) * STANDARD_GRAVITY
        self.size_m = float(np.linalg.norm(np.ptp(plant.data.xipos[self._links], axis=0))) or 1.0
        self.friction, self.damping, self.rotor = (
            each[self._joints.dofs]
            for each in (model.dof_frictionloss, model.dof_damping, model.dof_armature)
        )
        limited = model.jnt_limited[self._joints.ids, None].astype(bool)
        self.end_stops = np.where(limited, model.jnt_range[self._joints.ids], [-np.inf, np.inf]).T
        self._dofs = np.r_[plant.base_dof + np.arange(BASE_ROWS * self.floating), self._joints.dofs]
        self._moves = np.array(
            [np.isin(model.dof_bodyid[self._dofs], lineage(model, int(link))) for link in self._links],
            np.float64,
        )
        self._balls, self._ball_links = self._find_balls()
        self._data = mujoco.MjData(model)

    @property
    def link_count(self) -> int:
        return len(self._links)

    def _find_balls(self) -> tuple[Floats, np.typing.NDArray[np.intp]]:
        """Return the balls that can touch the ground, each in its link's frame, and their links."""
        model, data = self._plant.model, self._plant.data
        found, links = [np.empty((0, 4))], list[int]()
        for place, link in enumerate(self._links if self.floating else ()):
            geoms = np.flatnonzero(colliding_geoms(model) & (model.geom_bodyid == link))
            if len(geoms):
                balls = np.unique(np.vstack([balls_of(model, data, int(geom)) for geom in geoms]), axis=0)
                balls[:, :3] = (balls[:, :3] - data.xpos[link]) @ data.xmat[link].reshape(3, 3)
                if len(balls) > MAX_BALLS_PER_LINK:
                    balls = balls[np.unique((balls[:, :3] @ _OUTWARD.T + balls[:, 3:]).argmax(axis=0))]
                found.append(balls)
                links += [place] * len(balls)
        return np.vstack(found), np.array(links, int)

    def equations(self, motion: MotionSamples) -> MotionEquations:
        """Return the equations. The base's are in the world's frame, and about the centre of mass."""
        model, data, links, count = self._plant.model, self._data, self._links, len(motion)
        axes, forces, speeds, origins, frames, centres = (
            np.empty((count, *each.shape))
            for each in (data.cdof, data.cfrc_int, data.cvel, data.xpos, data.xmat, data.subtree_com)
        )
        for row, state in enumerate(zip(*self._states(motion), strict=True)):
            data.qpos, data.qvel, data.qacc = state
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_comVel(model, data)
            mujoco.mj_rnePostConstraint(model, data)
            axes[row], forces[row], speeds[row] = data.cdof, data.cfrc_int, data.cvel
            origins[row], frames[row], centres[row] = data.xpos, data.xmat, data.subtree_com
        axes = axes[:, self._dofs]
        if self.floating:
            axes[:, :BASE_ROWS] = np.roll(np.eye(6), 3, axis=1)
        is_child = model.body_parentid[links] == links[:, None]
        own = forces[:, links] - is_child.astype(float) @ forces[:, links]
        needed = axes @ own.transpose(0, 2, 1) * self._moves.T

        bodies, rows = links[self._ball_links], np.arange(count)[:, None]
        heights = origins[:, bodies, 2] + (frames[:, bodies, 6:] * self._balls[:, :3]).sum(axis=2)
        lowest = (heights - self._balls[:, 3]).argsort(axis=1)[:, :CONTACT_POINTS]
        balls, bodies = self._balls[lowest], bodies[lowest]
        turned = frames[rows, bodies].reshape(*bodies.shape, 3, 3) @ balls[..., :3, None]
        points = origins[rows, bodies] + turned[..., 0] - centres[:, None, self._plant.base]
        points[..., 2] -= balls[..., 3]
        jacobian = axes[:, None, :, 3:] + np.cross(axes[:, None, :, :3], points[:, :, None])
        return MotionEquations(
            needed,
            jacobian * self._moves[self._ball_links[lowest], :, None],
            points[..., 2] - points[:, :1, 2],
            speeds[rows, bodies, 3:] + np.cross(speeds[rows, bodies, :3], points),
        )

    def _states(self, motion: MotionSamples) -> tuple[Floats, Floats, Floats]:
        """Return MuJoCo's positions, velocities and accelerations. No force depends on the base's speed."""
        plant, joints = self._plant, self._joints
        qpos = np.tile(self._qpos, (len(motion), 1))
        qvel, qacc = np.zeros((2, len(motion), plant.model.nv))
        qpos[:, joints.qpos], qvel[:, joints.dofs] = motion.position, motion.velocity
        qacc[:, joints.dofs] = motion.acceleration
        if self.floating:
            turn = Rotation.from_matrix(motion.orientation, assume_valid=True)
            qpos[:, plant.base_qpos + 3 :][:, :4] = turn.as_quat(scalar_first=True)
            qvel[:, plant.base_dof + 3 :][:, :3] = motion.spin
            linear = (motion.orientation @ motion.felt[..., None])[..., 0] + plant.model.opt.gravity
            qacc[:, plant.base_dof :][:, :6] = np.hstack([linear, motion.spin_rate])
        return qpos, qvel, qacc
