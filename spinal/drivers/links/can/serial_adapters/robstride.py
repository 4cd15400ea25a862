"""The protocol of RobStride's USB-CAN: binary frames between `AT` and CR LF, among answers in text."""

import re
import struct

import can

from spinal.drivers.links.can.serial_adapters.line_protocol import Ask, BusTiming, LineProtocol
from spinal.drivers.links.can.serial_adapters.table import ROBSTRIDE_USBCAN

_HEAD = struct.Struct(">2sIB")
_START, _END = b"AT", b"\r\n"
_EXTENDED, _EXTENDED_SHIFT, _STANDARD_SHIFT = 0b100, 3, 21
_ANSWER = re.compile(rb"(OK|ERROR|\+CAN_BAUD:\d{1,7})\r\n")
_UNFINISHED_ANSWER = re.compile(rb"[OE+][A-Z_:\d]{0,16}\r?")
_RATE, _RESULTS = "+CAN_BAUD:", ("OK", "ERROR")


class UsbCanProtocol(LineProtocol):
    """RobStride's USB-CAN."""

    adapter = ROBSTRIDE_USBCAN
    probe, probe_answers = b"AT+AT\r\n", ("OK",)  # it selects the mode that carries frames
    # The text commands are not in the vendor's documents.
    if_silent = (
        "did not answer when it was opened: turn its DIP switch 1 off, which selects the boot loader, "
        "and check that this port is the adapter's."
    )

    def encode(self, message: can.Message) -> bytes:
        self._check(message)
        can_id, data = message.arbitration_id, bytes(message.data) or b"\0"  # as the vendor's program does
        word = can_id << _EXTENDED_SHIFT | _EXTENDED if message.is_extended_id else can_id << _STANDARD_SHIFT
        return _HEAD.pack(_START, word, len(data)) + data + _END

    def configure(self, ask: Ask, timing: BusTiming) -> None:
        is_set = timing.bitrate == self.adapter.bitrates[0]  # as it leaves the factory
        if ask(b"AT+CG\r\n", _RESULTS) == "OK":
            # It may keep the setting in flash, so the right one is not written again.
            present = ask(b"AT+CAN_BAUD=?\r\n", (_RATE, "ERROR"))
            is_set = (
                present == f"{_RATE}{timing.bitrate}"
                or ask(b"AT+CAN_BAUD=%d\r\n" % timing.bitrate, _RESULTS) == "OK"
                or (is_set and present in (None, "ERROR"))
            )
        ask(self.probe, _RESULTS)
        if not is_set:
            raise can.CanInitializationError(
                f"the {self.adapter.title} did not confirm {timing.bitrate} bit/s; "
                "check that its DIP switch 1 is off, or use 1000000 bit/s"
            )

    def _take(self, held: bytes, at: int, messages: list[can.Message]) -> int:
        # Both markers occur in IDs and data, so only the length tells where a frame ends.
        if not _START.startswith(held[at : at + 2]):
            return self._take_answer(held, at)
        if len(held) - at < _HEAD.size:
            return 0
        _, word, length = _HEAD.unpack_from(held, at)
        is_extended, end = word & 0b111 == _EXTENDED, at + _HEAD.size + length
        if length > 8 or (not is_extended and word % (1 << _STANDARD_SHIFT)):
            return self._skip()
        if len(held) < end + len(_END):
            return 0
        if not held.startswith(_END, end):
            return self._skip()
        can_id = word >> (_EXTENDED_SHIFT if is_extended else _STANDARD_SHIFT)
        messages.append(
            can.Message(arbitration_id=can_id, is_extended_id=is_extended, data=held[end - length : end])
        )
        return int(end + len(_END) - at)

    def _take_answer(self, held: bytes, at: int) -> int:
        if found := _ANSWER.match(held, at):
            self.answers.append(found[1].decode())
            return len(found[0])
        return 0 if _UNFINISHED_ANSWER.fullmatch(held, at) else self._skip()
