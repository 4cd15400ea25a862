"""Describes a robot as a URDF for ROS, whether its model is a URDF or an MJCF."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.records import Floats
from spinal.robot.model.asset_paths import locate_assets
from spinal.robot.model.couplings import CoupledJoints
from spinal.robot.model.loading import LoadedModel, load_model
from spinal.robot.model.parts import base_body, colliding_geoms, drivable_joints, is_sliding, require_joints
from spinal.robot.model.xml_document import ModelDocument
from spinal.robot.robot_file import Robot

BASE_LINK = "base_link"  # the name that ROS's programs expect by default
SHOWN_GROUPS = 3  # MuJoCo's viewer shows the groups below this one
MESH_SUFFIXES = (".stl", ".obj", ".dae")
_GEOM = mujoco.mjtGeom


class UrdfDescription(NamedTuple):
    """A URDF, with the names of the base's frame."""

    urdf: str
    base_frames: list[str]  # the root link, then the links that are fixed to it with no offset


def robot_description(
    robot: Robot, loaded: LoadedModel | None = None, meshes: bool = True
) -> UrdfDescription:
    """Describe the robot, from `loaded` or else its own model. The root link is Spinal's base frame.

    Joints have the robot file's names and zeros. Meshes are `file://` paths; without `meshes`, those of an
    MJCF become boxes, and those of a URDF keep their names as written.
    """
    loaded = loaded or load_model(robot.model_path)
    require_joints(loaded.model, robot)
    root = (
        _from_urdf(robot, loaded.path, meshes) if loaded.is_urdf else _MjcfWriter(robot, loaded, meshes).root
    )
    root.set("name", root.get("name") or robot.name)
    base = _root_link(root)
    if base != "world" and all(link.get("name") != BASE_LINK for link in root.iterfind("link")):
        root.insert(0, Element("link", name=BASE_LINK))
        _add_joint(root, f"{BASE_LINK}_to_{base}", "fixed", BASE_LINK, base, np.eye(4))
        base = BASE_LINK
    ElementTree.indent(root)
    return UrdfDescription(ElementTree.tostring(root, "unicode"), _same_frames(root, base))


def _link_at(joint: Element, end: str) -> str:
    return next((each.get("link", "") for each in joint.iterfind(end)), "")


def _root_link(root: Element) -> str:
    children = {_link_at(joint, "child") for joint in root.iterfind("joint")}
    return next(name for link in root.iterfind("link") if (name := link.get("name", "")) not in children)


def _same_frames(root: Element, link: str) -> list[str]:
    frames = [link]
    for joint in root.iterfind("joint[@type='fixed']"):
        if _link_at(joint, "parent") == link:
            words = " ".join(each.get(key, "") for each in joint.iterfind("origin") for key in ("xyz", "rpy"))
            if all(abs(float(word)) < 1e-9 for word in words.split()):
                frames += _same_frames(root, _link_at(joint, "child"))
    return frames


def _from_urdf(robot: Robot, path: Path, meshes: bool) -> Element:
    """Return the user's URDF with its visuals, and with what ROS's parser demands of a joint."""
    document = ModelDocument(path)
    root, written = document.root, locate_assets(document)
    for mesh in root.iterfind(".//mesh[@filename]"):
        if (file := Path(mesh.attrib["filename"])) in written:
            mesh.set("filename", f"file://{file}" if meshes and file.is_file() else written[file])
    root[:] = [each for each in root if each.tag in ("link", "joint", "material")]
    top = _root_link(root)
    below = [joint for joint in root.iterfind("joint") if _link_at(joint, "parent") == top]
    if len(below) == 1 and (below[0].get("type") == "floating" or (top == "world" and not robot.fixed_base)):
        # Odometry places a floating base, and a frame can have only one parent.
        root[:] = [
            each for each in root if each is not below[0] and (each.tag, each.get("name")) != ("link", top)
        ]
    for joint in root.iterfind("joint"):
        if joint.get("type") in ("revolute", "prismatic") and joint.find("limit") is None:
            SubElement(joint, "limit")
        for limit in joint.iterfind("limit"):
            limit.attrib = {"effort": "0", "velocity": "0"} | limit.attrib
    return root


def _text(values: Iterable[float]) -> str:
    return " ".join(f"{value + 0.0:.12g}" for value in values)


def _pose(position: Any = (0, 0, 0), quaternion: Any = (1, 0, 0, 0)) -> Floats:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_quat(quaternion, scalar_first=True).as_matrix(), position
    return pose


