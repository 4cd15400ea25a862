"""What the buses and the IMU's line can carry."""

import math

from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers import hipnuc
from spinal.runtime.assembly import servo_silence_ns
from spinal.runtime.robot_file import Robot

MAX_LOAD = 0.85
BITS_PER_SERIAL_BYTE = 10
STANDARD_BAUDS = (115_200, 230_400, 460_800, 921_600, 2_000_000)


def highest_rate_hz(busy_ns: int) -> int:
    """The highest round rate at which a bus that each tick occupies for `busy_ns` stays within its load."""
    rate_hz = math.floor(MAX_LOAD * SECOND / busy_ns)
    return rate_hz // 50 * 50 or rate_hz


def policy_wait_ns(robot: Robot) -> int:
    """How long a tick can wait for the policy, and still have its replies by the next."""
    return max(0, robot.period_ns - max(robot.wire_time_ns(bus) for bus in robot.joints_by_bus()))


def rate_problems(robot: Robot) -> list[str]:
    problems = []
    for name, joints in robot.joints_by_bus().items():
        bus, busy_ns = robot.buses[name], robot.wire_time_ns(name)
        if (load := busy_ns / robot.period_ns) > MAX_LOAD:
            problems.append(
                f"buses.{name}: {len(joints)} drives at {robot.servo_hz:g} Hz and {bus.bitrate} bit/s "
                f"load the bus to {load:.0%} (limit {MAX_LOAD:.0%}); "
                f"set servo_hz to {highest_rate_hz(busy_ns)} or less, or use more buses"
            )
    if robot.imu and (needed := robot.imu.rate_hz * hipnuc.PACKET_BYTES * BITS_PER_SERIAL_BYTE) > (
        MAX_LOAD * robot.imu.baud
    ):
        baud = next(baud for baud in STANDARD_BAUDS if needed <= MAX_LOAD * baud)
        problems.append(
            f"imu.rate_hz: {robot.imu.rate_hz:g} Hz takes {needed:.0f} bit/s of {robot.imu.baud} baud; "
            f"set imu.baud to {baud}, or give the lower rate that the IMU is set to"
        )
    if (silence_ms := servo_silence_ns(robot) / MILLISECOND) >= robot.safety.drive_timeout_ms:
        problems.append(
            f"safety.drive_timeout_ms: drives would time out after {robot.safety.drive_timeout_ms:g} ms, "
            f"before the supervisor damps them at {silence_ms:g} ms; "
            f"raise servo_hz, or set it to {2 * silence_ms:g}"
        )
    return problems
