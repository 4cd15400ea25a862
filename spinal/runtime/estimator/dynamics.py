"""The legs' motion and inverse dynamics, by recursive Newton-Euler over a few ticks of readings.

MuJoCo could do the same, but its calls from Python would outlast the servo's wait for the policy.
"""

import math

from spinal.common.kernels import inner, separate
from spinal.common.libc import SECOND
from spinal.common.rotations import Triple, inverse, product, rotate, store
from spinal.common.vectors import cross, dot, plus, scaled
from spinal.runtime.estimator.memory import BASE, EstimatorMemory, LegLink
from spinal.runtime.loop.memory.rings import JointSample, TickSample

STOP_MARGIN_RAD = 0.01
SLIDING_RAD_S = 0.3  # dry friction has built up fully at this speed


@inner
def sample_at(memory: EstimatorMemory, tick: int) -> TickSample:
    return memory.tick_samples[tick % len(memory.tick_samples)]


@inner
def seconds_between(memory: EstimatorMemory, start: int, end: int) -> float:
    return max(1, sample_at(memory, end).time_ns - sample_at(memory, start).time_ns) / SECOND


@inner
def _reading(memory: EstimatorMemory, tick: int, link: LegLink) -> JointSample:
    ring = len(memory.tick_samples)
    return memory.joint_samples[tick % ring * (len(memory.joint_samples) // ring) + link.joint]


@inner
def update_base(memory: EstimatorMemory, start: int, end: int, specific_force: Triple) -> None:
    """Set the base's pose and velocity at tick `end`, and its mean accelerations since `start`."""
    base, before, now = memory.links[BASE], sample_at(memory, start), sample_at(memory, end)
    store(base.rotation, now.orientation)
    store(base.acceleration, specific_force)
    store(base.angular_velocity, rotate(now.orientation, now.angular_velocity))
    gained = plus(now.angular_velocity, before.angular_velocity, -1.0)
    store(
        base.angular_acceleration,
        rotate(now.orientation, scaled(gained, 1.0 / seconds_between(memory, start, end))),
    )


@separate
def update_legs(memory: EstimatorMemory, start: int, end: int) -> None:
    """Update each link's motion, and the torque that the ground must have put on its joint."""
    links, span_s = memory.links, seconds_between(memory, start, end)
    for index in range(1, len(links)):
        link = links[index]
        reading = _reading(memory, end, link)
        acceleration = (reading.velocity - _reading(memory, start, link).velocity) / span_s
        _update_motion(link, links[link.parent], reading, acceleration)
        _update_wrench(link)
        link.at_stop = not link.low_rad + STOP_MARGIN_RAD < reading.position < link.high_rad - STOP_MARGIN_RAD
        link.ground_torque = link.armature * acceleration - _mean_torque(memory, start, end, link)
    for index in range(len(links) - 1, 0, -1):
        link, parent = links[index], links[links[index].parent]
        link.ground_torque += dot(link.moment, link.world_axis)
        if link.parent != BASE:
            turning = cross(plus(link.position, parent.position, -1.0), link.force)
            store(parent.moment, plus(plus(parent.moment, link.moment, 1.0), turning, 1.0))
            store(parent.force, plus(parent.force, link.force, 1.0))


@inner
def _mean_torque(memory: EstimatorMemory, start: int, end: int, link: LegLink) -> float:
    """Return the motor's mean torque, less what the joint's own friction and spring take."""
    total = 0.0
    for tick in range(start + 1, end + 1):
        reading = _reading(memory, tick, link)
        sliding = min(max(reading.velocity / SLIDING_RAD_S, -1.0), 1.0)
        total += reading.torque - link.damping * reading.velocity - link.friction_nm * sliding
        total -= link.stiffness * (reading.position - link.relaxed_rad)
    return total / (end - start)


@inner
def acceleration_at(link: LegLink, arm: Triple) -> Triple:
    """Return the acceleration of the point that is `arm` away from the link's joint."""
    rotational = plus(
        cross(link.angular_acceleration, arm),
        cross(link.angular_velocity, cross(link.angular_velocity, arm)),
        1.0,
    )
    return plus(link.acceleration, rotational, 1.0)


@inner
def _update_motion(link: LegLink, parent: LegLink, reading: JointSample, acceleration: float) -> None:
    arm, axis = rotate(parent.rotation, link.offset), rotate(parent.rotation, link.axis)
    half_rad = (reading.position - link.reference_rad) / 2
    x, y, z = scaled(link.axis, math.sin(half_rad))
    store(link.rotation, product(parent.rotation, (math.cos(half_rad), x, y, z)))
    store(link.world_axis, axis)
    store(link.position, plus(parent.position, arm, 1.0))
    store(link.velocity, plus(parent.velocity, cross(parent.angular_velocity, arm), 1.0))
    store(link.acceleration, acceleration_at(parent, arm))
    store(link.angular_velocity, plus(parent.angular_velocity, axis, reading.velocity))
    carried = plus(parent.angular_acceleration, cross(parent.angular_velocity, axis), reading.velocity)
    store(link.angular_acceleration, plus(carried, axis, acceleration))


@inner
def _update_wrench(link: LegLink) -> None:
    arm = rotate(link.rotation, link.centre)
    force = scaled(acceleration_at(link, arm), link.mass_kg)
    back = inverse(link.rotation)
    angular_velocity, angular_acceleration = (
        rotate(back, link.angular_velocity),
        rotate(back, link.angular_acceleration),
    )
    turning = plus(
        _inertia_times(link, angular_acceleration),
        cross(angular_velocity, _inertia_times(link, angular_velocity)),
        1.0,
    )
    store(link.force, force)
    store(link.moment, plus(rotate(link.rotation, turning), cross(arm, force), 1.0))


@inner
def _inertia_times(link: LegLink, vector: Triple) -> Triple:
    return dot(link.inertia[0], vector), dot(link.inertia[1], vector), dot(link.inertia[2], vector)
