"""Fills the servo's memory from a robot file and a policy's spec. Joints are matched by name."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spinal.common import indirect_calls, rotations
from spinal.common.libc import MILLISECOND, NEVER, SECOND
from spinal.common.records import as_array, fill, paged_rows, paged_table, record, shared_zeros, table
from spinal.drivers.drive import Actuation, Drive, StopMethod
from spinal.drivers.imu import ImuReader, SerialBytes
from spinal.drivers.links.link import LinkMemory, LinkState, packets_like
from spinal.policies.pipeline.io import PolicyIO, allocate_sized
from spinal.policies.spec.command import VELOCITY, Command
from spinal.policies.spec.command_entry import MAX_COMMAND
from spinal.policies.spec.policy_spec import PolicySpec, ResolvedJoint
from spinal.policies.spec.signals import TIP_POSE, start_of
from spinal.robot.device_entries import JointEntry
from spinal.robot.rate_checks import servo_silence_ns
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages import linkage_layout
from spinal.runtime.loop import switching
from spinal.runtime.loop.linkage import motor_of
from spinal.runtime.loop.memory.exchange import SAVED_BYTES, PolicyExchange, StepResult, StepResults
from spinal.runtime.loop.memory.imu import Imu, ImuHinge
from spinal.runtime.loop.memory.joints import Joint, Linkage, LinkageMember
from spinal.runtime.loop.memory.profiles import SLOTS, Capacity, CommandRules, JointProfile, PolicyProfile
from spinal.runtime.loop.memory.requests import Requests
from spinal.runtime.loop.memory.rings import (
    EventRings,
    JointSample,
    RingCounts,
    StepArrays,
    StepSample,
    TickSample,
)
from spinal.runtime.loop.memory.servo import Servo, ServoStatus, Settings
from spinal.runtime.loop.memory.stream import MAX_ROWS, Waypoint
from spinal.runtime.setup.gravity import gravity_model
from spinal.runtime.setup.skill_rules import fill_skill_rules
from spinal.runtime.setup.stale_rules import fill_stale_rules
from spinal.runtime.streams.stream_layout import allocate_stream, fill_stream

RING_S = 2.0
SPARE_STEPS = 4
# Steps for each tick, when a step's row has room for any loaded policy and takes 25 kB. If one steps in every
# tick, the recorder may lag by only this share of `RING_S`.
LOADED_STEP_SHARE = 1 / 3
IMU_RING_BYTES = 1 << 19
FOR_LOADS = Capacity(
    SLOTS,
    joints=0,
    signals=2048,
    observed=2048,
    actions=128,
    rate_hz=0.0,
    command=MAX_COMMAND,
    stream_rows=MAX_ROWS,
)


def capacity_for(robot: Robot, specs: Sequence[PolicySpec], loadable: bool = False) -> Capacity:
    """Return the memory that these policies need, and any that may be loaded later."""
    needs = [
        Capacity(
            len(specs),
            len(each.joints),
            sum(each.signal_layout().values()),
            each.observation_size(),
            each.action_size(),
            each.rate_hz,
            max(each.resolved_command().size, len(VELOCITY)),
            MAX_ROWS if each.stream else 0,
        )
        for each in specs
    ]
    if loadable:
        needs.append(FOR_LOADS._replace(joints=len(robot.joints), rate_hz=robot.servo_hz * LOADED_STEP_SHARE))
    elif len(specs) > 1:  # each switch adds a step
        needs.append(needs[0]._replace(rate_hz=robot.servo_hz))
    return Capacity._make(map(max, zip(*needs, strict=True)))


def assemble(robot: Robot, spec: PolicySpec, capacity: Capacity | None = None) -> Servo:
    """Build a servo that can tick, with this policy active. They must have passed `compatibility.review`."""
    servo = lay_out(robot, spec, capacity or capacity_for(robot, [spec]))
    for entry, joint in zip(robot.joints.values(), servo.joints, strict=True):
        robot.link_driver.load_family(servo.drives[joint.drive], entry.family)
    if robot.imu and robot.imu.family.scan:
        servo.imu.reader.scanner = indirect_calls.address_of(robot.imu.family.scan, ImuReader, int)
    return servo


def install(servo: Servo, robot: Robot, spec: PolicySpec, number: int) -> None:
    """Fill a free slot, so that the servo can switch to this policy. It may be ticking."""
    own, slot = lay_out(robot, spec), number % len(servo.profiles)
    own.profiles[0].sizes.number = number
    joint_profiles_of(servo, number)[:] = own.joint_profiles
    servo.profiles[slot] = own.profiles[0]


def joint_profiles_of(servo: Servo, number: int) -> NDArray[Any]:
    """Return an installed policy's profiles: the joints', and then the motors'."""
    return np.asarray(
        as_array(servo.joint_profiles).reshape(len(servo.profiles), -1)[number % len(servo.profiles)]
    )


