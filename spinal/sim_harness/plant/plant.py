"""Adapts a user's model for simulation, so that only the emulated drives move it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from spinal.common import rotations
from spinal.common.errors import Refused
from spinal.common.records import Floats
from spinal.robot.device_entries import JointEntry
from spinal.robot.model.couplings import CoupledJoints
from spinal.robot.model.feet import find_named_foot, require_foot_meshes
from spinal.robot.model.joint_repairs import FREE
from spinal.robot.model.kinematics import joint_addresses
from spinal.robot.model.loading import compile_model
from spinal.robot.model.parts import (
    base_body,
    colliding_geoms,
    drivable_joints,
    load_with_masses,
    passive_terms,
)
from spinal.sim_harness.plant.payload import Payload, add_payload
from spinal.sim_harness.plant.rope import add_rope, clear_height_m, tighten
from spinal.sim_harness.plant.terrain import Course, Terrain

URDF_ARMATURE = 0.005  # kg·m² of rotor at the joint, which URDF cannot state
FASTEST_SLIDE_RAD_S2 = 2000.0  # in the joint's `per_rad`: 10 N·m on such a rotor
TETHER, FLOOR = "spinal_tether", "spinal_floor"
START_KEYFRAME = "home"
CLEARANCE_M = 0.001
MIN_ITERATIONS = 20
HARD_STOP_S = 0.004  # the time constant of an end stop
LOOP_STAGES, LOOP_STEPS = 10, 3
TOKEN_RANGE_RAD = 8.1 * math.pi  # a range of more than four turns stands for none
_FAR_M = 100.0
_OFF = mujoco.mjtDisableBit
# What a model may switch off for speed, and no real robot can.
_ALWAYS_ON = sum(
    bit.value
    for bit in (
        _OFF.mjDSBL_ACTUATION,
        _OFF.mjDSBL_EULERDAMP,
        _OFF.mjDSBL_CONSTRAINT,
        _OFF.mjDSBL_EQUALITY,
        _OFF.mjDSBL_LIMIT,
    )
)


@dataclass(frozen=True)
class PlantOptions:
    """What a robot file, or `spinal init`, says about a model."""

    path: Path
    torque_ranges_nm: Mapping[str, float]  # by joint, in the order of the new actuators
    floating: bool
    tethered: bool = False
    roped: bool = False
    handled: bool = False  # it has a rope and a tether for a person to use, whether or not it starts on them
    feet: Sequence[str] = ()
    posed: bool = False
    coupled: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the joints that an actuator turns
    leaders: Sequence[str] = ()  # of a model with closed loops: the joints that its other joints follow
    endless: Sequence[str] = ()  # joints that turn without end
    least_rotors_kg: Mapping[str, float] = field(default_factory=dict)  # of each driven joint that slides
    terrain: Terrain | None = None
    payload: Payload | None = None


def least_rotors_kg(joints: Mapping[str, JointEntry]) -> dict[str, float]:
    """Return the `least_rotor_kg` of each joint that slides."""
    return {
        name: least_rotor_kg(each.max_torque_nm, each.per_rad) for name, each in joints.items() if each.slides
    }


def least_rotor_kg(max_force_n: float, per_rad: float) -> float:
    """Return the least mass that a motor adds to a sliding joint.

    Models leave it out, though a geared rotor far outweighs a finger.
    """
    return max_force_n / (FASTEST_SLIDE_RAD_S2 * per_rad)


class Plant:
    """The simulated mechanics: a MuJoCo model with its state, a floor, and an actuator for each drive."""

    def __init__(self, options: PlantOptions, step_s: float, pose: Mapping[str, float]) -> None:
        """Start at `pose` if the robot is posed or tethered, or if its model has no keyframe."""
        loaded = load_with_masses(options.path)
        spec, original, is_urdf = loaded.spec, loaded.model, loaded.is_urdf
        root = base_body(original, next(iter(options.torque_ranges_nm)))
        base = spec.bodies[root]
        keyframe = _keyframe(original)
        _replace_actuators(spec, original, options, is_urdf)
        _stiffen_couplings(spec)
        _remove_token_ranges(spec, original, options.endless)
        _add_tendons(spec, options)
        _add_foot_sensors(spec, original, options)
        was_free = any(joint.type == FREE for joint in base.joints)
        self.floating = _set_up_base(spec, base, options, is_urdf)
        if self.floating:
            require_foot_meshes(loaded, options.torque_ranges_nm)
            spec.option.disableflags &= ~_OFF.mjDSBL_CONTACT.value
        if self.floating and (options.roped or options.handled):
            add_rope(spec, original, root)
        self.course = self._lay_course(spec, original, root, options.terrain) if options.terrain else None
        if options.payload:
            joints = list(options.torque_ranges_nm)
            add_payload(spec, original, options.payload, joints, self.floating, options.path)
        self.bolted = was_free and not self.floating
        spec.option.timestep = step_s
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        spec.option.disableflags &= ~_ALWAYS_ON
        # A reset would look like a jump of each encoder.
        spec.option.disableflags |= _OFF.mjDSBL_AUTORESET.value
        spec.option.disableactuator = 0
        # Models tuned for GPUs stop the solver after one iteration, which diverges under other gains.
        spec.option.iterations = max(spec.option.iterations, MIN_ITERATIONS)
        spec.option.ls_iterations = max(spec.option.ls_iterations, MIN_ITERATIONS)
        self.model = model = compile_model(spec, options.path)
        self.data = mujoco.MjData(model)
        self._leaders = options.leaders
        if not self._leaders and _has_loops(original):
            self._leaders = list(options.torque_ranges_nm)
        self._followers = CoupledJoints(model, self._leaders or options.torque_ranges_nm)
        self.base = base_body(model, next(iter(options.torque_ranges_nm)))
        self.base_qpos = int(model.jnt_qposadr[model.body_jntadr[self.base]]) if self.floating else -1
        self.base_dof = int(model.body_dofadr[self.base]) if self.floating else -1
        self.can_stand = self.base in model.body_rootid[model.geom_bodyid[colliding_geoms(model)]]
        self._base_damping = model.dof_damping[self.base_dof :][:6].copy()
        self.starts_tethered = self.floating and options.tethered
        self.tether = (
            model.equality(TETHER).id if self.floating and (options.tethered or options.handled) else -1
        )
        is_posed = keyframe is None or self.starts_tethered or options.posed
        self._start(original, keyframe, pose if is_posed else {})

    def start_on_rope(self, share: float) -> None:
        """Let the rope carry this share of the weight. At 1, first lift the robot clear of the floor."""
        if share == 1:
            mujoco.mj_forward(self.model, self.data)
            self.data.qpos[self.base_qpos + 2] += clear_height_m(self.model, self.data, self.base)
        self.tie_rope(share)

    def tie_rope(self, share: float) -> None:
        """Let the rope carry this share of the weight, where the robot is now."""
        tighten(self.model, self.data, self.base, share, self._base_damping)

    def _lay_course(self, spec: Any, original: Any, base: int, terrain: Terrain) -> Course:
        if not self.floating:
            raise Refused("terrain: needs a robot that walks, and this one has a fixed base; leave it out")
        data = mujoco.MjData(original)
        data.qpos[:] = _keyframe(original) if original.nkey else original.qpos0
        mujoco.mj_kinematics(original, data)
        return Course(spec, terrain, data.xpos[base], rotations.heading_rad(data.xquat[base]))

    def _start(self, original: Any, keyframe: Any, pose: Mapping[str, float]) -> None:
        model, data, closed = self.model, self.data, self.data.qpos.copy()
        drivable = drivable_joints(model)
        for index in range(model.njnt):
            joint, address = model.joint(index), model.jnt_qposadr[index]
            size = len(data.joint(index).qpos)
            if keyframe is not None and (source := _same_joint(original, model, index)) is not None:
                data.qpos[address : address + size] = keyframe[source : source + size]
            closed[address : address + size] = data.qpos[address : address + size]
            if joint.name in pose:
                data.qpos[address] = pose[joint.name]
            if index in drivable and model.jnt_limited[index]:
                data.qpos[address] = np.clip(data.qpos[address], *joint.range)
        self.close_loops(closed)
        if self.floating and (keyframe is None or pose) and (heights := self.heights_above_floor()):
            data.qpos[self.base_qpos + 2] += CLEARANCE_M - min(heights.values())
        mujoco.mj_forward(model, data)
        data.qacc[:] = 0.0

    def close_loops(self, closed: Floats) -> None:
        """After the leaders were moved from the pose `closed`, bring cranks and rods along.

        In stages, so that no crank flips to the other angle that fits.
        """
        self._followers.place(self.data.qpos)
        if not self._leaders:
            return
        model, data = self.model, mujoco.MjData(self.model)
        _, addresses, dofs, _ = joint_addresses(model, self._leaders)
        follows = model.jnt_type[model.dof_jntid] != FREE.value
        follows[dofs] = False
        data.qpos[:] = self.data.qpos
        stages = np.linspace(closed[addresses], data.qpos[addresses], LOOP_STAGES)
        for pose in stages.repeat(LOOP_STEPS, axis=0):
            data.qpos[addresses] = pose
            mujoco.mj_fwdPosition(model, data)
            columns = np.zeros((model.nv, data.nefc))
            for column, push in zip(columns, np.diag(follows.astype(float)), strict=True):
                mujoco.mj_mulJacVec(model, data, column, push)
            step = np.linalg.lstsq(columns.T[: data.ne], -data.efc_pos[: data.ne], rcond=1e-6)[0]
            mujoco.mj_integratePos(model, data.qpos, step, 1.0)
        self.data.qpos[:] = data.qpos

    def heights_above_floor(self) -> dict[int, float]:
        """Return the height of each of the robot's colliding geoms."""
        model, data = self.model, self.data
        mujoco.mj_kinematics(model, data)
        planes = np.flatnonzero(
            (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value) & colliding_geoms(model)
        )
        depth_m = self.course.depth_m if self.course else 0.0
        return {
            int(geom): mujoco.mj_geomDistance(model, data, plane, geom, _FAR_M, None) - depth_m
            for plane in planes[:1]
            for geom in np.flatnonzero(colliding_geoms(model))
            if model.body_rootid[model.geom_bodyid[geom]] == self.base
        }

    def inertia_at(self, joint: str) -> float:
        """Return the inertia at a joint with every other joint free, which is the least that it has."""
        push = np.zeros((1, self.model.nv))
        push[0, joint_addresses(self.model, [joint]).dofs] = 1.0
        response = np.zeros_like(push)
        mujoco.mj_solveM(self.model, self.data, response, push)
        return float(1.0 / (push * response).sum())


