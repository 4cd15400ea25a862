"""What every emulated IMU's firmware has: settings in effect, settings in flash, and a restart."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

START_S = 0.3
MAX_INPUT_BYTES = 2048


@dataclass
class ImuFirmwareSettings:
    """The settings that the emulators act on."""

    baud: int
    rate_hz: float
    content: tuple[int, ...]  # the make's own numbers of what it sends
    bandwidth_hz: float = 256
    uses_magnetometer: bool = False
    device_id: int = 0


class ImuFirmware(ABC):
    """Answers commands, and turns the simulator's packets into what the settings ask for."""

    models: ClassVar[tuple[str, ...]]  # the first is the default
    usb: ClassVar[tuple[int, int, str]]  # vendor, product and name of its usual serial adapter
    usual_content: ClassVar[tuple[int, ...]]  # that of the simulator's packets

    def __init__(self, model: str, baud: int | None = None, rate_hz: float | None = None) -> None:
        """Without a baud and a rate, it is as it leaves the factory."""
        self.model = model
        self.stored = (
            ImuFirmwareSettings(baud, rate_hz, self.usual_content) if baud and rate_hz else self.factory()
        )
        self.active = replace(self.stored)
        self.is_paused = False
        self.now_s = self.starts_s = 0.0
        self.writes: list[str] = []  # each command that has changed a setting
        self._input = b""

    @abstractmethod
    def factory(self) -> ImuFirmwareSettings: ...

    @abstractmethod
    def _take_command(self) -> bytes | None:
        """Use the first command in `_input` and return its answer. Return None if there is none yet."""

    @abstractmethod
    def reshape(self, packet: bytes) -> bytes:
        """Return what it sends for one of the simulator's packets."""

    @property
    def is_streaming(self) -> bool:
        return not self.is_paused and self.now_s >= self.starts_s and self.active.rate_hz > 0

    @property
    def sends_usual_packets(self) -> bool:
        return self.active.content == self.usual_content and not self.active.device_id

    def receive(self, content: bytes) -> bytes:
        """Take bytes from the host, and return the answers."""
        self._input, answers = (self._input + content)[-MAX_INPUT_BYTES:], b""
        while self.now_s >= self.starts_s and (answer := self._take_command()) is not None:
            answers += answer
        if self.now_s < self.starts_s:
            self._input = b""
        return answers

    def restart(self) -> None:
        """Lose all that is not stored, as in a power cycle."""
        self.active, self.is_paused, self.starts_s = replace(self.stored), False, self.now_s + START_S
