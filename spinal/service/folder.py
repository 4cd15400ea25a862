"""The files in the service's private folder, and the direct stop. It imports little, for a quick e-stop."""

import json
import os
import re
import socket
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.processes import short_path

API_SOCKET, STOP_SOCKET, TARGETS_SOCKET, TOKEN = "api.sock", "stop.sock", "targets.sock", "token"
URL, UPLOADS = "spinal-url", "spinal-uploads"  # a start deletes them, and --folder may hold a user's files
TOKEN_PATTERN = r"[A-Za-z0-9_-]{32,256}"
STOP_TIMEOUT_S = 2.0


class Unreachable(Exception):
    """No service answered, so nothing is known of the robot."""


def service_folder(folder: Path | str | None = None) -> Path:
    """Return `folder`, or the default one.

    That is not in XDG_RUNTIME_DIR, which a system service lacks and a logout deletes.
    """
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Path(folder or state / "spinal/service").absolute()


def unreachable_error(where: object, error: Exception) -> Unreachable:
    """Return the error for a service that does not answer at `where`."""
    reason = re.sub(r"^\[Errno \d+\] ", "", str(getattr(error, "strerror", None) or error))
    return Unreachable(
        f"no service answers at {where} ({reason}); "
        "start `spinal serve` as this user, or give its --folder or --url"
    )


def read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            token = file.read(1024).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise Refused(f"{path}: cannot be read ({error.strerror}); `spinal serve` makes the token") from None
    if not re.fullmatch(TOKEN_PATTERN, token):
        raise Refused(
            f"{path}: a token is 32 to 256 letters, digits, - and _; without the file, the service makes one"
        )
    return token


def read_url(folder: Path) -> str:
    try:
        return (folder / URL).read_text()
    except OSError:
        raise Refused("the service has no page, as it was started with --no-network") from None


def login_url(url: str, token: str) -> str:
    """Return the link that logs a browser in. The token follows the #, which a browser never sends."""
    return f"{url.rstrip('/')}/login#token={token}"


def as_client_name(text: str) -> str:
    """Return as much of the text as a client's name may hold, so that no name can make a stop invalid."""
    return "".join(filter(str.isprintable, text))[:255]


def own_name() -> str:
    """Return the name by which others know this process. It asks no user database, which may be slow."""
    user = os.environ.get("LOGNAME") or os.environ.get("USER") or f"uid{os.getuid()}"
    return as_client_name(f"{user}@{socket.gethostname()} (process {os.getpid()})")


def stop_directly(folder: Path, action: str, lease: str | None = None) -> None:
    """Send a stop or an e-stop past the web process, and return once the servo has it."""
    try:
        with (
            short_path(folder, STOP_SOCKET) as path,
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel,
        ):
            channel.settimeout(STOP_TIMEOUT_S)
            channel.bind("")
            channel.connect(path)
            channel.send(json.dumps({"action": action, "lease": lease, "holder": own_name()}).encode())
            channel.recv(4096)
    except OSError as error:
        raise unreachable_error(folder, error) from None
