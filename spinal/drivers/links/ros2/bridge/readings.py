"""Turns `JointState` and `Imu` messages into a controller's state packet."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spinal.drivers.links.ros2 import packets

NS_PER_S = 1_000_000_000
KEPT_GAPS = 16


def nanoseconds(stamp: Any) -> int:
    """Convert a `builtin_interfaces/Time`."""
    return int(stamp.sec * NS_PER_S + stamp.nanosec)


class MessageOrigin(NamedTuple):
    """Who sent a message. Each release of rclpy and each middleware gives only some of this."""

    publisher: object = None
    sequence: int | None = None  # each publisher counts its own messages

    def follows(self, earlier: "MessageOrigin") -> bool:
        """Return whether this may be a later message of the same publisher."""
        is_later = self.sequence is None or earlier.sequence is None or self.sequence > earlier.sequence
        return is_later and self.publisher == earlier.publisher


UNKNOWN_ORIGIN = MessageOrigin()


@dataclass
class JointHistory:
    """What has been heard of one joint."""

    first: int  # its place in the packet
    is_named: bool = False  # in any message, even without a position
    time_ns: int | None = None  # of its last position: the stamp, or the arrival of a message without one
    position: float = math.nan
    origin: MessageOrigin | None = None  # of its last position
    gaps_ns: deque[int] = field(default_factory=lambda: deque(maxlen=KEPT_GAPS))


class StateReadings:
    """The newest values of one controller's joints, and of the IMU, in the layout of a state packet."""

    def __init__(self, slots: Mapping[str, int]) -> None:
        self.words = np.zeros(packets.FIRST_JOINT + packets.JOINT_WORDS * (max(slots.values()) + 1), "<f8")
        self.joints = {
            name: JointHistory(packets.FIRST_JOINT + packets.JOINT_WORDS * slot)
            for name, slot in slots.items()
        }
        self.is_new = False  # since the packet was last sent
        self.went_back = False  # a stamp was earlier than the one before it
        self.has_orientation = False
        self.doubled: set[str] = set()  # the joints that a second publisher has given a position
        self._imu_ns = 0

    def take_joints(self, message: Any, arrival_ns: int, origin: MessageOrigin = UNKNOWN_ORIGIN) -> None:
        """Take the joints of a `JointState` by name. It may hold any of them, in any order, among others.

        Only a joint's first publisher counts. Targets follow the measured position, so a false one would
        throw the joint.
        """
        names, time_ns = message.name, nanoseconds(message.header.stamp) or arrival_ns
        columns = [_column(each, len(names)) for each in (message.position, message.velocity, message.effort)]
        for name, position, velocity, effort in zip(names, *columns, strict=True):
            if joint := self.joints.get(name):
                joint.is_named = True
                if not math.isfinite(position):
                    continue
                if joint.origin and not origin.follows(joint.origin):
                    self.doubled.add(name)
                elif time_ns != joint.time_ns:
                    joint.origin = origin
                    self._take_joint(joint, time_ns, position, velocity, effort)

    def _take_joint(
        self, joint: JointHistory, time_ns: int, position: float, velocity: float, effort: float
    ) -> None:
        gap_ns = 0 if joint.time_ns is None else time_ns - joint.time_ns
        if gap_ns > 0:
            joint.gaps_ns.append(gap_ns)
            if not math.isfinite(velocity):
                velocity = (position - joint.position) * NS_PER_S / gap_ns
        self.went_back |= gap_ns < 0
        joint.time_ns, joint.position = time_ns, position
        if math.isfinite(velocity):
            count, effort = self.words[joint.first] + 1, effort if math.isfinite(effort) else math.nan
            self.words[joint.first : joint.first + packets.JOINT_WORDS] = count, position, velocity, effort
            self.is_new = True

    def take_imu(self, message: Any) -> None:
        """Take an `Imu`. One without an orientation gets an impossible one, which the tick rejects."""
        stamp_ns = nanoseconds(message.header.stamp)
        if stamp_ns and stamp_ns == self._imu_ns:
            return
        turn, rate, push = message.orientation, message.angular_velocity, message.linear_acceleration
        self._imu_ns, self.has_orientation = stamp_ns, message.orientation_covariance[0] != -1
        orientation = (turn.w, turn.x, turn.y, turn.z) if self.has_orientation else (0.0,) * 4
        sample = (*orientation, rate.x, rate.y, rate.z, push.x, push.y, push.z)
        self.words[packets.ORIENTATION : packets.FIRST_JOINT] = sample
        self.words[packets.IMU_COUNT] += 1
        self.is_new = True

    def forget_times(self) -> None:
        """Drop the stamps, which are from before a jump of the clock."""
        for joint in self.joints.values():
            joint.time_ns = None

    def times_ns(self) -> list[int]:
        """Return the time of each joint's last position."""
        return [joint.time_ns for joint in self.joints.values() if joint.time_ns is not None]


def _column(values: Sequence[float], count: int) -> Sequence[float]:
    """An array may be empty. In one of any other length than the names', no value can be told its joint."""
    return values if len(values) == count else [math.nan] * count
