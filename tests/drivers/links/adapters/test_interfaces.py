"""The python-can interfaces on pseudo-terminals, and others' clients on the same emulators."""

import asyncio
import math
import sys
from contextlib import ExitStack
from subprocess import run

import can
import moteus
import pytest
from moteus.fdcanusb_device import FdcanusbDevice

from spinal import Refused
from spinal.drivers.links.can import adapter
from spinal.drivers.links.can.serial_adapters import probing
from spinal.drivers.links.can.serial_adapters.buses import BUSES
from spinal.drivers.links.can.serial_adapters.line_protocol import BUS_OFF_ERROR
from spinal.drivers.links.can.serial_adapters.table import ADAPTERS
from spinal.drivers.usb_ports import UsbPort
from spinal.sim_harness.emulators.adapters import serving
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from tests.support.drive_families import DriverAndEmulator
from tests.support.emulated_adapter import PluggedAdapter

USB2CAN, USB_CAN, FDCANUSB, USB2FDCAN = "damiao_usb2can", "robstride_usbcan", "fdcanusb", "damiao_usb2fdcan"
VENDORS = [USB2CAN, USB_CAN, FDCANUSB]
FRAME = can.Message(0, 0x123, False, data=b"\xaaAT\r\n\x55")
long = [pytest.mark.slow, pytest.mark.long]


@pytest.fixture
def plug(monkeypatch):
    monkeypatch.setattr(serving, "become_realtime", lambda _: None)  # it would stay with the test's process
    with ExitStack() as stack:
        yield lambda interface: stack.enter_context(PluggedAdapter(interface))


@pytest.mark.parametrize("interface", BUSES)
def test_python_can_opens_it_by_name_and_hears_of_its_unplugging(plug, interface):
    plugged = plug(interface)
    with can.Bus(plugged.port, interface, bitrate=500_000, ignore_config=True) as bus:
        assert plugged.wires.rates[0] == 500_000
        bus.send(FRAME)
        assert plugged.sent().equals(FRAME, timestamp_delta=None)
        plugged.deliver(FRAME)
        assert bus.recv(10).equals(FRAME, timestamp_delta=None, check_channel=False)
        plugged.close()
        with pytest.raises(can.CanOperationError, match="was unplugged"):
            bus.recv(10)


@pytest.mark.parametrize("interface", [USB2CAN, FDCANUSB])
def test_a_bus_off_arrives_as_an_error_frame(plug, interface):
    plugged = plug(interface)
    with BUSES[interface](plugged.port) as bus:
        plugged.deliver(can.Message(0, BUS_OFF_ERROR, is_error_frame=True), has_error_classes=True)
        for _ in range(500):  # an fdcanusb is asked for its state along with the frames that are sent
            bus.send(FRAME)
            if heard := bus.recv(0.02):
                break
        assert (heard.is_error_frame, heard.arbitration_id) == (True, BUS_OFF_ERROR)
        assert "left the bus" in bus.trouble


@pytest.mark.parametrize(
    ("named", "true"),
    [
        (USB_CAN, USB2CAN),
        (USB2CAN, FDCANUSB),
        pytest.param(FDCANUSB, USB2CAN, marks=long),
        pytest.param(USB2CAN, USB_CAN, marks=long),
        pytest.param(FDCANUSB, USB_CAN, marks=long),
        pytest.param(USB_CAN, FDCANUSB, marks=long),
        pytest.param(USB2CAN, "slcan", marks=long),
    ],
)
def test_another_adapter_is_named_and_sends_nothing(plug, named, true):
    plugged = plug(true)
    with pytest.raises(can.CanInitializationError, match=f"set interface to {true},"):
        BUSES[named](plugged.port)
    assert getattr(plugged.emulator, "uart", b"") == b""
    plugged.bus.setblocking(False)
    with pytest.raises(BlockingIOError):
        plugged.sent()


def test_a_usb2fdcan_is_known_by_its_usb_id_and_not_opened_as_slcan(plug, monkeypatch):
    plugged = plug(USB2FDCAN)
    monkeypatch.setattr(probing, "find_usb_ports", lambda: [UsbPort(plugged.port, 0x34B7, 0x6877)])
    with pytest.raises(Refused, match=r"codes for the bit rates differ.*set interface to damiao_usb2fdcan"):
        adapter._open({"interface": "slcan", "channel": plugged.port, "bitrate": 1_000_000})
    assert plugged.wires.rates == (1_000_000, 0)


