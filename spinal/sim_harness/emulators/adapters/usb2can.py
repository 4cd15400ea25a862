"""An emulated Damiao USB2CAN, from the vendor's sheet of frame formats."""

from spinal.common.libc import MILLISECOND
from spinal.sim_harness.emulators.adapters.device import BusWires, EmulatedAdapter, WireFrame

KBIT_S = (1000, 800, 666, 500, 400, 250, 200, 125, 100, 80, 50, 40, 20, 10, 5)
HEARTBEAT, STOP_REPEATING = bytes.fromhex("5504aa55"), bytes.fromhex("5503aa55")
ONE_FRAME, SIX_FRAMES, SET_RATE = bytes.fromhex("55aa1e"), bytes.fromhex("55aa40"), bytes.fromhex("5505")
LENGTHS = {HEARTBEAT: 4, STOP_REPEATING: 4, SET_RATE: 5, ONE_FRAME: 30, SIX_FRAMES: 64}
UART_BYTES = 4096
REPEAT_UNIT_NS = MILLISECOND  # assumed


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


class EmulatedUsb2can(EmulatedAdapter):
    """Its port is a USB device, but it is taken to be no faster than the baud that the vendor uses."""

    line_baud = 921_600

    def __init__(self, wires: BusWires) -> None:
        super().__init__(wires)
        self.uart = b""  # bytes that fit no command go out on these pins
        self._repeated, self._repeats_left = WireFrame(0, b""), 0
        self._interval_ns = self._repeat_ns = 0

    def obey(self, received: bytes) -> int:
        for start, length in LENGTHS.items():
            if start.startswith(received[: len(start)]):
                if len(received) < length:
                    return 0
                if self._run(start, received[:length]):
                    return length
        self.uart = self.uart[-UART_BYTES:] + received[:1]
        return 1

    def _run(self, start: bytes, command: bytes) -> bool:
        if start == ONE_FRAME:
            return self._send_one(command)
        if start == SIX_FRAMES:
            if command[3] not in (0xFF, 0x5F):
                return False
            for part in (command[at : at + 10] for at in range(4, 64, 10)):
                self._send(WireFrame(_number(part[:2]) & 0x7FF, part[2:]), reports=command[3] == 0x5F)
        elif start == SET_RATE:
            if command[3:] != b"\xaa\x55":
                return False
            if is_known := command[2] < len(KBIT_S):
                self.start_controller(1000 * KBIT_S[command[2]])  # which is taken to end a bus-off
            self._record(0x13 if is_known else 0x03)
        elif start == HEARTBEAT:
            self._record(0x00)
        else:
            self._repeats_left = 0
        return True

    def _send_one(self, command: bytes) -> bool:
        if command[3] == 0x02:
            self.say(b"OK")
            return True
        if command[3] not in (0x01, 0x03):
            return False
        is_extended = bool(command[12])
        can_id = _number(command[13:17]) % (1 << (29 if is_extended else 11))
        frame = WireFrame(can_id, command[21:29][: command[18]], is_extended, bool(command[17]))
        self._send(frame, reports=command[3] == 0x01)
        self._repeated, self._repeats_left = frame, max(0, _number(command[4:8]) - 1)
        self._interval_ns = max(1, _number(command[8:12])) * REPEAT_UNIT_NS
        self._repeat_ns = self.now_ns + self._interval_ns
        return True

    def _send(self, frame: WireFrame, reports: bool) -> None:
        is_queued = self.transmit(frame)
        if reports:
            self._record(0x12 if is_queued and self.wires.is_acknowledged() else 0x02, frame)

    def tend(self) -> None:
        if self._repeats_left and self.now_ns >= self._repeat_ns:
            self._repeats_left, self._repeat_ns = self._repeats_left - 1, self.now_ns + self._interval_ns
            self.transmit(self._repeated)

    def next_event_ns(self) -> int:
        due_ns = super().next_event_ns()
        return min(due_ns, self._repeat_ns) if self._repeats_left else due_ns

    def pass_to_host(self, frame: WireFrame) -> None:
        self._record(0x11, frame)

    def report_error(self) -> None:
        self.say(bytes([0xAA, *((0xEE, 1) if self.is_bus_off else (0x01, 0)), *bytes(12), 0x55]))

    def _record(self, kind: int, frame: WireFrame | None = None) -> None:
        frame = frame or WireFrame(0, b"")
        form = len(frame.data) + 64 * frame.is_extended + 128 * frame.is_remote
        body = frame.can_id.to_bytes(4, "little") + frame.data.ljust(8, b"\0")
        self.say(bytes([0xAA, kind, form]) + body + b"\x55")
