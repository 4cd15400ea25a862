"""How hard each joint has worked since the robot was last armed."""

import numpy as np

from spinal.api.connection import Connection
from spinal.common.records import Floats


class JointLoads:
    """The peak and the RMS of each joint's torque over its limit, from every tick with enabled drives.

    They outlast a stop and a recovery, and begin again when the robot is next armed.
    """

    def __init__(self, connection: Connection) -> None:
        joints = connection.robot.joints
        self._names = list(joints)
        self._grips = np.array([joint.grips for joint in joints.values()])
        self._read_tick = -1
        self._run = 0
        self._clear()

    def _clear(self) -> None:
        self.peak = np.zeros(len(self._names))
        self._squares = np.zeros(len(self._names))
        self._ticks = 0

    def update(self, connection: Connection, tick: int) -> None:
        """Add the ticks up to this one. The servo keeps them for a second, so call it more often."""
        run = connection.times_armed
        if run and run != self._run:
            self._clear()
        torques_nm = connection.diagnostics.armed_torques_nm(self._read_tick, tick)
        self._run, self._read_tick = run, tick
        limits_nm = connection.diagnostics.torque_limits_nm
        ratios = np.abs(np.nan_to_num(torques_nm)) / np.where(limits_nm > 0, limits_nm, np.inf)
        self.peak = np.maximum(self.peak, ratios.max(axis=0, initial=0))
        self._squares += np.square(ratios).sum(axis=0)
        self._ticks += len(ratios)

    @property
    def rms(self) -> Floats:
        return np.sqrt(self._squares / max(1, self._ticks))

    @property
    def hardest(self) -> str | None:
        """The joint with the greatest RMS. A gripper is meant to stall, so it does not count."""
        rms = np.where(self._grips, 0, self.rms)
        return self._names[rms.argmax()] if rms.any() else None
