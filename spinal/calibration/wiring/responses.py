"""Reduces each wiggle to one complex amplitude for each signal."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spinal.calibration.wiring.motions import Wiggles
from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows

Phasors = NDArray[np.complex128]
PoseResponse = tuple[float, Floats, Phasors, Phasors, Floats]  # one row of `WiggleResponses`
BETWEEN_HARMONICS = 1.5  # of the wiggle's frequency: only noise is there
CLEAR_OF_NOISE = 10.0
LAGS_S = np.arange(-0.015, 0.12, 0.0005)  # of the IMU behind the encoders


@dataclass(frozen=True)
class WiggleResponses:
    """The amplitudes, with a row for each pose. Signals are the IMU's six accelerations, then the motors'.

    The last axis has an entry for each motor's wiggle, and one more for standing still under gravity.
    """

    rad_s: Floats
    angles: Floats  # [pose, motor]
    accelerations: Phasors  # [pose, signal, wiggle]
    torques: Phasors  # [pose, motor, wiggle]
    noise: Floats  # [pose, signal], of the accelerations

    @property
    def own(self) -> Phasors:
        """Each motor's acceleration in its own wiggle."""
        return np.asarray(np.einsum("pmm->pm", self.accelerations[:, 6:, :-1]))

    @property
    def loads(self) -> Phasors:
        """Each motor's torque in its own wiggle. The real part accelerates; the imaginary is lost."""
        return np.array(np.einsum("pmm->pm", self.torques[..., :-1]) * np.exp(-1j * np.angle(self.own)))

    @property
    def friction_nm(self) -> Floats:
        """Each motor's friction. It is too high for a heavy joint, which drives its neighbours' damping."""
        return np.array(abs(self.loads.imag).min(axis=0))

    @property
    def has_moved(self) -> NDArray[np.bool_]:
        """Whether each motor moved at all."""
        return np.array((abs(self.own) > CLEAR_OF_NOISE * self.noise[:, 6:]).any(axis=0))

    @property
    def swing_rad(self) -> Floats:
        return np.array((abs(self.own) / self.rad_s[:, None] ** 2).max(axis=0))

    @property
    def up(self) -> Floats:
        felt = self.accelerations[:, :3, -1].real
        return np.array(felt / np.linalg.norm(felt, axis=1, keepdims=True))

    def per_motor(self) -> Phasors:
        """Return the IMU's accelerations for a unit of each motor's, had the others kept still."""
        moved = self.accelerations[..., :-1]
        back = moved[:, 6:].conj().transpose(0, 2, 1)
        # In some poses a motor is pinned against a stop, and its noise must not be blown up.
        floor = (CLEAR_OF_NOISE * self.noise[:, 6:, None]) ** 2 * np.eye(back.shape[1])
        return np.array(moved[:, :6] @ back @ np.linalg.inv(moved[:, 6:] @ back + floor))

    def turned(self, rotation: Floats) -> "WiggleResponses":
        """Return the responses as they would be with the IMU turned by this rotation."""
        accelerations = self.accelerations.copy()
        accelerations[:, :6] = np.kron(np.eye(2), rotation) @ accelerations[:, :6]
        return replace(self, accelerations=accelerations)


def _amplitudes(ticks: Rows, rad_s: float) -> tuple[Phasors, Phasors]:
    """Return the accelerations and torques at one frequency. Only the window is differentiated, not noise."""
    times = (ticks["time_ns"] - ticks["time_ns"][0]) / SECOND
    steps = np.gradient(times)
    window = np.sin(math.pi * times / times[-1]) ** 2
    probe = 2 * window * np.exp(-1j * rad_s * times) / (window @ steps)
    once = -np.gradient(probe, times)
    twice = -np.gradient(once, times)

    def amplitude(weights: Phasors, name: str) -> Phasors:
        signal = ticks[name].astype(float)
        return np.array(weights * steps @ (signal - signal.mean(axis=0)))

    parts = (
        amplitude(probe, "acceleration"),
        amplitude(once, "angular_velocity"),
        amplitude(twice, "position"),
    )
    return np.concatenate(parts), amplitude(probe, "torque")


def pose_response(wiggles: Wiggles) -> PoseResponse:
    """Reduce one pose's ticks, whose size grows with the square of the number of motors."""
    rad_s = math.tau * wiggles.hz
    count = len(wiggles.ticks)

    def typical(name: str) -> Floats:
        return np.median([ticks[name].mean(axis=0, dtype=float) for ticks in wiggles.ticks], axis=0)

    accelerations, torques = zip(*(_amplitudes(ticks, rad_s) for ticks in wiggles.ticks), strict=True)
    beside = [abs(_amplitudes(ticks, BETWEEN_HARMONICS * rad_s)[0]) for ticks in wiggles.ticks]
    noise = np.median(beside, axis=0) / BETWEEN_HARMONICS ** np.repeat([0, 1, 2], [3, 3, count])
    still = np.append(typical("acceleration"), np.zeros(3 + count))
    return (
        rad_s,
        typical("position"),
        np.column_stack([*accelerations, still]),
        np.column_stack([*torques, typical("torque")]),
        noise / math.sqrt(math.log(2)),  # from the median to the RMS
    )


def responses_of(poses: list[PoseResponse]) -> tuple[WiggleResponses, float]:
    """Return the responses without the IMU's lag, and that lag. Inertia reacts in step with a motor."""
    found = WiggleResponses(*map(np.array, zip(*poses, strict=True)))
    squares = ((found.per_motor()[:, 3:] * abs(found.own)[:, None]) ** 2).sum(axis=(1, 2))
    lag_s = float(LAGS_S[np.argmax((np.exp(2j * np.outer(LAGS_S, found.rad_s)) @ squares).real)])
    found.accelerations[:, :6, :-1] *= np.exp(1j * found.rad_s * lag_s)[:, None, None]
    return found, lag_s
