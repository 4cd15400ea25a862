"""The serial adapters' protocols and emulators, against the vendors' bytes and against each other."""

import json
import random

import can
import pytest

from spinal.common.libc import MILLISECOND, SECOND
from spinal.drivers.links.can.messages import bytes_of, message_of
from spinal.drivers.links.can.serial_adapters.line_protocol import BusTiming
from spinal.drivers.links.can.serial_adapters.probing import PROTOCOLS
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.sim_harness.emulators.adapters.serving import EMULATED_ADAPTERS
from tests.support.emulated_adapter import NotedWires

USB2CAN, USB_CAN, FDCANUSB = "damiao_usb2can", "robstride_usbcan", "fdcanusb"
every_adapter = pytest.mark.parametrize("interface", ADAPTERS)
MARKERS = b"\xaa\x55\x11AT\r\n+OK\x08"


@pytest.fixture(scope="module")
def vectors(shared):
    return json.loads((shared / "protocols/adapters.vectors.json").read_text())


def message_in(case):
    return can.Message(
        arbitration_id=case["can_id"],
        is_extended_id=case["extended"],
        data=bytes.fromhex(case["data_hex"]),
        is_fd=case.get("fd", False),
        bitrate_switch=case.get("rate_switch", False),
    )


def packed(messages):
    return [bytes_of(each) for each in messages]


class Line:
    """A protocol and its emulator, on virtual time."""

    def __init__(self, interface):
        self.wires, self.protocol = NotedWires(), PROTOCOLS[interface]()
        self.emulator = EMULATED_ADAPTERS[interface](self.wires)

    def write(self, data):
        """Return the frames that these bytes put on the bus."""
        self.emulator.host_wrote(data, self.emulator.now_ns)
        return self.emulator.frames_for_bus(self.emulator.now_ns + 10 * MILLISECOND)

    def read(self):
        self.write(b"")
        self.emulator.host_took(len(data := self.emulator.bytes_for_host()))
        return data

    def deliver(self, message):
        self.emulator.bus_delivered(bytes_of(message), self.emulator.now_ns)
        return self.read()

    def configure(self, *rates):
        def ask(command, starts):
            self.protocol.answers.clear()
            assert self.write(command) == []
            assert self.protocol.feed(self.read()) == []
            return next((each for each in self.protocol.answers if each.startswith(starts)), None)

        self.protocol.configure(ask, BusTiming(*rates))
        return self


def test_damiao_and_robstride_frames_are_sent_as_the_vendors_send_them(vectors):
    others = [case for case in vectors["damiao_third_party"] if "can_id" in case]
    for interface, cases in (USB2CAN, vectors["damiao_tx"] + others), (USB_CAN, vectors["robstride_tx"]):
        for case in cases:
            line, theirs, message = Line(interface), bytes.fromhex(case["serial_hex"]), message_in(case)
            assert line.protocol.encode(message)[:29] == theirs[:29]  # a USB2CAN ignores the 30th byte
            assert line.write(theirs) == packed([message])


def test_damiao_records_are_read_as_the_vendor_reads_them(vectors):
    for case in vectors["damiao_rx"]:
        protocol = PROTOCOLS[USB2CAN]()
        heard = [each for chunk in case["chunks_hex"] for each in protocol.feed(bytes.fromhex(chunk))]
        assert packed(heard) == packed(map(message_in, case["frames"])), case["case"]
    one = vectors["damiao_rx"][0]
    assert Line(USB2CAN).deliver(message_in(one["frames"][0])).hex() == one["chunks_hex"][0]


def test_damiao_rate_commands_select_their_rates(vectors):
    for case in vectors["damiao_third_party"][:2]:
        line = Line(USB2CAN)
        line.wires.rates = None
        line.write(bytes.fromhex(case["serial_hex"]))
        assert line.wires.rates == (int(case["case"].removeprefix("set_bit_rate_")), 0)


def test_robstride_frames_are_read_as_the_vendor_reads_them(vectors):
    for case in vectors["robstride_rx"]:
        theirs, message = bytes.fromhex(case["serial_hex"]), message_in(case)
        assert packed(PROTOCOLS[USB_CAN]().feed(theirs)) == packed([message])
        assert Line(USB_CAN).deliver(message) == theirs


def test_fdcanusb_lines_are_those_of_the_vendors_library(vectors):
    for case in vectors["fdcanusb_tx"]:
        line, message = Line(FDCANUSB), message_in(case)
        if not case["checksum"]:
            assert line.protocol.encode(message) == case["line"].encode()
        (sent,) = map(message_of, line.write(case["line"].encode()))
        sent.data = sent.data.rstrip(b"\x50")
        assert packed([sent]) == packed([message])
        assert line.read() == case["answer"].encode()
    for case in vectors["fdcanusb_rx"]:
        assert packed(PROTOCOLS[FDCANUSB]().feed(case["line"].encode())) == packed([message_in(case)])
    for case in vectors["fdcanusb_rx"][:4]:
        assert Line(FDCANUSB).deliver(message_in(case)) == case["line"].encode()


