"""Finds the most complete model of a recorded robot that this machine can build."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from spinal.common.errors import Refused
from spinal.robot.model import loading
from spinal.robot.model.parts import drivable_names, require_joints
from spinal.robot.model.xml_document import ModelDocument
from spinal.runtime.recording.format import MODEL
from spinal.runtime.recording.model_text import whole_model
from spinal.runtime.recording.reader import Recording

# All that kinematics needs. Nothing else is kept, so a recording cannot have other files opened.
_MJCF_TAGS = (
    "compiler",
    "default",
    "worldbody",
    "body",
    "frame",
    "joint",
    "freejoint",
    "geom",
    "inertial",
    "equality",
)
_ADVICE = "Pass the robot's MJCF or URDF file with --model."


class ModelSource(NamedTuple):
    """A compiled model, with a note on what it lacks."""

    loaded: loading.LoadedModel | None
    note: str | None = None
    text: bytes | None = None  # what it was built from, if no file holds that

    @property
    def model(self) -> Any:
        """The compiled model, or None if there is none."""
        return self.loaded and self.loaded.model

    @property
    def is_urdf(self) -> bool:
        return bool(self.loaded and self.loaded.is_urdf)


def find_model(recording: Recording, given: Path | None) -> ModelSource:
    """Return the given model, or the recorded one with its meshes if they are here, or else without."""
    robot, content = recording.robot, recording.attachments.get(MODEL)
    if given:
        source = load_model(given)
        require_joints(source.model, robot.model_copy(update={"model": str(given)}))
        return source
    if content is None:
        return ModelSource(None, f"The recording holds no model of the robot. {_ADVICE}")
    for name in (
        (robot.model, recording.path.parent.resolve() / Path(robot.model).name) if robot.model else ()
    ):
        with contextlib.suppress(Refused, OSError):
            path = robot.model_copy(update={"model": str(name)}).model_path
            if path.is_file() and whole_model(path) == content:
                return _with_joints(load_model(path), recording, [])
    missing: list[str] = []
    try:
        source = bare_model(content, missing)
    except Refused as error:
        reason = _lacking(missing) or f"cannot be read ({error})"
        return ModelSource(None, f"The recorded model {reason}. {_ADVICE}")
    return _with_joints(source, recording, missing)


def bare_model(content: bytes, missing: list[str]) -> ModelSource:
    """Build a model from its text alone. What it needs besides is added to `missing`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / MODEL
        path.write_bytes(content)
        try:
            root = ModelDocument(path).root
            missing += _strip_urdf(root) if root.tag == "robot" else _strip_mjcf(root)
            path.write_bytes(ElementTree.tostring(root))
            return load_model(path)._replace(text=path.read_bytes())
        except (Refused, RecursionError) as error:
            raise Refused(str(error).removeprefix(str(path)).lstrip(":, ")[:200]) from None


def load_model(path: Path) -> ModelSource:
    """Load a model for drawing, with a note if some of its meshes cannot be used."""
    loaded = loading.load_model(path)
    note = "Some of the model's meshes cannot be used, so their links are drawn as a skeleton."
    return ModelSource(loaded, note if loaded.lost else None)


def _lacking(missing: list[str]) -> str:
    return f"needs {', '.join(sorted(set(missing))[:5])}, which this machine lacks" if missing else ""


def _with_joints(source: ModelSource, recording: Recording, missing: list[str]) -> ModelSource:
    if unknown := sorted(set(recording.joints) - set(drivable_names(source.model))):
        reason = _lacking(missing) or f"has no joint {unknown[0]}"
        return ModelSource(None, f"The recorded model {reason}. {_ADVICE}")
    if missing:
        return source._replace(note=f"The model {_lacking(missing)}, so it is drawn as a skeleton. {_ADVICE}")
    return source


def _strip_mjcf(root: ElementTree.Element) -> list[str]:
    """Remove all that could open another file, and return what is then missing."""
    missing = [each.get("file", "an included file") for each in root.iter("include")]
    for parent in list(root.iter()):
        for child in list(parent):
            is_shaped_by_file = child.tag == "geom" and bool({"mesh", "hfield"} & child.attrib.keys())
            if is_shaped_by_file:
                missing.append("its meshes")
            if is_shaped_by_file and parent.tag == "default":
                child.attrib = {"type": "sphere", "size": "1e-4"}
            elif is_shaped_by_file or child.tag not in _MJCF_TAGS:
                parent.remove(child)
            child.attrib.pop("material", None)
    ElementTree.SubElement(root, "compiler", boundmass="1e-3", boundinertia="1e-6", balanceinertia="true")
    return missing


def _strip_urdf(root: ElementTree.Element) -> list[str]:
    missing = []
    for parent in list(root.iter()):
        for child in list(parent):
            has_mesh = child.tag == "collision" and child.find(".//mesh") is not None
            if has_mesh:
                missing.append("its meshes")
            if has_mesh or child.tag in ("visual", "mujoco"):
                parent.remove(child)
    settings = ElementTree.SubElement(root, "mujoco")
    ElementTree.SubElement(settings, "compiler", boundmass="1e-3", boundinertia="1e-6", balanceinertia="true")
    return missing
