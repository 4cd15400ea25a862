"""`spinal setup` against `spinal sim --factory`, through serial ports and on the wall clock."""

import json

import pytest

import spinal
from testkit import processes
from testkit.turntable import write_robot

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
