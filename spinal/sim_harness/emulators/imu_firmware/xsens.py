"""The Xbus messages that configure an Xsens MTi."""

import struct

from spinal.sim_harness.emulators.imu_firmware.base import ImuFirmware, ImuFirmwareSettings

# The highest rate, and whether it computes an orientation.
MODELS = {"MTi-630": (400, True), "MTi-3": (100, True), "MTi-610": (400, False), "MTi-1": (100, False)}
BAUDS = {0x02: 115_200, 0x01: 230_400, 0x00: 460_800, 0x80: 921_600, 0x0A: 921_600, 0x0C: 2_000_000}
INVALID_MESSAGE, INVALID_BAUD, INVALID_PARAMETER = 4, 32, 33
ORIENTATION_GROUP, UNTIMED_GROUPS = 0x20, (0x10, 0xE0)


class XsensFirmware(ImuFirmware):
    """All items share one rate. The factory's list is unknown, so one without angular rate is assumed."""

    models = tuple(MODELS)
    usb = (0x2639, 0x0300, "MTi USB Converter")
    usual_content = (0x1020, 0x2010, 0x4020, 0x8020, 0xE020)

    def factory(self) -> ImuFirmwareSettings:
        measured = 0x2010 if MODELS[self.model][1] else 0x4020
        return ImuFirmwareSettings(115_200, 100, (0x1020, measured, 0xE020))

    def reshape(self, packet: bytes) -> bytes:
        kept, rest = b"", packet[4:-1]
        while rest:
            data_id, size = struct.unpack_from(">HB", rest)
            kept, rest = kept + rest[: 3 + size] * (data_id in self.active.content), rest[3 + size :]
        return _message(0x36, kept)

    def _take_command(self) -> bytes | None:
        start = self._input.find(b"\xfa\xff")
        message = self._input[start:]
        if start < 0 or len(message) < 5 or len(message) < 5 + message[3]:
            return None
        end = 5 + message[3]
        is_sound = sum(message[1:end]) & 0xFF == 0
        self._input = message[end if is_sound else 1 :]
        if not is_sound:
            return b""
        answer = self._answer(message[2], message[4 : end - 1])
        return (
            _message(0x42, bytes([answer])) if isinstance(answer, int) else _message(message[2] + 1, answer)
        )

    def _answer(self, message_id: int, payload: bytes) -> bytes | int:
        """Return the acknowledgement's payload, or an error's code."""
        if message_id == 0x30:
            self.is_paused = True
        elif message_id == 0x40:
            self.restart()
        elif not self.is_paused or message_id not in (0x10, 0x18, 0x1C, 0xC0):
            return INVALID_MESSAGE
        elif message_id == 0x10:
            self.is_paused = False
        elif message_id == 0x1C:
            return f"{self.model}-8A1G6".ljust(20).encode()
        elif message_id == 0xC0:
            return self._outputs(payload)
        elif len(payload) == 1 and payload[0] in BAUDS:
            self.writes.append(f"baud {BAUDS[payload[0]]}")
            self.stored.baud = BAUDS[payload[0]]
        else:
            return INVALID_BAUD
        return b""

    def _outputs(self, payload: bytes) -> bytes | int:
        top_hz, is_oriented = MODELS[self.model]
        if len(payload) % 4:
            return INVALID_PARAMETER
        if asked := dict(struct.iter_unpack(">HH", payload)):
            if not is_oriented and any(data_id >> 8 == ORIENTATION_GROUP for data_id in asked):
                return INVALID_PARAMETER
            most_hz = max((hz for item, hz in asked.items() if item >> 8 not in UNTIMED_GROUPS), default=0)
            granted = max(hz for hz in range(1, top_hz + 1) if top_hz % hz == 0 and hz <= (most_hz or top_hz))
            self.writes.append(f"outputs {payload.hex()}")
            for settings in (self.active, self.stored):
                settings.content, settings.rate_hz = tuple(asked), granted
        return b"".join(
            struct.pack(">HH", item, 0xFFFF if item >> 8 in UNTIMED_GROUPS else round(self.active.rate_hz))
            for item in self.active.content
        )


def _message(message_id: int, payload: bytes) -> bytes:
    body = struct.pack("BBB", 0xFF, message_id, len(payload)) + payload
    return b"\xfa" + body + struct.pack("B", -sum(body) & 0xFF)
