"""The policy file: an ONNX network whose metadata holds the spec and a recorded sequence."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]

from spinal.common.errors import Refused
from spinal.common.files import read_bytes
from spinal.common.schema import validated
from spinal.policies.io import Singles
from spinal.policies.spec import PolicySpec

MAX_NETWORK_BYTES = 512 * 1024 * 1024
MAX_SPEC_CHARACTERS = 1024 * 1024
MAX_STATE = 1024 * 1024
RECORDED_STEPS = 8
SPEC_KEY, SEQUENCE_KEY = "spinal.spec", "spinal.sequence"
# Every policy file's graph has these ends, each float32 and 1 x size; the last two only if it is recurrent.
OBSERVATION, ACTION = "spinal_observation", "spinal_action"
STATE, NEXT_STATE = "spinal_state", "spinal_next_state"


@dataclass(frozen=True, eq=False)
class PolicyFile:
    path: Path
    spec: PolicySpec
    content: bytes = field(repr=False)
    state_size: int
    recorded_observations: Singles = field(repr=False)
    recorded_actions: Singles = field(repr=False)


def load_policy(path: Path | str) -> PolicyFile:
    return parse_policy(Path(path), read_bytes(Path(path), MAX_NETWORK_BYTES))


def parse_policy(path: Path, content: bytes) -> PolicyFile:
    model = parse_onnx(path, content)
    metadata = metadata_of(model)
    if SPEC_KEY not in metadata:
        raise Refused(
            f"{path}: has no Spinal spec; make a policy file with `spinal import` or `spinal export`"
        )
    if any(map(onnx.external_data_helper.uses_external_data, tensors_of(model))):
        raise Refused(f"{path}: keeps its weights in another file; export it again")
    if len(metadata[SPEC_KEY]) > MAX_SPEC_CHARACTERS:
        raise Refused(f"{path}: its spec is above the limit of {MAX_SPEC_CHARACTERS:,} characters")
    try:
        spec = validated(PolicySpec, json.loads(metadata[SPEC_KEY]), f"{path}: spec")
        sequence = np.frombuffer(base64.b64decode(metadata[SEQUENCE_KEY]), "<f4").astype(np.float32)
        rows = sequence.reshape(RECORDED_STEPS, spec.observation_size() + spec.action_size())
    except (KeyError, ValueError, RecursionError):
        raise Refused(f"{path}: its spec or recorded sequence is damaged; export it again") from None
    observations, actions = np.split(rows, [spec.observation_size()], axis=1)
    return PolicyFile(path, spec, content, _state_size(path, model), observations, actions)


def serialize_policy(
    model: onnx.ModelProto, spec: PolicySpec, observations: Singles, actions: Singles
) -> bytes:
    sequence = np.hstack([observations, actions])[:RECORDED_STEPS].astype("<f4").tobytes()
    ours = {
        SPEC_KEY: json.dumps({"format": spec.format, **spec.model_dump(mode="json", exclude_unset=True)}),
        SEQUENCE_KEY: base64.b64encode(sequence).decode(),
    }
    onnx.helper.set_model_props(model, metadata_of(model) | ours)
    return bytes(model.SerializeToString(deterministic=True))


def parse_onnx(path: Path, content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        hint = "fetch it with `git lfs pull`" if b"git-lfs" in content[:60] else "is it the right file?"
        raise Refused(f"{path}: not an ONNX file, or a truncated one; {hint}")
    return model


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in model.metadata_props}


def tensors_of(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor in a model, those in attributes, subgraphs and functions included."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from tensors_of(child)


def _state_size(path: Path, model: onnx.ModelProto) -> int:
    for value in model.graph.input:
        if value.name == STATE:
            sizes = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
            if len(sizes) != 2 or not 0 < sizes[1] <= MAX_STATE:
                raise Refused(f"{path}: its recurrent state must have 1 to {MAX_STATE:,} values")
            return int(sizes[1])
    return 0
