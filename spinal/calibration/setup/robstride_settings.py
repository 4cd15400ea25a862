"""The settings of a RobStride or CyberGear drive that set-up reads and writes."""

import struct
from functools import cached_property
from typing import Any

from spinal.calibration.setup.adapter import Rate
from spinal.calibration.setup.device_writes import SettingWrite, Value, WriteFailed
from spinal.calibration.setup.drive_settings import DriveSettings, Query, classic_frame, data_of
from spinal.drivers import robstride
from spinal.drivers import robstride_firmware as firmware
from spinal.drivers.frames import EXTENDED, Frame
from spinal.robot.device_entries import JointEntry

SET_ID, SAVE, SET_RATE = 7, 22, 23  # types of frame
HOST = robstride.FAMILY.default_reply_id(0)
KEY = bytes(range(1, 9))  # the data that those for saving and for the rate must begin with
# By model: the first release that takes that data. Earlier ones would read it in another way.
FIRST_TO_SAVE = (0x00_00_03_03, 0x00_01_03_03, 0x00_02_03_04, 0x00_03_01_03, 0x00_04_01_03)
MODES = {0: "impedance", 1: "position", 2: "speed", 3: "current", 5: "cyclic position"}
CURRENT, IDLE_AMPERES = 0x701A, 0.2  # no read tells whether a drive is enabled, but this shows a load
SAVE_S = 0.2  # the manuals state no duration


class RobstrideSettings(DriveSettings):
    """It needs no master ID: a reply goes to the host that asked."""

    factory_id = 127
    rates = tuple(map(Rate, (1_000_000, 500_000, 250_000, 125_000)))  # by their codes, from 1
    changes_rate_at_power_up = True

    def counting_queries(self, drive_id: int) -> list[Query]:
        return [_query(robstride.IDENTIFY, drive_id, b"", robstride.IDENTIFY)]

    def is_idle(self) -> bool:
        """Return whether it shows that it carries no load. One that was unplugged carries none."""
        if (current := self._read_bytes(CURRENT)) is None:
            return self._read_id() is None
        return bool(abs(struct.unpack("<f", current)[0]) < IDLE_AMPERES)

    @cached_property
    def version(self) -> int | None:
        """The query also disables the drive. A CyberGear and some releases answer with plain feedback."""
        data = robstride.VERSION_QUERY.to_bytes(2)
        reply = self.ask(_query(robstride.DISABLE, self.id, data, robstride.FEEDBACK))
        if reply is None or int.from_bytes(data_of(reply)[:3]) != robstride.VERSION_REPLY:
            return None
        return int.from_bytes(data_of(reply)[3:7])

    @property
    def model(self) -> str | None:
        """The model that the firmware's version hints at."""
        number = None if self.version is None else self.version >> 16
        return f"RS{number:02}" if number is not None and number < firmware.NUMBERED_MODELS else None

    def objection(self, entry: JointEntry | None) -> str | None:
        if self.version is None:
            return None
        is_checked = entry and entry.options.get("check_model", True) and "drive" not in entry.guessed
        named = entry.ranges.number if entry and is_checked else -1
        objection = firmware.objection_to(self.version, named)
        if not objection and self._read(robstride.WAKES_CENTRED):
            objection = firmware.centring_objection(self.version)
        return firmware.OBJECTIONS.get(objection)

    def writes(self, drive_id: int, reply_id: int) -> list[SettingWrite]:
        def send_id() -> None:
            self.exchange([_frame(SET_ID, self.id, b"", drive_id)])

        def set_mode() -> None:
            self.require_alone()
            self.exchange([_frame(robstride.WRITE, self.id, struct.pack("<H", robstride.RUN_MODE))])

        writes = [self.id_write(drive_id, send_id, self._read_id)]
        if (mode := self._read_mode()) is not None:
            writes.append(SettingWrite("mode", mode, MODES[0], set_mode, self._read_mode))
        return writes

    def send_rate(self, rate: Rate) -> None:
        self.exchange([_frame(SET_RATE, self.id, KEY[:6] + bytes([self.rates.index(rate) + 1]))], SAVE_S)

    def read_rate(self) -> Rate | None:
        return self.rate if self._read_id() else None

    def can_save(self, entry: JointEntry | None) -> bool:
        """A CyberGear takes the same frame for a new bit rate, so the drive must show that it is none."""
        if entry and entry.ranges.number == robstride.CYBERGEAR:
            return False
        if self.version is None:
            return self._read(robstride.TIMEOUT) is not None
        return not self.model or self.version >= FIRST_TO_SAVE[self.version >> 16]

    def save(self) -> None:
        self.require_alone()
        if self.ask(_query(SAVE, self.id, KEY, robstride.FEEDBACK)) is None:
            raise WriteFailed(f"the drive at ID {self.id} does not confirm that it has saved its settings")
        self.exchange([], SAVE_S)

    def require_alone(self) -> None:
        super().require_alone()
        if self._read_id() is None:
            raise WriteFailed(f"another drive now has ID {self.id}, so nothing more is written")

    def _read_id(self) -> int | None:
        """Return the ID if this very drive answers there."""
        reply = self.ask(self.counting_queries(self.id)[0])
        identity = None if reply is None else int.from_bytes(data_of(reply)) % (1 << 63)
        return self.id if identity == self.found.drive.identity else None

    def _read_mode(self) -> Value:
        mode = self._read(robstride.RUN_MODE)
        return None if mode is None else MODES.get(mode, mode)

    def _read(self, index: int) -> int | None:
        """Return a parameter's lowest byte, or None if the drive lacks the parameter."""
        value = self._read_bytes(index)
        return None if value is None else value[0]

    def _read_bytes(self, index: int) -> bytes | None:
        start = struct.pack("<H", index)
        query = _query(robstride.READ, self.id, start, robstride.READ)
        reply = self.ask(Query(query.frame, lambda each: query.is_reply(each) and data_of(each)[:2] == start))
        return None if reply is None or int(reply.can_id) >> 16 & 0xFF else data_of(reply)[4:]


def _frame(kind: int, drive_id: int, data: bytes, detail: int = 0) -> Frame:
    return classic_frame(EXTENDED | kind << 24 | detail << 16 | HOST << 8 | drive_id, data)


def _query(kind: int, drive_id: int, data: bytes, reply_kind: int) -> Query:
    def is_reply(frame: Any) -> bool:
        can_id = int(frame.can_id)
        is_kind = can_id >> 24 == EXTENDED >> 24 | reply_kind
        return is_kind and can_id >> 8 & 0xFF == drive_id and len(data_of(frame)) == 8

    return Query(_frame(kind, drive_id, data), is_reply)
