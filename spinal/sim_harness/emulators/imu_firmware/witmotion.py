"""WitMotion's registers, and the two baud commands of its 61 series, which has none."""

import math
import struct
from dataclasses import replace

from spinal.sim_harness.emulators.imu_firmware.base import ImuFirmware, ImuFirmwareSettings

RATES_HZ = {1: 0.2, 2: 0.5, 3: 1, 4: 2, 5: 5, 6: 10, 7: 20, 8: 50, 9: 100, 0x0B: 200}
BAUDS = {1: 4800, 2: 9600, 3: 19200, 4: 38400, 5: 57600, 6: 115_200, 7: 230_400, 8: 460_800, 9: 921_600}
BANDWIDTHS_HZ = {0: 256, 1: 184, 2: 94, 3: 44, 4: 21, 5: 10, 6: 5}
TOP_BAUDS = {"WT901": 230_400, "HWT906": 921_600, "WT61": 115_200}
SERIES_61_MODES = {0x63: (115_200, 100), 0x64: (9600, 20)}
UNLOCKED_S = 10.0


class WitmotionFirmware(ImuFirmware):
    """A new rate acts only after a restart, as the data sheets say. `top_hz` is the highest that it takes."""

    models = tuple(TOP_BAUDS)
    usb = (0x1A86, 0x7523, "USB Serial")
    usual_content = (0x51, 0x52, 0x53, 0x54)
    top_hz = 200.0

    _locks_s = -math.inf
    _next_rate_hz: float | None = None
    _held, _repeats = b"", 0

    def factory(self) -> ImuFirmwareSettings:
        if self.model == "WT61":
            return ImuFirmwareSettings(115_200, 100, (0x51, 0x52, 0x53))
        return ImuFirmwareSettings(9600, 10, self.usual_content, bandwidth_hz=21, uses_magnetometer=True)

    @property
    def sends_usual_packets(self) -> bool:
        return super().sends_usual_packets and self.active.rate_hz <= self.active.bandwidth_hz

    def restart(self) -> None:
        super().restart()
        self._locks_s, self._next_rate_hz = -math.inf, None

    def reshape(self, packet: bytes) -> bytes:
        self._repeats += 1
        if not self._held or self._repeats >= self.active.rate_hz / self.active.bandwidth_hz:
            self._held, self._repeats = packet, 0
        frames = {
            self._held[start + 1]: self._held[start : start + 11] for start in range(0, len(self._held), 11)
        }
        return b"".join(frames.get(kind) or _frame(kind, [0] * 4) for kind in self.active.content)

    def _take_command(self) -> bytes | None:
        start, size = self._input.find(b"\xff\xaa"), 3 if self.model == "WT61" else 5
        if start < 0 or len(self._input) < start + size:
            return None
        command, self._input = self._input[start : start + size], self._input[start + size :]
        register, value = command[2], int.from_bytes(command[3:], "little")
        if self.model == "WT61":
            if register in SERIES_61_MODES:
                self.writes.append(command.hex())
                self.active.baud, self.active.rate_hz = SERIES_61_MODES[register]
                self.stored = replace(self.active)
        elif register == 0x27:
            return _frame(0x5F, [self._register(value + offset) for offset in range(4)])
        elif (register, value) == (0x69, 0xB588):
            self._locks_s = self.now_s + UNLOCKED_S
        elif self.now_s < self._locks_s:
            self.writes.append(command.hex())
            self._write(register, value)
        return b""

    def _write(self, register: int, value: int) -> None:
        match register, value:
            case 0, 0:
                self.stored = replace(self.active, rate_hz=self._next_rate_hz or self.active.rate_hz)
            case 0, 1:
                self.stored = self.factory()
                self.restart()
            case 0, 0xFF:
                self.restart()
            case 2, _:
                self.active.content = tuple(0x50 + bit for bit in range(11) if value >> bit & 1)
            case 3, _ if RATES_HZ.get(value, math.inf) <= self.top_hz:
                self._next_rate_hz = RATES_HZ[value]
            case 4, _ if BAUDS.get(value, math.inf) <= TOP_BAUDS[self.model]:
                self.active.baud = BAUDS[value]
            case 0x1F, _ if value in BANDWIDTHS_HZ:
                self.active.bandwidth_hz = BANDWIDTHS_HZ[value]
            case 0x24, 0 | 1:
                self.active.uses_magnetometer = value == 0

    def _register(self, address: int) -> int:
        now = self.active
        tables = {
            3: (RATES_HZ, self._next_rate_hz or now.rate_hz),
            4: (BAUDS, now.baud),
            0x1F: (BANDWIDTHS_HZ, now.bandwidth_hz),
        }
        if address in tables:
            table, value = tables[address]
            return next((code for code, meaning in table.items() if meaning == value), 0)  # type: ignore[attr-defined]
        others = {2: sum(1 << kind - 0x50 for kind in now.content), 0x24: int(not now.uses_magnetometer)}
        return others.get(address, 0)


def _frame(kind: int, words: list[int]) -> bytes:
    body = struct.pack("<BB4H", 0x55, kind, *words)
    return body + bytes([sum(body) & 0xFF])
