"""The offline checks of a policy: alone, against a trace, and against a robot."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from spinal.policies.pipeline.layout import user_slices
from spinal.policies.pipeline.user_terms import TermFunction
from spinal.policies.policy import NetworkAltered
from spinal.policies.policy_file import PolicyFile, load_policy
from spinal.policies.verify.parity import check_alone, compare_with_trace
from spinal.policies.verify.trace import load_trace
from spinal.robot.robot_file import Robot, as_robot


@dataclass(frozen=True)
class Check:
    """What `check` has found."""

    policy: PolicyFile
    problems: list[str]
    notes: list[str]  # guessed and unknown values, and whatever else deserves a look
    max_target_error_rad: float | None  # None without a trace, or if no position target was compared

    @property
    def ok(self) -> bool:
        return not self.problems

    def as_json(self) -> dict[str, object]:
        return {
            "ok": self.ok,
            "problems": self.problems,
            "notes": self.notes,
            "max_target_error_rad": self.max_target_error_rad,
            "spec": self.policy.spec.model_dump(mode="json", exclude_unset=True),
        }


def check(
    policy: PolicyFile | Path | str,
    *,
    robot: Robot | Path | str | None = None,
    trace: Path | str | None = None,
    terms: Mapping[str, TermFunction] | None = None,
    sim_truth: bool = False,
) -> Check:
    """Check a policy alone, or against a robot file or a trace.

    With `sim_truth`, base velocity and foot contacts are taken to be the simulator's, not estimated.
    """
    file = policy if isinstance(policy, PolicyFile) else load_policy(policy)
    problems: list[str] = []
    notes = [*file.spec.notes, *file.spec.unknowns()]
    notes += [
        f"The user term {name} was not run; pass --term {name}=FILE.py:FUNCTION."
        for name in user_slices(file.spec)
        if name not in (terms or {})
    ]
    anchor = None
    if robot is not None:
        from spinal.runtime.setup.compatibility import review
        from spinal.runtime.setup.robot_review import zero_findings
        from spinal.sim_harness.true_signals import TRUTH

        robot = as_robot(robot)
        found = review(robot, file.spec, frozenset(TRUTH if sim_truth else ()))
        anchor = next((plan.anchor for plan in found.providers if plan.anchor), None)
        edited, outdated = zero_findings(robot)
        problems = found.problems + edited
        notes = list(dict.fromkeys(notes + found.notes)) + outdated
    try:
        if trace is None:
            parity = check_alone(file, terms)
        else:
            parity = compare_with_trace(file, load_trace(trace, file.spec.signals), terms, anchor)
    except NetworkAltered as error:
        return Check(file, [*problems, str(error)], notes, None)
    return Check(file, problems + parity.problems, notes, parity.max_target_error_rad)
