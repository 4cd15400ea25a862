"""Thinning and statistics give the same answer however a signal is cut into blocks."""

import numpy as np
import pytest

from spinal.reports.analysis.downsample import BEFORE_S, Downsampler, PeakDownsampler, Window
from spinal.reports.analysis.roll import ContinuousRoll
from spinal.reports.analysis.statistics import DurationHistogram, Spectrum


@pytest.mark.parametrize("seed", range(30))
def test_thinning_keeps_every_peak_at_its_time_and_every_row_of_a_window(seed):
    rng = np.random.default_rng(seed)
    time_s = np.arange(rng.integers(1, 20_000)) / 100
    values = rng.normal(size=(len(time_s), 2))
    values[rng.random(len(time_s)) < 0.2, 1] = np.nan
    spikes = np.arange(rng.integers(600), len(time_s), 600)
    values[spikes, 0] = (100 + np.arange(len(spikes))) * rng.choice([-1, 1], len(spikes))
    moments, windows = rng.choice(time_s, 3), []
    strip = PeakDownsampler(windows, 300)
    for block in np.split(np.arange(len(time_s)), np.sort(rng.integers(len(time_s), size=12))):
        windows += [Window(at - BEFORE_S, at + 1, "stop") for at in moments if at in time_s[block]]
        strip.add(time_s[block], values[block])
    rows = strip.rows()
    assert len(rows) <= 304 + 3 * 605
    assert (np.diff(rows[:, 0]) >= 0).all()
    curves = strip.curves()[1:]
    assert set(values[spikes, 0]) <= set(curves[0][1])
    for (at_s, drawn), true in zip(curves, values.T, strict=True):
        assert (np.diff(at_s) >= 0).all()
        np.testing.assert_equal(drawn, true[np.searchsorted(time_s, at_s)])
    np.testing.assert_equal(np.fmax.reduce(rows[:, 1:]), np.fmax.reduce(values))
    for start_s, end_s, *_ in windows:
        wanted = np.column_stack([time_s, values])[(time_s >= start_s) & (time_s <= end_s)]
        np.testing.assert_equal(rows[(rows[:, 0] >= wanted[0, 0]) & (rows[:, 0] <= wanted[-1, 0])], wanted)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_roll_of_a_robot_on_its_back_does_not_wrap(side):
    true = side * np.r_[0:180.0, np.nan, 180 + 20 * np.sin(np.arange(50)), 180:-30:-1]
    roll, wrapped = ContinuousRoll(), (true + 180) % 360 - 180
    drawn = np.concatenate([roll.continued(block) for block in np.array_split(wrapped, 23)])
    np.testing.assert_allclose(drawn, true, atol=1e-9)


def test_thinned_frames_are_real_ones_at_even_steps():
    strip = Downsampler([], 100)
    for block in np.array_split(np.arange(10_000.0), 37):
        strip.add(block, block**2)
    rows = strip.rows()
    assert 50 <= len(rows) <= 101
    assert (rows[:, 1] == rows[:, 0] ** 2).all()
    assert np.diff(rows[:, 0]).max() <= 2 * strip.group


@pytest.mark.parametrize("samples", [400, 9000])
def test_a_spectrum_finds_a_tone_and_its_power_even_in_a_short_run(samples):
    spectrum, numbers = Spectrum(1000), np.arange(samples)
    for block in np.array_split(numbers, 7):
        spectrum.add(block, 5 + 2 * np.sin(2 * np.pi * 37 * block / 1000)[:, None])
    (density,) = spectrum.density()
    assert spectrum.frequency_hz[density.argmax()] == 37
    assert density.sum() * spectrum.frequency_hz[0] == pytest.approx(2, rel=0.02)


def test_a_spectrum_does_not_join_stretches_across_a_pause():
    spectrum = Spectrum(1000)
    spectrum.add(np.r_[0:1500, 9000:10500], np.repeat([[0.0], [50.0]], 1500, axis=0))
    assert not spectrum.density().any()


def test_quantiles_of_durations_are_within_a_fifth_of_a_percent():
    durations, values = DurationHistogram(), np.random.default_rng(0).lognormal(size=50_000)
    durations.add(values)
    for share in (0.5, 0.99, 1.0):
        assert durations.quantile_ms(share) == pytest.approx(np.quantile(values, share), rel=0.002)
