"""Set-up opens only what is the robot's, and sets a SocketCAN interface only when it must and may."""

import os
import select
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

import spinal
from spinal.calibration.session.raw_buses import new_frame
from spinal.calibration.setup import adapter_search
from spinal.calibration.setup.adapter import Adapter, Rate
from spinal.calibration.setup.drive_writes import logged_joints
from spinal.calibration.setup.open_adapters import LinkRates, OpenAdapters
from spinal.common.files import yaml_text
from spinal.common.processes import short_path
from spinal.drivers.usb_ports import UsbPort, write_stand_in
from spinal.runtime.doctor.host_files import Host
from spinal.sim_harness.transport.pseudo_terminal import open_pty
from testkit.turntable import MODEL, write_robot
from testkit.unitree_robots import robot_content
from tests.calibration.miswired_turntable import robot_of

CAN0 = {"buses": {"left": {"channel": "can0"}}}


class HostWithLinks(Host):
    def __init__(self, **links):
        super().__init__(Path("/nonexistent"))
        self._links = links

    def links(self):
        return self._links


def can_link(bitrate=1_000_000, data_bitrate=0, is_up=True):
    data = {"bittiming": {"bitrate": bitrate}}
    if data_bitrate:
        data |= {"ctrlmode": ["FD"], "data_bittiming": {"bitrate": data_bitrate}}
    return {"link_type": "can", "flags": ["UP"] * is_up, "linkinfo": {"info_kind": "can", "info_data": data}}


@pytest.mark.parametrize(
    ("link", "is_set"),
    [
        (can_link(999_999), False),
        (can_link(data_bitrate=5_000_000), False),
        (can_link(500_000), True),
        (can_link(is_up=False), True),
    ],
)
def test_an_interface_is_set_only_if_it_cannot_carry_the_frames(link, is_set):
    commands = []
    rates = LinkRates(HostWithLinks(can0=link), lambda _: True, lambda each: not commands.append(each))
    rates.set(robot_of(CAN0).link_config("left"))
    assert commands[1:2] == ["sudo ip link set dev can0 type can bitrate 1000000"] * is_set


def test_without_a_yes_the_command_is_told_once_and_not_run():
    questions, commands = [], []
    rates = LinkRates(
        HostWithLinks(can0=can_link(500_000)), lambda each: bool(questions.append(each)), commands.append
    )
    for _ in range(2):
        with pytest.raises(spinal.Refused, match="first run: sudo ip link"):
            rates.set(robot_of(CAN0).link_config("left"))
    assert (len(questions), commands) == (1, [])


def test_a_built_in_interface_that_the_file_does_not_name_is_left_alone():
    host = HostWithLinks(can0=can_link(), spinalnone9=can_link())
    (found,) = adapter_search.socketcan_adapters(robot_of(CAN0), host)
    assert found.channel == "can0"
    assert Rate(125_000) in found.rates
    assert not any(rate.data_bitrate for rate in found.rates)


def test_an_unknown_port_and_an_e_stops_are_sent_nothing(tmp_path):
    with ExitStack() as stack:
        (other, other_line), (switch, switch_line) = open_pty(stack), open_pty(stack)
        ports = write_stand_in(tmp_path, [UsbPort(other, 0x2341, 0x43), UsbPort(switch, 0x1A86, 0x7523)])
        robot, notes = robot_of({"estop": [{"input": "serial", "device": switch, "line": "cts"}]}), []
        free = adapter_search.free_ports(robot, ports, notes)
        assert list(adapter_search.serial_adapters(robot, free, notes)) == []
        assert [port.device for port in free] == [other]
        assert "sent nothing" in notes[0]
        assert [os.read(each, 99) for each in select.select([other_line, switch_line], [], [], 0)[0]] == []


def test_with_nothing_plugged_in_the_file_stays_as_it_is(tmp_path):
    path = write_robot(tmp_path / "robot.yaml")
    write_stand_in(tmp_path, [])
    content, result = path.read_bytes(), spinal.setup(path, yes=True, ports=tmp_path)
    assert [each[:18] for each in result.problems] == ["imu: none is heard", "no CAN adapter was"]
    assert path.read_bytes() == content
    assert result.as_json()["written"] is False


