"""How often a diagnosis names a hidden fault, and how often it accuses a healthy robot.

`python -m benchmarks.diagnosis go2 g1 --cache FOLDER` keeps the recordings, and prints each run.
"""

import argparse
import collections
import json
import tempfile
import time
from pathlib import Path

import spinal
from spinal.api.diagnosis import diagnose_run, needs_diagnosis
from spinal.reports.analysis.digest import RunDigest
from spinal.robot.robot_file import load_robot
from spinal.sim_harness.robots import FOLDER
from testkit.corpus import CORPUS, policy_path
from testkit.diagnosis.hidden_faults import KINDS, draw_fault, record_with

CASES = {"go2": "rl_sar_go2_robot_lab", "g1": "unitree_rl_lab_g1"}
BUNDLED = {"quadruped": "walk.onnx", "arm": "dqn.onnx"}
FIRST_SEED = 1000  # the thresholds were chosen on seeds below 100
ROUND = (*KINDS, None, None, None, None)  # None is a healthy run
ROUNDS = 15
LEAST_RIGHT = {"go2": 0.9, "g1": 0.8}


def _files(name, folder):
    if name in BUNDLED:
        return load_robot(FOLDER / name / "robot.yaml"), FOLDER / name / BUNDLED[name]
    if not (path := folder / f"{name}.yaml").exists():
        spinal.write_starter(CORPUS / CASES[name] / "robot.xml", path, "damiao")
    return load_robot(path), policy_path(CASES[name], folder)


def runs(name, folder, rounds=ROUNDS, first_seed=FIRST_SEED):
    """Yield each run's hidden fault and its recording, which is made unless the folder has it."""
    robot, policy = _files(name, folder)
    for seed, kind in enumerate(ROUND * rounds, first_seed):
        if robot.fixed_base and kind in ("imu_mount", "push"):
            continue
        fault, path = draw_fault(robot, kind, seed), folder / f"{name}-{seed}.mcap"
        yield fault, path if path.exists() else record_with(robot, policy, path, fault, seed)


def _judge(fault, path):
    run, began_s = RunDigest(path), time.process_time()
    suspects = diagnose_run(run, simulate=False).suspects
    named = (suspects[0].kind, sorted(suspects[0].joints)) if suspects else (None, [])
    return {
        "recording": path.name,
        "fault": fault,
        "named": named,
        "right": named == (fault.kind, sorted(fault.joints)),
        "by_default": needs_diagnosis(run),
        "stop": run.stops[0][1] if run.stops else None,
        "seconds": round(time.process_time() - began_s, 1),
    }


def accuracy(name, folder, rounds=ROUNDS, first_seed=FIRST_SEED, show=lambda row: None):
    """Diagnose every run, whether or not it failed. Counts are pairs: so many, of so many."""
    groups, longest_s = collections.defaultdict(list), 0.0
    for fault, path in runs(name, folder, rounds, first_seed):
        show(row := _judge(fault, path))
        longest_s = max(longest_s, row["seconds"])
        if fault.kind is None:
            groups["healthy_accused"].append(not row["right"])
            groups["healthy_diagnosed_by_default"].append(row["by_default"])
            continue
        for group in ("right", fault.kind, *["right_of_diagnosed_by_default"] * row["by_default"]):
            groups[group].append(row["right"])
        groups["wrong_suspect"].append(not row["right"] and row["named"][0] is not None)
    return {group: (sum(each), len(each)) for group, each in groups.items()} | {"longest_s": longest_s}


def targets(name, found):
    """Yield the figures that have a target, as `python -m benchmarks` takes them."""
    for label, least, most in (("right", LEAST_RIGHT[name], None), ("healthy_accused", None, 0.0199)):
        yield f"diagnosis_{name}_{label}", round(found[label][0] / found[label][1], 4), least, most


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnosis")
    parser.add_argument("robots", nargs="+", choices=[*CASES, *BUNDLED])
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="each has 7 faults and 4 healthy runs")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--cache", type=Path, help="keep the recordings in this folder, and use those in it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.cache or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.robots:
            found = accuracy(
                name,
                folder,
                options.rounds,
                options.first_seed,
                lambda row: print(json.dumps(row), flush=True),
            )
            print(name, json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
