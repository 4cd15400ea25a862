"""The transform of each link of a URDF in its parent, as ROS's `robot_state_publisher` would give it."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.records import Floats


class UrdfJoint(NamedTuple):
    """A joint of the URDF. Its position is `factor` times a measured one, plus `offset`."""

    parent: str
    child: str
    slides: bool
    origin_m: Floats
    turn: Rotation
    axis: Floats
    measured: int | None  # the place among the robot file's joints; None if it is shown at `offset`
    factor: float
    offset: float

    def poses(self, positions: Floats) -> Floats:
        """Return the child's position and quaternion for each row of measured positions."""
        moved = np.zeros(len(positions)) if self.measured is None else positions[:, self.measured]
        along = np.outer(self.factor * moved + self.offset, self.axis)
        turns = self.turn * Rotation.from_rotvec(np.zeros_like(along) if self.slides else along)
        places = self.origin_m + self.turn.apply(along if self.slides else np.zeros_like(along))
        return np.column_stack([places, turns.as_quat(scalar_first=True)])


def read_joints(urdf: str, measured: Sequence[str]) -> list[UrdfJoint]:
    """Return every joint. One that nothing measures or leads stays at zero, so that its links still show."""
    elements = {each.get("name"): each for each in ElementTree.fromstring(urdf).iterfind("joint")}
    places = {name: place for place, name in enumerate(measured)}
    joints = []
    for name, element in elements.items():
        factor, offset = 1.0, 0.0
        for _ in elements:  # a chain of leaders is no longer than this
            if name in places or name not in elements or (mimic := elements[name].find("mimic")) is None:
                break
            offset += factor * float(mimic.get("offset", 0))
            factor *= float(mimic.get("multiplier", 1))
            name = mimic.get("joint")
        axis = _numbers(element, "axis", "xyz", "1 0 0")
        joints.append(
            UrdfJoint(
                parent=_attribute(element, "parent", "link", ""),
                child=_attribute(element, "child", "link", ""),
                slides=element.get("type") == "prismatic",
                origin_m=_numbers(element, "origin", "xyz", "0 0 0"),
                turn=Rotation.from_euler("xyz", _numbers(element, "origin", "rpy", "0 0 0")),
                axis=axis / (np.linalg.norm(axis) or 1.0),
                measured=places.get(name or ""),
                factor=factor,
                offset=offset,
            )
        )
    return joints


def _attribute(joint: ElementTree.Element, tag: str, key: str, default: str) -> str:
    return next((each.get(key, default) for each in joint.iterfind(tag)), default)


def _numbers(joint: ElementTree.Element, tag: str, key: str, default: str) -> Floats:
    return np.array(_attribute(joint, tag, key, default).split(), float)
