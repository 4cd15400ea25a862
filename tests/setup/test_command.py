"""`spinal setup` against `spinal sim --factory`, through serial ports and on the wall clock."""

import json
import os
import signal
from contextlib import ExitStack

import pytest

import spinal
from testkit import processes
from testkit.turntable import write_robot
from tests.support.drive_families import fitted

pytestmark = [pytest.mark.live, pytest.mark.slow, pytest.mark.long]
ONE_JOINT = {"joints": dict.fromkeys(("shoulder", "wheel", "wrist"))}


def test_a_new_kit_is_written_to_only_with_a_yes_and_only_once(tmp_path):
    def write(name, bus, imu):
        return write_robot(tmp_path / name, buses={"left": bus, "right": None}, imu=imu, **ONE_JOINT)

    def run(*options):
        ended = processes.spinal("setup", robot, "--ports", kit, "--json", *options)
        return ended.returncode, json.loads(ended.stdout)

    built, kit = (
        write("built.yaml", {"interface": "damiao_usb2can"}, {"driver": "witmotion"}),
        tmp_path / "kit",
    )
    robot = write("robot.yaml", {"guessed": ["channel"]}, {"guessed": ["port"]})
    robot.write_bytes(content := b"\xef\xbb\xbf# Mine.\r\n" + robot.read_bytes().replace(b"\n", b"\r\n"))
    with processes.Process("sim", built, "--factory", "--folder", kit) as simulator:
        simulator.first_line()
        spinal.handle(kit, "plug")
        status, result = run()
        assert (status, {each["state"] for each in result["writes"]}) == (1, {"declined"})
        assert robot.read_bytes() == content
        status, result = run("--yes")
        assert (status, result["problems"]) == (0, [])
        assert {each["state"] for each in result["writes"]} == {"saved"}
        spinal.handle(kit, "power off")
        spinal.handle(kit, "power on")
        status, result = run()
        assert (status, result["writes"], result["changes"]) == (0, [], [])
    found = spinal.load_robot(robot)
    assert (found.buses["left"].interface, found.imu.driver) == ("damiao_usb2can", "witmotion")
    assert found.buses["left"].channel.startswith(f"{kit}/serial/by-path/")
    assert robot.read_bytes().startswith(b"\xef\xbb\xbf# Mine.\r\n")


def test_at_a_terminal_new_robstrides_are_set_up_through_their_own_adapter_across_a_ctrl_c(tmp_path):
    def write(name, bus):
        joints = fitted("robstride/RS02")["joints"] | dict.fromkeys(("shoulder", "wheel"))
        return write_robot(tmp_path / name, buses={"left": bus, "right": None}, joints=joints)

    def start(*dialogue):
        setup = stack.enter_context(processes.Process("setup", robot, "--ports", kit, stdin=terminal))
        for shown, answer in dialogue:
            setup.expect(shown).expect("cannot tell:" if answer == "elbow" else "[y/N]")
            os.write(keyboard, f"{answer}\n".encode())
        return setup

    built, kit = write("built.yaml", {"interface": "robstride_usbcan"}), tmp_path / "kit"
    robot, (keyboard, terminal) = write("robot.yaml", {"guessed": ["channel"]}), os.openpty()
    with ExitStack() as stack:
        for descriptor in (keyboard, terminal):
            stack.callback(os.close, descriptor)
        stack.enter_context(processes.Process("sim", built, "--factory", "--folder", kit)).first_line()
        spinal.handle(kit, "plug elbow")
        imu = [("baud: 115200 ->", "y"), ("Changes:", "y")]
        drive = [("supported", "y"), ("Which joint", "elbow"), ("ID: 127 -> 2", "y")]
        setup = start(*imu, *drive).expect("Plug in the motor of wrist")
        setup.popen.send_signal(signal.SIGINT)
        assert setup.result()["problems"][0].startswith("Stopped")
        assert "Support the robot" in start(("supported", "n")).result()["problems"][0]
        spinal.handle(kit, "plug wrist")
        result = start(("supported", "y"), ("ID: 127 -> 3", "y"), ("buses.left", "y")).result(120)
    assert result["problems"] == []
    assert {each["joint"]: each["id"] for each in result["drives"]} == {"elbow": 2, "wrist": 3}
    assert spinal.load_robot(robot).buses["left"].interface == "robstride_usbcan"
