"""Tells which precautions have not been taken for a robot that is about to be armed."""

import json
from pathlib import Path

from spinal.common.errors import Refused
from spinal.common.files import read_bytes
from spinal.common.progress_file import MAX_JSON_BYTES
from spinal.robot.robot_file import Robot


def rig_progress_path(robot: Path, simulated: bool) -> Path:
    return robot.with_name(f"{robot.stem}.rig-sim.json" if simulated else f"{robot.stem}.rig.json")


def not_done(robot: Robot) -> list[str]:
    """Return what a careful owner does before a run on hardware, and this one has not."""
    missing = [] if robot.estop else ["no e-stop switch"]
    passed = _passed_stages(robot.path)
    needed = "suspended" if robot.fixed_base else "standing"
    if not passed:
        missing.append("no rig stage passed")
    elif needed not in passed:
        missing.append(f"the rig's stage {needed} not passed")
    return missing


def in_one_line(missing: list[str]) -> str:
    return f"Not done before arming: {'; '.join(missing)}."


def _passed_stages(robot: Path) -> set[str]:
    """Return the stages whose last attempt on hardware passed. A missing or damaged file shows none."""
    try:
        attempts = json.loads(read_bytes(rig_progress_path(robot, simulated=False), MAX_JSON_BYTES))[
            "attempts"
        ]
        return {
            name for name, each in attempts.items() if not (each.get("problems") or each.get("voided_by"))
        }
    except (Refused, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return set()
