"""Robots and networks of a given size."""

import itertools
import math
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import spinal
from spinal.common.files import yaml_text

HIDDEN = (512, 256, 128)
KP, KD, SCALE = 20.0, 0.5, 0.25
# The benchmark's own pauses must not stop the robot. Every check still runs.
PATIENT = {
    **dict.fromkeys(["drive_silence_ms", "imu_silence_ms", "overrun_ms", "setup_timeout_ms"], 60_000),
    **{"policy_timeout_periods": 1000, "ramp_s": 0.05, "settle_s": 0.05, "damping_s": 0.05},
}


def joint_names(count):
    return [f"joint{index}" for index in range(count)]


def make_robot(folder: Path, joints: int, buses: int, safety: dict, drive: str = "damiao/DM8009"):
    """A heavy base on the floor, with arms that turn about the vertical."""
    arms = "".join(
        f'<body><joint name="{name}" armature="0.02"/><geom size="0.05" contype="0" conaffinity="0"/></body>'
        for name in joint_names(joints)
    )
    base = f'<body pos="0 0 0.3"><freejoint/><geom type="box" size="0.3 0.3 0.3"/>{arms}</body>'
    floor = '<geom type="plane" size="0 0 1"/>'
    (folder / "model.xml").write_text(f"<mujoco><worldbody>{floor}{base}</worldbody></mujoco>")
    limits = {"drive": drive, "range_rad": [-2, 2], "rest_rad": 0, "max_speed_rad_s": 40, "max_torque_nm": 40}
    per_bus = math.ceil(joints / buses)
    content = {
        "format": 1,
        "model": "model.xml",
        "safety": safety,
        "buses": {f"bus{number}": {"channel": f"none{number}"} for number in range(buses)},
        "imu": {"driver": "hipnuc", "port": "none"},
        "joints": {
            name: {"bus": f"bus{index // per_bus}", "id": index % per_bus + 1, **limits}
            for index, name in enumerate(joint_names(joints))
        },
    }
    (folder / "robot.yaml").write_text(yaml_text(content))
    return spinal.load_robot(folder / "robot.yaml")


def make_policy(folder: Path, joints: int):
    """The usual locomotion network: 45-512-256-128-12 for twelve joints. `network.onnx` is the bare one."""
    rng, sizes = np.random.default_rng(0), (9 + 3 * joints, *HIDDEN, joints)
    nodes, weights, source = [], [], "obs"
    for layer, shape in enumerate(itertools.pairwise(sizes)):
        for name, values in (
            ("w", rng.normal(size=shape) / shape[0] ** 0.5 / 2),
            ("b", np.full(shape[1], 0.1)),
        ):
            weights.append(numpy_helper.from_array(values.astype(np.float32), f"{name}{layer}"))
        linear = "actions" if layer == len(HIDDEN) else f"linear{layer}"
        nodes.append(helper.make_node("Gemm", [source, f"w{layer}", f"b{layer}"], [linear]))
        if layer < len(HIDDEN):
            nodes.append(helper.make_node("Elu", [linear], [source := f"hidden{layer}"]))
    obs, actions = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])
        for name, size in (("obs", sizes[0]), ("actions", joints))
    )
    graph = helper.make_graph(nodes, "mlp", [obs], [actions], weights)
    network = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (folder / "network.onnx").write_bytes(network.SerializeToString())
    spec = {
        "rate_hz": 50,
        "joint_defaults": {"mode": "offset", "default_rad": 0, "kp": KP, "kd": KD, "scale": SCALE},
        "joints": joint_names(joints),
        "observations": [
            *("angular_velocity", "projected_gravity", "command", "joint_position_relative"),
            *({"term": "joint_velocity", "scale": 0.05}, "last_action"),
        ],
    }
    return spinal.export_policy(network, spec, folder / "policy.onnx")
