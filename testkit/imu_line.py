"""A serial line to an emulated IMU's firmware, on virtual time."""

from spinal.common.records import record
from spinal.sim_harness.emulators.imu_firmware.uart import FIRMWARES, received_at, sample_period_s
from spinal.sim_harness.emulators.registry import EMULATED_IMUS
from spinal.sim_harness.memory import EmulatedImu


class VirtualImuLine:
    """A `SetupLine`. After `sends_left` more sends it raises `BrokenPipeError`, as if the host died."""

    port = "/dev/virtual"

    def __init__(self, make, model, baud=None, rate_hz=None):
        self.firmware, self.baud = FIRMWARES[make](model, baud, rate_hz), 115_200
        self.sent, self.sends_left, self.has_tx = [], float("inf"), True
        self._writer, self._imu = EMULATED_IMUS.find(make), record(EmulatedImu)
        self._imu.sample.orientation[:] = 0.5, 0.5, -0.5, 0.5
        self._imu.sample.acceleration[:] = 9.8, 0.1, -0.2
        self._received, self._due_s, self._packet = b"", 0.0, b""

    def switch(self, baud):
        self.listen(0.02)
        self.baud = baud

    def send(self, content):
        if not self.sends_left:
            raise BrokenPipeError
        self.sends_left -= 1
        self.sent.append(content)
        if self.has_tx:
            baud = self.firmware.active.baud
            self._received += received_at(
                self.firmware.receive(received_at(content, self.baud, baud)), baud, self.baud
            )

    def listen(self, seconds):
        firmware, sent = self.firmware, b""
        end_s = firmware.now_s + seconds
        while self._due_s < end_s:
            firmware.now_s = self._due_s
            self._packet = self._packet or bytes(self._imu.packet[: self._writer(self._imu, 0)])
            packet = firmware.reshape(self._packet)
            sent += packet * firmware.is_streaming
            self._due_s += sample_period_s(firmware, len(packet))
        firmware.now_s = end_s
        if firmware.active.baud != self.baud:
            sent = received_at(sent[:150], firmware.active.baud, self.baud)
        received, self._received = self._received + sent, b""
        return received

    def reopen(self):
        self.listen(0.2)

    def power_cycle(self):
        self.firmware.restart()
        self.listen(1)