def lay_out(robot: Robot, spec: PolicySpec, capacity: Capacity | None = None) -> Servo:
    """Allocate and fill the servo's memory, without compiling its drivers, so that it must not tick.

    Without `capacity` it has no rings, and is quick to make.
    """
    configs = robot.link_configs()
    links = robot.link_driver.allocate(configs, robot.period_ns)
    hinges = robot.imu.behind if robot.imu else {}
    count = len(robot.joints)
    ring = round(RING_S * robot.servo_hz) if capacity else 0
    capacity = capacity or capacity_for(robot, [spec])
    io = allocate_sized(
        capacity.joints, capacity.signals, capacity.observed, capacity.actions, capacity.command
    )
    io.target_position[: len(spec.joints)] = [joint.default_rad for joint in spec.resolved_joints()]
    linked = linkage_layout.linked_names(robot)
    servo = Servo(
        settings=_settings(robot),
        status=record(ServoStatus),
        mailbox=record(Requests),
        joints=table(Joint, count),
        linkages=table(Linkage, len(robot.linkages)),
        members=table(LinkageMember, len(linked)),
        motors=table(Joint, len(linked)),
        drives=table(Drive, count),
        joint_of_drive=shared_zeros(count, int),
        links=table(LinkState, len(configs)),
        codec=links.codec,
        imu=record(Imu),
        hinges=table(ImuHinge, len(hinges)),
        gravity=gravity_model(robot),
        profiles=table(PolicyProfile, capacity.slots),
        joint_profiles=table(JointProfile, capacity.slots * (count + len(linked))),
        exchange=record(PolicyExchange),
        io=io,
        results=_results(io, capacity.slots),
        stream=allocate_stream(count, capacity.stream_rows),
        inbox=links.inbox,
        imu_bytes=record(SerialBytes),
        outbox=links.outbox,
        tick_samples=table(TickSample, ring),
        joint_samples=table(JointSample, ring * count),
        rings=_rings(io, links, ring, capacity.rate_hz, count if capacity.stream_rows else 0),
    )
    _assign_drives_to_links(servo, robot)
    if robot.imu and robot.imu.family.link:
        servo.settings.imu_link_number = list(robot.joints_by_bus()).index(robot.imu.port)
    for hinge, (name, axis) in zip(servo.hinges, hinges.items(), strict=True):
        fill(hinge, joint=list(robot.joints).index(name), axis=[each / math.hypot(*axis) for each in axis])
    _fill_joints(servo, robot, spec)
    for joint, entry in zip(servo.joints, robot.joints.values(), strict=True):
        drive = servo.drives[joint.drive]
        fill_drive(drive, entry)
        drive.timeout_ns = round(robot.safety.drive_timeout_ms) * MILLISECOND
        drive.torque_limit_nm = motor_of(servo, joint).limits.torque_nm / entry.ratio
    fill(servo.imu, mount=(1, 0, 0, 0), orientation=(1, 0, 0, 0), gaps_ns=NEVER)
    if imu := robot.imu:
        fill(servo.imu, mount=rotations.from_rpy_deg(*imu.mount_rpy_deg), gyro_bias=imu.gyro_bias_rad_s)
    fill(servo.mailbox, switches_closed_until_ns=NEVER, supervised_until_ns=NEVER, signal_ns=-NEVER)
    fill(servo.status, arm_requested_ns=-NEVER, hurried_ns=NEVER, ramp_ns=1)
    fill(servo.exchange, due_ns=NEVER)
    fill_stream(servo, robot, spec)
    _fill_profile(servo, robot, spec)
    fill_skill_rules(servo, robot, spec)
    switching.adopt(servo, 0)
    fill(servo.mailbox, command_meaning=servo.settings.command.meaning, command_until_ns=-NEVER)
    return servo


