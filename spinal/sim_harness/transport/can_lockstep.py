"""The emulated CAN buses in a lockstep run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spinal.common.kernels import method
from spinal.common.records import Integers, Table
from spinal.drivers.frames import Frame
from spinal.robot.robot_file import Robot
from spinal.sim_harness.memory import World
from spinal.sim_harness.transport import can_bus

SERVO = 0  # its number as a host


class CanLockstep(NamedTuple):
    """The `LockstepLink` for CAN."""

    emulated_bus: Integers  # for each of the servo's buses

    @method
    def deliver(self, world: World, inbox: Table[Frame]) -> int:
        count = 0
        for index in range(world.clock.passed):
            queued = world.passed[index]
            for bus, emulated in enumerate(self.emulated_bus):
                if emulated == queued.frame.bus and queued.origin != SERVO and count < len(inbox):
                    inbox[count] = queued.frame
                    inbox[count].bus = bus
                    count += 1
        world.clock.passed = 0
        return count

    @method
    def post(self, world: World, outbox: Table[Frame]) -> None:
        for frame in outbox:
            can_bus.post(world, frame, self.emulated_bus[frame.bus], world.clock.now_ns, SERVO)

    @method
    def carry(self, world: World) -> None:
        can_bus.carry(world, world.clock.now_ns)


def lockstep_link(_: Robot, bus_numbers: Sequence[int]) -> CanLockstep:
    return CanLockstep(np.array(bus_numbers, np.int64))
