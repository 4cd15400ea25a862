"""Setup finds each IMU and leaves it as the robot file says, also after a power cycle or an interruption."""

import json
import os
import random
import signal
import time
from contextlib import ExitStack

import pytest

from spinal.calibration.setup.device_writes import DeviceWriter
from spinal.calibration.setup.imu import configure
from spinal.common.errors import Refused
from spinal.drivers.imu_setup.listening import BAUDS, find_imus, hear
from spinal.drivers.imu_setup.makes import ask_for
from spinal.drivers.imu_setup.packets import recognise
from spinal.robot.device_entries import ImuEntry
from spinal.sim_harness.emulators.imu_firmware.uart import received_at
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from testkit.imu_line import VirtualImuLine

GUESSES = {"driver": "hipnuc", "port": "/dev/ttyUSB0", "baud": 921_600, "rate_hz": 500}
FROM_INIT = ImuEntry(**GUESSES, guessed=list(GUESSES))
RESULTS = [
    ("hipnuc", "HI14", 921_600, 500),
    ("hipnuc", "CH110", 460_800, 400),
    ("hipnuc", "HI229", 460_800, 400),
    ("witmotion", "WT901", 115_200, 200),
    ("witmotion", "HWT906", 115_200, 200),
    ("witmotion", "WT61", 115_200, 100),
    ("xsens", "MTi-630", 921_600, 400),
    ("xsens", "MTi-3", 115_200, 100),
]


@pytest.fixture
def set_up(tmp_path):
    def run(line, entry=FROM_INIT, accepts=True):
        writer = DeviceWriter(tmp_path / "log", lambda _: accepts, lambda _: None)
        findings = configure(line, hear(line).make, entry, writer)
        return {key: value for (_, key), value in findings.values.items()}, findings

    return run


@pytest.mark.parametrize(("make", "model", "baud", "rate_hz"), RESULTS)
def test_a_new_imu_is_set_up_for_good_and_then_left_alone(set_up, make, model, baud, rate_hz):
    line = VirtualImuLine(make, model)
    assert hear(line).baud == line.firmware.active.baud
    assert not line.sent
    values, findings = set_up(line)
    assert values == {"driver": make, "port": line.port, "baud": baud, "rate_hz": rate_hz}
    assert (findings.problems, findings.notes[1:]) == ([], [])
    line.power_cycle()
    now = line.firmware.active
    assert (now.baud, now.rate_hz, now.uses_magnetometer) == (baud, rate_hz, False)
    assert line.firmware.sends_usual_packets or model == "WT61"
    line.firmware.writes.clear()
    for entry in (FROM_INIT, ImuEntry(**values)):
        assert set_up(line, entry)[0] == values
    assert line.firmware.writes == []


@pytest.mark.parametrize(("make", "model", "baud", "rate_hz"), [RESULTS[index] for index in (0, 2, 3, 6)])
def test_a_program_that_dies_after_any_command_strands_nothing(set_up, make, model, baud, rate_hz):
    set_up(whole := VirtualImuLine(make, model))
    for count in range(len(whole.sent)):
        line = VirtualImuLine(make, model)
        line.sends_left = count
        with pytest.raises(BrokenPipeError):
            set_up(line)
        line.sends_left = float("inf")
        line.power_cycle()
        assert set_up(line)[0]["rate_hz"] == rate_hz
        assert (line.firmware.stored.baud, line.firmware.stored.rate_hz) == (baud, rate_hz)


def test_ctrl_c_waits_until_the_settings_are_saved(set_up):
    line = VirtualImuLine("hipnuc", "HI14")
    send = line.send

    def interrupted(content):
        send(content)
        if content.startswith(b"SERIALCONFIG"):
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.05)

    line.send = interrupted
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        set_up(line)
    signal.signal(signal.SIGINT, before)
    assert line.firmware.stored.rate_hz == 500


@pytest.mark.parametrize(
    ("make", "model", "top_hz"),
    [("hipnuc", "HI04", 200), ("hipnuc", "CH110", 200), ("witmotion", "WT901", 100)],
)
def test_a_model_that_is_slower_gets_its_highest_rate(set_up, make, model, top_hz):
    line = VirtualImuLine(make, model)
    line.firmware.top_hz = top_hz
    assert set_up(line)[0]["rate_hz"] == line.firmware.stored.rate_hz == top_hz


@pytest.mark.parametrize(("make", "model"), [("hipnuc", "HI14"), ("witmotion", "WT901")])
def test_an_imu_of_another_make_must_be_calibrated_again(set_up, make, model):
    entry = ImuEntry(driver="hipnuc", port="imu", mount_rpy_deg=(0, 0, -90), gyro_bias_rad_s=(0.01, 0, 0))
    doubted = {key for _, key in set_up(VirtualImuLine(make, model), entry)[1].rough}
    assert doubted == (set() if make == "hipnuc" else {"mount_rpy_deg", "gyro_bias_rad_s"})


