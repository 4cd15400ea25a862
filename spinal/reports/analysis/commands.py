"""Reads the recorded command as each tick's own policy declared it."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.policies.spec.command import VELOCITY, Command
from spinal.policies.spec.command_entry import SPEEDS
from spinal.policies.spec.policy_spec import PolicySpec
from spinal.reports.analysis.downsample import PeakDownsampler, Window
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.key_bindings import speed_places

MAX_PLOTTED = 32
MAX_ROWS = 2000


class RecordedCommands:
    """Splits the recorded command into speeds, a target for the tip, and other named values."""

    def __init__(self, windows: Sequence[Window]) -> None:
        self._windows = windows
        self._declared: dict[int, tuple[Command, Sequence[float] | None]] = {}  # and its fixed target
        self.has_speeds = False  # some policy observes them
        self.curves: dict[tuple[str, str], PeakDownsampler] = {}  # by name and unit, for all but the speeds

    def declare(self, specs: Mapping[int, PolicySpec | None]) -> None:
        """Note each policy's kind of command, by its number.

        One that cannot be opened counts as a velocity.
        """
        for number in specs.keys() - self._declared.keys():
            spec = specs[number]
            command = spec.resolved_command() if spec else Command("velocity", VELOCITY)
            terms = spec.observations if spec else ()
            self._declared[number] = command, next((term.target_m for term in terms if term.target_m), None)
            is_observed = spec is None or any(term.term == "command" for term in terms)
            self.has_speeds |= is_observed and any(name in SPEEDS for name in command.names)

    def _by_policy(self, ticks: Rows) -> Iterator[tuple[Rows, Command, Sequence[float] | None]]:
        for number in np.unique(ticks["policy"]).tolist():
            yield ticks["policy"] == number, *self._declared[number]

    def speeds(self, ticks: Rows) -> Floats:
        """Return the commanded vx, vy and yaw rate. They are NaN where the policy takes none."""
        speeds = np.full((len(ticks), 3), np.nan)
        for rows, command, _ in self._by_policy(ticks):
            for axis, place in enumerate(speed_places(command)):
                if place is not None:
                    speeds[rows, axis] = ticks["command"][rows, place]
        return speeds

    def targets(self, ticks: Rows) -> Floats:
        """Return the tip's target in the base frame. It is NaN while there is none."""
        targets = np.full((len(ticks), 3), np.nan)
        for rows, command, fixed in self._by_policy(ticks):
            if command.is_of_tip:
                given = rows & _is_given(ticks, command)
                targets[given] = ticks["command"][given, :3]
            elif fixed:
                targets[rows] = fixed
        return targets

    def add(self, ticks: Rows, time_s: Floats) -> None:
        """Keep the command's values other than the speeds, for plots."""
        columns = {key: np.full(len(ticks), np.nan) for key in self.curves}
        for rows, command, _ in self._by_policy(ticks):
            given = rows & _is_given(ticks, command)
            for place, axis in enumerate(command.axes):
                key = axis.name, axis.unit
                if axis.name not in SPEEDS and (key in columns or len(columns) < MAX_PLOTTED):
                    column = columns.setdefault(key, np.full(len(ticks), np.nan))
                    column[given] = ticks["command"][given, place]
        for key, column in columns.items():
            self.curves.setdefault(key, PeakDownsampler(self._windows, MAX_ROWS)).add(time_s, column)


def has_policy(ticks: Rows) -> Rows:
    """Return in which ticks the robot followed a policy."""
    return np.asarray((ticks["phase"] >= Phase.RUNNING) & (ticks["phase"] <= Phase.BALANCING))


def _is_given(ticks: Rows, command: Command) -> Rows:
    """Return which ticks have a command. The tip's target is all zeros until the policy's first step."""
    runs = has_policy(ticks)
    return np.asarray(
        runs & ticks["command"][:, : command.target_size].any(axis=1) if command.is_of_tip else runs
    )
