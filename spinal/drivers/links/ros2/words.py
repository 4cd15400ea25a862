"""Reads and writes the doubles of a packet in compiled code."""

import numpy as np

from spinal.common.kernels import inner
from spinal.drivers.frames import little_endian, put_little_endian, signed
from spinal.drivers.links.ros2.packets import FIRST_JOINT, JOINT_WORDS, WORD_BYTES, BridgePacket


@inner
def get_word(packet: BridgePacket, place: int) -> float:
    low = little_endian(packet.payload, WORD_BYTES * place, 4)
    high = signed(little_endian(packet.payload, WORD_BYTES * place + 4, 4), 32)
    return float(np.int64(high << 32 | low).view(np.float64))


@inner
def put_word(packet: BridgePacket, place: int, value: float) -> None:
    put_little_endian(packet.payload, WORD_BYTES * place, WORD_BYTES, int(np.float64(value).view(np.int64)))


@inner
def joint_place(slot: int) -> int:
    """Return where a slot begins in a state."""
    return FIRST_JOINT + JOINT_WORDS * slot
