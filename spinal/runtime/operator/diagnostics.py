"""Single facts about the servo loop and its devices, for the service, calibration and the simulator."""

from typing import Literal, NamedTuple

import numpy as np

from spinal.common.libc import NEVER, fence
from spinal.common.records import Floats, Integers, as_array
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.linkage import motor_of
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.sensing import is_silent
from spinal.runtime.loop.skills.tracking import has_reference
from spinal.runtime.loop.staleness import active_slot
from spinal.runtime.loop.states import Phase

RequestName = Literal["estop", "stop", "hurry", "support", "reset", "at_rest", "arm", "start"]


class LoopCounters(NamedTuple):
    """Totals since the connection was opened."""

    ticks: int
    missed_ticks: int
    late_policy_steps: int


class PolicySpan(NamedTuple):
    """When the latest run of a policy started and ended. While it runs, the end is far in the future."""

    started_ns: int
    ended_ns: int


class ReferenceBase(NamedTuple):
    """Where a motion has the base now."""

    gravity: Floats  # its direction in that base's frame
    height_m: float


class Diagnostics:
    """Reads the servo's working memory, so two values may come from different ticks. Each is a copy."""

    def __init__(self, robot: Robot, servo: Servo) -> None:
        self._robot, self._servo = robot, servo
        # Looked up once, since finding a nested record takes far longer than reading its fields.
        self._counters, self._policy_clock = servo.status.counters, servo.status.policy
        self._tracking = servo.status.tracking
        self._taken = servo.status.earlier

    @property
    def counters(self) -> LoopCounters:
        counters = self._counters
        return LoopCounters(int(counters.ticks), int(counters.missed_ticks), int(counters.late_policy_steps))

    @property
    def reference_base(self) -> ReferenceBase | None:
        """None unless a policy tracks a motion now."""
        tracking = self._tracking
        if not (tracking.run and has_reference(self._servo.status)):
            return None
        return ReferenceBase(tracking.gravity.copy(), float(tracking.height_m))

    @property
    def is_getting_up(self) -> bool:
        """Whether the active policy allows more tilt now than the robot file does."""
        return bool(self._servo.settings.max_tilt_rad > self._servo.settings.stated_tilt_rad)

    @property
    def first_step_ns(self) -> int:
        """When the active policy's first step is or was due."""
        return int(self._servo.status.skill.began_ns)

    @property
    def stands_from_ns(self) -> int:
        """`first_step_ns`, or `NEVER` if the active policy lies down."""
        lies_down = self._servo.profiles[active_slot(self._servo)].start.lies_down
        return NEVER if lies_down else self.first_step_ns

    @property
    def is_switch_pending(self) -> bool:
        """Whether the servo has yet to take the policy that was last asked for."""
        return bool(self._servo.mailbox.policy != self._policy_clock.sizes.number)

    @property
    def motion_sums(self) -> tuple[int, float, float]:
        """The number of steps that tracked a motion, and the sums of their joint and anchor errors in rad."""
        sums = self._tracking
        return int(sums.steps), float(sums.joint_error_sum_rad), float(sums.anchor_error_sum_rad)

    @property
    def period_ns(self) -> int:
        return int(self._servo.settings.period_ns)

    def tick_durations_ns(self, count: int) -> Integers:
        """Return how long each of the last `count` ticks took. On virtual time they are zero."""
        ticks, ring = int(self._counters.ticks), as_array(self._servo.tick_samples)["busy_ns"]
        return ring.take(np.arange(max(0, ticks - min(count, len(ring))), ticks), mode="wrap")

    def armed_torques_nm(self, after_tick: int, until_tick: int) -> Floats:
        """Return the joints' torques in each tick after the one and up to the other, at most half a ring.

        Ticks in which the drives were not enabled have no row.
        """
        phases = as_array(self._servo.tick_samples)["phase"]
        torques = as_array(self._servo.joint_samples)["torque"].reshape(len(phases), -1)
        slots = np.arange(max(after_tick, until_tick - len(phases) // 2) + 1, until_tick + 1) % len(phases)
        is_armed = (phases[slots] >= Phase.RISING) & (phases[slots] <= Phase.DAMPING)
        return np.asarray(torques[slots[is_armed]])

    @property
    def phase_entered_ns(self) -> int:
        return int(self._servo.status.entered_ns)

    @property
    def policy_span(self) -> PolicySpan | None:
        """The times of the latest run, or None if no policy has run yet."""
        clock = self._policy_clock
        return PolicySpan(int(clock.started_ns), int(clock.ended_ns)) if clock.run else None

    @property
    def policy_started_ns(self) -> int:
        """When the latest run started, or 0 if no policy has run yet."""
        return int(self._policy_clock.started_ns)

    @property
    def duration_limit_ns(self) -> int | None:
        """The limit that `Controls.limit_duration` has set, if any."""
        limit_ns = int(self._servo.settings.run_for_ns)
        return None if limit_ns == NEVER else limit_ns

    def is_pending(self, *requests: RequestName) -> bool:
        """Return whether the servo has yet to act on one of these requests."""
        asked, taken = self._servo.mailbox, self._taken
        is_pending = any(getattr(asked, name) != getattr(taken, name) for name in requests)
        fence()  # so that the caller then sees what the servo did about them
        return is_pending

    @property
    def is_step_pending(self) -> bool:
        """Whether the servo waits for the result of a policy step."""
        return bool(self._servo.exchange.completed != self._servo.exchange.requested)

    @property
    def is_support_confirmed(self) -> bool:
        return bool(self._servo.status.supported)

    @property
    def is_servo_lost(self) -> bool:
        """Whether the supervisor has taken over from a servo process that died or hung."""
        return bool(self._servo.mailbox.servo_lost)

    @property
    def was_estop_switch_pressed(self) -> bool:
        """Whether an e-stop switch has opened at any time in this connection."""
        return bool(self._servo.mailbox.switch_openings > 0)

    @property
    def silent_joint(self) -> str | None:
        """The first joint whose drive does not reply. While the robot is idle, that causes no stop."""
        servo = self._servo
        for name, joint in zip(self._robot.joints, servo.joints, strict=True):
            if is_silent(servo, motor_of(servo, joint), servo.status.now_ns):
                return name
        return None

    @property
    def is_imu_silent(self) -> bool:
        """Whether the IMU sends no valid samples. While the robot is idle, that causes no stop."""
        servo = self._servo
        return bool(servo.status.now_ns - servo.imu.valid_ns > servo.settings.imu_silence_ns)

    @property
    def torque_limits_nm(self) -> Floats:
        """Each joint's torque limit under the active policy."""
        return np.array(as_array(self._servo.joints)["limits"]["torque_nm"])

    @property
    def motor_torque_limits_nm(self) -> Floats:
        """The torque limit of each joint's motor. It differs from the joint's only in a linkage."""
        return np.array([motor_of(self._servo, joint).limits.torque_nm for joint in self._servo.joints])

    @property
    def drive_turns_rad(self) -> Floats:
        """For each joint, the motor angle modulo which its drive knows its position after power-up."""
        return np.array([self._servo.drives[joint.drive].turn_rad for joint in self._servo.joints])
