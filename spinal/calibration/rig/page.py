"""The rig's HTML page: each stage's metrics and curves, beside those of its simulation."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from spinal.calibration.rig.curves import CurveStore
from spinal.calibration.rig.ladder import Ladder, StageStatus, warning
from spinal.calibration.rig.outcome import Metric
from spinal.calibration.rig.stages.playback import INERTIA_LIMIT
from spinal.calibration.rig.stages.unpowered import ZERO_LIMIT_RAD
from spinal.common.files import write_atomically
from spinal.common.joint_units import Units, units_of
from spinal.common.records import Floats
from spinal.policies.policy_file import PolicyFile
from spinal.reports import html
from spinal.reports.html import Block, Limit, Marked, Series, Status
from spinal.robot.robot_file import Robot

STATUSES: dict[str, Status | None] = {"passed": "pass", "failed": "fail", "void": "warn", "untried": None}
CLOSE_SHARE = 0.8  # of a limit
ROBOT_COLOUR = "#1f6fd0"
Arrays = dict[str, Floats]


def write(path: Path, ladder: Ladder, robot: Robot, policy: PolicyFile, curves: CurveStore) -> None:
    sections = [
        _section(number, stage, curves.get(stage.name, stage.attempt), robot)
        for number, stage in enumerate(ladder.stages, 1)
        if stage.attempt
    ]
    title = f"{robot.name} on the rig, with {policy.path.name}"
    write_atomically(path, html.page(title, *_overview(ladder), *sections).encode())


def _overview(ladder: Ladder) -> Iterator[Block]:
    where = "in rehearsal" if ladder.simulated else "on hardware"
    remark = ["The robot was simulated, so this counts for nothing on hardware."] if ladder.simulated else []
    states = [each.state for each in ladder.stages]
    if void := states.count("void"):
        remark.insert(0, f"{void} stage(s) passed earlier and are void now. The table says why.")
    stage = next((each for each in ladder.stages if each.name == ladder.next), None)
    if stage is None:
        yield html.verdict("pass", f"All {len(ladder.stages)} stages passed {where}", *remark)
    elif stage.state == "failed" and stage.attempt:
        yield html.verdict(
            "fail", f"The stage {stage.name} failed {where}", *stage.attempt.problems[:3], *remark
        )
    else:
        done = f"{states.count('passed')} of {len(ladder.stages)} stages passed {where}"
        yield html.verdict("warn", done, f"Next is {stage.name}: {stage.about}.", *remark)
    if ladder.changes:
        yield html.text(f"Changed since the attempt before: {'; '.join(ladder.changes)}.")
    if words := warning(ladder.changes):
        yield html.verdict("warn", "More than one change", words)
    rows = [
        (f"{number}. {stage.name}", Marked(stage.state, STATUSES[stage.state]), stage.about, _summary(stage))
        for number, stage in enumerate(ladder.stages, 1)
    ]
    yield html.table(("Stage", "State", "What it tries", "Why it failed, or what came closest"), rows)


def _summary(stage: StageStatus) -> str:
    """Say why a stage is void or failed, or else which figure came closest to its limit."""
    if stage.why_void or not stage.attempt:
        return stage.why_void or ""
    if stage.attempt.problems:
        return stage.attempt.problems[0]
    if not stage.attempt.figures:
        return ""
    metric = max(stage.attempt.figures, key=_share)
    where = f", {metric.joint}" if metric.joint else ""
    return f"{metric.label}{where}: {metric.formatted(metric.value)}, {_share(metric):.0%} of its limit"


def _sentence(words: str) -> str:
    return words[:1].upper() + words[1:]


def _share(metric: Metric) -> float:
    """Return a metric's value as a share of its limit."""
    return metric.value / max(metric.limit, 0.5 if metric.kind == "strikes" else 1e-9)


def _section(number: int, stage: StageStatus, curves: Arrays, robot: Robot) -> Block:
    attempt = stage.attempt
    assert attempt
    blocks: list[Block | None] = [html.note(f"{_sentence(stage.about)}. Tried on {attempt.time}.")]
    if attempt.problems:
        blocks.append(html.verdict("fail", "Failed", *attempt.problems))
    if stage.why_void:
        blocks.append(html.verdict("warn", "Passed, but void now", f"{_sentence(stage.why_void)}."))
    if attempt.changes:
        blocks.append(html.note(f"Changed just before this attempt: {'; '.join(attempt.changes)}."))
    parts = list(dict.fromkeys(each.part for each in attempt.figures)) if "robot/time_s" in curves else []
    for part in parts[:-1]:
        figures = [each for each in attempt.figures if each.part == part]
        blocks.append(html.folded(f"{_sentence(part)}: passed", _table(figures)))
    figures = [each for each in attempt.figures if each.part not in parts[:-1]]
    if len(parts) > 1 or (parts and parts[0]):
        blocks.append(html.text(f"{parts[-1].capitalize()}:"))
    names = [str(name) for name in curves.get("names", ())]
    plots = list(_plots(figures, attempt.problems, curves, names, robot))
    blocks += [html.grid(_table(figures, not parts), *plots[:1])] if figures else []
    if plots[1:]:
        more = html.grid(*plots[1:])
        blocks.append(more if attempt.problems or len(plots) < 3 else html.folded("More plots", more))
    if "robot/position" in curves:
        blocks.append(
            html.folded("Every joint", html.grid(*(_angles(name, curves, names, robot) for name in names)))
        )
    if attempt.recordings:
        blocks.append(html.note(f"`spinal report` draws its recordings: {', '.join(attempt.recordings)}"))
    return html.section(f"{number}. {stage.name}", *blocks)


