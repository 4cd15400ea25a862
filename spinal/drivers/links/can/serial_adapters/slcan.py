"""The slcan protocol, and the variant of Damiao's USB2FDCAN, whose codes for the bit rates differ."""

import re

import can

from spinal.drivers.links.can.serial_adapters.line_protocol import Ask, BusTiming, LineProtocol, fits
from spinal.drivers.links.can.serial_adapters.table import DAMIAO_USB2FDCAN, SLCAN

LONGEST_LINE = 80
_LINE_END = re.compile(rb"[\r\a]")
_FRAME = re.compile(rb"(?:[tr]([0-9A-Fa-f]{3})|[TR]([0-9A-Fa-f]{8}))([0-8])((?:[0-9A-Fa-f]{2}){0,10})\r")
_VERSION = re.compile(rb"(?:V[!-~]|[0-9a-f]{7})[ -~]*\r")  # a CANable answers with its commit
_SHORT_ANSWERS = {b"\r": "done", b"z\r": "sent", b"Z\r": "sent", b"\a": "refused"}
_STAMP_BYTES = 2


class SlcanProtocol(LineProtocol):
    """An ordinary slcan adapter. Spinal probes one with this, and drives it with python-can's interface."""

    adapter = SLCAN
    probe, probe_answers = b"\rV\r", ("version",)

    def encode(self, message: can.Message) -> bytes:
        self._check(message)
        kind, length = ("r", min(8, message.dlc)) if message.is_remote_frame else ("t", len(message.data))
        can_id = message.arbitration_id
        start = f"{kind.upper()}{can_id:08X}" if message.is_extended_id else f"{kind}{can_id:03X}"
        return f"{start}{length}{message.data.hex().upper()}\r".encode()

    def configure(self, ask: Ask, timing: BusTiming) -> None:
        results = ("done", "refused")  # some firmware sends neither
        ask(b"C\r", results)
        if ask(b"S%d\r" % self.adapter.bitrates.index(timing.bitrate), results) == "refused":
            raise self._refusal(f"{timing.bitrate} bit/s")
        ask(b"O\r", results)

    def _take(self, held: bytes, at: int, messages: list[can.Message]) -> int:
        if not (end := _LINE_END.search(held, at, at + LONGEST_LINE)):
            return self._skip() if len(held) - at >= LONGEST_LINE else 0
        line = held[at : end.end()]
        if found := _FRAME.fullmatch(line):
            can_id, length, is_remote = int(found[1] or found[2], 16), int(found[3]), line[0] in b"rR"
            data = bytes.fromhex(found[4].decode())
            if len(data) - (0 if is_remote else length) not in (0, _STAMP_BYTES):
                return self._skip()
            if not fits(can_id, bool(found[2])):
                return self._skip()
            messages.append(
                can.Message(
                    arbitration_id=can_id,
                    is_extended_id=bool(found[2]),
                    is_remote_frame=is_remote,
                    dlc=length,
                    data=data[:length],
                )
            )
        elif line in _SHORT_ANSWERS or _VERSION.fullmatch(line):
            self.answers.append(_SHORT_ANSWERS.get(line, "version"))
        else:
            return self._skip()
        return len(line)


class Usb2fdcanProtocol(SlcanProtocol):
    """Damiao's USB2FDCAN with its slcan firmware. `S8`, which is 1 Mbit/s elsewhere, would select CAN FD."""

    adapter = DAMIAO_USB2FDCAN
    if_silent = "did not answer when it was opened: check that it has the vendor's slcan firmware."
