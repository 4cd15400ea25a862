"""An emulated RobStride USB-CAN, from the RS02's manual. Its text commands are those of similar modules."""

import re

from spinal.sim_harness.emulators.adapters.device import BusWires, EmulatedAdapter, WireFrame

# A frame can start with "AT+" too, but its length byte is never a printable character.
_COMMAND = re.compile(rb"AT\+(AT|CG|[ -~]{4,32})\r\n")
_UNFINISHED = re.compile(rb"AT\+[ -~]{0,32}\r?")
_SET_RATE = re.compile(rb"CAN_BAUD=([1-9]\d{3,5}|1000000)")


class EmulatedUsbCan(EmulatedAdapter):
    """A CH340 before a controller's UART. It reports no error of any kind."""

    line_baud, needs_its_baud = 921_600, True

    def __init__(self, wires: BusWires) -> None:
        super().__init__(wires)
        self.is_configuring = False  # it then carries no frames
        self.is_in_boot_loader = False  # DIP switch 1 is on

    def obey(self, received: bytes) -> int:
        if self.is_in_boot_loader or not b"AT".startswith(received[:2]):
            return 1
        if command := _COMMAND.match(received):
            self.say(self._answer(command[1]) + b"\r\n")
            return command.end()
        if len(received) < 7 or _UNFINISHED.fullmatch(received):
            return 0
        word, size = int.from_bytes(received[2:6], "big"), 9 + received[6]
        if size > 17:
            return 1
        if len(received) < size:
            return 0
        if received[size - 2 : size] != b"\r\n":
            return 1
        if not self.is_configuring:
            is_extended = bool(word & 4)
            self.transmit(WireFrame(word >> (3 if is_extended else 21), received[7 : size - 2], is_extended))
        return size

    def _answer(self, command: bytes) -> bytes:
        if command in (b"AT", b"CG"):
            self.is_configuring = command == b"CG"
        elif self.is_configuring and command == b"CAN_BAUD=?":
            return b"+CAN_BAUD:%d" % self.bitrate
        elif self.is_configuring and (rate := _SET_RATE.fullmatch(command)):
            self.start_controller(int(rate[1]))
        else:
            return b"ERROR"
        return b"OK"

    def pass_to_host(self, frame: WireFrame) -> None:
        if not (self.is_configuring or self.is_in_boot_loader or frame.is_remote):
            word = frame.can_id * 8 + 4 if frame.is_extended else frame.can_id << 21
            self.say(b"AT" + word.to_bytes(4, "big") + bytes([len(frame.data)]) + frame.data + b"\r\n")

    def report_error(self) -> None:
        self.is_bus_off = False  # no source says what it does; it is taken to restart by itself
