"""Times one piece of work through the command line, Python or the service."""

import contextlib
import time

import numpy as np

import spinal
from benchmarks.support.timing import command
from testkit.processes import Process

LIVE_S = 3
UNITS = ("s", "seconds"), ("mb", "memory_mb")


def seconds_of(call, *arguments, digits=3, **options):
    began = time.perf_counter()
    call(*arguments, **options)
    return round(time.perf_counter() - began, digits)


def command_costs(**lines):
    costs = {name: command(*line)[0] for name, line in lines.items()}
    return {f"{name}_{unit}": cost[key] for name, cost in costs.items() for unit, key in UNITS}


def live_costs(robot, policy):
    recording = robot.with_name("live.mcap")
    result = command(
        "run", robot, policy, "--sim", "--clock", "wall", "--duration", LIVE_S, "--record", recording
    )[1]
    run = spinal.load_recording(recording)
    running = run.ticks[run.ticks["phase"] == run.about["phases"].index("running")]
    period_ns = run.robot.period_ns
    return {
        "tick_us": round(float(np.median(running["busy_ns"])) / 1000, 1),
        "missed_ticks": int((np.diff(running["time_ns"] // period_ns) - 1).sum()),
        "late_steps": result["late_policy_steps"],
        "stop_cause": result["stop_cause"],
    }


@contextlib.contextmanager
def serving(robot, policy):
    """Yield a client of a simulated robot's service, and how long that took to become idle."""
    began = time.perf_counter()
    with Process("serve", robot, policy, "--sim", "--clock", "wall", "--no-network") as service:
        service.expect("idle")
        with spinal.Client() as client:
            yield client, round(time.perf_counter() - began, 2)
        service.popen.terminate()
        service.popen.wait()


def service_costs(robot, policy):
    with serving(robot, policy) as (client, start_s):
        status_s = np.median([seconds_of(client.status, digits=6) for _ in range(200)])
        with client.commanding():
            load_s = seconds_of(client.load, policy, "again")
        costs = command_costs(ctl_status=("ctl", "status"), ctl_estop=("ctl", "estop"))
        assert client.wait_while("idle", "damping").state == "stopped"
        with client.commanding():
            client.reset()  # or the next service would start stopped
            assert client.wait_for("idle")
        return {
            "serve_start_s": start_s,
            "serve_status_ms": round(1000 * status_s, 2),
            "serve_load_s": load_s,
            **costs,
        }
