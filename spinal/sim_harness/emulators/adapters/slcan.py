"""Emulated slcan adapters: an ordinary one, and Damiao's USB2FDCAN with the vendor's slcan firmware."""

import re
from typing import ClassVar

from spinal.sim_harness.emulators.adapters.device import BusWires, EmulatedAdapter, WireFrame

LONGEST_LINE = 32
DONE, REFUSED = b"\r", b"\a"
_FRAME = re.compile(rb"(?:[tr]([0-7][0-9A-F]{2})|[TR]([01][0-9A-F]{7}))([0-8])((?:[0-9A-F]{2}){0,8})")


class EmulatedSlcan(EmulatedAdapter):
    """An adapter with Lawicel's commands."""

    # For S0, S1 and so on, in kbit/s: the bit rate, and that of the data in CAN FD.
    rates: ClassVar = [(kbit_s, 0) for kbit_s in (10, 20, 50, 100, 125, 250, 500, 800, 1000)]

    def __init__(self, wires: BusWires) -> None:
        super().__init__(wires)
        self.is_open = False

    def obey(self, received: bytes) -> int:
        if (end := received.find(b"\r", 0, LONGEST_LINE)) < 0:
            return LONGEST_LINE if len(received) >= LONGEST_LINE else 0
        self.say(self._answer(received[:end]))
        return end + 1

    def _answer(self, command: bytes) -> bytes:
        if (found := _FRAME.fullmatch(command)) and self.is_open:
            can_id, data, is_fd = int(found[1] or found[2], 16), found[4].decode(), bool(self.data_bitrate)
            kinds = bool(found[2]), command[:1] in b"rR", is_fd, is_fd
            if self.transmit(WireFrame(can_id, bytes.fromhex(data), *kinds)):
                return b"Z\r" if found[2] else b"z\r"
        elif re.fullmatch(rb"S[0-8]", command):
            kbit_s, data_kbit_s = self.rates[int(command[1:])]
            self.start_controller(1000 * kbit_s, 1000 * data_kbit_s)
            return DONE
        elif command in (b"O", b"C"):
            self.is_open, self.is_bus_off = command == b"O", False
            return DONE
        elif command in (b"", b"V"):
            return (b"V1013" if command else b"") + DONE
        return REFUSED

    def pass_to_host(self, frame: WireFrame) -> None:
        if self.is_open and len(frame.data) <= 8 and not frame.is_remote:
            start = f"T{frame.can_id:08X}" if frame.is_extended else f"t{frame.can_id:03X}"
            self.say(f"{start}{len(frame.data)}{frame.data.hex().upper()}\r".encode())

    def report_error(self) -> None:
        self.is_bus_off = False  # it restarts by itself, and tells the host nothing


class EmulatedUsb2fdcan(EmulatedSlcan):
    """Its last three codes select CAN FD, so a host that sends S8 for 1 Mbit/s jams classic drives."""

    rates: ClassVar = [
        *((kbit_s, 0) for kbit_s in (100, 125, 200, 250, 500, 1000)),
        *((1000, kbit_s) for kbit_s in (2000, 4000, 5000)),
    ]
