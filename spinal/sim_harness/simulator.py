"""A simulated robot: its plant, emulated devices and faults. Lockstep or a socket server steps it."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spinal.common import indirect_calls, rotations
from spinal.common.errors import Refused, suggest
from spinal.common.libc import NEVER, SECOND, fence
from spinal.common.records import as_array, fill, record, shared_zeros, table
from spinal.common.ros1 import Rows, as_rows
from spinal.drivers.frames import Frame
from spinal.drivers.links.can.frame_timing import data_bitrate
from spinal.drivers.serial_port import BITS_PER_SERIAL_BYTE
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.robot.model.joint_repairs import FREE
from spinal.robot.model.kinematics import joint_addresses
from spinal.robot.model.parts import hinge_names, load_with_masses, require_joints
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_layout import copy_fields, linkage_geometries, motor_entries
from spinal.runtime.setup.servo_memory import fill_drive, standing_angle
from spinal.sim_harness import memory
from spinal.sim_harness.emulators.registry import EMULATED_DRIVES, EMULATED_IMUS
from spinal.sim_harness.fault_injection import Fault, FaultInjector
from spinal.sim_harness.memory import (
    AMBIENT_C,
    BATTERY_PERCENT,
    QUEUE_FRAMES,
    SUPPLY_V,
    EmulatedImu,
    Motor,
    Physics,
    World,
)
from spinal.sim_harness.plant import mechanics
from spinal.sim_harness.plant.falls import FallDetector
from spinal.sim_harness.plant.plant import Plant, PlantOptions, least_rotors_kg, steps_per_tick
from spinal.sim_harness.plant.rope import check_share
from spinal.sim_harness.plant.start_pose import put_in_start_pose
from spinal.sim_harness.plant.variation import Variation, apply_measured, vary

FLUSH_STEPS = 10  # of physics, between two writes of the frame log
TRAIL_POSES = 1000
QUEUES_PER_BUS = 3
FRAMES_PER_STEP = 32  # on one bus: a step is at most 1 ms, and an empty frame takes 55 µs


@dataclass(frozen=True)
class SimulatedOutcome:
    """What the simulated robot truly did in a run."""

    fell: bool
    mean_velocity: tuple[float, float, float] | None  # None for a fixed base, or a run of under 2 s
    max_tilt_rad: float
    objects_m: dict[str, list[float]]  # the position of each free body beside the robot


class Simulator:
    """Builds the plant, and the emulated drives, buses and IMU that a robot file describes."""

    def __init__(
        self,
        wiring: Robot,
        spec: PolicySpec | None = None,
        faults: Iterable[Fault | str] = (),
        seed: int = 0,
        variation: Variation | None = None,
        rope: float = 0.0,
        handled: bool = False,
    ) -> None:
        """Build the robot that `wiring` truly describes. `spec` gives a start pose, and the feet.

        `rope` is the share of its weight that a rope carries. At 1 it hangs clear of the floor.
        A `handled` robot can be hung up and held later.
        """
        check_share(rope)
        self.rope_share = rope
        self.wiring, self.buses = wiring, wiring.joints_by_bus()
        entries = {name: wiring.joints[name] for names in self.buses.values() for name in names}
        original = load_with_masses(wiring.model_path).model
        require_joints(original, wiring)
        self.steps_per_tick = steps_per_tick(
            wiring.period_ns / SECOND, original.opt.timestep if original.nu else 1
        )
        self.step_ns = wiring.period_ns // self.steps_per_tick
        hinges = _motor_hinges(wiring, original)
        serial = [each.joints for each in wiring.linkages.values() if not each.motor_hinges]
        options = PlantOptions(
            wiring.model_path,
            {hinges[name]: entry.ranges.torque_nm * entry.ratio for name, entry in entries.items()},
            floating=not wiring.fixed_base,
            tethered=wiring.needs_support and rope < 1,
            roped=rope > 0,
            handled=handled,
            feet=spec.feet if spec else (),
            posed=_must_start_at_rest(wiring) or rope == 1,
            coupled={name: joints for joints in serial for name in joints},
            leaders=list(entries) if len(serial) < len(wiring.linkages) else (),
            endless=[name for name, entry in entries.items() if entry.continuous],
            least_rotors_kg=least_rotors_kg(entries),
            terrain=variation.terrain(seed) if variation else None,
            payload=variation.payload(spec.tip if spec else None) if variation else None,
        )
        self.plant = Plant(options, self.step_ns / SECOND, _start_pose(wiring, spec))
        if self.plant.floating and not self.plant.can_stand and rope < 1:
            raise Refused(
                f"{wiring.model_path}: the robot has no collision shape to stand on; "
                f"give its feet some, or set fixed_base: true in {wiring.path}"
            )
        if spec:
            put_in_start_pose(self.plant, spec, seed)
        self._objects = _free_objects(self.plant)
        self.world = world = _allocate(self.plant, options, len(self.buses))
        fill(world.clock, step_ns=self.step_ns, random_state=seed * 2_654_435_761 % 0x7FFF_FFFE + 1)
        self._set_up_buses()
        self._set_up_couplings(list(entries))
        try:
            self._set_up_motors(list(entries), hinges)
            self._set_up_imu(original)
        except ValueError as error:
            raise Refused(f"{wiring.path}: cannot be simulated: {error}") from None
        apply_measured(self.plant, world, [entry.measured for entry in entries.values()])
        if variation:
            vary(self.plant, world, variation, seed)
        if rope and self.plant.floating:
            self.plant.start_on_rope(rope)
        self.falls = FallDetector(self.plant, world, wiring.joints, _standing_pose(wiring, spec))
        self.faults = FaultInjector(wiring, world, faults)
        self.motors, self._poses_read = self.faults.motors, 0
        self.feed_signals: Callable[[], None] | None = None  # called before each step of the physics

    def _set_up_buses(self) -> None:
        first = 0
        for number, (bus, names) in enumerate(self.buses.items()):
            emulated = self.world.buses[number]
            fill(emulated, first_motor=first, motor_count=len(names), bitrate=self.wiring.buses[bus].bitrate)
            emulated.data_bitrate = data_bitrate(self.wiring.link_config(bus))
            for place, queue in enumerate((emulated.commands, emulated.replies, emulated.held)):
                queue.first = (QUEUES_PER_BUS * number + place) * QUEUE_FRAMES
            first += len(names)

    def _set_up_couplings(self, names: Sequence[str]) -> None:
        model, world, couplings = self.plant.model, self.world, iter(self.world.couplings)
        for linkage in (each for each in linkage_geometries(self.wiring) if not each.entry.motor_hinges):
            addresses, count = joint_addresses(model, linkage.entry.joints), len(linkage.entry.joints)
            jacobian = linkage.jacobian([0.0] * count)
            for place, name in enumerate(linkage.entry.joints):
                coupling, index = next(couplings), names.index(name)
                first = model.tendon_adr[model.actuator_trnid[index, 0]]
                fill(
                    coupling, motor=index, count=count, first_coefficient=first, is_crank=bool(linkage.ankle)
                )
                coupling.qpos[:count] = addresses.qpos
                coupling.dof[:count] = addresses.dofs
                if linkage.ankle:
                    copy_fields(coupling.rod, (linkage.ankle.first, linkage.ankle.second)[place])
                model.wrap_prm[first : first + count], world.motors[index].coupled = jacobian[place], True
                mechanics.couple(coupling, world.motors[index], world.physics)

    def _set_up_motors(self, names: Sequence[str], hinges: Mapping[str, str]) -> None:
        addresses = joint_addresses(self.plant.model, [hinges[name] for name in names])
        for index, (name, motor) in enumerate(zip(names, self.world.motors, strict=True)):
            entry = self.wiring.joints[name]
            fill_drive(motor.drive, entry)
            bus = self.world.buses[list(self.buses).index(entry.bus)]
            fill(motor, bitrate=bus.bitrate, data_bitrate=bus.data_bitrate)
            fill(motor, qpos=addresses.qpos[index], dof=addresses.dofs[index], powered=True, strength=1.0)
            fill(motor, gear=entry.gear, zero_rad=entry.zero_rad, per_rad=entry.per_rad)
            motor.rated_torque_nm = entry.rated_torque_nm or entry.max_torque_nm / (1 if entry.grips else 2)
            identity = entry.identity or zlib.crc32(name.encode())
            fill(motor.drive, temperature_c=AMBIENT_C, voltage_v=SUPPLY_V, identity=identity)
            mechanics.read_encoder(motor, self.world.physics, index)
            emulator = EMULATED_DRIVES.find(entry.family.name)
            if emulator.answer and emulator.tend:
                motor.answer_address = indirect_calls.address_of(emulator.answer, Motor, Frame, Frame)
                motor.tend_address = indirect_calls.address_of(emulator.tend, Motor, int, Frame)
            emulator.boot(motor)

    def _set_up_imu(self, original: Any) -> None:
        if not (entry := self.wiring.imu):
            return
        imu, mount = self.world.imu, rotations.from_rpy_deg(*entry.mount_rpy_deg)
        fill(imu, fitted=True, noise=1.0, mount=mount, period_ns=round(SECOND / entry.sample_hz), body=-1)
        imu.gyro_bias[:] = entry.gyro_bias_rad_s
        if not entry.family.link:
            imu.line_ns = entry.family.sample_bytes * BITS_PER_SERIAL_BYTE * SECOND // entry.baud
            imu.writer = indirect_calls.address_of(EMULATED_IMUS.find(entry.driver), EmulatedImu, int)
        if entry.behind:
            imu.body = body = original.joint(list(entry.behind)[-1]).bodyid[0]
            imu.body_to_base[0] = 1.0
            while body not in (self.plant.base, 0):
                undo = rotations.inverse(original.body_quat[body])
                imu.body_to_base[:], body = (
                    rotations.product(imu.body_to_base, undo),
                    original.body_parentid[body],
                )

    def set_data_rates(self, robot: Robot) -> None:
        """Set the host's CAN adapters as this robot file says, which may differ from the drives' settings."""
        for name, emulated in zip(self.buses, self.world.buses, strict=True):
            if name in robot.joints_by_bus():
                emulated.data_bitrate = data_bitrate(robot.link_config(name))

    def read_base_poses(self) -> Rows | None:
        """Return the base's poses since the last call, or None for a fixed base."""
        end = int(self.world.clock.poses)
        fence()
        numbers, self._poses_read = np.arange(max(self._poses_read, end - TRAIL_POSES + 1), end), end
        poses = as_array(self.world.trail).take(numbers, mode="wrap")
        return as_rows({name: poses[name] for name in memory.BasePose.__annotations__}) if end else None

    def outcome(self) -> SimulatedOutcome:
        measures = self.world.measures
        vx, vy, yaw_rate = (measures.velocity_sum / max(1, measures.samples)).tolist()
        return SimulatedOutcome(
            bool(measures.fell),
            (vx, vy, yaw_rate) if measures.samples else None,
            float(measures.max_tilt_rad),
            dict(zip(self._objects, as_array(self.world.objects)["position"].tolist(), strict=True)),
        )


