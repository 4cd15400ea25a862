"""Sets up Xsens MTi IMUs. They store each setting themselves."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from spinal.common.errors import Refused
from spinal.drivers import xsens
from spinal.drivers.imu_setup.line import SetupLine
from spinal.drivers.imu_setup.listening import SLICE_S
from spinal.drivers.imu_setup.settings import (
    BAUD,
    OUTPUT,
    RATE,
    ImuConfigurator,
    ImuWishes,
    Values,
    choose_baud,
    highest_rate,
)

MEASURE, SET_BAUD, PRODUCT_CODE, CONFIGURE, DATA, RESET, ERROR, OUTPUTS = (
    0x10,
    0x18,
    0x1C,
    0x30,
    0x36,
    0x40,
    0x42,
    0xC0,
)
BAUD_CODES = {115_200: 0x02, 230_400: 0x01, 460_800: 0x00, 921_600: 0x80}
RATES_HZ = (10, 20, 25, 40, 50, 80, 100, 200, 400)
SERIES_1, SERIES_1_HZ = {"1", "2", "3", "7", "8"}, 100
WITHOUT_ORIENTATION = {"1", "10", "100", "610"}
EVERY_MESSAGE = 0xFFFF
WANTED = (xsens.COUNTER, xsens.QUATERNION, xsens.ACCELERATION, xsens.RATE, xsens.STATUS_WORD)
UNTIMED = (xsens.COUNTER, xsens.STATUS_WORD)
ANSWER_S = 0.4


class XsensConfigurator(ImuConfigurator):
    """The IMU is silent while it takes settings, so it is always sent back to measuring."""

    make = "xsens"

    def __init__(self, line: SetupLine) -> None:
        super().__init__(line)
        self.number = ""  # of the model

    def answers(self) -> bool:
        is_there = self._ask(CONFIGURE) is not None
        if is_there:
            self._ask(MEASURE)
        return is_there

    def read(self) -> Values:
        with self._configuring():
            code = re.match(rb"[\w-]{0,40}", self._ask(PRODUCT_CODE) or b"")
            outputs = self._ask(OUTPUTS) or b""
        self.model = f"Xsens {code[0].decode() if code else ''}".strip()
        self.number = "".join(re.findall(r"MTi-(?:G-)?(\d+)", self.model)[:1])
        if self.number in WITHOUT_ORIENTATION:
            raise Refused(
                f"the {self.model} on {self.line.port} computes no orientation, so Spinal cannot use it; "
                "use a VRU or AHRS model, such as an MTi-3 or MTi-630"
            )
        items = dict(struct.iter_unpack(">HH", outputs[: len(outputs) // 4 * 4]))
        return {BAUD: self.line.baud, OUTPUT: _list_text(items), RATE: self.measure_hz(RATES_HZ)}

    def choose(self, old: Values, wishes: ImuWishes) -> Values:
        top_hz = SERIES_1_HZ if self.number in SERIES_1 else RATES_HZ[-1]
        rate_hz = highest_rate([rate for rate in RATES_HZ if top_hz % rate == 0], wishes.rate_hz or top_hz)
        size = xsens.FAMILY.sample_bytes
        baud = choose_baud(int(old[BAUD]), wishes, 921_600, list(BAUD_CODES), rate_hz, size)
        output = old[OUTPUT] if old[RATE] == rate_hz else _list_text(_wanted_at(rate_hz))
        return {BAUD: baud, OUTPUT: output, RATE: rate_hz}

    def write(self, old: Values, new: Values) -> None:
        # The baud comes first: with an output that its line cannot carry, the IMU is hard to reach.
        if new[BAUD] != old[BAUD]:
            with self._configuring():
                if self._ask(SET_BAUD, bytes([BAUD_CODES[int(new[BAUD])]])) is None:
                    raise Refused(
                        f"the {self.model} refused {new[BAUD]} baud; state a lower imu.baud and imu.rate_hz"
                    )
                self.line.send(_message(RESET))
                self.follow_restart(int(new[BAUD]))
        if (new[OUTPUT], new[RATE]) != (old[OUTPUT], old[RATE]):
            with self._configuring():
                for rate_hz in reversed([rate for rate in RATES_HZ if rate <= int(new[RATE])]):
                    pairs = [struct.pack(">HH", *pair) for pair in _wanted_at(rate_hz).items()]
                    if self._ask(OUTPUTS, b"".join(pairs)) is not None:
                        break

    def count_samples(self, packets: list[bytes]) -> int:
        items = [item for packet in packets if packet[2] == DATA for item in _items(packet)]
        oriented = max(items.count(xsens.QUATERNION), items.count(xsens.ANGLES))
        return min(oriented, items.count(xsens.ACCELERATION), items.count(xsens.RATE))

    @contextmanager
    def _configuring(self) -> Iterator[None]:
        try:
            if all(self._ask(CONFIGURE) is None for _ in range(4)):
                raise self.deaf()
            yield
        finally:
            self._ask(MEASURE)

    def _ask(self, message_id: int, payload: bytes = b"") -> bytes | None:
        """Return the payload of the acknowledgement, or None if the IMU refuses or is silent."""
        self.line.switch(self.line.baud)
        self.line.send(_message(message_id, payload))
        received = b""
        for _ in range(round(ANSWER_S / SLICE_S)):
            received += self.line.listen(SLICE_S)
            for packet in self.framing.packets(received):
                if packet[2] in (message_id + 1, ERROR):
                    return None if packet[2] == ERROR else packet[4:-1]
        return None


def _message(message_id: int, payload: bytes = b"") -> bytes:
    body = bytes([0xFF, message_id, len(payload)]) + payload
    return b"\xfa" + body + bytes([-sum(body) % 256])


def _items(packet: bytes) -> Iterator[int]:
    position = xsens.HEADER_BYTES
    while position + 3 < len(packet):
        yield int.from_bytes(packet[position : position + 2]) & 0xFFF0
        position += 3 + packet[position + 2]


def _wanted_at(rate_hz: int) -> dict[int, int]:
    return {item: EVERY_MESSAGE if item in UNTIMED else rate_hz for item in WANTED}


def _list_text(rates_hz: dict[int, int]) -> str:
    """Return the data IDs in hexadecimal, each with its rate if it has one of its own."""
    words = [f"{item:04X}" if item in UNTIMED else f"{item:04X}@{rate}" for item, rate in rates_hz.items()]
    return " ".join(words) or "nothing"
