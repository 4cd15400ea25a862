"""An emulated IMU's serial line: what a host receives at the right baud, and at a wrong one."""

from spinal.sim_harness.emulators.imu_firmware.base import ImuFirmware
from spinal.sim_harness.emulators.imu_firmware.hipnuc import HipnucFirmware
from spinal.sim_harness.emulators.imu_firmware.witmotion import WitmotionFirmware
from spinal.sim_harness.emulators.imu_firmware.xsens import XsensFirmware

FIRMWARES: dict[str, type[ImuFirmware]] = {
    "hipnuc": HipnucFirmware,
    "witmotion": WitmotionFirmware,
    "xsens": XsensFirmware,
}
BITS = 10  # a start bit, eight of data and a stop bit


def sample_period_s(firmware: ImuFirmware, packet_bytes: int) -> float:
    """Return the time between samples. An IMU sends fewer than it is set to if its line is full."""
    return max(1 / (firmware.active.rate_hz or 1), packet_bytes * BITS / firmware.active.baud)


def received_at(content: bytes, sent_baud: int, read_baud: int) -> bytes:
    """Return what a receiver makes of bytes: after each falling edge, it reads the middle of each bit."""
    if sent_baud == read_baud or not read_baud:
        return content if read_baud else b""
    levels = [level for byte in content for level in (0, *(byte >> bit & 1 for bit in range(8)), 1)]
    bit_length, received, edge = sent_baud / read_baud, bytearray(), 0
    while edge < len(levels):
        if levels[edge] or (edge and not levels[edge - 1]):
            edge += 1
            continue
        places = [int(edge + (bit + 1.5) * bit_length) for bit in range(9)]
        received.append(sum((at >= len(levels) or levels[at]) << bit for bit, at in enumerate(places[:8])))
        edge = places[8] + 1
    return bytes(received)