def test_the_owners_rate_and_baud_are_used(set_up):
    entry = ImuEntry(driver="hipnuc", port="x", baud=230_400, rate_hz=200)
    values, _ = set_up(VirtualImuLine("hipnuc", "HI14"), entry)
    assert (values["baud"], values["rate_hz"]) == (230_400, 200)


def test_old_values_are_logged_and_only_known_registers_are_written(set_up, tmp_path):
    set_up(line := VirtualImuLine("witmotion", "WT901"))
    log = [json.loads(each) for each in (tmp_path / "log").read_text().splitlines()]
    assert [each["state"] for each in log] == ["started"] * 4 + ["saved"] * 4
    assert [each["old"] for each in log[:4]] == [9600, 10, 21, "used"]
    assert {command[2] for command in line.sent} == {0x00, 0x03, 0x04, 0x1F, 0x24, 0x27, 0x69}


@pytest.mark.parametrize(
    ("make", "model"), [("hipnuc", "HI14"), ("witmotion", "WT901"), ("xsens", "MTi-630")]
)
def test_declining_changes_nothing_and_confirms_no_rate(set_up, make, model):
    values, findings = set_up(line := VirtualImuLine(make, model), accepts=False)
    assert (line.firmware.writes, set(values), line.firmware.is_streaming) == ([], {"driver", "port"}, True)
    assert "left as it is" in findings.problems[0]


@pytest.mark.parametrize("model", ["MTi-1", "MTi-610"])
def test_an_xsens_without_orientation_is_named_and_left_measuring(set_up, model):
    with pytest.raises(Refused, match=f"{model}-.* computes no orientation"):
        set_up(line := VirtualImuLine("xsens", model))
    assert (line.firmware.writes, line.firmware.is_streaming) == ([], True)


@pytest.mark.parametrize(("make", "model"), [("hipnuc", "HI229"), ("witmotion", "WT901"), ("xsens", "MTi-3")])
def test_a_missing_wire_to_the_imu_is_named(set_up, make, model):
    line = VirtualImuLine(make, model)
    line.has_tx = False
    with pytest.raises(Refused, match="TX"):
        set_up(line)


def test_an_old_hipnucs_id_no_longer_looks_like_a_warning(set_up):
    line = VirtualImuLine("hipnuc", "CH110", 921_600, 400)
    line.firmware.active.device_id = line.firmware.stored.device_id = 200
    set_up(line)
    assert line.firmware.writes == ["AT+ID=0"]


@pytest.mark.parametrize(("make", "model"), [("hipnuc", "HI14"), ("hipnuc", "CH110"), ("xsens", "MTi-630")])
def test_a_paused_imu_is_found_by_asking(make, model):
    line = VirtualImuLine(make, model, 460_800, 100)
    line.firmware.is_paused = True
    assert hear(line) is None
    assert ask_for(line, make).baud == 460_800


@pytest.mark.parametrize(
    ("make", "model"), [("hipnuc", "HI14"), ("witmotion", "WT901"), ("xsens", "MTi-630")]
)
def test_a_stream_is_recognised_at_its_own_baud_alone(make, model):
    stream = VirtualImuLine(make, model, 115_200, 100).listen(0.06)
    for sent in BAUDS:
        assert hear(VirtualImuLine(make, model, sent, 10)).baud == sent
        assert [read for read in BAUDS if recognise(received_at(stream, sent, read))] == [sent]


def test_noise_is_no_imu():
    generator = random.Random(0)
    markers = b"\x55\x51\x52\x53\x5a\xa5\xfa\x36\x00"
    noises = [generator.randbytes(generator.choice((40, 400, 4000))) for _ in range(500)]
    noises += [bytes(generator.choices(markers, k=400)) for _ in range(200)]
    noises += [bytes([byte]) * 400 for byte in range(256)]
    noises.append(bytes.fromhex("aa1108110000007fff7ff7ff1e1e1e55") * 30)  # a USB2CAN adapter
    assert {recognise(noise) for noise in noises} == {None}


@pytest.mark.parametrize(("make", "least"), [("hipnuc", 2), ("xsens", 2), ("bno085_rvc", 3)])
def test_recorded_packets_are_recognised(shared, make, least):
    path = shared / "protocols" / f"{make}.vectors.json"
    frames = json.loads(path.read_text())["frames"][:least]
    assert recognise(b"".join(bytes.fromhex(frame["bytes_hex"]) for frame in frames)) == make


@pytest.mark.slow
def test_a_port_without_an_imu_is_sent_nothing():
    with ExitStack() as stack:
        path, device = open_pty(stack)
        assert find_imus([path, "/no/such/port"]) == []
        with pytest.raises(BlockingIOError):
            os.read(device, 1)
