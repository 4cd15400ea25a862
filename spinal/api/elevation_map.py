"""Samples an elevation map for a policy's height scan."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from spinal.common.errors import Refused
from spinal.common.records import Floats
from spinal.policies.spec.height_scan import HeightScan, ScanSampler
from spinal.policies.spec.policy_spec import PolicySpec

MAX_FILL_CELLS = 50
_CELLS_AT_ONCE = 2048  # few, because most holes are small
_DIRECTIONS = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y])


def sample_height_scan(
    spec: PolicySpec,
    heights_m: ArrayLike,
    resolution_m: float,
    *,
    position_m: ArrayLike,
    heading_rad: float,
    centre_m: ArrayLike | None = None,
    fill_m: float = 0.3,
    signal: str | None = None,
) -> Floats:
    """Return the values to feed as the policy's height scan.

    `heights_m[i, j]` is the ground's height; x rises with i, and y with j. The map's middle is at `centre_m`,
    or by default below the scanner's body. That body's x, y, z and heading are in the frame of the map.
    A point in a hole (NaN or masked) takes the lowest ground at the hole's rim, and a point off the map takes
    the nearest known cell. Without a known cell within `fill_m`, the map is refused.
    """
    sampler = ScanSampler(_scan_of(spec, signal))
    heights = _numbers("heights_m", heights_m)
    if heights.ndim != 2 or not heights.size:
        raise Refused(f"heights_m: has the shape {list(heights.shape)}; give rows along x, columns along y")
    x_m, y_m, z_m = _finite("position_m", position_m, (3,))
    centre = (x_m, y_m) if centre_m is None else _finite("centre_m", centre_m, (2,))
    if not (resolution_m := float(_finite("resolution_m", resolution_m))) > 0:
        raise Refused(f"resolution_m: is {resolution_m:g}; give the side of a cell, above 0")
    fill_m = float(_finite("fill_m", fill_m))
    if not 0 <= (reach := fill_m / resolution_m) <= MAX_FILL_CELLS:
        raise Refused(f"fill_m: is {fill_m:g}; give 0 to {MAX_FILL_CELLS * resolution_m:g} for this map")
    places = sampler.places(x_m, y_m, float(_finite("heading_rad", heading_rad)))
    cells = np.floor((places - centre) / resolution_m + np.array(heights.shape) / 2)
    ground = _heights_at(heights, cells)
    if len(unknown := np.flatnonzero(~np.isfinite(ground))):
        ground[unknown] = _first_known(heights, cells[unknown], _steps_within(reach))
        if len(far := places[np.isnan(ground)]):
            raise Refused(
                f"heights_m: has no known cell within {fill_m:g} m of x {far[0, 0]:.2f}, "
                f"y {far[0, 1]:.2f}; check centre_m, map more of the ground, or raise fill_m"
            )
        holes = unknown[((cells[unknown] >= 0) & (cells[unknown] < heights.shape)).all(axis=1)]
        ground[holes] = np.fmin(ground[holes], _lowest_rim(heights, cells[holes], reach))
    return sampler.values(z_m, ground).reshape(sampler.scan.shape)


def _scan_of(spec: PolicySpec, signal: str | None) -> HeightScan:
    scans = {name: entry.scan for name, entry in spec.signals.items() if entry.scan}
    if not scans:
        raise Refused("spec: has no height scan; add scan to one of its signals")
    if signal is None and len(scans) == 1:
        (signal,) = scans
    if signal not in scans:
        raise Refused(f"signal: is {signal!r:.80}; name one of {', '.join(scans)}")
    return scans[signal]


def _numbers(name: str, values: ArrayLike) -> Floats:
    try:
        return np.asarray(np.ma.filled(np.ma.asarray(values, float), np.nan))
    except (TypeError, ValueError):
        raise Refused(f"{name}: should be numbers, not {values!r:.60}") from None


def _finite(name: str, values: ArrayLike, shape: tuple[int, ...] = ()) -> Floats:
    array = _numbers(name, values)
    if array.shape != shape or not np.isfinite(array).all():
        raise Refused(f"{name}: is {values!r:.60}; give {math.prod(shape)} finite number(s)")
    return array


def _heights_at(heights: Floats, cells: Floats) -> Floats:
    """Return the height of each cell, or NaN for one that is off the map. The last axis has x and y."""
    x, y = cells[..., 0], cells[..., 1]
    inside_x, inside_y = x.clip(0, heights.shape[0] - 1), y.clip(0, heights.shape[1] - 1)
    found = heights[inside_x.astype(int), inside_y.astype(int)]
    return np.where((inside_x == x) & (inside_y == y), found, np.nan)


def _first_known(heights: Floats, cells: Floats, steps: Floats) -> Floats:
    """Return the first known height that these steps reach from each cell, or NaN."""
    found, unknown = np.full(len(cells), np.nan), np.arange(len(cells))
    while len(unknown) and len(steps):
        count = max(1, _CELLS_AT_ONCE // len(unknown))
        near = _heights_at(heights, cells[unknown, None] + steps[:count])
        first = near[np.arange(len(near)), np.isfinite(near).argmax(axis=1)]
        is_known = np.isfinite(first)
        found[unknown[is_known]] = first[is_known]
        unknown, steps = unknown[~is_known], steps[count:]
    return found


def _lowest_rim(heights: Floats, cells: Floats, reach: float) -> Floats:
    """Return the lowest of the first known cells in eight directions, as far as a hole can be wide.

    A sensor cannot see the ground just behind a drop. The nearest cell would put the edge too far away.
    """
    distances = np.arange(1, int(2 * reach) + 2)[:, None]
    rims = [_first_known(heights, cells, direction * distances) for direction in _DIRECTIONS]
    return np.asarray(np.fmin.reduce(rims))


@lru_cache(maxsize=4)
def _steps_within(reach: float) -> Floats:
    """Return the steps to all cells within this many cells, the nearest first."""
    most = int(reach + 1e-9)
    steps = np.mgrid[-most : most + 1, -most : most + 1].reshape(2, -1).T.astype(float)
    lengths = np.hypot(*steps.T)
    return np.asarray(steps[np.argsort(lengths, kind="stable")][: (lengths <= reach + 1e-9).sum()])
