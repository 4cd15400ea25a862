"""A client's targets, outside signals and states."""

import base64
import math
import threading
import time
from collections.abc import Generator, Mapping
from numbers import Real

import numpy as np
from websockets.exceptions import ConnectionClosed

from spinal.common.robot_state import READING_JOINTS, MeasuredState, RobotState
from spinal.service import data_codec
from spinal.service.client_channel import DataChannel, unless_refused
from spinal.service.client_transport import TIMEOUT_S, ClientTransport, last_waiting
from spinal.service.data_models import DataReply
from spinal.service.models import Denied

WINDOW = 64  # states that the service may send before some are acknowledged
JITTER_S = 0.005


class DataClient:
    """Keeps a connection for each kind of call, so that a large signal never holds up a target."""

    def __init__(self, transport: ClientTransport) -> None:
        self._transport = transport
        self._channels: dict[str, DataChannel] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        for channel in list(self._channels.values()):
            channel.close()

    def _channel(self, action: str) -> DataChannel:
        """Return the connection for this kind of call. One that has ended is opened again."""
        with self._lock:
            channel = self._channels.get(action)
            if channel is None or not channel.is_open:
                is_direct = action == "send" and not self._transport.is_remote
                channel = self._channels[action] = DataChannel(self._transport, is_direct)
            return channel

    def send(self, lease: str, targets: Mapping[str, object], dt_s: float | None, age_s: float) -> bool:
        made_s = time.monotonic() - _checked_number("send: age_s", age_s, 0.0) if age_s else None
        dt_s = None if dt_s is None else _checked_number("send: dt_s", dt_s, 0.0)
        return self._channel("send").put("send", targets, made_s, lease=lease, dt_s=dt_s)

    def end_sending(self, lease: str, has_failed: bool) -> None:
        """Wait until the service has all targets, and tell it if their sender has failed."""
        if (channel := self._channels.get("send")) and channel.is_open:
            channel.flush()
            if has_failed:
                channel.call("abort", lease=lease)

    def feed(self, name: str, values: object, age_s: float, called_s: float) -> bool:
        measured_s = called_s - _checked_number("feed: age_s", age_s, 0.0)
        return self._channel("feed").put("feed", {"values": values}, measured_s, name=str(name))

    def read_state(self) -> RobotState:
        return _state_in(self._channel("state").call("state"))

    def measure(self, after_tick: int) -> MeasuredState:
        channel = self._channel("state")
        reply = channel.call("state", after_tick=after_tick)
        state, readings = _state_in(reply), reply.readings
        assert readings is not None
        rows = np.frombuffer(base64.b64decode(readings.rows), data_codec.NUMBER)
        return MeasuredState(
            state,
            channel.local_time_s(reply.time_s - readings.age_s),
            readings.has_joints,
            readings.has_imu,
            rows.reshape(-1, READING_JOINTS + 3 * len(state.position)),
        )

    def states(self, hz: float | None) -> Generator[RobotState, None, None]:
        return _newest_states(
            self._transport, None if hz is None else _checked_number("states: hz", hz, 1e-6)
        )


def _checked_number(what: str, value: object, least: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) < math.inf:
        raise Denied("invalid", f"{what} is {value!r:.40}; give a finite number of at least {least:g}")
    return float(value)


def _state_in(reply: DataReply) -> RobotState:
    sample = unless_refused(reply).state
    assert sample is not None
    return data_codec.to_state(sample)


def _newest_states(transport: ClientTransport, hz: float | None) -> Generator[RobotState, None, None]:
    """Yield states as the service pushes them. A reader that was away gets a new one, never a backlog."""
    query = f"window={WINDOW}" + (f"&hz={hz:.9f}" if hz else "")
    period_s = 1 / hz if hz else 0.0
    with transport.open_websocket(f"/api/states?{query}") as socket:
        unacknowledged = 0
        earliest_s = -math.inf
        refused_s = math.inf  # since when the service has had no state, as while it opens the devices again
        while True:
            with transport.as_unreachable(ConnectionClosed):
                message, count = last_waiting(socket, TIMEOUT_S + period_s)
                unacknowledged += count
                was_full = unacknowledged >= WINDOW  # so the service has passed over newer ones
                if unacknowledged >= WINDOW // 4:
                    socket.send(str(unacknowledged))
                    unacknowledged = 0
            reply = DataReply.model_validate_json(message)
            now_s = time.monotonic()
            refused_s = min(refused_s, now_s) if reply.problem else math.inf
            if reply.problem and reply.problem.code == "state" and now_s - refused_s < TIMEOUT_S:
                continue
            if reply.problem or (not was_full and reply.time_s >= earliest_s):
                yield _state_in(reply)
                # A program that kept the interpreter lock has also kept newer states from being read.
                earliest_s = reply.time_s + (time.monotonic() - now_s) - period_s - JITTER_S
