"""Searches for the faults that make a recorded motion obey the robot's equations of motion."""

from collections.abc import Callable, Iterable

from spinal.common.records import Floats
from spinal.reports.diagnosis import hypotheses
from spinal.reports.diagnosis.fit import Fit, MotionFitter
from spinal.reports.diagnosis.hypotheses import NO_FAULT, Hypothesis
from spinal.reports.diagnosis.samples import MotionSamples

Progress = Callable[[int, int], None]
# Each stage tries fewer faults on more samples.
FIRST_SAMPLES, SECOND_SAMPLES, LAST_SAMPLES = 4, 14, 64
KEPT_SWAPS, KEPT_MOUNTINGS, FINALISTS = 20, 3, 6
FINAL_ROUNDS = 2
_FIRST_WORK, _SECOND_WORK, _LAST_WORK = 1, 6, 50  # of one fit, for the progress


class FaultSearch:
    """Fits each sign, zero, swap, weak motor and mounting of the IMU."""

    def __init__(self, fitter: MotionFitter, samples: MotionSamples, progress: Progress) -> None:
        self._fitter, self._progress = fitter, progress
        self.samples = samples.spread(LAST_SAMPLES)
        self.plain = fitter.fit(self.samples, NO_FAULT, FINAL_ROUNDS)
        self._done = self._total = 0

    def run(self) -> list[Fit]:
        """Return the best fits, the best first."""
        robot = self._fitter.robot
        has_imu = self._fitter.dynamics.floating and robot.imu is not None
        swaps, mountings = hypotheses.swaps(robot), hypotheses.square_mountings() * has_imu
        faults = hypotheses.joint_faults(robot) + hypotheses.tilted_mountings() * has_imu
        second = len(faults) + min(len(swaps), KEPT_SWAPS) + KEPT_MOUNTINGS * has_imu
        self._total = _FIRST_WORK * len(swaps + mountings) + _SECOND_WORK * second + _LAST_WORK * FINALISTS
        for many, kept in ((swaps, KEPT_SWAPS), (mountings, KEPT_MOUNTINGS)):
            fits = self._rank(many, FIRST_SAMPLES, 0, self.plain.deviations, _FIRST_WORK)
            faults += [each.fault for each in fits[:kept]]
        shortlist = _distinct(self._rank(faults, SECOND_SAMPLES, 1, None, _SECOND_WORK))[:FINALISTS]
        if shortlist:
            best = self._fitter.fit(self.samples, shortlist[0].fault, FINAL_ROUNDS, resize=True)
            self._fitter.expect_errors_of(best)
            self.plain = self._fitter.fit(self.samples, NO_FAULT, FINAL_ROUNDS)
        return self._rank([each.fault for each in shortlist], LAST_SAMPLES, FINAL_ROUNDS, None, _LAST_WORK)

    def _rank(
        self, faults: Iterable[Hypothesis], count: int, rounds: int, deviations: Floats | None, work: int
    ) -> list[Fit]:
        samples, fits = self.samples.spread(count), []
        for fault in faults:
            fits.append(self._fitter.fit(samples, fault, rounds, deviations, resize=True))
            self._done += work
            self._progress(self._done, self._total)
        return sorted(fits, key=lambda each: each.misfit)


def _distinct(fits: list[Fit]) -> list[Fit]:
    """Keep the first fit of each kind and joint."""
    found: dict[object, Fit] = {}
    for fit in fits:
        found.setdefault((fit.fault.kind, fit.fault.joints), fit)
    return list(found.values())
