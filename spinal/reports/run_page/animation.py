"""The page's animation. `scene.js` poses the robot from its joint angles, which keeps long runs small."""

from typing import Any

import numpy as np

from spinal.reports.analysis.legs import SAMPLE_NS
from spinal.reports.drawing.outline import STYLE, outline
from spinal.reports.html import Block, note, section
from spinal.reports.html.blocks import with_data
from spinal.reports.run_page.frames import AnimationFrames, animation_frames, why_no_animation
from spinal.reports.run_page.timeline import Timeline, TimelineRun
from spinal.runtime.loop.states import Phase, state_of

_PLAYER = """<div class="player" data-player="{}"><div class="stage"></div><div class="controls">
<button type="button">Play</button><input type="range" step="0.001" aria-label="Time"><output></output>
<select aria-label="Speed"><option value="1">1x<option value="0.25">0.25x<option value="0.1">0.1x
<option value="4">4x</select></div></div>"""


def animation(timeline: Timeline) -> Block:
    """Build the section that plays each run."""
    playbacks, notes, begin_s = [], [], 0.0
    for shown in timeline:
        if (playback := animation_frames(timeline, shown)) is None:
            notes.append(shown.named(f"No animation. {why_no_animation(shown)}"))
            continue
        playbacks.append(_packed(playback) | {"label": shown.label})
        notes += [shown.named(words) for words in _remarks(shown)]
        if shown.run.stops and not begin_s:
            begin_s = shown.run.stops[0][0] - shown.run.origin_s
    phases = [state_of(phase) for phase in Phase]
    content = {
        "playbacks": playbacks,
        "style": STYLE,
        "span": timeline.span_s,
        "begin": begin_s,
        "phases": phases,
    }
    return section("Animation", with_data(_PLAYER, content) if playbacks else None, *map(note, notes))


def _remarks(shown: TimelineRun) -> list[str]:
    """Return notes on what the animation estimates or leaves out."""
    run, found = shown.run, list(filter(None, [shown.run.model_note]))
    if run.floating and not run.motion.is_true:
        tilt = "Orientation is the IMU's" if run.robot.imu else "Without an IMU the base is drawn level"
        found.append(f"{tilt}. Height and path are estimated from the legs, on level ground.")
    if np.isfinite(run.motion.reference.errors.mean[0]):
        found.append(
            "The green ghost is the reference motion. It is drawn at the robot's place on the floor."
        )
    if objects := run.result.get("objects_m"):
        found.append(f"These objects are not recorded, so they are not drawn: {', '.join(objects)}.")
    if (rate_hz := 1e9 / SAMPLE_NS / run.motion.poses.group) < 20:
        found.append(
            f"This run is long, so it has {rate_hz:.2g} frames a second. Around each stop it has 50."
        )
    return found


def _packed(playback: AnimationFrames) -> dict[str, Any]:
    """Return a run's shapes and frames as `animation.js` reads them."""
    frames = np.column_stack(
        [playback.base, playback.aim, playback.target, playback.phase, playback.angles]
    ).astype(np.float32)
    return outline(playback.drawing) | {
        "times": playback.time_s,
        "frames": frames,
        "heading": playback.heading,
        "ground": playback.ground.astype(np.float32),
        "ghost": None if playback.ghost is None else playback.ghost.astype(np.float32),
    }
