"""Emulated `ros2_control` controllers, behind an emulated bridge. They need no ROS.

A controller keeps its last command. A position interface is a stiff servo, which makes the joint's whole
torque at the lead that the robot file allows.
"""

import math
from typing import NamedTuple

import numpy as np

from spinal.common.kernels import inner
from spinal.common.records import Integers, Record, Table, record, table
from spinal.drivers.drive import Actuation, assign
from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.packets import WORD_BYTES, BridgePacket
from spinal.drivers.links.ros2.words import get_word, joint_place, put_word
from spinal.robot.robot_file import Robot
from spinal.sim_harness.emulators.motor import Emulator, bounded, go_limp
from spinal.sim_harness.memory import Motor, World, uniform

QUEUED_COMMANDS = 512  # the longest delay and jitter that a fault can have, at 1 kHz
SERVO_LAG_S = 0.02  # a position servo's kd over its kp


class EmulatedController(Record):
    """One controller, and the state that is on its way to the host."""

    state: BridgePacket
    has_state: bool
    state_arrives_ns: int
    imu_due_ns: int  # which changes with each sample
    errors: int
    timeout_ns: int  # 0 while it is not commanded
    commanded_ns: int
    head: int  # of its queue of commands
    tail: int


class StateTimes(Record):
    """When the controllers next send their states."""

    period_ns: int
    due_ns: int


class EmulatedControllers(NamedTuple):
    """All controllers of a robot, in the order of the world's buses."""

    times: StateTimes
    controllers: Table[EmulatedController]
    commands: Table[BridgePacket]
    slots: Integers  # of each motor


def controllers_for(wiring: Robot) -> EmulatedControllers:
    configs, times = wiring.link_configs(), record(StateTimes)
    times.period_ns, controllers = wiring.period_ns, table(EmulatedController, len(configs))
    for controller, config in zip(controllers, configs, strict=True):
        controller.state.length = WORD_BYTES * joint_place(1 + max(drive.id for drive in config.drives))
    slots = np.array([drive.id for config in configs for drive in config.drives])
    return EmulatedControllers(times, controllers, table(BridgePacket, QUEUED_COMMANDS * len(configs)), slots)


@inner
def _is_lost(world: World, number: int) -> bool:
    bus = world.buses[number]
    return bus.off or (bus.loss != 0.0 and uniform(world.clock) < bus.loss)


@inner
def post(robot: EmulatedControllers, world: World, number: int, command: BridgePacket, sent_ns: int) -> None:
    """Put a host's command on its way to a controller."""
    controller, bus = robot.controllers[number], world.buses[number]
    if bus.jammed or _is_lost(world, number) or controller.tail - controller.head == QUEUED_COMMANDS:
        return
    jitter_ns = int(bus.jitter_ns * uniform(world.clock)) if bus.jitter_ns else 0
    bus.last_ready_ns = max(bus.last_ready_ns, sent_ns + bus.delay_ns + jitter_ns)
    place = number * QUEUED_COMMANDS + controller.tail % QUEUED_COMMANDS
    robot.commands[place] = command
    robot.commands[place].time_ns = bus.last_ready_ns
    controller.tail += 1


@inner
def carry(robot: EmulatedControllers, world: World, until_ns: int) -> None:
    """Give each controller the commands that have arrived, or let the bridge's timeout act."""
    for number, controller in enumerate(robot.controllers):
        while controller.head < controller.tail:
            command = robot.commands[number * QUEUED_COMMANDS + controller.head % QUEUED_COMMANDS]
            if command.time_ns > until_ns:
                break
            _obey(robot, world, number, command, until_ns)
            controller.head += 1
        # The bridge is on the host, so with the network down the controller keeps its command.
        if 0 < controller.timeout_ns < until_ns - controller.commanded_ns and not world.buses[number].off:
            controller.errors |= packets.TIMED_OUT
            _let_go(robot, world, number, until_ns, True)