@pytest.mark.parametrize("wait_s", [-1, float("nan"), 1e9])
def test_a_wait_that_makes_no_sense_is_refused(tmp_path, wait_s):
    with pytest.raises(spinal.Refused, match="--wait"):
        spinal.setup(write_robot(tmp_path / "robot.yaml"), wait_s=wait_s, ports=tmp_path)


def test_a_damaged_log_still_tells_which_joints_are_done(tmp_path):
    log = tmp_path / "robot.setup.jsonl"
    line = '{"device": "The motor of %s", "setting": "ID", "state": "%s"}\r\n'
    log.write_text(f'[1]\n\n{line % ("hip", "saved")}{line % ("knee", "written")}{{"dev')
    assert logged_joints(log) == ({"hip"}, {"knee"})


@pytest.mark.parametrize("has_serial_imu", [False, True])
def test_on_another_link_only_a_serial_imu_is_looked_for(tmp_path, has_serial_imu):
    content = robot_content("go2") | {"model": str(MODEL)}
    if has_serial_imu:
        content["imu"] = {"driver": "hipnuc", "port": "/nonexistent/imu"}
    (path := tmp_path / "robot.yaml").write_text(yaml_text(content))
    write_stand_in(tmp_path, [])
    result = spinal.setup(path, ports=tmp_path)
    assert "spinal unitree status" in result.notes[0]
    assert [each[:18] for each in result.problems] == ["imu: none is heard"] * has_serial_imu


def test_an_interface_that_another_program_has_open_is_not_taken_down(tmp_path):
    (lists := tmp_path / "proc/net/can").mkdir(parents=True)
    (lists / "rcvlist_all").write_text(
        "\nreceive list 'rx_all':\n  (any: no entry)\n"
        "  device   can_id   can_mask  function  userdata   matches  ident\n"
        "   can0      000    00000000  a1b2c3d4  e5f6a7b8      4711  raw\n  (can1: no entry)\n"
    )
    host, commands = HostWithLinks(can0=can_link(500_000), can1=can_link(500_000)), []
    host.root = tmp_path
    rates = LinkRates(host, lambda _: True, lambda each: not commands.append(each))
    with pytest.raises(spinal.Refused, match="in use by another program"):
        rates.set(robot_of(CAN0).link_config("left"))
    assert commands == []
    rates.set(robot_of({"buses": {"left": {"channel": "can1"}}}).link_config("left"))
    assert commands[0] == "sudo ip link set dev can1 down"


@pytest.mark.parametrize("is_up", [True, False])
def test_an_interface_that_is_not_the_robots_gets_its_own_timing_back(is_up):
    link = can_link(250_000, is_up=is_up)
    link["linkinfo"]["info_data"]["bittiming"] |= {"sample_point": "0.875", "sjw": 1}
    host, commands = HostWithLinks(can0=link), []
    rates = LinkRates(host, lambda _: True, lambda each: not commands.append(each))
    rates.set(robot_of(CAN0).link_config("left"))
    host.links()["can0"] = can_link(data_bitrate=3_200_000)
    commands.clear()
    rates.restore(["can0"])
    assert commands == []
    rates.restore([])
    assert [each.removeprefix("sudo ip link set dev can0 ") for each in commands] == [
        "down",
        "type can bitrate 250000 sample-point 0.875 sjw 1 fd off",
        *["up"] * is_up,
    ]


def test_a_lost_adapter_is_named_and_opened_again(tmp_path):
    with ExitStack() as stack, short_path(tmp_path, "bus") as path:
        server = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        server.bind(path)
        server.listen()
        server.settimeout(5)
        buses = OpenAdapters(robot_of(CAN0), LinkRates(HostWithLinks(), bool, bool), stack, print)
        (adapter,) = buses.claim([Adapter("unix", path, "adapter")])
        assert buses.tune(adapter, Rate(1_000_000))
        server.accept()[0].close()
        assert buses.tune(adapter, Rate(1_000_000))
        assert "was unplugged" in buses.failures[path]
        buses.send(path, new_frame())
        assert stack.enter_context(server.accept()[0]).recv(99)
