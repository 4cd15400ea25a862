"""Judges a robot file without a policy, by the rules with which `check` and `run` judge it with one."""

import numpy as np

from spinal.policies.spec.policy_spec import PolicySpec
from spinal.robot.device_entries import JointEntry
from spinal.robot.robot_file import Robot
from spinal.robot.zero_review import describe_doubts, review_zeros
from spinal.runtime.setup.compatibility import review

TINY_GAIN = 1e-6
SLOW_HZ = 10.0


def robot_problems(robot: Robot) -> list[str]:
    """Return what would refuse a run of any policy, in simulation too."""
    # A policy that asks for nothing. Whether its pose is free of collisions says nothing of another's.
    joints = [
        entry.units.for_file(
            {"name": name, "default_rad": _legal_rad(entry), "kp": TINY_GAIN, "kd": TINY_GAIN, "scale": 1.0}
        )
        for name, entry in robot.joints.items()
    ]
    spec = PolicySpec.model_validate(
        {
            "rate_hz": SLOW_HZ,
            "joint_defaults": {"mode": "absolute"},
            "joints": joints,
            "observations": [{"term": "joint_position"}],
        }
    )
    return review(robot.model_copy(update={"workspace": None}), spec).problems


def zero_findings(robot: Robot) -> tuple[list[str], list[str]]:
    """Return the problems and the notes about zeros that may no longer hold."""
    zeros = review_zeros(robot)
    edited = [f"{robot.path}: {line}" for line in describe_doubts(robot, zeros.edited)]
    return edited, describe_doubts(robot, zeros.outdated)


def _legal_rad(entry: JointEntry) -> float:
    middle = np.mean(entry.range_rad or (0.0, 0.0))
    return float(np.clip(middle, *entry.target_limits.position_rad or (middle, middle)))
