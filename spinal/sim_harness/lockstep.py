"""Runtime and simulator in one process, on virtual time: deterministic, and faster than real time."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco

from spinal.common.errors import Refused
from spinal.common.kernels import bind, inner, kernel
from spinal.common.libc import SECOND
from spinal.common.records import Record, field_view, record
from spinal.robot.robot_file import Robot
from spinal.runtime.loop import tick
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.operator.controls import Controls
from spinal.runtime.policy_host.deployment import Deployment
from spinal.runtime.streams import target_queue
from spinal.sim_harness.emulators import imu
from spinal.sim_harness.emulators.registry import EMULATED_LINKS
from spinal.sim_harness.memory import World
from spinal.sim_harness.plant import mechanics
from spinal.sim_harness.robot_holder import RobotHolder
from spinal.sim_harness.simulator import FLUSH_STEPS, Simulator, bus_numbers
from spinal.sim_harness.transport.lockstep_link import LockstepLink

STEP_REQUESTED, MOVING, NEEDS_HOLDER, TRACKS_MOTION = 1, 2, 4, 8  # flags that `_advance` returns


class LockstepClock(Record):
    """When the servo next ticks, and when the policy's result is due."""

    next_tick_ns: int
    result_ns: int
    mid_tick: bool  # the tick is half done, and Python has run the policy
    policy: int  # these two as the holder last saw them
    max_tilt_rad: float


class LockstepMemory(NamedTuple):
    """All that `_advance` uses. It is one argument, because passing each from Python costs time."""

    servo: Servo
    world: World
    timing: LockstepClock
    link: LockstepLink


@kernel
def _advance(memory: LockstepMemory) -> int:
    """Run all that happens between two physics steps, or up to a request for a policy step."""
    servo, world, timing, link = memory.servo, memory.world, memory.timing, memory.link
    clock, exchange, phase = world.clock, servo.exchange, servo.status.phase
    if not timing.mid_tick:
        mechanics.measure(world)
    if clock.now_ns + clock.step_ns // 2 >= timing.next_tick_ns:
        clock.now_ns = timing.next_tick_ns
        if not timing.mid_tick:
            _deliver_imu_bytes(servo, world)
            if tick.sense(servo, clock.now_ns, link.deliver(world, servo.inbox)):
                exchange.requested += 1
                timing.mid_tick = True
                timing.result_ns = clock.now_ns + world.support.policy_delay_ns
                return STEP_REQUESTED
        if clock.now_ns >= timing.result_ns:
            exchange.completed = exchange.requested
        target_queue.fetch(servo)
        if tick.act(servo, exchange.completed):
            link.post(world, servo.outbox)
        timing.mid_tick = False
        timing.next_tick_ns += servo.settings.period_ns
    clock.now_ns += clock.step_ns
    link.carry(world)
    imu.deliver(world.imu, clock.now_ns)
    outcome = MOVING if mechanics.actuate(world) else 0
    policy, max_tilt_rad = servo.status.policy.sizes.number, servo.settings.max_tilt_rad
    has_changed = (
        servo.status.phase != phase or policy != timing.policy or max_tilt_rad != timing.max_tilt_rad
    )
    timing.policy, timing.max_tilt_rad = policy, max_tilt_rad
    if has_changed or world.support.diverged:
        outcome |= NEEDS_HOLDER
    if servo.status.tracking.run or world.support.has_reference:
        outcome |= TRACKS_MOTION
    return outcome


@inner
def _deliver_imu_bytes(servo: Servo, world: World) -> None:
    sent, received = world.imu.sent, servo.imu_bytes
    for index in range(sent.length):
        received.content[index] = sent.content[index]
    received.length = sent.length
    sent.length = 0


def _emulated_link(robot: Robot, simulator: Simulator) -> LockstepLink:
    try:
        make_link = EMULATED_LINKS.find(robot.link_driver.name)
    except ValueError as error:
        raise Refused(f"{robot.path}: cannot be simulated: {error}") from None
    simulator.set_data_rates(robot)
    return make_link(simulator.wiring, bus_numbers(robot, simulator))


class Lockstep:
    """A run on virtual time. `controls` steers the robot, and `advance` lets time pass."""

    def __init__(self, deployment: Deployment, simulator: Simulator) -> None:
        self.deployment, self.simulator = deployment, simulator
        self.flushes: list[Callable[[], None]] = []  # called every few steps
        servo, world = deployment.servo, simulator.world
        self.controls = Controls(
            deployment.robot, deployment.active.file.spec, servo, lambda: int(world.clock.now_ns)
        )
        self._holder = RobotHolder(self.controls, world.support)
        self._policy_run = field_view(servo.exchange, "run")
        self._step_failed = field_view(servo.exchange, "failed")
        timing, period_ns = record(LockstepClock), servo.settings.period_ns
        timing.next_tick_ns = -(-world.clock.now_ns // period_ns) * period_ns
        link = _emulated_link(deployment.robot, simulator)
        self._advance = bind(_advance, LockstepMemory(servo, world, timing, link))

    @property
    def time_s(self) -> float:
        return self.controls.clock() / SECOND

    def advance(self, seconds: float) -> None:
        """Run the servo, the policy and the physics for this long."""
        simulator, step_policy = self.simulator, self.deployment.step
        model, data, faults = simulator.plant.model, simulator.plant.data, simulator.faults
        advance, feed_signals = self._advance, simulator.feed_signals
        for step in range(max(1, round(seconds * SECOND / simulator.step_ns))):
            if faults.waiting:
                faults.apply_due()
            if feed_signals:
                feed_signals()
            if (outcome := advance()) == STEP_REQUESTED:
                self._step_failed[()] = not step_policy(self._policy_run[()])
                outcome = advance()
                if outcome & TRACKS_MOTION:
                    self._holder.follow_reference()
            if outcome & MOVING:
                mujoco.mj_step(model, data)
            if step % FLUSH_STEPS == 0:
                simulator.falls.update()
                self._flush()
            if outcome & NEEDS_HOLDER:
                self._holder.handle_robot()
        self._flush()

    def _flush(self) -> None:
        for flush in self.flushes:
            flush()
