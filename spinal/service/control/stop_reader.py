"""Reads the service's stops: from the web process, the stop socket and gamepads."""

import itertools
import math
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from spinal.common.libc import now_ns
from spinal.drivers.inputs.gamepad_reports import PadReading, PadReport, PadReportReceiver
from spinal.runtime.operator.controls import Controls
from spinal.runtime.operator.gamepad import ESTOP_KEY, STOP_KEY, Gamepads
from spinal.runtime.operator.input_process import WAIT_S, reading_in_input_process
from spinal.service.control.command_arbiter import CommandArbiter
from spinal.service.ipc import MAX_MESSAGE_BYTES, receive_request, try_send
from spinal.service.models import STOPS, Action, ClientRequest, Reply

REPLY_TIMEOUT_S = 0.1  # the supervisor's reply says that its status and lease know of the stop
# A pad holds no lease, so it can only stop the robot, and say that it is held.
PAD_ACTIONS: dict[str, Action] = {ESTOP_KEY: "estop", STOP_KEY: "stop", "y": "support"}

SendReply = Callable[[Reply], None]


class PendingStop(NamedTuple):
    """A stop that the servo has, and whose reply from the supervisor is awaited until `due_s`."""

    request: ClientRequest
    send_reply: SendReply
    due_s: float


class StopReader:
    """Reads stops in a thread of the supervisor or, while there is a servo, in `spinal-input`.

    That process gives each stop to the servo first, and then relays it to the arbiter.
    """

    def __init__(
        self,
        arbiter: CommandArbiter,
        channels: Sequence[socket.socket],
        reports: PadReportReceiver | None,
        stack: ExitStack,
    ) -> None:
        self._arbiter = arbiter
        self._channels = channels
        self._reports = reports
        self._pads, self._remote_pad = Gamepads(None), Gamepads(None)
        pair = socket.socketpair(type=socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._supervisor_end, self._relay_end = map(stack.enter_context, pair)
        self._is_relayed = False

    def serve(self, done: threading.Event) -> None:
        """Pass stops to the arbiter until `done`, in a thread of the supervisor."""
        while not done.is_set():
            _wait_for([self._supervisor_end.fileno(), *([] if self._is_relayed else self._descriptors)])
            if received := receive_request(self._supervisor_end):
                _reply(self._supervisor_end, None, self._arbiter.handle(received[0]))
            if not self._is_relayed:
                for request, send_reply in self._read_stops():
                    send_reply(self._arbiter.handle(request))

    @contextmanager
    def in_input_process(self, controls: Controls) -> Iterator[None]:
        """Move the reading to `spinal-input` for a while, so that a stalled supervisor delays no stop."""
        kept = [*self._descriptors, self._relay_end.fileno()]
        try:
            with reading_in_input_process(controls, partial(self._relay, controls), kept):
                self._is_relayed = True
                yield
        finally:
            self._is_relayed = False

    @property
    def _descriptors(self) -> list[int]:
        pads = [self._reports.descriptor] if self._reports and not self._reports.has_ended else []
        return [*(channel.fileno() for channel in self._channels), *pads]

    def _read_stops(
        self, remote: Callable[[], PadReading] | None = None
    ) -> Iterator[tuple[ClientRequest, SendReply]]:
        """Yield one stop from each source that has one, so that a flood on one delays no other."""
        for channel in self._channels:
            if (received := receive_request(channel)) and received[0].action in STOPS:
                yield received[0], partial(_reply, channel, received[1])
        keys = self._remote_pad.take(PadReport([remote()]), now_ns()) if remote else []
        if self._reports and (report := self._reports.next(0)):
            keys += self._pads.take(report, now_ns())
        for key in keys:
            if key in PAD_ACTIONS:
                request = ClientRequest(
                    action=PAD_ACTIONS[key], sent_s=self._arbiter.now_s(), holder="a gamepad"
                )
                yield request, lambda _: None

    def _relay(self, controls: Controls, should_continue: Callable[[], bool]) -> None:
        """Give each stop to the servo and then to the supervisor, in `spinal-input`."""
        actions = {"estop": controls.estop, "stop": controls.stop, "support": controls.confirm_support}
        numbers = itertools.count(secrets.randbits(48))  # apart from those of an earlier process
        pending: dict[int | None, PendingStop] = {}
        remote = controls.remote()
        while should_continue():
            _wait_for([self._relay_end.fileno(), *self._descriptors])
            for request, send_reply in self._read_stops(remote):
                actions[request.action]()
                number = next(numbers)
                pending[number] = PendingStop(request, send_reply, time.monotonic() + REPLY_TIMEOUT_S)
                try_send(
                    self._relay_end, request.model_copy(update={"id": number}).model_dump_json().encode()
                )
            with suppress(BlockingIOError):
                while True:
                    reply = Reply.model_validate_json(self._relay_end.recv(MAX_MESSAGE_BYTES))
                    if stop := pending.pop(reply.id, None):
                        stop.send_reply(reply.model_copy(update={"id": stop.request.id}))
            self._reply_to_overdue(pending, time.monotonic())
        self._reply_to_overdue(pending, math.inf)

    def _reply_to_overdue(self, pending: dict[int | None, PendingStop], now_s: float) -> None:
        """Reply in place of a stalled supervisor. The servo has the stop, and the arbiter gets it later."""
        while pending and pending[oldest := next(iter(pending))].due_s < now_s:
            request, send_reply, _ = pending.pop(oldest)
            if request.action == "estop":
                self._arbiter.latch.mark_estop()
            send_reply(Reply(id=request.id, time_s=self._arbiter.now_s()))


def _wait_for(descriptors: Sequence[int]) -> None:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    poller.poll(WAIT_S * 1000)


def _reply(channel: socket.socket, sender: bytes | None, reply: Reply) -> None:
    message = reply.model_dump_json().encode()
    with suppress(OSError):
        if sender:
            channel.sendto(message, sender)
        else:
            channel.send(message)
