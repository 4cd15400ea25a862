"""`spinal.run`: one run, from loading to disabled drives."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from spinal.api.connection import (
    POLL_S,
    Connection,
    PolicySource,
    Result,
    Simulation,
    Terms,
    connect,
    policies_for,
)
from spinal.api.feeding import Feeder, feeding
from spinal.common.errors import Refused, suggest
from spinal.common.processes import handling_stop_signals
from spinal.drivers.inputs.gamepad_process import reading_gamepads
from spinal.drivers.inputs.gamepad_reports import PadReportReceiver
from spinal.drivers.inputs.keyboard import in_foreground
from spinal.robot.robot_file import Robot, as_robot
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.controls import check_duration
from spinal.runtime.operator.gamepad import DEAD_ZONE, check_dead_zone
from spinal.runtime.operator.key_bindings import speed_places
from spinal.runtime.operator.operator import Operator
from spinal.runtime.setup.stale_rules import refuse_unfed

LOCKSTEP_DURATION_S = 10.0
LOCKSTEP_POLL_S = 0.05
HARDWARE_POLL_S = 0.02
NO_TERMINAL = (
    "hardware needs an operator at a terminal, and this command has none, so nothing was armed; run it in "
    "the foreground of one (over SSH: ssh -t), add --gamepad, or use `spinal serve`"
)


def run(
    robot: Robot | Path | str,
    policy: PolicySource | Sequence[PolicySource],
    sim: Simulation | None = None,
    *,
    command: Sequence[float] | None = None,
    named_command: Mapping[str, float] | None = None,
    duration_s: float | None = None,
    switches: Sequence[tuple[str, float]] = (),
    terms: Terms | None = None,
    record: Path | str | bool = True,
    at_rest: bool = False,
    read_only: bool = False,
    keys: int | None = None,
    gamepad: bool = False,
    dead_zone: float = DEAD_ZONE,
    display: Callable[[Connection, Operator], AbstractContextManager[object]] | None = None,
    program: Callable[[Connection], None] | None = None,
    feed: Feeder | None = None,
) -> Result:
    """Run a policy once, and return how that went.

    A simulated robot arms itself. Hardware waits for a gamepad, or for keys from descriptor `keys`.
    Of several policies the first starts, and keys or a gamepad choose the others. In simulation, `switches`
    choose too: each is a policy's name, and the time since the start.
    `command` gives values in order, and `named_command` by name. Without them the command is at rest.
    `program` is called every few milliseconds, and may send targets or feed signals.
    `feed` only feeds signals. It is called every 10 ms in a thread of its own, so it may wait for a sensor.
    """
    lockstep = sim is not None and sim.lockstep
    check_duration(duration_s)
    check_dead_zone(dead_zone)
    if gamepad and lockstep:
        raise Refused("gamepad: lockstep runs on virtual time, which no hand can follow; simulate live")
    robot = as_robot(robot)
    policies = policies_for(robot, policy)
    schedule = _checked_switches(switches, [each.path.stem for each in policies], simulated=sim is not None)
    declared = policies[0].spec.resolved_command()
    if command is not None or named_command:
        command = declared.accepted(() if command is None else command, named_command or {}, declared.rest)
    for each in () if read_only or feed or program else policies:
        refuse_unfed(each, simulated=sim is not None)
    if sim is None and keys is None and not gamepad:
        raise Refused(
            "hardware moves only when an operator arms it; "
            "pass keys=0 or gamepad=True, or use `spinal.connect`"
        )
    had_terminal = keys is not None and os.isatty(keys) and in_foreground(keys)
    if read_only and sim:
        raise Refused("read-only: is for hardware, whose joints can be moved by hand; do not simulate")
    if gamepad and command and any(command[place] for place in speed_places(declared) if place is not None):
        raise Refused("command: the sticks steer when there is a gamepad; leave out one of the two")
    with ExitStack() as stack:
        # First, because a fork would hold up a supervisor that is already watching.
        reports = _open_gamepads(robot, sim, stack) if gamepad else None
        connection = stack.enter_context(
            connect(robot, policies, sim, terms, record, read_only, alone=len(policies) == 1)
        )
        connection.limit_duration(duration_s or (LOCKSTEP_DURATION_S if lockstep else None))
        operator = Operator(connection, command, automatic=sim is not None, at_rest=at_rest)
        stack.enter_context(handling_stop_signals(operator.obey_signal))
        if not lockstep:
            stack.enter_context(operator.listening(keys, reports, dead_zone, reads_remote=gamepad))
        if display:
            stack.enter_context(display(connection, operator))
        stack.enter_context(feeding(connection, feed, lockstep))
        poll_s = POLL_S if sim else HARDWARE_POLL_S
        while operator.sequence.advance():
            while (
                schedule and connection.phase == Phase.RUNNING and connection.policy_time_s >= schedule[0][1]
            ):
                operator.choose_policy(schedule.pop(0)[0])
            operator.follow_policy()
            if program:
                program(connection)
            connection.wait(LOCKSTEP_POLL_S if lockstep else poll_s)
    if operator.was_left_without_keys and not (had_terminal or operator.sequence.is_arm_requested):
        raise Refused(NO_TERMINAL)
    result = connection.result()
    if operator.was_left_without_keys:
        result.warnings.append("The run was stopped because its keyboard closed, so no key could stop it.")
    result.warnings.extend(
        f"the switch {name}@{at_s:g} never came: the run ended first" for name, at_s in schedule
    )
    return result


def _checked_switches(
    switches: Sequence[tuple[str, float]], names: list[str], simulated: bool
) -> list[tuple[str, float]]:
    """Return the switches in the order of time, or refuse them."""
    for name, at_s in switches:
        if not simulated:
            raise Refused("switch: applies to simulation only; on hardware, an operator chooses the policy")
        if name not in names:
            raise Refused(f"switch: unknown policy '{name}'; {suggest(name, names)}")
        if not 0 <= at_s < math.inf:
            raise Refused(f"switch: {name}@{at_s:g} should be at 0 or more seconds")
    return sorted(switches, key=lambda each: each[1])


def _open_gamepads(
    robot: Robot | Path | str, sim: Simulation | None, stack: ExitStack
) -> PadReportReceiver | None:
    """Start reading gamepads. A robot that has its own remote can do without them, and so without SDL."""
    try:
        return stack.enter_context(reading_gamepads())
    except Refused:
        if sim is None and as_robot(robot).link_driver.has_remote:
            return None
        raise
