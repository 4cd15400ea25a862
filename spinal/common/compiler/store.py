"""Keeps compiled code on disk, in one file for each key. A missing or damaged file only costs a compilation.

numba's own cache fails on a damaged or read-only folder, and never shrinks.
"""

import hashlib
import logging
import os
import pickle
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.serialize import dumps

from spinal.common.errors import Refused
from spinal.common.files import write_atomically

KEPT_BYTES = 100_000_000
ALWAYS_KEPT_S = 24 * 3600  # after a file's last use, so that no run loses what was just compiled for it
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_OWN_FILE = re.compile(r".+-[0-9a-f]{32}")

unsaved: list[str] = []  # the keys that this process could not write


def cache_folder() -> Path:
    # Unlike `Path.home`, `expanduser` does not raise for a user without a home.
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(numba.config.CACHE_DIR or Path(home, "spinal"))


def unwritable_advice() -> str:
    """Say how to move the cache, by the variable that chooses its folder."""
    return f"set {'NUMBA_CACHE_DIR' if numba.config.CACHE_DIR else 'XDG_CACHE_HOME'} to a writable folder"


def read(key: str) -> Any:
    """Return what was written under this key, or None."""
    path = cache_folder() / key
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if not _is_intact(content):
        return None
    with suppress(OSError):
        os.utime(path)  # `prune` goes by the last use
    try:
        return pickle.loads(content[_CHECKSUM_BYTES:])
    except ImportError:  # the same code was compiled under a module name that is gone
        return None


def write(key: str, compiled: object) -> None:
    folder, pickled = cache_folder(), dumps(compiled)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / key, hashlib.sha256(pickled).digest() + pickled)
    except (OSError, Refused):
        unsaved.append(key)
        _warn_once(folder)
    else:
        _prune_once(folder)


def prune(folder: Path, kept_bytes: int = KEPT_BYTES) -> None:
    """Delete the code that has not been used for longest, until the rest fits. Other files are left alone."""
    found = []
    for path in folder.iterdir():
        with suppress(OSError):  # another process may be pruning too
            if _OWN_FILE.fullmatch(path.name):
                found.append((path.lstat(), path))
    total = 0
    for status, path in sorted(found, key=lambda each: -each[0].st_mtime):
        total += status.st_size
        if total > kept_bytes and status.st_mtime < time.time() - ALWAYS_KEPT_S:
            with suppress(OSError):
                if path.is_file() and _is_intact(path.read_bytes()):  # so Spinal wrote it
                    path.unlink()


def _is_intact(content: bytes) -> bool:
    return hashlib.sha256(content[_CHECKSUM_BYTES:]).digest() == content[:_CHECKSUM_BYTES]


@cache
def _prune_once(folder: Path) -> None:
    with suppress(OSError):
        prune(folder)


@cache
def _warn_once(folder: Path) -> None:
    logging.getLogger("spinal").warning(
        f"{folder}: cannot be written, so every run compiles again; {unwritable_advice()}"
    )
