"""The actor of an rsl_rl checkpoint (`model_*.pt`), with its normaliser and memory."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from spinal.common.errors import Refused
from spinal.policies.agent_config import AgentConfig
from spinal.policies.guards import refusing
from spinal.policies.networks.layers import Affine, Recurrent, Weights, activation_named, load_weights

NORMALIZER_EPSILON = 1e-2  # fixed in rsl_rl's code, and added to the standard deviation
_SPREAD = r"(distribution\.)?(log_)?std(_param)?$"
_TRAINING_ONLY = rf"critic|teacher|memory_c\.|memory_t\.|{_SPREAD}"


def read_checkpoint(
    path: Path, content: bytes, activation: str | None, actions: int
) -> tuple[nn.Module, str]:
    """The actor, and where its configuration says that it was trained with a normaliser."""
    checkpoint = load_weights(content, str(path))
    keys = ("actor_state_dict", "student_state_dict", "model_state_dict")
    key = next((key for key in keys if isinstance(checkpoint, Mapping) and key in checkpoint), None)
    if key is None:
        raise Refused(
            f"{path}: holds weights, but is not an rsl_rl checkpoint; build the module in Python and pass "
            "it to spinal.export_policy"
        )
    agent = AgentConfig(path.parent / "params" / "agent.yaml")
    with refusing(path, "its weights do not form an rsl_rl actor"):
        weights = Weights(checkpoint[key], str(path))
        layers = _layers(weights, checkpoint.get("obs_norm_state_dict"), _activation(path, agent, activation))
        has_spread = any(re.match(_SPREAD, name) for name in weights.unused)
        if layers[-1].out_features == 2 * actions and not has_spread:
            layers += _mean_of_pairs(path, weights, agent, one_model=key == "model_state_dict")
        weights.refuse_leftovers(_TRAINING_ONLY)
    return nn.Sequential(*layers), agent.normalization()


def _activation(path: Path, agent: AgentConfig, given: str | None) -> Callable[[], nn.Module]:
    stated = agent.activation()
    if stated and given and activation_named(*stated) is not activation_named(given, "--activation"):
        raise Refused(f"--activation is {given}, but {stated[1]} is {stated[0]}; leave the option out")
    if stated:
        return activation_named(*stated)
    if not given:
        raise Refused(
            f"{path}: a checkpoint does not state its activation, and there is no params/agent.yaml "
            "beside it that does; pass --activation (rsl_rl's default is elu)"
        )
    return activation_named(given, "--activation")


def _layers(weights: Weights, statistics: Any, activation: Callable[[], nn.Module]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for prefix in ("obs_normalizer.", "actor_obs_normalizer.", "student_obs_normalizer."):
        statistics = weights.take(prefix) or statistics
    if statistics:
        layers.append(Affine(statistics["_mean"], statistics["_std"] + NORMALIZER_EPSILON))
    layers += [
        Recurrent(weights.take(at))
        for at in ("rnn.rnn.", "memory_a.rnn.", "memory_s.rnn.")
        if weights.has(at)
    ]
    for prefix in ("mlp.", "actor.", "student."):
        layers += weights.stack(prefix, activation)[:-1]
    return layers


def _mean_of_pairs(path: Path, weights: Weights, agent: AgentConfig, one_model: bool) -> list[nn.Module]:
    """For an actor that gives two parameters of each action's distribution."""
    if ranges := weights.take("distribution.range_"):
        return [_FirstHalf(), nn.Tanh(), Affine(-ranges["offset"] / ranges["scale"], 1 / ranges["scale"])]
    kind = agent.distribution()
    if one_model or kind.endswith("HeteroscedasticGaussianDistribution"):
        return [_FirstHalf()]
    if kind.endswith("BetaDistribution"):
        return [_BetaMean(*agent.action_range())]
    raise Refused(
        f"{path}: its actor gives two values per joint, and no params/agent.yaml beside it says of which "
        "distribution; put that file there, or give the network that rsl_rl exports"
    )


class _FirstHalf(nn.Module):
    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values.chunk(2, dim=-1)[0]


class _BetaMean(nn.Module):
    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self.low, self.high = low, high

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        alpha, beta = (nn.functional.softplus(values) + 1).chunk(2, dim=-1)
        return self.low + (self.high - self.low) * alpha / (alpha + beta)
