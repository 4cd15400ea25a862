"""Finds a short force on the robot that neither its motors nor the ground can have made."""

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.drivers.imu import STANDARD_GRAVITY
from spinal.reports.diagnosis.fit import FaultFit, MotionFitter, penalty
from spinal.reports.diagnosis.hypotheses import NO_FAULT, Hypothesis
from spinal.reports.diagnosis.samples import SAMPLE_S, MotionSamples
from spinal.reports.diagnosis.suspect import Chart, FoundFault

LEAST_FORCE = 0.2  # of the weight
LEAST_SPEED_M_S = 0.4  # that the push adds
LEAST_ACCELERATION = 0.05 * STANDARD_GRAVITY  # level; a base that kept still was not pushed
LONGEST_S = 1.2
LEAST_UPRIGHT = 0.8  # the cosine of the tilt; a robot that leans further may have hit something
MOST_ERROR_LEFT = 0.5


def find_push(
    fitter: MotionFitter, samples: MotionSamples, plain: FaultFit
) -> tuple[FoundFault, float] | None:
    """Return the hardest push, and the misfit for each sample that it explains."""
    if not fitter.dynamics.floating:
        return None
    forces, left = fitter.outside_forces(samples, plain.deviations)
    before = penalty(fitter.fit(samples, NO_FAULT, 0, plain.deviations).errors).sum(axis=1)
    after, weight_n = penalty(left).sum(axis=1), fitter.dynamics.weight_n
    level_n = np.linalg.norm(forces[:, :2], axis=1)
    is_pushed = (level_n > LEAST_FORCE * weight_n) & ~samples.is_held
    edges = np.flatnonzero(np.diff(is_pushed, prepend=False, append=False)).reshape(-1, 2)
    level_m_s2 = np.linalg.norm((samples.orientation @ samples.felt[..., None])[:, :2, 0], axis=1)
    best, most_m_s, usual = None, LEAST_SPEED_M_S, np.median(before)
    for start, end in edges:
        span = slice(start, end)
        speed_m_s = np.linalg.norm(forces[span, :2].sum(axis=0)) * SAMPLE_S * STANDARD_GRAVITY / weight_n
        is_explained = (after[span] - usual).sum() < MOST_ERROR_LEFT * (before[span] - usual).sum()
        is_short = end - start <= min(LONGEST_S / SAMPLE_S, len(samples) / 2)
        is_upright = samples.orientation[start, 2, 2] > LEAST_UPRIGHT
        has_moved = level_m_s2[span].max() > LEAST_ACCELERATION
        if speed_m_s > most_m_s and is_explained and is_short and is_upright and has_moved:
            best, most_m_s = span, float(speed_m_s)
    if best is None:
        return None
    time_s, force = samples.time_s[best], forces[best].mean(axis=0)
    span_s = float(time_s[0] - SAMPLE_S / 2), float(time_s[-1] + SAMPLE_S / 2)
    ahead, left_n, _ = force @ samples.orientation[best.start]
    ways = ("backwards", "forwards") if abs(ahead) > abs(left_n) else ("to its right", "to its left")
    way = ways[int(max(ahead, left_n, key=abs) > 0)]
    evidence = (
        f"The IMU shows {most_m_s:.1f} m/s of added speed {way}, which the joints' torques do not explain."
    )
    chart = Chart("Level force that the model cannot explain", "N", samples.time_s, {"measured": level_n})
    force = Rotation.from_euler("z", -np.arctan2(*samples.orientation[0, 1::-1, 0])).apply(force)
    finding = FoundFault(Hypothesis("push", (), tuple(force.tolist()), span_s), [evidence], [chart])
    return finding, float((before - after)[best].sum()) / len(samples)
