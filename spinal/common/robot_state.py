"""The robot as one servo tick left it. A client of the service gets it without loading the runtime."""

from typing import NamedTuple

from spinal.common.phase import Phase
from spinal.common.records import Floats


class RobotState(NamedTuple):
    """A read-only copy of one tick. Arrays of joints are in the robot file's order."""

    tick: int  # as in a recording; -1 before the first, when all readings are zero
    time_ns: int  # when the tick began, on the connection's clock
    phase: Phase
    position: Floats  # in rad, rad/s and N·m; for a sliding joint in m, m/s and N
    velocity: Floats
    torque: Floats
    temperature_c: Floats
    target: Floats
    orientation: Floats  # base to world, as w, x, y, z
    angular_velocity_rad_s: Floats  # these two are in the base frame
    acceleration_m_s2: Floats


# The columns of a row of readings. The joints' positions follow, then their velocities, then their torques.
READING_TIME_NS = 0  # counted from the last row's, so that a float holds it exactly
READING_ORIENTATION, READING_ANGULAR_VELOCITY, READING_ACCELERATION = slice(1, 5), slice(5, 8), slice(8, 11)
READING_JOINTS = 11


class MeasuredState(NamedTuple):
    """A state, with its age and the readings of the ticks that led to it."""

    state: RobotState
    measured_s: float  # on `time.monotonic` of the computer that asked
    has_joints: bool  # false while a drive is silent, so that its readings are old
    has_imu: bool
    readings: Floats  # a row for each tick; the last is the state's own
