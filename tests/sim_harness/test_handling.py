"""A person's hands on a simulated robot. The physics is stepped here, on virtual time."""

import math
import os
import socket
import stat
import threading
from contextlib import ExitStack
from pathlib import Path

import mujoco
import numpy as np
import pytest

import spinal
from spinal.common.errors import Refused
from spinal.common.libc import NEVER
from spinal.sim_harness.handling.commands import HandlingCommands
from spinal.sim_harness.handling.server import MOST_WAITING, HandlingServer
from spinal.sim_harness.simulator import Simulator

ROBOTS = Path(spinal.__path__[0]) / "sim_harness/robots"


class Handled:
    def __init__(self, name="quadruped", **changes):
        robot = spinal.load_robot(ROBOTS / name / "robot.yaml").model_copy(update=changes)
        self.simulator = Simulator(robot, handled=True)
        self.commands, self.data = HandlingCommands(self.simulator), self.simulator.plant.data

    def step(self):
        world, plant = self.simulator.world, self.simulator.plant
        world.clock.now_ns += world.clock.step_ns
        if plant.floating:
            self.data.eq_active[plant.tether] = world.support.supporting
        if world.clock.first_enabled_ns != NEVER:
            mujoco.mj_step(plant.model, self.data)

    def do(self, *lines, then_s=0.0):
        self.path = [self.data.qpos.copy()]
        for line in lines:
            for _ in self.commands.action(line):
                self.step()
                self.path.append(self.data.qpos.copy())
        for _ in range(round(then_s * 1000)):
            self.step()
        return self.commands.state()

    @property
    def lowest_m(self):
        return min(self.simulator.plant.heights_above_floor().values())


@pytest.fixture(scope="module")
def untouched():
    return Handled()


def test_joints_move_smoothly_to_a_pose_and_stay_there():
    robot = Handled()
    state = robot.do("hang", "pose *_knee=-90deg FL_hip=0.5 FR_hip=3", "turn FL_hip=-0.2", then_s=0.1)
    assert state["joints"]["RR_knee"] == pytest.approx(-math.pi / 2)
    assert state["joints"]["FL_hip"] == pytest.approx(0.3)
    assert state["joints"]["FR_hip"] == pytest.approx(0.8)  # its end stop
    speeds = np.diff(robot.path, axis=0) * 1000
    assert abs(speeds).max() < 3
    assert abs(np.diff(speeds, axis=0)).max() < 0.05
    assert not robot.data.qvel.any()


def test_it_is_tipped_above_the_floor_hung_clear_of_it_and_set_down_on_it():
    robot = Handled()
    assert robot.do("tip pitch=45")["base"]["tilt_rad"] == pytest.approx(math.pi / 4)
    assert robot.lowest_m == pytest.approx(0, abs=0.002)
    state = robot.do("hang", then_s=0.5)
    assert (state["rope"], state["held"]) == (1, False)
    assert state["base"]["tilt_rad"] < 0.1
    assert robot.lowest_m > 0.2
    assert robot.do("set-down", then_s=0.5)["rope"] == 0
    assert robot.lowest_m == pytest.approx(0, abs=0.01)
    assert not robot.simulator.plant.model.dof_damping[:6].any()


def test_with_its_drives_enabled_it_can_be_carried_but_not_posed():
    robot = Handled()
    robot.do("let-go")
    robot.simulator.motors["FL_hip"].drive.enabled = True
    with pytest.raises(Refused, match="pose: the drives are enabled"):
        robot.do("pose")
    robot.do("hang", then_s=0.2)
    assert robot.lowest_m > 0.2
    assert abs(np.diff(robot.path, axis=0)[:, :3]).max() < 0.002


def test_a_robot_that_needs_support_is_still_held_once_it_is_set_down():
    robot = Handled(needs_support=True)
    assert robot.do("hang", "set-down")["held"]
    assert not robot.do("let-go")["held"]


def test_a_motor_has_power_only_while_it_is_plugged_in_and_the_supply_is_on():
    robot = Handled("arm")
    first, second = robot.simulator.wiring.joints
    assert robot.do("unplug", f"plug {second}")["powered"] == [second]
    robot.simulator.motors[second].drive.enabled = True
    assert robot.do(f"plug {first}")["enabled"] == [second]  # the other is not restarted
    assert robot.do("power off", "plug")["powered"] == []
    state = robot.do(f"unplug {first}", "POWER On")
    assert (state["powered"], state["enabled"], state["base"]) == ([second], [], None)
    with pytest.raises(Refused, match="is fixed"):
        robot.do("hang")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hnag", "did you mean 'hang'"),
        ("pose FL_hip=0.1 FL_kne=1", "did you mean 'FL_knee'"),
        ("pose FL_hip=nan", "should be a number"),
        ("pose FL_hip=45", "write 45deg"),
        ("pose FL_hip=5mm", "give rad or deg"),
        ("pose FL_hip 1", "JOINT=ANGLE"),
        ("turn", "JOINT=ANGLE"),
        ("pose 'FL", "quotation"),
        ("tip yaw=3", "takes no 'yaw'"),
        ("hang 50", "from 0 to 1"),
        ("let-go now", "leave out 'now'"),
        ("push", "newtons"),
        ("push x=1 for=11", "at most 10"),
        ("push x=1", "say let-go first"),
        ("power", "on or off"),
    ],
)
def test_a_bad_command_is_refused_with_nothing_changed(untouched, line, message):
    before = untouched.commands.state()
    with pytest.raises(Refused, match=message):
        untouched.do(line)
    assert untouched.commands.state() == before


def test_a_program_and_a_terminal_handle_it_and_too_many_commands_are_refused(tmp_path, capsys):
    robot, (terminal, keyboard), results = Handled(), os.pipe(), []
    with ExitStack() as stack:
        server = HandlingServer(robot.simulator, tmp_path, stack, terminal)
        assert stat.S_IMODE((tmp_path / "handling.sock").stat().st_mode) == 0o600
        with pytest.raises(Refused, match="end the simulator that uses this folder"):
            HandlingServer(robot.simulator, tmp_path, stack, None)
        silent = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        silent.connect(str(tmp_path / "handling.sock"))  # it holds nobody up
        os.write(keyboard, b"unplug\r\n\nstate\n" + b"hold\n" * MOST_WAITING)
        server.poll()
        for _ in range(MOST_WAITING):
            server.step()
        client = threading.Thread(target=lambda: results.append(spinal.handle(tmp_path, "pose FL_hip=0.1")))
        client.start()
        while client.is_alive():
            server.poll()
            server.step()
            robot.step()
    assert (results[0]["joints"]["FL_hip"], results[0]["powered"]) == (pytest.approx(0.1), [])
    printed = capsys.readouterr().out
    assert (printed.count("Done."), printed.count("are waiting already")) == (MOST_WAITING, 1)
    assert "RR_knee" in printed
    with pytest.raises(Refused, match="no simulator answers"):
        spinal.handle(tmp_path)
