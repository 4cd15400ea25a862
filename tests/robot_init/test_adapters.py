"""`spinal init` writes the adapter, the number of adapters and CAN FD, with a rate that they can keep."""

import pytest

import spinal
from spinal.robot.rate_checks import rate_problems
from tests.support.small_quadruped import model_text


@pytest.fixture
def init(tmp_path):
    (tmp_path / "model.xml").write_text(model_text())
    return lambda *args, **options: (
        spinal.write_starter(tmp_path / "model.xml", tmp_path / "robot.yaml", *args, **options).robot
    )


@pytest.mark.parametrize(
    ("drive", "options", "channels", "servo_hz"),
    [
        ("damiao", {"adapter": "Damiao-USB2CAN"}, ["/dev/ttyACM0", "/dev/ttyACM1"], 400),
        ("damiao", {"adapter": "damiao_usb2can", "buses": 1}, ["/dev/ttyACM0"], 200),
        ("robstride", {"adapter": "robstride_usbcan"}, ["/dev/ttyUSB0", "/dev/ttyUSB1"], 400),
        ("damiao", {"can_fd": True}, ["can0", "can1"], 1000),
        ("damiao", {"adapter": "fdcanusb", "can_fd": True}, ["/dev/ttyACM0"], 650),
        ("damiao", {"adapter": "slcan", "buses": 2}, ["/dev/ttyACM0", "/dev/ttyACM1"], 250),
    ],
)
def test_twelve_drives_get_the_highest_rate_that_their_adapters_keep(
    init, drive, options, channels, servo_hz
):
    robot = init(drive, **options)
    assert ([bus.channel for bus in robot.buses.values()], robot.servo_hz) == (channels, servo_hz)
    assert {bus.data_bitrate for bus in robot.buses.values()} == {5_000_000 if "can_fd" in options else None}
    assert robot.imu.port not in channels
    assert rate_problems(robot) == []
    if servo_hz < 1000:
        faster = robot.link_driver.rate_problems(robot.link_configs(), servo_hz + 50)
        assert f"to {servo_hz} or less" in next(faster)


@pytest.mark.parametrize(
    ("drive", "options", "words"),
    [
        ("damiao", {"adapter": "damiao_usb2can", "can_fd": True}, "CAN FD, which does not work through"),
        ("moteus", {"adapter": "slcan"}, "use socketcan or fdcanusb"),
        ("odrive", {"adapter": "robstride_usbcan"}, "need remote frames"),
        ("robstride", {"can_fd": True}, "classic CAN only"),
        ("damiao", {"adapter": "usb2can"}, "choose from socketcan, damiao_usb2can"),
        ("unitree/go2", {"can_fd": True}, "has no CAN bus"),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_written(init, tmp_path, drive, options, words):
    with pytest.raises(spinal.Refused, match=words):
        init(drive, **options)
    assert not (tmp_path / "robot.yaml").exists()
