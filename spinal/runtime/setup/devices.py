"""Opens the devices that a robot file names."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from spinal.common.errors import Refused
from spinal.common.libc import MILLISECOND, NEVER
from spinal.common.processes import Child, Priority, become_realtime
from spinal.drivers.imu_setup.listening import explain_mismatch
from spinal.drivers.inputs import estop_switches
from spinal.drivers.inputs.estop_switches import Switch
from spinal.drivers.links.link import Join
from spinal.drivers.links.shared_clock import WaitingClock
from spinal.drivers.serial_port import open_serial
from spinal.policies.policy_file import PolicyFile
from spinal.robot.guesses import next_commands
from spinal.robot.robot_file import Robot
from spinal.robot.zero_review import describe_doubts, review_zeros
from spinal.runtime.loop.memory.requests import Requests
from spinal.runtime.setup.compatibility import guesses, unacknowledged
from spinal.runtime.setup.gravity import review_gravity

SWITCH_POLL_S = 0.0005
FIRST_READING_S = 5.0
SWITCH_VALID_NS = 200 * MILLISECOND  # a reading older than this counts as pressed


@dataclass
class Devices:
    """Open descriptors, from hardware or from anything else that speaks the same bytes."""

    links: list[int]  # in the order of `Robot.joints_by_bus`
    imu: int = -1
    switches: list[Switch] = field(default_factory=list)
    claims: list[int] = field(default_factory=list)
    join: Join | None = None  # for a link that each process must open for itself
    clock: WaitingClock | None = None  # of a simulation at the other end of the links

    @property
    def descriptors(self) -> list[int]:
        return [*self.links, self.imu, *self.claims]


@contextmanager
def naming_in_refusals(robot: Robot, *fields: str) -> Iterator[None]:
    """Put the robot file's path, and a field if given, before any refusal that the block raises."""
    try:
        yield
    except Refused as refusal:
        raise Refused(": ".join([str(robot.path), *fields, str(refusal)])) from None


def refuse_guesses(robot: Robot, policy: PolicyFile) -> None:
    """Refuse to run hardware on guessed values, or on gaps that the robot file does not acknowledge."""
    if robot.is_simulated:
        return
    lines = [f"{robot.path}: {line}" for line in guesses(robot)]
    lines += [f"{robot.path}: {line}" for line in describe_doubts(robot, review_zeros(robot).doubted)]
    lines += [f"{robot.path}: {line}" for line in unacknowledged(robot)]
    if policy.spec.gravity_compensation:
        lines += [f"{robot.path}: {line}" for line in review_gravity(robot).unconfirmed]
    lines += [f"{policy.path}: {line}" for line in policy.spec.unknowns()]
    if commands := list(next_commands(robot)):
        lines += ["Next, in this order:", *(f"  {command}" for command in commands)]
    if lines:
        raise Refused("\n".join(["hardware runs no policy on values that nobody has confirmed", *lines]))


def open_devices(robot: Robot, stack: ExitStack) -> Devices:
    """Open the links, the IMU and the e-stop switches until `stack` closes."""
    with naming_in_refusals(robot):
        links = robot.link_driver.open(robot.link_configs(), stack)
    devices = Devices(links.descriptors, claims=links.claims, join=links.join, clock=links.clock)
    if robot.imu and not robot.imu.family.link:
        with naming_in_refusals(robot, "imu.port"):
            if mismatch := explain_mismatch(robot.imu.port, robot.imu.driver, robot.imu.baud):
                raise Refused(f"{robot.imu.port} {mismatch}")
            devices.imu = open_serial(robot.imu.port, robot.imu.baud, stack).fileno()
    for index, switch in enumerate(robot.estop):
        with naming_in_refusals(robot, f"estop.{index}"):
            if switch.input == "serial":
                devices.switches.append(
                    estop_switches.open_serial_switch(switch.device, str(switch.line).lower(), stack)
                )
            else:
                devices.switches.append(estop_switches.open_gpio_switch(switch.device, switch.line, stack))
    return devices


@contextmanager
def watching_switches(
    all_switches: list[Switch], mailbox: Requests, clock: Callable[[], int]
) -> Iterator[None]:
    """Poll the switches in `spinal-switch`. If that process dies or hangs, they count as pressed."""
    if not all_switches:
        yield
        return
    supervisor = os.getpid()

    def poll() -> None:
        become_realtime(Priority.ESTOP)
        while os.getppid() == supervisor:
            _read_switches(all_switches, mailbox, clock)
            time.sleep(SWITCH_POLL_S)

    child = Child("spinal-switch", poll, [switch.descriptor for switch in all_switches])
    try:
        if not _await_reading(child, mailbox):
            raise Refused("estop: the switches could not be read; check their devices")
        yield
    finally:
        child.end(grace_s=0)


def _await_reading(child: Child, mailbox: Requests) -> bool:
    deadline = time.monotonic() + FIRST_READING_S
    while mailbox.switches_closed_until_ns == NEVER:
        if child.has_ended(SWITCH_POLL_S) or time.monotonic() > deadline:
            return False
    return True


def _read_switches(all_switches: list[Switch], mailbox: Requests, clock: Callable[[], int]) -> None:
    """Extend the time for which the switches count as closed, if all of them are."""
    try:
        closed = all(switch.is_closed() for switch in all_switches)
    except OSError:
        closed = False
    mailbox.switches_closed_until_ns = clock() + SWITCH_VALID_NS if closed else 0
    # A press shorter than a tick would otherwise be overwritten unseen.
    if not closed:
        mailbox.switch_openings += 1
