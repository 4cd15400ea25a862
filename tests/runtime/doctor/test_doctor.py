"""The doctor, on a stand-in sysfs and a stand-in `ip`.

`ip_link.json` is the output of iproute2 6.1 on Linux 6.1, with vcan0, and the kernel's slcan as can0.
Other controllers are that can0 with the fields that iproute2's source prints for them.
"""

import grp
import json
import os
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from typer.testing import CliRunner

from spinal import Refused, load_robot
from spinal.api.doctor import doctor
from spinal.cli import doctor_command
from spinal.drivers.family import GAPS
from spinal.drivers.links.can import open_buses
from spinal.drivers.links.can.serial_adapters import probing
from spinal.drivers.usb_ports import UsbPort
from spinal.runtime.doctor.host_files import Host
from spinal.runtime.doctor.realtime import Jitter, judge_jitter
from testkit.turntable import JOINTS, merged, write_robot

LOOPBACK, VCAN, SLCAN = json.loads(Path(__file__).with_name("ip_link.json").read_text())
CONTROLLER = {"state": "ERROR-ACTIVE", "restart_ms": 100, "bittiming": {"bitrate": 999_999}}
FD_LIMITS = {"data_bittiming_const": {"name": "mcp251xfd"}}
FD = FD_LIMITS | {"ctrlmode": ["FD"], "data_bittiming": {"bitrate": 5_000_000}}
TIMING = "sjw 10 dsjw 5 sample-point 0.666 dsample-point 0.666"
SET = "sudo ip link set dev can0"
MS = 1_000_000


def link(controller=None, **fields):
    about = {"info_kind": "can", "info_data": merged(CONTROLLER, controller or {})}
    return SLCAN | {"flags": ["NOARP", "UP", "LOWER_UP"], "qdisc": "pfifo_fast", "linkinfo": about} | fields


def cycled(settings=""):
    return (f"{SET} down", *([f"{SET} type can {settings}"] if settings else []), f"{SET} up")


class FakeHost(Host):
    """A healthy host of the user ada, until a test changes it."""

    permitted, realtime, limit = True, True, 0

    def __init__(self, root):
        super().__init__(root)
        self.program("ip", f'[ "$*" = "-json -details link show" ] && cat {root}/links.json')
        self.plug(link())
        self.put("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance")
        self.port = self.root / "dev/ttyUSB0"
        self.port.parent.mkdir()
        os.mkfifo(self.port, 0o600)
        self.timer = self.put("sys/class/tty/ttyUSB0/device/latency_timer", "1")

    def put(self, path, text):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
        return file

    def program(self, name, script):
        self.put(f"bin/{name}", f"#!/bin/sh\n{script}").chmod(0o755)

    def plug(self, *links, driver="mcp251xfd"):
        self.put("links.json", json.dumps([LOOPBACK, *links]))
        device = self.root / "sys/class/net/can0/device"
        device.unlink(missing_ok=True)
        device.parent.mkdir(parents=True, exist_ok=True)
        if driver:
            usb = self.root / driver / "1-2:1.0"
            if not usb.exists():
                usb.mkdir(parents=True)
                (usb / "driver").symlink_to(usb.parent)
            device.symlink_to(usb)

    def robot(self, bus=None, data_bitrate=None, **changes):
        one_bus = {
            "buses": {"left": {"channel": "can0"} | (bus or {}), "right": None},
            "joints": {name: {"bus": "left"} for name in JOINTS},
            "imu": {"port": str(self.port)},
            "servo_hz": 500,
        }
        if data_bitrate:
            one_bus["buses"]["left"]["data_bitrate"] = data_bitrate
            one_bus["joints"] = {name: {"bus": "left", "drive": "moteus/r4"} for name in JOINTS}
            one_bus["acknowledge"] = sorted(GAPS)
        return load_robot(write_robot(self.root / "robot.yaml", **merged(one_bus, changes)))

    def complaints(self, robot):
        findings = doctor(robot, seconds=0, host=self).findings
        return [each for each in findings if each.level in ("warning", "problem")]

    def may_use(self, device):
        return self.permitted

    def may_be_realtime(self):
        return self.realtime

    def realtime_limit(self):
        return self.limit

    def user(self):
        return "ada"


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=os.pathsep)
    monkeypatch.setattr(open_buses, "NETWORK_DEVICES", tmp_path / "sys/class/net")
    return FakeHost(tmp_path)


def brief(findings):
    return [(each.check, each.level, each.fix) for each in findings]


