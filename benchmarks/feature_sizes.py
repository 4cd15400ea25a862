"""Times motions, height scans, streams and calibration on small and large inputs."""

import time
from functools import partial

import numpy as np

import spinal
from benchmarks.service import bring_up
from benchmarks.support.interfaces import command_costs, live_costs, seconds_of, service_costs, serving
from benchmarks.support.timing import command, paced, percentiles
from spinal.common.files import yaml_text
from spinal.common.libc import SECOND
from testkit.estimator_comparison import started
from testkit.policies.motions import leaning_motion, tracking_policy
from testkit.sized_robots import HIDDEN, joint_names, make_policy, make_robot, write_legged_model

LOCKSTEP = spinal.Simulation(lockstep=True)


def _run_costs(folder, robot, policy, duration_s):
    """Time a policy's run in lockstep, with what follows it, then live and in the service."""
    recording = folder / "run.mcap"
    spinal.run(robot, policy, LOCKSTEP, duration_s=0.1)
    return {
        **command_costs(
            check=("check", policy, "--robot", robot),
            lockstep=("run", robot, policy, "--lockstep", "--duration", duration_s, "--record", recording),
            replay=("replay", recording),
            report=("report", recording, "-o", folder / "run.html"),
        ),
        "python_lockstep_s": seconds_of(spinal.run, robot, policy, LOCKSTEP, duration_s=duration_s),
        **live_costs(robot, policy),
        **service_costs(robot, policy),
    }


def motions(folder, durations_s=(5, 600)):
    """Measure a motion of 29 joints that is exported from a CSV file. Each lockstep run lasts 5 s."""
    found, robot, names = {}, make_robot(folder, 29, 10, {}).path, joint_names(29)
    policy = tracking_policy(folder / "p.onnx", leaning_motion(dict.fromkeys(names, 0), 2, 0), hidden=HIDDEN)
    spec = policy.spec.model_dump(mode="json", exclude_defaults=True)
    spec["motion"] = {"source": {"file": "motion.csv", "joints": "policy", "fps": 30}}
    (folder / "spec.yaml").write_text(yaml_text(spec))
    for seconds in durations_s:
        angles = 0.3 * np.sin(np.outer(np.arange(30 * seconds) / 30, np.linspace(1, 3, 29)))
        base = np.tile([0, 0, 0.3, 0, 0, 0, 1], (len(angles), 1))
        np.savetxt(folder / "motion.csv", np.hstack([base, angles]), "%.6f", ",")
        export = "export", folder / "network.onnx", "--spec", folder / "spec.yaml", "-o", policy.path
        found[seconds] = {
            **command_costs(export=export),
            "file_mb": round(policy.path.stat().st_size / 1e6, 1),
            **_run_costs(folder, robot, policy.path, 5),
        }
    return found


def scans(folder, grids=((17, 11), (100, 100))):
    """Measure a height scan for 12 joints, from a map of 400 by 400 cells with and without holes."""
    found, robot, rng = {}, make_robot(folder, 12, 4, {}).path, np.random.default_rng(0)
    heights = rng.uniform(0, 0.1, (400, 400))
    maps = {"sample_ms": heights, "sample_with_holes_ms": np.where(heights < 0.02, np.nan, heights)}
    for grid in grids:
        policy = make_policy(folder, 12, scan=True, grid=grid)
        sample = partial(spinal.sample_height_scan, policy.spec, position_m=(0, 0, 0.4), heading_rad=0.3)
        found[grid[0] * grid[1]] = {
            **{
                name: round(1000 * np.median([seconds_of(sample, each, 0.02, digits=6) for _ in range(9)]), 2)
                for name, each in maps.items()
            },
            **_run_costs(folder, robot, policy.path, 5),
        }
    return found


def _sending(send, rate_hz, joints, seconds=2):
    """Time each call that sends a slow wave at this rate."""
    wave = partial(np.full, joints)
    calls = paced(lambda: send(wave(0.2 * np.sin(time.monotonic()))), SECOND // rate_hz, seconds * rate_hz)
    return percentiles(calls)


def stream_rates(folder, counts=(2, 120), rates_hz=(10, 1000)):
    """Measure `send` from Python and through the service, live."""
    found, stream = {}, spinal.Stream(kp=20, kd=0.5, max_acceleration=50, on_stale="stop")
    for count in counts:
        robot = make_robot(folder, count, -(-count // 3), {}).path
        with spinal.connect(robot, stream, spinal.Simulation(clock="wall")) as connection:
            started(connection)
            for rate_hz in rates_hz:
                found[f"python_{count}_at_{rate_hz}_hz"] = _sending(connection.send, rate_hz, count) | {
                    "state": connection.state
                }
        stream.save(robot, folder / "stream.onnx")
        with serving(robot, folder / "stream.onnx") as (client, _), client.commanding():
            bring_up(client)
            for rate_hz in rates_hz:
                found[f"service_{count}_at_{rate_hz}_hz"] = _sending(client.send, rate_hz, count) | {
                    "state": client.status().state
                }
    return found


def calibrations(folder, counts=(2, 12, 30)):
    """Rehearse the whole calibration of miswired robots with three joints to a leg."""
    found, robot = {}, folder / "robot.yaml"
    for count in counts:
        robot.unlink(missing_ok=True)
        spinal.write_starter(write_legged_model(folder / "legged.xml", count), robot, "damiao")
        cost, result = command("calibrate", robot, "--sim", "--miswire", 1, "--yes")
        found[count] = cost | {"steps": len(result["steps"]), "problems": result["problems"]}
    return found
