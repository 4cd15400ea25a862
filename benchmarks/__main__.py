"""Runs the benchmarks, and compares each figure with its target."""

import argparse
import json
import os
import platform
import tempfile
from pathlib import Path

from benchmarks import (
    busy,
    compiling,
    diagnosis,
    estimator,
    families,
    feature_sizes,
    linkages,
    loop,
    remote,
    scaling,
    service,
    signals,
    streams,
    switching,
    unitree,
    validation,
    walking,
)
from benchmarks import report as reports
from benchmarks.safety import cut_off, false_stops, lying_drives, stops
from benchmarks.support import plot
from benchmarks.support.timing import speedup
from spinal.common.files import write_atomically
from spinal.common.processes import may_be_realtime

BENCHMARKS = {
    "servo_tick_12": lambda folder: loop.servo_tick(folder, 12, 1),
    "servo_tick_29": lambda folder: loop.servo_tick(folder, 29, 2),
    "servo_tick_12_on_4_buses": lambda folder: loop.servo_tick(folder, 12, 4),
    "servo_tick_29_on_10_buses": lambda folder: loop.servo_tick(folder, 29, 10),
    "unitree_tick_go2": lambda folder: unitree.tick(folder, "go2"),
    "unitree_tick_g1": lambda folder: unitree.tick(folder, "g1"),
    "families": families.servo_ticks,
    "policy_step": loop.policy_step,
    "tracking_step": loop.tracking_step,
    "scan_step": loop.scan_step,
    "whole_path": loop.whole_path,
    "pacing": loop.pacing,
    "linkages": linkages.tick_cost,
    "lockstep": walking.lockstep,
    "lockstep_scan": walking.lockstep_with_scan,
    "footprint": walking.footprint,
    "stops_cut_off": cut_off.stops,
    "stops_lying_drives": lying_drives.stops,
    "stops": stops.stops,
    "stops_unitree": stops.unitree_stops,
    "service": service.service,
    "remote": remote.remote,
    "report": reports.report,
    "conversions": reports.conversions,
    "estimates": reports.estimates,
    "diagnosis_go2": lambda folder: diagnosis.accuracy("go2", folder),
    "diagnosis_g1": lambda folder: diagnosis.accuracy("g1", folder),
    "estimator": estimator.accuracy,
    "estimator_cost": estimator.cost,
    "validation": validation.default_run,
    "validation_fragile": validation.fragile_run,
    "validation_scaling": validation.scaling,
    "validation_spoiled": validation.spoiled,
    "switching": switching.switches,
    "loading": switching.loads,
    "slow_network": switching.slow_network,
    "streams": streams.streams,
    "chunks": scaling.chunks,
    "signals": signals.feeding,
    "joints": scaling.joints,
    "networks": scaling.networks,
    "motions": feature_sizes.motions,
    "scans": feature_sizes.scans,
    "stream_rates": feature_sizes.stream_rates,
    "calibrations": feature_sizes.calibrations,
    "recordings": scaling.recordings,
    "sweeps": scaling.sweeps,
    "false_stops_walking": false_stops.walking,
    "false_stops_standing": false_stops.standing,
    "compiling": compiling.compiling,
    "soak": walking.soak,
    "busy_demo": busy.demos,
}
NAMES = list(BENCHMARKS)
NEED_CORPUS = {"lockstep", "lockstep_scan", "footprint", "report", "conversions", "estimates", "soak"}
NEED_CORPUS |= {
    name for name in NAMES if name.startswith(("diagnosis", "estimator", "validation", "false_stops"))
}
BY_DEFAULT = NAMES[: NAMES.index("stops") + 1]


