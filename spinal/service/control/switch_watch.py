"""Keeps track of the policies that cannot be switched to."""

from spinal.api.connection import Connection

ROUND_S = 0.5


class SwitchWatch:
    """Checks one policy in each call, because checking them all at once would hold up other requests."""

    def __init__(self) -> None:
        self._reasons: dict[str, str | None] = {}
        self._unchecked: list[str] = []
        self._checked_for: object = None
        self._due_s = 0.0

    def refusals(self, connection: Connection, now_s: float) -> dict[str, str]:
        """Return why a switch to each policy would be refused, leaving out those that it would not."""
        others = [name for name in connection.policies if name != connection.policy]
        situation = connection.phase, others
        if situation != self._checked_for or (now_s >= self._due_s and not self._unchecked):
            self._checked_for, self._due_s, self._unchecked = situation, now_s + ROUND_S, list(others)
            self._reasons = {name: self._reasons.get(name) for name in others}
        if self._unchecked:
            name = self._unchecked.pop()
            self._reasons[name] = connection.switch_refusal(name)
        return {name: reason for name, reason in self._reasons.items() if reason}
