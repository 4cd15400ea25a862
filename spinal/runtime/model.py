"""The robot's MJCF or URDF, as MuJoCo reads it."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from spinal.common.errors import Refused, suggest
from spinal.common.files import read_bytes
from spinal.common.records import Floats
from spinal.policies.io import PolicyIO
from spinal.runtime.robot_file import MAX_MODEL_BYTES, Robot

FREE, HINGE = mujoco.mjtJoint.mjJNT_FREE, mujoco.mjtJoint.mjJNT_HINGE


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_bytes(path, MAX_MODEL_BYTES).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Refused(f"{path}: not valid XML ({error}); give an MJCF or URDF file") from None


def read_model(path: Path) -> Any:
    """An `MjSpec` in which every body keeps its name."""
    root = read_xml(path)
    if any("xacro" in element.tag for element in root.iter()):
        raise Refused(f"{path}: has xacro macros; expand them first: xacro {path.name} > robot.urdf")
    try:
        if root.tag != "robot":
            return mujoco.MjSpec.from_file(str(path.resolve()))
        for mesh in root.iter("mesh"):
            mesh.set("filename", str(find_mesh(path.resolve(), mesh.get("filename", ""))))
        spec = mujoco.MjSpec.from_string(ElementTree.tostring(root, encoding="unicode"))
    except (ValueError, RecursionError) as error:
        raise Refused(f"{path}: MuJoCo cannot read it: {error}") from None
    spec.modelfiledir = f"{path.resolve().parent}/"
    spec.compiler.fusestatic, spec.strippath = False, False
    return spec


def find_mesh(urdf: Path, name: str) -> Path:
    """`package://robot/meshes/a.stl` is below one of the URDF's parent folders, with or without `robot`."""
    relative = Path(name.removeprefix("package://").removeprefix("file://"))
    tails = (relative, Path(*relative.parts[1:]))
    return next(
        (folder / tail for folder in urdf.parents for tail in tails if (folder / tail).is_file()),
        Path(relative.name),
    )


def compile_model(spec: Any, path: Path) -> Any:
    try:
        return spec.compile()
    except ValueError as error:
        raise Refused(f"{path}: MuJoCo cannot compile it: {error}") from None


def hinge_names(model: Any) -> list[str]:
    return [model.joint(index).name for index in range(model.njnt) if model.jnt_type[index] == HINGE]


def require_joints(model: Any, robot: Robot) -> None:
    known = hinge_names(model)
    for name in robot.joints:
        if name not in known:
            raise Refused(
                f"{robot.path}: joints.{name}: {robot.model} has no such hinge; {suggest(name, known)}"
            )


def base_body(model: Any, joint: str) -> int:
    """The root of the tree that a joint belongs to."""
    return int(model.body_rootid[model.joint(joint).bodyid[0]])


def lineage(model: Any, body: int) -> list[int]:
    """The body, its parent, and so on, short of the world."""
    bodies = [int(body)]
    while parent := int(model.body_parentid[bodies[-1]]):
        bodies.append(parent)
    return bodies


def upright_data(model: Any) -> Any:
    """An `MjData` in which each free body is upright at the origin."""
    data = mujoco.MjData(model)
    for address in model.jnt_qposadr[model.jnt_type == FREE]:
        data.qpos[address : address + 7] = 0, 0, 0, 1, 0, 0, 0
    return data


def passive_terms(model: Any, joint: int) -> tuple[float, float]:
    """The armature and damping that remain at a joint once a drive has replaced the model's actuators."""
    kinds = (mujoco.mjtTrn.mjTRN_JOINT.value, mujoco.mjtTrn.mjTRN_JOINTINPARENT.value)
    own = np.isin(model.actuator_trntype, kinds) & (model.actuator_trnid[:, 0] == joint)
    dof, gear_squared = model.jnt_dofadr[joint], model.actuator_gear[own, 0] ** 2
    armature = model.dof_armature[dof] + model.actuator_armature[own] @ gear_squared
    damping = model.dof_damping[dof] + model.actuator_damping[own] @ gear_squared
    # A position servo without kv leans on the joint's damping. The drive's kd takes its place.
    kp, kv = -model.actuator_biasprm[own, 1:3].sum(axis=0)
    return float(armature), 0.0 if kp > 0 and kv == 0 else float(damping)


def find_part(model: Any, name: str, kinds: tuple[str, ...], path: Path) -> tuple[str, int]:
    """The kind (site, body or geom) and number of a named part."""
    known: dict[str, tuple[str, int]] = {}
    for kind in reversed(kinds):
        known |= {getattr(model, kind)(each).name: (kind, each) for each in range(getattr(model, f"n{kind}"))}
    if name not in known:
        raise Refused(
            f"{path}: the policy names '{name}', which is not here; {suggest(name, filter(None, known))}"
        )
    return known[name]


def find_foot(model: Any, name: str, path: Path) -> tuple[str, int]:
    """The kind of part that a policy names as a foot, and the body that has it."""
    kind, number = find_part(model, name, ("geom", "body", "site"), path)
    return kind, number if kind == "body" else int(getattr(model, f"{kind}_bodyid")[number])


class TipLocator:
    """Where the policy's tip is in the base's frame (the world's, for a fixed base), from joint angles."""

    def __init__(self, robot: Robot, joints: list[str], tip: str, held: dict[str, float]) -> None:
        self._model = model = compile_model(read_model(robot.model_path), robot.model_path)
        require_joints(model, robot)
        self._data = upright_data(model)
        for name, angle in held.items():
            self._data.joint(name).qpos = angle
        self._addresses = np.array([model.joint(name).qposadr[0] for name in joints])
        kind, number = find_part(model, tip, ("site", "body"), robot.model_path)
        self._tip: Floats = (self._data.site_xpos if kind == "site" else self._data.xpos)[number]

    def __call__(self, io: PolicyIO) -> None:
        self._data.qpos[self._addresses] = io.joint_position
        mujoco.mj_kinematics(self._model, self._data)
        io.tip_position[:] = self._tip
