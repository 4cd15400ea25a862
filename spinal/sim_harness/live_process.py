"""`spinal-sim`: the simulator in its own process, as the devices of one live run."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from spinal.common.errors import Refused
from spinal.common.libc import SECOND
from spinal.common.processes import Child, is_readable
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.robot.robot_file import Robot
from spinal.runtime.processes.waiting_clock import eventfds_of
from spinal.runtime.setup.devices import Devices
from spinal.sim_harness.simulator import Simulator, bus_numbers
from spinal.sim_harness.transport.frame_log import FrameLog
from spinal.sim_harness.transport.live_server import SimulatorServer

if TYPE_CHECKING:
    from spinal.sim_harness.transport.simulated_adapters import SteppedAdapter

START_TIMEOUT_S = 600.0  # a slow computer compiles for minutes


def policy_delayer(simulator: Simulator) -> Callable[[object], None]:
    """Return a hook that delays each policy step on the wall clock, as an injected fault asks."""
    support = simulator.world.support

    def delay(_: object) -> None:
        if support.policy_delay_ns:
            time.sleep(support.policy_delay_ns / SECOND)

    return delay


def simulated_devices(
    robot: Robot,
    simulator: Simulator,
    stack: ExitStack,
    log: FrameLog | None,
    show: Callable[[], None],
    meanwhile: Callable[[], None],
    clock: WaitingClock | None = None,
) -> Devices:
    """Start the simulator, which ends with its last host. Nothing that the robot file names is opened."""
    numbers = bus_numbers(robot, simulator)
    imu_in, imu_out = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    stack.callback(os.close, imu_in)
    server = SimulatorServer(simulator, imu_out, log, clock)
    devices = server.links.connect_runtime(robot, numbers, stack)
    stepped: list[SteppedAdapter] = []
    if any(bus.interface in ADAPTERS for bus in robot.buses.values()):
        from spinal.sim_harness.transport.simulated_adapters import (
            insert_adapters,  # python-can is slow to import
        )

        links, stepped = insert_adapters(
            robot.link_configs(), devices.links, numbers, simulator.world, clock is not None, stack
        )
        devices = replace(devices, links=links)
    # The supervisor and the servo keep this pipe open, and either may outlive the other.
    hosts_gone, hosts_alive = os.pipe2(os.O_CLOEXEC)

    def carry_on() -> bool:
        show()
        return not is_readable(hosts_gone)

    def step_adapters() -> None:
        for adapter in stepped:
            adapter.step(int(simulator.world.clock.now_ns), simulator.step_ns)

    sockets = [*server.links.sockets, *(each for adapter in stepped for each in adapter.sockets)]
    kept = [imu_out, hosts_gone, *(each.fileno() for each in sockets)]
    kept += [log.file.fileno() if log else -1, *eventfds_of(clock)]
    child = Child("spinal-sim", lambda: server.serve(carry_on, step_adapters if stepped else None), kept)
    stack.callback(child.end, grace_s=1.0)
    stack.callback(os.close, hosts_alive)
    os.close(imu_out)
    os.close(hosts_gone)
    for each in sockets:
        each.close()
    meanwhile()  # on the other core, while the simulator starts
    deadline = time.monotonic() + START_TIMEOUT_S
    while not simulator.world.clock.now_ns:
        if child.has_ended(wait_s=0.002) or time.monotonic() > deadline:
            raise Refused(f"{simulator.wiring.model_path}: the simulator did not start; see the error above")
    return replace(devices, imu=imu_in, claims=[hosts_alive])
