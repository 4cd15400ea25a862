"""Measures the drives by quick shakes: their delay, and whether each is free and as strong as planned."""

import numpy as np

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows

SHAKE_HZ, SHAKE_S = 5.0, 0.6  # fast enough for inertia to outweigh gravity
LONGEST_DELAY_S = 0.15


def wave(rate_hz: float) -> Floats:
    """Return one shake of amplitude 1, as a column."""
    time_s = np.arange(round(SHAKE_S * rate_hz))[:, None] / rate_hz
    return np.asarray(np.sin(2 * np.pi * SHAKE_HZ * time_s) * np.sin(np.pi * time_s / SHAKE_S))


def delay_ms(ticks: Rows, servo_hz: float) -> float:
    """Return the delay of the targets that best explains each drive's torque, angle and speed."""
    count = min(round(LONGEST_DELAY_S * servo_hz), len(ticks) // 2)
    stiff = ticks["kp"][-1] > 0
    position, velocity, torque, kp, kd, targets = (
        ticks[name][:, stiff] for name in ("position", "velocity", "torque", "kp", "kd", "target_position")
    )
    felt = (position + (torque + kd * velocity) / kp)[count:]
    errors = [(felt - targets[count - lag : len(ticks) - lag]).var(0).sum() for lag in range(count + 1)]
    return round(1000 * int(np.argmin(errors)) / servo_hz, 1)


def response(ticks: Rows, starts_s: Floats) -> tuple[Floats, Floats]:
    """Return for each joint's own shake the torque per radian that its inertia took, and its amplitude.

    Friction is a quarter of a cycle off, so the torque in phase with the angle leaves it out.
    """
    from scipy.signal import hilbert  # slow to import

    time_s = ((ticks["time_ns"] - ticks["time_ns"][0]) / SECOND)[:, None] - starts_s
    window = np.sin(np.pi * np.clip(time_s / SHAKE_S, 0, 1)) ** 2
    window /= window.sum(0)
    target, position, torque = (
        ticks[name] - (window * ticks[name]).sum(0) for name in ("target_position", "position", "torque")
    )
    # The phase is the target's and not the clock's, since a late policy step shifts the rest of a shake.
    probe = window * np.exp(-1j * np.angle(hilbert(window * target, axis=0)))
    angle, torque = (probe * position).sum(0), (probe * torque).sum(0)
    size_rad = np.maximum(np.abs(angle), 1e-6)
    return -(torque * angle.conj()).real / size_rad**2, 2 * size_rad
