"""The packets between the servo and the bridge. Each is a row of doubles, with a slot for each joint's `id`.

A state holds the newest values of a controller's joints and of the IMU. Each comes with a count of its
measurements, so a reader that takes only the newest packet still sees what is new.
Recordings store these packets, so the places and the bits never change.
"""

from typing import Annotated

import numpy as np

from spinal.common.records import Bytes, Record

SLOTS = 64
WORD_BYTES = 8

# The places in a state. ARRIVAL is on the wall clock, in nanoseconds. COMMANDER_COUNT grows with each
# command of another node.
ARRIVAL, ERRORS, COMMANDER_COUNT, IMU_IS_EXACT, IMU_COUNT = range(5)
ORIENTATION, RATE, ACCELERATION, FIRST_JOINT = 5, 9, 12, 15
COUNT, POSITION, VELOCITY, EFFORT = range(4)  # within a joint's slot; an effort that is not reported is NaN
JOINT_WORDS = 4

# The places in a command. The bridge obeys it only once ERRORS_SEEN holds all of its errors.
IS_ON, CLEARS, ERRORS_SEEN, TIMEOUT_NS, FIRST_VALUE = range(5)

# The bits of ERRORS.
TIMED_OUT, CLOCK_WENT_BACK, BRIDGE_LOST, CONTROLLER_LOST, SECOND_PUBLISHER = 1, 2, 4, 8, 16

PAYLOAD_BYTES = WORD_BYTES * (FIRST_JOINT + SLOTS * JOINT_WORDS)


class BridgePacket(Record):
    """A state or a command."""

    payload: Annotated[Bytes, np.uint8, PAYLOAD_BYTES]  # first, so that the record's address is the buffer's
    length: Annotated[int, np.uint16]
    bus: int
    time_ns: int
    error_number: int
