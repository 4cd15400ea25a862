"""Small networks, specs and robot states for the policy tests."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.spatial.transform import Rotation

import spinal
from spinal.common.files import yaml_text

JOINTS = ["hip", "knee", "ankle"]
POSE = np.array([0.1, 0.8, -1.5])
STEPS = 40


def spec_values(**changes):
    return {
        "rate_hz": 50,
        "joint_defaults": {"mode": "offset", "kp": 40, "kd": 1, "scale": 0.25},
        "joints": [{"name": name, "default_rad": at} for name, at in zip(JOINTS, POSE.tolist(), strict=True)],
        "observations": ["joint_position_relative", "joint_velocity", "last_action"],
    } | changes


def make_spec(**changes):
    return spinal.PolicySpec.model_validate(spec_values(**changes))


def write_yaml(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml_text(values))
    return path


def weights(inputs, outputs):
    return (np.random.default_rng(1).normal(size=(inputs, outputs)) * 0.5 / inputs**0.5).astype(np.float32)


def graph_model(nodes, inputs, outputs, constants=None, metadata=None):
    """`inputs` and `outputs` give shapes by name."""
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in each.items()]
        for each in (inputs, outputs)
    ]
    tensors = [numpy_helper.from_array(values, name) for name, values in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", *ends, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    return model


def linear_model(inputs, outputs=3, metadata=None):
    node = helper.make_node("MatMul", ["obs", "w"], ["actions"])
    constants = {"w": weights(inputs, outputs)}
    return graph_model([node], {"obs": [1, inputs]}, {"actions": [1, outputs]}, constants, metadata)


def save(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def export(folder, **changes):
    spec = make_spec(**changes)
    model = linear_model(spec.observation_size(), spec.action_size())
    return spinal.export_policy(model, spec, folder / "policy.onnx")


def states(joints=3):
    """Random states under a trace's keys, and the gravity that goes with them."""
    random = np.random.default_rng(2)
    rotations = Rotation.from_rotvec(random.normal(size=(STEPS, 3)) * 0.4)
    sizes = {"q": joints, "dq": joints, "base_ang_vel": 3, "base_lin_vel": 3, "command": 3}
    return {key: random.normal(size=(STEPS, size)) for key, size in sizes.items()} | {
        "base_quat_wxyz": rotations.as_quat(scalar_first=True),
        "gravity": rotations.inv().apply([0, 0, -1]),
    }


def record(path, names, controller, rate_hz=50, **gains):
    """A trace of `controller(step, state)`, which returns what it computed under a trace's keys."""
    recorder, given = spinal.TraceRecorder(names, rate_hz, **gains), states(len(names))
    for step in range(STEPS):
        state = {key: values[step] for key, values in given.items()}
        results = controller(step, state)
        del state["gravity"]
        recorder.add(**state, **results)
    recorder.save(path)
    return path


def assert_matches(policy, trace):
    result = spinal.check(policy, trace=trace)
    assert result.problems == []
    assert result.max_target_error_rad < 1e-5


def imported(source, **options):
    return spinal.import_policy(source, source.parent / "imported.onnx", **options).file


def joint_values(file, key):
    return {joint.name: getattr(joint, key) for joint in file.spec.resolved_joints()}


def remembered(kept, frame, length):
    """A history, oldest first, that starts as copies of its first frame."""
    return [*(kept or [frame] * length)[1:], frame]
