"""Finds and loads Cyclone DDS's C library."""

import ctypes
import ctypes.util
import importlib.util
import os
from functools import cache
from pathlib import Path

from spinal.common.errors import Refused

MISSING = (
    "Cyclone DDS is not installed; in Spinal's clone, run `pip install '.[unitree]'`. On an ARM computer, "
    "install the system's libddsc 0.10 or later, or set CYCLONEDDS_HOME to the folder where you built it"
)


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def system_library() -> Path | None:
    """Return the library that the system's loader finds."""
    if not (name := ctypes.util.find_library("ddsc")):
        return None
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(ctypes.CDLL(name).dds_write, ctypes.byref(info))
    return Path(os.fsdecode(info.file))


def wheel_library() -> Path | None:
    """Return the library inside the `cyclonedds` package, without importing that."""
    package = importlib.util.find_spec("cyclonedds")
    if not package or not package.origin:
        return None
    return next(Path(package.origin).parent.parent.glob("cyclonedds.libs/libddsc*"), None)


def find_library() -> Path:
    """Return the library under `CYCLONEDDS_HOME`, or else the wheel's, or else the system's."""
    home = os.environ.get("CYCLONEDDS_HOME")
    built = next(Path(home).glob("lib*/**/libddsc.so*"), None) if home else None
    if not (path := built or wheel_library() or system_library()):
        raise Refused(MISSING)
    return path


def load(path: Path | None = None) -> ctypes.CDLL:
    """Return this process's own copy of the library.

    Cyclone keeps global state, and a fork copies that without its threads. With a copy of its own, a forked
    process starts afresh, and a program can also use DDS itself, with other settings.
    """
    return _load_copy(path or find_library(), os.getpid())


@cache
def _load_copy(path: Path, pid: int) -> ctypes.CDLL:
    try:
        ctypes.CDLL(str(path))  # this finds the libraries that lie beside it
        copy = os.memfd_create("libddsc")  # never closed: the loader tells libraries apart by their paths
        with os.fdopen(copy, "wb", closefd=False) as file:
            file.write(path.read_bytes())
        library = ctypes.CDLL(f"/proc/{pid}/fd/{copy}")
    except OSError as error:
        raise Refused(f"{path}: cannot be loaded ({error}); install Cyclone DDS again") from None
    library.dds_create_qos.restype = ctypes.c_void_p
    library.dds_strretcode.restype = ctypes.c_char_p
    return library
