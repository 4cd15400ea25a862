"""The sections in words: verdict, events, policies, and what was run."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from spinal.common.libc import SECOND
from spinal.reports.analysis.active_policies import MAX_ACTIVATIONS
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.analysis.verdict import Verdict, injected_faults, settings
from spinal.reports.html import Block, Marked, Series, figures, folded, note, section, table, verdict
from spinal.reports.run_page.timeline import Timeline, TimelineRun, number
from spinal.runtime.loop.memory.profiles import MAX_POLICIES

MAX_EVENTS = 500
MARKS: dict[str, Marked] = {
    "stop": Marked("stop", "fail"),
    "warning": Marked("warning", "warn"),
    "gap": Marked("gap", "warn"),
    "injected": Marked("injected", "warn"),
}
NOTABLE_PHASES = ("running", "balancing", "resting")


def headline(shown: TimelineRun, judged: Verdict) -> list[Block]:
    """Build the top of the page for one run: its verdict, its main figures and its source."""
    run = shown.run
    values: dict[str, str | Marked] = {"Policy time": f"{run.policy_s:.1f} s"}
    joint_rad, anchor_rad = run.motion.reference.errors.mean
    if np.isfinite(joint_rad):
        values |= {"Joint error": f"{joint_rad:.3f} rad", "Anchor error": f"{np.degrees(anchor_rad):.1f}°"}
    elif run.floating and np.isfinite(speed := run.motion.mean_velocity[0]):
        label = "Forward speed" if run.motion.is_true else "Estimated speed"
        values[label] = f"{speed:z.2f} m/s"
        if np.isfinite(commanded := run.motion.command.mean[0]):
            values["Commanded speed"] = f"{commanded:z.2f} m/s"
    if run.floating and np.isfinite(run.tilt.peak[0]):
        values["Tilt under the policy"] = f"up to {run.tilt.peak[0]:.1f}°"
    values["Peak torque"] = number(np.fmax.reduce(run.torque_share.peak), ".0%", " of limit")
    values["Hottest drive"] = number(np.fmax.reduce(run.temperature.peak), ".0f", " °C")
    values["Missed ticks"] = f"{run.missed_ticks:,}"
    words = f"{shown.file}, {_where(run)}, with {_policies(run)}."
    words += _conditions(run)
    aligned = run.started and not run.about.previous
    source = note(shown.named(words + ("" if aligned else " Its times do not count from a policy's start.")))
    return [verdict(judged.status, shown.named(judged.headline), *judged.details), figures(values), source]


def _policies(run: RunDigest) -> str:
    files = list(
        dict.fromkeys(Path(usage.about.policy_path).name for usage in run.active_policies.usage.values())
    )
    return " and ".join(files) if len(files) <= 2 else f"{len(files)} policies"


def _conditions(run: RunDigest) -> str:
    varied = (run.about.simulation or {}).get("variation") or {}
    absent = dict.fromkeys(("slope_deg", "step_m", "rough_m", "payload_kg"), 0) | {
        "payload_offset_m": [0] * 3
    }
    stated = settings({key: value for key, value in varied.items() if value not in (None, absent.get(key))})
    episode = run.result.get("episode")
    words = f" Episode {episode} of a validation." if episode else ""
    return f"{words} Conditions: {stated}." if stated else words


def _where(run: RunDigest) -> str:
    if (simulation := run.about.simulation) is None:
        return "on the robot's devices"
    if simulation.get("clock") == "waiting":
        return "simulated live, on a clock that waits"
    return "simulated in lockstep" if simulation.get("lockstep") else "simulated live"


def events(timeline: Timeline) -> Block:
    found = []
    for shown in timeline:
        own = [(each["time_ns"] / SECOND, str(each["kind"]), str(each["text"])) for each in shown.run.events]
        own += [(at_s, "injected", words) for at_s, words in injected_faults(shown.run)]
        found += [(at_s - shown.run.origin_s, kind, shown.named(words), words) for at_s, kind, words in own]
    found.sort(key=lambda event: event[0])
    notable = [each for each in found if each[1] in MARKS or each[3] in NOTABLE_PHASES]

    def listing(chosen: list[tuple[float, str, str, str]]) -> list[Block]:
        rows: list[list[object]] = [
            [f"{at_s:z.3f}", MARKS.get(kind, kind), words] for at_s, kind, words, _ in chosen
        ]
        if (excess := len(rows) - MAX_EVENTS) > 0:
            rows[MAX_EVENTS // 2 : -MAX_EVENTS // 2] = [["", "", f"{excess:,} more are in the recording"]]
        return [table(["Time (s)", "Kind", "What"], rows)] if rows else []

    everything = folded(f"All {len(found):,} events, with each request and phase", *listing(found))
    return section("Events", *listing(notable), everything)


def policies(timeline: Timeline) -> Block | None:
    """Build the section on which policy was active when, if a run had more than one."""
    if all(len(shown.run.active_policies.usage) == 1 for shown in timeline):
        return None

    def bars(shown: TimelineRun) -> list[Series]:
        run, series = shown.run, []
        for level, (policy, usage) in enumerate(list(run.active_policies.usage.items())[-MAX_POLICIES:]):
            ends = np.array(
                [(*span, span[1]) for span in run.active_policies.spans_of(policy, run.end_s)]
            ).ravel()
            levels = np.resize([level + 1, level + 1, np.nan], len(ends))
            series.append(
                Series(shown.named(f"{level + 1} {usage.about.policy_name}"), ends - run.origin_s, levels)
            )
        return series

    def rows(run: RunDigest) -> list[list[object]]:
        return [
            [
                each.about.policy_name,
                Path(each.about.policy_path).name,
                each.activations,
                f"{each.running_s:.2f}",
            ]
            for each in list(run.active_policies.usage.values())[-MAX_EVENTS:]
        ]

    remark = (
        "Torque limits are drawn at the highest that any policy had, and the spectrum of actions is the "
        "first policy's."
    )
    if any(shown.run.active_policies.cut_s for shown in timeline):
        remark += f" Only the first and last {MAX_ACTIVATIONS // 2:,} turns are drawn."
    return section(
        "Policies",
        timeline.plot("Active policy", "", bars, height_px=180),
        timeline.table(["Policy", "File", "Turns", "Ran for (s)"], rows),
        note(remark),
    )


def provenance(timeline: Timeline) -> Block:
    """Build the section that lists the recording's files, robot, policy and versions."""

    def facts(run: RunDigest) -> list[list[object]]:
        rows: list[list[object]] = [
            ["Files", ", ".join(part.path.name for part in run.parts)],
            ["Length", f"{run.end_s - run.start_s:.2f} s, {run.ticks:,} ticks at {run.robot.servo_hz:g} Hz"],
            ["Robot", f"{run.robot.name}, from {run.robot.path.name}"],
            [
                "Policy" if len(run.active_policies.usage) == 1 else "First policy",
                Path(run.about.policy_path).name + (f" at {run.spec.rate_hz:g} Hz" if run.spec else ""),
            ],
            ["Versions", ", ".join(f"{name} {version}" for name, version in run.about.versions.items())],
        ]
        with contextlib.suppress(ValueError, OverflowError, OSError):
            began = datetime.fromtimestamp(run.about.epoch_ns / SECOND + run.start_s, UTC)
            if run.about.epoch_ns:
                rows.append(["Began", f"{began:%Y-%m-%d %H:%M:%S} UTC"])
        if run.about.simulation:
            rows.append(["Seed", run.about.simulation.get("seed")])
        return rows

    return section("Recording", timeline.table(["", ""], facts))
