"""WitMotion IMUs: the standard serial protocol, in which one sample is several packets."""

import math

from spinal.common import rotations
from spinal.common.kernels import inner
from spinal.common.records import Bytes
from spinal.drivers.frames import little_endian, signed
from spinal.drivers.imu import STANDARD_GRAVITY, ImuFamily, ImuReader

SYNC, PACKET_BYTES = 0x55, 11
# The quaternion packet is not used: sources disagree on its order.
ACCELERATION, RATE, ANGLES, MAGNETIC_FIELD = 0x51, 0x52, 0x53, 0x54
ACCELERATION_UNIT = 16 * STANDARD_GRAVITY / 32768
RATE_UNIT_RAD_S = math.radians(2000) / 32768
ANGLE_UNIT_DEG = 180 / 32768
_BOTH_VECTORS = 0b11


@inner
def checksum(packet: Bytes) -> int:
    total = 0
    for index in range(PACKET_BYTES - 1):
        total += little_endian(packet, index, 1)
    return total & 0xFF


@inner
def _word(packet: Bytes, axis: int) -> int:
    return signed(little_endian(packet, 2 + 2 * axis, 2), 16)


@inner
def scan(reader: ImuReader, start: int) -> int:
    packet, sample = reader.packet[start:], reader.sample
    if packet[0] != SYNC:
        return 1
    if reader.held - start < PACKET_BYTES:
        return 0
    if packet[1] & 0xF0 != 0x50 or checksum(packet) != packet[PACKET_BYTES - 1]:
        reader.bad_packets += 1
        return 1
    x, y, z = _word(packet, 0), _word(packet, 1), _word(packet, 2)
    if packet[1] == ACCELERATION:
        unit = ACCELERATION_UNIT
        rotations.store(sample.acceleration, (x * unit, y * unit, z * unit))
        reader.parts |= 1
    elif packet[1] == RATE:
        unit = RATE_UNIT_RAD_S
        rotations.store(sample.angular_velocity, (x * unit, y * unit, z * unit))
        reader.parts |= 2
    elif packet[1] == ANGLES:
        unit = ANGLE_UNIT_DEG
        rotations.store(sample.orientation, rotations.from_rpy_deg(x * unit, y * unit, z * unit))
        reader.fresh |= reader.parts == _BOTH_VECTORS
        reader.parts = 0
    return PACKET_BYTES


FAMILY = ImuFamily(
    name="witmotion",
    scan=scan,
    sample_bytes=4 * PACKET_BYTES,  # the factory setting adds the magnetic field
    rate_hz=200.0,
    max_rate_hz=200.0,
    setting="acceleration, angular rate and angles",
    verified="constructed packets that the vendor's two decoders agree on; no real capture",
)