def bus_numbers(robot: Robot, simulator: Simulator) -> list[int]:
    """Return, for each bus that the runtime uses, the number of the simulator's bus of that name."""
    known = list(simulator.buses)
    for name in robot.joints_by_bus():
        if name not in known:
            raise Refused(
                f"{simulator.wiring.path}: buses: no drive is on '{name}' of {robot.path}; use the same names"
            )
    return [known.index(name) for name in robot.joints_by_bus()]


def _motor_hinges(wiring: Robot, model: Any) -> dict[str, str]:
    """Return, for each joint, the hinge of the model that its motor sits on."""
    hinges = {name: name for name in wiring.joints}
    spare = [name for name in hinge_names(model) if name and name not in wiring.joints]
    for key, linkage in wiring.linkages.items():
        where = f"{wiring.path}: linkages.{key}.motor_hinges: {wiring.model}"
        for name, hinge in zip(linkage.joints, linkage.motor_hinges or (), strict=False):
            if hinge not in [*spare, name]:
                advice = suggest(hinge, spare) if spare else "leave this key out for a serial model"
                raise Refused(f"{where} has no hinge '{hinge}' to spare for a motor; {advice}")
            hinges[name], spare = hinge, [each for each in spare if each != hinge]
        if linkage.motor_hinges and not model.neq:
            raise Refused(f"{where} has no equality that ties the motors to the joints; add them")
    return hinges


