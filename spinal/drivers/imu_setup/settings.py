"""What the makes share in reading, choosing and verifying an IMU's settings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from spinal.common.errors import Refused
from spinal.drivers.imu_setup.line import SetupLine
from spinal.drivers.imu_setup.listening import BRIEF_S, hear, sweep
from spinal.drivers.imu_setup.packets import FRAMINGS
from spinal.drivers.links.load_limit import MAX_LOAD
from spinal.drivers.serial_port import BITS_PER_SERIAL_BYTE

BAUD, RATE, OUTPUT = "baud", "rate_hz", "output"
Values = dict[str, int | str]  # by the setting's name
RATE_TOLERANCE = 0.1
COUNT_S = (0.6, 2.0)  # the longer count is made only if the shorter one gives no expected rate
RESTART_S = 4.0


@dataclass(frozen=True)
class ImuWishes:
    """What the owner has stated in the robot file. None leaves the choice to the model's abilities."""

    rate_hz: float | None = None
    baud: int | None = None


class ImuConfigurator(ABC):
    """Reads and changes the settings of one make. It has no command for calibration or rotation."""

    make: ClassVar[str]

    def __init__(self, line: SetupLine) -> None:
        self.line, self.framing = line, FRAMINGS[self.make]
        self.model = self.framing.title

    @abstractmethod
    def answers(self) -> bool:
        """Return whether an IMU of this make answers at the line's baud. This stores nothing in it."""

    @abstractmethod
    def read(self) -> Values:
        """Return the present settings."""

    @abstractmethod
    def choose(self, old: Values, wishes: ImuWishes) -> Values:
        """Return the settings that it should have. Those that already serve are kept."""

    @abstractmethod
    def write(self, old: Values, new: Values) -> None:
        """Store what differs. Where the model refuses a rate, the next lower one is stored."""

    @abstractmethod
    def count_samples(self, packets: list[bytes]) -> int:
        """Return the number of samples, among these packets, that the driver can use."""

    def rate_in(self, packets: list[bytes], seconds: float) -> float:
        return self.count_samples(packets) / seconds

    def measure_hz(self, expected: Sequence[int]) -> int:
        """Count samples on the line. A result near one of the expected rates is that rate."""
        measured = 0.0
        for seconds in COUNT_S:
            self.line.switch(self.line.baud)
            measured = self.rate_in(self.framing.packets(self.line.listen(seconds)), seconds)
            nearest = min(expected, key=lambda rate: abs(rate - measured))
            if abs(measured - nearest) <= max(RATE_TOLERANCE * nearest, 1 / seconds) and measured:
                return nearest
        return round(measured)

    def follow_to(self, baud: int, seconds: float = 2 * BRIEF_S) -> None:
        """Find the IMU again: at the baud that it was given, or wherever it has stayed."""
        old = self.line.baud
        if sweep(self.line, [baud], seconds)[0]:
            return
        for each in (baud, old):
            self.line.switch(each)
            if self.answers():
                return
        if not hear(self.line):
            raise Refused(
                f"the {self.model} on {self.line.port} is lost after a change from {old} to {baud} baud. "
                "Switch it off and on, and run `spinal setup` again. If its serial adapter cannot do that "
                "baud, state a lower imu.baud and imu.rate_hz"
            )

    def follow_restart(self, baud: int) -> None:
        self.line.listen(0.1)  # for the command to leave
        self.line.reopen()
        self.follow_to(baud, RESTART_S)

    def deaf(self) -> Refused:
        return Refused(
            f"the {self.model} on {self.line.port} sends data but answers no command, and cannot be set up; "
            "check the wire from the adapter's TX to the IMU's RX"
        )


def carries(baud: int, rate_hz: float, sample_bytes: int) -> bool:
    return rate_hz * sample_bytes * BITS_PER_SERIAL_BYTE <= MAX_LOAD * baud


def highest_rate(rates: Iterable[int], most_hz: float) -> int:
    """Return the highest of the rates up to a limit, or the lowest if all are above it."""
    ordered = sorted(rates)
    return max((rate for rate in ordered if rate <= most_hz), default=ordered[0])


def choose_baud(
    old: int, wishes: ImuWishes, usual: int, known: Sequence[int], rate_hz: int, size: int
) -> int:
    """Return the first baud that carries the rate: the present one, the owner's, or the make's usual one."""
    stated = [wishes.baud] if wishes.baud in known and wishes.baud else []
    return next((baud for baud in (old, *stated) if carries(baud, rate_hz, size)), usual)
