"""The emulated CAN buses in a live simulation, served on sockets to any number of hosts."""

import contextlib
import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from spinal.common.kernels import method
from spinal.common.records import Record, Table, fill, table
from spinal.drivers.frames import ERROR, Frame
from spinal.drivers.links.can import socket_batches
from spinal.drivers.links.can.open_buses import UNIX, open_socketcan
from spinal.drivers.links.can.socket_batches import RECEIVE_LIMIT, BusSocket, FrameBatch
from spinal.robot.robot_file import Robot
from spinal.runtime.setup.devices import Devices
from spinal.sim_harness.emulators.adapters.serving import EMULATED_ADAPTERS, start_emulator
from spinal.sim_harness.memory import World
from spinal.sim_harness.transport import can_bus
from spinal.sim_harness.transport.link_server import listen_at
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from spinal.sim_harness.transport.simulated_wires import SimulatedWires

HOSTS_PER_BUS = 8


class HostSocket(Record):
    """One host's connection to one bus."""

    port: BusSocket
    connected: bool
    lost: bool


class CanLiveLink(NamedTuple):
    """The `LiveLink` for CAN."""

    hosts: Table[HostSocket]
    inbox: FrameBatch
    outbox: FrameBatch

    @method
    def receive(self, world: World, now_ns: int, wall_ns: int) -> None:
        for origin, host in enumerate(self.hosts):
            if host.connected:
                for index in range(socket_batches.receive(host.port, self.inbox, 0, now_ns, wall_ns)):
                    frame = self.inbox.frames[index]
                    host.lost |= frame.error_number != 0
                    if not frame.can_id & ERROR:
                        can_bus.post(world, frame, host.port.bus, frame.time_ns, origin)

    @method
    def carry(self, world: World, until_ns: int) -> None:
        can_bus.carry(world, until_ns)

    @method
    def send(self, world: World, until_ns: int, is_read: bool) -> None:
        for origin, host in enumerate(self.hosts):
            if not host.connected:
                continue
            count = 0
            for index in range(world.clock.passed):
                queued = world.passed[index]
                if queued.frame.bus == host.port.bus and queued.origin != origin and count < RECEIVE_LIMIT:
                    self.outbox.frames[count] = queued.frame
                    count += 1
            if count:
                socket_batches.send(
                    host.port, self.outbox, 0, count
                )  # a host that does not read loses frames
        world.clock.passed = 0


class CanServer:
    """The `LinkServer` for CAN."""

    def __init__(self, wiring: Robot, world: World) -> None:
        self._wiring, self._world = wiring, world
        batches = (
            socket_batches.batch_around(table(Frame, RECEIVE_LIMIT + 1), stamped) for stamped in (True, False)
        )
        self.link = CanLiveLink(table(HostSocket, HOSTS_PER_BUS * len(wiring.joints_by_bus())), *batches)
        self._connections: dict[int, socket.socket] = {}
        self._listeners: list[tuple[int, socket.socket]] = []

    @property
    def sockets(self) -> Sequence[socket.socket]:
        return list(self._connections.values())

    def connect_runtime(self, _robot: Robot, bus_numbers: Sequence[int], stack: ExitStack) -> Devices:
        links = []
        for number in bus_numbers:
            near, far = socket_batches.frame_socket_pair()
            self._attach(far, number)
            links.append(stack.enter_context(near).fileno())
        return Devices(links)

    def offer(
        self, folder: Path, interfaces: Mapping[str, str], stack: ExitStack
    ) -> dict[str, dict[str, Any]]:
        """Serve each bus as `interfaces` says, or through its adapter, or on a Unix socket in `folder`."""
        buses = {}
        for number, bus in enumerate(self._wiring.joints_by_bus()):
            if (adapter := interfaces.get(bus, self._wiring.buses[bus].interface)) in EMULATED_ADAPTERS:
                (port, line), (near, far) = open_pty(stack), socket_batches.frame_socket_pair()
                with far:
                    start_emulator(adapter, line, far, SimulatedWires(self._world, number), stack)
                self._attach(near, number)
                buses[bus] = {"interface": adapter, "channel": port}
            elif interfaces.get(bus, UNIX) != UNIX:
                config = replace(self._wiring.link_config(bus), channel=interfaces[bus])
                self._attach(open_socketcan(config, stack), number)
                buses[bus] = {"interface": "socketcan", "channel": interfaces[bus]}
            else:
                path = folder.resolve() / f"bus{number}.sock"
                self._listeners.append((number, listen_at(path, stack)))
                buses[bus] = {"interface": UNIX, "channel": str(path)}
        return buses

    def start(self, _: ExitStack) -> None:
        pass

    def tend(self) -> None:
        for slot, connection in list(self._connections.items()):
            host = self.link.hosts[slot]
            if host.lost and connection.family == socket.AF_UNIX:  # a CAN interface may come back up
                host.connected = False
                self._connections.pop(slot).close()
        for bus, listener in self._listeners:
            with contextlib.suppress(BlockingIOError):
                self._attach(socket_batches.stamp_arrivals(listener.accept()[0]), bus)

    def _attach(self, connection: socket.socket, bus: int) -> None:
        """Take over a socket that carries `struct can_frame`. Past the limit on hosts, it is closed."""
        for slot in range(bus * HOSTS_PER_BUS, (bus + 1) * HOSTS_PER_BUS):
            if slot not in self._connections:
                self._connections[slot] = connection
                host = self.link.hosts[slot]
                fill(host.port, descriptor=connection.fileno(), bus=bus, drained_ns=0, error_number=0)
                fill(host, connected=True, lost=False)
                return
        connection.close()


def link_server(wiring: Robot, world: World) -> CanServer:
    return CanServer(wiring, world)
