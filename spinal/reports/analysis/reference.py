"""Works out where a tracking policy's reference was, from the signals of its recorded steps."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows, as_rows
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.reports.analysis.legs import SAMPLE_NS
from spinal.reports.analysis.statistics import RunningStatistics
from spinal.runtime.loop.states import Phase

SHOWN_PERIODS = 3  # for which a step's reference is drawn, if no other step follows
KEPT_NS = 5 * SECOND  # of earlier blocks, since the poses are worked out a little later


def reference_rows(steps: Rows, spec: PolicySpec | None, joints: Sequence[str]) -> Rows | None:
    """Return the reference of each step, with joints in the robot's order, or None if there is no motion."""
    if not (spec and spec.motion and "motion_base_orientation" in (steps.dtype.names or ())):
        return None
    known = dict(zip(spec.joint_names(), steps["motion_joint_position"].T, strict=True))
    columns = {
        "time_ns": steps["asked_ns"],
        "until_ns": steps["asked_ns"] + round(SHOWN_PERIODS * SECOND / spec.rate_hz),
        "turn": steps["motion_base_orientation"],
        "height_m": steps["motion_height"].ravel(),
        "error": steps["motion_error"],
        "angles": np.column_stack([known.get(name, np.full(len(steps), np.nan)) for name in joints]),
    }
    return as_rows(columns)


class RecordedReference:
    """The recent references of a run, and its tracking errors."""

    def __init__(self) -> None:
        self.errors = RunningStatistics(2)  # of the joints and of the anchor, in rad
        self._rows: Rows | None = None

    def add(self, rows: Rows | None, ticks: Rows) -> None:
        if rows is None or not len(rows := rows[np.linalg.norm(rows["turn"], axis=1) > 0.5]):
            return
        at = np.searchsorted(ticks["time_ns"], rows["time_ns"]).clip(max=len(ticks) - 1)
        self.errors.add(rows["error"][ticks["phase"][at] == Phase.RUNNING])
        kept = rows[:0] if self._rows is None else self._rows
        self._rows = np.concatenate([kept[kept["time_ns"] > rows["time_ns"][0] - KEPT_NS], rows])

    def poses(self, time_ns: Rows, base: Floats, angles: Floats) -> Floats:
        """Return the reference's base and angles beside each of the robot's, or NaN where there is none.

        It stands at the robot's place, at its own height. Joints that it lacks are as the robot's.
        """
        poses = np.full((len(base), base.shape[1] + angles.shape[1]), np.nan)
        if self._rows is None:
            return poses
        latest = np.searchsorted(self._rows["time_ns"], time_ns, "right") - 1
        # The frame that is on show when a motion starts was sampled just before its first step.
        latest += (latest < 0) | (time_ns >= self._rows["until_ns"][latest])
        rows = self._rows[latest.clip(max=len(self._rows) - 1)]
        if (shown := (rows["time_ns"] - SAMPLE_NS < time_ns) & (time_ns < rows["until_ns"])).any():
            rows, base = rows[shown], base[shown]
            own, turn = (Rotation.from_quat(each, scalar_first=True) for each in (base[:, 3:], rows["turn"]))
            orientation = (own * turn).as_quat(scalar_first=True)
            joints = np.where(np.isnan(rows["angles"]), angles[shown], rows["angles"])
            poses[shown] = np.column_stack([base[:, :2], rows["height_m"], orientation, joints])
        return poses
