"""Sends a handling command to a running `spinal sim`. It imports little, so that it starts quickly."""

import json
import socket
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.common.processes import short_path

SOCKET = "handling.sock"
LONGEST_COMMAND_BYTES, LONGEST_REPLY_BYTES = 16_384, 1 << 17
REPLY_TIMEOUT_S = 120.0
# For each command: what follows it, and what it does.
USAGE = {
    "pose": ("[JOINT=ANGLE...]", "move limp joints, and hold them; alone, take calibration's pose"),
    "turn": ("JOINT=ANGLE...", "move limp joints by this much, and hold them"),
    "tip": ("[roll=DEG] [pitch=DEG]", "hold the body at these angles; alone, level"),
    "hang": ("[SHARE]", "hang it clear of the floor, or let the rope carry a share of it"),
    "set-down": ("", "put it upright on the floor"),
    "hold": ("", "take hold of it where it is"),
    "let-go": ("", "take the hands away"),
    "push": ("x=N y=N z=N [for=S]", "push its body"),
    "power": ("on|off", "switch the motors' supply"),
    "plug": ("[JOINT...]", "plug these motors in, or all"),
    "unplug": ("[JOINT...]", "unplug these motors, or all"),
    "state": ("", "show the true pose"),
}


def usage_lines() -> list[str]:
    return [f"{f'{name} {words}':28}{does}" for name, (words, does) in USAGE.items()]


def handle(folder: Path | str, command: str = "state") -> dict[str, Any]:
    """Handle the robot of the `spinal sim` in `folder`, as in `handle("kit", "tip pitch=45")`.

    Once that is done, return the robot's true state: `joints`, `base`, `rope`, `held`, `powered`, `enabled`.
    """
    if len(request := command.encode(errors="replace") + b"\n") > LONGEST_COMMAND_BYTES:
        raise Refused(f"a command may have {LONGEST_COMMAND_BYTES} bytes; split it, or use a pattern")
    try:
        with (
            short_path(Path(folder), SOCKET) as path,
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as channel,
        ):
            channel.settimeout(REPLY_TIMEOUT_S)
            channel.connect(path)
            channel.send(request)
            reply = channel.recv(LONGEST_REPLY_BYTES)
    except OSError as error:
        raise Refused(
            f"{folder}: no simulator answers there ({error.strerror or error}); "
            f"start `spinal sim robot.yaml --folder {folder}` as this user"
        ) from None
    if not reply:
        raise Refused(f"{folder}: the simulator ended before that was done")
    state: dict[str, Any] = json.loads(reply)
    if "refused" in state:
        raise Refused(state["refused"])
    return state


def state_lines(state: dict[str, Any]) -> list[str]:
    """Word a state for a person."""
    lines = []
    for name, position in state["joints"].items():
        drive = "enabled" if name in state["enabled"] else "limp" if name in state["powered"] else "no power"
        lines.append(f"{name:{max(map(len, state['joints']))}} {position:8.4f}  {drive}")
    if base := state["base"]:
        place = ", ".join(f"{each:z.2f}" for each in base["position_m"])
        lines.append(
            f"The body is at {place} m, tilted by {base['tilt_rad']:.2f} rad. "
            f"The rope carries {state['rope']:.0%} of it."
        )
    return [*lines, "It is held." if state["held"] else "Nobody holds it."]
