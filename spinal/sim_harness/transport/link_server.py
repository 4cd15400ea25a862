"""The interface through which a live simulation serves the hosts on a robot's links."""

import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Protocol

from spinal.common.errors import Refused
from spinal.robot.robot_file import Robot
from spinal.runtime.setup.devices import Devices
from spinal.sim_harness.memory import World


class LiveLink(Protocol):
    """The far end of a robot's links. It is a named tuple, and each method needs the decorator `method`."""

    def receive(self, world: World, now_ns: int, wall_ns: int) -> None:
        """Take the packets that hosts have sent. On a waiting clock, `wall_ns` is `IGNORE_STAMPS`."""

    def carry(self, world: World, until_ns: int) -> None:
        """Let packets travel, and the drives act on them."""

    def send(self, world: World, until_ns: int, is_read: bool) -> None:
        """Send the hosts what has arrived. `is_read` is false if another call comes before any host reads."""


class LinkServer(Protocol):
    """Opens the far end of a robot's links, where no real device can be reached."""

    @property
    def link(self) -> LiveLink: ...

    @property
    def sockets(self) -> Sequence[socket.socket]:
        """Those that only the serving process must keep."""

    def connect_runtime(self, robot: Robot, bus_numbers: Sequence[int], stack: ExitStack) -> Devices:
        """Return links for one run. This comes before the serving process is forked."""

    def offer(
        self, folder: Path, interfaces: Mapping[str, str], stack: ExitStack
    ) -> dict[str, dict[str, Any]]:
        """Let any program connect, and return each bus's entry for a robot file."""

    def start(self, stack: ExitStack) -> None:
        """Open what only the serving process can open."""

    def tend(self) -> None:
        """Do what is not urgent, such as to accept hosts. It is called every few physics steps."""


LinkServerFactory = Callable[[Robot, World], LinkServer]  # it is given the robot as it is truly wired


def listen_at(path: Path, stack: ExitStack) -> socket.socket:
    """Listen for hosts on a Unix socket, until `stack` closes."""
    listener = stack.enter_context(
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    )
    try:
        listener.bind(str(path))
    except OSError as error:
        raise Refused(f"{path}: cannot listen ({error}); give an empty folder with a short path") from None
    stack.callback(path.unlink, missing_ok=True)
    listener.listen()
    return listener