@pytest.mark.parametrize(
    ("interface", "settings", "words"),
    [
        *(
            (each, {"fd": True}, "CAN FD, which does not work through")
            for each in (USB2CAN, USB_CAN, USB2FDCAN)
        ),
        (USB_CAN, {"bitrate": 800_000}, "cannot run at 800000 bit/s; choose from 1000000,"),
        (USB2CAN, {}, "there is no such port"),
    ],
)
def test_what_cannot_work_is_refused_on_opening(tmp_path, interface, settings, words):
    with pytest.raises(can.CanInitializationError, match=words):
        BUSES[interface](tmp_path / "missing", **settings)


@pytest.mark.slow
@pytest.mark.long
def test_a_port_that_streams_other_data_is_refused(plug):
    plugged = plug(USB_CAN)
    plugged.emulator.needs_its_baud = False
    plugged.emulator.obey = lambda _: plugged.emulator.say(bytes(200)) or 1
    with pytest.raises(can.CanInitializationError, match="sends data that no CAN adapter does"):
        BUSES[USB2CAN](plugged.port)


def test_can_fd_is_refused_on_an_interface_of_python_can_that_would_ignore_it():
    with (
        ExitStack() as stack,
        pytest.raises(Refused, match="CAN FD, which does not work through the interface"),
    ):
        adapter._open({"interface": "serial", "channel": open_pty(stack)[0], "fd": True})


@pytest.mark.slow
@pytest.mark.long
def test_silence_is_explained_for_each_adapter(plug):
    plugged = plug(USB_CAN)
    plugged.emulator.is_in_boot_loader = True
    with BUSES[USB_CAN](plugged.port) as bus:
        assert "DIP switch 1" in bus.trouble
    with (
        ExitStack() as stack,
        pytest.raises(can.CanInitializationError, match="does not answer as the mjbots"),
    ):
        BUSES[FDCANUSB](open_pty(stack)[0])


@pytest.mark.parametrize("interface", [USB2CAN, FDCANUSB, pytest.param(USB_CAN, marks=long)])
def test_a_probe_tells_which_adapter_it_is(plug, interface):
    assert probing.identify(plug(interface).port) == ADAPTERS[interface]


def test_motorbridge_drives_a_damiao_through_the_usb2can(plug):
    motorbridge = pytest.importorskip("motorbridge")
    plugged, pair = plug(USB2CAN), DriverAndEmulator("damiao/DM4310")
    heard, emulated = plugged.attach(pair), pair.motor.drive
    emulated.position, emulated.velocity, emulated.torque = 1.5, -3, 2
    with motorbridge.Controller.from_dm_serial(plugged.port, 921_600) as controller:
        motor = controller.add_damiao_motor(5, 0x15, "4310")
        motor.enable()
        motor.send_mit(-0.7, 4, 30, 1.2, -2.5)
        assert all(heard.acquire(timeout=10) for _ in range(2))
        assert emulated.enabled
        assert emulated.setpoint.item() == pytest.approx((-0.7, 4, -2.5, 30, 1.2), rel=0.005)
        assert motor.get_register_u32(7, 10_000) == 0x15
        state = motor.get_state()
        assert (state.pos, state.vel, state.torq) == pytest.approx((1.5, -3, 2), abs=0.01)
        motor.close()
    assert plugged.emulator.uart == b""


@pytest.mark.slow
@pytest.mark.long
def test_easy_mi_cybergear_finds_and_enables_a_drive_through_the_usb_can(plug):
    plugged, pair = plug(USB_CAN), DriverAndEmulator("robstride/CyberGear")
    heard = plugged.attach(pair)
    # In a process of its own, because importing it replaces the handlers of the root logger.
    program = (
        "import sys, easy_mi_cybergear\n"
        "client = easy_mi_cybergear.Cybergear(port=sys.argv[1])\n"
        "print(*client.current_motion_type)\n"
        "client.set_motor_enable(5)"
    )
    done = run([sys.executable, "-c", program, plugged.port], capture_output=True, text=True, check=False)
    assert done.stdout == "5\n", done.stderr
    assert all(heard.acquire(timeout=10) for _ in range(129))
    assert pair.motor.drive.enabled


def test_moteus_drives_its_controller_through_the_fdcanusb(plug):
    plugged, pair = plug(FDCANUSB), DriverAndEmulator("moteus/r4")
    plugged.attach(pair)
    pair.motor.drive.position = 0.25 * math.tau

    async def converse():
        transport = moteus.Transport([FdcanusbDevice(plugged.port)])
        try:
            controller = moteus.Controller(5, transport=transport)
            await controller.set_stop(query=True)
            return (await controller.set_position(position=-0.1, query=True)).values
        finally:
            transport.close()

    state = asyncio.run(asyncio.wait_for(converse(), 20))
    assert (state[moteus.Register.MODE], state[moteus.Register.POSITION]) == (moteus.Mode.POSITION, 0.25)
    assert pair.motor.drive.setpoint.item()[0] == pytest.approx(-0.1 * math.tau)
