"""An emulated adapter with a bus that a test controls."""

import socket
import threading
from contextlib import ExitStack, suppress

from spinal.drivers.frames import CAN_FRAME_BYTES, FD_FRAME_BYTES
from spinal.drivers.links.can.messages import bytes_of, message_of
from spinal.drivers.links.can.socket_batches import frame_socket_pair
from spinal.sim_harness.emulators.adapters import serving
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from tests.support.drive_families import frame_of


class NotedWires:
    """A bus that notes the adapter's bit rates."""

    rates, has_drives = None, True

    def set_rates(self, bitrate, data_bitrate):
        self.rates = bitrate, data_bitrate

    def is_acknowledged(self):
        return self.has_drives


class PluggedAdapter(ExitStack):
    """Serves an emulator on the pseudo-terminal `port`, in a thread. Closing it unplugs the adapter."""

    def __init__(self, interface):
        super().__init__()
        self.wires = NotedWires()
        self.emulator = serving.EMULATED_ADAPTERS[interface](self.wires)
        self.port, line = open_pty(self)
        self.bus, far = map(self.enter_context, frame_socket_pair())
        self.bus.settimeout(10)
        self._start(serving.run_adapter, self.emulator, line, far)

    def _start(self, target, *arguments):
        thread = threading.Thread(target=target, args=arguments, daemon=True)
        thread.start()
        self.callback(thread.join, 10)
        self.callback(self.bus.shutdown, socket.SHUT_RDWR)

    def sent(self):
        """Return the next frame that the adapter puts on the bus."""
        return message_of(self.bus.recv(FD_FRAME_BYTES))

    def deliver(self, message, has_error_classes=False):
        self.bus.send(bytes_of(message, has_error_classes))

    def attach(self, pair):
        """Let an emulated drive answer. The returned semaphore counts the frames that it was given."""
        heard = threading.Semaphore(0)

        def answer():
            with suppress(OSError):
                while raw := self.bus.recv(FD_FRAME_BYTES):
                    for reply in pair.offer(
                        frame_of(int.from_bytes(raw[:4], "little"), message_of(raw).data)
                    ):
                        self.bus.send(
                            reply.tobytes()[: FD_FRAME_BYTES if reply.fd_flags else CAN_FRAME_BYTES]
                        )
                    heard.release()

        self._start(answer)
        return heard