def test_a_healthy_host_passes_every_check(host):
    host.plug(link(FD))
    diagnosis = doctor(host.robot({"usb_port": "1-2:1.0"}, 5_000_000), seconds=0, host=host)
    assert diagnosis.ok
    assert {each.check for each in diagnosis.findings if each.level == "ok"} == {
        *(
            "can_link",
            "bitrate",
            "can_fd",
            "queue",
            "restart",
            "port",
            "latency_timer",
            "realtime",
            "governor",
        )
    }


@pytest.mark.parametrize(
    ("found", "check", "level", "fix"),
    [
        (link(flags=["NOARP"]), "can_link", "problem", cycled()),
        (link({"state": "BUS-OFF"}), "can_link", "problem", cycled()),
        (link({"state": "ERROR-PASSIVE"}), "can_link", "warning", cycled()),
        (link({"ctrlmode": ["LISTEN-ONLY"]}), "can_link", "problem", cycled("listen-only off")),
        (link({"ctrlmode": ["LOOPBACK"]}), "can_link", "problem", cycled("loopback off")),
        (link({"bittiming": {"bitrate": 500_000}}), "bitrate", "problem", cycled("bitrate 1000000")),
        (link({"bittiming": None, "bitrate_const": [500_000]}), "bitrate", "problem", ()),
        (link({"restart_ms": 0}), "restart", "warning", cycled("restart-ms 100")),
        (link(txqlen=3), "queue", "warning", (f"{SET} txqueuelen 10",)),
        (link(txqlen=1000), "queue", "warning", (f"{SET} txqueuelen 10",)),
        (link(qdisc="fq_codel"), "queue", "warning", ("sudo tc qdisc replace dev can0 root pfifo_fast",)),
        (link(ifname="can7"), "can_link", "problem", ()),
        (link(link_type="ether"), "can_link", "problem", ()),
    ],
)
def test_each_fault_of_a_link_is_found_alone_with_its_fix(host, found, check, level, fix):
    host.plug(found)
    assert brief(host.complaints(host.robot())) == [(check, level, fix)]


@pytest.mark.parametrize(
    ("controller", "more"),
    [
        (FD_LIMITS, ""),
        (FD | {"data_bittiming": {"bitrate": 2_000_000}}, ""),
        (FD | {"ctrlmode": ["FD", "FD-NON-ISO"]}, " fd-non-iso off"),
        ({}, None),
        ({"data_bitrate_const": [2_000_000]}, None),
    ],
)
def test_can_fd_is_switched_on_where_the_adapter_has_it(host, controller, more):
    host.plug(link(controller))
    fix = () if more is None else cycled(f"bitrate 1000000 dbitrate 5000000 {TIMING} fd on{more}")
    assert brief(host.complaints(host.robot(data_bitrate=5_000_000))) == [("can_fd", "problem", fix)]


@pytest.mark.parametrize(
    ("controller", "timing"),
    [
        ({"bittiming": {"sample_point": "0.875"}}, TIMING),
        ({"data_bittiming": {"sample_point": 0.75}}, TIMING),
        ({"bittiming": {"sjw": 1, "phase_seg2": 27}}, TIMING),
        (
            {"data_bittiming": {"sjw": 1}, "data_bittiming_const": {"sjw": {"min": 1, "max": 4}}},
            TIMING.replace("dsjw 5", "dsjw 4"),
        ),
        ({"data_bittiming": {"sample_point": "0.625", "sjw": 3, "phase_seg2": 3}}, None),
        ({"bittiming": {"sample_point": "0.662", "sjw": 10, "phase_seg2": 27}}, None),
    ],
)
def test_can_fd_is_given_the_bit_timing_that_moteus_needs(host, controller, timing):
    host.plug(link(merged(FD, controller)))
    wanted = [("can_fd", "warning", cycled(f"bitrate 1000000 dbitrate 5000000 {timing} fd on"))]
    assert brief(host.complaints(host.robot(data_bitrate=5_000_000))) == (wanted if timing else [])


def test_a_wrong_bit_rate_is_corrected_together_with_the_drives_timing(host):
    host.plug(link(FD | {"bittiming": {"bitrate": 500_000}}))
    fix = cycled(f"bitrate 1000000 dbitrate 5000000 {TIMING} fd on")
    assert brief(host.complaints(host.robot(data_bitrate=5_000_000))) == [("bitrate", "problem", fix)]


