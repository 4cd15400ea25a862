"""A model and the files that it names, packed for a machine that has none of them."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from spinal.common.errors import Refused
from spinal.common.files import read_bytes
from spinal.runtime.model import find_mesh, read_xml

MAX_PARCEL_BYTES = 2 * 1024**3
_FOLDERS = ("assetdir", "meshdir", "texturedir")
_FILE = re.compile("file(name|right|left|up|down|front|back)?")

Parcel = dict[Path, bytes]  # by absolute path


def pack(model: Path, others: Iterable[Path] = ()) -> Parcel:
    """Takes a file from every place where MuJoCo might look, and leaves the choice to it."""
    model = model.resolve()
    documents = {model: read_xml(model)}
    while True:
        named = set(_named_files(model, documents))
        if not (included := {path for path in named - documents.keys() if path.suffix.lower() == ".xml"}):
            break
        documents |= {path: read_xml(path) for path in included}
    paths = sorted({*documents, *named, *(path.resolve() for path in others)})
    if sum(path.stat().st_size for path in paths) > MAX_PARCEL_BYTES:
        raise Refused(f"{model}: with its meshes it is above {MAX_PARCEL_BYTES:,} bytes; simplify them")
    return {path: read_bytes(path, MAX_PARCEL_BYTES) for path in paths}


def _named_files(model: Path, documents: dict[Path, ElementTree.Element]) -> Iterator[Path]:
    compilers = [compiler for root in documents.values() for compiler in root.iter("compiler")]
    folders = {"", *(compiler.get(key, "") for compiler in compilers for key in _FOLDERS)}
    for path, root in documents.items():
        for name in (value for each in root.iter() for key, value in each.items() if _FILE.fullmatch(key)):
            names = {name, str(find_mesh(model, name))} if root.tag == "robot" else {name}
            homes = {home / folder for home in (model.parent, path.parent) for folder in folders}
            places = {Path(os.path.normpath(home / each)) for home in homes for each in names}
            yield from filter(os.path.isfile, places)


def below(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def unpack(parcel: Parcel, root: Path) -> None:
    """Rebuilds the same tree below `root`, and points absolute paths into it."""
    for path, content in parcel.items():
        target = below(root, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            with suppress(Refused):  # a mesh, and no model
                _reroot(target, root)


def _reroot(path: Path, root: Path) -> None:
    document, changed = read_xml(path), False
    for element in document.iter():
        for key, value in list(element.items()):
            if (key in _FOLDERS or _FILE.fullmatch(key)) and value.removeprefix("file://").startswith("/"):
                element.set(key, str(below(root, Path(value.removeprefix("file://")))))
                changed = True
    if changed:
        path.write_bytes(ElementTree.tostring(document))
