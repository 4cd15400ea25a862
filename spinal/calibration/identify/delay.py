"""Measures the ticks from a command until the drive reports the torque that it asked for."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import toeplitz
from scipy.optimize import nnls

from spinal.common.records import Floats
from spinal.common.ros1 import Rows

# One tick for the command to act, and one for the reply to the next, which holds its torque.
IDEAL_TICKS = 2
IDEAL_UNASKED_TICKS = 1  # where states come unasked, so that none waits for the next command
LONGEST_S, JITTER_S = 0.06, 0.004
CLEAR_TIMES = 1.5  # the best lag must match this much better than any that is not beside it
NEAR_TICKS = 3
RIDGE = 0.01  # edges say little of a delay that is spread evenly
LEAST_SIGMAS = 8.0


@dataclass(frozen=True)
class DelayMatch:
    """How well the reported torque matches the commands at each lag."""

    match: Floats  # at each lag in ticks, up to 1

    @property
    def ticks(self) -> float:
        """The delay: a weighted mean around the best lag, since jitter spreads the match."""
        lags = np.arange(len(self.match))
        weights = np.where(
            abs(lags - self.match.argmax()) <= NEAR_TICKS, np.maximum(self.match - 0.5, 0.0), 0.0
        )
        return float(weights @ lags / weights.sum())

    @property
    def is_clear(self) -> bool:
        """Whether one lag stands out from all that are not beside it."""
        far = self.match[abs(np.arange(len(self.match)) - self.match.argmax()) > NEAR_TICKS]
        scatter = np.median(abs(far - np.median(far))) / 0.67
        threshold = max(CLEAR_TIMES * far.max(), LEAST_SIGMAS * scatter)
        return bool(self.match[:-1].max() == 1.0 and threshold < 1.0)


def match_delay(
    passes: list[Rows], joint: int, on_host: bool, servo_hz: float, step_ticks: int
) -> DelayMatch:
    """Match one joint's reported torque with its commands, over all passes."""
    lags = range(max(round(LONGEST_S * servo_hz), 4 * NEAR_TICKS) + IDEAL_TICKS)
    match, with_itself = np.zeros((2, len(lags)))
    for ticks in passes:
        torque = ticks["torque"][:, joint].astype(float)
        if on_host:
            match += _mismatch(ticks["commanded_torque"][:, joint], torque, lags)
        else:
            target = ticks["target_position"][:, joint].astype(float)
            match += _correlation(target, torque, lags, step_ticks)
            with_itself += _correlation(target, target, lags, step_ticks)
    if on_host:
        match = 1 / (match + 1e-12)
        match -= match.min()
    elif with_itself[0] > 0:
        width = min(math.ceil(JITTER_S * servo_hz), 2 * NEAR_TICKS) + 1
        match = _without_side_lobes(match, with_itself / with_itself[0], width)
    return DelayMatch(match / match.max() if match.max() > 0 else np.zeros(len(lags)))


def _without_side_lobes(match: Floats, with_itself: Floats, width: int) -> Floats:
    """Fit the `width` neighbouring lags that explain most, and take out what they add at other lags.

    Through a USB adapter the delay varies by a few ticks. That lowers the peak, but not its side lobes.
    """
    lags = np.arange(len(match))
    root = np.linalg.cholesky(toeplitz(with_itself[:width]) + RIDGE * np.eye(width))
    windows = sliding_window_view(match, width)
    weights = np.array([nnls(root.T, np.linalg.solve(root, window))[0] for window in windows])
    explained = (weights * windows).sum(axis=1)
    first, cleaned = int(explained.argmax()), match.copy()
    for lag, weight in enumerate(weights[first], first):
        cleaned -= weight * with_itself[abs(lags - lag)] * (lags != lag)
    noise = np.square(np.delete(cleaned, range(first, first + width))).mean()
    return cleaned if explained[first] > LEAST_SIGMAS**2 * noise else match  # a fit also sharpens mere noise


def _mismatch(commanded: Floats, torque: Floats, lags: range) -> Floats:
    """Return the squared error at each lag. Only new reports count, since some drives report seldom."""
    new = np.flatnonzero(np.diff(torque[len(lags) :])) + len(lags) + 1
    return np.array([np.square(torque[new] - commanded[new - lag]).sum() for lag in lags])


def _correlation(target: Floats, torque: Floats, lags: range, step_ticks: int) -> Floats:
    """Correlate the steps' edges at each lag, without those that a smooth motion repeats."""
    edges, torque_edges = np.diff(target, 2), np.diff(torque, 2)
    for _ in range(2):
        edges = edges[step_ticks:] - edges[:-step_ticks]
        torque_edges = torque_edges[step_ticks:] - torque_edges[:-step_ticks]
    edges = edges[: -len(lags)]
    return np.array([edges @ torque_edges[lag : lag + len(edges)] for lag in lags])