def random_message(draw, interface):
    """Return a frame whose bytes are often the protocols' own markers."""
    is_extended, is_fd = draw.random() < 0.5, interface == FDCANUSB and draw.random() < 0.5
    length = draw.choice([1, 8, 12, 24, 64]) if is_fd else draw.randint(1, 8)
    data = bytes(draw.choice([*MARKERS, draw.randrange(256)]) for _ in range(length + 4))
    can_id = int.from_bytes(data[:4]) >> draw.choice([0, 3, 21]) & (1 << (29 if is_extended else 11)) - 1
    return can.Message(0, can_id, is_extended, data=data[4:], is_fd=is_fd, bitrate_switch=is_fd)


@every_adapter
def test_any_frame_crosses_both_ways_however_the_bytes_are_split(interface):
    draw, line = random.Random(1), Line(interface).configure(1_000_000)
    messages, stream, heard = [random_message(draw, interface) for _ in range(400)], b"", []
    for message in messages:
        data = line.protocol.encode(message)
        cut = draw.randrange(len(data))
        assert line.write(data[:cut]) + line.write(data[cut:]) == packed([message])
        stream += line.deliver(message)
    while stream:
        count = draw.randint(1, 60)
        heard, stream = heard + line.protocol.feed(stream[:count]), stream[count:]
    assert packed(heard) == packed(messages)
    assert line.protocol.skipped == 0


@every_adapter
def test_noise_costs_at_most_two_frames_and_is_not_kept(interface):
    draw, line = random.Random(2), Line(interface).configure(1_000_000)
    for _ in range(100):
        messages = [random_message(draw, interface) for _ in range(5)]
        noise = bytes(draw.choice([*MARKERS, draw.randrange(256)]) for _ in range(draw.randrange(400)))
        heard = line.protocol.feed(noise + b"".join(map(line.deliver, messages)))
        assert packed(heard[-3:]) == packed(messages[-3:])
    line.protocol.feed(bytes(5000))
    assert len(line.protocol._held) < 300


@every_adapter
def test_each_listed_rate_is_the_one_that_the_adapter_takes(interface):
    adapter = ADAPTERS[interface]
    for bitrate in [1_000_000] if interface == "slcan" else adapter.bitrates:
        assert Line(interface).configure(bitrate).wires.rates[0] == bitrate
    for data_bitrate in adapter.data_bitrates:
        assert Line(interface).configure(1_000_000, data_bitrate).wires.rates == (1_000_000, data_bitrate)


def test_ordinary_slcan_would_put_a_usb2fdcan_on_can_fd():
    line = Line("damiao_usb2fdcan")
    assert line.configure(1_000_000).wires.rates == (1_000_000, 0)
    line.protocol = PROTOCOLS["slcan"]()
    assert line.configure(1_000_000).wires.rates == (1_000_000, 5_000_000)


@pytest.mark.parametrize("interface", [USB2CAN, USB_CAN])
def test_an_emulator_that_runs_late_loses_nothing_that_the_bus_had_time_for(interface):
    line = Line(interface)
    line.emulator.host_wrote(100 * line.protocol.encode(can.Message(data=bytes(8))), 0)
    assert len(line.emulator.frames_for_bus(SECOND)) == 100


def test_a_usb2can_never_repeats_a_frame_and_gets_no_stray_bytes():
    line = Line(USB2CAN).configure(1_000_000)
    assert len(line.write(line.protocol.encode(can.Message(0, 1, False, data=bytes(8))))) == 1
    assert line.emulator.frames_for_bus(SECOND) == []
    assert line.emulator.uart == b""


@pytest.mark.parametrize(
    ("interface", "fields", "words"),
    [
        (USB2CAN, {"is_fd": True}, "CAN FD frames"),
        (USB_CAN, {"is_fd": True}, "CAN FD frames"),
        ("damiao_usb2fdcan", {"is_fd": True}, "CAN FD frames"),
        (USB_CAN, {"is_remote_frame": True}, "remote frames"),
        (USB2CAN, {"data": bytes(9)}, "9 bytes"),
        (USB2CAN, {"arbitration_id": 0x800, "is_extended_id": False}, "the ID 0x800"),
        (FDCANUSB, {"data": b""}, "a frame without data"),
    ],
)
def test_a_frame_that_would_go_out_changed_is_refused(interface, fields, words):
    with pytest.raises(can.CanOperationError, match=f"cannot send {words}"):
        PROTOCOLS[interface]().encode(can.Message(**{"data": b"1", **fields}))
