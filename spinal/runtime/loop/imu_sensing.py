"""Turns the IMU's samples into the base's orientation and motion, and rejects impossible ones."""

import math

from spinal.common import rotations
from spinal.common.kernels import inner, separate
from spinal.common.records import Floats
from spinal.drivers.imu import parse
from spinal.runtime.loop.memory.imu import Imu
from spinal.runtime.loop.memory.servo import Servo
from spinal.runtime.loop.skills import tracking

NORM_TOLERANCE = 0.05
# Above the range of any IMU that robots carry: 4000 °/s and 200 g.
MAX_RATE_RAD_S = 70.0
MAX_ACCELERATION = 2000.0


@separate
def read_imu(servo: Servo) -> None:
    """Take this tick's newest sample, if there is one and it is possible."""
    imu = servo.imu
    imu.awaited_ns += servo.settings.period_ns
    if not servo.settings.has_imu or not _has_new_sample(servo):
        return
    # A sample carries no time of arrival: it may have waited since the last tick.
    imu.gaps_ns[0], imu.gaps_ns[1] = imu.gaps_ns[1], servo.status.previous_ns - imu.heard_ns
    imu.heard_ns = servo.status.previous_ns
    sample = imu.reader.sample
    w, x, y, z = sample.orientation
    norm = math.sqrt(w * w + x * x + y * y + z * z)
    possible = abs(norm - 1.0) <= NORM_TOLERANCE and not imu.reader.doubted
    for axis in range(3):
        possible &= abs(sample.angular_velocity[axis]) <= MAX_RATE_RAD_S
        possible &= abs(sample.acceleration[axis]) <= MAX_ACCELERATION
    if possible:
        _note_change(imu)
        _take_sample(servo, (w / norm, x / norm, y / norm, z / norm))


@inner
def _has_new_sample(servo: Servo) -> bool:
    """Put the newest sample into the IMU's reader, from the source that the robot file names."""
    imu = servo.imu
    if not servo.settings.imu_on_link:
        return parse(imu.reader, servo.imu_bytes)
    if imu.from_link.fresh:
        imu.reader.sample = imu.from_link.sample
        imu.reader.doubted = imu.from_link.doubted
    return imu.from_link.fresh


@inner
def _note_change(imu: Imu) -> None:
    sample, earlier = imu.reader.sample, imu.earlier
    imu.valid_ns = imu.heard_ns
    for axis in range(3):  # a working IMU's noise shows even at rest
        if (
            sample.angular_velocity[axis] != earlier.angular_velocity[axis]
            or sample.acceleration[axis] != earlier.acceleration[axis]
        ):
            imu.changed_ns, imu.awaited_ns = imu.heard_ns, 0
    imu.earlier = sample


@inner
def _take_sample(servo: Servo, measured: rotations.Quadruple) -> None:
    """Turn the sample into the base's frame, and take out the motion of any joints between the two."""
    imu, turned = servo.imu, (1.0, 0.0, 0.0, 0.0)
    rotations.store(imu.angular_velocity, (0.0, 0.0, 0.0))
    for hinge in servo.hinges:
        joint = servo.joints[hinge.joint]
        _add(imu.angular_velocity, rotations.rotate(turned, hinge.axis), -joint.velocity)
        turned = rotations.product(turned, rotations.about(hinge.axis, joint.position))
    mount = rotations.product(turned, imu.mount)
    _add(imu.angular_velocity, rotations.rotate(mount, imu.reader.sample.angular_velocity), 1.0)
    _add(imu.angular_velocity, rotations.rotate(mount, imu.gyro_bias), -1.0)
    rotations.store(imu.acceleration, rotations.rotate(mount, imu.reader.sample.acceleration))
    rotations.store(imu.orientation, rotations.product(measured, rotations.inverse(mount)))
    if tracking.tilt_error_rad(servo) <= servo.settings.max_tilt_rad:
        imu.upright_ns, imu.tilted_samples = imu.heard_ns, 0
    else:
        imu.tilted_samples += 1


@inner
def _add(total: Floats, vector: rotations.Triple, times: float) -> None:
    for axis in range(3):
        total[axis] += times * vector[axis]
