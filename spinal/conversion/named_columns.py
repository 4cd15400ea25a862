"""Turns ticks into a table with one named column for each value."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from spinal.common.libc import SECOND
from spinal.common.ros1 import Rows
from spinal.conversion.selection import RecordedRun, SelectedBlock, is_commanded
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.reports.analysis.commands import has_policy
from spinal.runtime.loop.states import Phase

MAX_SIGNAL_COLUMNS = 256  # a larger signal, such as a dense scan, is left out
LONGEST_HOLD_NS = SECOND  # of a policy step's or the simulator's values, beyond its own period
XYZ, WXYZ = "xyz", "wxyz"
# A column of the recording, and its name for a turning and for a sliding joint.
JOINT_COLUMNS = {
    "position": ("position_rad", "position_m"),
    "velocity": ("velocity_rad_s", "velocity_m_s"),
    "torque": ("torque_nm", "force_n"),
    "temperature_c": ("temperature_c", "temperature_c"),
    "target_position": ("target_position_rad", "target_position_m"),
    "target_velocity": ("target_velocity_rad_s", "target_velocity_m_s"),
    "target_torque": ("target_torque_nm", "target_force_n"),
    "commanded_torque": ("commanded_torque_nm", "commanded_force_n"),
    "kp": ("kp", "kp"),
    "kd": ("kd", "kd"),
}
MEASURED = ("position", "velocity", "torque", "temperature_c")
IMU_COLUMNS = {
    "orientation": ("orientation", WXYZ),
    "angular_velocity": ("angular_velocity_rad_s", XYZ),
    "acceleration": ("acceleration_m_s2", XYZ),
}
TRUTH_COLUMNS = {
    "position": ("position_m", XYZ),
    "orientation": ("orientation", WXYZ),
    "linear_velocity": ("linear_velocity_m_s", XYZ),
}
ColumnNames = dict[str, list[str]]  # by a recorded field, the column of each of its values
NamedArrays = Iterator[tuple[str, pa.Array]]


class HeldRows:
    """Gives each tick the newest row, at or before it, of something slower than the ticks."""

    def __init__(self, names: ColumnNames, period_ns: float = 0) -> None:
        self.names, self._longest_ns = names, period_ns + LONGEST_HOLD_NS
        self._added: Rows | None = None
        self._rows: Rows | None = None

    def add(self, rows: Rows | None) -> None:
        if rows is not None and len(rows) and rows is not self._added:
            self._added = rows
            self._rows = rows if self._rows is None else np.concatenate([self._rows[-2:], rows])

    def fill(self, columns: Mapping[str, Rows], time_ns: Rows, wanted: Rows) -> None:
        """Set the `wanted` places of its columns, where there is a row that is new enough."""
        if (rows := self._rows) is None:
            return
        newest = np.searchsorted(rows["time_ns"], time_ns, "right") - 1
        wanted = wanted & (newest >= 0) & (time_ns - rows["time_ns"][newest] <= self._longest_ns)
        for field in self.names.keys() & set(rows.dtype.names or ()):
            for name, values in zip(self.names[field], rows[field][newest[wanted]].T, strict=False):
                columns[name][wanted] = values


class TableBuilder:
    """Makes a table of each block. All have the same columns, whichever policy was active."""

    def __init__(self, run: RecordedRun) -> None:
        self._run = run
        specs = {number: spec for number, spec in run.specs.items() if spec}
        self._commands = {
            number: _names("command", spec.resolved_command().names if _takes_command(spec) else ())
            for number, spec in specs.items()
        }
        self._steps = {
            number: HeldRows(self._step_names(spec), SECOND / spec.rate_hz) for number, spec in specs.items()
        }
        truth = {field: _names(f"truth/{name}", parts) for field, (name, parts) in TRUTH_COLUMNS.items()}
        self._truth = HeldRows(truth if run.is_simulated and not run.robot.fixed_base else {})

    def _step_names(self, spec: PolicySpec) -> ColumnNames:
        choices = [f"choice_{row}" for row in range(len(spec.action_table))]
        names = {"action": _names("action", [] if spec.stream else choices or spec.output_names())}
        for name in sorted(spec.needed_signals() & spec.signal_table().keys()):
            parts = spec.signal_table()[name].components_for(spec)
            if len(parts) <= MAX_SIGNAL_COLUMNS:
                names[name] = _names(f"signals/{name}", parts)
            else:
                self._run.notes.append(f"{name} has over {MAX_SIGNAL_COLUMNS} values, so it has no columns")
        return names

    def table(self, block: SelectedBlock) -> pa.Table:
        ticks = block.ticks
        columns = [
            *self._status(ticks, block),
            *self._joints(ticks, block.replied[block.kept]),
            *self._imu(ticks),
            *self._slower(ticks, block),
        ]
        return pa.table(dict(columns))

    def _status(self, ticks: Rows, block: SelectedBlock) -> NamedArrays:
        run = self._run
        yield "time_s", pa.array(run.time_s(ticks["time_ns"]))
        yield "unix_time_ns", pa.array(ticks["time_ns"] + run.about.epoch_ns)
        yield "tick", pa.array(ticks["tick"])
        yield "busy_ns", pa.array(ticks["busy_ns"])
        labels: dict[str, Callable[[int], str | None]] = {
            "phase": lambda number: Phase(number).name.lower(),
            "cause": run.cause_name,
            "policy": run.policy_names.get,
        }
        for name, label_of in labels.items():
            numbers, places = np.unique(ticks[name], return_inverse=True)
            yield name, pa.array([label_of(number) for number in numbers.tolist()], pa.string()).take(places)
        texts: list[str | None] = [None] * len(ticks)
        for event in block.events:
            row = min(int(np.searchsorted(ticks["time_ns"], event["time_ns"])), len(ticks) - 1)
            texts[row] = " | ".join(filter(None, [texts[row], f"{event['kind']}: {event['text']}"]))
        yield "events", pa.array(texts, pa.string())

    def _joints(self, ticks: Rows, replied: Rows) -> NamedArrays:
        commanded = is_commanded(ticks)
        for place, (joint, entry) in enumerate(self._run.robot.joints.items()):
            for field, names in JOINT_COLUMNS.items():
                known = replied[:, place] if field in MEASURED else commanded
                yield f"joints/{joint}/{names[entry.slides]}", _numbers(ticks[field][:, place], known)

    def _imu(self, ticks: Rows) -> NamedArrays:
        if self._run.robot.imu is not None:
            has_sample = ticks["acceleration"].any(axis=1)
            for field, (name, parts) in IMU_COLUMNS.items():
                for part, values in zip(parts, ticks[field].T, strict=True):
                    yield f"imu/{name}/{part}", _numbers(values, has_sample)

    def _slower(self, ticks: Rows, block: SelectedBlock) -> NamedArrays:
        """Yield the command, the policy's steps and the simulator's truth."""
        held = [*self._steps.values(), self._truth]
        groups = [*self._commands.values(), *(names for each in held for names in each.names.values())]
        columns = {name: np.full(len(ticks), np.nan, np.float32) for names in groups for name in names}
        for number, steps in self._steps.items():
            active = has_policy(ticks) & (ticks["policy"] == number)
            for place, name in enumerate(self._commands[number]):
                columns[name][active] = ticks["command"][active, place]
            steps.add(block.source.policy_steps.get(number))
            steps.fill(columns, ticks["time_ns"], active)
        self._truth.add(block.source.truth)
        self._truth.fill(columns, ticks["time_ns"], np.ones(len(ticks), bool))
        return ((name, _numbers(values)) for name, values in columns.items())


def _takes_command(spec: PolicySpec) -> bool:
    """Return False for a policy that has a velocity command only because that is the default."""
    may_read = any(term.term in ("command", "user") for term in spec.observations)
    return bool(spec.command or spec.resolved_command().is_of_tip or may_read)


def _names(prefix: str, parts: Sequence[str]) -> list[str]:
    return [f"{prefix}/{part}" for part in parts]


def _numbers(values: Rows, known: ArrayLike = True) -> pa.Array:
    """Return a column that is empty where the value is not known, or is not a number."""
    return pa.array(values, mask=~np.logical_and(np.isfinite(values), known))
