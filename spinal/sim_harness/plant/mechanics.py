"""Passes the drives' commands to MuJoCo before each physics step, and reads the sensors after it."""

from spinal.common import rotations
from spinal.common.kernels import inner, separate
from spinal.common.libc import NEVER, SECOND, fence
from spinal.drivers.drive import torque_of
from spinal.robot.linkages import ankle
from spinal.sim_harness.emulators import imu
from spinal.sim_harness.memory import AMBIENT_C, LinkageMotor, Motor, Physics, World, noise

RATED_RISE_C = 45.0  # above ambient, in the end, at rated torque
THERMAL_TIME_S = 120.0
FAULT_HEATING_C_S = 25.0
SCORED_AFTER_NS = 2 * SECOND
TRAIL_NS = SECOND // 100
IMPOSSIBLE_SPEED = 1e4  # in rad/s or m/s
IMPOSSIBLE_CHANGE_RAD_S = 150.0  # of a driven joint's speed, in one physics step
CHATTER_RAD_S, CHATTER_STEPS = 20.0, 4  # changes of speed this large, each against the one before
DELAY_SLOPE = 8  # a delay builds up and drains over eight times its length, as a queue would


@separate
def actuate(world: World) -> bool:
    """Set up the next physics step. Return False while the robot is still held in its start pose."""
    clock, physics = world.clock, world.physics
    for index, motor in enumerate(world.motors):
        pushes = motor.drive.setpoint.kp != 0.0 or motor.drive.setpoint.torque != 0.0
        if motor.drive.enabled and (pushes or not clock.holds_damped):
            clock.first_enabled_ns = min(clock.first_enabled_ns, clock.now_ns)
        # MuJoCo runs the drive's PD as an affine actuator, which it integrates implicitly.
        wanted, gear = motor.drive.setpoint, motor.gear
        at_zero = wanted.position + motor.lost_rad + gear * (motor.zero_rad - motor.offset_rad)
        kp, kd, torque = (
            wanted.kp * motor.strength,
            wanted.kd * motor.strength,
            wanted.torque * motor.strength,
        )
        physics.ctrl[index] = gear * (kp * at_zero + kd * wanted.velocity + torque)
        physics.actuator_bias[index, 1] = -kp * gear**2
        physics.actuator_bias[index, 2] = -kd * gear**2
        if motor.encoder_frozen or motor.makes_no_torque or motor.reversed:
            physics.ctrl[index] = gear * motor.strength * _faulty_torque(motor)
            physics.actuator_bias[index, 1] = physics.actuator_bias[index, 2] = 0.0
    for bus in world.buses:
        slope_ns = clock.step_ns // DELAY_SLOPE
        bus.delay_ns += min(max(bus.wanted_delay_ns - bus.delay_ns, -slope_ns), slope_ns)
    rotations.store(physics.applied_force, world.support.push_n)
    if clock.tether >= 0:
        if not physics.equality_active[clock.tether]:  # it takes hold wherever the robot is
            rotations.store(physics.tether_position, physics.qpos[clock.base_qpos : clock.base_qpos + 3])
            rotations.store(
                physics.tether_orientation, physics.qpos[clock.base_qpos + 3 : clock.base_qpos + 7]
            )
        physics.equality_active[clock.tether] = world.support.supporting
    return clock.first_enabled_ns != NEVER and not world.support.diverged


@inner
def _intended_torque(motor: Motor) -> float:
    """Return the torque that the drive's PD computes from its own encoder."""
    drive, largest = motor.drive, motor.drive.scales.torque.high
    return min(max(torque_of(drive.setpoint, drive.position, drive.velocity), -largest), largest)


@inner
def _faulty_torque(motor: Motor) -> float:
    if motor.makes_no_torque:
        return 0.0
    return -_intended_torque(motor) if motor.reversed else _intended_torque(motor)


@separate
def measure(world: World) -> None:
    """Update the encoders, temperatures, IMU and the run's measures after a physics step."""
    world.support.diverged |= _has_diverged(world)
    if world.support.diverged:  # the devices keep their last true readings, so that none takes the blame
        return
    for coupling in world.couplings:
        couple(coupling, world.motors[coupling.motor], world.physics)
    for index, motor in enumerate(world.motors):
        read_encoder(motor, world.physics, index)
        if (motor.position_noise_rad or motor.velocity_noise_rad_s) and not motor.encoder_frozen:
            motor.drive.position += noise(world.clock, motor.gear * motor.position_noise_rad)
            motor.drive.velocity += noise(world.clock, motor.gear * motor.velocity_noise_rad_s)
        _heat(motor, world.clock.step_ns / SECOND)
    rotations.store(world.foot_contacts, world.physics.foot_sensors)
    for each in world.objects:
        rotations.store(each.position, world.physics.qpos[each.qpos : each.qpos + 3])
    imu.sample(world)
    if world.clock.base_qpos >= 0:
        _update_measures(world)


