"""When a connection is past use, so that the service has to open the devices again."""

import os
from contextlib import suppress
from pathlib import Path

from spinal.api.connection import Connection
from spinal.runtime.states import Phase

# A reset alone would meet the same dead process or descriptor again.
LOST = ("bus_lost", "servo_lost")
SUSPECT = ("imu_silent", "estop_switch", "policy_timeout", "drive_silent", "drive_missing")


class Inspector:
    def __init__(self, connection: Connection) -> None:
        robot, self._connection = connection.robot, connection
        named = [switch.device for switch in robot.estop] + ([robot.imu.port] if robot.imu else [])
        self._devices = {path: _identity(path) for path in ([] if connection.simulator else named)}
        self._ended: int | None = None

    def damage(self) -> str | None:
        """What has to be replaced, if anything. It answers only while no drive may be enabled."""
        connection, link = self._connection, self._connection.servo.link
        if Phase.IDLE < connection.phase < Phase.LATCHED:
            return None
        if connection.stop_cause in LOST:
            return connection.stop_message
        if connection.servo.mailbox.servo_lost:
            return "spinal-servo ended"
        if connection.stop_cause == "policy_timeout" and link.answered != link.asked:
            return connection.stop_message
        for path, identity in self._devices.items():
            if _identity(path) != identity:
                return f"{path} was unplugged"
        return self._ended_process()

    def needs_more_than_a_reset(self, cause: str | None) -> bool:
        """A simulated robot that fell has nobody to pick it up."""
        return cause in SUSPECT or (cause == "fall" and self._connection.simulator is not None)

    def _ended_process(self) -> str | None:
        """One that nobody has waited for since the last look was not meant to end."""
        with suppress(OSError):
            child = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            earlier, self._ended = self._ended, child.si_pid if child else None
            if earlier and earlier == self._ended:
                name = Path(f"/proc/{earlier}/comm").read_text().strip()
                return f"{name} ended" if name.startswith("spinal-") else None
        return None


def _identity(path: str) -> tuple[int, int] | None:
    """A device that is plugged in again gets a new node."""
    with suppress(OSError):
        found = Path(path).stat()
        return found.st_ino, found.st_rdev
    return None
