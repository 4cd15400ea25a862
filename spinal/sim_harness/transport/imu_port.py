"""The emulated IMU on a pseudo-terminal, where it answers commands and minds the baud that a host has set."""

import fcntl
import os
import struct
import time
from contextlib import ExitStack, suppress

from spinal.common.errors import Refused, suggest
from spinal.common.libc import SECOND
from spinal.sim_harness.emulators.imu_firmware.uart import BITS, FIRMWARES, received_at, sample_period_s
from spinal.sim_harness.simulator import Simulator
from spinal.sim_harness.transport.pseudo_terminal import open_pty

TCGETS2, TERMIOS2_BYTES, OUTPUT_SPEED = 0x802C542A, 44, 40  # this form also gives a baud that has no name
PLUG_IN_USB = (0x0403, 0x6001, "FT232R USB UART")
MOST_SAMPLES = 4  # are garbled in one turn, which is slow


class ImuPort:
    """Give `descriptor` to the `SimulatorServer`, and call `tend` between physics steps.

    While the host would receive the simulator's packets unchanged, they go straight to the pseudo-terminal.
    Otherwise they pass through the firmware. A plug-in's IMU has no firmware, and takes no commands.
    """

    def __init__(
        self, simulator: Simulator, stack: ExitStack, factory: bool = False, model: str | None = None
    ) -> None:
        entry = simulator.wiring.imu
        assert entry
        self._imu, self._packet_bytes = simulator.world.imu, entry.family.sample_bytes
        self.path, self._device = open_pty(stack)
        self.descriptor = os.dup(self._device)
        stack.callback(os.close, self.descriptor)
        self._packets, self._detour = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        stack.callback(os.close, self._packets)
        stack.callback(os.close, self._detour)
        self.firmware, self.usb = None, PLUG_IN_USB
        if kind := FIRMWARES.get(entry.driver):
            if model and model not in kind.models:
                raise Refused(f"no {entry.driver} IMU '{model}' is emulated; {suggest(model, kind.models)}")
            settings = () if factory else (entry.baud, entry.sample_hz)
            self.firmware, self.usb = kind(model or kind.models[0], *settings), kind.usb
        self._host_baud = self._unset_baud = self._read_baud()
        self._ignores_unset = not factory  # so that `cat` can read an IMU that is set up
        self._sample_bytes = self._packet_bytes
        self.tend()

    def tend(self) -> None:
        """Answer the host's commands, and apply the firmware's settings to the simulator."""
        if not (firmware := self.firmware):
            return
        firmware.now_s, baud = time.monotonic(), firmware.active.baud
        # The host may have changed its baud just after it wrote.
        commands, written_baud = _read(self._device), self._host_baud
        self._host_baud = self._read_baud()
        self._ignores_unset &= self._host_baud == self._unset_baud
        if self._ignores_unset:
            self._host_baud = baud
        sent = b""
        if (packets := _read(self._packets)) and firmware.is_streaming:
            size = self._packet_bytes
            samples = [firmware.reshape(packets[at : at + size]) for at in range(0, len(packets), size)]
            self._sample_bytes = len(samples[0])
            sent = b"".join(samples if baud == self._host_baud else samples[:MOST_SAMPLES])
        if commands:
            sent += firmware.receive(
                commands if baud == written_baud else received_at(commands, self._host_baud or baud, baud)
            )
        if sent:
            with suppress(BlockingIOError):  # nobody reads
                os.write(self._device, received_at(sent, baud, self._host_baud))
        is_direct = (
            firmware.is_streaming and firmware.sends_usual_packets and firmware.active.baud == self._host_baud
        )
        os.dup2(self._device if is_direct else self._detour, self.descriptor, inheritable=False)
        size = self._packet_bytes if firmware.sends_usual_packets else self._sample_bytes
        self._imu.period_ns = round(SECOND * sample_period_s(firmware, size))
        self._imu.line_ns = size * BITS * SECOND // firmware.active.baud

    def _read_baud(self) -> int:
        settings = fcntl.ioctl(self._device, TCGETS2, bytes(TERMIOS2_BYTES))
        return int(struct.unpack_from("I", settings, OUTPUT_SPEED)[0])


def _read(descriptor: int) -> bytes:
    with suppress(BlockingIOError):
        return os.read(descriptor, 1 << 16)
    return b""
