"""What the page's animation and the GIF share: the frames, the camera and the colours."""

from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from spinal.common.records import Floats
from spinal.sim_harness.report.figure import Figure
from spinal.sim_harness.report.sheet import Sheet, Shown

STEADY_FRAMES = 25
STYLE: dict[str, Any] = {
    "azimuth": -1.0,  # from the robot's heading at the start to the camera
    "elevation": 0.35,
    "zoom": 0.95,  # the robot's diagonal, in heights of the picture
    "light": [0.36, -0.48, 0.8],
    "ambient": 0.62,
    "tiles": 6,  # from the middle to the edge
    "sky": [244, 246, 249],
    "tile": [218, 224, 233],
    "shadow": [184, 192, 205],
}


class Film(NamedTuple):
    figure: Figure
    time_s: Floats
    base: Floats  # position, quaternion
    phase: Floats
    angles: Floats
    aim: Floats  # of the camera
    heading: float
    floor_m: float
    tile_m: float


def film_of(sheet: Sheet, shown: Shown) -> Film | None:
    run, figure = shown.run, shown.run.figure
    if figure is None or (columns := sheet.columns(run, run.motion.poses)) is None:
        return None
    rows = np.nan_to_num(columns.T)
    time_s, base = rows[:, 0], rows[:, 1:8]
    floor_m, aim = min(0.0, figure.lowest_m), np.tile(figure.centre, (len(rows), 1))
    if figure.floating:
        even = len(time_s) > 1 and np.diff(time_s).max() < 0.1
        floor_m, aim = (
            0.0,
            uniform_filter1d(base[:, :3], STEADY_FRAMES if even else 1, axis=0, mode="nearest"),
        )
        aim[:, 2] += figure.centre[2]
    w, x, y, z = base[0, 3:]
    heading = float(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))
    tile_m = float(2 ** np.round(np.log2(figure.size_m / 4)))
    return Film(figure, time_s, base, rows[:, 8], rows[:, 9:], aim, heading, floor_m, tile_m)


def why_no_film(shown: Shown) -> str:
    return shown.run.model_note if shown.run.figure is None and shown.run.model_note else "No drive replied."
