"""Keeps the search from dropping a robot: finding an MIT drive, or a RobStride's version, disables it."""

from collections.abc import Callable

QUESTION = "The search disables any drive that is enabled. Is the robot supported, so that it cannot fall?"
DECLINED = "no drive was disabled. Support the robot, and run `spinal setup` again"
NEEDS_PERSON = (
    "the search would disable {drive}, which may be holding the robot up. "
    "Support the robot, and run `spinal setup` at a terminal, where it asks first"
)


class MayFall(Exception):
    """Set-up cannot go on without disabling a drive that may be holding the robot up."""


class SupportCheck:
    """Asks once whether the robot is supported. `confirm` is None without a terminal; --yes is no answer."""

    def __init__(self, confirm: Callable[[str], bool] | None) -> None:
        self._confirm, self.is_confirmed = confirm, False

    def may_disable(self) -> bool:
        """Return False if nobody can be asked. Raise `MayFall` if the person says no."""
        if self._confirm and not self.is_confirmed:
            if not self._confirm(QUESTION):
                raise MayFall(DECLINED)
            self.is_confirmed = True
        return self.is_confirmed

    def require(self, drive: object, is_idle: Callable[[], bool] = lambda: False) -> None:
        """Raise `MayFall` unless the person allows disabling, or the drive shows that it holds nothing."""
        if not (self.may_disable() or is_idle()):
            raise MayFall(NEEDS_PERSON.format(drive=drive))
