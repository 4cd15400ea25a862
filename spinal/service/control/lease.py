"""The lease, which lets one client at a time command the robot."""

import secrets

from spinal.service.models import Denied

LEASE_S = 2.0
RAN_OUT = f"the service got no request from this client for {LEASE_S:g} s"


class Lease:
    """The right to command. It is never taken over, and one that was ended never comes back."""

    def __init__(self) -> None:
        self._id = ""  # without an id, nobody holds it
        self._holder = ""
        self._until_s = 0.0
        self._ended = "", ""  # the id of the last lease that was ended, and the reason

    def holder(self, now_s: float) -> str | None:
        return self._holder if self._id and now_s < self._until_s else None

    def is_held_by(self, lease: str | None, now_s: float) -> bool:
        return self.holder(now_s) is not None and lease == self._id

    def take(self, holder: str, now_s: float) -> str:
        if other := self.holder(now_s):
            raise Denied("lease", f"{other} holds the lease; let it finish, or stop the robot, which ends it")
        self.end(RAN_OUT)
        self._id = secrets.token_hex(12)
        self._holder = holder
        self._until_s = now_s + LEASE_S
        return self._id

    def renew(self, lease: str | None, now_s: float, may_be_late: bool = False) -> str:
        """Extend the lease. A late renewal counts only if nobody has ended or taken the lease meanwhile."""
        if not (self.is_held_by(lease, now_s) or (may_be_late and lease and lease == self._id)):
            raise Denied("lease", f"{self._why_not_held(lease, now_s)}; take the lease and ask again")
        self._until_s = now_s + LEASE_S
        return self._id

    def _why_not_held(self, lease: str | None, now_s: float) -> str:
        ended, reason = self._ended
        if lease and lease in (ended, self._id):
            return f"control was lost, because {reason if lease == ended else RAN_OUT}"
        if other := self.holder(now_s):
            return f"this needs the lease, and {other} holds it"
        return "this needs the lease, and it was not taken, or has ended"

    def end(self, reason: str = "it was released") -> None:
        """End the lease, from any thread. A renewal never writes the id, so it cannot undo this."""
        if lease := self._id:
            self._ended = lease, reason
        self._id = ""
