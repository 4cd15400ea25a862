"""The sequence of one run: wait for idle, arm, start the policy, stop, and see the drives disabled."""

from collections.abc import Callable

from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.controls import Controls

TIMEOUT_S = 200.0  # longer than any ramp that a robot file can ask for


class RunSequence:
    """Makes the request that each phase of a run calls for. It arms by itself once at most."""

    def __init__(
        self,
        controls: Controls,
        *,
        starts_itself: bool = True,
        at_rest: bool = False,
        default_pose: bool = False,
        confirms_support: bool = False,
        may_end_hold: Callable[[], bool] = lambda: True,
    ) -> None:
        """Unless it `starts_itself`, a person arms the robot and starts its policy.

        `at_rest` and `default_pose` are as for `Controls.confirm_at_rest`. `confirms_support` is for
        simulation. A fixed base whose policy has failed holds its pose until `may_end_hold` returns True.
        """
        self._controls = controls
        self._starts_itself, self._confirms_support = starts_itself, confirms_support
        self._at_rest, self._default_pose = at_rest, default_pose
        self._may_end_hold = may_end_hold
        self._earlier_runs = controls.times_armed
        if Phase.IDLE < controls.phase < Phase.LATCHED:  # the run that is under way is this one
            self._earlier_runs -= 1
        self.is_arm_requested = self.is_stopping = self._is_hurried = False

    def advance(self) -> bool:
        """Make the request that is due. Call this often; it returns False once the drives are disabled.

        It raises `Refused` if the workspace guard does not let the robot arm.
        """
        controls = self._controls
        # In this order, or a robot that arms between the two would seem to have finished.
        was_armed, phase = controls.times_armed > self._earlier_runs, controls.phase
        if phase == Phase.LATCHED or (phase <= Phase.IDLE and (self.is_stopping or was_armed)):
            return False
        if self.is_stopping:
            controls.stop(self._is_hurried)  # again, in case an arm request has overtaken it
        elif self._starts_itself and phase == Phase.IDLE and not self.is_arm_requested:
            self.arm()
        elif self._starts_itself and phase == Phase.READY:
            controls.start()
        if self._confirms_support and phase == Phase.BALANCING:
            controls.confirm_support()
        if phase == Phase.HOLDING and self._may_end_hold():
            self.stop()
        return True

    def arm(self) -> None:
        """Ask to arm, unless the run has been told to stop."""
        if self.is_stopping:
            return
        self.is_arm_requested = True
        if self._at_rest:
            self._controls.confirm_at_rest(self._default_pose)
        self._controls.arm()

    def stop(self, hurry: bool = False) -> None:
        """End the run with a normal stop. Once it is in a hurry, it stays so."""
        self.is_stopping = True
        self._is_hurried = self._is_hurried or hurry
        self._controls.stop(self._is_hurried)

    def reach(self, phase: Phase, wait: Callable[[float], None], step_s: float) -> bool:
        """Advance until the robot is in this phase. False after a fault, the run's end or `TIMEOUT_S`."""
        for _ in range(round(TIMEOUT_S / step_s)):
            if self._controls.stop_cause:
                return False
            if self._controls.phase == phase:
                return True
            if not self.advance():
                return False
            wait(step_s)
        return False

    def finish(self, wait: Callable[[float], None], step_s: float) -> None:
        """Stop in a hurry, and advance until the drives are disabled or `TIMEOUT_S` has passed."""
        self.stop(hurry=True)
        for _ in range(round(TIMEOUT_S / step_s)):
            if not self.advance():
                return
            wait(step_s)
