"""The live status display of a run."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import zip_longest

from rich.console import Console
from rich.live import Live
from rich.text import Text

from spinal.api.connection import Connection
from spinal.drivers.inputs.keyboard import POLICY_KEYS
from spinal.policies.spec.command import Command
from spinal.robot.precautions import in_one_line
from spinal.runtime.loop.states import Phase
from spinal.runtime.operator.key_bindings import keyed, stick_ranges
from spinal.runtime.operator.operator import Operator

REFRESH_S = 0.2
BAR_WIDTH = 10
NO_REALTIME = (
    "No real-time privileges: the loop runs, but other programs can delay it. To get them, add the line "
    "'@realtime - rtprio 49' to /etc/security/limits.conf, join the group realtime and log in again."
)
COLOURS = {"running": "green", "ready": "green", "holding": "red", "damping": "red", "stopped": "red"}
PROMPTS = {
    Phase.IDLE: ": stand clear, then press a to arm",
    Phase.READY: ": press g to start the policy",
    Phase.BALANCING: ": hold the robot, then press y",
    Phase.HOLDING: ": secure the load, then press x to bring the robot to rest",
}
PAD_CHOICES = (*"↑→↓←", *(f"LB+{arrow}" for arrow in "↑→↓←"))
PAD_PROMPTS = {
    Phase.IDLE: ": stand clear, then hold both shoulder buttons for 1 s to arm",
    Phase.READY: ": press the bottom button (A) to start the policy",
    Phase.BALANCING: ": hold the robot, then hold the top button (Y)",
    Phase.HOLDING: ": secure the load, then press the left button (X) to bring the robot to rest",
}


@contextmanager
def showing_status(connection: Connection, operator: Operator) -> Iterator[None]:
    """Draw the status in a thread of its own, so that a blocked terminal holds up nothing else."""
    gc.freeze()  # a full collection would keep the e-stop key waiting
    done = threading.Event()
    thread = threading.Thread(target=_display, args=(connection, operator, done), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(timeout=1)


def _display(connection: Connection, operator: Operator, done: threading.Event) -> None:
    # Its own file object: a write that is stuck here must not hold the lock of sys.stderr.
    with suppress(OSError), open(os.dup(2), "w", errors="replace") as stream:  # noqa: PTH123
        console = Console(file=stream, markup=False, highlight=False, soft_wrap=True)
        if not connection.realtime and connection.waiting_clock is None:
            console.print(NO_REALTIME)
        if connection.not_done:
            console.print(in_one_line(connection.not_done))
        if console.is_terminal and not console.is_dumb_terminal:
            with Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            ) as live:
                while not done.wait(REFRESH_S):
                    live.update(_panel(connection, operator), refresh=True)
            return
        printed: set[str] = set()
        while not done.wait(REFRESH_S / 4):
            lines = {
                f"{connection.state}{_prompt(connection, operator)}": "",
                **({f"policy {connection.policy}": ""} if len(connection.policies) > 1 else {}),
                **dict.fromkeys(_gamepad_lines(operator), ""),
                **_by_subject(connection.warnings),
            }
            for subject, line in lines.items():
                if subject not in printed:
                    console.print(line or subject)
            printed = set(lines)


def _by_subject(warnings: list[str]) -> dict[str, str]:
    return {warning.partition(":")[0]: warning for warning in warnings}


def _prompt(connection: Connection, operator: Operator) -> str:
    phase = connection.phase
    if operator.automatic or (phase == Phase.IDLE and operator.sequence.is_stopping):
        return ""
    if connection.read_only:
        return ": reading only; move the joints by hand, and press x to end"
    if phase == Phase.BALANCING and not connection.robot.needs_support:
        return ""
    return (PAD_PROMPTS if operator.pads else PROMPTS).get(phase, "")


def _gamepad_lines(operator: Operator) -> list[str]:
    if (pads := operator.pads) is None:
        return []
    if not (names := pads.names):
        return [f"no gamepad: {pads.note or 'connect one; if it is connected, run spinal doctor'}"]
    lines = [f"gamepad: {', '.join(names)}"]
    if pads.needs_centring:
        lines.append("let go of the sticks to steer")
    return lines


def _steering_keys(command: Command, operator: Operator) -> str:
    if command.is_of_tip:
        return "   arrows , . move the target"
    if stick_ranges(command) is None:
        return "   0 to rest"
    return "   0 stand still" if operator.sticks_steer else "   arrows , . steer   0 stand still"


def _policy_keys(connection: Connection, operator: Operator) -> Text:
    """Return the line that names each policy with its key, and marks the active one."""
    text, buttons = Text(), PAD_CHOICES if operator.pads else ()
    for key, button, name in zip_longest(POLICY_KEYS, buttons, connection.policies):
        if key and name:
            label = f"{key} or {button}" if button else key
            text.append(f"{label} {name}", "reverse" if name == connection.policy else "").append("   ")
    return text.append("\n")


def _panel(connection: Connection, operator: Operator) -> Text:
    state, counters = connection.state, connection.diagnostics.counters
    text = Text(no_wrap=True, overflow="crop")
    command = connection.spec.resolved_command()
    text.append(f" {state.upper()} ", f"bold reverse {COLOURS.get(state, 'yellow')}")
    text.append(f"{_prompt(connection, operator).removeprefix(':')}\n", "bold")
    text.append("SPACE or right button (B) e-stop" if operator.pads else "SPACE e-stop", "bold red")
    text.append("   x or left button (X) stop" if operator.pads else "   x stop")
    text.append(f"{_steering_keys(command, operator)}\n")
    if len(connection.policies) > 1:
        text.append(_policy_keys(connection, operator))
    if operator.chosen:
        text.append(f"+ - change {operator.chosen}" + ("   Tab next value\n" if keyed(command)[1:] else "\n"))
    for line in _gamepad_lines(operator):
        text.append(f"{line}\n", "" if line.startswith("gamepad") else "yellow")
    text.append(f"command {command.show(operator.command or connection.present_command)}")
    text.append(f"   tilt {connection.tilt_rad:.2f} rad\n" if connection.robot.imu else "\n")
    text.append(
        f"policy {connection.policy_time_s:.1f} s, {counters.late_policy_steps} late steps   "
        f"servo {connection.robot.servo_hz:g} Hz, {counters.missed_ticks} missed ticks\n"
    )
    for line in filter(None, [connection.stop_message, *connection.warnings]):
        text.append(f"{line}\n", "red")
    joints = connection.joints
    width = min(32, max(5, *map(len, joints)))
    headed = None
    for name, joint in sorted(joints.items(), key=lambda each: connection.robot.joints[each[0]].slides):
        if (units := connection.robot.joints[name].units) != headed:
            columns = f"{units.position:>7}  target {units.speed:>7} {units.torque:>7}  of limit     °C"
            text.append("\n" if headed else "")
            text.append(f"{'joint':{width}} {columns}", "dim")
            headed = units
        bar = "█" * min(BAR_WIDTH, round(BAR_WIDTH * abs(joint.torque_nm) / joint.torque_limit_nm))
        text.append(
            f"\n{name[:width]:{width}} {joint.position_rad:7{units.position_format}} "
            f"{joint.target_rad:7{units.position_format}} "
            f"{joint.velocity_rad_s:7.2f} {joint.torque_nm:7.2f}  {bar:·<{BAR_WIDTH}} "
            f"{joint.temperature_c:4.0f}"
        )
    return text
