"""Converts between the kernel's frames and python-can's messages."""

import struct

import can

from spinal.drivers.frames import (
    CLASSIC_LENGTH,
    ERROR,
    EXTENDED,
    FAST_DATA,
    FD,
    FD_FRAME_BYTES,
    FD_LENGTH,
    REMOTE,
)

_HEADER = struct.Struct("=IBB2x")


def message_of(raw: bytes) -> can.Message:
    """Convert the kernel's frame to python-can's message."""
    can_id, length, flags = _HEADER.unpack_from(raw)
    return can.Message(
        arbitration_id=can_id & ERROR - 1,
        is_extended_id=bool(can_id & EXTENDED),
        is_remote_frame=bool(can_id & REMOTE),
        is_error_frame=bool(can_id & ERROR),
        is_fd=len(raw) == FD_FRAME_BYTES,
        bitrate_switch=bool(flags & FAST_DATA),
        data=raw[_HEADER.size :][:length],
    )


def bytes_of(message: can.Message, has_error_classes: bool = False) -> bytes:
    """Convert python-can's message to the kernel's frame. Few adapters give errors the kernel's IDs."""
    if message.is_error_frame:
        can_id = ERROR | (message.arbitration_id if has_error_classes else 0)
    else:
        can_id = message.arbitration_id | (EXTENDED if message.is_extended_id else 0)
        can_id |= REMOTE if message.is_remote_frame else 0
    flags = (FD if message.is_fd else 0) | (FAST_DATA if message.bitrate_switch else 0)
    header = _HEADER.pack(can_id, len(message.data), flags)
    return header + bytes(message.data).ljust(FD_LENGTH if message.is_fd else CLASSIC_LENGTH, b"\0")
