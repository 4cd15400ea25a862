"""Builds robots and networks of a given size."""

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
    """Write and load a robot: a heavy base on the floor, with arms that turn about the vertical."""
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


def write_legged_model(path: Path, joints: int):
    """Write a model whose long base has pairs of legs, each with up to three joints."""
    names, legs = joint_names(joints), []
    for leg, first in enumerate(range(0, joints, 3)):
        links = ""
        for depth, name in reversed([*enumerate(names[first : first + 3])]):
            place = "0 0 -0.12" if depth else f"{0.3 * (leg // 2)} {0.15 * (-1) ** leg} 0"
            axis = "0 1 0" if depth else "1 0 0"
            links = (
                f'<body name="{name}_link" pos="{place}">'
                f'<joint name="{name}" axis="{axis}" range="-60 60" '
                'armature="0.02" actuatorfrcrange="-20 20"/>'
                f'<geom type="capsule" fromto="0 0 0 0 0 -0.12" size="0.02" mass="0.4"/>{links}</body>'
            )
        legs.append(links)
    half_m = 0.15 * ((len(legs) - 1) // 2)
    trunk = f'<geom type="box" pos="{half_m} 0 0" size="{half_m + 0.1} 0.1 0.04" mass="{1 + len(legs)}"/>'
    base = f'<body name="base" pos="0 0 0.4"><freejoint/>{trunk}{"".join(legs)}</body>'
    path.write_text(f'<mujoco><worldbody><geom type="plane" size="0 0 1"/>{base}</worldbody></mujoco>')
    return path


def make_network(sizes, state=0):
    """Build an MLP with ELUs. Given a size of `state`, a GRU comes first."""
    rng, nodes, weights, source = np.random.default_rng(0), [], [], "obs"

    def constant(name, values):
        weights.append(numpy_helper.from_array(values, name))
        return name

    def matrix(name, *shape):
        return constant(name, (rng.normal(size=shape) / shape[-2] ** 0.5 / 2).astype(np.float32))

    def ends(**shapes):
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, each) for name, each in shapes.items()]

    inputs, outputs = ends(obs=[1, sizes[0]]), ends(actions=[1, sizes[-1]])
    if state:
        cell = ["step", matrix("W", 1, 3 * state, sizes[0]), matrix("R", 1, 3 * state, state), "", "", "h_in"]
        nodes += [
            helper.make_node("Unsqueeze", ["obs", constant("first", np.array([0]))], ["step"]),
            helper.make_node("GRU", cell, ["", "h_out"], hidden_size=state),
            helper.make_node("Squeeze", ["h_out", "first"], [source := "memory"]),
        ]
        inputs, outputs = inputs + ends(h_in=[1, 1, state]), outputs + ends(h_out=[1, 1, state])
    for layer, shape in enumerate(itertools.pairwise((state or sizes[0], *sizes[1:]))):
        last, bias = layer == len(sizes) - 2, constant(f"b{layer}", np.full(shape[1], 0.1, np.float32))
        linear = "actions" if last else f"linear{layer}"
        nodes.append(helper.make_node("Gemm", [source, matrix(f"w{layer}", *shape), bias], [linear]))
        if not last:
            nodes.append(helper.make_node("Elu", [linear], [source := f"hidden{layer}"]))
    graph = helper.make_graph(nodes, "actor", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def make_policy(folder: Path, joints: int, hidden=HIDDEN, history=1, state=0, scan=False, grid=(17, 11)):
    """Export a policy, by default the usual locomotion network. Also write its network and its spec.

    `grid` is the number of a height scan's points forward and to the left.
    """
    points = math.prod(grid) if scan else 0
    network = make_network(((9 + 3 * joints + points) * history, *hidden, joints), state)
    (folder / "network.onnx").write_bytes(network.SerializeToString())
    spec = {
        "rate_hz": 50,
        "joint_defaults": {"mode": "offset", "default_rad": 0, "kp": KP, "kd": KD, "scale": SCALE},
        "joints": joint_names(joints),
        "observations": [
            *("angular_velocity", "projected_gravity", "command", "joint_position_relative"),
            *({"term": "joint_velocity", "scale": 0.05}, "last_action"),
        ],
        "history": {"length": history, "order": "oldest_first", "layout": "by_term", "fill": "copies"},
    }
    if scan:
        x_m, y_m = np.linspace(-0.8, 0.8, grid[0]).tolist(), np.linspace(-0.5, 0.5, grid[1]).tolist()
        entry = {"convention": "isaac_lab", "x_m": x_m, "y_m": y_m}
        spec["signals"] = {"height_scan": {"max_age_ms": 200, "scan": entry}}
        spec["observations"].append({"term": "height_scan", "offset": 0.5, "clip": 1})
    (folder / "spec.yaml").write_text(yaml_text(spec))
    return spinal.export_policy(network, spec, folder / "policy.onnx")
