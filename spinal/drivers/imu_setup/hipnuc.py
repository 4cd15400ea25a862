"""Sets up HiPNUC IMUs, with the current commands or the older `AT+` ones.

The stream is never paused, so an interruption cannot leave the IMU silent.
"""

import re

from spinal.common.errors import Refused
from spinal.drivers.hipnuc import FAMILY, HEADER_BYTES, NOT_CONVERGED, PACKET_BYTES, STATUS, TAG, TIME_MS
from spinal.drivers.imu_setup.line import SetupLine
from spinal.drivers.imu_setup.listening import BRIEF_S, SLICE_S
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

RATES_HZ, AT_RATES_HZ = (10, 20, 50, 100, 200, 250, 500, 1000), (10, 20, 50, 100, 200, 400)
BAUDS, AT_BAUDS = (115_200, 230_400, 256_000, 460_800, 921_600), (115_200, 460_800)  # early models end there
HI91, DEVICE_ID = "HI91", "id"
ANSWER_S = 0.6


class HipnucConfigurator(ImuConfigurator):
    """Current firmware acts at once and stores on request. The older stores at once and acts on a restart."""

    make = "hipnuc"

    def __init__(self, line: SetupLine) -> None:
        super().__init__(line)
        self.is_old = self.has_answered = False

    def answers(self) -> bool:
        # The first line may only end one that bytes at a wrong baud have begun.
        for query in ("LOG VERSION", "AT+INFO") * 2:
            answer = self._ask(query)
            named = re.search(
                r"PNAME=([\w-]{1,40})" if "LOG" in query else r"\b((?:HI|CH)\d[\w-]{1,40})", answer
            )
            if named or (query == "AT+INFO" and "OK" in answer.split()):
                self.model = f"HiPNUC {named[1]}" if named else "HiPNUC"
                self.is_old, self.has_answered = query == "AT+INFO", True
                return True
        return False

    def read(self) -> Values:
        if self.has_answered or self.answers():
            self._ask("AT+EOUT=1" if self.is_old else "LOG ENABLE")  # another program may have paused it
        rate_hz = self.measure_hz((*RATES_HZ, *AT_RATES_HZ))
        packets = self.framing.packets(self.line.listen(BRIEF_S))
        tags = sorted({packet[HEADER_BYTES] for packet in packets if len(packet) > HEADER_BYTES} - {TAG})
        names = [HI91] * bool(rate_hz) + [f"HI{tag:02X}" for tag in tags]
        values: Values = {BAUD: self.line.baud, OUTPUT: ", ".join(names) or "nothing", RATE: rate_hz}
        if self.is_old and (samples := _samples(packets)):
            values[DEVICE_ID] = samples[0][STATUS]
        return values

    def choose(self, old: Values, wishes: ImuWishes) -> Values:
        rates, bauds = (AT_RATES_HZ, AT_BAUDS) if self.is_old else (RATES_HZ, BAUDS)
        present = int(old[RATE])
        rate_hz = highest_rate(rates, wishes.rate_hz or max(FAMILY.rate_hz, present))
        if present == wishes.rate_hz:
            rate_hz = present
        baud = choose_baud(int(old[BAUD]), wishes, bauds[-1], bauds, rate_hz, PACKET_BYTES)
        new: Values = old | {BAUD: baud, RATE: rate_hz}
        if (baud, rate_hz) != (old[BAUD], present):
            new[OUTPUT] = HI91
        if int(old.get(DEVICE_ID, 0)) & NOT_CONVERGED:  # old firmware sends its ID in that flag's place
            new[DEVICE_ID] = 0
        if new == old or self.has_answered:
            return new
        if present >= 100 and carries(int(old[BAUD]), present, PACKET_BYTES):
            return old  # it cannot be changed, but it serves
        raise self.deaf()

    def write(self, old: Values, new: Values) -> None:
        if self.is_old:
            self._write_at(old, new)
            return
        if new[BAUD] != old[BAUD]:
            self._ask(f"SERIALCONFIG {new[BAUD]}")
            self.follow_to(int(new[BAUD]))
        for name in re.findall(r"HI\w\w", str(old[OUTPUT])):
            if name not in str(new[OUTPUT]):
                self._ask(f"LOG {name} ONTIME 0")
        for rate_hz in self._rates_from(int(new[RATE]), RATES_HZ):
            is_refused = "ERR" in self._ask(f"LOG HI91 ONTIME {1 / rate_hz:g}")
            if not is_refused and self.measure_hz([rate_hz]) == rate_hz:
                break
        if not any("OK" in self._ask("SAVECONFIG", 3 * ANSWER_S).split() for _ in range(2)):
            raise Refused(f"the {self.model} did not confirm SAVECONFIG; switch it off and on, and try again")

    def _write_at(self, old: Values, new: Values) -> None:
        if new.get(DEVICE_ID) != old.get(DEVICE_ID):
            self._ask(f"AT+ID={new[DEVICE_ID]}")
        if new[OUTPUT] != old[OUTPUT]:
            self._ask("AT+SETPTL=91")
        if new[BAUD] != old[BAUD]:
            self._ask(f"AT+BAUD={new[BAUD]}")
        baud = int(new[BAUD])
        for rate_hz in reversed([rate for rate in AT_RATES_HZ if rate <= int(new[RATE])]):
            self._ask(f"AT+ODR={rate_hz}")
            self.line.send(b"AT+RST\r\n")
            self.follow_restart(baud)
            baud = self.line.baud
            if carries(baud, rate_hz, PACKET_BYTES) and self.measure_hz([rate_hz]) == rate_hz:
                break

    def _rates_from(self, most_hz: int, rates: tuple[int, ...]) -> list[int]:
        fitting = [rate for rate in rates if rate <= most_hz and carries(self.line.baud, rate, PACKET_BYTES)]
        return fitting[::-1]

    def count_samples(self, packets: list[bytes]) -> int:
        return len(_samples(packets))

    def rate_in(self, packets: list[bytes], seconds: float) -> float:
        """Go by the IMU's own clock, which delays in this computer do not affect."""
        times_ms = [int.from_bytes(packet[TIME_MS : TIME_MS + 4], "little") for packet in _samples(packets)]
        span_ms = (times_ms[-1] - times_ms[0]) % 2**32 if times_ms else 0
        return 1000 * (len(times_ms) - 1) / span_ms if span_ms else super().rate_in(packets, seconds)

    def _ask(self, command: str, seconds: float = ANSWER_S) -> str:
        """Return the text that follows a command. An unknown one gets none."""
        self.line.switch(self.line.baud)
        self.line.send(f"{command}\r\n".encode())
        received, text = b"", ""
        for _ in range(round(seconds / SLICE_S)):
            received += self.line.listen(SLICE_S)
            lines = re.findall(rb"[ -~]{2,}(?=\r?\n)", self.framing.between_packets(received))
            # The rest of a packet that began before the command may precede the first line.
            text = "\n".join("OK" if line.upper().endswith(b"OK") else line.decode() for line in lines)
            if "OK" in text.split() or "ERR" in text:
                break
        return text


def _samples(packets: list[bytes]) -> list[bytes]:
    return [packet for packet in packets if len(packet) == PACKET_BYTES and packet[HEADER_BYTES] == TAG]
