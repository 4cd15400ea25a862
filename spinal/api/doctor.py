"""The checks of the host, alone or against a robot file."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, SECOND
from spinal.robot.guesses import next_commands
from spinal.robot.rate_checks import servo_silence_ns
from spinal.robot.robot_file import Robot, as_robot
from spinal.robot.safety_entry import SafetyEntry
from spinal.runtime.doctor.can_links import check_can
from spinal.runtime.doctor.findings import Finding, Level
from spinal.runtime.doctor.host_files import Host
from spinal.runtime.doctor.ports import check_ports
from spinal.runtime.doctor.realtime import (
    Jitter,
    check_governor,
    check_realtime,
    judge_jitter,
    measure_jitter,
)

MAX_SECONDS = 600


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` has found."""

    findings: list[Finding]
    jitter: Jitter | None  # None if it was not measured

    @property
    def problems(self) -> list[str]:
        """The findings that would stop a run."""
        return [f"{each.subject}: {each.message}" for each in self.findings if each.level == Level.PROBLEM]

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, object]:
        return {"ok": self.ok, "problems": self.problems, **asdict(self)}


def _check_file(robot: Robot) -> Iterator[Finding]:
    """Yield what `check` finds in the robot file with any policy: its problems, and what hardware refuses."""
    from spinal.runtime.setup.compatibility import guesses, unacknowledged  # numba is slow to import
    from spinal.runtime.setup.robot_review import robot_problems, zero_findings

    edited, outdated = zero_findings(robot)
    for line in robot_problems(robot) + edited:
        yield Finding("robot_file", str(robot.path), Level.PROBLEM, line.removeprefix(f"{robot.path}: "))
    for line in outdated:
        yield Finding("robot_file", str(robot.path), Level.WARNING, line)
    if not robot.is_simulated and (commands := tuple(next_commands(robot))):
        fields = [line.partition(":")[0] for line in guesses(robot) + unacknowledged(robot)]
        message = f"hardware runs no policy until these are confirmed: {', '.join(dict.fromkeys(fields))}"
        yield Finding("guesses", str(robot.path), Level.WARNING, message, commands)


def doctor(
    robot: Robot | Path | str | None = None, *, seconds: float = 2.0, host: Host | None = None
) -> Diagnosis:
    """Check the host and the robot file, and time a loop for `seconds` unless that is 0.

    It changes nothing, sends no frame and opens no port. It asks a Unitree robot what it is.
    """
    if not 0 <= seconds <= MAX_SECONDS:
        raise Refused(f"seconds: {seconds:g} should be from 0 to {MAX_SECONDS}")
    robot, host = None if robot is None else as_robot(robot), host or Host()
    scheduling = [check_realtime(host), check_governor(host)]
    findings = [
        *(_check_file(robot) if robot else ()),
        *check_can(host, robot),
        *check_ports(host, robot),
        *scheduling,
    ]
    if not seconds:
        return Diagnosis(findings, None)
    period_ns = robot.period_ns if robot else round(SECOND / Robot.model_fields["servo_hz"].default)
    silence_ns = servo_silence_ns(robot) if robot else SafetyEntry().servo_silence_ms * MILLISECOND
    jitter = measure_jitter(period_ns, seconds)
    remedies = tuple(command for each in scheduling for command in each.fix)
    return Diagnosis([*findings, judge_jitter(jitter, silence_ns, remedies)], jitter)
