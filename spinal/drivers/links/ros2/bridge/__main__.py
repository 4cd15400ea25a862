"""Runs the bridge as two processes. One relays, and the standby takes its place if it freezes or ends.

A controller keeps its last command for ever. So each process has its own publisher, matched before the run,
and either one can end that command after all the rest of Spinal is gone.
"""

import gc
import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.processes import Child, Priority, become_realtime, name_process
from spinal.common.records import record
from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.bridge.inspection import GraphInspection
from spinal.drivers.links.ros2.bridge.plan import BridgeDescriptors, BridgePlan, ControllerPlan
from spinal.drivers.links.ros2.bridge.relay import BridgeRelay, RelayStatus
from spinal.drivers.links.ros2.bridge.simulated_time import SimulatedTime
from spinal.drivers.links.ros2.bridge.topics import BridgeNode, new_mark
from spinal.drivers.links.shared_clock import WaitingClock, clock_in

WATCH_NS = 4_000_000
PATIENT_NS = 3_000_000_000  # before a bridge counts as frozen, while no real motor can be running


class BridgeProcesses:
    """What the bridge and its standby share."""

    def __init__(self, plan: BridgePlan, descriptors: BridgeDescriptors) -> None:
        self._plan, self._descriptors, self._mark, self._status = (
            plan,
            descriptors,
            new_mark(),
            record(RelayStatus),
        )
        self._clock: WaitingClock | None = clock_in(descriptors.clock_memory) if plan.clock else None

    def run(self) -> None:
        """Be the standby, and start the bridge before ROS has any thread."""
        descriptors, standby, supervisor = self._descriptors, os.getpid(), os.getppid()
        kept = [descriptors.answers, *descriptors.links]
        kept += [] if self._clock is None else [int(self._clock.servo_eventfd)]
        bridge = Child("spinal-bridge", lambda: self._relay(standby), kept)
        name_process("spinal-standby")
        with suppress(Refused), self._joined("spinal_standby") as relay:
            self._watch(bridge, supervisor)
            bridge.end(grace_s=2.0 if self._status.has_finished else 0.0)
            if not self._status.has_finished:
                self._take_over(relay)
        bridge.end(grace_s=0.5)

    def _relay(self, standby: int) -> None:
        with suppress(Refused), self._joined("spinal_bridge") as relay:
            relay.run(self._status, lambda: os.getppid() != standby)

    @contextmanager
    def _joined(self, name: str) -> Iterator[BridgeRelay]:
        """Join ROS and check its graph, and tell the supervisor how that went."""
        with ExitStack() as stack:
            with socket.socket(fileno=self._descriptors.answers) as answers, suppress(ConnectionError):
                try:
                    node = BridgeNode(self._plan, name, self._mark, stack)
                    GraphInspection(node).run()
                except Refused as refusal:
                    with suppress(ConnectionError):
                        answers.send(json.dumps({"refusal": str(refusal)}).encode())
                    raise
                answers.send(b"{}")
            links = [stack.enter_context(socket.socket(fileno=each)) for each in self._descriptors.links]
            for link in links:
                link.setblocking(False)
            for thread in Path("/proc/self/task").iterdir():  # those of DDS carry the messages
                with suppress(ProcessLookupError):
                    become_realtime(Priority.TRANSPORT, int(thread.name))
            gc.freeze()
            clock = self._clock
            yield BridgeRelay(
                node, links, None if clock is None else SimulatedTime(clock, self._plan.period_ns)
            )

    def _watch(self, bridge: Child, supervisor: int) -> None:
        """Return once the bridge has ended or frozen. Waits are counted, so a stall of the host is one."""
        status, heartbeats, silent_ns = self._status, 0, 0
        while not bridge.has_ended(WATCH_NS / 1e9):
            silent_ns = silent_ns + WATCH_NS if 0 < status.heartbeats == heartbeats else 0
            heartbeats = int(status.heartbeats)
            if silent_ns >= (status.timeout_ns if status.timeout_ns and self._clock is None else PATIENT_NS):
                return
            if self._clock is not None and os.getppid() != supervisor:
                self._clock.is_abandoned = True

    def _take_over(self, relay: BridgeRelay) -> None:
        relay.flag(packets.BRIDGE_LOST)
        for each in relay.relays:
            each.topics.read()
            each.topics.hears_commander()  # the bridge has reported those that came until now
            if self._status.timeout_ns:
                each.interrupt(packets.BRIDGE_LOST)
        relay.run(self._status, lambda: False)


def main(plan: str, descriptors: str) -> None:
    stated = json.loads(plan)
    stated["controllers"] = [ControllerPlan(**each) for each in stated["controllers"]]
    BridgeProcesses(BridgePlan(**stated), BridgeDescriptors(**json.loads(descriptors))).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
