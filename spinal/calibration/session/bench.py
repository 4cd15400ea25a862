"""The test bench, through which every calibration step reads and moves the robot."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from spinal.api.connection import Connection, Simulation, connect
from spinal.calibration.session.partial_robot import address, as_motors, prepared_for
from spinal.calibration.session.person import Interrupted, Person, SimulatedPerson, Stalled
from spinal.calibration.session.scripted_motion import TERM, ScriptedMotion, ScriptPlayer, as_policy
from spinal.calibration.session.stop_only_operator import StopOnlyOperator
from spinal.common.errors import Refused
from spinal.common.records import Integers
from spinal.common.ros1 import Rows
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.operator.run_sequence import RunSequence
from spinal.runtime.recording.format import TickBatch
from spinal.runtime.setup.compatibility import review

if TYPE_CHECKING:
    from spinal.sim_harness.simulator import Simulator

POLL_S, FIRST_ANSWERS_S = 0.05, 0.25
READING_HZ = 10.0  # of a policy that never runs


@dataclass(frozen=True)
class MotionLog:
    """What was recorded during one scripted motion."""

    ticks: Rows  # as in a recording, a row for each servo tick
    marks: Integers  # of the script's step that each tick followed, or -1

    def marked(self, mark: int) -> Rows:
        """Return the ticks that followed the script's steps with this mark."""
        return self.ticks.compress(self.marks == mark)


class Bench:
    """One robot, real or simulated, with the person beside it."""

    def __init__(self, robot: Robot, person: Person, sim: Simulation | None = None) -> None:
        self.robot, self.person, self.sim = robot, person, sim
        self.allowed = False  # whether the person has agreed to motion, since the last interruption

    @classmethod
    def simulated(cls, robot: Robot, sim: Simulation, echo: Callable[[str], None] | None = None) -> "Bench":
        """Return a bench on virtual time, whose robot stays as each connection leaves it."""
        from spinal.sim_harness.simulator import Simulator  # MuJoCo is slow to import

        wiring = as_robot(sim.wiring or robot)
        simulator = Simulator(wiring, None, sim.faults, sim.seed, sim.variation, sim.rope)
        sim = replace(sim, lockstep=True, wiring=wiring, carried_on=simulator)
        return cls(robot, SimulatedPerson(simulator, sim.seed, echo), sim)

    @property
    def is_real(self) -> bool:
        """Whether the robot is neither simulated here nor served by `spinal sim`."""
        return self.sim is None and not self.robot.is_simulated

    @property
    def simulator(self) -> "Simulator | None":
        return self.sim.carried_on if self.sim else None

    @contextmanager
    def connect_read_only(self, robot: Robot | None = None) -> Iterator[Connection]:
        """Open a connection that never arms. By default it shows the motors' own angles."""
        robot = robot or as_motors(self.robot)
        idle = _idle_motion(robot)
        terms = {TERM: ScriptPlayer(idle)}
        with connect(
            prepared_for(robot, idle), as_policy(robot, idle), self.sim, terms, False, True
        ) as connection:
            if not connection.wait_for("idle"):
                raise Interrupted(connection.stop_message)
            yield connection

    def read(self, seconds: float, robot: Robot | None = None) -> Rows:
        """Record ticks for this long, with nothing enabled."""
        with self.connect_read_only(robot) as connection:
            reader = connection.tick_reader()
            batches = []
            connection.wait(POLL_S)  # the IMU's first samples
            reader.read()
            for _ in range(max(1, round(seconds / POLL_S))):
                connection.wait(POLL_S)
                batches.append(reader.read())
            _require_heard(connection)
        return np.concatenate([batch.ticks for batch in batches if batch])

    def require_answers(self, with_imu: bool) -> None:
        """Open the real devices for a moment, so that nobody poses a robot that cannot be read."""
        if self.sim is not None:
            return
        with self.connect_read_only() as connection:
            connection.wait(FIRST_ANSWERS_S)
            _require_heard(connection)
            if with_imu and self.robot.imu and connection.diagnostics.is_imu_silent:
                raise Interrupted("The IMU sends nothing new; check imu.driver, imu.port and imu.baud")

    def allow(self, what: str) -> None:
        """Ask the person for permission to move. Call this before each kind of motion."""
        self.allowed = self.person.confirm(f"{what} Space is the e-stop. Is everyone clear of the robot?")
        if not self.allowed:
            raise Interrupted("Nothing was moved")

    def move(self, robot: Robot, motion: ScriptedMotion, at_rest: bool = False) -> MotionLog:
        """Arm, play the motion and disable. `at_rest` vouches for the pose, as `--at-rest` does."""
        if self.sim is None and self.person.keys is None:
            raise Refused("hardware moves only while an operator can press space; use a terminal")
        if not self.allowed:
            self.allow("The robot will move.")
        self.allowed = False
        player = ScriptPlayer(motion)
        batches = []
        with ExitStack() as stack:
            connection = stack.enter_context(
                connect(prepared_for(robot, motion), as_policy(robot, motion), self.sim, {TERM: player})
            )
            connection.limit_duration(motion.longest_s)
            reader = connection.tick_reader()
            operator = StopOnlyOperator(connection, (0, 0, 0), False, at_rest, default_pose=True)
            stack.enter_context(operator.listening_to(None if self.sim else self.person))
            connection.wait_for("idle")
            batches.append(reader.read())
            dropped_while_idle = reader.dropped
            while _advance(operator.sequence):
                if player.progress.finished:
                    operator.sequence.stop()
                connection.wait(POLL_S)
                batches.append(reader.read())
        # A stop that is asked for as one motion winds down must keep the next from starting.
        stopped = connection.stop_cause or operator.signalled or operator.pressed_stop or operator.cut_off
        if connection.stop_cause == "joint_stalled" and not (
            operator.signalled or operator.pressed_stop or operator.cut_off
        ):
            raise Stalled(connection.stop_message)
        if stopped or not player.progress.finished:
            raise Interrupted(
                connection.stop_message or operator.cut_off or "The motion was stopped before its end"
            )
        if lost := reader.dropped - dropped_while_idle:
            raise Interrupted(
                f"The busy computer lost {lost / robot.servo_hz:.1f} s of this motion's readings. "
                "Close other programs, and run this step again"
            )
        self.allowed = True
        return _motion_log([batch for batch in batches if batch])


