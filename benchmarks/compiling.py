"""Measures the wait for the compiler: each first run on an empty cache, less the same run again.

With SPINAL_BASELINE set to the folder of another checkout, that one is measured too.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent.parent
QUADRUPED = Path("spinal/sim_harness/robots/quadruped")
BRIEFLY = "--duration", "0.1", "--json"
STEPS = {
    "live": ("run", "robot.yaml", "walk.onnx", "--sim", *BRIEFLY),
    "lockstep": ("run", "robot.yaml", "walk.onnx", "--sim", "--lockstep", "--record", "run.mcap", *BRIEFLY),
    "second_policy": ("run", "robot.yaml", "walk-delta.onnx", "--sim", "--lockstep", *BRIEFLY),
    "second_family": ("run", "other.yaml", "walk.onnx", "--sim", "--lockstep", *BRIEFLY),
    "replay": ("replay", "run.mcap", "--json"),
}


def _timed(arguments, folder, environment):
    """Return a command's seconds on the wall clock, and those of the processor with all its children."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "spinal", *arguments]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    took_s, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if ran.returncode:
        raise RuntimeError(f"spinal {' '.join(arguments)}: {ran.stdout}{ran.stderr}")
    return took_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def waits(checkout, folder, steps=tuple(STEPS)):
    """Return each step's wait and their sum. All steps share a cache, which starts empty."""
    shutil.copytree(checkout / QUADRUPED, folder)
    text = (folder / "robot.yaml").read_text()
    (folder / "other.yaml").write_text(text.replace("damiao/DM8006", "mit/AK70-10"))
    environment = os.environ | {
        "PYTHONPATH": str(checkout),
        "XDG_CACHE_HOME": str(folder / "cache"),
        "XDG_STATE_HOME": str(folder / "state"),
    }
    environment.pop("NUMBA_CACHE_DIR", None)
    # Python's own byte code is not the subject.
    subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "spinal"], check=True)
    found = {}
    for name in steps:
        cold = _timed(STEPS[name], folder, environment)
        if name == "lockstep":
            (folder / "run.mcap").unlink()
        warm = _timed(STEPS[name], folder, environment)
        found[name] = {"wait_s": cold[0] - warm[0], "processor_s": cold[1] - warm[1], "warm_s": warm[0]}
    found["all"] = {key: sum(row[key] for row in found.values()) for key in ("wait_s", "processor_s")}
    return {name: {key: round(each, 1) for key, each in row.items()} for name, row in found.items()}


def compiling(folder):
    found = waits(HERE, folder / "here")
    if baseline := os.environ.get("SPINAL_BASELINE"):
        earlier = waits(Path(baseline).resolve(), folder / "baseline")
        found |= {f"baseline_{name}": row for name, row in earlier.items()}
    return found


def targets(found):
    """The targets hold against commit 88f3d1e."""
    for name, least in (("live", 2.5), ("all", 3)):
        if earlier := found.get(f"baseline_{name}"):
            yield f"compiling_{name}", round(earlier["wait_s"] / found[name]["wait_s"], 2), least, None
