"""The simulator on the wall clock or a waiting one, behind its links and the IMU's serial line."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import mujoco

from spinal.common import libc
from spinal.common.errors import Refused
from spinal.common.kernels import bind, kernel
from spinal.common.libc import MICROSECOND
from spinal.common.processes import Priority, become_realtime
from spinal.common.records import Record, record
from spinal.drivers.links.link import IGNORE_STAMPS
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.runtime.processes.waiting_clock import POLL_NS
from spinal.sim_harness.emulators import imu
from spinal.sim_harness.emulators.registry import LINK_SERVERS
from spinal.sim_harness.memory import World
from spinal.sim_harness.plant import mechanics
from spinal.sim_harness.simulator import FLUSH_STEPS, Simulator
from spinal.sim_harness.transport.frame_log import FrameLog
from spinal.sim_harness.transport.link_server import LiveLink

SERVE_EVERY_NS = 250 * MICROSECOND
SERVE_LEAD_NS = 100 * MICROSECOND  # so that a tick's last reply is out just before the next tick


class ImuLine(Record):
    """The IMU's serial line, and when the hosts are next served."""

    imu_descriptor: int
    poll_ns: int


class ServerIO(NamedTuple):
    """All that the server's kernels need beside the world."""

    line: ImuLine
    clock: WaitingClock
    link: LiveLink


@kernel
def _serve_step(world: World, server: ServerIO) -> bool:
    """Serve the hosts until a physics step is due, and set it up. Return whether the robot is to move."""
    mechanics.measure(world)
    step_end_ns, line = world.clock.now_ns + world.clock.step_ns, server.line
    while True:
        if server.clock.is_used:
            server.link.receive(world, world.clock.now_ns, IGNORE_STAMPS)
            now_ns = step_end_ns
        else:
            libc.sleep_until(line.poll_ns)
            now_ns = libc.monotonic_ns()
            server.link.receive(world, now_ns, libc.wall_clock_ns())
        until_ns = min(now_ns, step_end_ns)
        server.link.carry(world, until_ns)
        imu.deliver(world.imu, until_ns)
        ends_turn = step_end_ns + world.clock.step_ns // 2 >= server.clock.tick_ns
        server.link.send(world, until_ns, ends_turn or not server.clock.is_used)
        if world.imu.sent.length:
            libc.write(line.imu_descriptor, libc.address_of(world.imu.sent), world.imu.sent.length)
            world.imu.sent.length = 0
        if now_ns >= step_end_ns:
            world.clock.now_ns = step_end_ns
            return mechanics.actuate(world)
        line.poll_ns = ((now_ns + SERVE_LEAD_NS) // SERVE_EVERY_NS + 1) * SERVE_EVERY_NS - SERVE_LEAD_NS


@kernel
def _await_turn(world: World, server: ServerIO) -> bool:
    """Wait briefly on a waiting clock. Return whether a physics step lies before the servo's next tick."""
    simulated, clock, until_ns = world.clock, server.clock, libc.monotonic_ns() + POLL_NS
    while True:
        tick_ns = clock.tick_ns
        if simulated.now_ns + simulated.step_ns // 2 < tick_ns:
            return True
        if clock.devices_ns != tick_ns:
            simulated.now_ns, clock.policy_delay_ns = tick_ns, world.support.policy_delay_ns
            libc.fence()
            clock.devices_ns = tick_ns
            libc.signal_eventfd(clock.servo_eventfd)
        if libc.monotonic_ns() >= until_ns:
            return False
        libc.wait_eventfd(clock.devices_eventfd, until_ns)


class SimulatorServer:
    """Runs the simulator in real time. `links` opens the ways to it."""

    def __init__(
        self,
        simulator: Simulator,
        imu_descriptor: int,
        log: FrameLog | None = None,
        clock: WaitingClock | None = None,
    ) -> None:
        wiring, self.simulator, self.log = simulator.wiring, simulator, log
        try:
            make_server = LINK_SERVERS.find(link := wiring.link_driver.name)
        except ValueError:
            raise Refused(f"{wiring.path}: a {link} link is simulated only in lockstep; use that") from None
        self.links = make_server(wiring, simulator.world)
        self._io = ServerIO(
            record(ImuLine), record(WaitingClock) if clock is None else clock, self.links.link
        )
        self._io.line.imu_descriptor = imu_descriptor

    def prepare(self) -> Callable[[], bool]:
        """Compile the kernel, which is slow the first time."""
        return bind(_serve_step, self.simulator.world, self._io)

    def compile_kernels(self) -> None:
        """Compile for the wall clock and for a waiting one."""
        self.prepare()
        bind(_await_turn, self.simulator.world, self._io)

    def serve(self, carry_on: Callable[[], bool], before_step: Callable[[], None] | None = None) -> None:
        """Run the simulation until `carry_on`, which is called every few steps, returns False."""
        with ExitStack() as stack:
            self.links.start(stack)
            self._run(carry_on, before_step)

    def _run(self, carry_on: Callable[[], bool], before_step: Callable[[], None] | None) -> None:
        simulator, world = self.simulator, self.simulator.world
        serve_step, clock = self.prepare(), self._io.clock
        await_turn = bind(_await_turn, world, self._io) if clock.is_used else None
        become_realtime(Priority.TRANSPORT)
        start_ns = libc.now_ns() // simulator.step_ns * simulator.step_ns
        clock.tick_ns = clock.devices_ns = world.clock.now_ns = start_ns
        if self.log:
            self.log.clock_offset_ns = time.time_ns() - libc.now_ns()
        while carry_on():
            for _ in range(FLUSH_STEPS):
                if await_turn and not await_turn():
                    break
                if simulator.faults.waiting:
                    simulator.faults.apply_due()
                if simulator.feed_signals:
                    simulator.feed_signals()
                if before_step:
                    before_step()
                if serve_step():
                    mujoco.mj_step(simulator.plant.model, simulator.plant.data)
            simulator.falls.update()
            if self.log:
                self.log.flush()
            self.links.tend()
