"""The file beside the robot file that remembers the last attempt at each stage."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from spinal.calibration.rig.fingerprint import Facts
from spinal.calibration.rig.outcome import KINDS, Metric
from spinal.common.progress_file import ProgressFile
from spinal.common.schema import Schema


class Attempt(Schema):
    """One attempt at a stage. It has passed if it has no problems."""

    number: int  # counts the attempts at all stages
    time: str
    facts: str  # a key of `RigProgress.facts`
    problems: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # since the attempt before
    figures: tuple[Metric, ...] = ()
    recordings: tuple[str, ...] = ()
    fell: bool = False
    voided_by: str | None = None  # a lower stage that has failed since


class RigProgress(Schema):
    """The last attempt at each stage, and the facts under which each was made."""

    format: Literal[1] = 1
    simulated: bool
    attempts: dict[str, Attempt] = Field(default_factory=dict)
    facts: dict[str, dict[str, Annotated[str, Field(min_length=1)]]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for stage, attempt in self.attempts.items():
            if attempt.facts not in self.facts or any(each.kind not in KINDS for each in attempt.figures):
                raise ValueError(f"attempts.{stage}: is damaged")
        return self

    @property
    def latest(self) -> Attempt | None:
        return max(self.attempts.values(), key=lambda attempt: attempt.number, default=None)

    def after(self, stage: str, attempt: Attempt, facts: Facts, above: list[str]) -> "RigProgress":
        """Return the progress with this attempt added. A failure makes the stages `above` void."""
        attempts = self.attempts | {stage: attempt}
        if attempt.problems:
            for name in attempts.keys() & above:
                attempts[name] = attempts[name].model_copy(update={"voided_by": stage})
        known = self.facts | {attempt.facts: facts}
        kept = {each.facts: known[each.facts] for each in attempts.values()}
        return self.model_copy(update={"attempts": attempts, "facts": kept})


_FILE = ProgressFile(RigProgress, format=1, fix="Delete it to start again from the first stage")


def key_of(facts: Facts) -> str:
    """Return the key under which a set of facts is stored."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def load_progress(path: Path, simulated: bool) -> RigProgress:
    progress = _FILE.load(path) or RigProgress(simulated=simulated)
    if progress.simulated != simulated:
        raise _FILE.damaged(f"{path}: simulated: simulation and hardware never stand in for each other")
    return progress


def save_progress(path: Path, progress: RigProgress) -> None:
    _FILE.save(path, progress)