def _table(figures: list[Metric], with_parts: bool = False) -> Block:
    rows = []
    for metric in sorted(figures, key=lambda each: each.passed):
        unit, digits = metric.shown_as.unit, metric.shown_as.digits
        value, simulated, limit = (
            "" if each is None else f"{each:.{digits}f}"
            for each in (metric.value, metric.simulated, metric.limit)
        )
        where = metric.joint if metric.value else ""
        if with_parts and not where:
            where = metric.part
        label = f"{metric.label} ({unit})" if unit else metric.label
        rows.append((label, where or "", Marked(value, _status(metric)), simulated, limit))
    header = ("Figure", "Where", "Robot", "Simulation" if any(row[3] for row in rows) else "", "Limit")
    return html.table(header, rows)


def _status(metric: Metric) -> Status:
    if not metric.passed:
        return "fail"
    return "warn" if _share(metric) > CLOSE_SHARE else "pass"


def _plots(
    figures: list[Metric], problems: tuple[str, ...], curves: Arrays, names: list[str], robot: Robot
) -> Iterator[Block]:
    """Yield a stage's plots, the most informative first."""
    if "hand/asked" in curves:
        yield from _by_hand(curves, names, robot)
    ranked = sorted(figures, key=_share, reverse=True)
    if "robot/position" in curves:
        blamed = [name for each in problems for name in names if re.search(rf"\b{re.escape(name)}\b", each)]
        closest = [each.joint for each in ranked if each.joint and each.joint in names]
        yield _angles([*blamed, *closest, *names][0], curves, names, robot)
    for metric in ranked:
        if metric.kind == "inertia" and "shake/inertia" in curves:
            ratios = {"robot": curves["shake/inertia"]}
            yield _by_joint(metric.label.capitalize(), ratios, "times", [INERTIA_LIMIT], names)
        elif f"limit/{metric.kind}" in curves and (metric.value or metric.simulated):
            yield _over_time(metric, curves, names)


def _units(robot: Robot, name: str) -> Units:
    """Return a joint's units. Stored curves may be of a joint that the robot file has lost since."""
    return units_of(name in robot.joints and robot.joints[name].slides)


def _by_hand(curves: Arrays, names: list[str], robot: Robot) -> Iterator[Block]:
    """Yield the plots of the joints that turn, then those of each that slides, as its limit is its own."""
    sliding = [name for name in names if _units(robot, name).slides]
    turning = [name for name in names if name not in sliding]
    for group in filter(None, [turning, *([name] for name in sliding)]):
        own, units = np.isin(names, group), _units(robot, group[0])
        limit = ZERO_LIMIT_RAD * (robot.joints[group[0]].per_rad if units.slides else 1.0)
        turns = {"asked for": curves["hand/asked"][own], "read": curves["hand/turned"][own]}
        title = f"{group[0]}, moved by hand" if units.slides else "Each joint, turned by hand"
        yield _by_joint(title, turns, units.position, [], group)
        offsets = {"read": curves["hand/offset"][own]}
        yield _by_joint("Distance from the pose held", offsets, units.position, [-limit, limit], group)


def _by_joint(title: str, values: Arrays, unit: str, limits: list[float], names: list[str]) -> Block:
    colours = ["plain", ROBOT_COLOUR][-len(values) :]
    series = [
        Series(label, each, np.arange(len(names)), "points", colour)
        for (label, each), colour in zip(values.items(), colours, strict=True)
    ]
    lines = [Limit(limit, "limit", "x") for limit in limits]
    span = np.concatenate([[0.0], limits, *values.values()])
    low, high = float(np.nanmin(span)), float(np.nanmax(span))
    x_range = (low - 0.15 * (high - low), high + 0.15 * (high - low))
    return html.plot(
        title, series, unit, limits=lines, x_range=x_range, rows=names, height_px=90 + 17 * len(names)
    )


def _angles(name: str, curves: Arrays, names: list[str], robot: Robot) -> Block:
    column, units = names.index(name), _units(robot, name)
    shown = "position" if "robot/time_s" in curves else "target"  # in the shadow nothing moves
    series = [
        Series(source, curves[f"{source}/tick_s"], curves[f"{source}/{shown}"][:, column], "line", colour)
        for source, colour in (("simulation", "plain"), ("robot", ROBOT_COLOUR))
    ]
    if shown == "position":
        series.append(
            Series("its target", curves["robot/tick_s"], curves["robot/target"][:, column], "dashed", "warn")
        )
    what = units.position_word if shown == "position" else "what the policy asks for"
    return html.plot(f"{name}: {what}", series, "s", units.position)


def _over_time(metric: Metric, curves: Arrays, names: list[str]) -> Block:
    column = names.index(metric.joint) if metric.joint else 0
    series = [
        Series(
            source, curves[f"{source}/time_s"], curves[f"{source}/{metric.kind}"][:, column], "line", colour
        )
        for source, colour in (("simulation", "plain"), ("robot", ROBOT_COLOUR))
    ]
    title = f"{metric.joint or 'Base'}: {metric.label}"
    return html.plot(
        title, series, "s", metric.shown_as.unit, limits=[Limit(metric.limit, "limit")], height_px=220
    )
