"""Measures how far a motion is from obeying the robot's equations of motion.

The ground's forces are found by non-negative least squares at each sample. Masses, gains and friction are
never known exactly, so they are fitted too, each near its stated value.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from spinal.common.records import Floats
from spinal.reports.diagnosis.dynamics import BASE_ROWS, InverseDynamics, MotionEquations
from spinal.reports.diagnosis.hypotheses import Hypothesis, true_motion
from spinal.reports.diagnosis.samples import MotionSamples
from spinal.robot.joint_arrays import grippers
from spinal.robot.robot_file import Robot

# The errors that an equation is expected to have.
TORQUE_ERROR, LEAST_TORQUE_ERROR = 0.025, 0.001  # shares of a joint's RMS torque, and of its limit
STICKING_ERROR = 0.25  # of the friction, which has no known direction at rest
FORCE_ERROR, MOMENT_ERROR = 0.03, 0.007  # shares of the weight, and of the weight times the robot's size
HEIGHT_ERROR = 0.004  # of a point that bears all the weight, as a share of the robot's size
TOUCHDOWN_S = 0.025  # a point that moves may touch the ground this long before or after a sample
END_STOP_RAD, END_STOPS = 0.03, 4  # how near a joint is when it touches; how many may touch at once
# How far a robot is expected to be from its model.
MASS_ERROR, LINK_MASS_ERROR, CENTRE_ERROR, GAIN_ERROR = 0.15, 0.07, 0.01, 0.06
FRICTION_ERROR, DAMPING_ERROR, PASSIVE_ERROR = 0.005, 0.002, 0.5  # two shares of the limit; one of the value
OUTLIER = 2.0  # expected errors, beyond which an error counts less and less
_PYRAMID = np.array([[1.0, -1, 0, 0], [0, 0, 1, -1], [1, 1, 1, 1]])  # the edges of a friction cone
_SIZE_STEP, _SIZE_ERROR = 1e-3, 0.1
_SIGMAS_PER_MEDIAN = 1.48
_FREE = 1e-4  # the weight of an equation that anything may balance


class FaultFit(NamedTuple):
    """How well a fault explains the samples."""

    fault: Hypothesis
    misfit: float  # for each sample; the lower, the likelier
    errors: Floats  # samples by equations, in expected errors
    deviations: Floats  # of masses, gains and friction from the model, in expected deviations


class _System(NamedTuple):
    """At each sample, `columns @ forces = target + regressors @ deviations`, in expected errors."""

    columns: Floats
    target: Floats
    regressors: Floats
    beyond_stops: Floats


def penalty(errors: Floats) -> Floats:
    """Return about the square of a small error, and the logarithm of a large one."""
    return np.asarray(OUTLIER**2 * np.log1p((errors / OUTLIER) ** 2))


class MotionFitter:
    """Fits faults to the samples of one run."""

    def __init__(self, robot: Robot, dynamics: InverseDynamics, samples: MotionSamples) -> None:
        self.robot, self.dynamics, self.first_joint = robot, dynamics, BASE_ROWS * dynamics.floating
        entries = robot.joints.values()
        self._limits = np.array([each.max_torque_nm for each in entries])
        self._per_rad = np.array([each.per_rad for each in entries])
        self._gripper_weights = np.where(grippers(robot), _FREE, 1.0)
        self._passive = np.array(
            [
                (each.measured.friction_nm, each.measured.damping_nm_s_rad, each.measured.rotor_inertia_kg_m2)
                for each in entries
            ],
            float,
        ).T
        stated = np.array([dynamics.friction, dynamics.damping, dynamics.rotor])
        self._passive = np.where(np.isnan(self._passive), stated, self._passive)
        shares = np.array([FRICTION_ERROR * self._limits, DAMPING_ERROR * self._limits / self._per_rad])
        self._passive_errors = PASSIVE_ERROR * self._passive + np.pad(shares, ((0, 1), (0, 0)))
        self._gains = np.array([each.measured.torque_gain or 1.0 for each in entries])
        typical = np.sqrt(np.mean(samples.torque**2, axis=0))
        joints = TORQUE_ERROR * typical, LEAST_TORQUE_ERROR * self._limits, STICKING_ERROR * self._passive[0]
        base = dynamics.weight_n * np.repeat([FORCE_ERROR, MOMENT_ERROR * dynamics.size_m], 3)
        self.expected_errors = np.r_[base[: self.first_joint], np.linalg.norm(joints, axis=0)]

    def expect_errors_of(self, fit: FaultFit) -> None:
        """Expect no equation to hold better than in this fit, so that a noisy one accuses nothing."""
        usual = np.median(np.abs(fit.errors[:, : len(self.expected_errors)]), axis=0) * _SIGMAS_PER_MEDIAN
        self.expected_errors = self.expected_errors * usual.clip(min=1)

    def gain_changes(self, fit: FaultFit) -> Floats:
        """Return by what share each joint's torque differs from the stated one."""
        return -GAIN_ERROR * fit.deviations[: len(self._gains)]

    def torque_errors(self, fit: FaultFit) -> Floats:
        """Return the torque that each joint needs for its motion, minus the torque that it made."""
        errors = fit.errors[:, : len(self.expected_errors)] * self.expected_errors
        return np.asarray(errors[:, self.first_joint :])

    def fit(
        self,
        samples: MotionSamples,
        fault: Hypothesis,
        rounds: int,
        deviations: Floats | None = None,
        resize: bool = False,
    ) -> FaultFit:
        """Fit the ground's forces. Each round improves the deviations, and with `resize` the fault's size."""
        system = self._system(samples, fault)
        count = system.regressors.shape[2]
        deviations = np.zeros(count) if deviations is None else deviations
        weights = np.ones_like(system.target)
        forces, errors = _solve_contacts(system, deviations, weights)
        for _ in range(rounds):
            weights = 1 / np.sqrt(1 + (errors / OUTLIER) ** 2)
            slopes = system.regressors
            if resize and fault.size:
                by_size = self._size_slopes(samples, fault, deviations, forces, errors)
                slopes = np.concatenate([slopes, by_size], axis=2)
            step = _improve(system.columns * (forces > 0)[:, None], slopes, errors, weights, deviations)
            deviations = deviations + step[:count]
            if resize and fault.size:
                fault = fault.sized(fault.size + step[count:] * self._size_unit(fault))
                system = self._system(samples, fault)
            forces, errors = _solve_contacts(system, deviations, weights)
        total = penalty(errors).sum() + penalty(system.beyond_stops).sum()
        return FaultFit(fault, float(total + deviations @ deviations) / len(samples), errors, deviations)

    def outside_forces(self, samples: MotionSamples, deviations: Floats) -> tuple[Floats, Floats]:
        """Return the force on the trunk that fits each sample best, and the errors that then remain."""
        system = self._system(samples, Hypothesis())
        weights = np.ones_like(system.target)
        weights[:, :3], weights[:, 3:6] = _FREE, 0.2  # where it acts is not known
        errors = _solve_contacts(system, deviations, weights)[1]
        return errors[:, :3] * self.expected_errors[:3], errors * weights

    def _size_unit(self, fault: Hypothesis) -> float:
        return _SIZE_ERROR * (self.robot.joints[fault.joints[0]].per_rad if fault.kind == "zero" else 1.0)

    def _size_slopes(
        self, samples: MotionSamples, fault: Hypothesis, deviations: Floats, forces: Floats, errors: Floats
    ) -> Floats:
        steps = np.eye(len(fault.size)) * _SIZE_STEP * self._size_unit(fault)
        systems = (self._system(samples, fault.sized(fault.size + step)) for step in steps)
        slopes = np.stack([_errors(each, deviations, forces) - errors for each in systems], 2) / _SIZE_STEP
        # Where two points changed places in the order of height, their forces no longer apply.
        return np.where(np.abs(slopes).max(axis=1, keepdims=True) < 0.2 / _SIZE_STEP, slopes, 0.0)

    def _system(self, samples: MotionSamples, fault: Hypothesis) -> _System:
        """Build the equations of motion, then one for each contact: a point in the air bears no force."""
        first, motion = self.first_joint, true_motion(samples, fault, self.robot)
        equations = self.dynamics.equations(motion)
        count, points, rows, _ = equations.contact_jacobian.shape
        passive = np.array([motion.direction, motion.velocity, motion.acceleration])
        torque = motion.torque * self._gains
        target = np.zeros((count, rows + points))
        target[:, :rows] = equations.needed.sum(axis=2)
        target[:, first:rows] += (passive * self._passive[:, None]).sum(axis=0) - torque
        stop_columns, beyond_stops = self._end_stops(motion, rows + points)
        columns = np.concatenate([self._contact_columns(equations), stop_columns], axis=2)
        regressors = self._regressors(motion, equations, torque, passive)

        scales = np.tile(1 / np.r_[self.expected_errors, np.full(points, HEIGHT_ERROR)], (count, 1))
        scales[:, first:rows] *= self._gripper_weights
        scales[motion.is_held, :first] *= _FREE
        regressors *= scales[..., None]
        return _System(columns * scales[..., None], target * scales, regressors, beyond_stops)

    def _contact_columns(self, equations: MotionEquations) -> Floats:
        """Return what the robot's weight would do along each edge of each point's friction cone."""
        count, points, rows, _ = equations.contact_jacobian.shape
        columns, places = np.zeros((count, rows + points, points, 4)), np.arange(points)
        columns[:, :rows] = (equations.contact_jacobian @ _PYRAMID).swapaxes(1, 2) * self.dynamics.weight_n
        rising = equations.contact_velocity[..., 2]
        clear_m = equations.contact_height_m - TOUCHDOWN_S * np.abs(rising - rising[:, :1])
        columns[:, rows + places, places] = clear_m.clip(min=0)[..., None] / self.dynamics.size_m
        return columns.reshape(count, rows + points, 4 * points)

    def _end_stops(self, motion: MotionSamples, rows: int) -> tuple[Floats, Floats]:
        """Return what the end stops that joints touch would do, and how far each joint is past its stop."""
        low, high = self.dynamics.end_stops
        below, above, margin = low - motion.position, motion.position - high, END_STOP_RAD * self._per_rad
        beyond = np.maximum(below, above) / margin
        reach = beyond + 1 + TOUCHDOWN_S**2 * np.abs(motion.acceleration) / margin
        nearest, samples = np.argsort(-reach, axis=1)[:, :END_STOPS], np.arange(len(motion))[:, None]
        pushes = np.where(below > above, 1, -1) * self._limits * (reach > 0)
        columns = np.zeros((len(motion), rows, nearest.shape[1]))
        columns[samples, self.first_joint + nearest, np.arange(nearest.shape[1])] = pushes[samples, nearest]
        return columns, (beyond - 1).clip(min=0)

    def _regressors(
        self, motion: MotionSamples, equations: MotionEquations, torque: Floats, passive: Floats
    ) -> Floats:
        """Return what one expected deviation of each mass, gain and friction adds to each equation."""
        dynamics, first = self.dynamics, self.first_joint
        count, points, rows, _ = equations.contact_jacobian.shape
        by_joint = (GAIN_ERROR * torque, *(passive * self._passive_errors[:, None]))
        joints, links = np.arange(rows - first), dynamics.link_count
        regressors = np.zeros((count, rows + points, len(by_joint) * len(joints) + links + 3))
        for place, values in enumerate(by_joint):
            regressors[:, first + joints, place * len(joints) + joints] = values
        # The gains keep their mean, or a robot without mass and torque would fit every run.
        regressors[:, first:rows, : len(joints)] -= by_joint[0][..., None] / len(joints)
        regressors[:, :rows, -links - 3 : -3] = LINK_MASS_ERROR * equations.needed
        regressors[:, :rows, -3] = MASS_ERROR * equations.needed.sum(axis=2)
        if dynamics.floating:
            moments = np.cross(motion.orientation[:, :, :2], [0, 0, 1], axisa=1, axisc=1)
            regressors[:, 3:6, -2:] = CENTRE_ERROR * dynamics.size_m * dynamics.weight_n * moments
        return regressors


