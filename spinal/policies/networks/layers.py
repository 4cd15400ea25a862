"""Rebuilds networks from bare weights, which checkpoints hold without their code."""

import io
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from spinal.common.errors import Refused, suggest

# By torch's names, and by rsl_rl's where they differ.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "elu": nn.ELU,
    "selu": nn.SELU,
    "relu": nn.ReLU,
    "celu": nn.CELU,
    "crelu": nn.CELU,
    "leakyrelu": nn.LeakyReLU,
    "lrelu": nn.LeakyReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "identity": nn.Identity,
}


def activation_named(name: str, where: str) -> Callable[[], nn.Module]:
    if name.lower() not in ACTIVATIONS:
        raise Refused(f"{where}: unknown activation '{name}'; {suggest(name, ACTIVATIONS)}")
    return ACTIVATIONS[name.lower()]


def load_weights(content: bytes, origin: str) -> Any:
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception:
        raise Refused(
            f"{origin}: is damaged, or holds Python objects besides weights, which could run code when "
            "loaded. Load it in your own script and pass the module to spinal.export_policy"
        ) from None


class Weights:
    """A state dict that tracks what was used, so that no layer is left out unnoticed."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], origin: str) -> None:
        self.unused, self._origin = dict(tensors), origin

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.unused)

    def take(self, prefix: str) -> dict[str, torch.Tensor]:
        keys = [key for key in self.unused if key.startswith(prefix)]
        return {key.removeprefix(prefix): self.unused.pop(key) for key in keys}

    def linear(self, prefix: str) -> nn.Linear:
        tensors = self.take(prefix)
        outputs, inputs = tensors["weight"].shape
        layer = nn.Linear(inputs, outputs, bias="bias" in tensors)
        layer.load_state_dict(tensors)
        return layer

    def stack(self, prefix: str, activation: Callable[[], nn.Module]) -> list[nn.Module]:
        """Linear layers numbered 0, 2, 4..., each followed by the activation."""
        layers: list[nn.Module] = []
        while self.has(f"{prefix}{len(layers)}."):
            layers += [self.linear(f"{prefix}{len(layers)}."), activation()]
        return layers

    def refuse_leftovers(self, irrelevant: str) -> None:
        if left := [key for key in self.unused if not re.match(irrelevant, key)]:
            raise Refused(
                f"{self._origin}: has weights that Spinal cannot place ({', '.join(left[:3])}); "
                "export the network as TorchScript or ONNX with the code that trained it"
            )


class Affine(nn.Module):
    def __init__(self, subtract: torch.Tensor, divide: torch.Tensor) -> None:
        super().__init__()
        self.subtract, self.divide = nn.Buffer(subtract.float()), nn.Buffer(divide.float())

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.subtract) / self.divide


class Clamp(nn.Module):
    def __init__(self, low: torch.Tensor, high: torch.Tensor) -> None:
        super().__init__()
        self.low, self.high = nn.Buffer(low), nn.Buffer(high)

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return torch.minimum(torch.maximum(values, self.low), self.high)


class Recurrent(nn.Module):
    """An LSTM or GRU, told apart by its number of gates, that keeps its state in buffers."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        rows, hidden = tensors["weight_hh_l0"].shape
        depth = sum(key.startswith("weight_hh_l") for key in tensors)
        self.rnn = {4: nn.LSTM, 3: nn.GRU}[rows // hidden](tensors["weight_ih_l0"].shape[1], hidden, depth)
        self.rnn.load_state_dict(tensors)
        self.hidden, self.cell = (nn.Buffer(torch.zeros(depth, 1, hidden)) for _ in range(2))

    def forward(self, values: torch.Tensor) -> Any:
        if isinstance(self.rnn, nn.LSTM):
            result, (self.hidden, self.cell) = self.rnn(values.unsqueeze(0), (self.hidden, self.cell))
        else:
            result, self.hidden = self.rnn(values.unsqueeze(0), self.hidden)
        return result.squeeze(0)
