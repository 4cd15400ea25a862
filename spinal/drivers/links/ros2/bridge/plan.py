"""What the bridge is told when it starts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ControllerPlan:
    """One controller, and the topics that tell of its joints."""

    bus: str
    node: str
    is_effort: bool
    is_trajectory: bool
    slots: dict[str, int]  # by joint
    states: str
    imu: str | None

    @property
    def commands(self) -> str:
        """The topic to which the controller listens."""
        return f"{self.node}/{'joint_trajectory' if self.is_trajectory else 'commands'}"


@dataclass(frozen=True)
class BridgePlan:
    """All controllers of one robot."""

    controllers: list[ControllerPlan]
    period_ns: int
    clock: str | None
    domain: str


@dataclass(frozen=True)
class BridgeDescriptors:
    """The descriptors that the bridge inherits."""

    answers: int  # on which each of its processes says once that it is ready, or why not
    links: list[int]  # one for each controller
    clock_memory: int  # -1 on the wall clock
