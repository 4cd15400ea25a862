"""A client's HTTP and WebSocket connections to the service, on the Unix socket or the network."""

import re
import socket
import ssl
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx
from pydantic import ValidationError

from spinal.common.errors import Refused
from spinal.common.processes import short_path
from spinal.service import folder as local
from spinal.service.folder import unreachable_error
from spinal.service.models import Denied, Problem

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

    from spinal.service.direct_socket import DirectSocket

TIMEOUT_S = 10.0


class ClientTransport:
    """Sends HTTP requests to the service, and turns each failure into `Denied` or `Unreachable`."""

    def __init__(self, url: str | None, token: str | None, ca: Path | str | None, folder: Path) -> None:
        self._url = url and url.rstrip("/")
        self.is_remote = url is not None
        self._folder = folder
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self._stack = ExitStack()
        self._tls = None
        if url is None:
            with self.as_unreachable():
                self._socket = self._stack.enter_context(short_path(self._folder, local.API_SOCKET))
            transport = httpx.HTTPTransport(verify=False, uds=self._socket)
        else:
            self._tls = _tls_for(url, token, ca)
            transport = httpx.HTTPTransport(verify=self._tls or False)
        # No proxy from the environment: it would see the token, and delay an e-stop.
        self._http = httpx.Client(
            base_url=url or "http://localhost",
            headers=self._headers,
            transport=transport,
            timeout=TIMEOUT_S,
            trust_env=False,
        )
        self._stack.enter_context(self._http)

    def close(self) -> None:
        self._stack.close()

    def unreachable(self, error: Exception) -> local.Unreachable:
        """Return the error for a service that does not answer."""
        return unreachable_error(self._url or self._folder, error)

    @contextmanager
    def open_websocket(self, path: str) -> Iterator["ClientConnection"]:
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect, unix_connect

        uri = re.sub("(?i)^http", "ws", self._url or "http://localhost") + path
        options: dict[str, Any] = {"additional_headers": self._headers, "max_queue": 256, "proxy": None}
        with ExitStack() as stack:
            try:
                with self.as_unreachable(WebSocketException):
                    websocket = stack.enter_context(
                        connect(uri, ssl=self._tls, **options)
                        if self._url
                        else unix_connect(self._socket, uri, **options)
                    )
            except local.Unreachable:
                self.request("GET", "/api/status")  # its refusals say more than those of a handshake
                raise
            yield websocket

    @contextmanager
    def open_targets_socket(self) -> Iterator["DirectSocket"]:
        """Connect past the web process, which is quicker. Only on the robot's computer."""
        from spinal.service.direct_socket import DirectSocket  # `spinal ctl` needs no numpy

        channel = socket.socket(socket.AF_UNIX)
        with closing(DirectSocket(channel)) as direct:
            with self.as_unreachable(), short_path(self._folder, local.TARGETS_SOCKET) as path:
                channel.connect(path)
            yield direct

    def newest_statuses(self, hz: float) -> Generator[str | bytes, None, None]:
        """Open the WebSocket, and yield the newest status each time, as JSON."""
        from websockets.exceptions import WebSocketException

        with (
            self.open_websocket(f"/api/stream?hz={hz}") as websocket,
            self.as_unreachable(WebSocketException),
        ):
            while True:
                yield last_waiting(websocket, TIMEOUT_S + 1 / hz)[0]

    def request(self, method: str, path: str, stream: bool = False, **options: Any) -> httpx.Response:
        """Send a request and return its response, which is always a success."""
        with self.as_unreachable():
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if response.is_success:
                return response
            content = response.read()
        try:
            problem = Problem.model_validate_json(content)
        except ValidationError:
            raise self.unreachable(Exception(f"HTTP {response.status_code}")) from None
        if problem.code == "unavailable":
            raise local.Unreachable(problem.message)
        raise Denied(problem.code, problem.message)

    @contextmanager
    def as_unreachable(self, *others: type[Exception]) -> Iterator[None]:
        failures: tuple[type[Exception], ...] = (OSError, httpx.TransportError, *others)
        try:
            yield
        except failures as error:
            raise self.unreachable(error) from None


def last_waiting(websocket: "ClientConnection", timeout_s: float) -> tuple[str | bytes, int]:
    """Wait for a message. Return the last one that has come, and how many there were."""
    message, count = websocket.recv(timeout_s), 1
    with suppress(TimeoutError):
        while True:
            message = websocket.recv(0)
            count += 1
    return message, count


def _tls_for(url: str, token: str | None, ca: Path | str | None) -> ssl.SSLContext | None:
    """Check the URL and the token, and return the TLS context if the URL needs one."""
    if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?/?", url):
        raise Refused("url: should be a scheme, host and port alone, such as https://robot.local:8750")
    if not token or not re.fullmatch(local.TOKEN_PATTERN, token.strip()):
        raise Refused("token: over the network, give the content of the file `token` in the service's folder")
    if not url.lower().startswith("https"):
        return None
    with refusing_file_errors(ca, "read"):
        return ssl.create_default_context(cafile=ca)


@contextmanager
def refusing_file_errors(path: Path | str | None, verb: str) -> Iterator[None]:
    """Turn an `OSError` into a refusal that names the file."""
    try:
        yield
    except OSError as error:
        raise Refused(f"{path}: cannot be {verb} ({error.strerror}); check the path") from None
