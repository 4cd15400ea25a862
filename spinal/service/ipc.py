"""The sockets between the supervisor and the web process."""

import socket
from contextlib import ExitStack, suppress
from typing import NamedTuple

from pydantic import ValidationError

from spinal.service.models import ClientRequest

MAX_MESSAGE_BYTES = 1 << 17
STATUS_HZ = 50


class IpcSockets(NamedTuple):
    """One process's ends of the socket pairs. Stops have their own, so they wait behind nothing."""

    stops: socket.socket
    requests: socket.socket
    statuses: socket.socket  # the web process sends a byte to ask for one
    data: socket.socket  # carries a socket for each client of targets, signals or states


def make_ipc_sockets(stack: ExitStack) -> tuple[IpcSockets, IpcSockets]:
    """Return the supervisor's ends and the web process's ends."""
    kind = socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK
    pairs = [map(stack.enter_context, socket.socketpair(socket.AF_UNIX, kind)) for _ in IpcSockets._fields]
    supervisor_ends, web_ends = zip(*pairs, strict=True)
    return IpcSockets(*supervisor_ends), IpcSockets(*web_ends)


def receive_request(channel: socket.socket) -> tuple[ClientRequest, bytes | None] | None:
    """Return a waiting request and its sender's address, or None if there is no valid one."""
    try:
        message, sender = channel.recvfrom(MAX_MESSAGE_BYTES)
        return ClientRequest.model_validate_json(message), sender
    except (OSError, ValidationError):
        return None


def try_send(channel: socket.socket, message: bytes) -> bool:
    """Send a message if that needs no waiting, and return whether it was sent."""
    with suppress(OSError):
        return bool(channel.send(message))
    return False