def _fill_profile(servo: Servo, robot: Robot, spec: PolicySpec) -> None:
    """Fill the first policy slot from the joints."""
    profile = servo.profiles[0]
    profile.period_ns = round(SECOND / spec.rate_hz)
    profile.compensates_gravity = spec.gravity_compensation
    fill(profile.sizes, joints=len(spec.joints), signals=sum(spec.signal_layout().values()))
    fill(profile.sizes, observed=spec.observation_size(), actions=spec.action_size())
    profile.sizes.motion_index = start_of("motion_gravity", spec.signal_layout()) if spec.motion else -1
    _fill_command_rules(profile.command, spec.resolved_command())
    fill_stale_rules(profile.stale, robot, spec)
    profile.command.tip_index = start_of(TIP_POSE[0], spec.signal_layout())
    for joint_profile, joint in zip(servo.joint_profiles, [*servo.joints, *servo.motors], strict=False):
        shared = JointProfile.__annotations__.keys() & Joint.__annotations__.keys()
        fill(
            joint_profile, **{name: getattr(joint, name) for name in shared}, torque_nm=joint.limits.torque_nm
        )
    alphas = {joint.name: joint.low_pass_alpha for joint in spec.resolved_joints()}
    for joint_profile, name in zip(servo.joint_profiles, robot.joints, strict=False):
        joint_profile.low_pass_alpha = alphas.get(name, 1.0)


def _fill_command_rules(rules: CommandRules, command: Command) -> None:
    fill(rules, meaning=command.meaning, count=command.size)
    fill(rules, target_count=command.target_size, starts_at_tip=command.starts_at_tip)
    for place, axis in enumerate(command.axes):
        rules.low[place], rules.high[place] = axis.span or (-math.inf, math.inf)
        rules.rest[place] = axis.rest or 0.0
        rules.rests_on_lapse[place], rules.rests_on_stop[place] = axis.rests_on_lapse, axis.rests_on_stop


def _fill_joints(servo: Servo, robot: Robot, spec: PolicySpec) -> None:
    trained = {joint.name: joint for joint in spec.resolved_joints()}
    places = {name: index for index, name in enumerate(trained)}
    standing = {name: standing_angle(entry, trained.get(name)) or 0.0 for name, entry in robot.joints.items()}
    entries, motors = linkage_layout.joint_entries(robot, standing), linkage_layout.motor_entries(robot)
    for joint, (name, entry) in zip(servo.joints, entries.items(), strict=True):
        _fill_joint(joint, entry, trained.get(name), robot)
        joint.policy_index = places.get(name, -1)
        joint.floats = spec.gravity_compensation and _is_left_free(entry, trained.get(name))
    for motor, name in zip(servo.motors, linkage_layout.linked_names(robot), strict=True):
        _fill_joint(motor, motors[name], None, robot)
    linkage_layout.fill_linkages(servo, robot)


def _is_left_free(entry: JointEntry, trained: ResolvedJoint | None) -> bool:
    """Return whether a joint has no stiffness, and no network acts on it."""
    return trained is not None and trained.kp == 0 and trained.scale == 0 and not entry.grips


def _assign_drives_to_links(servo: Servo, robot: Robot) -> None:
    slot, indices = 0, {name: index for index, name in enumerate(robot.joints)}
    for number, (link, names) in enumerate(zip(servo.links, robot.joints_by_bus().values(), strict=True)):
        fill(link, number=number, first=slot, count=len(names))
        for name in names:
            fill(servo.joints[indices[name]], drive=slot, link_number=number)
            servo.joint_of_drive[slot] = indices[name]
            slot += 1


def _results(io: PolicyIO, slots: int) -> StepResults:
    return StepResults(
        headers=paged_table(StepResult, slots),
        doubles=paged_rows(slots, 3 * len(io.target_position) + len(io.signals), np.float64),
        singles=paged_rows(slots, len(io.action) + len(io.observation), np.float32),
        saved=shared_zeros((slots, SAVED_BYTES), np.uint8, populated=False),
    )


def _rings(io: PolicyIO, links: LinkMemory, ticks: int, policy_hz: float, streamed_joints: int) -> EventRings:
    """Allocate rings for this many ticks. They are empty if that is 0."""
    sent = ticks * len(links.outbox)
    received = steps = imu_bytes = 0
    if ticks:
        received = sent + round(RING_S * links.extra_packets_per_s)
        steps = round(RING_S * policy_hz) + SPARE_STEPS
        imu_bytes = IMU_RING_BYTES
    fields = (getattr(io, name) for name in StepArrays._fields)
    return EventRings(
        written=record(RingCounts),
        received=packets_like(links.inbox, received),
        sent=packets_like(links.outbox, sent),
        imu_bytes=shared_zeros(imu_bytes, "uint8"),
        steps=table(StepSample, steps),
        step_arrays=StepArrays._make(shared_zeros((steps, len(each)), each.dtype) for each in fields),
        waypoints=table(Waypoint, ticks * streamed_joints),
    )


