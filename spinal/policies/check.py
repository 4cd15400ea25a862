"""The offline checks of a policy file."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from spinal.policies.file import PolicyFile
from spinal.policies.layout import user_slices
from spinal.policies.parity import Parity, compare_with_trace
from spinal.policies.runner import Policy
from spinal.policies.trace import load_trace
from spinal.policies.user_terms import TermFunction


def check_policy(
    file: PolicyFile, trace: Path | str | None = None, terms: Mapping[str, TermFunction] | None = None
) -> Parity:
    """Replay the file's own sequence, and then a trace or else one step at the default pose."""
    if trace is not None:
        return compare_with_trace(file, load_trace(Path(trace)), terms)
    # A file can be looked at without its user terms' code.
    stand_ins = {name: _zeros(place) for name, place in user_slices(file.spec).items()}
    policy = Policy(file, terms={**stand_ins, **(terms or {})})
    policy.io.joint_position[:] = policy.io.target_position
    return Parity([] if policy.step() else [f"at the default pose, {policy.problem()}"], None)


def _zeros(place: slice) -> TermFunction:
    return lambda _: np.zeros(place.stop - place.start)
