"""Searches for the faults that make a recorded motion obey the robot's equations of motion."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from spinal.reports.diagnosis import hypotheses
from spinal.reports.diagnosis.fit import FaultFit, MotionFitter
from spinal.reports.diagnosis.hypotheses import NO_FAULT, Hypothesis
from spinal.reports.diagnosis.samples import MotionSamples

Progress = Callable[[int, int], None]


class _Stage(NamedTuple):
    """Each stage tries fewer faults on more samples."""

    samples: int
    rounds: int  # without any, the masses and gains are those that fit without a fault
    work: int  # of one fit, for the progress


_GLANCE, _SCREEN, _SHORTLIST, _FINAL = _Stage(3, 0, 1), _Stage(12, 0, 2), _Stage(20, 1, 10), _Stage(64, 2, 40)
KEPT_SWAPS, KEPT_WEAK, FINALISTS = 30, 4, 5
KEPT = {"sign": 4, "zero": 7, "swap": 4, "imu_mount": 3}


class FaultSearch:
    """Fits each sign, zero, swap, weak motor and mounting of the IMU."""

    def __init__(self, fitter: MotionFitter, samples: MotionSamples, progress: Progress) -> None:
        self._fitter, self._progress = fitter, progress
        self.samples = samples.spread(_FINAL.samples)
        self.plain = fitter.fit(self.samples, NO_FAULT, _FINAL.rounds)
        self._done = self._total = 0

    def run(self) -> list[FaultFit]:
        """Return the best fits, the best first."""
        fitter, robot = self._fitter, self._fitter.robot
        has_imu = fitter.dynamics.floating and robot.imu is not None
        swaps, others = hypotheses.swaps(robot), hypotheses.signs_and_zeros(robot)
        others += hypotheses.mountings() if has_imu else []
        self._total = len(swaps) * _GLANCE.work + (KEPT_SWAPS + len(others)) * _SCREEN.work
        self._total += (sum(KEPT.values()) + KEPT_WEAK) * _SHORTLIST.work + FINALISTS * _FINAL.work
        screened = self._rank([*self._best(swaps, _GLANCE)[:KEPT_SWAPS], *others], _SCREEN)
        faults = [
            fault
            for kind, count in KEPT.items()
            for fault in [f for f, *_ in screened if f.kind == kind][:count]
        ]
        # A fit without a fault has already lowered a weak motor's gain, as far as that may go.
        gains = dict(zip(robot.joints, fitter.gain_changes(self.plain), strict=True))
        faults += sorted(hypotheses.weak_motors(robot), key=lambda each: gains[each.joints[0]])[:KEPT_WEAK]
        if not (finalists := self._best(faults, _SHORTLIST)[:FINALISTS]):
            return []
        fitter.expect_errors_of(fitter.fit(self.samples, finalists[0], _FINAL.rounds, resize=True))
        self.plain = fitter.fit(self.samples, NO_FAULT, _FINAL.rounds)
        return self._rank(finalists, _FINAL)

    def _best(self, faults: Iterable[Hypothesis], stage: _Stage) -> list[Hypothesis]:
        """Rank the faults, and keep the best size of each."""
        found: dict[object, Hypothesis] = {}
        for fault, *_ in self._rank(faults, stage):
            found.setdefault((fault.kind, fault.joints), fault)
        return list(found.values())

    def _rank(self, faults: Iterable[Hypothesis], stage: _Stage) -> list[FaultFit]:
        samples, fits = self.samples.spread(stage.samples), []
        deviations = None if stage.rounds else self.plain.deviations
        for fault in faults:
            fits.append(self._fitter.fit(samples, fault, stage.rounds, deviations, resize=True))
            self._done += stage.work
            self._progress(self._done, self._total)
        return sorted(fits, key=lambda each: each.misfit)