def targets(name, found):
    """Yield each figure that has a target: its label, its value, and the least and most that it may be."""
    if name.startswith("servo_tick"):
        yield name, speedup(found, "damiao_motor"), 8, None
        yield f"{name}_p99", speedup(found, "damiao_motor", "p99_us"), 6, None
    elif name.startswith("unitree_tick"):
        yield name, speedup(found, "plain_python"), 15, None
    elif name == "families":
        for family, row in found.items():
            yield f"{family}_tick", row["times_damiao"], None, 1.5
    elif name == "policy_step":
        yield "policy_step_vs_bare_onnxruntime", speedup(found, "bare_onnxruntime"), 2, None
        yield "policy_step_vs_bare_onnxruntime_p99", speedup(found, "bare_onnxruntime", "p99_us"), 2, None
        yield "policy_step_vs_efferent", speedup(found, "efferent"), 6, None
    elif name in ("tracking_step", "scan_step"):
        yield name, speedup(found, "bare_onnxruntime"), 2, None
        yield f"{name}_p99", speedup(found, "bare_onnxruntime", "p99_us"), 2, None
    elif name == "whole_path":
        yield name, speedup(found, "hand_written"), 8, None
        yield f"{name}_p99", speedup(found, "hand_written", "p99_us"), 4, None
    elif name == "pacing":
        yield "period_error_p99", min(speedup(found, peer, "p99_us") for peer in list(found)[1:]), 2, None
        yield "rate_error_percent", found["spinal"]["rate_error_percent"], None, 0.05
    elif name == "lockstep":
        yield "lockstep_share_of_bare_rate", found["share_of_bare_rate"], 0.7, None
    elif name == "lockstep_scan":
        yield "lockstep_scan_share_of_bare_rate", found["share_of_bare_rate"], 0.5, None
    elif name == "footprint":
        for key, most in (("cores", 0.25), ("memory_mb", 300), ("start_s", 2)):
            yield key, found[key], None, most
    elif name.startswith("stops"):
        for fault, delays in found.items():
            yield f"{fault}_worst_ms", delays["worst_ms"], None, delays["limit_ms"]
    elif name == "service":
        yield from service.targets(found)
    elif name == "report":
        yield "report_of_10_minutes_s", found["seconds"], None, 20
    elif name.startswith("diagnosis"):
        yield from diagnosis.targets(name.removeprefix("diagnosis_"), found)
    elif name == "validation":
        yield "validation_s", found["seconds"], None, 120
    elif name == "validation_scaling":
        yield "ten_times_the_episodes", found["seconds_ratio"], None, 11
    elif name == "busy_demo":
        yield "demos_that_did_not_end_normally", len(found["other_endings"]), None, 0
    elif name.startswith("false_stops"):
        yield name, sum(ending is not None for row in found.values() for ending in row.values()), None, 0
    elif name == "compiling":
        yield from compiling.targets(found)
    elif name == "streams":
        yield from streams.targets(found)
    elif name == "chunks":
        yield "late_steps_with_a_slow_network", found["late_policy_steps"], None, 0
    elif name == "soak":
        yield "false_stops", int(found["stop_cause"] is not None), None, 0


def report(name, found, results):
    """Print a benchmark's figures and verdicts, and add them to `results`."""
    print(f"\n{name}")
    for key, value in found.items():
        print(
            f"  {key:22}",
            "  ".join(f"{k} {v}" for k, v in value.items()) if isinstance(value, dict) else value,
        )
    results[name] = found
    for label, value, least, most in targets(name, found):
        met = value <= most if least is None else value >= least
        bound = f"at most {most}" if least is None else f"at least {least}"
        print(f"  {'met   ' if met else 'MISSED'} {label}: {value} ({bound})", flush=True)
        if not met:
            results["missed"].append(label)
        if least is not None and least >= 1:
            results["speedup"][label] = value


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(BENCHMARKS)}; by default those up to stops")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--plot", type=Path, help="draw the loop beside its peers here, as SVG")
    options = parser.parse_args()
    machine = {"processor": platform.machine(), "cores": os.cpu_count(), "realtime": may_be_realtime()}
    results = {"machine": machine, "speedup": {}, "missed": []}
    print(machine)
    for name in options.names or BY_DEFAULT:
        if name in NEED_CORPUS and not walking.MODEL.is_file():
            print(f"\n{name}: skipped, as it needs the corpus in ../shared")
            continue
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_STATE_HOME"] = folder  # for the automatic recordings
            report(name, BENCHMARKS[name](Path(folder)), results)
        if options.json:
            write_atomically(options.json, json.dumps(results, indent=2).encode())
    if options.plot:
        write_atomically(options.plot, plot.beside_peers(results).encode())


main()