def _keyframe(model: Any) -> Any:
    if model.nkey == 0:
        return None
    return model.key_qpos[max(0, mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_KEY, START_KEYFRAME))]


def _same_joint(original: Any, model: Any, index: int) -> int | None:
    """Return a joint's address in the original model. Bodies keep their numbers; joints may not."""
    body = model.jnt_bodyid[index]
    if original.body_jntnum[body] != model.body_jntnum[body]:
        return None
    return int(original.jnt_qposadr[original.body_jntadr[body] + index - model.body_jntadr[body]])


def _has_loops(model: Any) -> bool:
    """Return whether an equality joins two links of one tree."""
    joining = (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT.value) & model.eq_active0.astype(bool)
    for index in np.flatnonzero(joining):
        ends = np.array([model.eq_obj1id[index], model.eq_obj2id[index]])
        bodies = (
            model.site_bodyid[ends] if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE.value else ends
        )
        if len(set(model.body_rootid[bodies])) == 1:
            return True
    return False


def _stiffen_couplings(spec: Any) -> None:
    """Make couplings as stiff as gears. With MuJoCo's default, a fast joint leaves its follower behind."""
    for equality in spec.equalities:
        if equality.type == mujoco.mjtEq.mjEQ_JOINT and equality.solref[0] > HARD_STOP_S:
            equality.solref[0] = HARD_STOP_S


