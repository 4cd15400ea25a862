"""Identification finds a delay that varies from tick to tick, as it does through a USB adapter."""

import numpy as np
import pytest

from spinal.calibration.identify.delay import match_delay


@pytest.mark.parametrize("late_share", [0.0, 0.3, 0.5])
@pytest.mark.parametrize(("servo_hz", "step_ticks"), [(100, 1), (250, 3), (400, 7), (1000, 11)])
def test_a_delay_that_lies_between_two_ticks_is_found(servo_hz, step_ticks, late_share):
    random, steps = np.random.default_rng(0), np.arange(9000)
    chirp = 0.1 * np.sin(12 * steps * step_ticks / servo_hz)
    target = np.repeat(chirp + random.choice((-0.003, 0.003), len(steps)), step_ticks)
    acted_on = np.arange(len(target)) - 4 - (random.random(len(target)) < late_share)
    ticks = np.zeros(len(target), [("target_position", float, (1,)), ("torque", float, (1,))])
    ticks["target_position"][:, 0] = target
    ticks["torque"][:, 0] = 30 * target[acted_on] + random.normal(0, 0.01, len(target))
    found = match_delay([ticks], 0, False, servo_hz, step_ticks)
    assert found.is_clear
    assert found.ticks == pytest.approx(4 + late_share, abs=0.5)
