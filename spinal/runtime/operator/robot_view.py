"""What an operator can see of the robot: its state, joints, stop and warnings."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from spinal.common import rotations
from spinal.common.libc import SECOND, fence
from spinal.common.records import Floats
from spinal.common.robot_state import RobotState
from spinal.drivers.drive import Drive
from spinal.drivers.inputs.gamepad_reports import PadReading
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.faults import Cause, damps
from spinal.runtime.loop.memory.joints import Joint
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.states import Phase, state_of
from spinal.runtime.operator.diagnostics import Diagnostics
from spinal.runtime.operator.messages import describe_fault, list_warnings
from spinal.runtime.operator.robot_state import StateReader, plain_array


class JointState(NamedTuple):
    """One joint's readings, target and limit."""

    position_rad: float
    velocity_rad_s: float
    torque_nm: float
    temperature_c: float
    target_rad: float
    torque_limit_nm: float
    voltage_v: float  # these two are 0 unless the family reports them
    identity: int


class RobotView:
    """Reads the robot and changes nothing. Every call returns at once."""

    def __init__(self, robot: Robot, servo: Servo) -> None:
        self.robot, self._servo = robot, servo
        self.diagnostics = Diagnostics(robot, servo)

    @cached_property
    def _state_reader(self) -> StateReader:
        return StateReader(self._servo)

    def read_state(self) -> RobotState:
        """Return the joints and the IMU as the newest finished tick left them."""
        return self._state_reader.read()

    def read_readings(self, after_tick: int, until_tick: int) -> Floats:
        """Return the readings of some ticks of the last second, as `MeasuredState.readings` has them."""
        return self._state_reader.readings(after_tick, until_tick)

    def remote(self) -> Callable[[], PadReading] | None:
        """Return a function that reads the robot's own remote control, if it has one."""
        driver = self.robot.link_driver
        return driver.remote(self._servo.codec) if driver.has_remote else None

    @property
    def phase(self) -> Phase:
        phase = self._servo.status.phase
        fence()
        return Phase(phase)

    @property
    def state(self) -> str:
        """The name under which users see the phase, such as `idle` or `running`."""
        state = state_of(self.phase)
        # A normal stop ends with damping too, but that is no fault.
        if state == "damping" and not damps(self._servo.status.stop, self.robot.fixed_base):
            return "stopping"
        return state

    @property
    def times_armed(self) -> int:
        return int(self._servo.status.counters.times_armed)

    @property
    def policy_time_s(self) -> float:
        """How long the policy has been running, or how long its last run was."""
        status = self._servo.status
        return float(min(status.policy.ended_ns, status.now_ns) - status.policy.started_ns) / SECOND

    @property
    def tilt_rad(self) -> float:
        """The angle between the base's z axis and the vertical."""
        return rotations.tilt_rad(self.read_state().orientation)

    @property
    def joints(self) -> dict[str, JointState]:
        """Each joint by name. The readings and targets are all from one tick."""
        state, joints = self.read_state(), plain_array(self._servo.joints, Joint)
        drives = plain_array(self._servo.drives, Drive)
        columns = {
            "position_rad": state.position,
            "velocity_rad_s": state.velocity,
            "torque_nm": state.torque,
            "temperature_c": state.temperature_c,
            "target_rad": state.target,
            "torque_limit_nm": joints["limits"]["torque_nm"],
            "voltage_v": drives["voltage_v"][joints["drive"]],
            "identity": drives["identity"][joints["drive"]],
        }
        rows = zip(*(columns[field].tolist() for field in JointState._fields), strict=True)
        return {name: JointState(*row) for name, row in zip(self.robot.joints, rows, strict=True)}

    @property
    def stop_cause(self) -> str | None:
        """The name of the fault that has stopped the robot, until a reset."""
        cause = Cause(self._servo.status.stop.cause)
        return None if cause == Cause.NONE else cause.name.lower()

    @property
    def stop_message(self) -> str | None:
        """What happened, to which joint, with which values, and what to check."""
        return describe_fault(self.robot, self._servo, self._servo.status.stop)

    @property
    def warnings(self) -> list[str]:
        return list_warnings(self.robot, self._servo)
