"""An emulated mjbots fdcanusb, from its firmware's source."""

import re

from spinal.common.libc import MILLISECOND, SECOND
from spinal.sim_harness.emulators.adapters.device import BusWires, EmulatedAdapter, WireFrame

LONGEST_LINE = 256
CANCEL_NS, CONTROLLER_FRAMES = 50 * MILLISECOND, 3
FD_LENGTHS = (*range(9), 12, 16, 20, 24, 32, 48, 64)
DEFAULTS: dict[str, float] = {
    "can.bitrate": 1_000_000,
    "can.fd_bitrate": 5_000_000,
    "can.sample_point": 0.666,
    "can.fd_sample_point": 0.666,
    "can.fdcan_frame": 1,
    "can.bitrate_switch": 1,
    "can.termination": 1,
    "can.autorecover": 0,
}
FORM_ERROR, ACK_ERROR, NO_CHANGE = 2, 3, 7
_LINE_END = re.compile(rb"[\r\n]")
_CHECKED = re.compile(r"(.* )\*([0-9A-Fa-f]{2})")


def crc8(text: str) -> int:
    crc = 0
    for byte in text.encode("latin-1"):
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ (0x97 if crc & 0x80 else 0)) & 0xFF
    return crc


class EmulatedFdcanusb(EmulatedAdapter):
    """It answers a line that has a checksum in kind, as the vendor's library needs on a pseudo-terminal."""

    queue_frames = 32 + CONTROLLER_FRAMES

    def __init__(self, wires: BusWires) -> None:
        super().__init__(wires)
        self.settings = dict(DEFAULTS)
        self._adds_checksums, self._last_error, self._progress_ns = False, 0, 0
        self._join()

    def _join(self) -> None:
        self.is_on, self._last_error = True, 0
        data_bitrate = self.settings["can.fd_bitrate"] if self.settings["can.fdcan_frame"] else 0
        self.start_controller(int(self.settings["can.bitrate"]), int(data_bitrate))

    def obey(self, received: bytes) -> int:
        if not (end := _LINE_END.search(received, 0, LONGEST_LINE)):
            return LONGEST_LINE if len(received) >= LONGEST_LINE else 0
        if line := received[: end.start()].decode("latin-1"):
            checked = _CHECKED.fullmatch(line)
            self._adds_checksums = bool(checked)
            if checked and crc8(checked[1]) != int(checked[2], 16):
                self._print("ERR checksum")
            else:
                self._print(self._answer((checked[1] if checked else line).split()))
        return end.end()

    def _answer(self, words: list[str]) -> str:
        match words:
            case ["can", "send" | "std" | "ext" as verb, *rest]:
                return self._send(verb, rest) if self.is_on else "ERR not in BusOn state"
            case ["can", "status"]:
                return self._status() if self.is_on else "ERR not in BusOn"  # with no OK after it
            case ["can", "on" | "off" as state] if self.is_on == (state == "on"):
                return f"ERR already in Bus{state.title()}"
            case ["can", "on"]:
                self._join()
            case ["can", "off"]:
                self.is_on = False
                self.queue.clear()
            case ["can", *_]:
                return "ERR unknown subcommand"
            case ["conf", "get", name] if name in self.settings:
                return f"{self.settings[name]:.7g}"
            case ["conf", "set", name, value] if name in self.settings and self._is_valid(name, value):
                self.settings[name] = float(value)
            case ["conf", "write"]:
                pass
            case ["conf", *_]:
                return "ERR error setting"
            case _:
                return "ERR unknown command"
        return "OK"

    @staticmethod
    def _is_valid(name: str, value: str) -> bool:
        return bool(re.fullmatch(r"[1-9]\d{3,6}" if name.endswith("bitrate") else r"\d(\.\d+)?", value))

    def _send(self, verb: str, words: list[str]) -> str:
        if len(words) < 2:
            return "ERR insufficient options"
        flags = " ".join(words[2:])
        if set(flags) - set("BbFfRr"):
            return "ERR unknown flag"
        if not re.fullmatch(r"[0-9A-Fa-f]+", words[0]) or (can_id := int(words[0], 16)) >= 1 << 29:
            return "ERR bad id"
        if not re.fullmatch(r"([0-9A-Fa-f]{2}){1,64}", words[1]):
            return "ERR invalid data"
        data, is_fd = bytes.fromhex(words[1]), "f" not in flags and bool(self.data_bitrate)  # FD by default
        data = data.ljust(min(n for n in FD_LENGTHS if n >= len(data)), b"\0") if is_fd else data[:8]
        is_extended = verb == "ext" or (verb == "send" and can_id >= 0x800)
        can_id = can_id if is_extended else can_id & 0x7FF
        if not self.queue:
            self._progress_ns = self.now_ns
        self.transmit(WireFrame(can_id, data, is_extended, "R" in flags, is_fd, "b" not in flags))
        return "OK"  # even if the queue was full

    def _status(self) -> str:
        code, self._last_error = self._last_error, NO_CHANGE
        return f"lec={code} dlec=7 err=0 warn=0 busoff={int(self.is_bus_off)} pexc=0 tdc=13"

    def tend(self) -> None:
        if self.queue and not self.wires.is_acknowledged():
            self._last_error = ACK_ERROR
            if self.now_ns - self._progress_ns > CANCEL_NS:
                self._progress_ns = self.now_ns
                for _ in range(min(CONTROLLER_FRAMES, len(self.queue))):
                    self.queue.popleft()

    def report_error(self) -> None:
        self._last_error = FORM_ERROR
        self.is_bus_off = self.is_bus_off and not self.settings["can.autorecover"]

    def pass_to_host(self, frame: WireFrame) -> None:
        if not self.is_on or self.unread_ns > SECOND:
            return
        digits = f"{frame.can_id:X}"
        kinds = zip(
            "ebfr", (frame.is_extended, frame.switches_rate, frame.is_fd, frame.is_remote), strict=True
        )
        flags = " ".join(letter.upper() if is_set else letter for letter, is_set in kinds)
        self._print(f"rcv {'0' * (len(digits) % 2)}{digits} {frame.data.hex().upper()} {flags} x-1")

    def _print(self, line: str) -> None:
        if self._adds_checksums:
            line += f" *{crc8(line + ' '):02X}"
        self.say(line.encode() + b"\r\n")
