"""Finds the changes of tuning in a recording's inputs, which hold one joint's request in each tick."""

import numpy as np

from spinal.policies.spec.tuning import in_words
from spinal.runtime.recording import columns
from spinal.runtime.recording.format import TickBatch

TUNED = "tuned: "  # begins the text of a change


class TuningEvents:
    """Remembers the requests of each policy. A change is told once every joint has had its turn."""

    def __init__(self, joints: list[str]) -> None:
        self._joints = joints
        self._requests = np.zeros((len(joints), len(columns.TUNING)))
        self._policy = 0
        self._complete_at: int | None = None  # the tick by which a change has reached every joint
        self._told = ""

    def events(self, batch: TickBatch) -> list[tuple[int, str]]:
        """Return the row and the text of each change. A batch has the ticks of one policy."""
        ticks, count = batch.ticks["tick"], len(self._joints)
        if (policy := int(batch.ticks["policy"][0])) != self._policy:
            self._policy, self._requests[:], self._complete_at, self._told = policy, 0.0, None, ""
        asked = np.stack([batch.wire[column.name] for column in columns.TUNING], axis=1)
        if self._complete_at is None and (asked == self._requests[ticks % count]).all():
            return []
        found = []
        for row, (tick, values) in enumerate(zip(ticks.tolist(), asked, strict=True)):
            if (values != self._requests[tick % count]).any():
                self._requests[tick % count] = values
                self._complete_at = self._complete_at or tick + count - 1
            if self._complete_at is not None and tick >= self._complete_at:
                self._complete_at, told, self._told = None, self._told, self._in_words()
                if self._told != told:
                    found.append((row, TUNED + self._told if self._told else "tuning was reset"))
        return found

    def _in_words(self) -> str:
        tuning = {
            column.name.removeprefix("tune_"): {
                name: value for name, value in zip(self._joints, values, strict=True) if value
            }
            for column, values in zip(columns.TUNING, self._requests.T.tolist(), strict=True)
        }
        return in_words(tuning, self._joints)
