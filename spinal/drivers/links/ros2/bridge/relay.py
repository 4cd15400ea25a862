"""Carries states to the servo and commands to the controllers, and acts as the timeout that they lack."""

import contextlib
import select
import socket
import time
from collections.abc import Callable, Sequence

import numpy as np

from spinal.common.records import Floats, Record
from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.bridge.simulated_time import SimulatedTime
from spinal.drivers.links.ros2.bridge.topics import BridgeNode, ControllerTopics

POLLS_PER_TICK, LONGEST_POLL_S, SHORTEST_POLL_S = 8, 0.002, 0.0002
GRAPH_EVERY_S = 0.2
LAST_COPIES, COPY_EVERY_S = 5, 0.01  # of the last command, since a controller may read with best effort
LASTING_ERRORS = packets.BRIDGE_LOST | packets.CONTROLLER_LOST | packets.SECOND_PUBLISHER


class RelayStatus(Record):
    """What the standby sees of the bridge."""

    heartbeats: int
    timeout_ns: int  # 0 unless a controller is being commanded
    has_finished: bool


class ControllerRelay:
    """The traffic between one socket to the servo and one controller."""

    def __init__(self, topics: ControllerTopics, connection: socket.socket) -> None:
        self.topics, self.connection = topics, connection
        self.errors = self._sent_errors = 0
        self.timeout_ns = 0  # 0 while it is off
        self.is_closed = False
        self._commanded_ns = 0
        self._last: list[float] = []
        self._copies_left, self._copy_due_s = 0, 0.0
        self._places = [packets.FIRST_VALUE + topics.plan.slots[name] for name in topics.order]

    @property
    def is_done(self) -> bool:
        return self.is_closed and not self._copies_left

    def send_state(self) -> None:
        """Send the state if any of it is new. If the servo does not read, it is dropped."""
        readings, has_commander = self.topics.readings, self.topics.hears_commander()
        if readings.doubled:
            self.errors |= packets.SECOND_PUBLISHER
        if self.is_closed or not (readings.is_new or has_commander or self.errors != self._sent_errors):
            return
        words = readings.words
        words[packets.ARRIVAL], words[packets.ERRORS] = time.time_ns(), self.errors
        words[packets.COMMANDER_COUNT] += has_commander
        readings.is_new, self._sent_errors = False, self.errors
        with contextlib.suppress(BlockingIOError, ConnectionError):
            self.connection.send(words.tobytes())

    def pass_command(self, now_ns: int) -> None:
        """Publish the servo's newest command, or let go if it is overdue."""
        if (command := self._receive_newest()) is not None:
            self._obey(command, now_ns)
        if self.timeout_ns and (self.is_closed or now_ns - self._commanded_ns > self.timeout_ns):
            self.interrupt(packets.TIMED_OUT)
        if self._copies_left and time.monotonic() >= self._copy_due_s:
            self.topics.publish(self._last)
            self._copies_left, self._copy_due_s = self._copies_left - 1, time.monotonic() + COPY_EVERY_S

    def interrupt(self, error: int) -> None:
        """Send no effort, or hold the measured pose, until the servo has seen this error."""
        self.errors |= error
        joints = self.topics.readings.joints
        # The standby has sent nothing, and its readings may be old. The last target is within the lead.
        if self._last or self.topics.plan.is_effort:
            self._end_with([joints[name].position for name in self.topics.order])

    def _end_with(self, positions: list[float]) -> None:
        self._last = [0.0] * len(self._places) if self.topics.plan.is_effort else positions
        self.timeout_ns, self._copies_left, self._copy_due_s = 0, LAST_COPIES, 0.0

    def _receive_newest(self) -> Floats | None:
        newest = None
        while not self.is_closed:
            try:
                content = self.connection.recv(packets.PAYLOAD_BYTES)
            except BlockingIOError:
                break
            except ConnectionError:
                continue  # the servo left states unread; its last commands and the end still follow
            newest, self.is_closed = content or newest, not content
        return None if newest is None else np.frombuffer(newest, "<f8")

    def _obey(self, command: Floats, now_ns: int) -> None:
        if command[packets.CLEARS]:
            self.errors &= LASTING_ERRORS
            self.is_closed |= bool(self.errors)  # only a new bridge mends those
        if not command[packets.IS_ON]:
            if self.timeout_ns:
                self._end_with(self._last)
        elif not self.errors & ~int(command[packets.ERRORS_SEEN]):
            self._last, self._copies_left = command[self._places].tolist(), 0
            self.timeout_ns, self._commanded_ns = int(command[packets.TIMEOUT_NS]), now_ns
            self.topics.publish(self._last)


class BridgeRelay:
    """The traffic of all controllers."""

    def __init__(
        self, bridge: BridgeNode, links: Sequence[socket.socket], simulated: SimulatedTime | None
    ) -> None:
        self._bridge, self._simulated = bridge, simulated
        self.relays = [ControllerRelay(*pair) for pair in zip(bridge.controllers, links, strict=True)]
        for controller in bridge.controllers:
            controller.readings.words[packets.IMU_IS_EXACT] = simulated is not None

    def flag(self, error: int) -> None:
        """Tell the servo of an error that concerns all controllers."""
        for relay in self.relays:
            relay.errors |= error

    def run(self, status: RelayStatus, is_partner_lost: Callable[[], bool]) -> None:
        """Relay until the servo and the supervisor are both gone, and each controller has been let go."""
        poll_s = min(max(self._bridge.plan.period_ns / 1e9 / POLLS_PER_TICK, SHORTEST_POLL_S), LONGEST_POLL_S)
        graph_due_s = 0.0
        while not all(relay.is_done for relay in self.relays):
            if any(relay.is_closed for relay in self.relays):
                for relay in self.relays:
                    relay.is_closed = True
            select.select([each.connection for each in self.relays if not each.is_closed], [], [], poll_s)
            now_ns = int(self._simulated.clock.devices_ns) if self._simulated else time.monotonic_ns()
            for relay in self.relays:
                relay.pass_command(now_ns)
            status.timeout_ns = max(relay.timeout_ns for relay in self.relays)
            self._pass_states()
            if time.monotonic() >= graph_due_s:
                graph_due_s = time.monotonic() + GRAPH_EVERY_S
                self._check_graph()
                self.flag(packets.BRIDGE_LOST if is_partner_lost() else 0)
            status.heartbeats += 1
        status.has_finished = True

    def _pass_states(self) -> None:
        simulated, controllers = self._simulated, self._bridge.controllers
        # The clock is read first, so that it is never ahead of states that are still in their queue.
        if simulated and simulated.take_topic(self._bridge.read_clock()):
            self.flag(packets.CLOCK_WENT_BACK)
            for controller in controllers:
                controller.readings.forget_times()
        for controller in controllers:
            controller.read()
            if simulated and controller.readings.went_back:
                self.flag(packets.CLOCK_WENT_BACK)
                simulated.forget_topic()
            controller.readings.went_back = False
        for relay in self.relays:
            relay.send_state()
        if simulated:
            simulated.advance([stamp for each in controllers for stamp in each.readings.times_ns()])
            simulated.clock.devices_heartbeats += 1

    def _check_graph(self) -> None:
        for relay in self.relays:
            if relay.topics.is_controller_lost():
                relay.errors |= packets.CONTROLLER_LOST
        if self._simulated and not self._bridge.node.count_publishers(self._bridge.plan.clock):
            self._simulated.clock.is_abandoned = True
