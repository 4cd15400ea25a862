"""The turntable as its file describes it, and as it truly is."""

import math

from spinal import Simulation, Variation
from spinal.calibration.setting import open_bench
from spinal.runtime.robot_file import parse_robot
from tests.turntable import MODEL, ROBOT, merged

NOISY = Variation(sensor_noise=1.0, mass_scatter=0.2)


def robot_of(*changes, base=ROBOT):
    for each in changes:
        base = merged(base, each)
    return parse_robot(base, MODEL.with_name("robot.yaml"))


def joints(**changes):
    return {"joints": changes}


def bench_of(robot, truth=None, **options):
    return open_bench(robot, Simulation(wiring=truth, rope=1.0, **options), lambda _: None)


def zero_errors(findings, truth):
    return {
        name: abs(math.remainder(rad - truth.joints[name].zero_rad, truth.joints[name].turn_rad))
        for (_, name, _), rad in findings.values.items()
        if truth.joints[name].range_rad
    }
