"""The protocol of Damiao's USB2CAN: binary records of fixed length, with no checksum."""

import struct

import can

from spinal.drivers.links.can.serial_adapters.line_protocol import (
    BAD_FRAMES,
    BUS_OFF_ERROR,
    CONTROLLER_ERROR,
    LEFT_BUS,
    NO_ACK,
    NO_ACK_ERROR,
    PROTOCOL_ERROR,
    Ask,
    BusTiming,
    LineProtocol,
    fits,
)
from spinal.drivers.links.can.serial_adapters.table import DAMIAO_USB2CAN

# It sends once, without a report. An adapter that repeats would keep a drive enabled after the host has died.
_SEND = b"\x55\xaa\x1e\x03" + struct.pack("<II", 1, 10)
_COMMAND = struct.Struct("<12sBIBB2x8sx")
_RECORD = struct.Struct("<BBBI8sB")
_FIRST, _LAST = 0xAA, 0x55
_RECEIVED, _NOT_RECEIVED, _NOT_SENT, _FAULT = 0x11, 0x01, 0x02, 0xEE
_ANSWERS = {0x00: "heartbeat", 0x12: "sent", 0x13: "rate set", 0x03: "rate refused"}
_LENGTH, _EXTENDED, _REMOTE = 0x3F, 0x40, 0x80
_BUS_OFF = 1


class Usb2canProtocol(LineProtocol):
    """Damiao's USB2CAN."""

    adapter = DAMIAO_USB2CAN
    probe, probe_answers = b"\x55\x04\xaa\x55", ("heartbeat",)
    # The vendor's own code never waits for an answer.
    if_silent = "did not answer when it was opened: check that this port is the adapter's."

    def encode(self, message: can.Message) -> bytes:
        self._check(message)
        length = min(8, message.dlc) if message.is_remote_frame else len(message.data)
        return _COMMAND.pack(
            _SEND,
            message.is_extended_id,
            message.arbitration_id,
            message.is_remote_frame,
            length,
            message.data,
        )

    def configure(self, ask: Ask, timing: BusTiming) -> None:
        code = self.adapter.bitrates.index(timing.bitrate)
        if ask(bytes([0x55, 0x05, code, 0xAA, 0x55]), ("rate",)) == "rate refused":
            raise self._refusal(f"{timing.bitrate} bit/s")

    def _take(self, held: bytes, at: int, messages: list[can.Message]) -> int:
        if held[at] != _FIRST:
            return self._skip()
        if len(held) - at < _RECORD.size:
            return 0
        _, kind, form, can_id, data, last = _RECORD.unpack_from(held, at)
        length, is_extended = form & _LENGTH, bool(form & _EXTENDED)
        if last != _LAST:
            return self._skip()
        if kind == _RECEIVED and length <= 8 and fits(can_id, is_extended):
            messages.append(
                can.Message(
                    arbitration_id=can_id,
                    is_extended_id=is_extended,
                    is_remote_frame=bool(form & _REMOTE),
                    dlc=length,
                    data=data[:length],
                )
            )
        elif kind in _ANSWERS:
            self.answers.append(_ANSWERS[kind])
        elif kind == _NOT_RECEIVED:
            messages.append(self._error(PROTOCOL_ERROR, BAD_FRAMES))
        elif kind == _NOT_SENT:
            messages.append(self._error(NO_ACK_ERROR, NO_ACK))
        elif kind == _FAULT and form == _BUS_OFF:
            messages.append(self._error(BUS_OFF_ERROR, LEFT_BUS))
        elif kind == _FAULT:
            messages.append(self._error(CONTROLLER_ERROR, f"reports error {form}."))
        else:
            return self._skip()
        return _RECORD.size
