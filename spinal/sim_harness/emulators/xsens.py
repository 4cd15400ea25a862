"""The messages of an emulated Xsens IMU."""

from spinal.common.kernels import inner
from spinal.common.records import Bytes, Floats
from spinal.drivers import xsens
from spinal.drivers.frames import bits_of_float, put_big_endian
from spinal.sim_harness.memory import EmulatedImu

SELF_TEST_PASSED = 1


@inner
def write_sample(imu: EmulatedImu, time_ms: int) -> int:
    packet, start = imu.packet, xsens.HEADER_BYTES
    put_big_endian(packet, start, 5, (xsens.COUNTER << 8 | 2) << 16 | time_ms & 0xFFFF)
    start = _put_floats(packet, start + 5, xsens.QUATERNION, imu.sample.orientation)
    start = _put_floats(packet, start, xsens.ACCELERATION, imu.sample.acceleration)
    start = _put_floats(packet, start, xsens.RATE, imu.sample.angular_velocity)
    put_big_endian(
        packet, start, 7, (xsens.STATUS_WORD << 8 | 4) << 32 | SELF_TEST_PASSED | xsens.ORIENTATION_VALID
    )
    end = start + 7
    put_big_endian(packet, 0, xsens.HEADER_BYTES, xsens.HEADER << 8 | end - xsens.HEADER_BYTES)
    packet[end] = -xsens.checksum(packet, end) & 0xFF
    return end + 1


@inner
def _put_floats(packet: Bytes, start: int, data_id: int, values: Floats) -> int:
    put_big_endian(packet, start, 3, data_id << 8 | 4 * len(values))
    for index in range(len(values)):
        put_big_endian(packet, start + 3 + 4 * index, 4, bits_of_float(values[index]))
    return start + 3 + 4 * len(values)
