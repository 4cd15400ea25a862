"""Turns the errors that libraries raise on a user's file into refusals."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spinal.common.errors import Refused

ONNXRUNTIME_CODES = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")


@contextmanager
def refusing(origin: object, what: str) -> Iterator[None]:
    """Turn any exception in the block into `Refused`. torch, onnxruntime and MuJoCo share no base class."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        lines = [line.strip() for line in ONNXRUNTIME_CODES.sub("", str(error)).splitlines() if line.strip()]
        raise Refused(f"{origin}: {what} ({(lines or [type(error).__name__])[-1][:300]})") from None


def members_of(path: Path, content: bytes, limit: int) -> set[str]:
    """Return the file names in a zip archive, and refuse one that unpacks to more than `limit` bytes."""
    with refusing(path, "is truncated or damaged"), zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
    if sum(member.file_size for member in members) > limit:
        raise Refused(f"{path}: unpacks to more than the limit of {limit:,} bytes; is it the right file?")
    return {member.filename.rpartition("/")[2] for member in members}
