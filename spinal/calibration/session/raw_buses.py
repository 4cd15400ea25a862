"""Sends and receives raw CAN frames, for when the robot file cannot be trusted to say what is on a bus."""

import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from spinal.calibration.session.bench import Bench
from spinal.common.errors import Refused
from spinal.common.kernels import bind, kernel
from spinal.common.libc import SECOND
from spinal.common.records import as_array, dtype_of
from spinal.drivers.family import CAN
from spinal.drivers.frames import CAN_FRAME_BYTES, ERROR, FD_FRAME_BYTES, Frame
from spinal.drivers.links.can.frame_format import is_receive_error
from spinal.drivers.links.can.open_buses import claim_and_open
from spinal.runtime.setup.devices import naming_in_refusals

if TYPE_CHECKING:
    from spinal.sim_harness.simulator import Simulator

STEP_S = 0.002
MAX_FRAMES = 256  # taken from a bus at once, so that a flood cannot hold the scan up


class RawBuses(Protocol):
    """A robot's CAN buses by name, real or simulated."""

    damaged: Counter[str]  # frames from other nodes that each bus's adapter has reported as damaged

    def send(self, bus: str, frame: Frame) -> None: ...

    def wait(self) -> list[tuple[str, Frame]]:
        """Wait for `STEP_S`, and return the frames that arrived, each with its bus."""


def new_frame(content: bytes = b"") -> Any:
    """Return a `Frame` record that starts with these bytes."""
    kind = dtype_of(Frame)
    return np.frombuffer(bytearray(content.ljust(kind.itemsize, b"\0")), kind)[0]


def _without_errors(frames: list[tuple[str, Frame]], damaged: Counter[str]) -> list[tuple[str, Frame]]:
    damaged.update(bus for bus, frame in frames if frame.can_id & ERROR and is_receive_error(frame))
    return [(bus, frame) for bus, frame in frames if not frame.can_id & ERROR]


class SocketBuses:
    """`RawBuses` on sockets and the wall clock."""

    def __init__(self, sockets: dict[str, socket.socket]) -> None:
        self._sockets = sockets
        self.damaged: Counter[str] = Counter()

    def send(self, bus: str, frame: Any) -> None:
        with suppress(OSError):  # the queue fills where no drive acknowledges
            size = FD_FRAME_BYTES if frame.fd_flags else CAN_FRAME_BYTES
            self._sockets[bus].send(frame.tobytes()[:size], socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def wait(self) -> list[tuple[str, Frame]]:
        time.sleep(STEP_S)
        frames = []
        for bus, connection in self._sockets.items():
            with suppress(OSError):
                for _ in range(MAX_FRAMES):
                    if not (content := connection.recv(FD_FRAME_BYTES, socket.MSG_DONTWAIT)):
                        break
                    frames.append((bus, new_frame(content)))
        return _without_errors(frames, self.damaged)


class SimulatedBuses:
    """`RawBuses` in the simulator, on virtual time."""

    def __init__(self, simulator: "Simulator") -> None:
        from spinal.sim_harness.plant import mechanics
        from spinal.sim_harness.transport import can_bus  # MuJoCo is slow to import

        self._can_bus = can_bus
        self._carry = bind(kernel(can_bus.carry), simulator.world, then=(0,))
        self._measure = mechanics.measure
        self._world = simulator.world
        self._buses = list(simulator.buses)
        self._seen = b""
        self.damaged: Counter[str] = Counter()
        self.wait()  # drop replies to an earlier connection
        self.damaged.clear()

    def send(self, bus: str, frame: Frame) -> None:
        if bus in self._buses:
            self._can_bus.post(self._world, frame, self._buses.index(bus), self._world.clock.now_ns, 0)

    def wait(self) -> list[tuple[str, Frame]]:
        clock = self._world.clock
        clock.now_ns += round(STEP_S * SECOND)
        if self._seen != (pose := self._world.physics.qpos.tobytes()):
            self._measure(self._world)
            self._seen = pose
        self._carry(int(clock.now_ns))
        passed = as_array(self._world.passed)[: clock.passed]
        clock.passed = 0
        replies = passed["frame"][passed["origin"] != 0]
        frames = [(self._buses[each["bus"]], new_frame(each.tobytes())) for each in replies]
        return _without_errors(frames, self.damaged)


@contextmanager
def open_raw_buses(bench: Bench, buses: list[str]) -> Iterator[RawBuses]:
    robot = bench.robot
    if robot.link_driver.name != CAN:
        raise Refused(f"{robot.path}: a {robot.link_driver.name} link cannot be scanned; leave this step out")
    if bench.simulator:
        bench.simulator.set_data_rates(robot)
        yield SimulatedBuses(bench.simulator)
        return
    with ExitStack() as stack:
        with naming_in_refusals(robot):
            sockets = {name: claim_and_open(robot.link_config(name), stack, MAX_FRAMES)[0] for name in buses}
        yield SocketBuses(sockets)
