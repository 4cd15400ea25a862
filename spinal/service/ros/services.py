"""The node's services, which are all of the type `std_srvs/Trigger`."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from spinal.common.errors import Refused
from spinal.drivers.ros import import_ros
from spinal.service.client import Client
from spinal.service.folder import Unreachable
from spinal.service.models import State
from spinal.service.ros.bridge import Bridge
from spinal.service.ros.lease_holder import LeaseHolder
from spinal.service.ros.subscriptions import message_class

FRESH_S = 1.0
NOT_ALLOWED = "it is off, as anyone on the ROS domain could call it; give `spinal ros` --allow-arm"


def offer(node: Any, name: str, act: Callable[[], str], **options: Any) -> None:
    """Offer a service. Its response has the text that `act` returns, or the reason for a failure."""

    def respond(_: Any, response: Any) -> Any:
        try:
            response.message, response.success = act(), True
        except (Refused, Unreachable) as problem:
            response.message, response.success = str(problem), False
        return response

    node.create_service(message_class("std_srvs/srv/Trigger"), name, respond, **options)


class StopSender:
    """Sends stops and e-stops. They need no lease and no permission, and wait for no other request."""

    def __init__(self, bridge: Bridge, send: Callable[[str], None]) -> None:
        self._bridge, self._send = bridge, send
        self.asked_s = -math.inf
        self._owes_estop = False

    def stop(self) -> str:
        self.asked_s = time.monotonic()
        self._send("stop")
        return "stopping"

    def estop(self) -> str:
        self.asked_s = time.monotonic()
        try:
            self._send("estop")
        except (Refused, Unreachable):
            self._owes_estop = True
            raise
        self._owes_estop = False
        return "e-stop; make the robot safe, then reset it"

    def take_message(self, message: Any) -> None:
        """Take an `Empty`, or a `Bool` that is true. A false one resets nothing."""
        if getattr(message, "data", True):
            with self._bridge.reporting("estop"):
                self.estop()

    def send_owed(self) -> None:
        """Send again an e-stop that did not reach the service."""
        if self._owes_estop:
            self.take_message(None)


class StateServices:
    """Arm, start, reset and switch. Each answers when the robot has got there.

    A call that comes during another is refused, so that no request waits in a queue and acts later.
    """

    def __init__(
        self, bridge: Bridge, lease: LeaseHolder, stops: StopSender, node: Any, resolve: Callable[[str], str]
    ) -> None:
        self._bridge, self._lease, self._stops, self._node, self._resolve = (
            bridge,
            lease,
            stops,
            node,
            resolve,
        )
        self._group = import_ros("rclpy.callback_groups").ReentrantCallbackGroup()
        self._busy = threading.Lock()
        self._switches: dict[str, str] = {}  # the last part of each policy's service
        self._offer("arm", Client.arm, "ready", "arming")
        self._offer("start", Client.start, "running", "ready")
        self._offer("reset", Client.reset, "idle", "starting", "waiting")

    def offer_switches(self, policies: Iterable[str]) -> None:
        """Offer `switch/NAME` for each new policy. No standard service carries a name."""
        for policy in sorted(
            set(policies) - self._switches.keys(), key=lambda name: (not name.isidentifier(), name)
        ):
            name = re.sub(r"^(?=\d|_|$)", "policy_", re.sub(r"[^A-Za-z0-9]+", "_", policy).strip("_"))
            while name in self._switches.values():
                name += "_2"
            self._switches[policy] = name
            self._offer(f"switch/{name}", partial(Client.switch, policy=policy), None)

    def _offer(
        self, name: str, request: Callable[[Client], None], goal: State | None, *passing: State
    ) -> None:
        act = partial(self._call, name, request, goal, passing)
        offer(self._node, self._resolve(f"~/{name}"), act, callback_group=self._group)

    def _call(
        self, name: str, request: Callable[[Client], None], goal: State | None, passing: tuple[State, ...]
    ) -> str:
        came_s = time.monotonic()

        def if_fresh(client: Client) -> None:
            if self._stops.asked_s >= came_s or time.monotonic() - came_s > FRESH_S:
                raise Refused(f"{name}: a stop came meanwhile, or the service was slow; ask again")
            request(client)

        if not self._bridge.settings.allow_arm:
            raise Refused(f"{name}: {NOT_ALLOWED}")
        self._bridge.refuse_backlog()
        if not self._busy.acquire(blocking=False):
            raise Refused(f"{name}: another call is under way; wait for its response")
        try:
            with self._bridge.connect() as client:
                if name == "reset":
                    if_fresh(client)
                else:
                    self._lease.call(if_fresh)
                status = client.wait_while(*passing)
        finally:
            self._busy.release()
        if goal and status.state != goal:
            raise Refused(f"{name}: the robot is {status.state}. {status.stop_message or ''}".strip())
        return f"{status.state}, with the policy {status.policy}"
