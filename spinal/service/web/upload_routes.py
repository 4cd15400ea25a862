"""The route that uploads a policy. It uses the disk only in threads, in pieces."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Header, Request
from starlette.requests import ClientDisconnect

from spinal.service import limits
from spinal.service.limits import STALLED_S
from spinal.service.models import ClientRequest, Denied, Reply, check_policy_name
from spinal.service.web.ipc_client import IpcClient
from spinal.service.web.recording_routes import BINARY

LOAD_TIMEOUT_S = 300.0


def upload_routes(ipc: IpcClient, folder: Path) -> APIRouter:
    router = APIRouter(prefix="/api/policies", tags=["command"])
    busy = asyncio.Lock()

    @router.put("/{name}", openapi_extra={"requestBody": BINARY})
    async def load(
        name: str,
        lease: Annotated[str, Header(alias="Spinal-Lease", max_length=64)],
        request: Request,
        replace: bool = False,
    ) -> Reply:
        """Check a policy file and warm it up, without making it active. A bad one changes nothing.

        Keep renewing the lease meanwhile. A name that another policy has needs `replace`.
        """
        check_policy_name(name)
        await ipc.call(ClientRequest(action="lease", lease=lease))
        if busy.locked():
            raise Denied("rate", "another policy is being loaded; ask again when it is done")
        path = folder / f"{name}.onnx"
        async with busy:
            if not replace and name in (await ipc.status()).policies:
                raise Denied(
                    "exists", f"{name}: another policy has this name; give a new name, or ask to replace it"
                )
            try:
                await _receive_upload(request, path)
                return await ipc.call_and_await_status(
                    ClientRequest(action="load", lease=lease, policy=name), LOAD_TIMEOUT_S
                )
            except (TimeoutError, ClientDisconnect):
                raise Denied("invalid", "the upload broke off; send it again") from None
            except OSError as error:
                raise Denied("unavailable", f"{folder}: cannot be written ({error.strerror})") from None
            finally:
                await asyncio.to_thread(path.unlink, missing_ok=True)

    return router


async def _receive_upload(request: Request, path: Path) -> None:
    size = 0
    loop = asyncio.get_running_loop()
    with await asyncio.to_thread(path.open, "wb") as file:
        async with asyncio.timeout(STALLED_S) as deadline:
            async for piece in request.stream():
                size += len(piece)
                if size > limits.MAX_UPLOAD_BYTES:
                    raise Denied("size", f"the file is above the limit of {limits.MAX_UPLOAD_BYTES:,} bytes")
                await asyncio.to_thread(file.write, piece)
                deadline.reschedule(loop.time() + STALLED_S)
