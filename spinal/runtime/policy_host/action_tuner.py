"""Applies the tuned scale and low-pass, which the servo ramps, to a policy's actions."""

import numpy as np

from spinal.common.records import as_array, field_view
from spinal.policies.pipeline.memory import ControlMode
from spinal.policies.pipeline.pipeline import Pipeline
from spinal.robot.robot_file import Robot
from spinal.runtime.loop.memory.servo import Servo


class ActionTuner:
    """Rewrites a pipeline's table of outputs, so that it acts as that of a file with the tuning saved."""

    def __init__(self, robot: Robot, servo: Servo, pipeline: Pipeline) -> None:
        driven = [joint for joint in pipeline.spec.resolved_joints() if joint.mode != "hold"]
        self._places = [list(robot.joints).index(joint.name) for joint in driven]
        self._values = as_array(servo.joints)["tuned_for_step"]
        self._first, self._outputs = pipeline.first_outputs, as_array(pipeline.memory.outputs)
        self._untuned = untuned = self._first.copy()
        centre = pipeline.memory.default_position[untuned["joint"]] * (
            untuned["mode"] == ControlMode.POSITION
        )
        self._offset = untuned["bias"] - centre
        is_absolute = np.array([joint.mode == "absolute" and joint.scale != 0 for joint in driven], bool)
        is_absolute &= ~untuned["is_binary"]
        self._resting = np.divide(-self._offset, untuned["scale"], np.zeros(len(driven)), where=is_absolute)
        self._changes = field_view(servo.exchange, "tuning_changes")
        self._applied = 0

    def has_changes(self) -> bool:
        """Return whether the requested step has values that were not taken yet."""
        return bool(self._changes[()] != self._applied)

    def update(self) -> None:
        """Take the values of the requested step, if they have changed."""
        if not self.has_changes():
            return
        self._applied, values, untuned = self._changes[()], self._values[self._places], self._untuned
        for outputs in (self._first, self._outputs):
            outputs["scale"] = values["scale"] * untuned["scale"]
            outputs["bias"] = untuned["bias"] + (values["scale"] - 1) * self._offset
            outputs["alpha"] = values["low_pass"]
        self._first["filtered"] = self._resting * (
            (values["low_pass"] < 1) | (untuned["max_change"] < np.inf)
        )