def _add_origin(parent: Element, pose: Floats) -> None:
    # The yaw is arbitrary at a pitch of a right angle, so the other two angles are found after undoing it.
    yaw = np.arctan2(pose[1, 0], pose[0, 0]) if np.hypot(pose[0, 0], pose[1, 0]) > 1e-12 else 0.0
    rest = Rotation.from_euler("z", -yaw).as_matrix() @ pose[:3, :3]
    angles = np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), yaw
    SubElement(parent, "origin", xyz=_text(pose[:3, 3].round(12)), rpy=_text(np.round(angles, 12)))


def _add_joint(root: Element, name: str, kind: str, parent: str, child: str, pose: Floats) -> Element:
    joint = SubElement(root, "joint", name=name, type=kind)
    SubElement(joint, "parent", link=parent)
    SubElement(joint, "child", link=child)
    _add_origin(joint, pose)
    return joint


def _unused(wanted: str, taken: set[str]) -> str:
    """Return a name that tf accepts and that is not in `taken`, and add it there."""
    name = re.sub(r"\s", "_", wanted).lstrip("/")
    while name in taken:
        name += "_"
    taken.add(name)
    return name


class _MjcfWriter:
    """Writes the links and joints of a compiled model. A joint that nothing measures or leads is fixed."""

    def __init__(self, robot: Robot, loaded: LoadedModel, meshes: bool) -> None:
        model = loaded.model
        self._robot, self._model = robot, model
        self._meshes = {mesh.name: mesh for mesh in loaded.spec.meshes} if meshes else {}
        self._colliding = colliding_geoms(model)
        self._link_names, self._joint_names = {"world"}, set(robot.joints)
        self._moving = {model.joint(name).id: name for name in robot.joints}
        self._mimics = self._find_mimics()
        self.root = Element("robot")
        tops = list(dict.fromkeys(base_body(model, name) for name in robot.joints))
        self._links = {
            body: _unused(model.body(body).name or f"body_{body}", self._link_names)
            for body in range(1, model.nbody)
            if model.body_rootid[body] in tops
        }
        if robot.fixed_base:  # its base's frame is the model's world frame
            self._links[0] = "world" if BASE_LINK in self._link_names else BASE_LINK
            self._link_names.add(BASE_LINK)
            SubElement(self.root, "link", name=self._links[0])
        for body in sorted(self._links.keys() - {0}):
            self._add_link(body)
            if model.body_parentid[body] in self._links:
                self._add_joints(body)

    def _find_mimics(self) -> dict[int, dict[str, str]]:
        """Return the `<mimic>` of each joint that follows one measured joint on a straight line."""
        model, mimics = self._model, {}
        curves = CoupledJoints(model, self._robot.joints).curves()
        leaders = Counter(each.follower for each in curves)
        lines = {joint: (name, 1.0, 0.0) for joint, name in self._moving.items()}
        for leader, follower, curve in curves:
            if leaders[follower] == 1 and leader in lines and not curve[2:].any():
                lead_0, follow_0 = model.qpos0[model.jnt_qposadr[[leader, follower]]]
                name, factor, offset = lines[leader]
                factor, offset = factor * curve[1], follow_0 + curve[0] + curve[1] * (offset - lead_0)
                lines[follower] = name, factor, offset
                mimics[follower] = {"joint": name, "multiplier": _text([factor]), "offset": _text([offset])}
                self._moving[follower] = _unused(model.joint(follower).name or "follower", self._joint_names)
        return mimics

    def _add_joints(self, body: int) -> None:
        """Join a body to its parent. A URDF's joint is at its link's origin, so others need links between."""
        model, name = self._model, self._links[body]
        parent, pose = (
            self._links[model.body_parentid[body]],
            _pose(model.body_pos[body], model.body_quat[body]),
        )
        own = [
            each for each in drivable_joints(model) if model.jnt_bodyid[each] == body and each in self._moving
        ]
        for joint in own:
            axis, anchor, zero = (
                model.jnt_axis[joint],
                model.jnt_pos[joint],
                model.qpos0[model.jnt_qposadr[joint]],
            )
            to_zero = np.eye(4)
            if is_sliding(model, joint):
                to_zero[:3, 3] = -zero * axis
            else:
                to_zero[:3, :3] = Rotation.from_rotvec(-zero * axis).as_matrix()
            child = name
            if joint != own[-1] or anchor.any():
                child = _unused(f"{self._moving[joint]}_axis", self._link_names)
                SubElement(self.root, "link", name=child)
            self._add_moving_joint(joint, parent, child, pose @ _pose(anchor) @ to_zero)
            parent, pose = child, _pose(-anchor)
        if parent != name:
            _add_joint(self.root, _unused(f"{name}_fixed", self._joint_names), "fixed", parent, name, pose)

    def _add_moving_joint(self, joint: int, parent: str, child: str, pose: Floats) -> None:
        model, name = self._model, self._moving[joint]
        entry, slides = self._robot.joints.get(name), is_sliding(model, joint)
        span = (entry and entry.range_rad) or (model.jnt_range[joint] if model.jnt_limited[joint] else None)
        if entry and entry.continuous:
            span = None
        kind = "prismatic" if slides else "continuous" if span is None else "revolute"
        element = _add_joint(self.root, name, kind, parent, child, pose)
        SubElement(element, "axis", xyz=_text(model.jnt_axis[joint]))
        limits = {"effort": entry and entry.max_torque_nm, "velocity": entry and entry.max_speed_rad_s}
        if span is not None:
            limits |= {"lower": span[0], "upper": span[1]}
        SubElement(element, "limit", {key: _text([value or 0.0]) for key, value in limits.items()})
        if joint in self._mimics:
            SubElement(element, "mimic", self._mimics[joint])

    def _add_link(self, body: int) -> None:
        model, link = self._model, SubElement(self.root, "link", name=self._links[body])
        if model.body_mass[body] > 0:
            inertial = SubElement(link, "inertial")
            _add_origin(inertial, _pose(model.body_ipos[body], model.body_iquat[body]))
            SubElement(inertial, "mass", value=_text([model.body_mass[body]]))
            moments = dict(zip(("ixx", "iyy", "izz"), _text(model.body_inertia[body]).split(), strict=True))
            SubElement(inertial, "inertia", moments, ixy="0", ixz="0", iyz="0")
        geoms = np.flatnonzero(model.geom_bodyid == body)
        shown = [
            geom
            for geom in geoms.tolist()
            if model.geom_group[geom] < SHOWN_GROUPS and self._colour(geom)[3] > 0
        ]
        for tag, chosen in (
            ("visual", shown or geoms.tolist()),
            ("collision", geoms[self._colliding[geoms]].tolist()),
        ):
            for geom in chosen:
                for pose, kind, attributes in self._shapes(geom):
                    shape = SubElement(link, tag)
                    _add_origin(shape, _pose(model.geom_pos[geom], model.geom_quat[geom]) @ pose)
                    SubElement(SubElement(shape, "geometry"), kind, attributes)
                    if tag == "visual":
                        material = SubElement(shape, "material", name=f"colour_{geom}")
                        SubElement(material, "color", rgba=_text(self._colour(geom).astype(float).round(4)))

    def _colour(self, geom: int) -> Floats:
        material = self._model.geom_matid[geom]
        return np.asarray(self._model.geom_rgba[geom] if material < 0 else self._model.mat_rgba[material])

    def _shapes(self, geom: int) -> list[tuple[Floats, str, dict[str, str]]]:
        """Return a geom as URDF's shapes, each with its pose in the geom. Any other kind becomes a box."""
        model = self._model
        kind, size = _GEOM(model.geom_type[geom]), model.geom_size[geom]
        radius = {"radius": _text(size[:1])}
        if kind == _GEOM.mjGEOM_SPHERE:
            return [(_pose(), "sphere", radius)]
        if kind in (_GEOM.mjGEOM_CYLINDER, _GEOM.mjGEOM_CAPSULE):
            ends = (-size[1], size[1]) if kind == _GEOM.mjGEOM_CAPSULE else ()
            cylinder = (_pose(), "cylinder", radius | {"length": _text([2 * size[1]])})
            return [cylinder, *((_pose((0, 0, end)), "sphere", radius) for end in ends)]
        if kind == _GEOM.mjGEOM_MESH:
            number = model.geom_dataid[geom]
            mesh = self._meshes.get(model.mesh(number).name)
            if mesh and Path(mesh.file).suffix.lower() in MESH_SUFFIXES and Path(mesh.file).is_file():
                # MuJoCo has moved the vertices to their principal axes, and those of the file are not.
                moved = _pose(model.mesh_pos[number], model.mesh_quat[number])
                pose = np.linalg.inv(_pose(mesh.refpos * mesh.scale, mesh.refquat) @ moved).astype(float)
                return [(pose, "mesh", {"filename": f"file://{mesh.file}", "scale": _text(mesh.scale)})]
        centre, half = model.geom_aabb[geom].reshape(2, 3)
        return [(_pose(centre), "box", {"size": _text(2 * half)})]