def _errors(system: _System, deviations: Floats, forces: Floats) -> Floats:
    return np.asarray(
        system.target + system.regressors @ deviations - (system.columns @ forces[..., None])[..., 0]
    )


def _solve_contacts(system: _System, deviations: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the ground's forces that fit best, and the errors that remain."""
    targets = (system.target + system.regressors @ deviations) * weights
    forces = np.zeros((len(targets), system.columns.shape[2]))
    if forces.size:
        pairs = zip(system.columns * weights[..., None], targets, strict=True)
        forces = np.array([nnls(columns, target, maxiter=10_000)[0] for columns, target in pairs])
    return forces, _errors(system, deviations, forces)


def _improve(loaded: Floats, slopes: Floats, errors: Floats, weights: Floats, deviations: Floats) -> Floats:
    """Return a Gauss-Newton step of the parameters, while the forces at the loaded points follow them."""
    used = np.argsort(~loaded.any(axis=1), axis=1)[:, : loaded.any(axis=1).sum(axis=1).max()]
    loaded = np.take_along_axis(loaded, used[:, None], axis=2) * weights[..., None]
    both = np.concatenate([slopes, errors[..., None]], axis=2) * weights[..., None]
    across = loaded.transpose(0, 2, 1)
    both -= loaded @ (np.linalg.inv(across @ loaded + 1e-3 * np.eye(loaded.shape[2])) @ across @ both)
    flat = both.reshape(-1, both.shape[2])
    products, count = flat.T @ flat, slopes.shape[2]
    pull = np.pad(deviations, (0, count - len(deviations)))
    return np.asarray(-np.linalg.solve(products[:-1, :-1] + np.eye(count), products[:-1, -1] + pull))
