"""Deploys what `connect` was asked for, and starts the runtime's processes."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from spinal.api.connection.connected_robot import Connection
from spinal.common.libc import SECOND, now_ns
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.policies.pipeline.io import PolicyIO
from spinal.policies.pipeline.user_terms import TermFunction
from spinal.policies.policy_file import PolicyFile
from spinal.robot.robot_file import Robot
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.policy_registry import PolicyRegistry
from spinal.runtime.processes import supervisor
from spinal.runtime.recording.recorder import Recorder, RecordingExtras
from spinal.runtime.setup.devices import Devices
from spinal.runtime.setup.servo_memory import capacity_for
from spinal.runtime.signals.providers import SignalOverride

Terms = Mapping[str, TermFunction]
SHORTEST_SLEEP_S = 0.001


@dataclass(frozen=True)
class ConnectionPlan:
    """What `connect` was asked for."""

    robot: Robot
    policies: list[PolicyFile]
    terms: Terms | None
    record: Path | str | bool
    loadable: bool

    def deploy(
        self,
        override: SignalOverride | None = None,
        checks: Sequence[Callable[[PolicyFile], None]] = (),
        hooks: Sequence[Callable[[PolicyIO], None]] = (),
    ) -> Deployment:
        capacity = capacity_for(self.robot, [each.spec for each in self.policies], self.loadable)
        return Deployment(self.robot, self.policies, self.terms, override, capacity, checks, hooks)


def go_live(
    plan: ConnectionPlan,
    deployment: Deployment,
    devices: Devices,
    extras: RecordingExtras,
    stack: ExitStack,
    clock: WaitingClock | None = None,
) -> Connection:
    """Start the runtime's processes on these devices. They end with `stack`."""
    recorder, clock = None, devices.clock if clock is None else clock
    if plan.record:
        path, epoch_ns = None if plan.record is True else Path(plan.record), time.time_ns() - now_ns()
        extras = replace(extras, inputs=[*extras.inputs, *(each.path for each in plan.policies)])
        recorder = Recorder(deployment, path, extras, epoch_ns)
        stack.enter_context(recorder.in_own_process())
    running = stack.enter_context(supervisor.running(deployment, devices, plan.loadable, clock))
    registry = stack.enter_context(
        closing(PolicyRegistry(deployment, running.pidfds, running.loader, recorder))
    )
    connection = Connection(deployment, running.clock, registry, recorder=recorder)
    connection.await_tick = running.await_tick
    if clock is not None:
        connection.waiting_clock, connection.wait = clock, partial(_sleep_by, running.clock)
    stack.enter_context(connection.held.renewing())
    return connection


def _sleep_by(clock: Callable[[], int], seconds: float) -> None:
    """Sleep for this long on a clock that may stand still."""
    until_ns = clock() + seconds * SECOND
    while (left_ns := until_ns - clock()) > 0:
        time.sleep(max(left_ns / SECOND, SHORTEST_SLEEP_S))
