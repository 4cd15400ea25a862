"""The interface of an adapter's protocol. It translates between messages and bytes, and does no I/O."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import can

from spinal.drivers.links.can.serial_adapters.table import SerialAdapter

# Classes of error, from linux/can/error.h. An error frame has them as its ID.
CONTROLLER_ERROR, PROTOCOL_ERROR, NO_ACK_ERROR, BUS_OFF_ERROR = 0x04, 0x08, 0x20, 0x40
# Each `trouble` is a sentence about the adapter, without its subject.
NO_ACK = "finds no drive that acknowledges its frames: check the drives' power and bit rate."
LEFT_BUS = "has left the bus after too many errors."
BAD_FRAMES = "hears frames that it cannot read: check the drives' bit rate, and the bus's termination."

# Sends a command, and returns the first answer that starts with one of the texts, or None if none comes.
Ask = Callable[[bytes, tuple[str, ...]], str | None]


class BusTiming(NamedTuple):
    """The bit rates of a bus, and where in a bit it is sampled."""

    bitrate: int
    data_bitrate: int = 0  # 0 for a classic bus
    sample_point: float | None = None
    data_sample_point: float | None = None


class LineProtocol(ABC):
    """One adapter's protocol, with the state of the stream that comes from it."""

    adapter: ClassVar[SerialAdapter]
    probe: ClassVar[bytes]  # changes no setting, and sends nothing on the bus
    probe_answers: ClassVar[tuple[str, ...]]
    if_silent: ClassVar[str | None] = None  # advice, for an adapter that may work without answering its probe
    status_request: ClassVar[bytes] = b""  # for an adapter that reports the bus's state only when asked

    def __init__(self) -> None:
        self.answers: deque[str] = deque(maxlen=16)  # to commands
        self.skipped = 0  # bytes that were not of this protocol
        self.trouble = ""  # what the adapter has reported since its last good frame, as advice
        self._held = b""

    def feed(self, data: bytes) -> list[can.Message]:
        """Return the frames that these bytes complete."""
        held, at, messages = self._held + data, 0, list[can.Message]()
        while at < len(held) and (taken := self._take(held, at, messages)):
            at += taken
        self._held = held[at:]
        if messages and not messages[-1].is_error_frame:
            self.trouble = ""
        return messages

    @abstractmethod
    def _take(self, held: bytes, at: int, messages: list[can.Message]) -> int:
        """Read one item from `at`, and return its length, or 0 if more bytes are needed."""

    @abstractmethod
    def encode(self, message: can.Message) -> bytes:
        """Return the bytes that send a frame. Raise `CanOperationError` if the adapter cannot."""

    @abstractmethod
    def configure(self, ask: Ask, timing: BusTiming) -> None:
        """Join the bus. Raise `CanInitializationError` if the adapter refuses."""

    def _skip(self, count: int = 1) -> int:
        self.skipped += count
        return count

    def _error(self, kind: int, trouble: str) -> can.Message:
        self.trouble = trouble
        return can.Message(arbitration_id=kind, is_extended_id=False, is_error_frame=True)

    def _check(self, message: can.Message) -> None:
        """Refuse what would go out as another frame than was meant."""
        if message.is_fd and not self.adapter.data_bitrates:
            problem = "CAN FD frames"
        elif message.is_remote_frame and not self.adapter.has_remote_frames:
            problem = "remote frames"
        elif message.is_error_frame:
            problem = "error frames"
        elif len(message.data) > (64 if message.is_fd else 8):
            problem = f"{len(message.data)} bytes in one frame"
        elif not fits(message.arbitration_id, message.is_extended_id):
            problem = f"the ID {message.arbitration_id:#x} in a frame of this kind"
        else:
            return
        raise can.CanOperationError(f"the {self.adapter.title} cannot send {problem}")

    def _refusal(self, setting: str) -> can.CanInitializationError:
        return can.CanInitializationError(
            f"the {self.adapter.title} refused {setting}; unplug it, plug it in again and retry"
        )


def fits(can_id: int, is_extended: bool) -> bool:
    """Return whether an ID fits in a frame of this kind."""
    return can_id >> (29 if is_extended else 11) == 0
