"""The table of robots, a Unitree robot's file, and where DDS may send."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from spinal.common.errors import Refused
from spinal.drivers.links.unitree import entries
from spinal.drivers.links.unitree.network import Network
from spinal.drivers.links.unitree.robots import ROBOTS
from spinal.robot.rate_checks import rate_problems
from spinal.robot.robot_file import parse_robot
from spinal.runtime.setup.compatibility import unacknowledged
from testkit.unitree_robots import robot_content


def parsed(content):
    return parse_robot(content, Path("robot.yaml"))


@pytest.mark.parametrize(
    ("model", "count", "slots"),
    [
        ("go2", 12, {"FR_hip_joint": 0, "FL_thigh_joint": 4, "RR_hip": 6, "rl_calf_joint": 11}),
        ("go2w", 16, {"FR_foot_joint": 12, "RL_wheel_joint": 15}),
        ("g1", 29, {"left_hip_pitch_joint": 0, "waist_yaw_joint": 12, "right_shoulder_pitch_joint": 22}),
        ("h1", 19, {"right_hip_roll": 0, "torso": 6, "left_hip_yaw": 7, "left_ankle": 10, "right_elbow": 15}),
        (
            "h1_2",
            27,
            {"left_hip_yaw_joint": 0, "torso_joint": 12, "right_elbow_pitch_joint": 23, "neck": None},
        ),
    ],
)
def test_joints_have_the_vendors_slots(model, count, slots):
    assert len(ROBOTS[model].motors) == count
    assert {name: ROBOTS[model].slot_of(name) for name in slots} == slots


@pytest.mark.parametrize(
    ("slots", "accepted", "gaps"),
    [
        (range(29), {5, 11, 13, 15}, 1),
        (set(range(29)) - {13, 14}, {6, 12, 14, 16}, 1),
        (set(range(29)) - {13, 14, 20, 21, 27, 28}, {4, 10}, 1),
        (range(12), {4, 5, 6, *range(10, 17)}, 2),
    ],
)
def test_a_g1s_joints_decide_its_variants_and_unlisted_motors_need_acknowledging(slots, accepted, gaps):
    robot = parsed(robot_content("g1", slots))
    assert set(entries.variants_of(robot.link_configs()[0])) == accepted
    named = [line.partition(" to this list")[0].split()[-1] for line in unacknowledged(robot)]
    assert named == ["no_timeout", "unlisted_motors"][:gaps]


@pytest.mark.parametrize(
    ("model", "options", "joint", "words"),
    [
        ("go2", {"domain": 0}, {}, "buses.robot.options.domain: 0 is for real robots"),
        ("go2", {"domain": 233}, {}, "buses.robot.options.domain: should be less"),
        ("go2", {"domian": 3}, {}, "domian"),
        ("go2", {"mode_machine": 5}, {}, "the Go2 reports none"),
        ("g1", {"mode_machine": 2}, {}, "2 is not a supported G1; give 4, 5, 6, 10"),
        (
            "g1",
            {"mode_machine": 4},
            {},
            "waist_roll_joint.id: the G1 with mode_machine 4 has no motor in slot 13",
        ),
        ("go2", {}, {"drive": "unitree/h1"}, "name the same robot for all joints"),
        ("go2", {}, {"id": 12}, "RL_calf_joint.id: the Go2 has this joint in slot 11, not 12"),
    ],
)
def test_a_file_that_is_not_one_robot_is_refused(model, options, joint, words):
    content = robot_content(model, **options)
    list(content["joints"].values())[-1].update(joint)
    with pytest.raises(Refused, match=words):
        parsed(content)


def test_a_rate_outside_the_vendors_is_refused():
    assert rate_problems(parsed(robot_content("g1") | {"servo_hz": 1000})) == []
    assert "takes 100 to 1000 Hz" in rate_problems(parsed(robot_content("g1") | {"servo_hz": 2000}))[0]


def test_only_loopback_is_a_simulator_and_it_never_has_domain_0_or_multicast():
    files = [robot_content("go2") | {"buses": {"robot": {"channel": name}}} for name in ("lo", 'eth"0')]
    simulated, real = map(parsed, files)
    assert (simulated.is_simulated, real.is_simulated) == (True, False)
    local, wired = (entries.network_of(each.link_configs()[0]) for each in (simulated, real))
    assert (local.domain, wired.domain) == (1, 0)
    settings = ElementTree.fromstring(local.configuration)
    assert settings.findtext(".//AllowMulticast") == "false"
    assert [peer.get("address") for peer in settings.iter("Peer")] == ["127.0.0.1"]
    assert ElementTree.fromstring(wired.configuration).find(".//NetworkInterface").get("name") == 'eth"0'
    with pytest.raises(Refused, match="0 is for real robots"):
        Network.loopback(0)
