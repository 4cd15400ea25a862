"""What the trainer's `agent.yaml` says about the network: activation, normaliser, action clip."""

from dataclasses import dataclass
from pathlib import Path

from spinal.common.schema import Positive
from spinal.policies.foreign import Config, read_config
from spinal.policies.term_spec import Range


@dataclass(frozen=True)
class Stated:
    """The first of several keys that is set, since each version of rsl_rl has moved them."""

    config: Config
    key: str

    @property
    def source(self) -> str:
        return self.config.source(self.key)


class AgentConfig:
    def __init__(self, path: Path) -> None:
        self._root = read_config(path) if path.is_file() else Config(path, {})
        self.found = path.is_file()

    def activation(self) -> tuple[str, str] | None:
        """Its name, and where it is stated."""
        stated = self._first("actor.activation", "student.activation", "policy.activation")
        return (stated.config.need(stated.key, str), stated.source) if stated else None

    def normalization(self) -> str:
        """Where it says that the actor's observations were normalised; empty if it does not."""
        stated = self._first(
            "actor.obs_normalization",
            "student.obs_normalization",
            "policy.actor_obs_normalization",
            "policy.student_obs_normalization",
            "empirical_normalization",
            "params.config.normalize_input",
        )
        return f"{stated.source} is true" if stated and stated.config.need(stated.key, bool) else ""

    def distribution(self) -> str:
        """The name of the class that the actor's outputs parametrise; empty if it is not stated."""
        if (flag := self._first("actor.state_dependent_std")) and flag.config.need(flag.key, bool):
            return "HeteroscedasticGaussianDistribution"
        stated = self._first("actor.distribution_cfg.class_name", "student.distribution_cfg.class_name")
        return str(stated.config.need(stated.key, str)) if stated else ""

    def action_range(self) -> tuple[float, float]:
        stated = self._first("actor.distribution_cfg.action_range", "student.distribution_cfg.action_range")
        low, high = stated.config.need(stated.key, Range) if stated else (-1.0, 1.0)
        return low, high

    def action_clip(self) -> tuple[float, str] | None:
        stated = self._first("clip_actions", "params.env.clip_actions")
        return (stated.config.need(stated.key, Positive), stated.source) if stated else None

    def observation_clip(self) -> float | None:
        stated = self._first("params.env.clip_observations")
        return float(stated.config.need(stated.key, Positive)) if stated else None

    def observation_groups(self) -> list[str]:
        stated = self._first("obs_groups.actor", "obs_groups.student", "obs_groups.policy")
        return list(stated.config.need(stated.key, list[str])) if stated else ["policy"]

    def _first(self, *paths: str) -> Stated | None:
        for path in paths:
            *parents, key = path.split(".")
            config = self._root
            for parent in parents:
                config = config.child(parent, optional=True)
            if config.raw(key) not in (None, {}, float("inf")):  # an unset field is dumped as {}
                return Stated(config, key)
        return None
