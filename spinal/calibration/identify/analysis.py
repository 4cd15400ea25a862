"""Turns the recorded passes into an estimate of each quantity, or the reason why there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spinal.calibration.identify.delay import (
    IDEAL_TICKS,
    IDEAL_UNASKED_TICKS,
    LONGEST_S,
    DelayMatch,
    match_delay,
)
from spinal.calibration.identify.equations import equations
from spinal.calibration.identify.excitation import ExcitationPass, is_on_host
from spinal.calibration.identify.fit import Fit
from spinal.calibration.identify.masses import Masses
from spinal.calibration.identify.rigid_body import BASE_DOFS, RigidBodyModel
from spinal.calibration.identify.smoothing import PassRecording
from spinal.common.ros1 import Rows
from spinal.drivers.links.unitree.family import NAME as UNITREE
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_layout import linked_names

DELAY, GAIN = "delay_ms", "torque_gain"
KINDS = {
    "friction_nm": "friction",
    "damping_nm_s_rad": "damping",
    "rotor_inertia_kg_m2": "rotor",
    GAIN: "gain",
}
Z_95 = 1.96
WITHIN, SURE_SIGMAS = 0.15, 3.4  # a value is reported if so many standard deviations are within this share
# What no amount of data removes, as the equations are not exact: a share of each value, and of the
# inertia that the joint turns, since errors in that pass for the rotor's and, a little late, for damping.
INEXACT_SHARE, INEXACT_INERTIA = 0.013, {"rotor": 0.003, "damping": 0.015}
# A state that comes unasked samples the torque at an unknown time within the tick. That time, by kp, looks
# like damping. This is its standard deviation.
UNASKED_SAMPLING_TICKS = 1 / 6
UNEXPLAINED_SHARE, UNEXPLAINED_BASE_SHARE = 0.15, 0.4
IMPLAUSIBLE_SIGMAS = 6.0  # a small link that barely loads any joint absorbs errors of zero and mounting
LEAST_TRAVEL_RAD = 0.05

WHEEL = "wheels are not driven"
LINKED = "the motors of a linkage share their joints' friction and inertia"
NO_IMU = "without an IMU, the swing of the base is unknown"
NO_DELAY_MATCH = f"the reported torque did not follow the commands within {LONGEST_S * 1000:g} ms"
STILL = "the joint had no room to move, or did not move"
MISFIT = "the model does not explain the joint's torque; look for a cable, a touch, play or a wrong zero"
WRONG_MODEL = "the model does not explain the robot's motion"
NO_SCALE = "it depends on the links' masses, which are not known well enough"
TOO_SMALL = "its effect is too small to measure beside the links' weight and inertia"


@dataclass(frozen=True)
class ParameterEstimate:
    """One quantity of one joint. If it is withheld, a value is only as sure as `plus_minus` says."""

    value: float | None = None
    plus_minus: float | None = None  # 95 %
    withheld: str | None = None


class Analysis:
    """Fits the recorded passes, and holds the `estimates` by joint and quantity."""

    def __init__(
        self,
        robot: Robot,
        body: RigidBodyModel,
        passes: Sequence[ExcitationPass],
        traces: list[Rows],
        masses: Masses,
    ) -> None:
        self.robot = robot
        self.body = body
        self.masses = masses
        self.names = list(robot.joints)
        self.tick_ms = 1000 / robot.servo_hz
        is_unasked = robot.link_driver.name == UNITREE
        self.ideal_ticks = IDEAL_UNASKED_TICKS if is_unasked else IDEAL_TICKS
        sampling_s = UNASKED_SAMPLING_TICKS / robot.servo_hz if is_unasked else 0.0
        self._sampling_damping = sampling_s * passes[0].kp
        self.problems: list[str] = []
        on_host = np.array([is_on_host(robot, name) for name in self.names])
        step_ticks = round(robot.servo_hz / passes[0].rate_hz)
        self.delay_matches = [
            match_delay(traces, joint, each, robot.servo_hz, step_ticks) for joint, each in enumerate(on_host)
        ]
        self.recordings = [
            PassRecording(ticks, self._torques_nm(ticks), np.where(on_host, 0.0, each.kd))
            for each, ticks in zip(passes, traces, strict=True)
        ]
        self._reasons = {
            joint: why for joint in range(len(self.names)) if (why := self._reason_to_skip(joint))
        }
        self._inertia = body.inertia(traces[0]["position"][:1]).diagonal()[BASE_DOFS:]
        self.fit: Fit | None = None
        self._fit_consistent_joints()
        self.estimates = {
            name: {DELAY: self._delay(name, self.delay_matches[joint])}
            | {key: self._estimate(joint, kind) for key, kind in KINDS.items()}
            for joint, name in enumerate(self.names)
        }

    def _torques_nm(self, ticks: Rows) -> Rows:
        """Return the reported torques, with delayed commands for drives that seldom report theirs."""
        torques = ticks["torque"].astype(float)
        for joint, (entry, each) in enumerate(
            zip(self.robot.joints.values(), self.delay_matches, strict=True)
        ):
            if not entry.ranges.kd and each.is_clear:
                torques[:, joint] = np.roll(ticks["commanded_torque"][:, joint], round(each.ticks))
        return torques

    def _reason_to_skip(self, joint: int) -> str | None:
        name = self.names[joint]
        travel = min(np.ptp(each.ticks["position"][:, joint]) for each in self.recordings)
        reasons = (
            (WHEEL, self.robot.joints[name].continuous),
            (LINKED, name in linked_names(self.robot)),
            (NO_IMU, self.body.floating and not self.robot.imu),
            (NO_DELAY_MATCH, not self.delay_matches[joint].is_clear),
            (STILL, travel < LEAST_TRAVEL_RAD * self.body.per_rad[joint]),
        )
        return next((why for why, applies in reasons if applies), None)

    def _fit_consistent_joints(self) -> None:
        """Fit, and leave out each equation that does not hold, since it would spoil every joint."""
        joints = [each for each in range(len(self.names)) if each not in self._reasons]
        swings = self.body.floating
        tried = list(joints)
        fault = None
        while joints and not fault:
            system = equations(self.body, self.recordings, joints, swings)
            self.fit = fit = Fit(system, self.body, joints, self.masses, self.tick_ms / 1000)
            unexplained = fit.unexplained()
            mass_sigmas = abs(np.log(fit.mass_factors)) / self.masses.link_sigma
            misfits = [
                each for each, left in zip(joints, unexplained, strict=False) if left > UNEXPLAINED_SHARE
            ]
            is_implausible = mass_sigmas.max() > IMPLAUSIBLE_SIGMAS
            if 2 * (len(joints) - len(misfits)) < len(tried):
                fault = "most joints' torques are not those that it predicts"
            elif misfits:
                self._reasons |= dict.fromkeys(misfits, MISFIT)
                joints = [each for each in joints if each not in misfits]
            elif swings and (is_implausible or (unexplained[len(joints) :] > UNEXPLAINED_BASE_SHARE).any()):
                swings = False  # it may be in a clamp
            elif is_implausible:
                link = mass_sigmas.argmax()
                fault = (
                    f"'{self.body.link_names[link]}' would have {fit.mass_factors[link]:.2f} times its mass"
                )
            else:
                return
        if fault:
            self._reasons |= dict.fromkeys(tried, WRONG_MODEL)
            self.problems.append(
                f"{self.robot.model} does not explain the motion: {fault}. Check that no limb touches "
                "anything, that signs, zeros and the IMU's mounting are right, and the model's masses"
            )

    def _delay(self, name: str, match: DelayMatch) -> ParameterEstimate:
        if self.robot.joints[name].continuous:
            return ParameterEstimate(withheld=WHEEL)
        if not match.is_clear:
            return ParameterEstimate(withheld=NO_DELAY_MATCH)
        return ParameterEstimate(max(0.0, match.ticks - self.ideal_ticks) * self.tick_ms, self.tick_ms)

    def _estimate(self, joint: int, kind: str) -> ParameterEstimate:
        if joint in self._reasons or not (fit := self.fit):
            return ParameterEstimate(withheld=self._reasons[joint])
        gain = math.exp(fit["gain", joint])
        value = gain if kind == "gain" else gain * fit[kind, joint]
        slopes = {(kind, joint): gain, ("gain", joint): value}
        inexact = INEXACT_SHARE * value, INEXACT_INERTIA.get(kind, 0.0) * self._inertia[joint]
        of_sampling = self._sampling_damping[joint] if kind == "damping" else 0.0
        sigma = math.hypot(fit.sigma(slopes), *inexact, of_sampling)
        widest = WITHIN / SURE_SIGMAS
        if sigma <= widest * value:
            return ParameterEstimate(value, Z_95 * sigma)
        of_scale = fit.sigma({("gain", joint): value})
        scale_is_all = kind == "gain" or sigma**2 - of_scale**2 < (0.9 * widest * value) ** 2
        return ParameterEstimate(value, Z_95 * sigma, NO_SCALE if scale_is_all else TOO_SMALL)
