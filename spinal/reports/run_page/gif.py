"""Draws the animation as a GIF, without a GPU. `scene.js` draws the same picture."""

import io
import itertools

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.spatial.transform import Rotation

from spinal.common.errors import Refused
from spinal.common.records import Floats
from spinal.reports.drawing.outline import STYLE
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.reports.drawing.solids import Solid
from spinal.reports.run_page.frames import AnimationFrames, animation_frames, why_no_animation
from spinal.reports.run_page.timeline import Timeline

FRAME_MS = 40
WIDTH, HEIGHT = 480, 300  # of each run's pane
OVERSAMPLING = 2
COLOURS = 32


def render_gif(timeline: Timeline, start_s: float, end_s: float) -> bytes:
    playbacks = [
        (shown.label, playback) for shown in timeline if (playback := animation_frames(timeline, shown))
    ]
    if not playbacks:
        shown = next(iter(timeline))
        raise Refused(f"{shown.run.path}: has nothing to animate. {why_no_animation(shown)}")
    frames: list[Image.Image] = []
    font = ImageFont.load_default(14)
    for time_s in np.arange(start_s, end_s + 1e-6, FRAME_MS / 1e3):
        frame = Image.new("RGB", (WIDTH * len(playbacks), HEIGHT))
        for pane, (label, playback) in enumerate(playbacks):
            index = max(0, int(np.searchsorted(playback.time_s, time_s + 1e-6, "right")) - 1)
            frame.paste(_draw(playback, index).reduce(OVERSAMPLING), (pane * WIDTH, 0))
            caption = f"{label}  {time_s:z.1f} s".strip()
            ImageDraw.Draw(frame).text((pane * WIDTH + 10, 8), caption, (91, 101, 114), font)
        frames.append(frame)
    # One palette for all frames, so that what stands still need not be stored again.
    samples = np.vstack([np.asarray(frame) for frame in frames[:: max(1, len(frames) // 4)]])
    palette = Image.fromarray(samples).quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    content = io.BytesIO()
    first.save(content, "GIF", save_all=True, append_images=rest, duration=FRAME_MS, loop=0)
    return content.getvalue()


def _placed(drawing: PosableRobot, base: Floats, angles: Floats) -> list[tuple[Solid, Floats, Floats]]:
    """Return each solid with its corners and normals in the world."""
    (places,), (turns,) = drawing.pose(angles[None])
    rotation = Rotation.from_quat(base[3:], scalar_first=True).as_matrix()
    places, turns = places @ rotation.T + base[:3], rotation @ turns
    return [
        (each, each.corners @ turns[each.body].T + places[each.body], each.normals @ turns[each.body].T)
        for each in drawing.solids
    ]


def _draw(playback: AnimationFrames, index: int) -> Image.Image:
    size = np.array([WIDTH, HEIGHT]) * OVERSAMPLING
    image = Image.new("RGB", tuple(size.tolist()), tuple(STYLE["sky"]))
    pen, aim = ImageDraw.Draw(image), playback.aim[index]
    tile_m, floor_m = playback.drawing.tile_m, playback.drawing.floor_m
    camera = Rotation.from_euler("ZY", [STYLE["azimuth"] + playback.heading, -STYLE["elevation"]])
    toward, right, up = camera.as_matrix().T
    to_pixels = np.column_stack([right, -up]) * STYLE["zoom"] * size.min() / playback.drawing.size_m

    def pixels_of(corners: Floats) -> list[tuple[float, ...]]:
        return list(map(tuple, ((corners - aim) @ to_pixels + size / 2).clip(-1e5, 1e5).tolist()))

    def fill(corners: Floats, faces: list[list[int]], colours: Floats) -> None:
        pixels = pixels_of(corners)
        for face, colour in zip(faces, colours.round().astype(int).tolist(), strict=True):
            pen.polygon([pixels[at] for at in face], tuple(colour))

    middle, reach = aim[:2] / tile_m, range(-STYLE["tiles"], STYLE["tiles"] + 1)
    for tile in np.floor(middle) + list(itertools.product(reach, reach)):
        share = 1 - np.hypot(*(tile + 0.5 - middle)) / STYLE["tiles"]
        if tile.sum() % 2 == 0 and share > 0:
            square = np.c_[(tile + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])) * tile_m, [floor_m] * 4]
            fill(square, [[0, 1, 2, 3]], STYLE["sky"] + share * np.subtract([STYLE["tile"]], STYLE["sky"]))
    middles = playback.ground[:, [0, 2]].mean(axis=1)
    shares = 1 - np.hypot(*(middles - aim)[:, :2].T) / (tile_m * STYLE["tiles"])
    for at in sorted(np.flatnonzero(shares > 0), key=lambda at: middles[at, :2] @ toward[:2]):
        colour = STYLE["sky"] + min(1, 2 * shares[at]) * (playback.ground[at, 4:] - STYLE["sky"])
        fill(playback.ground[at, :4], [[0, 1, 2, 3]], colour)
    if (shares > 0).any():
        floor_m = middles[shares.argmax(), 2]
    placed = _placed(playback.drawing, playback.base[index], playback.angles[index])
    for solid, corners, normals in placed:
        upward = list(itertools.compress(solid.faces, normals[:, 2] > 0))
        fill(corners * [1, 1, 0] + [0, 0, floor_m], upward, np.tile(STYLE["shadow"], (len(upward), 1)))
    for solid, corners, normals in sorted(placed, key=lambda each: (each[1] @ toward).mean()):
        facing = normals @ toward > 0
        light = STYLE["ambient"] + (1 - STYLE["ambient"]) * normals[facing] @ STYLE["light"]
        fill(corners, list(itertools.compress(solid.faces, facing)), np.outer(light, solid.colour))
    if playback.ghost is not None and np.isfinite(ghost := playback.ghost[index]).all():
        mask = Image.new("L", image.size)
        shade = ImageDraw.Draw(mask)
        for solid, corners, normals in _placed(playback.drawing, ghost[:7], ghost[7:]):
            pixels = pixels_of(corners)
            for face in itertools.compress(solid.faces, normals @ toward > 0):
                shade.polygon([pixels[at] for at in face], round(255 * STYLE["ghost"]))
        image.paste(tuple(STYLE["target"]), mask=mask)
    if np.isfinite(target := playback.target[index]).all():
        (x, y), (_, below) = (np.array([target, [*target[:2], floor_m]]) - aim) @ to_pixels + size / 2
        radius, colour = STYLE["ring"] * STYLE["zoom"] * size.min(), tuple(STYLE["target"])
        pen.line([(x, y + radius), (x, max(y + radius, below))], colour, round(radius / 10))
        pen.circle((x, y), radius * 9 / 8, None, colour, round(radius / 4))
    return image
