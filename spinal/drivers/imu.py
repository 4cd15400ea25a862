"""What the runtime knows of any IMU. Values are SI, in the IMU's own frame."""

from typing import Annotated

import numpy as np

from spinal.common.records import Bytes, Quaternion, Record, Vector

CHUNK_BYTES = 4096
STANDARD_GRAVITY = 9.80665


class Chunk(Record):
    """Bytes from a serial line."""

    content: Annotated[Bytes, np.uint8, CHUNK_BYTES]  # first, so that the record's address is the buffer's
    length: int


class ImuSample(Record):
    orientation: Quaternion  # sensor to world
    angular_velocity: Vector
    acceleration: Vector  # reads +1 g upwards at rest


class ImuReader(Record):
    sample: ImuSample
    bad_packets: int
    held: int  # bytes of an unfinished packet
    packet: Annotated[Bytes, np.uint8, 1024]
