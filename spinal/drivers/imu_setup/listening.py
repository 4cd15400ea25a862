"""Finds an IMU's make and baud. Nothing here sends a byte, so any port may be tried."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from spinal.common.errors import Refused
from spinal.drivers.imu_setup.line import SetupLine, open_line
from spinal.drivers.imu_setup.packets import FRAMINGS, recognise

FACTORY_BAUDS = {"hipnuc": 115_200, "witmotion": 9600, "xsens": 115_200}
USUAL_BAUDS = (115_200, 9600, 921_600, 460_800)
BAUDS = (*USUAL_BAUDS, 230_400, 2_000_000, 256_000, 57_600, 38_400, 19_200, 4800)
SLICE_S = 0.04
BRIEF_S, PATIENT_S = 0.28, 2.2  # enough for two samples at 10 Hz, and at 1 Hz


@dataclass(frozen=True)
class HeardImu:
    """An IMU on a port."""

    port: str
    make: str
    baud: int

    @property
    def title(self) -> str:
        return FRAMINGS[self.make].title

    @property
    def is_supported(self) -> bool:
        return not FRAMINGS[self.make].unsupported

    def describe(self) -> str:
        if not self.is_supported:
            return f"a {self.title}, which Spinal cannot use because {FRAMINGS[self.make].unsupported}"
        factory = "its factory setting of " if self.baud == FACTORY_BAUDS[self.make] else ""
        return f"an IMU from {self.title} at {factory}{self.baud} baud"


def find_imus(ports: Sequence[str]) -> list[HeardImu]:
    """Listen on all these ports at once. One that cannot be opened is passed over."""
    found = Event()

    def search(port: str) -> HeardImu | None:
        with suppress(Refused), open_line(port, BAUDS[0]) as line:
            if (heard := hear(line, lambda: not found.is_set())) and heard.is_supported:
                found.set()
            return heard
        return None

    with ThreadPoolExecutor(max(len(ports), 1)) as pool:
        return [heard for heard in pool.map(search, ports) if heard]


def hear(line: SetupLine, is_wanted: Callable[[], bool] = lambda: True) -> HeardImu | None:
    """Try each baud, and leave the line at the IMU's. Rare settings are tried only while `is_wanted`."""
    heard, is_active = sweep(line, USUAL_BAUDS, BRIEF_S)
    for baud in BAUDS[len(USUAL_BAUDS) :]:
        if not heard and is_wanted():
            heard, has_bytes = sweep(line, [baud], BRIEF_S)
            is_active |= has_bytes
    for baud in USUAL_BAUDS:
        if not heard and is_active and is_wanted():
            heard, _ = sweep(line, [baud], PATIENT_S)
    return heard


def sweep(line: SetupLine, bauds: Iterable[int], seconds: float) -> tuple[HeardImu | None, bool]:
    """Listen at each baud for this long. Return the IMU, and whether any byte arrived."""
    is_active = False
    for baud in bauds:
        try:
            line.switch(baud)
        except Refused:  # not every adapter has every baud
            continue
        make, has_bytes = listen_for_make(line, seconds)
        is_active |= has_bytes
        # A second hearing rules out bytes that were still on their way from the last baud.
        if make and listen_for_make(line, 2 * seconds)[0] == make:
            return HeardImu(line.port, make, baud), True
    return None, is_active


def listen_for_make(line: SetupLine, seconds: float) -> tuple[str | None, bool]:
    """Listen until a make is recognised. Return it, and whether any byte arrived."""
    received = b""
    for _ in range(round(seconds / SLICE_S)):
        received = (received + line.listen(SLICE_S))[-4096:]
        if make := recognise(received):
            return make, True
    return None, bool(received)


def explain_mismatch(port: str, driver: str, baud: int) -> str | None:
    """Say what is on a port, if that is an IMU of another make or baud than the robot file states."""
    if driver not in FRAMINGS:  # a plug-in's packets are unknown here, and may resemble others
        return None
    with open_line(port, baud) as line:
        make, has_bytes = listen_for_make(line, BRIEF_S)
        if make == driver:
            return None
        bauds = [baud, *BAUDS] if has_bytes else FACTORY_BAUDS.values()
        heard, _ = sweep(line, dict.fromkeys(bauds), BRIEF_S)
    if heard is None or (heard.make, heard.baud) == (driver, baud):
        return None
    fix = "run `spinal setup`" if heard.is_supported else "connect another IMU, and run `spinal setup`"
    return f"has {heard.describe()}, but the robot file states {driver} at {baud} baud; {fix}"
