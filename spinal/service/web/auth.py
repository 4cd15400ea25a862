"""Checks each request before its route: Host, Origin, token, size and rate."""

import hmac
import html
import ipaddress
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spinal.service import limits
from spinal.service.limits import RateLimiter
from spinal.service.models import HTTP_STATUS, STOPS, Denied
from spinal.service.web.turns import TurnQueue

SUBPROTOCOL, TOKEN_SUBPROTOCOL = "spinal", "token."
STOP_PATHS = tuple(f"/api/{action}" for action in STOPS)
BEARER_ONLY = ("/api", "/health", "/metrics", "/openapi.json")
LOGIN_PAGE = Path(__file__).with_name("login.html").read_text()
LOGIN_ADVICE = "On the robot, `spinal ctl login` prints a link. Give `ctl` the service's `--folder`, if any."
CHALLENGE = {"WWW-Authenticate": "Bearer"}
SECURITY_HEADERS = {
    b"x-frame-options": b"DENY",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cross-origin-opener-policy": b"same-origin",
    b"cache-control": b"no-store",
}


def page_cookie(token: str) -> tuple[str, str]:
    """Return the name and value of the cookie that opens the dashboard's files.

    It never opens the API, because browsers send a cookie to every port of its host.
    """
    digest = hmac.new(token.encode(), b"page", "sha256").hexdigest()
    return f"spinal-{digest[:8]}", digest[8:]


def refusal(denied: Denied) -> Response:
    """Return the HTTP response for a refusal."""
    headers = CHALLENGE if denied.code == "token" else None
    return JSONResponse(denied.problem.model_dump(), HTTP_STATUS[denied.code], headers)


class AuthMiddleware:
    """Passes on only the requests that are authorised and within the limits."""

    def __init__(self, app: ASGIApp, token: str, names: Sequence[str], login_advice: str | None) -> None:
        advice = re.sub("`(.*?)`", r"<code>\1</code>", html.escape(login_advice or LOGIN_ADVICE))
        self._login_page = LOGIN_PAGE.replace("{advice}", advice)
        self._app = app
        self._token = token
        self._turns = TurnQueue()
        self._cookie_name, self._cookie_value = page_cookie(token)
        own = socket.gethostname().lower()
        self._names = {"localhost", own, f"{own}.local", *(name.lower() for name in names)}
        self._request_rate = RateLimiter(limits.HTTP_REQUESTS_HZ, 2)
        self._unauthenticated_rate = RateLimiter(limits.UNAUTHENTICATED_HZ, 8)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = HTTPConnection(scope)
        state = scope.get("state", {})
        connection = state.get("connection")
        send = _with_headers(send)
        try:
            if not state.get("is_local"):  # only the owner can open the Unix socket
                self._check_origin(request)
                self._check_token(request)
        except Denied as denied:
            await self._unauthenticated_rate.acquire()  # a client that has to wait cannot flood
            wants_page = denied.code == "token" and scope["path"] in ("/", "/login")
            response = HTMLResponse(self._login_page, 401, CHALLENGE) if wants_page else refusal(denied)
            return await _respond(response, scope, receive, send)
        if connection:
            connection.is_authenticated = True
        if scope["path"] not in STOP_PATHS or scope.get("method") != "POST":
            await self._request_rate.acquire()
            await self._turns.wait()
            try:
                _check_size(request)
                if connection and not connection.rate_limiter.try_acquire():
                    raise Denied("rate", f"more than {limits.CONNECTION_HZ} requests a second; send fewer")
            except Denied as denied:
                return await _respond(refusal(denied), scope, receive, send)
        if scope["path"] == "/login":
            return await _respond(HTMLResponse(self._login_page), scope, receive, send)
        return await self._app(scope, receive, send)

    def _check_origin(self, request: HTTPConnection) -> None:
        """Refuse other sites' pages, and unknown host names, which DNS rebinding could point here."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._is_own_host(host):
            raise Denied("origin", "the service does not go by this host name; start it with --name")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Denied("origin", "only the service's own page may call it from a browser")

    def _is_own_host(self, host: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        return False

    def _check_token(self, request: HTTPConnection) -> None:
        scope = request.scope
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        given = given.strip() if scheme.lower() == "bearer" else ""
        for offered in scope.get("subprotocols", ()):  # a browser can give a WebSocket no other header
            if offered.startswith(TOKEN_SUBPROTOCOL):
                given = offered.removeprefix(TOKEN_SUBPROTOCOL)
        if _matches_secret(given, self._token):
            return
        is_page = scope.get("method") in ("GET", "HEAD") and not scope["path"].startswith(BEARER_ONLY)
        if not (is_page and _matches_secret(request.cookies.get(self._cookie_name, ""), self._cookie_value)):
            raise Denied("token", "the token is missing or wrong; send `Authorization: Bearer TOKEN`")


def _matches_secret(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _check_size(request: HTTPConnection) -> None:
    """Refuse a body that is too large or does not state its length. An upload is counted as it comes."""
    is_upload = request.scope.get("method") == "PUT" and request.scope["path"].startswith("/api/policies/")
    limit = limits.MAX_UPLOAD_BYTES if is_upload else limits.MAX_BODY_BYTES
    if "transfer-encoding" in request.headers and not is_upload:
        raise Denied("size", "the body should have a Content-Length")
    if int(request.headers.get("content-length", 0)) > limit:
        raise Denied("size", f"the body is larger than the limit of {limit:,} bytes")


async def _respond(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket":
        return await send({"type": "websocket.close"})  # which refuses the handshake with 403
    return await response(scope, receive, send)


def _with_headers(send: Send) -> Send:
    """Wrap `send`, so that each response gets the security headers that it does not set itself."""

    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            own = list(message.get("headers", ()))
            named = {name for name, _ in own}
            message["headers"] = own + [each for each in SECURITY_HEADERS.items() if each[0] not in named]
        await send(message)

    return sending
