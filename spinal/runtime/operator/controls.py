"""What an operator can ask of the servo: requests, such as to arm or stop, and commands."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, NEVER, SECOND, fence
from spinal.policies.spec.command import Command, padded
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.phases import FRESH_ARM_NS
from spinal.runtime.loop.states import Phase, follows_policy
from spinal.runtime.operator.held_command import HeldCommand
from spinal.runtime.operator.messages import describe_arming_refusal, describe_fault
from spinal.runtime.operator.requests import request
from spinal.runtime.operator.robot_view import RobotView

if TYPE_CHECKING:
    from spinal.runtime.workspace.guard import WorkspaceGuard

WATCHDOG_RENEWAL_S = 0.01  # in which the watchdog renews the supervisor's lease twice


def check_duration(seconds: float | None) -> None:
    if seconds is not None and not 0 < seconds < 1e9:
        raise Refused(f"duration: {seconds:g} should be a positive number of seconds")


class Controls(RobotView):
    """Sends requests and commands to the servo. Every call returns at once."""

    def __init__(self, robot: Robot, spec: PolicySpec, servo: Servo, clock: Callable[[], int]) -> None:
        super().__init__(robot, servo)
        self._spec, self.clock = spec, clock
        self._mailbox = servo.mailbox
        self._arm_asked_ns = -NEVER
        self._supervisor_pid = os.getpid()
        self.held = HeldCommand(servo.mailbox, clock)
        self.notices: dict[str, str] = {}  # warnings from the operator's side, by their subjects

    @property
    def spec(self) -> PolicySpec:
        return self._spec

    @property
    def policies(self) -> dict[str, PolicySpec]:
        """The policies that `switch` takes, by name. Only a connection has any."""
        return {}

    def switch(self, name: str) -> None:
        raise Refused(f"unknown policy '{name}'; only a connection switches policies")

    def estop(self) -> None:
        """Damp now, then disable. Latches until `reset`."""
        self._request("estop")

    def stop(self, hurry: bool = False) -> None:
        """Come to rest under control, then disable. In a hurry, wait only briefly for `confirm_support`."""
        self._request("hurry" if hurry else "stop")

    def confirm_support(self) -> None:
        """Confirm during a stop that the robot is held, so that its policy can let go."""
        self._request("support")

    def _request(self, name: str) -> None:
        """Make a request that other processes, such as `spinal-input`, may make too."""
        request(self._mailbox, name, is_supervisor=os.getpid() == self._supervisor_pid)

    def _count(self, name: str) -> None:
        """Make a request that only one process makes."""
        request(self._mailbox, name, is_supervisor=True)

    def confirm_at_rest(self, default_pose: bool = False) -> None:
        """Confirm that each joint is near its `rest_rad`, so the next `arm` can tell its motor's turn.

        With `default_pose`, those without a `rest_rad` are near the policy's default pose.
        """
        self._mailbox.rests_at_default = default_pose
        self._count("at_rest")

    def reset(self) -> None:
        """Go from stopped to idle. This moves nothing."""
        self._count("reset")

    def arm(self) -> None:
        """Enable the drives of an idle robot and ramp to the default pose. Refused if the way is blocked."""
        if self.robot.workspace:
            # Only requests that were checked reach the servo, so a key that is held down is noticed here.
            earlier_ns, self._arm_asked_ns = self._arm_asked_ns, self.clock()
            if self.phase != Phase.IDLE or self._arm_asked_ns - earlier_ns <= FRESH_ARM_NS:
                return
            pose, fault = self._guard.pose_on_arming()
            if message := describe_fault(self.robot, self._servo, fault):
                raise Refused(message)
            if self._guard.check_arming(pose):
                raise Refused(describe_arming_refusal(self.robot, self._servo))
        self._count("arm")

    @cached_property
    def _guard(self) -> "WorkspaceGuard":
        from spinal.runtime.workspace.guard import WorkspaceGuard  # MuJoCo is slow to import

        return WorkspaceGuard(self.robot, self._servo)

    def start(self) -> None:
        """Run the policy, if the robot is ready."""
        self._count("start")

    def command(self, *values: float, hold: bool = False, **named: float) -> None:
        """Set the active policy's command, in order or by name: vx, vy and yaw_rate for a velocity.

        It lapses when the calls stop coming or, if held, at the next stop and while the program stalls. A
        velocity is then zero, and a position or a pose stays.
        """
        command, mailbox = self.spec.resolved_command(), self._mailbox
        checked = self.checked_command(values, named)
        if mailbox.command_meaning != command.meaning:
            self.held.end()
            mailbox.command_until_ns = -NEVER  # or a policy could read values that are not yet its own
            fence()
        mailbox.command[:] = padded(checked)
        fence()
        mailbox.command_meaning = command.meaning
        if hold:
            self.held.begin(checked)
        else:
            self.held.end()
            lease_ns = round(self.robot.safety.command_timeout_ms * MILLISECOND)
            mailbox.command_until_ns = self.clock() + lease_ns

    def checked_command(self, values: Sequence[float], named: Mapping[str, float]) -> list[float]:
        """Return the whole command that `command` would give for these values, or refuse them."""
        command = self.spec.resolved_command()
        return command.accepted(values, named, self._last_command(command))

    def _last_command(self, command: Command) -> list[float] | None:
        """Return the last command that was given for this run, or else the one that it starts with."""
        mailbox, is_armed = self._mailbox, Phase.IDLE < self.phase < Phase.LATCHED
        since_ns = self._servo.status.armed_ns if is_armed else self.clock()
        if mailbox.command_meaning == command.meaning and mailbox.command_until_ns >= since_ns:
            return list(mailbox.command[: command.size])
        return command.rest or self.present_command

    def shorten_command(self, seconds: float) -> None:
        """Let the last command lapse this much earlier, as when it has spent time on a network."""
        self._mailbox.command_until_ns -= round(max(0.0, seconds) * SECOND)

    def drop_command(self) -> None:
        """Let the command lapse now."""
        self.held.end()
        self._mailbox.command_until_ns = min(self._mailbox.command_until_ns, self.clock() - 1)

    @property
    def present_command(self) -> list[float] | None:
        """The command as the policy gets it. None for a position or a pose, unless the policy runs."""
        command, status = self.spec.resolved_command(), self._servo.status
        is_active = self._servo.settings.command.meaning == command.meaning and follows_policy(status.phase)
        if not is_active or status.awaits_tip or self.spec.stream:  # a stream gets no command
            return command.rest
        return [float(value) for value in status.command[: command.size]]

    def limit_duration(self, seconds: float | None) -> None:
        """Stop normally once the policy has run this long."""
        check_duration(seconds)
        self._servo.settings.run_for_ns = (
            NEVER if seconds is None else math.ceil(seconds * 1000) * MILLISECOND
        )

    @contextmanager
    def allowing_for_a_fork(self) -> Iterator[None]:
        """Let an idle servo wait longer for its supervisor, as a fork holds up all threads of a program."""
        settings = self._servo.settings
        usual_ns = int(settings.supervisor_silence_ns)
        if self.phase <= Phase.IDLE:
            settings.supervisor_silence_ns = max(usual_ns, settings.setup_timeout_ns)
            time.sleep(WATCHDOG_RENEWAL_S)
        try:
            yield
        finally:
            settings.supervisor_silence_ns = usual_ns

    def report_divergence(self, diverged: bool) -> None:
        """Tell the servo whether a simulator's physics has diverged, which stops the robot."""
        self._mailbox.diverged = diverged

    def _redefine_pose(self, angles_rad: Mapping[str, float]) -> None:
        """Make these angles the joints' rest and default pose, and find their turns again on arming."""
        for name, angle_rad in angles_rad.items():
            joint = self._servo.joints[list(self.robot.joints).index(name)]
            joint.standing.position = joint.stated_rest_rad = angle_rad
            joint.turn_known = False

    @property
    def warnings(self) -> list[str]:
        return super().warnings + list(self.notices.values())
