"""Where the service listens: the settings, and the opening of its folder, token and sockets."""

import fcntl
import ipaddress
import os
import secrets
import socket
import ssl
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.files import write_atomically
from spinal.common.processes import short_path
from spinal.service import folder as names
from spinal.service.folder import login_url, read_token, service_folder

PORT = 8750
BACKLOG = 256
SEND_BUFFER_BYTES = 1 << 15  # a slow client then misses statuses, and is not sent old ones


@dataclass(frozen=True)
class Listen:
    """Where the service listens, and whether it uses TLS."""

    host: str = "127.0.0.1"
    port: int | None = PORT  # 0 takes any free one; None leaves only the Unix socket
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http: bool = False  # allows a host beyond loopback without TLS
    names: Sequence[str] = ()  # by which browsers reach this computer, besides its own and its addresses
    folder: Path | None = None
    login_advice: str | None = None  # tells a visitor of the login page where to get the link

    def tls(self) -> ssl.SSLContext | None:
        """Return the TLS context, if there is one. Refuse settings that are unsafe or contradictory."""
        try:
            is_loopback = self.host.lower() == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            raise Refused(f"--host {self.host}: should be an IP address, such as 0.0.0.0 for all") from None
        if not 0 <= (self.port or 0) <= 0xFFFF:
            raise Refused(f"--port {self.port}: should be from 0 to 65535")
        if self.tls_cert is None:
            if self.tls_key:
                raise Refused("--tls-key: needs its certificate; add --tls-cert")
            if not is_loopback and not self.plain_http:
                raise Refused(
                    f"--host {self.host}: anyone on that network could read the token; "
                    "add --tls-cert and --tls-key, or --plain-http if the network is yours alone"
                )
            return None
        if self.plain_http:
            raise Refused("--plain-http: contradicts --tls-cert; give one of them")
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise Refused(
                f"{self.tls_cert}: cannot be used with {self.tls_key or 'no --tls-key'} ({error.strerror}); "
                "give a PEM certificate and its key, without a passphrase"
            ) from None
        return context


@dataclass(frozen=True)
class Served:
    """How to reach a running service."""

    folder: Path
    url: str | None
    token: str = field(repr=False)

    @property
    def login_url(self) -> str | None:
        """The link that logs a browser in. It holds the token, so keep it out of logs."""
        return self.url and login_url(self.url, self.token)


@dataclass(frozen=True)
class ListeningSockets:
    """The open sockets on which clients reach the service."""

    served: Served
    local: socket.socket  # HTTP on a Unix socket
    stop: socket.socket  # datagrams with stops, which bypass the web process
    targets: socket.socket  # so do the targets of a `Client` on this computer
    network: socket.socket | None
    tls: ssl.SSLContext | None


def open_listening_sockets(listen: Listen, stack: ExitStack) -> ListeningSockets:
    """Lock the service's folder, and open its sockets until `stack` closes."""
    tls = listen.tls()
    folder = service_folder(listen.folder)
    _lock_folder(folder, stack)
    network = None if listen.port is None else _listen_on_network(listen.host, listen.port, stack)
    local = _bind_unix_socket(folder, names.API_SOCKET, stack)
    stop = _bind_unix_socket(folder, names.STOP_SOCKET, stack)
    targets = _bind_unix_socket(folder, names.TARGETS_SOCKET, stack)
    local.listen(BACKLOG)
    targets.listen(BACKLOG)
    url = None
    (folder / names.URL).unlink(missing_ok=True)
    if network:
        address, port = network.getsockname()[:2]
        everywhere = ipaddress.ip_address(address).is_unspecified
        host = socket.gethostname() if everywhere else f"[{address}]" if ":" in address else address
        url = f"{'https' if tls else 'http'}://{listen.names[0] if listen.names else host}:{port}"
        write_atomically(folder / names.URL, url.encode())
        stack.callback((folder / names.URL).unlink, missing_ok=True)
    served = Served(folder, url, _read_or_make_token(folder / names.TOKEN))
    return ListeningSockets(served, local, stop, targets, network, tls)


def _lock_folder(folder: Path, stack: ExitStack) -> None:
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise Refused(f"{folder}: cannot be made ({error.strerror}); give another --folder") from None
    stack.callback(os.close, descriptor)
    if (found := os.fstat(descriptor)).st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Refused(f"{folder}: should be yours alone; give a --folder that is new, or `chmod 700` it")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise Refused(f"{folder}: another service is using it; end that, or give another --folder") from None


def _read_or_make_token(path: Path) -> str:
    if not path.exists():
        write_atomically(path, f"{secrets.token_hex(32)}\n".encode())
    path.chmod(0o600)  # until now, the folder kept others out
    return read_token(path)


def _bind_unix_socket(folder: Path, name: str, stack: ExitStack) -> socket.socket:
    kind = socket.SOCK_DGRAM if name == names.STOP_SOCKET else socket.SOCK_STREAM
    listener = stack.enter_context(socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK))
    (folder / name).unlink(missing_ok=True)
    with short_path(folder, name) as path:
        listener.bind(path)
    stack.callback((folder / name).unlink, missing_ok=True)
    (folder / name).chmod(0o600)
    return listener


def _listen_on_network(host: str, port: int, stack: ExitStack) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = stack.enter_context(socket.create_server((host, port), family=family, backlog=BACKLOG))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise Refused(
            f"cannot listen on {host} port {port} ({reason}); give another --port or --host"
        ) from None
    listener.setblocking(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