@inner
def _obey(robot: EmulatedControllers, world: World, number: int, command: BridgePacket, now_ns: int) -> None:
    controller, bus = robot.controllers[number], world.buses[number]
    if get_word(command, packets.CLEARS) != 0.0:
        controller.errors = 0
    if get_word(command, packets.IS_ON) == 0.0:
        if controller.timeout_ns:
            _let_go(robot, world, number, now_ns, False)
    elif controller.errors & ~int(get_word(command, packets.ERRORS_SEEN)) == 0:
        controller.timeout_ns, controller.commanded_ns = int(get_word(command, packets.TIMEOUT_NS)), now_ns
        for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
            motor = world.motors[index]
            motor.drive.enabled, motor.fed_ns = motor.powered, now_ns
            _command(motor, bounded(get_word(command, packets.FIRST_VALUE + robot.slots[index])))


@inner
def _command(motor: Motor, value: float) -> None:
    drive = motor.drive
    if not motor.powered:
        go_limp(motor)
    elif drive.actuation == Actuation.POSITION:
        assign(drive.setpoint, value, 0.0, 0.0, drive.stiffness, drive.stiffness * SERVO_LAG_S)
    else:
        assign(drive.setpoint, 0.0, 0.0, value, 0.0, 0.0)


@inner
def _let_go(robot: EmulatedControllers, world: World, number: int, now_ns: int, is_sudden: bool) -> None:
    """End the commands with no effort. A position stays, or after a timeout becomes the measured one."""
    bus = world.buses[number]
    robot.controllers[number].timeout_ns = 0
    for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
        motor = world.motors[index]
        motor.drive.enabled, motor.released_ns = False, now_ns
        if motor.drive.actuation != Actuation.POSITION:
            go_limp(motor)
        elif is_sudden:
            _command(motor, motor.drive.position)


@inner
def measure(robot: EmulatedControllers, world: World, now_ns: int) -> None:
    """Let each controller send its state, if that is due."""
    times = robot.times
    if now_ns < times.due_ns:
        return
    times.due_ns = (now_ns // times.period_ns + 1) * times.period_ns
    for number, controller in enumerate(robot.controllers):
        if _is_lost(world, number):
            continue
        _update_state(robot, world, number)
        if not controller.has_state:
            bus = world.buses[number]
            batch_end_ns = -(-now_ns // bus.batch_ns) * bus.batch_ns if bus.batch_ns else 0
            controller.has_state, controller.state_arrives_ns = True, max(batch_end_ns, bus.held_until_ns)


@inner
def _count(state: BridgePacket, place: int) -> None:
    put_word(state, place, get_word(state, place) + 1.0)


@inner
def _update_state(robot: EmulatedControllers, world: World, number: int) -> None:
    controller, bus, imu = robot.controllers[number], world.buses[number], world.imu
    state = controller.state
    put_word(state, packets.ERRORS, float(controller.errors))
    if world.onboard.has_other_commander:
        _count(state, packets.COMMANDER_COUNT)
    for index in range(bus.first_motor, bus.first_motor + bus.motor_count):
        motor, first = world.motors[index], joint_place(robot.slots[index])
        if motor.powered and not motor.silent and math.isfinite(motor.drive.position):
            _count(state, first + packets.COUNT)
            put_word(state, first + packets.POSITION, motor.drive.position)
            put_word(state, first + packets.VELOCITY, motor.drive.velocity)
            put_word(state, first + packets.EFFORT, motor.drive.torque)
    if imu.fitted and not imu.silent and imu.due_ns != controller.imu_due_ns:
        controller.imu_due_ns = imu.due_ns
        _count(state, packets.IMU_COUNT)
        for axis in range(4):
            put_word(state, packets.ORIENTATION + axis, imu.sample.orientation[axis])
        for axis in range(3):
            put_word(state, packets.RATE + axis, imu.sample.angular_velocity[axis])
            put_word(state, packets.ACCELERATION + axis, imu.sample.acceleration[axis])


@inner
def take_state(controller: EmulatedController, now_ns: int) -> bool:
    """Return whether `controller.state` has arrived at the host since the last call."""
    has_arrived = controller.has_state and controller.state_arrives_ns <= now_ns
    controller.has_state &= not has_arrived
    return has_arrived


EMULATOR = Emulator(lambda _: None, None, None, over_current=0)
