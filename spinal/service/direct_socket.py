"""A stream socket to the supervisor that carries whole messages, each after its length."""

import socket
from contextlib import suppress

from spinal.service.data_codec import LENGTH_BYTES, stated_length, with_length
from spinal.service.data_models import MAX_DATA_BYTES

LONGEST_BYTES = LENGTH_BYTES + MAX_DATA_BYTES  # the web process puts a length before a text


class DirectSocket:
    """Either end of such a socket. Its calls block, and are named like those of a WebSocket."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel

    def close(self) -> None:
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)  # which wakes a thread that waits in `recv`
        self._channel.close()

    def send(self, message: bytes) -> None:
        self._channel.sendall(with_length(message))

    def recv(self) -> bytes:
        """Return the next message, or raise an `OSError` if the connection has ended."""
        if (size := stated_length(self._read(LENGTH_BYTES))) > LONGEST_BYTES:
            raise ConnectionError(f"a message has more than {MAX_DATA_BYTES:,} bytes")
        return self._read(size)

    def _read(self, size: int) -> bytes:
        content = self._channel.recv(size, socket.MSG_WAITALL)
        while len(content) < size:  # a signal ends the wait early
            if not (more := self._channel.recv(size - len(content), socket.MSG_WAITALL)):
                raise ConnectionError("the connection has ended")
            content += more
        return content
