"""Builds the API's ASGI application and its OpenAPI document."""

import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from spinal.robot.robot_file import Robot
from spinal.runtime.recording.pruning import folder_of
from spinal.service.addresses import Listen
from spinal.service.dashboard.routes import page_routes
from spinal.service.data_models import (
    AbortRequest,
    DataReply,
    FeedRequest,
    SendRequest,
    StateRequest,
    TimeRequest,
)
from spinal.service.models import (
    ClientRequest,
    CommandRequest,
    Denied,
    JointStatus,
    LastStop,
    Problem,
    RecordingInfo,
    describe_errors,
)
from spinal.service.web import control_routes, websocket
from spinal.service.web.auth import AuthMiddleware, refusal
from spinal.service.web.data_routes import data_routes
from spinal.service.web.description import description_routes
from spinal.service.web.ipc_client import IpcClient
from spinal.service.web.recording_routes import recording_routes
from spinal.service.web.tuning_routes import tuning_routes
from spinal.service.web.upload_routes import upload_routes

DESCRIPTION = """\
Every request over the network needs `Authorization: Bearer TOKEN`. The Unix socket needs none.

**Requests** that move the robot need the lease, and `sent_s`: the `time_s` of the newest status or reply.
One that is too old, or was sent before the last stop or reset, is refused. Stops need neither.

**The WebSocket** `/api/stream?hz=25` sends `Status` (`type` is `status`) up to 50 times a second. It takes
`Order`, and answers with `Reply` (`type` is `reply`). A command without an `id` is answered only
if it is refused.
A browser opens it with the subprotocols `spinal` and `token.TOKEN`.

**The WebSocket** `/api/data` takes `SendRequest`, `FeedRequest`, `StateRequest`, `TimeRequest` and
`AbortRequest`, and answers each with a `DataReply`. `/api/states?hz=100` sends a `DataReply` for each state.

**A browser** logs in at `/login#token=TOKEN`. That page keeps the token in `localStorage` as `spinal-token`,
gets a cookie that opens the page's files and nothing under `/api`, and goes to `/`.
"""
# Generated clients name their classes after the schemas, so these stay whatever the models are called.
SCHEMA_NAMES = {
    ClientRequest: "Order",
    CommandRequest: "Command",
    JointStatus: "Joint",
    LastStop: "Stop",
    RecordingInfo: "RecordingEntry",
}
DATA_MODELS = (SendRequest, FeedRequest, StateRequest, TimeRequest, AbortRequest, DataReply)


def make_app(ipc: IpcClient, robot: Robot, uploads: Path, token: str, listen: Listen) -> ASGIApp:
    """Return the application with all its routes, behind the authentication."""
    app = FastAPI(
        title="Spinal",
        version=importlib.metadata.version("spinal"),
        description=DESCRIPTION,
        docs_url=None,  # both load their scripts from the internet
        redoc_url=None,
        responses={"4XX": {"model": Problem}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.include_router(control_routes.stop_routes(ipc))
    app.include_router(control_routes.command_routes(ipc))
    app.include_router(control_routes.status_routes(ipc, token))
    app.include_router(websocket.stream_routes(ipc))
    app.include_router(data_routes(ipc))
    app.include_router(description_routes(ipc, robot))
    app.include_router(recording_routes(ipc, folder_of(robot)))
    app.include_router(upload_routes(ipc, uploads))
    app.include_router(tuning_routes(ipc, uploads))
    app.include_router(page_routes(robot), include_in_schema=False)
    for kind in (Denied, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _as_problem)
    app.openapi_schema = _openapi_document(app)  # now, because later it could delay an e-stop
    return AuthMiddleware(app, token, listen.names, listen.login_advice)


async def _as_problem(request: Request, error: Exception) -> Response:
    """Turn any refusal or invalid request into a response with a `Problem`."""
    if isinstance(error, RequestValidationError):
        hint = (
            "" if "json" in request.headers.get("content-type", "json") else "; send it as application/json"
        )
        error = Denied("invalid", describe_errors(error.errors()) + hint)
    elif isinstance(error, HTTPException):
        response = refusal(Denied("missing" if error.status_code in (404, 405) else "invalid", error.detail))
        response.status_code = error.status_code
        return response
    assert isinstance(error, Denied)
    return refusal(error)


def _openapi_document(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's document with the token, the WebSocket's requests and the published schema names."""
    document = app.openapi()
    document["security"] = [{"token": []}]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["components"]["schemas"][ClientRequest.__name__] = ClientRequest.model_json_schema()
    _, data = models_json_schema(
        [(model, "validation") for model in DATA_MODELS], ref_template="#/components/schemas/{model}"
    )
    document["components"]["schemas"] = data["$defs"] | document["components"]["schemas"]
    text = json.dumps(document)
    for model, name in SCHEMA_NAMES.items():
        text = re.sub(rf"\b{model.__name__}\b", name, text)  # as a key, as a title and in references
    return dict(json.loads(text))
