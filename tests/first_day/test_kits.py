"""Three emulated kits go from their factory state to a running policy, by the manual's commands alone.

Only one edit is made to the robot file: longer timeouts, because a shared test machine stalls now and then.
"""

import fcntl
import math
import re
import shlex
from contextlib import ExitStack

import numpy as np
import pytest

import spinal
from spinal.common import rotations
from spinal.common.files import read_yaml, yaml_text
from spinal.drivers.usb_ports import PORTS_VARIABLE
from spinal.robot.guesses import find_guesses
from testkit.processes import PATIENT, Process
from testkit.turntable import merged
from tests.first_day import kits
from tests.first_day.kit_owner import KitOwner
from tests.manual.pages import PAGES, examples

PAGE = "docs/tutorials/first-day.md"
INITS = dict(re.findall(r"(?m)^\| (\w+) \| `(spinal init .*)`", PAGES[PAGE]))
STEPS, (SIMULATOR,) = (block.text.splitlines() for block in examples(PAGE)[-2:])
NOSE_FORWARD = {"imu": {"mount_rpy_deg": [0, 0, -90], "guessed": []}}


def arguments(line):
    return shlex.split(line, comments=True)[1:]


def unpack(kit, folder, stack):
    """Write the robot file, and start the kit. Return its owner, and the robot as it truly is."""
    getattr(kits, kit)(folder)
    owner = KitOwner(folder, folder / "kit")
    assert owner.follow(*arguments(INITS[kit.title()]))[0] == 0
    path = folder / "robot.yaml"
    path.write_text(path.read_text().replace("\njoints:", f"\n{yaml_text({'safety': PATIENT})}joints:"))
    built = merged(read_yaml(path), NOSE_FORWARD if kit == "biped" else {})
    (folder / "built.yaml").write_text(yaml_text(built))
    simulator = stack.enter_context(Process(*arguments(SIMULATOR.replace("robot.", "built.")), cwd=folder))
    truth = spinal.load_robot(folder / simulator.first_line()["robot"])
    owner.environment[PORTS_VARIABLE] = str(owner.kit)
    if truth.needs_support:
        owner.handle("hang")
    return owner, truth


def assert_calibrated(robot, truth):
    assert not find_guesses(robot)
    for name, found in robot.joints.items():
        true = truth.joints[name]
        assert found.sign == true.sign, name
        assert math.remainder(found.zero_rad - true.zero_rad, math.tau) == pytest.approx(0, abs=0.01), name
        assert found.measured.delay_ms is not None, name
    if truth.imu:
        found, true = (rotations.from_rpy_deg(*each.imu.mount_rpy_deg) for each in (robot, truth))
        assert abs(np.dot(found, true)) > math.cos(math.radians(1) / 2)


def assert_policy_ran(states):
    assert all(state["enabled"] == list(state["joints"]) and not state["held"] for state in states)
    if first := states[0]["base"]:
        (x, y, _) = np.subtract(states[-1]["base"]["position_m"], first["position_m"])
        assert x * math.cos(first["heading_rad"]) + y * math.sin(first["heading_rad"]) > 1.0
        assert max(state["base"]["tilt_rad"] for state in states) < 0.3
    else:
        angles = np.array([[state["joints"][name] for name in kits.ARM_POSE] for state in states])
        assert np.ptp(angles, axis=0) == pytest.approx(2 * kits.SWAY_RAD, abs=0.15)
        assert angles.mean(axis=0) == pytest.approx(list(kits.ARM_POSE.values()), abs=0.15)


@pytest.mark.slow
@pytest.mark.live
@pytest.mark.long
@pytest.mark.parametrize("kit", ["quadruped", "biped", "arm"])
def test_a_new_kit_runs_a_policy_after_six_commands(kit, tmp_path, tmp_path_factory, request):
    if kit == "biped":
        request.getfixturevalue("shared")
    with ExitStack() as stack:
        # One kit at a time, since each takes about a core at real-time priority.
        fcntl.flock(
            stack.enter_context((tmp_path_factory.getbasetemp().parent / "kit.lock").open("w")), fcntl.LOCK_EX
        )
        owner, truth = unpack(kit, tmp_path, stack)
        for line in STEPS:
            status, shown = owner.follow(*arguments(line))
            assert status == 0, shown
    assert owner.transcript.count("$ spinal ") == 6
    assert "Every stage has passed." in owner.transcript
    assert "Not done before arming: no e-stop switch.\n" in shown
    assert_calibrated(spinal.load_robot(tmp_path / "robot.yaml"), truth)
    assert_policy_ran(owner.while_running)
