"""The records that the CAN codec keeps between ticks."""

from typing import Annotated

import numpy as np

from spinal.common.records import Integers, Record

REMEMBERED_TICKS = 256  # for which the echo of a frame is recognised


class EchoState(Record):
    """Whether a bus's adapter hands back the servo's own frames, and the trial that finds it out."""

    expected: bool
    ticks: int  # whose frames were remembered
    trial_ticks: int  # of those, since anything was first heard on the bus
    heard: int  # echoes


class SentFrames(Record):
    """A ring of the frames that one row of the outbox has held."""

    hashes: Annotated[Integers, np.int64, REMEMBERED_TICKS]
    awaited_tick: int  # the first whose echo may still come


class FormatState(Record):
    """Which kind of frame a bus is sent, if its drives can be set to classic CAN or to CAN FD."""

    expects_fd: bool  # by the robot file
    sends_fd: bool  # once a drive has answered in FD
    classic_ticks: int  # before that
    has_replies: bool  # since the servo began to send; only messages read these two
    damaged_frames: int  # from other nodes, since the last reply


class CanBus(Record):
    """One bus. Its frames are the `frame_count` rows of the outbox from `first_frame`."""

    first_frame: int
    frame_count: int
    trial_length: int  # in ticks
    echo: EchoState
    format: FormatState
