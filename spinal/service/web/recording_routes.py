"""The routes that list and download recordings. They use the disk only in threads, in pieces."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from spinal.runtime.recording.mcap_records import settled_size
from spinal.runtime.recording.pruning import has_fault
from spinal.service import limits
from spinal.service.limits import STALLED_S, RateLimiter
from spinal.service.models import Denied, RecordingInfo, Status
from spinal.service.web.ipc_client import IpcClient

PIECE_BYTES = 1 << 16
PIECES_HZ = 500  # for all downloads together
BINARY = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@lru_cache(maxsize=1 << 14)
def _describe(path: Path, size: int, modified: float) -> RecordingInfo:
    """Describe a file. It is read only when it has changed, because an open dashboard keeps asking."""
    return RecordingInfo(name=path.name, bytes=size, modified=modified, faulted=has_fault(path))


def _list_recordings(folder: Path, status: Status | None) -> list[RecordingInfo]:
    entries = []
    for path in folder.glob("*.mcap"):
        with suppress(OSError):  # it was pruned meanwhile
            if path.is_file() and not path.is_symlink() and path.name.isprintable():
                found = path.stat()
                entry = _describe(path, found.st_size, found.st_mtime)
                if status and path.name == status.recording:
                    entry = entry.model_copy(update={"current": True, "faulted": status.recording_faulted})
                entries.append(entry)
    return sorted(entries, key=lambda entry: (not entry.current, -entry.modified))


def _open_recording(folder: Path, name: str) -> BinaryIO:
    with suppress(OSError, ValueError):
        if name.endswith(".mcap") and "/" not in name and (folder / name).is_file():
            return os.fdopen(os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW), "rb")
    raise Denied("missing", f"there is no recording {name[:80]!r}; list the recordings again")


class _Download(StreamingResponse):
    """Streams a recording as far as it was written. One that still grows gets an MCAP ending of its own."""

    def __init__(
        self, file: BinaryIO, size: int, ending: bytes, rate: RateLimiter, active: set["_Download"]
    ) -> None:
        self._file = file
        self._rate = rate
        self._active = active
        headers = {"Content-Length": str(size + len(ending))}
        super().__init__(self._pieces(size, ending), 200, headers, "application/octet-stream")

    async def _pieces(self, left: int, ending: bytes) -> AsyncIterator[bytes]:
        while piece := await asyncio.to_thread(self._file.read, min(left, PIECE_BYTES)):
            left -= len(piece)
            await self._rate.acquire()
            self._deadline.reschedule(asyncio.get_running_loop().time() + STALLED_S)
            yield piece
        yield ending

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._active.add(self)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(STALLED_S) as self._deadline:
                    await super().__call__(scope, receive, send)
        finally:
            self._active.discard(self)
            self._file.close()


def recording_routes(ipc: IpcClient, folder: Path) -> APIRouter:
    router = APIRouter(prefix="/api/recordings", tags=["recordings"])
    rate = RateLimiter(PIECES_HZ, 2)
    active: set[_Download] = set()
    listing = asyncio.Lock()

    @router.get("")
    async def recordings() -> list[RecordingInfo]:
        """The current one first, and then from the newest to the oldest."""
        status = None
        with suppress(Denied):  # recordings matter most when the supervisor has failed
            status = await ipc.status()
        async with listing:
            return await asyncio.to_thread(_list_recordings, folder, status)

    @router.get("/{name:path}", response_class=StreamingResponse, responses={200: BINARY})
    async def recording(name: str) -> StreamingResponse:
        """An MCAP file. One that is still being written comes as far as it goes, and is whole."""
        file = await asyncio.to_thread(_open_recording, folder, name)
        size, ending = await asyncio.to_thread(settled_size, file)
        if len(active) >= limits.MAX_DOWNLOADS:
            file.close()
            raise Denied(
                "rate", f"{limits.MAX_DOWNLOADS} downloads are running; ask again when one has ended"
            )
        return _Download(file, size, ending, rate, active)

    return router
