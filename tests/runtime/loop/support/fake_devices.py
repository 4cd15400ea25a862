"""Stand-ins for a Damiao drive and a HiPNUC IMU. They share no code with the drivers."""

import binascii
import math
import struct
from typing import NamedTuple

TIMEOUT, MODE, P_MAX, V_MAX, T_MAX = 9, 10, 21, 22, 23
RANGES = {"DM8009": (12.5, 45.0, 54.0), "DM4310": (12.5, 30.0, 10.0), "DM6006": (12.5, 45.0, 12.0)}
SPECIAL = {
    b"\xff" * 7 + bytes([0xFB + n]): kind for n, kind in enumerate(["clear", "enable", "disable", "zero"])
}
POLL = 0xCC
OVER_CURRENT, TIMED_OUT = 0xA, 0xD
INERTIA, FRICTION = 0.05, 0.3


class Sent(NamedTuple):
    """One frame to a drive, in joint space."""

    kind: str  # register, clear, enable, disable, zero, damp or stiff
    position: float = 0.0
    velocity: float = 0.0
    kp: float = 0.0
    kd: float = 0.0
    feed_forward: float = 0.0
    torque: float = 0.0  # all three terms, at the state that the host last heard


def _code(value, largest, last):
    return round((value + largest) * last / (2 * largest))


def _value(code, largest, last):
    return code * 2 * largest / last - largest


class FakeDrive:
    """A drive with its joint. Tests set `position`, `velocity` and `torque`, which are the joint's."""

    def __init__(self, entry, position):
        self.id, self.gear, self.zero = entry["id"], entry["sign"] * entry["ratio"], entry["zero_rad"]
        self.limit, self.top_speed = entry["max_torque_nm"], entry["max_speed_rad_s"]
        self.span = entry.get("range_rad") or (-math.inf, math.inf)
        self.factory = dict(
            zip((P_MAX, V_MAX, T_MAX), RANGES.get(entry["drive"][7:], (1, 1, 1)), strict=True)
        )
        self.factory |= {TIMEOUT: 0, MODE: 1}
        self.registers = dict(self.factory)
        self.position, self.velocity, self.torque, self.temperature = position, 0.0, 0.0, 30
        self.lost_turns, self.error, self.enabled = 0, 0, False
        self.mute = self.deaf = False  # its replies are lost; the frames to it are lost
        self.ignores = set()  # kinds of frame that it answers without obeying
        self.command, self.addressed_ns, self.heard = None, 0, (0.0, 0.0)

    @property
    def angle(self):
        return self.gear * (self.position - self.zero) - self.lost_turns * math.tau

    def reboot(self):
        self.lost_turns += round(self.angle / math.tau)
        self.registers, self.error, self.enabled, self.command = dict(self.factory), 0, False, None

    def trip(self, error):
        self.error, self.enabled, self.command = error, False, None

    def read(self, can_id, payload):
        if can_id == 0x7FF:
            assert payload[:2] == bytes([self.id, 0])
            return Sent("register")
        assert can_id == self.id
        if payload in SPECIAL:
            return Sent(SPECIAL[payload])
        bits, gear, ranges = int.from_bytes(payload, "big"), self.gear, self.registers
        angle, speed_code, torque_code = (
            _value(bits >> 48, ranges[P_MAX], 65535),
            bits >> 36 & 4095,
            bits & 4095,
        )
        speed, torque = _value(speed_code, ranges[V_MAX], 4095), _value(torque_code, ranges[T_MAX], 4095)
        kp, kd = (bits >> 24 & 4095) * 500 / 4095, (bits >> 12 & 4095) * 5 / 4095
        return Sent(
            "damp" if kp == 0 and speed_code == torque_code == 2047 else "stiff",
            self.zero + (angle + self.lost_turns * math.tau) / gear,
            speed / gear,
            kp * gear**2,
            kd * gear**2,
            torque * gear,
            gear * (kp * (angle - self.heard[0]) + kd * (speed - self.heard[1]) + torque),
        )

    def obey(self, sent, payload, now_ns):
        """Return the reply's payload, and the motor's angle and speed if it is feedback."""
        if sent.kind == "register":
            return self.feedback() if payload[2] == POLL else (self._register(payload), None)
        if self.enabled and 0 < self.registers[TIMEOUT] * 50_000 < now_ns - self.addressed_ns:
            self.trip(TIMED_OUT)
        self.addressed_ns = now_ns
        if sent.kind in self.ignores:
            pass
        elif sent.kind == "enable":
            self.enabled = not self.error
        elif sent.kind == "disable":
            self.enabled, self.command = False, None
        elif sent.kind == "clear":
            self.error = 0
        elif self.enabled:
            self.command = sent
        return self.feedback()

    def _register(self, payload):
        operation, register = payload[2:4]
        layout = "<I" if register in (TIMEOUT, MODE) else "<f"
        if operation == 0x55 and "register" not in self.ignores:
            (self.registers[register],) = struct.unpack(layout, payload[4:])
        return payload[:4] + struct.pack(layout, self.registers[register])

    def feedback(self):
        """Return the feedback. Fields wrap past their range, while the drive uses the true values."""
        p_max, v_max, t_max = self.registers[P_MAX], self.registers[V_MAX], self.registers[T_MAX]
        angle, speed = _code(self.angle, p_max, 65535), _code(self.gear * self.velocity, v_max, 4095)
        torque = _code(self.torque / self.gear, t_max, 4095)
        status = (self.error or self.enabled) << 4 | self.id
        bits = status << 40 | angle % 65536 << 24 | speed % 4096 << 12 | torque % 4096
        payload = bits.to_bytes(6, "big") + bytes([25, self.temperature])
        return payload, (_value(angle, p_max, 65535), _value(speed, v_max, 4095))

    def move(self, seconds):
        """Move an inertia with friction between two end stops, by implicit Euler."""
        _, position, velocity, kp, kd, feed_forward, _ = self.command or Sent("none")
        pull = kp * (position - self.position) + kd * velocity + feed_forward
        speed = (INERTIA * self.velocity + seconds * pull) / (
            INERTIA + seconds * (kd + FRICTION + seconds * kp)
        )
        speed = min(max(speed, -0.9 * self.top_speed), 0.9 * self.top_speed)
        reached = min(max(self.position + speed * seconds, self.span[0]), self.span[1])
        self.position, self.velocity = reached, speed if self.span[0] < reached < self.span[1] else 0.0


class FakeImu:
    """An IMU whose values tests set. They are SI, in the IMU's frame."""

    def __init__(self):
        self.orientation, self.rate, self.acceleration = (1.0, 0.0, 0.0, 0.0), [0.0] * 3, [0.0, 0.0, 9.8]
        self.silent, self.noise, self.status = False, 1e-4, 0

    def tilt(self, angle):
        self.orientation = (math.cos(angle / 2), math.sin(angle / 2), 0.0, 0.0)

    def packet(self):
        if self.silent:
            return b""
        self.noise = -self.noise
        in_g = [value / 9.80665 + self.noise for value in self.acceleration]
        payload = struct.pack(
            "<BB10x3f3f24x4f", 0x91, self.status, *in_g, *map(math.degrees, self.rate), *self.orientation
        )
        header = b"\x5a\xa5" + struct.pack("<H", len(payload))
        return header + struct.pack("<H", binascii.crc_hqx(header + payload, 0)) + payload
