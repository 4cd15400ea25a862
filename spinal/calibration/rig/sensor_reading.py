"""The robot's sensors, read through a connection that cannot arm."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from spinal.api.connection import Connection
from spinal.calibration.rig.session import RigSession
from spinal.common.libc import MILLISECOND
from spinal.common.ros1 import Rows

POLL_S = 0.05


class SensorsUnreadable(Exception):
    """A device does not answer, or a fault has stopped the connection."""


@contextmanager
def reading(session: RigSession) -> Iterator[Connection]:
    """Connect read-only, and check that every drive replies."""
    sim = session.bench.sim  # the robot that the person has hold of
    with session.connected(session.robot, session.policy, session.terms, sim, read_only=True) as connection:
        connection.wait_for("idle")
        _check(connection, imu=False)
        yield connection


def require_sensors(session: RigSession) -> None:
    """Raise now if a device is silent, and not after a person has posed the robot."""
    with reading(session) as connection:
        read(connection, POLL_S)


def read(connection: Connection, seconds: float) -> Rows:
    """Return this many seconds of ticks, none of them older than the call."""
    robot = connection.robot
    connection.wait(POLL_S / 2 + 2 / min(robot.servo_hz, robot.imu.sample_hz if robot.imu else np.inf))
    reader, blocks = connection.tick_reader(), list[Rows]()
    began_ns = connection.clock()
    while sum(map(len, blocks)) < seconds * robot.servo_hz:
        connection.wait(POLL_S)
        _check(connection, imu=robot.imu is not None)
        if batch := reader.read():
            blocks.append(batch.ticks.compress(batch.ticks["time_ns"] >= began_ns))
    return np.concatenate(blocks)


def reply_ms(connection: Connection) -> float:
    """Return how long the slowest bus took to answer its first frame. Call it as soon as it is idle."""
    if (batch := connection.tick_reader().read()) is None or batch.wire["sent"][0]:
        return 0.0  # the rings no longer hold the start; the playback measures the delay again
    wire = batch.wire
    sent_ns = wire["time_ns"][wire["sent"].argmax()]
    heard_ns = np.repeat(wire["time_ns"], wire["frames_count"])
    buses, heard_ns = wire["received_bus"][heard_ns > sent_ns], heard_ns[heard_ns > sent_ns]
    firsts = heard_ns[np.unique(buses, return_index=True)[1]]
    return round(float(firsts.max(initial=sent_ns) - sent_ns) / MILLISECOND, 1)


def _check(connection: Connection, imu: bool) -> None:
    """Raise if a device is silent, which an idle servo does not take for a fault."""
    if connection.stop_cause:
        raise SensorsUnreadable(
            f"{connection.stop_message} `spinal calibrate scan` lists the drives that answer."
        )
    if name := connection.diagnostics.silent_joint:
        raise SensorsUnreadable(f"{name} does not answer. Check its power, and run `spinal calibrate scan`.")
    if imu and connection.diagnostics.is_imu_silent:
        raise SensorsUnreadable("The IMU sends nothing usable. Check its cable, imu.port and imu.baud.")
