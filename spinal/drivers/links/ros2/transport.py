"""The ROS 2 link's I/O in a live run: a socket to the bridge for each controller."""

import errno
from typing import NamedTuple

from spinal.common import libc
from spinal.common.kernels import inner, method
from spinal.common.libc import SECOND
from spinal.common.records import Integers, Table
from spinal.drivers.links.link import IGNORE_STAMPS
from spinal.drivers.links.ros2.packets import ARRIVAL, PAYLOAD_BYTES, BridgePacket
from spinal.drivers.links.ros2.words import get_word

READ_LIMIT = 512  # more than a socket's default buffer holds
_CLOSED = errno.EPIPE


class Ros2Transport(NamedTuple):
    """The `Transport` of all of a robot's controllers."""

    descriptors: Integers
    inbox: Table[BridgePacket]
    outbox: Table[BridgePacket]

    @method
    def receive(self, now_ns: int, wall_ns: int) -> int:
        count = 0
        for bus, descriptor in enumerate(self.descriptors):
            packet = self.inbox[count]
            if _read_newest(descriptor, packet):
                packet.bus, packet.time_ns = bus, now_ns
                if wall_ns != IGNORE_STAMPS and packet.length:
                    packet.time_ns -= min(max(wall_ns - int(get_word(packet, ARRIVAL)), 0), SECOND)
                count += 1
        return count

    @method
    def send(self) -> None:
        for bus, descriptor in enumerate(self.descriptors):
            libc.write(descriptor, libc.address_of(self.outbox[bus]), self.outbox[bus].length)

    @method
    def has_unsent(self) -> bool:
        return False

    @method
    def send_rest(self) -> None:
        pass


@inner
def _read_newest(descriptor: int, packet: BridgePacket) -> bool:
    """Read the socket empty. Return whether `packet` now holds a state, or says that the socket is closed."""
    for count in range(READ_LIMIT):
        length = libc.read(descriptor, libc.address_of(packet), PAYLOAD_BYTES)
        if length < 0:
            return count > 0
        packet.length, packet.error_number = length, 0 if length else _CLOSED
        if length == 0:
            break
    return True
