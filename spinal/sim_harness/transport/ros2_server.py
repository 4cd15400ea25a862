"""Emulated `ros2_control` controllers in a live simulation. A socket stands for the bridge and all of ROS."""

import socket
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from spinal.common import libc
from spinal.common.errors import Refused
from spinal.common.kernels import method
from spinal.common.libc import MICROSECOND
from spinal.common.records import Integers, record, shared_zeros
from spinal.drivers.links.ros2.entries import SIMULATED
from spinal.drivers.links.ros2.packets import ARRIVAL, PAYLOAD_BYTES, BridgePacket
from spinal.drivers.links.ros2.words import put_word
from spinal.robot.robot_file import Robot
from spinal.runtime.setup.devices import Devices
from spinal.sim_harness.emulators import ros2
from spinal.sim_harness.emulators.ros2 import EmulatedControllers
from spinal.sim_harness.memory import World
from spinal.sim_harness.transport.link_server import listen_at

STATE_LEAD_NS = 400 * MICROSECOND  # so that a state is out just before a tick
NO_HOST = -1


class Ros2LiveLink(NamedTuple):
    """The `LiveLink` for a robot under `ros2_control`."""

    robot: EmulatedControllers
    descriptors: Integers  # of each controller's host
    command: BridgePacket

    @method
    def receive(self, world: World, now_ns: int, wall_ns: int) -> None:
        for number, descriptor in enumerate(self.descriptors):
            for _ in range(ros2.QUEUED_COMMANDS if descriptor != NO_HOST else 0):
                length = libc.read(descriptor, libc.address_of(self.command), PAYLOAD_BYTES)
                if length == 0:
                    self.descriptors[number] = NO_HOST
                if length <= 0:
                    break
                ros2.post(self.robot, world, number, self.command, now_ns)

    @method
    def carry(self, world: World, until_ns: int) -> None:
        ros2.carry(self.robot, world, until_ns)

    @method
    def send(self, world: World, until_ns: int, is_read: bool) -> None:
        if not is_read:
            return
        ros2.measure(self.robot, world, until_ns + STATE_LEAD_NS)
        for number, controller in enumerate(self.robot.controllers):
            if ros2.take_state(controller, until_ns) and self.descriptors[number] != NO_HOST:
                put_word(controller.state, ARRIVAL, float(libc.wall_clock_ns()))
                libc.write(
                    self.descriptors[number], libc.address_of(controller.state), controller.state.length
                )


class Ros2Server:
    """The `LinkServer` for a robot under `ros2_control`. Each controller has one host at a time."""

    def __init__(self, wiring: Robot) -> None:
        self._wiring, descriptors = wiring, shared_zeros(len(wiring.joints_by_bus()), int)
        descriptors[:] = NO_HOST
        self.link = Ros2LiveLink(ros2.controllers_for(wiring), descriptors, record(BridgePacket))
        self._hosts: dict[int, socket.socket] = {}
        self._listeners: list[socket.socket] = []

    @property
    def sockets(self) -> Sequence[socket.socket]:
        return list(self._hosts.values())

    def _admit(self, number: int, host: socket.socket) -> None:
        host.setblocking(False)
        self._hosts[number], self.link.descriptors[number] = host, host.fileno()

    def connect_runtime(self, robot: Robot, bus_numbers: Sequence[int], stack: ExitStack) -> Devices:
        links = []
        for number in bus_numbers:
            near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._admit(number, far)
            near.setblocking(False)
            links.append(stack.enter_context(near).fileno())
        return Devices(links)

    def offer(
        self, folder: Path, interfaces: Mapping[str, str], stack: ExitStack
    ) -> dict[str, dict[str, Any]]:
        if interfaces:
            raise Refused("--serve: a simulated ros2 link is only ever on sockets; leave it out")
        buses = {}
        for number, bus in enumerate(self._wiring.joints_by_bus()):
            path = folder.resolve() / f"controller{number}.sock"
            self._listeners.append(listen_at(path, stack))
            buses[bus] = {"interface": SIMULATED, "channel": str(path)}
        return buses

    def start(self, stack: ExitStack) -> None:
        stack.callback(self._close_hosts)

    def _close_hosts(self) -> None:
        for host in self._hosts.values():
            host.close()

    def tend(self) -> None:
        for number, listener in enumerate(self._listeners):
            with suppress(BlockingIOError):
                host = listener.accept()[0]
                if self.link.descriptors[number] != NO_HOST:
                    host.close()
                    continue
                if earlier := self._hosts.get(number):
                    earlier.close()
                self._admit(number, host)


def link_server(wiring: Robot, _world: World) -> Ros2Server:
    return Ros2Server(wiring)
