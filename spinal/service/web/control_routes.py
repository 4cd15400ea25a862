"""The routes that read and command the robot. Each is `async`, so none waits for a thread.

A route's name, by default its function's, is its operation id in /openapi.json, which must not change.
"""

from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse

from spinal.service import models
from spinal.service.folder import as_client_name
from spinal.service.models import UNNAMED, Action, ClientRequest, Health, Reply, Status
from spinal.service.web import prometheus
from spinal.service.web.auth import page_cookie
from spinal.service.web.ipc_client import IpcClient

YEAR_S = 365 * 86400
OwnLease = Annotated[
    str | None,
    Header(alias="Spinal-Lease", description="The sender's own lease, to keep it. Any other ends."),
]
Sender = Annotated[
    str, Header(alias="Spinal-Sender", description="Shown to others as `last_stop.by`. Percent-encoded.")
]


def _with_action(action: Action, body: models.RequestBody) -> ClientRequest:
    return ClientRequest(action=action, **vars(body))


def _stop_request(action: Action, lease: str | None, sender: str) -> ClientRequest:
    return ClientRequest(
        action=action, lease=lease and lease[:64], holder=as_client_name(unquote(sender)) or UNNAMED
    )


def stop_routes(ipc: IpcClient) -> APIRouter:
    """Return the routes that stop the robot. They read no body, so a bad one cannot make a stop fail."""
    router = APIRouter(prefix="/api", tags=["stop"])

    @router.post("/estop")
    async def estop(lease: OwnLease = None, sender: Sender = "") -> Reply:
        """Damp now, then disable. It latches until a reset. No lease is needed, and no rate applies."""
        return await ipc.call_and_await_status(_stop_request("estop", lease, sender))

    @router.post("/stop")
    async def stop(lease: OwnLease = None, sender: Sender = "") -> Reply:
        """Come to rest under control, then disable. No lease is needed, and no rate applies."""
        return await ipc.call_and_await_status(_stop_request("stop", lease, sender))

    return router


def command_routes(ipc: IpcClient) -> APIRouter:
    router = APIRouter(prefix="/api", tags=["command"])

    @router.post("/command")
    async def command(body: models.CommandRequest) -> Reply:
        """Set the command. A velocity is zero from `command_timeout_ms` after `sent_s`; a position stays."""
        return await ipc.call(_with_action("command", body))

    @router.post("/lease")
    async def lease(body: models.LeaseRequest) -> Reply:
        """Take the lease, or renew it. Each request that uses it renews it too."""
        return await ipc.call(_with_action("lease", body))

    @router.post("/release")
    async def release(body: models.Leased) -> Reply:
        """Give the lease back. A velocity goes to zero, and a position or a pose stays."""
        return await ipc.call(_with_action("release", body))

    @router.post("/arm")
    async def arm(body: models.Arm) -> Reply:
        """From `idle`: enable the drives and ramp to the default pose."""
        return await ipc.call_and_await_status(_with_action("arm", body))

    @router.post("/start")
    async def start(body: models.Start) -> Reply:
        """From `ready`: run the policy."""
        return await ipc.call_and_await_status(_with_action("start", body))

    @router.post("/switch")
    async def switch(body: models.Choice) -> Reply:
        """Make another policy the active one, also while running."""
        return await ipc.call_and_await_status(_with_action("switch", body))

    @router.post("/unload")
    async def unload(body: models.Choice) -> Reply:
        """Forget a policy that is not active."""
        return await ipc.call_and_await_status(_with_action("unload", body))

    @router.post("/reset")
    async def reset(body: models.Reset) -> Reply:
        """From `stopped` to `idle`. It moves nothing, and needs no lease."""
        return await ipc.call_and_await_status(_with_action("reset", body))

    @router.post("/support")
    async def support(body: models.Timed) -> Reply:
        """While `awaits_support`: the robot is held, so its policy can let go. It needs no lease."""
        return await ipc.call_and_await_status(_with_action("support", body))

    return router


def status_routes(ipc: IpcClient, token: str) -> APIRouter:
    router = APIRouter(tags=["read"])

    @router.get("/api/status", response_model=Status)
    async def status() -> Response:
        """What `/api/stream` sends, once."""
        return Response(await ipc.status_text(), media_type="application/json")

    @router.get("/health", response_model=Health, responses={503: {"model": Health}})
    async def health() -> Response:
        """200 if the robot can be used or is in use, and 503 if it waits, starts or has stopped."""
        now = await ipc.status()
        found = Health(
            ok=now.state not in ("waiting", "starting") and now.stop_cause is None, state=now.state
        )
        return JSONResponse(found.model_dump(), 200 if found.ok else 503)

    @router.get(
        "/metrics",
        name="prometheus",
        response_class=Response,
        responses={200: {"content": {"text/plain": {}}}},
    )
    async def metrics() -> Response:
        """In Prometheus's text format."""
        text = prometheus.exposition(await ipc.status(), len(ipc.subscribers))
        return Response(text, media_type=prometheus.MEDIA_TYPE)

    @router.post("/api/login", status_code=204)
    async def login(request: Request, response: Response) -> None:
        """Sets the cookie with which a browser loads the page's files. It opens nothing under `/api`."""
        secure = request.url.scheme == "https"
        response.set_cookie(
            *page_cookie(token), max_age=YEAR_S, httponly=True, samesite="strict", secure=secure
        )

    return router
