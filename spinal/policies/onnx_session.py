"""Runs networks with onnxruntime, on one thread and with fixed buffers."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf

from spinal.common.errors import Refused
from spinal.policies.library_errors import refusing
from spinal.policies.pipeline.io import Singles

# Every policy file's graph has these ports, each float32 and 1 x size; the last two only if it is recurrent.
OBSERVATION, ACTION = "spinal_observation", "spinal_action"
STATE, NEXT_STATE = "spinal_state", "spinal_next_state"


def open_session(content: bytes, origin: object, failure: str = "onnxruntime cannot load the network") -> Any:
    """Load a network for one CPU thread. If that fails, the refusal says `failure`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4  # failures arrive as exceptions
    # Weights that lie in other files would otherwise be sought in the working directory.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    with refusing(origin, failure):
        try:
            return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except InvalidProtobuf:
            raise Refused(f"{origin}: is truncated, or is not an ONNX file; is it the right file?") from None


class OnnxSession:
    """A policy file's graph, which reads and writes the given buffers each time `run()` is called."""

    def __init__(
        self,
        content: bytes,
        origin: object,
        observation: Singles,
        action: Singles,
        state: Singles,
        next_state: Singles,
    ) -> None:
        self._origin = origin
        self._buffers = observation, action, state, next_state
        session = open_session(content, origin)
        binding = session.io_binding()
        ports = [(binding.bind_input, OBSERVATION, observation), (binding.bind_output, ACTION, action)]
        if len(state):
            ports += [(binding.bind_input, STATE, state), (binding.bind_output, NEXT_STATE, next_state)]
        with refusing(origin, "the network does not fit its spec; export it again"):
            for bind, name, buffer in ports:
                bind(name, "cpu", 0, np.float32, (1, len(buffer)), buffer.ctypes.data)
        self.run: Callable[[], None] = partial(session.run_with_iobinding, binding)

    def run_sequence(self, observations: Singles) -> Singles:
        """Return the actions for consecutive observations. The recurrent state is zero before and after."""
        observation, action, state, next_state = self._buffers
        actions = np.empty((len(observations), len(action)), np.float32)
        state.fill(0.0)
        with refusing(self._origin, "the network fails when it runs"):
            for step, row in enumerate(observations):
                observation[:] = row
                self.run()
                actions[step], state[:] = action, next_state
        state.fill(0.0)
        return actions


def first_mismatch(actual: Singles, expected: Singles, tolerance: float) -> str | None:
    """Describe where two action sequences first differ, if they do. Above 1, the tolerance is relative."""
    allowed = tolerance * np.maximum(1.0, np.abs(expected).max(axis=1, keepdims=True))
    with np.errstate(invalid="ignore"):
        wrong = np.argwhere(~(np.abs(actual - expected) <= allowed))
    if not len(wrong):
        return None
    step, index = wrong[0]
    return f"at step {step}, output {index} is {actual[step, index]:.6g}, not {expected[step, index]:.6g}"
