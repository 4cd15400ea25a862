"""Stand-in drives and an IMU. They reply between ticks, so that feedback waits and nothing competes."""

import contextlib
import os
import socket
import struct

from spinal.common import indirect_calls
from spinal.common.kernels import bind, kernel
from spinal.common.records import fill, record, table
from spinal.drivers.frames import Frame
from spinal.drivers.links.can import socket_batches
from spinal.drivers.links.can.socket_batches import frame_socket_pair
from spinal.sim_harness.emulators.hipnuc import write_sample
from spinal.sim_harness.memory import EmulatedImu
from spinal.sim_harness.simulator import Simulator
from testkit.bus_client import FRAME

REGISTERS = {10: struct.pack("<I", 1), **{21 + n: struct.pack("<f", x) for n, x in enumerate([12.5, 45, 54])}}
ENABLE, DISABLE = b"\xff" * 7 + b"\xfc", b"\xff" * 7 + b"\xfd"


def _imu_packet(rate):
    imu = record(EmulatedImu)
    imu.sample.orientation[0], imu.sample.angular_velocity[0] = 1, rate
    return imu.packet[: write_sample(imu, 0)].tobytes()


class Responder:
    """Damiao drives and a HiPNUC IMU with fixed replies, behind socket pairs and a pipe."""

    def __init__(self, buses, stack):
        pairs = [[stack.enter_context(end) for end in frame_socket_pair()] for _ in range(buses)]
        self.host_sockets, self._drive_sockets = zip(*pairs, strict=True)
        self.imu, self._imu_out = os.pipe2(os.O_NONBLOCK)
        stack.callback(os.close, self.imu)
        stack.callback(os.close, self._imu_out)
        self._packets, self._registers = [_imu_packet(0.01), _imu_packet(0.02)], dict(REGISTERS)
        self._enabled, self._turn = set(), 0
        self.sent_ns = []  # of the frames that it last replied to, by the kernel's stamp on the wall clock

    def reply(self):
        self._turn, self.sent_ns = self._turn + 1, []
        for drive_socket in self._drive_sockets:
            with contextlib.suppress(BlockingIOError):
                while True:
                    raw, stamps, *_ = drive_socket.recvmsg(FRAME.size, 64, socket.MSG_DONTWAIT)
                    seconds, nanoseconds = struct.unpack("qq", stamps[0][2])
                    self.sent_ns.append(seconds * 10**9 + nanoseconds)
                    drive_socket.send(self._reply_to(drive_socket, *FRAME.unpack(raw)), socket.MSG_DONTWAIT)
        self._send_imu()

    def _send_imu(self):
        if self._turn % 2:
            with contextlib.suppress(BlockingIOError):
                os.write(self._imu_out, self._packets[self._turn // 2 % 2])

    def _reply_to(self, drive_socket, can_id, _length, data):
        if can_id == 0x7FF:
            if data[2] == 0x55:
                self._registers[data[3]] = data[4:]
            return FRAME.pack(data[0] + 16, 8, data[:4] + self._registers[data[3]])
        if data == ENABLE:
            self._enabled.add((drive_socket, can_id))
        elif data == DISABLE:
            self._enabled.discard((drive_socket, can_id))
        status = ((drive_socket, can_id) in self._enabled) << 4 | can_id
        return FRAME.pack(can_id + 16, 8, bytes([status, 0x80, self._turn % 64, 0x80, 0x18, 0x01, 30, 30]))


@kernel
def _emulate(world, ports, inbox, outbox):
    for bus, wire in enumerate(world.buses):
        count = 0
        for heard in range(socket_batches.receive(ports[bus], inbox, 0, 0, 0)):
            for index in range(wire.first_motor, wire.first_motor + wire.motor_count):
                motor = world.motors[index]
                count += (
                    indirect_calls.call(
                        motor.answer_address, motor, inbox.frames[heard], outbox.frames[count]
                    )
                    != 0
                )
        socket_batches.send(ports[bus], outbox, 0, count)


class Emulated(Responder):
    """A responder that uses any family's emulators, on a robot and a clock that stand still."""

    def __init__(self, robot, stack):
        super().__init__(len(robot.buses), stack)
        self._simulator, ports = Simulator(robot), table(socket_batches.BusSocket, len(robot.buses))
        for port, drive_socket in zip(ports, self._drive_sockets, strict=True):
            fill(port, descriptor=drive_socket.fileno())
        boxes = (
            socket_batches.batch_around(table(Frame, socket_batches.RECEIVE_LIMIT + 1), each)
            for each in (True, False)
        )
        self._emulate = bind(_emulate, self._simulator.world, ports, *boxes)

    def reply(self):
        self._turn += 1
        self._emulate()
        self._send_imu()
