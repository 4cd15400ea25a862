"""Takes handling commands from a terminal and from a private socket, and does them one after another."""

import json
import os
import selectors
import socket
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.common.processes import short_path
from spinal.drivers.inputs.keyboard import in_foreground
from spinal.sim_harness.handling.client import LONGEST_COMMAND_BYTES, SOCKET, state_lines, usage_lines
from spinal.sim_harness.handling.commands import HandlingCommands
from spinal.sim_harness.handling.hands import Action
from spinal.sim_harness.simulator import Simulator

MOST_WAITING = 16  # of commands, and of clients that have not yet sent one
Reply = Callable[[dict[str, Any]], None]


class HandlingServer:
    """Serves between the steps of the physics, and never waits."""

    def __init__(self, simulator: Simulator, folder: Path, stack: ExitStack, terminal: int | None) -> None:
        self.commands = HandlingCommands(simulator)
        self._actions: deque[tuple[Action, Reply]] = deque()
        self._silent: deque[socket.socket] = deque()
        self.has_handled = False
        self._selector = stack.enter_context(selectors.PollSelector())
        listener = _listen(folder, stack)
        self._selector.register(listener, selectors.EVENT_READ, partial(self._accept, listener))
        if terminal is not None:
            self._selector.register(terminal, selectors.EVENT_READ, partial(self._read_terminal, terminal))

    def poll(self) -> None:
        """Take the commands that have come. Call it every few steps."""
        for key, _ in self._selector.select(0):
            key.data()

    def step(self) -> None:
        """Advance the oldest command. Call it before each step."""
        if not self._actions:
            return
        action, reply = self._actions[0]
        try:
            if next(action, True) is None:
                return
            self.has_handled = True
            reply(self.commands.state())
        except Refused as refusal:
            reply({"refused": str(refusal)})
        self._actions.popleft()

    def _take(self, line: str, reply: Reply) -> None:
        if line.strip().lower() == "state":  # at once, to watch a motion
            reply(self.commands.state())
        elif len(self._actions) >= MOST_WAITING:
            reply({"refused": f"{MOST_WAITING} commands are waiting already; let those end first"})
        else:
            self._actions.append((self.commands.action(line), reply))

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):  # it has gone again
            client = listener.accept()[0]
            client.setblocking(False)
            self._selector.register(client, selectors.EVENT_READ, partial(self._read_client, client))
            self._silent.append(client)
        if len(self._silent) > MOST_WAITING:
            self._selector.unregister(oldest := self._silent.popleft())
            oldest.close()

    def _read_client(self, client: socket.socket) -> None:
        def reply(state: dict[str, Any]) -> None:
            with client, suppress(OSError):
                client.send(json.dumps(state).encode())

        if client not in self._silent:
            return
        self._silent.remove(client)
        self._selector.unregister(client)
        request = b""
        with suppress(OSError):
            request = client.recv(LONGEST_COMMAND_BYTES + 1)
        if 0 < len(request) <= LONGEST_COMMAND_BYTES:
            self._take(request.decode(errors="replace"), reply)
        else:
            reply({"refused": f"a command has 1 to {LONGEST_COMMAND_BYTES} bytes"})

    def _read_terminal(self, terminal: int) -> None:
        if not in_foreground(terminal):
            return
        typed = b""
        with suppress(OSError):
            typed = os.read(terminal, LONGEST_COMMAND_BYTES)
        if not typed:
            self._selector.unregister(terminal)
        for line in filter(None, map(str.strip, typed.decode(errors="replace").splitlines())):
            if line.lower() in ("help", "?"):
                print("\n".join(usage_lines()), flush=True)
            else:
                self._take(line, partial(_show, line.lower() == "state"))


def _show(in_full: bool, state: dict[str, Any]) -> None:
    print(state.get("refused") or ("\n".join(state_lines(state)) if in_full else "Done."), flush=True)


def _listen(folder: Path, stack: ExitStack) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    stack.enter_context(listener)
    try:
        with short_path(folder, SOCKET) as path:
            listener.bind(path)
    except OSError as error:
        raise Refused(
            f"{folder / SOCKET}: cannot listen ({error.strerror}); end the simulator that uses this folder, "
            "or give an empty one"
        ) from None
    stack.callback((folder / SOCKET).absolute().unlink, missing_ok=True)
    (folder / SOCKET).chmod(0o600)  # before anybody can connect
    listener.listen(MOST_WAITING)
    return listener
