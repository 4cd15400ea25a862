"""Sets up WitMotion IMUs. Nothing is kept until the save, so a power cycle undoes an interrupted change."""

import struct

from spinal.drivers.imu_setup.line import SetupLine
from spinal.drivers.imu_setup.listening import SLICE_S
from spinal.drivers.imu_setup.settings import (
    BAUD,
    OUTPUT,
    RATE,
    ImuConfigurator,
    ImuWishes,
    Values,
    carries,
    choose_baud,
    highest_rate,
)
from spinal.drivers.witmotion import ACCELERATION, ANGLES, FAMILY, PACKET_BYTES
from spinal.drivers.witmotion import RATE as ANGULAR_RATE

SAVE, CONTENT, RATE_CODE, BAUD_CODE, BANDWIDTH_CODE, FUSION, READ, KEY = 0, 2, 3, 4, 0x1F, 0x24, 0x27, 0x69
UNLOCK, RESTART, REGISTERS_PACKET = 0xB588, 0xFF, 0x5F
RATE_CODES = {10: 6, 20: 7, 50: 8, 100: 9, 200: 0x0B}
BAUD_CODES = {115_200: 6, 230_400: 7}  # every model has these, and the first carries the highest rate
BANDWIDTHS_HZ = (256, 184, 94, 44, 21, 10, 5)  # by their codes
NEEDED_CONTENT, FACTORY_CONTENT = 0x0E, 0x1E  # the factory adds the magnetic field
BANDWIDTH, MAGNETOMETER = "bandwidth_hz", "magnetometer"
PAUSE_S, ANSWER_S = 0.1, 0.4
SERIES_61_FAST, SERIES_61_BAUD, SERIES_61_HZ = b"\xff\xaa\x63", 115_200, 100


class WitmotionConfigurator(ImuConfigurator):
    """The 61 series has no registers, and only one command that selects both baud and rate."""

    make = "witmotion"

    def __init__(self, line: SetupLine) -> None:
        super().__init__(line)
        self.has_registers = True

    def answers(self) -> bool:
        return self._get(CONTENT) is not None

    def read(self) -> Values:
        content = self._get(CONTENT)
        values: Values = {BAUD: self.line.baud, RATE: self.measure_hz(list(RATE_CODES))}
        self.has_registers = content is not None
        if content is not None:
            values[OUTPUT] = f"{content:#06x}"
            if (code := self._get(BANDWIDTH_CODE)) is not None and code < len(BANDWIDTHS_HZ):
                values[BANDWIDTH] = BANDWIDTHS_HZ[code]
            if (fusion := self._get(FUSION)) is not None:
                values[MAGNETOMETER] = "unused" if fusion else "used"
        return values

    def choose(self, old: Values, wishes: ImuWishes) -> Values:
        if not self.has_registers:
            is_enough = int(old[RATE]) >= SERIES_61_HZ
            return old if is_enough else {BAUD: SERIES_61_BAUD, RATE: SERIES_61_HZ}
        rate_hz = highest_rate(RATE_CODES, wishes.rate_hz or FAMILY.rate_hz)
        baud = choose_baud(int(old[BAUD]), wishes, 115_200, list(BAUD_CODES), rate_hz, FAMILY.sample_bytes)
        new: Values = old | {BAUD: baud, RATE: rate_hz}
        content = int(str(old[OUTPUT]), 16)
        fits = carries(baud, rate_hz, content.bit_count() * PACKET_BYTES)
        if content & NEEDED_CONTENT != NEEDED_CONTENT or not fits:
            new[OUTPUT] = f"{FACTORY_CONTENT:#06x}"
        if int(old.get(BANDWIDTH, rate_hz)) < rate_hz:  # it would repeat samples
            new[BANDWIDTH] = BANDWIDTHS_HZ[0]
        if MAGNETOMETER in old:  # the motors' fields would turn its heading
            new[MAGNETOMETER] = "unused"
        return new

    def write(self, old: Values, new: Values) -> None:
        if not self.has_registers:
            self.line.send(SERIES_61_FAST)
            self.line.listen(PAUSE_S)
            self.follow_to(SERIES_61_BAUD)
            if self.measure_hz([SERIES_61_HZ]) < SERIES_61_HZ:
                raise self.deaf()
            return
        if new[BAUD] != old[BAUD]:
            self._set(BAUD_CODE, BAUD_CODES[int(new[BAUD])])
            self.follow_to(int(new[BAUD]))
        codes = {
            OUTPUT: (CONTENT, FACTORY_CONTENT),
            BANDWIDTH: (BANDWIDTH_CODE, 0),
            MAGNETOMETER: (FUSION, 1),
        }
        for name, (register, code) in codes.items():
            if new.get(name) != old.get(name):
                self._set(register, code)
        for rate_hz in reversed([rate for rate in RATE_CODES if rate <= int(new[RATE])]):
            if not carries(self.line.baud, rate_hz, FAMILY.sample_bytes):
                continue
            self._set(RATE_CODE, RATE_CODES[rate_hz])
            self._set(SAVE, 0)
            self._set(SAVE, RESTART)  # some models take a new rate only then, and it shows what was kept
            self.follow_restart(self.line.baud)
            if self.measure_hz([rate_hz]) >= rate_hz:
                break

    def count_samples(self, packets: list[bytes]) -> int:
        kinds = [packet[1] for packet in packets]
        return min(map(kinds.count, (ACCELERATION, ANGULAR_RATE, ANGLES)))

    def _set(self, register: int, value: int) -> None:
        for pair in ((KEY, UNLOCK), (register, value)):
            self.line.send(_command(*pair))
            self.line.listen(PAUSE_S)

    def _get(self, register: int) -> int | None:
        for _ in range(2):
            self.line.switch(self.line.baud)  # an answer does not name its register, so drop any late one
            self.line.send(_command(READ, register))
            received = b""
            for _ in range(round(ANSWER_S / SLICE_S)):
                received += self.line.listen(SLICE_S)
                for packet in self.framing.packets(received):
                    if packet[1] == REGISTERS_PACKET:
                        return int.from_bytes(packet[2:4], "little")
        return None


def _command(register: int, value: int) -> bytes:
    return b"\xff\xaa" + struct.pack("<BH", register, value)
