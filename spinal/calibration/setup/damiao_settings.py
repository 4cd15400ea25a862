"""The registers of a Damiao drive that set-up reads and writes."""

import struct
from typing import Any

from spinal.calibration.setup.adapter import Rate
from spinal.calibration.setup.device_writes import SettingWrite, Value, WriteFailed
from spinal.calibration.setup.drive_settings import DriveSettings, Query, classic_frame, data_of
from spinal.drivers import damiao
from spinal.drivers.frames import EXTENDED
from spinal.drivers.links.can.probes import ProbedDrive
from spinal.robot.device_entries import JointEntry

MASTER_ID, MOTOR_ID, POSITION = 7, 8, 80  # registers
FACTORY_MASTER_ID = 0
MODES = {damiao.MIT_MODE: "MIT", 2: "position and speed", 3: "speed", 4: "position with a current limit"}
SAVE_S = 0.1  # it answers before the flash is written
_REGISTER = struct.Struct("<HBBI")


class DamiaoSettings(DriveSettings):
    """All requests are classic frames, which a drive that is set to CAN FD obeys too."""

    factory_id = 1
    rates = tuple(Rate(*pair) for pair in damiao.RATE_CODES)

    @classmethod
    def has_factory_address(cls, found: ProbedDrive) -> bool:
        return found.id == cls.factory_id and found.drive.reply_id == FACTORY_MASTER_ID

    def counting_queries(self, drive_id: int) -> list[Query]:
        # Equal frames that start together merge into one on a CAN bus. The positions of two drives differ.
        return [_query(drive_id, damiao.READ, register) for register in (MOTOR_ID, POSITION)]

    def objection(self, entry: JointEntry | None) -> str | None:
        version = self._read(damiao.VERSION)
        if version is not None:
            series, release = struct.unpack(">HH", version.to_bytes(4, "little"))
            if series >= damiao.FIRST_V3_SERIES and release == damiao.WITHOUT_MIT_MODE:
                return damiao.OBJECTIONS[damiao.NO_MIT_MODE]
        status = self._status()
        if status == damiao.ENABLED:
            return "is enabled; support the robot, and switch the motors off and on"
        is_start_up_fault = damiao.FIRST_START_UP_FAULT <= status <= damiao.LAST_START_UP_FAULT
        return damiao.OBJECTIONS[status] if is_start_up_fault else None

    def writes(self, drive_id: int, reply_id: int) -> list[SettingWrite]:
        # The ID goes first: with only its master ID changed, a new drive would pass for the one with ID 1.
        writes = [
            self.id_write(drive_id, lambda: self._send(MOTOR_ID, drive_id), lambda: self._read(MOTOR_ID))
        ]
        for setting, register, value in (
            ("master ID", MASTER_ID, reply_id),
            ("mode", damiao.MODE, damiao.MIT_MODE),
        ):
            writes.append(self._register_write(setting, register, value))
        return writes

    def send_rate(self, rate: Rate) -> None:
        self._send(damiao.BIT_RATE, self.rates.index(rate))

    def read_rate(self) -> Rate | None:
        code = self._read(damiao.BIT_RATE)
        return self.rates[code] if code is not None and code < len(self.rates) else None

    def save(self) -> None:
        self.require_alone()
        if self.ask(_query(self.id, damiao.SAVE, 1)) is None:
            raise WriteFailed(f"the drive at ID {self.id} does not confirm that it has saved its settings")
        self.exchange([], SAVE_S)

    def _register_write(self, setting: str, register: int, value: int) -> SettingWrite:
        def shown(number: int | None) -> Value:
            if number is None:
                return None
            return MODES.get(number, number) if register == damiao.MODE else f"{number:#04x}"

        def write() -> None:
            self.require_alone()
            self._send(register, value)

        if (old := self._read(register)) is None:
            raise WriteFailed(f"the drive at ID {self.id} does not tell its {setting}, so nothing is written")
        return SettingWrite(setting, shown(old), shown(value), write, lambda: shown(self._read(register)))

    def _status(self) -> int:
        """Return the status in its feedback, or 0 if that cannot be told from the ID that shares the byte."""

        def is_feedback(frame: Any) -> bool:
            data = data_of(frame)
            is_register = data[1:3] == bytes([0, damiao.READ]) and data[0] == self.id
            is_own = frame.can_id == self.found.drive.reply_id and len(data) == 8 and data[0] & 0xF == self.id
            return is_own and not is_register

        if self.id not in damiao.FAMILY.ids:
            return 0
        reply = self.ask(Query(_query(self.id, damiao.REPORT, 0).frame, is_feedback))
        return 0 if reply is None else data_of(reply)[0] >> 4

    def _read(self, register: int) -> int | None:
        reply = self.ask(_query(self.id, damiao.READ, register))
        return None if reply is None else int.from_bytes(data_of(reply)[4:], "little")

    def _send(self, register: int, value: int) -> None:
        self.exchange([_query(self.id, damiao.WRITE, register, value).frame])


def _query(drive_id: int, operation: int, register: int, value: int = 0) -> Query:
    """Replies come on the master ID, which may be unknown or have just changed, so any CAN ID will do."""
    data = _REGISTER.pack(drive_id, operation, register, value)
    start = data[: 3 if operation == damiao.SAVE else 4]

    def is_reply(frame: Any) -> bool:
        is_drives = frame.can_id != damiao.REGISTER_ID and not frame.can_id & EXTENDED
        return bool(is_drives) and data_of(frame).startswith(start)

    return Query(classic_frame(damiao.REGISTER_ID, data), is_reply)
