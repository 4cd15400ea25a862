"""Recognises each make's packets in the bytes from a serial line."""

import binascii
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Framing:
    """How one make's packets are told from other bytes."""

    title: str
    start: bytes  # a regular expression
    length: Callable[[bytes], int]  # of a packet, from its first four bytes
    is_sound: Callable[[bytes], bool]
    least_share: float = 0.0  # of all bytes, where the checksum is too short to rule out chance
    unsupported: str = ""  # the reason

    def spans(self, received: bytes) -> Iterator[tuple[int, int]]:
        pattern, position = re.compile(self.start), 0
        while found := pattern.search(received, position):
            start = found.start()
            end = start + self.length(received[start : start + 4].ljust(4, b"\0"))
            is_packet = end <= len(received) and self.is_sound(received[start:end])
            if is_packet:
                yield start, end
            position = end if is_packet else start + 1

    def packets(self, received: bytes) -> list[bytes]:
        return [received[start:end] for start, end in self.spans(received)]

    def between_packets(self, received: bytes) -> bytes:
        edges = [0, *(edge for span in self.spans(received) for edge in span), len(received)]
        return b"".join(received[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


FRAMINGS = {
    "hipnuc": Framing(
        "HiPNUC",
        rb"\x5a\xa5",
        lambda head: 6 + int.from_bytes(head[2:], "little"),
        lambda packet: binascii.crc_hqx(packet[:4] + packet[6:], 0) == int.from_bytes(packet[4:6], "little"),
    ),
    "witmotion": Framing(
        "WitMotion",
        rb"\x55[\x50-\x5f]",
        lambda _: 11,
        lambda packet: sum(packet[:10]) % 256 == packet[10],
        least_share=0.5,
    ),
    "xsens": Framing(
        "Xsens", rb"\xfa\xff", lambda head: 5 + head[3], lambda packet: sum(packet[1:]) % 256 == 0
    ),
    "bno085_rvc": Framing(
        "BNO085 in UART-RVC mode",
        rb"\xaa\xaa",
        lambda _: 19,
        lambda packet: sum(packet[2:18]) % 256 == packet[18] and len(set(packet)) > 2,
        least_share=0.7,
        unsupported="it sends no angular rate",
    ),
    "witmotion_ble": Framing(
        "WitMotion Bluetooth model",
        rb"\x55\x61",
        lambda _: 20,
        lambda _: True,
        least_share=0.7,
        unsupported="its packets have no checksum",
    ),
}


def recognise(received: bytes) -> str | None:
    """Return the make that has sent these bytes. Noise, and packets read at a wrong baud, give None."""
    for make, framing in FRAMINGS.items():
        packets = framing.packets(received)
        has_enough = len(packets) >= (3 if framing.least_share else 2)
        if has_enough and sum(map(len, packets)) >= framing.least_share * len(received):
            return make
    return None
