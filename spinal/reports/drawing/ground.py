"""Builds a simulated run's terrain again, as tiles to draw."""

import mujoco
import numpy as np

from spinal.common.records import Floats
from spinal.reports.drawing.outline import STYLE
from spinal.sim_harness.plant.terrain import HALF_WIDTH_M, Course, Terrain

SAMPLE_M = 0.005  # along the course; a stair's riser leans by this much
MAX_ACROSS = 48
ABOVE_M = 100.0
LOW, HIGH = np.array([(232, 226, 214), (190, 168, 126)])  # colours by height, which show stairs from any side
CHEQUER = 0.05  # how much darker every other tile is


def ground_tiles(terrain: Terrain, path: Floats, heading_rad: float, tile_m: float) -> Floats:
    """Return the tiles near `path`, whose first place is the start. Each is four corners and a colour."""
    spec = mujoco.MjSpec()
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    length_m = Course(spec, terrain, path[0], heading_rad).length_m
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_kinematics(model, data)
    axes = np.array([[np.cos(heading_rad), np.sin(heading_rad)], [-np.sin(heading_rad), np.cos(heading_rad)]])
    down, hit = np.array([0, 0, -1.0]), np.zeros(1, np.int32)

    def point(along_m: float, across_m: float) -> list[float]:
        x, y = path[0, :2] + [along_m, across_m] @ axes
        return [x, y, ABOVE_M - mujoco.mj_ray(model, data, [x, y, ABOVE_M], down, None, True, -1, hit)]

    reach_m, sideways_m = STYLE["tiles"] * tile_m, (path[:, :2] - path[0, :2]) @ axes[1]
    right_m, left_m = np.clip(
        [sideways_m.min() - reach_m, sideways_m.max() + reach_m], -HALF_WIDTH_M, HALF_WIDTH_M
    )
    width_m = max(tile_m, (left_m - right_m) / MAX_ACROSS)
    across = np.arange(right_m, left_m, width_m)
    # Half a sample on, so that no ray meets an edge.
    samples = np.arange(-reach_m, length_m + reach_m, SAMPLE_M) + SAMPLE_M / 2
    heights = np.array([point(each, 0.0)[2] for each in samples])
    is_edge = np.r_[False, np.abs(np.diff(heights, 2)) > 1e-6, False]
    step = max(1, round(tile_m / SAMPLE_M))
    is_edge[::step] = True
    grid = np.array([[point(each, side) for side in across] for each in samples[is_edge]])
    corners = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], axis=2)
    normals = np.cross(corners[:, :, 2] - corners[:, :, 0], corners[:, :, 3] - corners[:, :, 1])
    upward = normals[:, :, 2:] / np.linalg.norm(normals, axis=2, keepdims=True)
    chequer = (np.flatnonzero(is_edge)[:-1, None] // step + np.arange(len(across) - 1)) % 2
    rises = np.abs(corners[..., 2:]).mean(axis=2)
    light = (STYLE["ambient"] + (1 - STYLE["ambient"]) * upward) * (1 - CHEQUER * chequer[:, :, None])
    colours = (LOW + (HIGH - LOW) * rises / max(rises.max(), SAMPLE_M)) * light
    return np.concatenate([corners, colours[:, :, None]], axis=2).reshape(-1, 5, 3)