def _remove_token_ranges(spec: Any, original: Any, endless: Sequence[str]) -> None:
    for name in endless:
        if np.ptp(original.joint(name).range) > TOKEN_RANGE_RAD:
            spec.joint(name).limited = mujoco.mjtLimited.mjLIMITED_FALSE


def _replace_actuators(spec: Any, original: Any, options: PlantOptions, is_urdf: bool) -> None:
    for element in [*spec.keys, *spec.sensors, *spec.actuators]:
        spec.delete(element)
    for name, range_nm in options.torque_ranges_nm.items():
        joint = spec.joint(name)
        armature, joint.damping[0] = passive_terms(original, original.joint(name).id)
        if name in options.least_rotors_kg:
            armature = max(armature, options.least_rotors_kg[name])
        elif is_urdf and armature == joint.armature:
            armature += URDF_ARMATURE
        joint.armature = armature
        joint.actfrclimited = mujoco.mjtLimited.mjLIMITED_FALSE  # only the runtime and the drive may limit
        joint.actgravcomp = False
        if joint.solref_limit[0] > HARD_STOP_S:  # MuJoCo's default lets a fast joint sink in by 0.4 rad
            joint.solref_limit[0] = HARD_STOP_S
        actuator = spec.add_actuator(mujoco.MjSpec().default, trntype=mujoco.mjtTrn.mjTRN_JOINT, target=name)
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        actuator.forcerange = -range_nm, range_nm
        actuator.forcelimited = mujoco.mjtLimited.mjLIMITED_TRUE