def _settings(robot: Robot) -> Settings:
    safety, settings = robot.safety, record(Settings)
    for name, value in safety:
        stem, _, unit = name.rpartition("_")
        if unit in ("ms", "s") and f"{stem}_ns" in Settings.__annotations__:
            fill(settings, **{f"{stem}_ns": round(value * (MILLISECOND if unit == "ms" else SECOND))})
        elif name in Settings.__annotations__:
            fill(settings, **{name: value})
    fill(
        settings,
        period_ns=robot.period_ns,
        servo_silence_ns=servo_silence_ns(robot),
        run_for_ns=NEVER,
        needs_support=robot.needs_support,
        fixed_base=robot.fixed_base,
        has_imu=robot.imu is not None,
        imu_on_link=bool(robot.imu and robot.imu.family.link),
        has_workspace=robot.workspace is not None,
        max_tilt_rad=math.inf if robot.fixed_base else safety.max_tilt_rad,
    )
    settings.stated_tilt_rad = settings.max_tilt_rad
    # The next reply is due one period after the last.
    settings.bus_silence_ns = max(settings.bus_silence_ns + robot.period_ns, settings.drive_silence_ns)
    settings.lowest_supply_v, settings.highest_supply_v = safety.supply_v or (0.0, math.inf)
    if robot.imu:  # a packet or two may be damaged, at any rate
        settings.imu_silence_ns = max(settings.imu_silence_ns, round(4.5 * SECOND / robot.imu.sample_hz))
    settings.imu_silence_ns = max(settings.imu_silence_ns, 3 * robot.period_ns)
    return settings


def torque_limit(entry: JointEntry, trained: ResolvedJoint | None) -> float:
    """Return the lower of the robot's and training's torque limits."""
    return min(entry.max_torque_nm, (trained and trained.torque_limit_nm) or math.inf)


def standing_angle(entry: JointEntry, trained: ResolvedJoint | None) -> float | None:
    """Return where arming takes a joint, or None if no file says."""
    if trained:
        return trained.default_rad
    return next((angle for angle in (entry.hold_rad, entry.rest_rad) if angle is not None), None)


def fill_drive(drive: Drive, entry: JointEntry) -> None:
    """Set a drive's addresses, and what its model and family declare."""
    family, model = entry.family, entry.ranges
    fill(drive, can_id=entry.id, reply_id=entry.replies_on, ranges_are_read=family.reads_ranges)
    fill(drive, turn_rad=model.turn_rad, trips_at_c=model.trips_at_c)
    fill(drive, actuation=model.actuation, stop_method=model.stop_method)
    if model.actuation == Actuation.POSITION:
        drive.stiffness = model.torque_nm / model.lead_rad
    family.prepare(drive, model, family.options.model_validate(entry.options))
    if model.stop_method == StopMethod.DAMP and drive.scales.kd.high == 0.0:  # it would go limp
        drive.stop_method = StopMethod.DAMP_ON_HOST


def _fill_joint(joint: Joint, entry: JointEntry, trained: ResolvedJoint | None, robot: Robot) -> None:
    unbounded = (-math.inf, math.inf)
    low, high = entry.range_rad or unbounded
    target_low, target_high = entry.target_limits.position_rad or unbounded
    kp, kd = entry.stand_gains
    if trained and entry.continuous and entry.stand_kp is None:
        kp, kd = trained.kp, trained.kd or kd
    if entry.grips and entry.ranges.actuation == Actuation.POSITION:  # a kept grip needs its true stiffness
        kp = entry.ranges.torque_nm / entry.ranges.lead_rad * entry.ratio**2
    fill(joint.transmission, gear=entry.gear, zero_rad=entry.zero_rad)
    fill(joint.standing, position=standing_angle(entry, trained) or 0.0, kp=kp, kd=kd)
    fill(
        joint.limits,
        low_rad=low,
        high_rad=high,
        speed_rad_s=entry.max_speed_rad_s,
        torque_nm=torque_limit(entry, trained),
        stated_torque_nm=entry.max_torque_nm,
        rated_torque_nm=entry.rated_torque_nm or math.inf,
        target_low_rad=target_low,
        target_high_rad=target_high,
        target_speed_rad_s=entry.target_limits.speed_rad_s or math.inf,
        target_acceleration_rad_s2=entry.target_limits.acceleration_rad_s2 or math.inf,
    )
    fill(
        joint,
        member=-1,
        driven=trained is not None and trained.mode != "hold",
        identity=entry.identity or 0,
        per_rad=entry.per_rad,
        continuous=entry.continuous,
        grips=entry.grips,
        host_pd=(entry.pd or robot.pd) == "host",
        stated_rest_rad=math.nan if entry.rest_rad is None else entry.rest_rad,
        damping_kd=entry.fault_damping_kd(kd),
        trained_kp=trained.kp if trained else kp,
        trained_kd=trained.kd if trained else kd,
    )
