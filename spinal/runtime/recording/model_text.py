"""A robot's model as one document. A robot need not load MuJoCo, so this does without it."""

import contextlib
import os
from pathlib import Path
from xml.etree import ElementTree

from spinal.common.errors import Refused
from spinal.common.files import read_bytes
from spinal.runtime.robot_file import MAX_MODEL_BYTES

_UNREADABLE = (Refused, ElementTree.ParseError, ValueError, LookupError, RecursionError)


def whole_model(path: Path) -> bytes:
    """With each `<include>` replaced by what it names. One that cannot be read stays as it is."""
    content, path = read_bytes(path, MAX_MODEL_BYTES), path.resolve()
    with contextlib.suppress(*_UNREADABLE):
        root = ElementTree.fromstring(content.lstrip())
        if root.find(".//include") is not None:
            _Includes(path, MAX_MODEL_BYTES - len(content)).expand(root, path.parent)
            return bytes(ElementTree.tostring(root))
    return content


class _Includes:
    def __init__(self, model: Path, room_bytes: int) -> None:
        self._home, self._taken, self._room_bytes = model.parent, {model}, room_bytes

    def expand(self, root: ElementTree.Element, folder: Path) -> None:
        for parent in root.findall(".//include/.."):
            parent[:] = [each for child in parent for each in self._in_place_of(child, folder)]

    def _in_place_of(self, element: ElementTree.Element, folder: Path) -> list[ElementTree.Element]:
        """MuJoCo looks beside the main file, then beside the including one, and takes no file twice."""
        if element.tag != "include":
            return [element]
        with contextlib.suppress(*_UNREADABLE):
            places = (home / element.get("file", "") for home in (self._home, folder))
            path = next(filter(os.path.isfile, places), None)
            if path and path.resolve() not in self._taken:
                self._taken.add(path.resolve())
                content = read_bytes(path, self._room_bytes)
                self._room_bytes -= len(content)
                root = ElementTree.fromstring(content.lstrip())
                self.expand(root, path.parent)
                return list(root)
        return [element]
