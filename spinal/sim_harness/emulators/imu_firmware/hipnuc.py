"""HiPNUC's two command sets: the current one (HI14, HI04), and the one with `AT+` (CH110, HI229)."""

import binascii
import struct
from dataclasses import replace

from spinal.sim_harness.emulators.imu_firmware.base import ImuFirmware, ImuFirmwareSettings

BAUDS = (4800, 9600, 19200, 38400, 57600, 115_200, 230_400, 256_000, 460_800, 921_600)
AT_BAUDS = {"CH110": (9600, 115_200, 460_800, 921_600), "HI229": (4800, 9600, 115_200, 256_000, 460_800)}
AT_RATES_HZ = (0, 1, 2, 5, 10, 20, 50, 100, 200, 400)
SEPARATE_ITEMS = {0x90: 1, 0xA0: 6, 0xB0: 6, 0xC0: 6, 0xD0: 6, 0xF0: 4}  # bytes of each, before HI91 existed
OK, ERROR = b"OK\r\n", b"ERR\r\n"


class HipnucFirmware(ImuFirmware):
    """`top_hz` is the highest rate that it reaches, whatever it is set to."""

    models = ("HI14", "HI04", "CH110", "HI229")
    usb = (0x10C4, 0xEA60, "CP2102N USB to UART Bridge Controller")
    usual_content = (0x91,)
    top_hz = 1000.0

    def factory(self) -> ImuFirmwareSettings:
        return ImuFirmwareSettings(115_200, 100, tuple(SEPARATE_ITEMS) if self.model == "HI229" else (0x91,))

    def reshape(self, packet: bytes) -> bytes:
        if self.active.content == self.usual_content:
            payload = bytes([0x91, self.active.device_id]) + packet[8:]
        else:  # only the framing and the sizes are emulated
            payload = b"".join(
                bytes([tag]) + bytes(SEPARATE_ITEMS.get(tag, 0)) for tag in self.active.content
            )
        head = struct.pack("<BBH", 0x5A, 0xA5, len(payload))
        return head + struct.pack("<H", binascii.crc_hqx(head + payload, 0)) + payload

    def _take_command(self) -> bytes | None:
        line, end, rest = self._input.partition(b"\r\n")
        if not end:
            return None
        self._input, command = rest, line.decode("latin-1")
        before = replace(self.active), replace(self.stored)
        try:
            answer = self._old_command(command) if self.model in AT_BAUDS else self._command(command)
        except (ValueError, OverflowError):
            answer = ERROR
        if before != (self.active, self.stored) and answer:
            self.writes.append(command)
        return answer

    def _command(self, command: str) -> bytes:
        match command.split():
            case ["LOG", "VERSION"]:
                return f"PNAME={self.model}\r\nAPP_VER=169\r\nUUID=0123456789ABCDEF\r\n".encode() + OK
            case ["LOG", "COMCONFIG"]:
                period_ms = self.active.rate_hz and 1000 / self.active.rate_hz
                return (
                    f"COM=COM1\r\nBAUD={self.active.baud}\r\nMSG=HI91, ONTIME={period_ms:g}\r\n".encode() + OK
                )
            case ["LOG", "ENABLE" | "DISABLE" as word]:
                self.is_paused = word == "DISABLE"
            case ["LOG", "HI91", "ONTIME", period]:
                period_ms = round(1000 * float(period))
                self.active.rate_hz = min(1000 / period_ms, self.top_hz) if period_ms > 0 else 0
            case ["SERIALCONFIG", baud]:
                self.active.baud = BAUDS[BAUDS.index(int(baud))]
            case ["SAVECONFIG"]:
                self.stored = replace(self.active)
            case ["REBOOT"]:
                self.restart()
                return b""
            case _:
                return b""
        return OK

    def _old_command(self, command: str) -> bytes:
        match command.split("="):
            case ["AT+INFO"]:
                return f"{self.model} 1.1.5\r\nODR: {self.active.rate_hz:g}Hz\r\n".encode() + OK
            case ["AT+EOUT", "0" | "1" as value]:
                self.is_paused = value == "0"
            case ["AT+BAUD", baud] if int(baud) in AT_BAUDS[self.model]:
                self.stored.baud = int(baud)
            case ["AT+ODR", rate] if int(rate) in AT_RATES_HZ:
                self.stored.rate_hz = min(int(rate), self.top_hz)
            case ["AT+SETPTL", tags]:
                self.stored.content = tuple(bytes(int(tag, 16) for tag in tags.split(",")))
            case ["AT+MODE", "0" | "1" as value]:
                self.stored.uses_magnetometer = value == "1"
            case ["AT+ID", number] if 0 <= int(number) < 256:
                self.stored.device_id = int(number)
            case ["AT+RST"]:
                self.restart()
                return b""
            case _:
                return b""
        return OK
