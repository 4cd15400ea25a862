"""What a person's hands can do to a simulated robot whose drives are disabled."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from spinal.common.libc import NEVER
from spinal.common.records import Floats
from spinal.drivers.links.unitree.family import NAME as UNITREE
from spinal.sim_harness.simulator import Simulator


class ManualPosing:
    """Poses a simulated robot at once, as calibration asks of a person. `Hands` does it in real time."""

    def __init__(self, simulator: Simulator) -> None:
        self._plant, self._clock = simulator.plant, simulator.world.clock
        self._drives = [motor.drive for motor in simulator.motors.values()]
        self._start = simulator.plant.data.qpos.copy()
        self._damps_unarmed = simulator.wiring.link_driver.name == UNITREE  # as each connection begins

    def hold(self, joints: Mapping[str, float], orientation: Sequence[float] | None = None) -> None:
        """Keep the robot still where it started, but for these angles, until a drive is enabled."""
        self.place(self._start, joints, orientation)
        self.keep_still()

    def place(self, start: Floats, joints: Mapping[str, float], orientation: Sequence[float] | None) -> None:
        """Set the positions to `start`, but for these angles. A joint goes no further than its end stop."""
        plant, data = self._plant, self._plant.data
        data.qpos[:] = start
        for name, angle in joints.items():
            joint = plant.model.joint(name)
            data.joint(name).qpos = np.clip(angle, *joint.range) if joint.limited[0] else angle
        plant.close_loops(start)
        if orientation is not None and plant.floating:
            data.qpos[plant.base_qpos + 3 : plant.base_qpos + 7] = orientation

    def keep_still(self) -> None:
        """Stop the physics until a drive is enabled."""
        data = self._plant.data
        data.qvel[:] = 0.0
        mujoco.mj_forward(self._plant.model, data)
        data.qacc[:] = 0.0
        self._clock.first_enabled_ns, self._clock.holds_damped = NEVER, self._damps_unarmed

    def let_go(self) -> None:
        """Let the physics move the robot again."""
        self._clock.first_enabled_ns = min(self._clock.first_enabled_ns, self._clock.now_ns)

    @property
    def is_still(self) -> bool:
        """Whether the physics is stopped."""
        return bool(self._clock.first_enabled_ns == NEVER)

    @property
    def is_limp(self) -> bool:
        """Whether no drive would resist a hand."""
        return not any(
            drive.enabled and (drive.setpoint.kp or drive.setpoint.torque or not self._damps_unarmed)
            for drive in self._drives
        )
