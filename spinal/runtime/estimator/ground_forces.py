"""Estimates each foot's point of contact, and the force of the ground on it."""

import math

from spinal.common.kernels import inner, separate
from spinal.common.rotations import rotate, store
from spinal.common.vectors import cross, dot, plus, scaled
from spinal.drivers.imu import STANDARD_GRAVITY
from spinal.runtime.estimator.memory import BASE, EstimatorMemory, FootState, Wrench

UP = (0.0, 0.0, 1.0)
# Of the weight that each foot has when all share it evenly.
LANDED, LIFTED = 0.4, 0.15
# Of the robot's height.
LEVEL_SHAPES, LEVEL_FEET = 0.004, 0.015
TORQUE_ERROR = 0.007  # of weight times height


@separate
def update_contacts(memory: EstimatorMemory) -> None:
    """Update each foot's point of contact, velocity and load, and decide whether it touches the ground."""
    lowest_m, nearness = math.inf, 0.0
    for foot in memory.feet:
        _update_point(memory, foot)
        _update_velocity(memory, foot)
        lowest_m = min(lowest_m, foot.point[2])
    for foot in memory.feet:
        nearness += _nearness(memory, foot, lowest_m)
    support = max(0.0, memory.links[BASE].acceleration[2] / STANDARD_GRAVITY)
    for foot in memory.feet:
        # Torques do not show a force along a straight leg. There, the lowest feet are taken to bear it.
        _update_force(memory, foot, support * _nearness(memory, foot, lowest_m) / nearness)
        foot.touching = foot.load * len(memory.feet) > (LIFTED if foot.touching else LANDED)


@inner
def _nearness(memory: EstimatorMemory, foot: FootState, lowest_m: float) -> float:
    return math.exp((lowest_m - foot.point[2]) / (LEVEL_FEET * memory.size.height_m))


@inner
def _update_velocity(memory: EstimatorMemory, foot: FootState) -> None:
    """Find the sole's velocity at the point of contact, which is zero even while a ball or a wheel rolls."""
    link = memory.links[foot.link]
    velocity = plus(link.velocity, cross(link.angular_velocity, plus(foot.point, link.position, -1.0)), 1.0)
    foot.climb_m_s = (foot.velocity[2] + velocity[2]) / 2
    store(foot.velocity, velocity)


@inner
def _update_point(memory: EstimatorMemory, foot: FootState) -> None:
    """Find the middle of the lowest shapes: of a flat sole, or of the heel or toe that it rolls on."""
    link, sole_shapes = memory.links[foot.link], range(foot.first_shape, foot.first_shape + foot.shape_count)
    lowest_m = math.inf
    for index in sole_shapes:
        shape = memory.sole_shapes[index]
        axle = rotate(link.rotation, shape.axle)
        spoke = plus(UP, axle, -axle[2])
        reach = shape.radius_m / math.sqrt(dot(spoke, spoke) + 1e-12)
        store(shape.lowest, plus(rotate(link.rotation, shape.centre), spoke, -reach))
        lowest_m = min(lowest_m, shape.lowest[2])
    summed, total = (0.0, 0.0, 0.0), 0.0
    for index in sole_shapes:
        lowest = memory.sole_shapes[index].lowest
        weight = max(0.0, 1.0 - (lowest[2] - lowest_m) / (LEVEL_SHAPES * memory.size.height_m))
        summed, total = plus(summed, lowest, weight), total + weight
    store(foot.point, plus(link.position, summed, 1.0 / total))


@inner
def _update_force(memory: EstimatorMemory, foot: FootState, guess: float) -> None:
    """Find the likeliest force, given the torque at each joint. Its unit is the robot's weight."""
    wrench, size, index = memory.wrench, memory.size, foot.link
    if _is_at_stop(memory, foot):  # as the legs of a hanging robot often are
        guess *= min(max(memory.state.supported_share, 0.0), 1.0)
    for row in range(6):
        wrench.expected[row] = guess if row == 2 else 0.0
        for column in range(6):
            wrench.covariance[row, column] = 1.0 if row == column else 0.0
    for _ in range(foot.own_joints):
        link = memory.links[index]
        lever = cross(link.world_axis, plus(foot.point, link.position, -1.0))
        torque = link.ground_torque / size.weight_n
        if not link.at_stop:
            _add_joint_torque(
                wrench, lever + scaled(link.world_axis, foot.lever_m), torque, TORQUE_ERROR * size.height_m
            )
        index = link.parent
    foot.load, foot.shear = wrench.expected[2], math.hypot(wrench.expected[0], wrench.expected[1])


@inner
def _is_at_stop(memory: EstimatorMemory, foot: FootState) -> bool:
    index, found = foot.link, False
    for _ in range(foot.own_joints):
        found |= memory.links[index].at_stop
        index = memory.links[index].parent
    return found


@inner
def _add_joint_torque(wrench: Wrench, levers: tuple[float, ...], torque: float, error: float) -> None:
    """Refine the wrench with one joint's torque, by a step of recursive least squares."""
    variance, residual = error**2, torque
    for row in range(6):
        gain = 0.0
        for column in range(6):
            gain += wrench.covariance[row, column] * levers[column]
        wrench.gain[row] = gain
        variance += gain * levers[row]
        residual -= wrench.expected[row] * levers[row]
    for row in range(6):
        share = wrench.gain[row] / variance
        wrench.expected[row] += share * residual
        for column in range(6):
            wrench.covariance[row, column] -= share * wrench.gain[column]
