"""Chooses classic or FD frames for drives that can be set to either, and notes signs of a wrong choice.

A classic drive destroys each FD frame, which the adapter then repeats until it leaves the bus. So the servo
sends classic frames, which both kinds obey, until a drive has answered in FD.
"""

from spinal.common.kernels import inner
from spinal.drivers.can_fd import ANSWERS_IN_CLASSIC, ANSWERS_IN_FD
from spinal.drivers.drive import Drive, Heard, Objection, Order, object_to
from spinal.drivers.frames import Frame
from spinal.drivers.links.can.memory import FormatState

# From linux/can/error.h: classes in the ID, then bits of the payload's bytes 1 and 2.
CONTROLLER, PROTOCOL, NO_ACKNOWLEDGEMENT, BUS_ERROR = 0x04, 0x08, 0x20, 0x80
RECEIVE_WARNING, RECEIVE_PASSIVE = 0x04, 0x10
FORM_ERROR, WHILE_SENDING = 0x02, 0x80


@inner
def begin(state: FormatState) -> None:
    state.sends_fd, state.classic_ticks, state.has_replies, state.damaged_frames = False, 0, False, 0


@inner
def is_receive_error(frame: Frame) -> bool:
    """Tell an error frame that reports a damaged frame from another node. Unpowered drives cause none."""
    if frame.can_id & CONTROLLER and frame.payload[1] & (RECEIVE_WARNING | RECEIVE_PASSIVE):
        return True
    is_own = frame.can_id & NO_ACKNOWLEDGEMENT != 0 or frame.payload[2] & WHILE_SENDING != 0
    return frame.can_id & PROTOCOL != 0 and not is_own


@inner
def check_reply(state: FormatState, drive: Drive, frame: Frame) -> None:
    """Refuse a drive that has just answered with the wrong kind of frame."""
    if drive.heard != Heard.FEEDBACK and drive.heard != Heard.SETTING:
        return
    state.has_replies, state.damaged_frames = True, 0
    is_fd = frame.fd_flags != 0
    if is_fd != state.expects_fd:
        object_to(drive, Objection.SETTING, ANSWERS_IN_FD if is_fd else ANSWERS_IN_CLASSIC)
    elif is_fd:
        state.sends_fd = True


@inner
def order_to_send(state: FormatState, order: int) -> int:
    """Poll at every other tick until FD is in use. Classic commands can fill the bus, and outrank replies."""
    is_waiting = state.expects_fd and not state.sends_fd
    return (
        Order.POLL.value if is_waiting and order == Order.DISABLE and state.classic_ticks % 2 == 0 else order
    )
