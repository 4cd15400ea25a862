"""What the settings of all drive families share: requests, replies, and the check for a shared ID."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from spinal.calibration.session.raw_buses import STEP_S, new_frame
from spinal.calibration.setup.adapter import Adapter, AdapterBuses, Rate
from spinal.calibration.setup.device_writes import SettingWrite, WriteFailed
from spinal.calibration.steps.bus_scan import REPLY_S, TRIES, send_and_receive
from spinal.drivers.frames import Frame
from spinal.drivers.links.can.probes import ProbedDrive
from spinal.robot.device_entries import JointEntry

LONGEST_REPLY_S = 0.3
COUNT_REQUESTS = 3


@dataclass(frozen=True)
class Query:
    """A frame that only reads, and the test for a reply to it."""

    frame: Frame
    is_reply: Callable[[Any], bool]


def classic_frame(can_id: int, data: bytes) -> Frame:
    frame: Frame = new_frame(struct.pack("=IB3x8s", can_id, 8, data))
    return frame


def data_of(frame: Any) -> bytes:
    return bytes(frame.payload[: frame.length])


class DriveSettings(ABC):
    """Reads and writes the settings of the drive at one address, and follows it to a new ID or rate."""

    factory_id: ClassVar[int]
    rates: ClassVar[Sequence[Rate]]
    changes_rate_at_power_up: ClassVar[bool] = False

    def __init__(self, buses: AdapterBuses, adapter: Adapter, rate: Rate, found: ProbedDrive) -> None:
        self.buses, self.adapter, self.rate, self.found, self.id = buses, adapter, rate, found, found.id

    @classmethod
    def has_factory_address(cls, found: ProbedDrive) -> bool:
        return found.id == cls.factory_id

    @abstractmethod
    def counting_queries(self, drive_id: int) -> list[Query]:
        """Return queries that tell how many drives have an ID. Every drive answers the first."""

    @abstractmethod
    def objection(self, entry: JointEntry | None) -> str | None:
        """Say why the drive cannot be set up or driven, if there is a reason."""

    @abstractmethod
    def writes(self, drive_id: int, reply_id: int) -> list[SettingWrite]:
        """Return the writes that give it this address, and the mode that Spinal needs."""

    @abstractmethod
    def send_rate(self, rate: Rate) -> None: ...

    @abstractmethod
    def read_rate(self) -> Rate | None: ...

    def can_save(self, entry: JointEntry | None) -> bool:
        return True

    @abstractmethod
    def save(self) -> None: ...

    def exchange(self, frames: Sequence[Frame], seconds: float = REPLY_S) -> list[Frame]:
        channel = self.adapter.channel
        if not self.buses.tune(self.adapter, self.rate):
            return []
        return send_and_receive(self.buses, {channel: frames}, seconds)[channel]

    def ask(self, query: Query, tries: int = TRIES) -> Any:
        """Return the first reply, or None."""
        for _ in range(tries):
            heard = self.exchange([query.frame], STEP_S)
            for _ in range(round(LONGEST_REPLY_S / STEP_S)):
                if replies := list(filter(query.is_reply, heard)):
                    return replies[0]
                heard = self.exchange([], STEP_S)
        return None

    def count_drives(self, drive_id: int) -> int | None:
        """Return 0, 1, 2 for several, or None if replies are lost, so that a second drive could hide."""
        queries = self.counting_queries(drive_id)
        for _ in range(TRIES):
            self.exchange([])  # late replies to earlier requests must not count
            heard = self.exchange([each.frame for each in queries] * COUNT_REQUESTS, 3 * REPLY_S)
            counts = [sum(map(each.is_reply, heard)) for each in queries]
            if max(counts) > COUNT_REQUESTS:
                return 2
            if counts[0] == COUNT_REQUESTS:
                return 1
            if not any(counts) and drive_id != self.id:
                return 0
        return None

    def require_alone(self) -> None:
        """Raise unless exactly one drive has this address now. One may have been plugged in meanwhile."""
        if (count := self.count_drives(self.id)) != 1:
            seen = "several drives have" if count else "not every request is answered at"
            raise WriteFailed(f"{seen} ID {self.id} on {self.adapter.channel}, so nothing more is written")

    def id_write(
        self, new_id: int, send: Callable[[], object], read: Callable[[], int | None]
    ) -> SettingWrite:
        def write() -> None:
            if self.count_drives(new_id) != 0:
                raise WriteFailed(f"another drive on {self.adapter.channel} has ID {new_id}; unplug it")
            self.require_alone()
            send()
            self.id = new_id

        return SettingWrite("ID", self.id, new_id, write, read)