def _add_tendons(spec: Any, options: PlantOptions) -> None:
    """Let each motor of a linkage act through a tendon. The simulator sets the coefficients."""
    for name, actuator in zip(options.torque_ranges_nm, spec.actuators, strict=True):
        if name in options.coupled:
            tendon = spec.add_tendon(mujoco.MjSpec().default, name=f"spinal_{name}")
            for joint in options.coupled[name]:
                tendon.wrap_joint(joint, 1.0)
            actuator.trntype, actuator.target = mujoco.mjtTrn.mjTRN_TENDON, tendon.name


def _add_foot_sensors(spec: Any, original: Any, options: PlantOptions) -> None:
    for foot in options.feet:
        kind, body = find_named_foot(original, foot, options.path)
        target, name = mujoco.mjtObj.mjOBJ_GEOM, foot
        if kind != "geom":
            while body and not original.body_geomnum[body]:  # a foot is often an empty marker
                body = original.body_parentid[body]
            target, name = mujoco.mjtObj.mjOBJ_BODY, original.body(body).name
        found_once = [1, 0, 1]
        spec.add_sensor(type=mujoco.mjtSensor.mjSENS_CONTACT, objtype=target, objname=name, intprm=found_once)


def _set_up_base(spec: Any, base: Any, options: PlantOptions, is_urdf: bool) -> bool:
    """Fix or free the base, and add any floor and tether. Return whether the base floats."""
    free = [joint for joint in base.joints if joint.type == FREE]
    if is_urdf:  # its collision shapes are convex hulls that overlap at the joints
        for geom in spec.geoms:
            geom.conaffinity = 0
    if not (options.floating and (free or (is_urdf and not base.joints))):
        for joint in free:
            spec.delete(joint)
        return False
    if not free:
        base.add_freejoint()
    grounds = (mujoco.mjtGeom.mjGEOM_PLANE, mujoco.mjtGeom.mjGEOM_HFIELD)
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    solid = (geom for geom in spec.geoms if geom.contype or geom.conaffinity or geom.name in paired)
    if not any(geom.type in grounds for geom in solid):
        plain = mujoco.MjSpec().default
        spec.worldbody.add_geom(
            plain, name=FLOOR, type=grounds[0], size=[0, 0, 0.05], contype=-1, conaffinity=-1
        )
    if options.tethered or options.handled:
        base.name = base.name or "spinal_base"
        spec.worldbody.add_body(name=TETHER, mocap=True)
        weld = spec.add_equality(name=TETHER, type=mujoco.mjtEq.mjEQ_WELD, objtype=mujoco.mjtObj.mjOBJ_BODY)
        weld.name1, weld.name2, weld.active = TETHER, base.name, False
        anchor, offset, no_turn, torque_scale = [0, 0, 0], [0, 0, 0], [1, 0, 0, 0], 1
        weld.data[:11] = [*anchor, *offset, *no_turn, torque_scale]
    return True


def steps_per_tick(period_s: float, model_step_s: float) -> int:
    """Return the number of physics steps that keeps each within 1 ms, and within the model's own step."""
    return math.ceil(period_s / min(1e-3, model_step_s) - 1e-6)
