"""The protocol of mjbots' fdcanusb and mjcanfd-usb-1x: lines of text."""

import re

import can
from can.util import dlc2len, len2dlc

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
from spinal.drivers.links.can.serial_adapters.table import FDCANUSB

LONGEST_LINE = 256
SAMPLE_POINT = 0.666  # its default
PADDING = b"\x50"  # which means nothing to a moteus
_FRAME = re.compile(rb"rcv ([0-9A-Fa-f]{1,8}) ((?:[0-9A-Fa-f]{2}){0,64})((?: [!-~]+)*) ?\r?\n")
_ANSWER = re.compile(rb"((?:OK|ERR|lec=)[ -~]*)\r?\n")
_RESULTS = ("OK", "ERR")
# The controller's last error codes: none, no acknowledgement, and none since the last reading.
_NO_ERROR, _NO_ACK, _UNCHANGED = "0", "3", "7"


class FdcanusbProtocol(LineProtocol):
    """mjbots' fdcanusb."""

    adapter = FDCANUSB
    status_request = b"can status\n"
    probe, probe_answers = b"\n" + status_request, ("lec=", "ERR not in BusOn")  # after any unfinished line

    def encode(self, message: can.Message) -> bytes:
        self._check(message)
        data = bytes(message.data)
        if message.is_remote_frame:
            data, flags = bytes(min(8, message.dlc or 1)), b"bfR"  # it refuses a line without data
        elif not data:
            raise can.CanOperationError(f"the {self.adapter.title} cannot send a frame without data")
        elif message.is_fd:
            data = data.ljust(dlc2len(len2dlc(len(data))), PADDING)
            flags = b"BF" if message.bitrate_switch else b"bF"
        else:
            flags = b"bf"  # without these, the frame goes out as FD
        verb = b"ext" if message.is_extended_id and fits(message.arbitration_id, False) else b"send"
        return b"can %s %04X %s %s\n" % (verb, message.arbitration_id, data.hex().upper().encode(), flags)

    def configure(self, ask: Ask, timing: BusTiming) -> None:
        """Nothing is stored: the adapter has its own settings again after it was unplugged."""
        settings: dict[str, float] = {
            "bitrate": timing.bitrate,
            "sample_point": timing.sample_point or SAMPLE_POINT,
        }
        if timing.data_bitrate:
            settings |= {"fd_bitrate": timing.data_bitrate, "fdcan_frame": 1, "bitrate_switch": 1}
            settings["fd_sample_point"] = timing.data_sample_point or SAMPLE_POINT
        ask(b"can off\n", _RESULTS)  # which also ends a bus-off
        refused = [
            f"can.{name} {value}"
            for name, value in settings.items()
            # Old firmware has no setting for the sample points.
            if ask(f"conf set can.{name} {value}\n".encode(), _RESULTS) != "OK" and value != SAMPLE_POINT
        ]
        is_on = ask(b"can on\n", _RESULTS) == "OK"
        if refused:
            raise can.CanInitializationError(
                f"the {self.adapter.title} refused {refused[0]}; update its firmware"
            )
        if not is_on:
            raise self._refusal("to join the bus")

    def _take(self, held: bytes, at: int, messages: list[can.Message]) -> int:
        if (end := held.find(b"\n", at, at + LONGEST_LINE)) < 0:
            return self._skip() if len(held) - at >= LONGEST_LINE else 0
        if found := _FRAME.match(held, at, end + 1):
            can_id, data, flags = int(found[1], 16), bytes.fromhex(found[2].decode()), found[3].split()
            is_extended, is_fd = b"E" in flags or not fits(can_id, False), b"F" in flags or len(data) > 8
            if not fits(can_id, is_extended) or dlc2len(len2dlc(len(data))) != len(data):
                return self._skip()
            messages.append(
                can.Message(
                    arbitration_id=can_id,
                    is_extended_id=is_extended,
                    is_remote_frame=b"R" in flags,
                    is_fd=is_fd,
                    bitrate_switch=is_fd and b"B" in flags,
                    data=data,
                )
            )
        elif found := _ANSWER.match(held, at, end + 1):
            self.answers.append(answer := found[1].decode())
            if answer != "OK" and (error := self._error_in(answer)) is not None:
                messages.append(error)
        else:
            return self._skip()
        return end + 1 - at

    def _error_in(self, answer: str) -> can.Message | None:
        if answer.startswith("ERR"):
            return self._error(CONTROLLER_ERROR, f"answers '{answer}'.")
        status = dict(field.partition("=")[::2] for field in answer.split())
        codes = {status.get(name, _NO_ERROR) for name in ("lec", "dlec")} - {_NO_ERROR, _UNCHANGED}
        if status.get("busoff") == "1":
            return self._error(BUS_OFF_ERROR, LEFT_BUS)
        if codes == {_NO_ACK}:
            return self._error(NO_ACK_ERROR, NO_ACK)
        return self._error(PROTOCOL_ERROR, BAD_FRAMES) if codes else None
