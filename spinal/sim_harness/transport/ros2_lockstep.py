"""Emulated `ros2_control` controllers in a lockstep run. The same packets pass as live."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spinal.common.kernels import method
from spinal.common.records import Integers, Table
from spinal.drivers.links.ros2.packets import BridgePacket
from spinal.robot.robot_file import Robot
from spinal.sim_harness.emulators import ros2
from spinal.sim_harness.emulators.ros2 import EmulatedControllers
from spinal.sim_harness.memory import World


class Ros2Lockstep(NamedTuple):
    """The `LockstepLink` for a robot under `ros2_control`."""

    robot: EmulatedControllers
    bus_numbers: Integers

    @method
    def deliver(self, world: World, inbox: Table[BridgePacket]) -> int:
        now_ns, count = world.clock.now_ns, 0
        ros2.measure(self.robot, world, now_ns)
        for link, number in enumerate(self.bus_numbers):
            controller, packet = self.robot.controllers[number], inbox[count]
            if ros2.take_state(controller, now_ns):
                for index in range(controller.state.length):
                    packet.payload[index] = controller.state.payload[index]
                packet.length, packet.bus, packet.time_ns = controller.state.length, link, now_ns
                count += 1
        return count

    @method
    def post(self, world: World, outbox: Table[BridgePacket]) -> None:
        for link, number in enumerate(self.bus_numbers):
            ros2.post(self.robot, world, number, outbox[link], world.clock.now_ns)

    @method
    def carry(self, world: World) -> None:
        ros2.carry(self.robot, world, world.clock.now_ns)


def lockstep_link(wiring: Robot, bus_numbers: Sequence[int]) -> Ros2Lockstep:
    return Ros2Lockstep(ros2.controllers_for(wiring), np.array(bus_numbers))
