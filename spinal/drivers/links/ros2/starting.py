"""Starts the bridge. It is a new interpreter, because a fork of a program that uses ROS could not."""

import json
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from typing import NamedTuple

from spinal.common.errors import Refused
from spinal.common.libc import now_ns
from spinal.common.processes import Child
from spinal.common.records import fill
from spinal.drivers.links.link import LinkConfig
from spinal.drivers.links.ros2 import bridge, entries
from spinal.drivers.links.ros2.bridge.plan import BridgeDescriptors, BridgePlan, ControllerPlan
from spinal.drivers.links.ros2.family import EFFORT, TRAJECTORY
from spinal.drivers.links.shared_clock import WaitingClock, open_waiting_clock

START_TIMEOUT_S = 90.0  # only a bridge that hangs takes so long: its own waits are far shorter
PROCESSES = 2
LONGEST_ANSWER = 1 << 16


class StartedBridge(NamedTuple):
    """A bridge that has found each controller."""

    descriptors: list[int]  # one for each controller
    clock: WaitingClock | None


def plan_for(configs: Sequence[LinkConfig]) -> BridgePlan:
    """Return what the bridge must know of a robot file."""
    controllers = []
    for config in configs:
        options, model = entries.options_of(config), config.drives[0].model
        controllers.append(
            ControllerPlan(
                bus=config.name,
                node=entries.absolute_name(config.channel),
                is_effort=model == EFFORT,
                is_trajectory=model == TRAJECTORY,
                slots={drive.joint: drive.id for drive in config.drives},
                states=options.states,
                imu=options.imu if config.carries_imu else None,
            )
        )
    options = entries.options_of(configs[0])
    domain = os.environ.get("ROS_DOMAIN_ID", "").strip() or "0" if options.domain is None else options.domain
    return BridgePlan(controllers, configs[0].period_ns, options.clock, str(domain))


def start_bridge(plan: BridgePlan, stack: ExitStack) -> StartedBridge:
    """Start the bridge, which ends with `stack`. Refused unless the ROS graph fits the plan."""
    with ExitStack() as far:
        clock, clock_memory = None, -1
        if plan.clock:
            far.callback(os.close, clock_memory := os.memfd_create("spinal-clock"))
            clock = open_waiting_clock(stack, clock_memory)
            start_ns = now_ns() // plan.period_ns * plan.period_ns
            fill(clock, is_outside=True, tick_ns=start_ns, devices_ns=start_ns)
        pairs = [socket.socketpair(type=socket.SOCK_SEQPACKET) for _ in range(len(plan.controllers) + 1)]
        answers_to, *links_to = (far.enter_context(end).fileno() for _, end in pairs)
        descriptors = BridgeDescriptors(answers_to, links_to, clock_memory)
        kept = [answers_to, *links_to, *([] if clock is None else [clock_memory, int(clock.servo_eventfd)])]
        child = Child("spinal-standby", lambda: _become_bridge(plan, descriptors, kept), kept)
        stack.callback(child.end, grace_s=3.0)
        answers, *links = (stack.enter_context(end) for end, _ in pairs)
    answers.settimeout(START_TIMEOUT_S)
    for _ in range(PROCESSES):
        _await_answer(answers, plan)
    for link in links:
        link.setblocking(False)
    return StartedBridge([link.fileno() for link in links], clock)


def _become_bridge(plan: BridgePlan, descriptors: BridgeDescriptors, kept: list[int]) -> None:
    os.setpgid(0, 0)  # `kill -9 %1` ends the whole group, and then someone must still end the last command
    for descriptor in kept:
        os.set_inheritable(descriptor, True)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "ROS_DOMAIN_ID": plan.domain}
    arguments = [json.dumps(asdict(each)) for each in (plan, descriptors)]
    os.execve(sys.executable, [sys.executable, "-P", "-m", bridge.__name__, *arguments], environment)


def _await_answer(answers: socket.socket, plan: BridgePlan) -> None:
    try:
        answer = json.loads(answers.recv(LONGEST_ANSWER))
    except (TimeoutError, ValueError):
        raise Refused(
            f"buses.{plan.controllers[0].bus}: the bridge to ROS 2 did not start; see the error above"
        ) from None
    if "refusal" in answer:
        raise Refused(answer["refusal"])
