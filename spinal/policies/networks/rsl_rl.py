"""The actor of an rsl_rl checkpoint (`model_*.pt`), with its normaliser and memory."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from spinal.common.errors import Refused
from spinal.policies.agent_config import AgentConfig
from spinal.policies.guards import refusing
from spinal.policies.networks.layers import Affine, Recurrent, Weights, activation_named, load_weights

NORMALIZER_EPSILON = 1e-2  # fixed in rsl_rl's code, and added to the standard deviation
_TRAINING_ONLY = r"critic|teacher|memory_c\.|memory_t\.|(distribution\.)?(log_)?std(_param)?$"


def read_checkpoint(path: Path, content: bytes, activation: str | None) -> tuple[nn.Module, str]:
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
        actor = _actor(weights, checkpoint.get("obs_norm_state_dict"), _activation(path, agent, activation))
        weights.refuse_leftovers(_TRAINING_ONLY)
    return actor, agent.normalization()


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


def _actor(weights: Weights, statistics: Any, activation: Callable[[], nn.Module]) -> nn.Module:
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
    return nn.Sequential(*layers)