def test_a_serial_adapter_of_another_kind_is_named_by_its_usb_id(host, monkeypatch):
    os.mkfifo(port := host.root / "dev/ttyACM0")
    monkeypatch.setattr(probing, "find_usb_ports", lambda: [UsbPort(str(port), 0x34B7, 0x6877)])
    (finding,) = host.complaints(host.robot({"interface": "slcan", "channel": f"{port}@3000000"}))
    assert (finding.check, finding.level) == ("adapter", "problem")
    assert "set interface to damiao_usb2fdcan" in finding.message
    assert host.complaints(host.robot({"interface": "damiao_usb2fdcan", "channel": str(port)})) == []


def test_an_adapter_that_may_be_a_canable_is_a_warning_only_for_moteus(host):
    host.plug(link(FD), driver="gs_usb")
    assert brief(host.complaints(host.robot(data_bitrate=5_000_000))) == [("can_fd", "warning", ())]
    assert host.complaints(host.robot({"data_bitrate": 5_000_000})) == []


def phase(sample_point, *segments, sjw):
    names = ("prop_seg", "phase_seg1", "phase_seg2")
    return {"sample_point": sample_point, "sjw": sjw, **dict(zip(names, segments, strict=True))}


@pytest.mark.parametrize(
    ("controller", "is_right"),
    [
        ({"bittiming": phase(0.75, 29, 30, 20, sjw=1), "data_bittiming": phase(0.75, 5, 6, 4, sjw=2)}, True),
        ({"data_bittiming": phase(0.7, 3, 3, 3, sjw=2)}, True),  # the nearest that ten quanta allow
        ({"data_bittiming": phase(0.75, 5, 6, 4, sjw=1)}, False),
        ({"data_bittiming": phase(0.875, 6, 7, 2, sjw=2)}, False),
        ({"bittiming": phase(0.662, 26, 26, 27, sjw=10)}, False),  # as for moteus
    ],
)
def test_can_fd_is_given_the_bit_timing_that_damiao_needs(host, controller, is_right):
    host.plug(link(merged(FD, controller)))
    fix = cycled("bitrate 1000000 dbitrate 5000000 dsjw 2 sample-point 0.75 dsample-point 0.75 fd on")
    found = brief(host.complaints(host.robot({"data_bitrate": 5_000_000})))
    assert found == ([] if is_right else [("can_fd", "warning", fix)])


def test_a_link_set_to_can_fd_suggests_its_rate_to_a_file_of_classic_damiao_drives(host):
    host.plug(link(FD))
    (finding,) = host.complaints(host.robot())
    assert "add data_bitrate: 5000000 to buses.left" in finding.message


def test_a_fresh_link_gets_one_fix_and_is_a_problem_only_for_a_robot_that_uses_it(host):
    host.plug(VCAN, SLCAN, driver=None)
    for robot, level in [(host.robot(), "problem"), (None, "warning")]:
        fix = cycled("bitrate 1000000")
        assert brief(host.complaints(robot)) == [("can_link", level, fix), ("bitrate", level, fix)]
    assert host.complaints(host.robot({"channel": "vcan0"}, 5_000_000)) == []


def test_nothing_is_advised_that_a_driver_would_refuse_or_that_cannot_be_known(host):
    host.plug(link({"restart_ms": 0}), driver="gs_usb")
    assert host.complaints(host.robot()) == []
    for about in ({}, merged(SLCAN["linkinfo"], {"info_data": {"bittiming_bitrate": 2**32 - 1}})):
        host.plug(link(linkinfo=about), driver=None)
        assert host.complaints(host.robot()) == []


def test_swapped_adapters_are_a_problem(host):
    assert brief(host.complaints(host.robot({"usb_port": "1-3:1.0"}))) == [("usb_port", "problem", ())]


@pytest.mark.parametrize("script", ["exit 1", "echo 1: lo"])
def test_without_iproute2_a_missing_link_is_still_found(host, script):
    host.program("ip", script)
    assert [each.level for each in host.complaints(host.robot())] == ["warning", "problem"]
    host.put("sys/class/net/can0/type", 280)
    assert [each.level for each in host.complaints(host.robot())] == ["warning"]


def test_names_stay_words_in_the_shell(host):
    name = "a;b$(c)'d"
    host.plug(link(ifname=name, txqlen=1))
    host.program("sudo", r'printf "%s\n" "$@"')
    (finding,) = host.complaints(host.robot({"channel": name}))
    words = subprocess.run(["/bin/sh", "-c", *finding.fix], capture_output=True, text=True).stdout.split()
    assert words == ["ip", "link", "set", "dev", name, "txqueuelen", "10"]


