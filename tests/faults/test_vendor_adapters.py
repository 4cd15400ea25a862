"""Real processes, with each bus behind an emulated vendor's adapter on a pseudo-terminal."""

import signal
from contextlib import ExitStack

import pytest

import spinal
from testkit.processes import PATIENT, Process
from testkit.turntable import JOINTS, write_robot
from tests.support import small_quadruped
from tests.support.drive_families import fitted
from tests.support.live_robot import LiveRobot

pytestmark = [pytest.mark.slow, pytest.mark.live]
long = pytest.mark.long

USB2CAN, USB_CAN = ("damiao_usb2can", "damiao/DM8009", None), ("robstride_usbcan", "robstride/RS02", None)
FDCANUSB = ("fdcanusb", "damiao/DM8009", 5_000_000)
OTHERS = [
    USB_CAN,
    FDCANUSB,
    ("fdcanusb", "moteus/r4", None),
    ("fdcanusb", "damiao/DM8009", None),
    ("damiao_usb2fdcan", "damiao/DM8009", None),
]
KITS = [USB2CAN, *(pytest.param(kit, marks=long) for kit in OTHERS)]


def write_kit(path, kit, safety=PATIENT):
    interface, drive, data_bitrate = kit
    bus = {"interface": interface, "data_bitrate": data_bitrate}
    joints = {name: {"drive_ranges": {"turn_rad": 6.2832}} for name in JOINTS}
    joints["shoulder"] |= {"stand_kp": 20, "stand_kd": 1, "damping_kd": 1}
    changes = fitted(drive, joints=joints, servo_hz=250, safety=safety, buses={"left": bus, "right": bus})
    return write_robot(path, **changes)


@pytest.fixture
def live_kit(tmp_path, swaying):
    with ExitStack() as stack:

        def serve(kit):
            live_robot = LiveRobot(tmp_path, swaying, stack)
            write_kit(live_robot.robot, kit)
            assert {bus["interface"] for bus in live_robot.serve().endpoints["buses"].values()} == {kit[0]}
            return live_robot

        yield serve


@pytest.mark.parametrize("kit", KITS, ids=str)
def test_the_supervisor_damps_the_robot_through_the_adapters(live_kit, kit):
    live_robot = live_kit(kit)
    run = live_robot.walk()
    since = run.send(signal.SIGKILL, "spinal-servo")
    assert run.result()["stop_cause"] == "servo_lost"
    bus_log = live_robot.bus_log()
    for name in ("elbow", "wrist", "shoulder"):
        assert bus_log.kinds(name)[-3:] == ["stiff", "damp", "disable"]
    assert bus_log.stop_delay(since) < PATIENT["drive_timeout_ms"] / 1000
    assert run.leftovers() == []


@long
@pytest.mark.parametrize(
    ("process", "words"),
    [("spinal-usb", "USB2CAN was unplugged"), ("spinal-adapter", "spinal-adapter has ended")],
)
def test_a_lost_adapter_is_named(tmp_path, swaying, process, words):
    robot = write_kit(tmp_path / "robot.yaml", USB2CAN)
    with Process("run", robot, swaying, "--sim", "--clock", "wall") as run:
        run.expect("running").send(signal.SIGKILL, process)
        result = run.result()
        assert result["stop_cause"] == "bus_lost"
        assert words in result["stop_message"]
        assert run.leftovers() == []


@pytest.mark.parametrize(
    ("kit", "fault", "cause", "words"),
    [
        (USB2CAN, "bus_off", "bus_lost", "its Damiao USB2CAN reports bus-off"),
        pytest.param(FDCANUSB, "bus_off", "bus_lost", "its mjbots fdcanusb reports bus-off", marks=long),
        pytest.param(FDCANUSB, "power_cut", "drive_silent", "no drive that acknowledges", marks=long),
        pytest.param(USB_CAN, "power_cut", "drive_silent", "power", marks=long),
    ],
    ids=str,
)
def test_on_a_waiting_clock_the_adapter_carries_the_run_and_names_a_fault(
    tmp_path, swaying, kit, fault, cause, words
):
    robot = write_kit(tmp_path / "robot.yaml", kit, safety={})
    sim = spinal.Simulation(clock="waiting", faults=[f"{fault}@0.2,bus=left"])
    result = spinal.run(robot, swaying, sim, duration_s=2, record=False)
    assert result.stop_cause == cause
    assert words in result.stop_message


@long
def test_an_adapters_trouble_is_not_blamed_in_the_next_connection(tmp_path, swaying):
    robot = write_kit(tmp_path / "robot.yaml", FDCANUSB, safety={})
    for lockstep in (False, True):  # lockstep has no adapters
        sim = spinal.Simulation(
            lockstep, faults=["power_cut@0.2,bus=left"], clock=None if lockstep else "waiting"
        )
        result = spinal.run(robot, swaying, sim, duration_s=2, record=False)
        assert ("fdcanusb" in result.stop_message) != lockstep


def run_quadruped(folder, drive, adapter, faults=(), has_fd_drives=False):
    """Run twelve drives on the buses and at the rate that `spinal init` chooses."""
    (model := folder / "model.xml").write_text(small_quadruped.model_text())
    robot = spinal.write_starter(model, folder / "robot.yaml", drive, adapter=adapter).robot
    wiring = (
        spinal.write_starter(model, folder / "fd.yaml", drive, can_fd=True).robot if has_fd_drives else None
    )
    sim = spinal.Simulation(wiring=wiring, faults=faults, clock="waiting")
    policy = small_quadruped.trotting_policy(folder / "policy.onnx", feet=())
    return spinal.run(robot, policy, sim, duration_s=1, record=False)


@long
@pytest.mark.parametrize("faults", [[], ["delay,ms=2"]], ids=str)
@pytest.mark.parametrize(("drive", "adapter"), [("damiao", USB2CAN[0]), ("robstride", USB_CAN[0])])
def test_twelve_drives_on_two_adapters_lose_no_frame_at_the_advised_rate(tmp_path, drive, adapter, faults):
    result = run_quadruped(tmp_path, drive, adapter, faults)
    assert result.stop_cause is None, result.stop_message
    assert (result.servo_hz, result.lost_frames, result.blind_ticks) == (400, 0, 0)


@long
def test_fd_drives_behind_a_classic_adapter_are_named(tmp_path):
    result = run_quadruped(tmp_path, "damiao", USB2CAN[0], has_fd_drives=True)
    assert "drives that are set to CAN FD answer on a classic bus" in result.stop_message
