"""The model and the policy that the owner of each kit begins with."""

import shutil
from pathlib import Path

import numpy as np

import spinal
from testkit import corpus
from testkit.turntable import linear_policy

BUNDLED = Path(spinal.__path__[0]) / "sim_harness/robots"
ARM_POSE = {
    "shoulder_pitch": -0.3,
    "shoulder_roll": 0.3,
    "shoulder_yaw": 0.0,
    "elbow": 0.9,
    "forearm_roll": 0.0,
    "wrist_yaw": 0.0,
    "wrist_pitch": 0.0,
    "gripper": 0.4,
}
SWAY_RAD = 0.2


def quadruped(folder):
    shutil.copy(BUNDLED / "quadruped/quadruped.xml", folder / "robot.xml")
    shutil.copy(BUNDLED / "quadruped/walk.onnx", folder / "policy.onnx")


def biped(folder):
    shutil.copy(corpus.CORPUS / "unitree_rl_gym_g1/robot.xml", folder / "robot.xml")
    source, options = corpus.import_arguments("unitree_rl_gym_g1")
    spinal.import_policy(source, folder / "policy.onnx", model=folder / "robot.xml", **options)


def arm(folder):
    """Its policy sways each joint about `ARM_POSE`."""
    shutil.copy(Path(__file__).with_name("arm8.xml"), folder / "robot.xml")
    joints = [
        {"name": name, "default_rad": angle, "kp": 60 if index < 4 else 12, "kd": 2 if index < 4 else 0.3}
        for index, (name, angle) in enumerate(ARM_POSE.items())
    ]
    clock = {"term": "gait_clock", "period_s": 2.0, "phases": [0.0], "order": "sin_cos"}
    weights = np.outer([SWAY_RAD, 0], np.ones(len(joints)))
    linear_policy(folder / "policy.onnx", [clock], weights, joints=joints, command_ranges=None)