def test_the_fixes_for_sysfs_cure_their_findings(host):
    by_id = host.root / "dev/usb-FTDI's cable"
    by_id.symlink_to(host.port)
    host.timer.write_text("16\n")
    host.put("sys/devices/system/cpu/cpufreq/policy4/scaling_governor", "powersave")
    host.program("sudo", 'exec "$@"')
    robot = host.robot(imu={"port": str(by_id)})
    for _ in range(2):  # looking changes nothing
        findings = host.complaints(robot)
        assert [each.check for each in findings] == ["latency_timer", "governor"]
    for finding in findings:
        subprocess.run(["/bin/sh", "-c", *finding.fix], check=True, capture_output=True)
    assert host.complaints(robot) == []


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"imu": {"port": "/nonexistent/imu"}}, "imu.port"),
        ({"imu": {"port": __file__}}, "imu.port"),
        ({"estop": [{"input": "gpio", "device": "/nonexistent/chip", "line": 4}]}, "estop.0.device"),
        (
            {"bus": {"interface": "slcan", "channel": "/nonexistent/can@115200"}, "servo_hz": 50},
            "buses.left.channel",
        ),
        ({"bus": {"interface": "unix", "channel": "/nonexistent/socket"}}, "spinal sim"),
    ],
)
def test_a_missing_device_names_its_field(host, changes, field):
    (finding,) = host.complaints(host.robot(**changes))
    assert finding.level == "problem"
    assert field in finding.message


@pytest.mark.parametrize(
    ("mode", "members", "fix"),
    [
        (0o660, [], "sudo usermod --append --groups uucp ada"),
        (0o660, ["ada"], "newgrp uucp"),
        (0o600, [], "sudo chown ada {port}"),
    ],
)
def test_a_closed_port_names_the_way_in(host, monkeypatch, mode, members, fix):
    host.permitted = False
    host.port.chmod(mode)
    os.chown(host.port, -1, os.getgid() or 1)
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name="uucp", gr_mem=members))
    expected = (fix.format(port=shlex.quote(str(host.port))),)
    assert brief(host.complaints(host.robot())) == [("port", "problem", expected)]
    host.put("sys/class/input/js0/device/event5/dev", "13:69")
    host.put("dev/input/event5", "")
    assert [(each.check, each.level) for each in host.complaints(None)] == [
        ("port", "warning"),
        ("gamepad", "warning"),
    ]


def test_missing_privileges_get_the_fix_for_their_cause(host):
    host.realtime = False
    fix = "echo 'ada - rtprio 49' | sudo tee /etc/security/limits.d/99-spinal.conf"
    assert brief(host.complaints(None)) == [("realtime", "warning", (fix,))]
    host.limit = 49
    assert "SYS_NICE" in host.complaints(None)[0].message


@pytest.mark.parametrize(
    ("late", "level", "missed"),
    [([], "ok", 0), ([MS // 2] * 20, "warning", 0), ([3 * MS], "warning", 3), ([17 * MS], "problem", 17)],
)
def test_jitter_is_a_problem_from_the_gap_that_stops_a_run(late, level, missed):
    jitter = Jitter.of([50_000] * 1000 + late, MS)
    assert (jitter.median_us, jitter.missed_ticks) == (50, missed)
    assert judge_jitter(jitter, 18 * MS, ()).level == level


@pytest.mark.parametrize("seconds", [-1, 601, float("nan")])
def test_a_senseless_duration_is_refused(seconds):
    with pytest.raises(Refused, match="seconds"):
        doctor(seconds=seconds)


def test_the_command_prints_a_shared_fix_once_and_fails_on_a_problem(host):
    app = typer.Typer()
    app.command()(doctor_command.doctor)
    robot = str(host.robot(servo_hz=200).path)
    assert CliRunner().invoke(app, [robot, "--seconds", "0"]).exit_code == 0
    host.plug(SLCAN)
    printed = CliRunner().invoke(app, [robot, "--seconds", "0"])
    assert (printed.exit_code, printed.stdout.count("type can bitrate 1000000")) == (1, 1)
    answer = json.loads(CliRunner().invoke(app, [robot, "--seconds", "0.02", "--json"]).stdout)
    assert (answer["ok"], answer["problems"][0], answer["jitter"]["rate_hz"]) == (False, "can0: is down", 200)
