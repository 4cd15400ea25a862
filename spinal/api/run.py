"""One run, from loading to disabled drives."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from spinal.api.connection import POLL_S, Connection, Result, Simulation, Terms, as_policy, connect
from spinal.common.errors import Refused
from spinal.common.processes import handling_stop_signals
from spinal.policies.file import PolicyFile
from spinal.runtime.controls import check_command, check_duration
from spinal.runtime.operator import Operator
from spinal.runtime.robot_file import Robot

LOCKSTEP_DURATION_S = 10.0
LOCKSTEP_POLL_S = 0.05


def run(
    robot: Robot | Path | str,
    policy: PolicyFile | Path | str,
    sim: Simulation | None = None,
    *,
    command: Sequence[float] = (0.0, 0.0, 0.0),
    duration_s: float | None = None,
    terms: Terms | None = None,
    record: Path | str | bool = True,
    at_rest: bool = False,
    keys: int | None = None,
    display: Callable[[Connection, Operator], AbstractContextManager[object]] | None = None,
) -> Result:
    """A simulated robot arms itself. Hardware waits for the operator's keys, from descriptor `keys`."""
    policy, lockstep = as_policy(policy), sim is not None and sim.lockstep
    check_command(command, policy.spec)
    check_duration(duration_s)
    if sim is None and keys is None:
        raise Refused("hardware moves only when an operator arms it; pass keys=0, or use `spinal.connect`")
    with ExitStack() as stack:
        connection = stack.enter_context(connect(robot, policy, sim, terms, record))
        connection.limit_duration(duration_s or (LOCKSTEP_DURATION_S if lockstep else None))
        operator = Operator(connection, command, automatic=sim is not None, at_rest=at_rest)
        stack.enter_context(handling_stop_signals(operator.obey_signal))
        if keys is not None and not lockstep:
            stack.enter_context(operator.listening(keys))
        if display:
            stack.enter_context(display(connection, operator))
        while operator.attend():
            connection.wait(LOCKSTEP_POLL_S if lockstep else POLL_S if sim else 4 * POLL_S)
    return connection.result()