@inner
def _has_diverged(world: World) -> bool:
    """Return whether the last step gave speeds that come from the integrator, and from no mechanism."""
    for speed in world.physics.qvel:
        if not abs(speed) < IMPOSSIBLE_SPEED:  # also NaN
            return True
    for motor in world.motors:
        change = (world.physics.qvel[motor.dof] - motor.last_speed_rad_s) / motor.per_rad
        if abs(change) > CHATTER_RAD_S and change * motor.last_change_rad_s < 0:
            motor.reversals += 1
        else:
            motor.reversals = 0
        motor.last_speed_rad_s, motor.last_change_rad_s = world.physics.qvel[motor.dof], change
        if abs(change) > IMPOSSIBLE_CHANGE_RAD_S or motor.reversals >= CHATTER_STEPS:
            return True
    return False


@inner
def couple(coupling: LinkageMotor, motor: Motor, physics: Physics) -> None:
    """Compute a linkage motor's output from the serial model's joints, and update its tendon."""
    slopes, qpos = physics.tendon_coefficients[coupling.first_coefficient :], physics.qpos
    if coupling.is_crank:
        pose = qpos[coupling.qpos[0]], qpos[coupling.qpos[1]]
        angle = ankle.crank_angle(coupling.rod, pose)
        error = ankle.length_error(coupling.rod, pose, angle)
        # A serial model can go where no rod could. The crank then carries on as it last moved.
        if ankle.crank_leverage(coupling.rod, error[3]) > ankle.LEAST_LEVERAGE:
            slopes[0], slopes[1] = ankle.slopes(error)
            motor.offset_rad = angle - slopes[0] * pose[0] - slopes[1] * pose[1]
    motor.output_rad, motor.output_rad_s = motor.offset_rad, 0.0
    for place in range(coupling.count):
        motor.output_rad += slopes[place] * qpos[coupling.qpos[place]]
        motor.output_rad_s += slopes[place] * physics.qvel[coupling.dof[place]]


@inner
def read_encoder(motor: Motor, physics: Physics, index: int) -> None:
    """Set the position, velocity and torque that a drive reports."""
    drive = motor.drive
    angle = motor.output_rad if motor.coupled else physics.qpos[motor.qpos]
    if motor.encoder_frozen:
        drive.velocity = 0.0
    else:
        drive.position = motor.gear * (angle - motor.zero_rad) - motor.lost_rad
        drive.velocity = motor.gear * (motor.output_rad_s if motor.coupled else physics.qvel[motor.dof])
    drive.torque = physics.actuator_force[index] / (motor.gear * motor.strength)
    if motor.reversed or motor.reports_command:
        drive.torque = _intended_torque(motor)
    motor.peak_torque_nm = max(motor.peak_torque_nm, abs(physics.actuator_force[index]))


@inner
def _heat(motor: Motor, step_s: float) -> None:
    drive = motor.drive
    settled_c = AMBIENT_C + RATED_RISE_C * (drive.torque * motor.gear / motor.rated_torque_nm) ** 2
    drive.temperature_c += (settled_c - drive.temperature_c) * step_s / THERMAL_TIME_S
    if drive.temperature_c < motor.heat_to_c:
        drive.temperature_c += FAULT_HEATING_C_S * step_s


@inner
def _update_measures(world: World) -> None:
    clock, support, measures = world.clock, world.support, world.measures
    pose, twist = world.physics.qpos[clock.base_qpos :], world.physics.qvel[clock.base_dof :]
    rotations.store(measures.linear_velocity, rotations.rotate(rotations.inverse(pose[3:7]), twist))
    if clock.now_ns % TRAIL_NS < clock.step_ns:
        sample = world.trail[clock.poses % len(world.trail)]
        rotations.store(sample.position, pose[:3])
        rotations.store(sample.orientation, pose[3:7])
        rotations.store(sample.linear_velocity, measures.linear_velocity)
        sample.time_ns = clock.now_ns
        fence()
        clock.poses += 1
    if support.watching:
        tilt_rad = rotations.tilt_rad(pose[3:7])
        if support.has_reference:
            tilt_rad = rotations.tilt_against_rad(pose[3:7], support.reference_gravity)
        measures.max_tilt_rad = max(measures.max_tilt_rad, tilt_rad)
    if support.policy_start_ns + SCORED_AFTER_NS <= clock.now_ns < support.policy_end_ns:
        vx, vy, _ = rotations.rotate(rotations.about_vertical(-rotations.heading_rad(pose[3:7])), twist)
        measures.velocity_sum[0] += vx
        measures.velocity_sum[1] += vy
        measures.velocity_sum[2] += rotations.rotate(pose[3:7], twist[3:6])[2]
        measures.samples += 1
