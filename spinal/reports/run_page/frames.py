"""What the page's animation and the GIF share: the frames, the camera and an arm's target."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.transform import Rotation

from spinal.common.records import Floats
from spinal.common.schema import validated
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.drawing.ground import ground_tiles
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.reports.run_page.timeline import Timeline, TimelineRun
from spinal.sim_harness.plant.terrain import Terrain
from spinal.sim_harness.plant.variation import Variation
from spinal.sim_harness.validation.scenario import TERRAIN

STEADY_FRAMES = 25


class AnimationFrames(NamedTuple):
    """A run's poses for the animation, with a row for each frame."""

    drawing: PosableRobot
    time_s: Floats
    base: Floats  # position, quaternion
    phase: Floats
    angles: Floats
    aim: Floats  # of the camera
    target: Floats  # of an arm's tip; NaN while there is none
    heading: float
    ghost: Floats | None  # the base and angles of a tracked reference; NaN while there is none
    ground: Floats  # the tiles of a terrain


def animation_frames(timeline: Timeline, shown: TimelineRun) -> AnimationFrames | None:
    """Return a run's frames, or None if it has no model or no drive replied."""
    run, drawing = shown.run, shown.run.drawing
    if drawing is None or (columns := timeline.columns(run, run.motion.poses)) is None:
        return None
    rows = np.nan_to_num(columns.T)
    time_s, base = rows[:, 0], rows[:, 1:8]
    aim = np.tile(drawing.centre, (len(rows), 1))
    if drawing.floating:
        even = len(time_s) > 1 and np.diff(time_s).max() < 0.1
        aim = uniform_filter1d(base[:, :3], STEADY_FRAMES if even else 1, axis=0, mode="nearest")
        aim[:, 2] += drawing.centre[2]
    w, x, y, z = base[0, 3:]
    heading = float(np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)))
    target = base[:, :3] + Rotation.from_quat(base[:, 3:], scalar_first=True).apply(columns[9:12].T)
    reference = timeline.columns(run, run.motion.ghost)
    ghost = reference[1:].T if reference is not None and np.isfinite(reference[1:]).any() else None
    terrain = _terrain(run)
    ground = ground_tiles(terrain, base[:, :3], heading, drawing.tile_m) if terrain else np.empty((0, 5, 3))
    return AnimationFrames(
        drawing, time_s, base, rows[:, 8], rows[:, 12:], aim, target, heading, ghost, ground
    )


def _terrain(run: RunDigest) -> Terrain | None:
    """Return the simulator's terrain, if the recording has the start from which it was laid out."""
    if not run.motion.is_true or run.about.previous:
        return None
    simulation = run.about.simulation or {}
    sizes = {key: value for key, value in (simulation.get("variation") or {}).items() if key in TERRAIN}
    return validated(Variation, sizes, f"{run.path}: is damaged").terrain(simulation.get("seed", 0))


def why_no_animation(shown: TimelineRun) -> str:
    return shown.run.model_note if shown.run.drawing is None and shown.run.model_note else "No drive replied."