def _idle_motion(robot: Robot) -> ScriptedMotion:
    ranges = np.array([entry.range_rad or (0.0, 0.0) for entry in robot.joints.values()])
    tiny = np.full(len(ranges), 1e-3)
    return ScriptedMotion(lambda _: iter(()), ranges.mean(axis=1), tiny, tiny, tiny, 0.0, READING_HZ)


def refuse_unplayable(robot: Robot, motion: ScriptedMotion | None = None) -> None:
    """Refuse now what a connection would refuse for this motion, or without one for reading the robot."""
    motion = motion or _idle_motion(robot)
    if problems := review(prepared_for(robot, motion), as_policy(robot, motion).spec).problems:
        raise Refused("\n".join(problems))


def _advance(sequence: RunSequence) -> bool:
    try:
        return sequence.advance()
    except Refused as refusal:  # by the workspace guard
        raise Interrupted(str(refusal)) from None


def _require_heard(connection: Connection) -> None:
    if connection.stop_cause:
        raise Interrupted(connection.stop_message)
    if name := connection.diagnostics.silent_joint:
        drive = address(connection.robot.joints[name])
        raise Interrupted(f"The drive {drive} fell silent; check its power and cable")


def _motion_log(batches: list[TickBatch]) -> MotionLog:
    ticks = np.concatenate([batch.ticks for batch in batches])
    steps = np.concatenate([batch.steps for batch in batches])
    marks = np.append(-1, steps["observation"][:, -1]).astype(np.int64)
    return MotionLog(ticks, marks[np.searchsorted(steps["time_ns"], ticks["time_ns"], side="right")])
