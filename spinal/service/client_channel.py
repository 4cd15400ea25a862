"""A client's connection for requests with arrays."""

import math
import threading
import time
from collections import deque
from collections.abc import Hashable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np
from websockets.exceptions import ConnectionClosed

from spinal.service import data_codec
from spinal.service.client_clock import ServiceClock
from spinal.service.client_transport import TIMEOUT_S, ClientTransport
from spinal.service.data_models import DataReply
from spinal.service.direct_socket import DirectSocket
from spinal.service.folder import Unreachable
from spinal.service.models import Denied

if TYPE_CHECKING:
    from websockets.sync.client import ClientConnection

QUICK_S = 0.005  # a round trip that every call may wait for
MAX_UNANSWERED = 256
MAX_FORMS = 256  # kinds of accepted calls that are remembered
RESYNC_S = 2.0  # after which the estimate of the service's clock has fallen 2 ms behind


class DataChannel:
    """One connection to `/api/data`, or with `is_direct` to the supervisor. Any thread may call it.

    A call waits for its reply. On a slow network, a call like one that was accepted does not wait, so that
    the round trip does not limit the rate. A refusal of such a call is raised by the next.
    """

    def __init__(self, transport: ClientTransport, is_direct: bool) -> None:
        self._transport = transport
        self._clock = ServiceClock()
        self._stack = ExitStack()
        self._socket: DirectSocket | ClientConnection
        if is_direct:
            self._socket = self._stack.enter_context(transport.open_targets_socket())
        else:
            self._socket = self._stack.enter_context(transport.open_websocket("/api/data"))
        self._lock = threading.RLock()  # keeps `_pending` in the order of the messages
        self._pending: deque[tuple[Future[DataReply], float]] = deque()
        self._accepted_forms: set[Hashable] = set()
        self._late_refusal: DataReply | None = None
        self._round_trip_s = math.inf
        self._replied_s = -math.inf
        self.is_open = True
        threading.Thread(target=self._read_replies, daemon=True).start()

    def close(self) -> None:
        self._stack.close()

    def local_time_s(self, service_time_s: float) -> float:
        """Convert a time on the service's clock to this computer's `time.monotonic`."""
        return time.monotonic() - (self._clock.now_s() - service_time_s)

    def call(self, action: str, **fields: object) -> DataReply:
        """Send a request without arrays, and return its reply, which comes after all earlier ones."""
        return unless_refused(self._await(self._submit({"action": action, **fields}, {})))

    def put(
        self, action: str, given: Mapping[str, object], since_s: float | None = None, **fields: object
    ) -> bool:
        """Send arrays, and return whether they were accepted. `since_s` is their time on this computer."""
        arrays = data_codec.as_arrays(action, given)
        if refusal := self._late_refusal:
            self._late_refusal = None
            unless_refused(refusal)
        if time.monotonic() - self._replied_s > RESYNC_S:
            self.call("time")
        age_s = 0.0 if since_s is None else time.monotonic() - since_s
        future = self._submit({"action": action, "sent_s": self._clock.now_s() - age_s, **fields}, arrays)
        form = (*fields.values(), *((key, array.shape) for key, array in arrays.items()))
        if self._need_not_wait(form, arrays):
            future.add_done_callback(self._note_late_reply)
            return True
        reply = self._await(future)
        if not reply.accepted or len(self._accepted_forms) >= MAX_FORMS:
            self._accepted_forms.clear()
        if reply.accepted:
            self._accepted_forms.add(form)
        return not _is_stale(reply) and unless_refused(reply).accepted

    def flush(self) -> None:
        """Wait for the calls that did not wait, and forget their refusals."""
        for future, _ in self._pending.copy():
            self._await(future)
        self._late_refusal = None

    def _need_not_wait(self, form: Hashable, arrays: data_codec.Arrays) -> bool:
        return (
            self._transport.is_remote
            and self._round_trip_s > QUICK_S
            and form in self._accepted_forms
            and len(self._pending) < MAX_UNANSWERED
            and all(np.isfinite(array).all() for array in arrays.values())
        )

    def _note_late_reply(self, future: Future[DataReply]) -> None:
        if not (reply := future.result()).accepted:
            self._accepted_forms.clear()
            if reply.problem and not _is_stale(reply):
                self._late_refusal = reply

    def _submit(self, header: Mapping[str, object], arrays: data_codec.Arrays) -> Future[DataReply]:
        message = data_codec.encode(header, arrays)
        data_codec.check_size(len(message))
        future: Future[DataReply] = Future()
        with self._lock, self._transport.as_unreachable(ConnectionClosed):
            self._pending.append((future, time.monotonic()))
            self._socket.send(message)
        return future

    def _await(self, future: Future[DataReply]) -> DataReply:
        try:
            return future.result(TIMEOUT_S)
        except TimeoutError:
            raise self._transport.unreachable(Exception("timed out")) from None

    def _read_replies(self) -> None:
        """Read replies as they come, so that each one keeps the clock exact. They come in order."""
        try:
            while True:
                reply = DataReply.model_validate_json(self._socket.recv())
                self._clock.sync(reply.time_s)
                self._replied_s = time.monotonic()
                future, sent_s = self._pending[0]
                self._round_trip_s = min(self._round_trip_s, self._replied_s - sent_s)
                future.set_result(reply)
                self._pending.popleft()
        except (ConnectionClosed, OSError) as error:
            self.is_open = False
            lost = Denied("unavailable", str(self._transport.unreachable(error)))
            for future, _ in self._pending.copy():
                future.set_result(DataReply(time_s=0.0, problem=lost.problem))


def _is_stale(reply: DataReply) -> bool:
    return reply.problem is not None and reply.problem.code == "stale"


def unless_refused(reply: DataReply) -> DataReply:
    if reply.problem is None:
        return reply
    if reply.problem.code == "unavailable":
        raise Unreachable(reply.problem.message)
    raise Denied(reply.problem.code, reply.problem.message)
