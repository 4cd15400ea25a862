"""The supervisor's threads for targets, outside signals and states: one for each client's connection."""

import base64
import socket
import threading
import time
from contextlib import closing, suppress

from spinal.api.connection import Connection
from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.common.phase import Phase
from spinal.common.processes import Priority, become_realtime, is_readable
from spinal.common.robot_state import READING_JOINTS, RobotState
from spinal.service import data_codec, limits
from spinal.service.control.command_arbiter import FRESH_S, CommandArbiter
from spinal.service.control.lease import LEASE_S
from spinal.service.data_codec import DataMessage
from spinal.service.data_models import (
    MAX_READINGS_BYTES,
    AbortRequest,
    DataReply,
    FeedRequest,
    SendRequest,
    StateRequest,
    TickReadings,
)
from spinal.service.direct_socket import DirectSocket
from spinal.service.limits import RateLimiter, cost_of
from spinal.service.models import Denied

POLL_S, ACCEPT_POLL_S = 0.05, 0.1
OLDEST_SIGNAL_S = 3600.0


def serve_data(
    arbiter: CommandArbiter, channel: socket.socket, priority: Priority, done: threading.Event
) -> None:
    """Start a thread for each socket that the web process hands over, and watch the stream's sender."""
    while not done.is_set():
        arbiter.sender_watch.check()
        if is_readable(channel.fileno(), POLL_S):
            message, descriptors, *_ = socket.recv_fds(channel, 1, 1, socket.MSG_CMSG_CLOEXEC)
            for descriptor in descriptors:
                _start(DataSession(arbiter, socket.socket(fileno=descriptor)), priority, done)
            if not message:  # the web process and its keeper have ended
                done.wait()


def serve_local_targets(
    arbiter: CommandArbiter, listener: socket.socket, priority: Priority, done: threading.Event
) -> None:
    """Start a thread for each client that connects past the web process, with the same limits as there."""
    rate = RateLimiter(limits.TARGETS_HZ, limits.DATA_BURST)
    threads: list[threading.Thread] = []
    while not done.is_set():
        if is_readable(listener.fileno(), ACCEPT_POLL_S):
            try:
                channel, _ = listener.accept()
            except OSError:  # as when no descriptor is left
                done.wait(ACCEPT_POLL_S)
                continue
            threads = [thread for thread in threads if thread.is_alive()]
            if len(threads) < limits.MAX_DATA_CONNECTIONS:
                threads.append(_start(DataSession(arbiter, channel, rate), priority, done))
            else:
                channel.close()


def _start(session: "DataSession", priority: Priority, done: threading.Event) -> threading.Thread:
    def serve() -> None:
        become_realtime(priority)
        session.serve(done)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    return thread


def _readings_until(connection: Connection, state: RobotState, after_tick: int) -> TickReadings:
    most = MAX_READINGS_BYTES // data_codec.NUMBER.itemsize // (READING_JOINTS + 3 * len(state.position))
    rows = connection.read_readings(max(after_tick, state.tick - most), state.tick)
    diagnostics = connection.diagnostics
    has_read = state.phase >= Phase.IDLE
    is_watched = Phase.RISING <= state.phase <= Phase.RESTING  # a silent drive would have stopped the robot
    return TickReadings(
        has_joints=has_read and (is_watched or diagnostics.silent_joint is None),
        has_imu=has_read and connection.robot.imu is not None and not diagnostics.is_imu_silent,
        rows=base64.b64encode(rows.astype(data_codec.NUMBER).tobytes()).decode(),
        age_s=max(0, connection.clock() - state.time_ns) / SECOND,
    )


class DataSession:
    """Answers one client's messages. Nothing else waits for it, so it may wait for that client."""

    def __init__(
        self, arbiter: CommandArbiter, channel: socket.socket, rate: RateLimiter | None = None
    ) -> None:
        """Without a `rate`, the web process limits it."""
        self._arbiter = arbiter
        self._channel = channel
        self._rate = rate

    def serve(self, done: threading.Event) -> None:
        """Answer until the client is gone. If it was the stream's sender, the stream has then lost it."""
        channel, watch = self._channel, self._arbiter.sender_watch
        try:
            with closing(DirectSocket(channel)) as messages, suppress(OSError):
                while not done.is_set():
                    if is_readable(channel.fileno(), POLL_S):
                        message = messages.recv()
                        if self._rate and (wait_s := self._rate.reserve(cost_of(message))):
                            time.sleep(wait_s)
                        messages.send(self.answer(message).model_dump_json().encode())
        finally:
            watch.lose(self)

    def answer(self, content: bytes) -> DataReply:
        """Carry out a message, and return its reply, which holds any refusal."""
        reply = DataReply(time_s=0.0)
        try:
            message = data_codec.decode(content)
            reply.id = message.request.id
            self._apply(message, reply)
        except Refused as refusal:
            reply.problem = Denied.of(refusal).problem
        reply.time_s = self._arbiter.now_s()
        return reply

    def _apply(self, message: DataMessage, reply: DataReply) -> None:
        arbiter, request = self._arbiter, message.request
        if isinstance(request, SendRequest):
            reply.accepted = self._send(request, message)
            reply.lease_s = LEASE_S
        elif isinstance(request, FeedRequest):
            reply.accepted = self._feed(request, message)
        elif isinstance(request, StateRequest):
            connection = arbiter.connection_for("state")
            state = next(connection.states(), None) if request.wait else connection.read_state()
            if state is None:
                raise Denied("state", "state: the servo has ended; ask again in a moment")
            reply.state = data_codec.to_sample(state)
            if request.after_tick is not None:
                reply.readings = _readings_until(connection, state, request.after_tick)
        elif isinstance(request, AbortRequest):
            arbiter.lease.renew(request.lease, arbiter.now_s())
            arbiter.sender_watch.lose()

    def _send(self, request: SendRequest, message: DataMessage) -> bool:
        arbiter = self._arbiter
        position, velocity, torque = map(message.argument, data_codec.ARRAY_FIELDS["send"])
        with arbiter.sender_watch.lock:  # so that a release comes wholly before or after
            arbiter.lease.renew(request.lease, arbiter.now_s())
            connection = arbiter.connection_for("send")
            stream = connection.spec.stream
            # A chunk says when its rows are due, and those that are past are left out.
            life_s = stream.max_age_ms / 1000 if stream and request.dt_s is None else FRESH_S
            age_s = arbiter.check_fresh("send", request.sent_s, min(life_s, FRESH_S))
            arbiter.sender_watch.check()
            if not connection.send(position, velocity, torque, request.dt_s, age_s=age_s):
                return False
            arbiter.sender_watch.note(self, connection, request.lease, request.dt_s is not None)
            return True

    def _feed(self, request: FeedRequest, message: DataMessage) -> bool:
        """Feed a signal, unless the devices are being opened: a sensor's program should outlast that."""
        age_s = self._arbiter.age_of("feed", request.sent_s, OLDEST_SIGNAL_S)
        values = message.arrays.get(("values", None))
        if values is None:
            raise Denied("invalid", "feed: needs values")
        if (connection := self._arbiter.connection) is None:
            return False
        connection.feed(request.name, values, age_s)
        return True
