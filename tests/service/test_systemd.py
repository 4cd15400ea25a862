"""The systemd unit that `spinal serve --unit` writes."""

import codecs
import grp
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

import spinal
from spinal.cli.main import app
from spinal.service import unit_devices
from spinal.service.systemd import write_unit
from testkit.turntable import write_robot

AWKWARD = "a \"b\" 'c' %h $HOME ${X} \\ ; é\nUser=root"


def test_the_unit_repeats_the_command_with_any_path_as_text(tmp_path, swaying, monkeypatch):
    (folder := tmp_path / AWKWARD).mkdir()
    monkeypatch.chdir(folder)
    robot, unit = write_robot(folder / "robot.yaml"), tmp_path / "spinal.service"
    options = [
        "--sim",
        "--port",
        "9000",
        "--name",
        "a",
        "--name",
        "b",
        "--unit",
        str(unit),
        "--user",
        "operator",
    ]
    result = CliRunner().invoke(app, ["serve", "robot.yaml", str(swaying), *options, "--json"])
    assert result.exception is None
    assert json.loads(result.stdout)["unit"] == str(unit)
    lines = unit.read_text().splitlines()
    assert [line for line in lines if line.startswith("User=")] == ["User=operator"]
    assert {"Type=notify", "WatchdogSec=10", "LimitRTPRIO=49", "LimitMEMLOCK=infinity"} <= set(lines)
    assert words_of(lines, "ExecStartPre=-")[3:] == ["compile", str(robot), str(swaying)]
    words = words_of(lines, "ExecStart=")
    assert words[3:] == ["serve", str(robot), str(swaying), "--sim", "--port=9000", "--name=a", "--name=b"]
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    verdict = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")


def words_of(lines, key):
    (command,) = (line for line in lines if line.startswith(key))
    assert not re.search("[%$]", command.replace("%%", "").replace("$$", ""))
    words = re.findall(r'"([^"]*)"', command.replace("%%", "%").replace("$$", "$"))
    return [codecs.escape_decode(word)[0].decode() for word in words]


def test_a_unit_for_hardware_first_compiles_its_policies_without_the_simulator(tmp_path, swaying):
    robot, unit = write_robot(tmp_path / "robot.yaml"), tmp_path / "spinal.service"
    options = ["--stream", "--port", "9000", "--unit", str(unit), "--user", "operator"]
    assert CliRunner().invoke(app, ["serve", str(robot), str(swaying), *options]).exception is None
    words = words_of(unit.read_text().splitlines(), "ExecStartPre=-")[3:]
    assert words == ["compile", str(robot), str(swaying), "--stream", "--no-sim"]
    assert CliRunner().invoke(app, words).exit_code == 0


@pytest.mark.parametrize("user", ["root", "0", "a\nUser=root", "%u"])
def test_the_unit_never_runs_as_root(tmp_path, user):
    with pytest.raises(spinal.Refused, match="other than root"):
        write_unit(tmp_path / "spinal.service", [], user)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def groups(monkeypatch):
    """Stand in for the host's groups, and let an ordinary file pass for a device."""
    known = {"uucp": 14, "gpio": 997, "input": 104, "odd %u\nUser=root": 1234}
    entries = {name: grp.struct_group((name, "x", gid, [])) for name, gid in known.items()}
    monkeypatch.setattr(grp, "getgrnam", entries.__getitem__)
    monkeypatch.setattr(Path, "is_char_device", lambda path: path.name.startswith("tty"))
    monkeypatch.setattr(unit_devices, "INPUT_DEVICES", Path("/nonexistent/input"))
    monkeypatch.setattr(unit_devices, "group_with_access", lambda path: entries.get(path.read_text()))
    return entries


def unit_for(folder, policy, *options, **changes):
    robot, unit = write_robot(folder / "robot.yaml", **changes), folder / "arm.service"
    words = ["serve", str(robot), str(policy), "--unit", str(unit), "--user", "operator", "--json", *options]
    result = CliRunner().invoke(app, words)
    assert result.exception is None, result.output
    joined = re.findall("^SupplementaryGroups=(.*)", unit.read_text(), re.MULTILINE)
    return joined, json.loads(result.stdout)


def test_the_unit_joins_the_usual_groups_of_devices_that_are_unplugged(tmp_path, swaying, groups):
    estop = [{"input": "gpio", "device": "/nonexistent/gpiochip0", "line": 17}]
    assert unit_for(tmp_path, swaying, "--gamepad", estop=estop)[0] == ["uucp", "gpio", "input"]
    assert unit_for(tmp_path, swaying, "--sim", estop=estop)[0] == []
    del groups["gpio"]  # systemd would not start a unit with an unknown group
    joined, answer = unit_for(tmp_path, swaying, estop=estop)
    assert (joined, [note.split(":")[0] for note in answer["notes"]]) == (["uucp"], ["estop.0.device"])


@pytest.mark.parametrize(
    ("name", "group", "joined"),
    [
        ("ttyA", "gpio", ["gpio"]),
        ("ttyA", "odd %u\nUser=root", ["1234"]),
        ("ttyA", "", []),
        ("sda", "gpio", []),
    ],
)
def test_the_unit_joins_the_real_group_of_an_adapter(tmp_path, swaying, groups, name, group, joined):
    (port := tmp_path / name).write_text(group)
    port.chmod(0o660)
    bus = {"interface": "slcan", "channel": f"{port}@3000000"}
    found, answer = unit_for(tmp_path, swaying, servo_hz=250, buses={"left": bus})
    assert (found, bool(answer["notes"])) == (["uucp", *joined], not joined)  # the first is the IMU's


def test_each_can_interface_is_set_up_whenever_its_adapter_appears(tmp_path, swaying, groups):
    buses = {"left": {"channel": "arm-0", "data_bitrate": 5_000_000}, "right": {"channel": "a b\nUser=root"}}
    _, answer = unit_for(tmp_path, swaying, buses=buses)
    assert answer["steps"][-1] == "sudo systemctl enable --now arm-arm-0.service arm.service"
    lines = (link := tmp_path / "arm-arm-0.service").read_text().splitlines()
    assert r"WantedBy=sys-subsystem-net-devices-arm\x2d0.device" in lines
    assert any("dbitrate 5000000 dsjw 2 sample-point 0.75" in line for line in lines)
    assert "After=network.target arm-arm-0.service" in (tmp_path / "arm.service").read_text()
    if not (shutil.which("systemd-analyze") and shutil.which("ip")):
        pytest.skip("needs systemd-analyze and ip")
    verdict = subprocess.run(["systemd-analyze", "verify", link], capture_output=True, text=True)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")
