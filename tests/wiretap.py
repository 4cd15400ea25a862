"""Reads a `candump -L` log as Damiao's manual describes the frames. It shares no code with the driver."""

import re
from typing import NamedTuple

_LINE = re.compile(r"\((\d+\.\d+)\) (\S+) ([0-9A-F]+)#([0-9A-F]*)\n")
_SPECIAL = {0xFB: "clear", 0xFC: "enable", 0xFD: "disable", 0xFE: "zero"}


class Command(NamedTuple):
    """In joint space."""

    time: float
    kind: str  # stiff, damp, enable, disable, clear or zero
    position: float = 0.0
    velocity: float = 0.0
    kp: float = 0.0
    kd: float = 0.0
    torque: float = 0.0


class Feedback(NamedTuple):
    time: float
    status: int
    position: float
    velocity: float
    torque: float


def _signed(code, bits, largest):
    return largest * (2 * code / (2**bits - 1) - 1)


def command_of(entry, time, data):
    if data[:7] == b"\xff" * 7 and data[7] in _SPECIAL:
        return Command(time, _SPECIAL[data[7]])
    word, ranges, gear = int.from_bytes(data), entry.ranges, entry.sign * entry.ratio
    velocity, kp, kd, torque = (word >> shift & 0xFFF for shift in (36, 24, 12, 0))
    limp = kp == 0 and velocity in (2047, 2048) and torque in (2047, 2048)
    return Command(
        time,
        "damp" if limp else "stiff",
        entry.zero_rad + _signed(word >> 48, 16, ranges.position_rad) / gear,
        _signed(velocity, 12, ranges.speed_rad_s) / gear,
        kp * 500 / 4095 * gear**2,
        kd * 5 / 4095 * gear**2,
        _signed(torque, 12, ranges.torque_nm) * gear,
    )


def feedback_of(entry, time, data):
    word, ranges, gear = int.from_bytes(data), entry.ranges, entry.sign * entry.ratio
    return Feedback(
        time,
        word >> 60,
        entry.zero_rad + _signed(word >> 40 & 0xFFFF, 16, ranges.position_rad) / gear,
        _signed(word >> 28 & 0xFFF, 12, ranges.speed_rad_s) / gear,
        _signed(word >> 16 & 0xFFF, 12, ranges.torque_nm) * gear,
    )


def torque_of(command, feedback):
    spring = command.kp * (command.position - feedback.position)
    return spring + command.kd * (command.velocity - feedback.velocity) + command.torque


class Wiretap:
    def __init__(self, path, robot, skip_bytes=0):
        self.commands = {name: [] for name in robot.joints}
        self.feedback = {name: [] for name in robot.joints}
        self.registers = []  # time, bus, data of each request
        owners = {}
        for name, entry in robot.joints.items():
            known = _Entry(entry.ranges, entry.sign, entry.ratio, entry.zero_rad)
            owners[entry.bus, entry.id] = self.commands[name], command_of, known
            owners[entry.bus, entry.id + 0x10] = self.feedback[name], feedback_of, known
        with path.open() as log:
            log.seek(skip_bytes)
            lines = _LINE.findall(log.read())
        for time, bus, can_id, text in lines:
            data = bytes.fromhex(text)
            if can_id == "7FF":
                self.registers.append((float(time), bus, data))
            elif (owner := owners.get((bus, int(can_id, 16)))) and not _is_register_reply(can_id, data):
                owner[0].append(owner[1](owner[2], float(time), data))

    def after(self, name, time):
        return [command for command in self.commands[name] if command.time > time]

    def kinds(self, name, since=-1.0):
        """The kinds of command in order, without repeats."""
        kinds = [command.kind for command in self.after(name, since)]
        return [kind for index, kind in enumerate(kinds) if index == 0 or kinds[index - 1] != kind]

    def stop_delay(self, since, names=None):
        """Until the last of the drives has had its first frame that no stiff one follows."""
        delays = []
        for name in names or self.commands:
            commands = self.after(name, since)
            stiff = [index for index, command in enumerate(commands) if command.kind == "stiff"]
            delays.append(commands[stiff[-1] + 1 if stiff else 0].time - since)
        return max(delays)

    def ever(self, *kinds):
        return any(command.kind in kinds for commands in self.commands.values() for command in commands)

    def all_disabled(self, names=None):
        return all(self.feedback[name][-1].status != 1 for name in names or self.feedback)


class _Entry(NamedTuple):
    ranges: object
    sign: int
    ratio: float
    zero_rad: float


def _is_register_reply(can_id, data):
    return int(can_id, 16) > 0x10 and data[:2] == bytes([int(can_id, 16) - 0x10, 0]) and data[2] in b"3U"
