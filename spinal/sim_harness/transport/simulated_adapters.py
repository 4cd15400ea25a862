"""Puts the serial adapters that a robot file names between a live run and its simulated buses."""

import contextlib
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from spinal.common.libc import MILLISECOND
from spinal.common.records import put_text, record
from spinal.drivers.frames import FD_FRAME_BYTES
from spinal.drivers.links.can import open_buses
from spinal.drivers.links.can.adapter_health import AdapterHealth, publish
from spinal.drivers.links.can.messages import bytes_of, message_of
from spinal.drivers.links.can.serial_adapters.line_protocol import BusTiming
from spinal.drivers.links.can.serial_adapters.probing import PROTOCOLS
from spinal.drivers.links.can.socket_batches import frame_socket_pair
from spinal.drivers.links.link import LinkConfig
from spinal.sim_harness.emulators.adapters.serving import EMULATED_ADAPTERS, start_emulator, take_frames
from spinal.sim_harness.memory import World
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from spinal.sim_harness.transport.simulated_wires import SimulatedWires

STATUS_EVERY_NS = 20 * MILLISECOND


def open_on_wall_clock(config: LinkConfig, bus: int, wires: SimulatedWires, stack: ExitStack) -> int:
    """Open an emulated adapter on a pseudo-terminal just as a real one, and return the host's descriptor."""
    # Only the emulator keeps the terminal, so that its end looks like an unplugged adapter.
    with ExitStack() as until_open, socket.socket(fileno=os.dup(bus)) as to_bus:
        port, line = open_pty(until_open)
        start_emulator(config.interface, line, to_bus, wires, stack)
        emulated = replace(config, channel=port, usb_port=None, options={"sleep_after_open": 0})
        return open_buses.claim_and_open(emulated, stack)[0].fileno()


class SteppedAdapter:
    """An adapter's protocol and its emulator on simulated time, which no other process could follow."""

    def __init__(self, config: LinkConfig, bus: int, wires: SimulatedWires, stack: ExitStack) -> None:
        self._emulator = EMULATED_ADAPTERS[config.interface](wires)
        self._protocol, self._status_ns = PROTOCOLS[config.interface](), 0
        self._health = publish(config.name, record(AdapterHealth), stack)
        near, self._host = frame_socket_pair()
        self.descriptor = stack.enter_context(near).fileno()
        self._bus = socket.socket(fileno=os.dup(bus))
        self.sockets = [stack.enter_context(each) for each in (self._host, self._bus)]
        for each in self.sockets:
            each.setblocking(False)
        settings = open_buses.settings_of(config)
        self._protocol.configure(self._ask, BusTiming(config.bitrate, settings.get("data_bitrate", 0)))

    def _ask(self, command: bytes, starts: tuple[str, ...]) -> str | None:
        emulator = self._emulator
        self._protocol.answers.clear()
        emulator.host_wrote(command, emulator.now_ns)
        for _ in ("there", "back"):
            emulator.frames_for_bus(emulator.now_ns + 10 * MILLISECOND)
        self._pass_to_host()
        return next((each for each in self._protocol.answers if each.startswith(starts)), None)

    def step(self, now_ns: int, step_ns: int) -> None:
        """Carry all that crosses the line during the next step of the physics."""
        emulator, protocol = self._emulator, self._protocol
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while raw := self._host.recv(FD_FRAME_BYTES):
                emulator.host_wrote(protocol.encode(message_of(raw)), now_ns)
        if now_ns >= self._status_ns:
            self._status_ns = now_ns + STATUS_EVERY_NS
            emulator.host_wrote(protocol.status_request, now_ns)
            put_text(self._health.trouble, protocol.trouble)
        take_frames(emulator, self._bus, now_ns)
        with contextlib.suppress(BlockingIOError):
            for frame in emulator.frames_for_bus(now_ns + step_ns):
                self._bus.send(frame)
        self._pass_to_host()

    def _pass_to_host(self) -> None:
        if data := self._emulator.bytes_for_host():
            self._emulator.host_took(len(data))
            with contextlib.suppress(BlockingIOError, ConnectionError):
                for message in self._protocol.feed(data):
                    self._host.send(bytes_of(message, has_error_classes=True))


def insert_adapters(
    configs: Sequence[LinkConfig],
    links: Sequence[int],
    numbers: Sequence[int],
    world: World,
    is_stepped: bool,
    stack: ExitStack,
) -> tuple[list[int], list[SteppedAdapter]]:
    """Return the host's new descriptor for each link, and the adapters that the simulator must step."""
    descriptors, stepped = list(links), []
    for index, config in enumerate(configs):
        if config.interface in EMULATED_ADAPTERS:
            wires = SimulatedWires(world, numbers[index])
            if is_stepped:
                stepped.append(SteppedAdapter(config, links[index], wires, stack))
                descriptors[index] = stepped[-1].descriptor
            else:
                descriptors[index] = open_on_wall_clock(config, links[index], wires, stack)
    return descriptors, stepped