def _must_start_at_rest(wiring: Robot) -> bool:
    """Return whether a joint must be close to its rest pose to tell which turn its motor is on."""
    for entry in motor_entries(wiring).values():
        low, high = entry.range_rad or (0.0, 0.0)
        span = high - low + 2 * wiring.safety.range_margin_rad * entry.per_rad
        if entry.turn_rad < min(math.inf if entry.slides else math.pi * 1.5, span):
            return True
    return False


def _standing_pose(wiring: Robot, spec: PolicySpec | None) -> dict[str, float]:
    trained = {joint.name: joint for joint in spec.resolved_joints()} if spec else {}
    angles = {name: standing_angle(entry, trained.get(name)) for name, entry in wiring.joints.items()}
    return {name: angle for name, angle in angles.items() if angle is not None}


def _start_pose(wiring: Robot, spec: PolicySpec | None) -> Mapping[str, float]:
    angles = _standing_pose(wiring, spec)
    if _must_start_at_rest(wiring):
        angles |= {name: each.rest_rad for name, each in wiring.joints.items() if each.rest_rad is not None}
    return angles


def _free_objects(plant: Plant) -> dict[str, int]:
    """Return, for each free body beside the robot, where its position is in `qpos`."""
    model = plant.model
    joints = np.flatnonzero((model.jnt_type == FREE) & (model.jnt_bodyid != plant.base))
    bodies = zip(model.jnt_bodyid[joints].tolist(), model.jnt_qposadr[joints].tolist(), strict=True)
    return {model.body(body).name or f"body {body}": address for body, address in bodies}


