"""The packets of an emulated WitMotion IMU, with its factory choice of content."""

import math

from spinal.common.kernels import inner
from spinal.common.records import Bytes, Floats
from spinal.common.rotations import Triple
from spinal.drivers import witmotion
from spinal.drivers.frames import put_little_endian
from spinal.sim_harness.memory import EmulatedImu


@inner
def write_sample(imu: EmulatedImu, _time_ms: int) -> int:
    w, x, y, z = imu.sample.orientation
    angles = (
        math.atan2(2 * (w * x + y * z), w * w - x * x - y * y + z * z),
        math.asin(min(max(2 * (w * y - x * z), -1.0), 1.0)),
        math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z),
    )
    _put(imu.packet, witmotion.ACCELERATION, imu.sample.acceleration, witmotion.ACCELERATION_UNIT)
    _put(imu.packet, witmotion.RATE, imu.sample.angular_velocity, witmotion.RATE_UNIT_RAD_S)
    _put(imu.packet, witmotion.ANGLES, angles, math.radians(witmotion.ANGLE_UNIT_DEG))
    _put(imu.packet, witmotion.MAGNETIC_FIELD, (0.0, 0.0, 0.0), 1.0)
    return 4 * witmotion.PACKET_BYTES


@inner
def _put(packets: Bytes, kind: int, values: Floats | Triple, unit: float) -> None:
    packet = packets[(kind - witmotion.ACCELERATION) * witmotion.PACKET_BYTES :]
    packet[0], packet[1] = witmotion.SYNC, kind
    for axis in range(3):
        put_little_endian(packet, 2 + 2 * axis, 2, min(max(round(values[axis] / unit), -32768), 32767))
    packet[witmotion.PACKET_BYTES - 1] = witmotion.checksum(packet)
