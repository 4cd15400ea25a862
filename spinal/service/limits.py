"""The API's limits on sizes and rates. A stop itself counts against none of the rates."""

import asyncio
import time

from spinal.runtime.policy_host.loader import MAX_FILE_BYTES
from spinal.service.data_codec import stated_length
from spinal.service.data_models import MAX_JSON_BYTES

MAX_BODY_BYTES = 4096
MAX_UPLOAD_BYTES = MAX_FILE_BYTES
MAX_CONNECTIONS = 256  # on each of the two sockets
ACCEPTS_HZ, ACCEPTS_BURST = 500, 16  # new connections on each socket
MAX_STREAMS = 64
MAX_DOWNLOADS = 4
STALLED_S = 30.0  # after which a download or an upload that makes no progress is ended
CONNECTION_HZ, CONNECTION_BURST = 1000, 250  # requests on one connection
WEBSOCKET_REQUESTS_HZ = 2000  # requests on all WebSockets together
HTTP_REQUESTS_HZ = 1000  # all HTTP requests together; beyond it they take turns
UNAUTHENTICATED_HZ = 50  # responses to requests without the token
MAX_DATA_CONNECTIONS = 32
# Beyond these three rates, messages wait.
TARGETS_HZ = 2000  # from the lease's holder
DATA_HZ, DATA_BURST = 3000, 100  # signals and states of all clients together
LARGE_HZ = 1500  # for those of them that count as several messages
JSON_BYTES_A_MESSAGE, BYTES_A_MESSAGE = 1 << 10, 1 << 14  # a larger message counts as several
LONGEST_WAIT_S = 1.0
TURNS_SHARE, TURNS_BURST_S = 0.4, 0.002  # of a core for each `TurnQueue`: HTTP requests, and flooding streams
LONGEST_TURN_S = 0.01  # a longer one counts as this, so that its pause cannot outlast a command
MAX_WAITING_TURNS = 2 * MAX_CONNECTIONS


def cost_of(message: bytes) -> float:
    """Return as how many small messages this one counts."""
    json_bytes = min(stated_length(message), len(message), MAX_JSON_BYTES)
    return max(1.0, json_bytes / JSON_BYTES_A_MESSAGE + len(message) / BYTES_A_MESSAGE)


class RateLimiter:
    """A token bucket."""

    def __init__(self, rate_hz: float, burst: float) -> None:
        self._period_s = 1 / rate_hz
        self._burst_s = burst / rate_hz
        self._full_at_s = 0.0  # when the bucket is full again

    def _wait_s(self) -> float:
        now = time.monotonic()
        self._full_at_s = max(self._full_at_s, now)
        return self._full_at_s - now - self._burst_s

    def try_acquire(self) -> bool:
        """Take a token if there is one, and return whether there was."""
        granted = self._wait_s() <= 0
        if granted:
            self._full_at_s += self._period_s
        return granted

    def reserve(self, tokens: float) -> float:
        """Take tokens, and return the seconds until the first is due."""
        wait_s = self._wait_s()
        if wait_s < LONGEST_WAIT_S:  # or clients that leave without their responses would pile up
            self._full_at_s += tokens * self._period_s
        return max(0.0, wait_s)

    async def acquire(self, tokens: float = 1.0) -> None:
        """Take tokens, and wait until the first is due."""
        if wait_s := self.reserve(tokens):
            await asyncio.sleep(wait_s)