def _allocate(plant: Plant, options: PlantOptions, buses: int) -> World:
    model, data, tethered = plant.model, plant.data, plant.tether >= 0
    addresses = list(_free_objects(plant).values())
    physics = Physics(
        qpos=data.qpos,
        qvel=data.qvel,
        qacc=data.qacc,
        ctrl=data.ctrl,
        actuator_force=data.actuator_force,
        actuator_bias=model.actuator_biasprm,
        tendon_coefficients=model.wrap_prm,
        applied_force=data.xfrc_applied[plant.base],
        gravity=model.opt.gravity,
        equality_active=data.eq_active.view(np.bool_),
        tether_position=data.mocap_pos[-1] if tethered else np.zeros(3),
        tether_orientation=data.mocap_quat[-1] if tethered else np.zeros(4),
        foot_sensors=data.sensordata,
        body_orientation=data.xquat,
        body_velocity=data.cvel,
    )
    world = World(
        clock=record(memory.SimulationClock),
        support=record(memory.SupportState),
        measures=record(memory.RunMeasures),
        imu=record(memory.EmulatedImu),
        onboard=record(memory.OnboardComputer),
        motors=table(memory.Motor, len(options.torque_ranges_nm)),
        couplings=table(memory.LinkageMotor, len(options.coupled)),
        buses=table(memory.EmulatedBus, buses),
        queued=table(memory.QueuedFrame, QUEUES_PER_BUS * buses * QUEUE_FRAMES),
        passed=table(memory.QueuedFrame, buses * QUEUE_FRAMES),
        log=table(Frame, 2 * buses * FLUSH_STEPS * FRAMES_PER_STEP),
        trail=table(memory.BasePose, TRAIL_POSES),
        foot_contacts=shared_zeros(len(options.feet)),
        objects=table(memory.FreeObject, len(addresses)),
        physics=physics,
    )
    for each, address in zip(world.objects, addresses, strict=True):
        fill(each, qpos=address, position=data.qpos[address : address + 3])
    fill(world.clock, base_qpos=plant.base_qpos, base_dof=plant.base_dof)
    fill(world.clock, tether=plant.tether, first_enabled_ns=NEVER)
    fill(world.support, standing_ns=NEVER, policy_start_ns=NEVER, policy_end_ns=NEVER, supporting=True)
    if options.handled:
        world.support.supporting = plant.starts_tethered
    fill(world.onboard, battery_percent=BATTERY_PERCENT)
    return world
