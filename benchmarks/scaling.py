"""Times each feature on small and large inputs, through the command line, Python and the service."""

import os

import numpy as np

import spinal
from benchmarks.support.interfaces import command_costs, live_costs, seconds_of, service_costs, serving
from benchmarks.support.timing import command
from spinal.api.demo import DEMOS
from spinal.common.files import yaml_text
from spinal.runtime.recording.pruning import folder_of
from testkit.policies.chunk_networks import MANIPULATOR, inference_ms, slow_chunks
from testkit.sized_robots import make_policy, make_robot

JOINTS = (2, 12, 29, 120)
NETWORKS = {
    "64_wide": {"hidden": (64, 64)},
    "512_wide": {},
    "recurrent": {"state": 256},
    "history_of_50": {"history": 50},
    "20_mb": {"hidden": (1536, 1536, 1536)},
}
QUADRUPED = DEMOS["quadruped"]


def _fetch_s(recording):
    listed = folder_of(spinal.load_robot(QUADRUPED.robot))
    with serving(QUADRUPED.robot, QUADRUPED.policy()) as (client, _):
        os.link(recording, listed / recording.name)
        return seconds_of(client.fetch, recording.name, recording.with_suffix(".fetched"))


def joints(folder):
    """Measure robots of each size, with three drives to a bus. Runs last 10 s in lockstep, and 3 s live."""
    found, recording, lockstep = {}, folder / "run.mcap", spinal.Simulation(lockstep=True)
    for count in JOINTS:
        robot, policy = make_robot(folder, count, -(-count // 3), {}).path, make_policy(folder, count).path
        spinal.run(robot, policy, lockstep, duration_s=0.1)
        found[count] = {
            **command_costs(
                init=("init", folder / "model.xml", "--drive", "damiao", "-o", folder / "starter.yaml"),
                check=("check", policy, "--robot", robot),
                lockstep=("run", robot, policy, "--lockstep", "--record", recording),
                replay=("replay", recording),
                report=("report", recording, "-o", folder / "run.html"),
            ),
            "python_lockstep_s": seconds_of(spinal.run, robot, policy, lockstep),
            **live_costs(robot, policy),
            **service_costs(robot, policy),
        }
    return found


def networks(folder):
    found, robot = {}, make_robot(folder, 12, 4, {}).path
    for name, shape in NETWORKS.items():
        file = make_policy(folder, 12, **shape)
        policy = spinal.Policy(file)
        found[name] = {
            "file_mb": round(len(file.content) / 1e6, 2),
            **command_costs(
                export=("export", folder / "network.onnx", "--spec", folder / "spec.yaml", "-o", file.path),
                check=("check", file.path, "--robot", robot),
            ),
            "python_step_us": round(
                seconds_of(lambda step=policy.step: [step() for _ in range(1000)]) * 1000
            ),
            **live_costs(robot, file.path),
            **service_costs(robot, file.path),
        }
    return found


def recordings(folder, durations_s=(10, 3600)):
    """Measure short and long recordings of the bundled quadruped walking in a circle."""
    found, files = {}, (QUADRUPED.robot, QUADRUPED.policy())
    for seconds in durations_s:
        path = folder / f"{seconds}.mcap"
        walk = ("--lockstep", "--command", "0.5,0,0.2", "--duration", seconds, "--record", path)
        found[seconds] = {
            **command_costs(
                record=("run", *files, *walk),
                replay=("replay", path),
                report=("report", path, "-o", folder / "run.html"),
            ),
            "python_load_s": seconds_of(spinal.load_recording, path),
            "serve_fetch_s": _fetch_s(path),
            "file_mb": round(path.stat().st_size / 1e6),
        }
    return found


def sweeps(folder, counts=(10, 2000)):
    """Measure validations of the bundled quadruped with this many episodes, all but two randomised."""
    scenario = {
        "nominal_episodes": 1,
        "sweeps": {"episodes": 0},
        "delay_search": {"episodes": 1, "up_to_ms": 0},
    }
    (folder / "scenario.yaml").write_text(yaml_text({"format": 1, **scenario}))
    line = ("validate", QUADRUPED.robot, QUADRUPED.policy(), "--scenario", folder / "scenario.yaml")
    return {count: command(*line, "--episodes", count - 2, "-o", folder / str(count))[0] for count in counts}


def chunks(folder, seconds=20):
    """Drive the bundled manipulator live at 50 Hz, with a network that takes 150 ms for each chunk."""
    policy = slow_chunks(folder)
    taken_ms = inference_ms(policy)
    path = folder / "run.mcap"
    result = spinal.run(MANIPULATOR, policy, spinal.Simulation(clock="wall"), duration_s=seconds, record=path)
    steps = spinal.load_recording(path).steps
    return {
        "inference_ms": round(taken_ms),
        "stop_cause": result.stop_cause,
        "steps": len(steps),
        "late_policy_steps": result.late_policy_steps,
        "missed_ticks": result.missed_ticks,
        "worst_step_ms": round(float(np.max(steps["time_ns"] - steps["asked_ns"])) / 1e6, 1),
        "last_row_played": int(steps["chunk_row"].max()),
        "replay_identical": spinal.replay(path).identical,
    }
