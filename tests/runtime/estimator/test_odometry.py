"""Odometry from each tick's readings, beside the simulator's truth."""

import json
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import spinal
from spinal.runtime.estimator.odometry import Odometer, legs_from_json
from spinal.service.web.description import describe

QUADRUPED = Path(spinal.__file__).parent / "sim_harness/robots/quadruped"


@pytest.fixture(scope="module")
def tables():
    joints = spinal.load_policy(QUADRUPED / "walk.onnx").spec.resolved_joints()
    robot = spinal.load_robot(QUADRUPED / "robot.yaml")
    return describe(robot, {joint.name: joint.default_rad for joint in joints}).model_dump_json()


def test_it_follows_a_curve_whatever_the_rate_of_its_reader(tables):
    odometers = {
        every: Odometer(legs_from_json(json.loads(tables)["legs"], 12), 12, 1000) for every in (1, 10)
    }
    found = {}
    simulation = spinal.Simulation(lockstep=True)
    with spinal.connect(QUADRUPED / "robot.yaml", QUADRUPED / "walk.onnx", simulation, record=False) as robot:
        robot.wait_for("idle")
        robot.arm()
        robot.wait_for("ready")
        robot.start()
        robot.wait(0.1)
        base = robot.simulator.plant.data.qpos
        start, ticks = base[:2].copy(), dict.fromkeys(odometers, robot.read_state().tick - 160)
        for step in range(151):
            state = robot.read_state()
            for every, odometer in odometers.items():
                if step % every == 0:
                    readings = robot.read_readings(ticks[every], state.tick)
                    found[every], ticks[every] = odometer.advance(readings, state.time_ns), state.tick
            truth = np.array([*(base[:2] - start), base[2]])
            robot.command(0.6, 0, 0.4)
            robot.wait(0.02)
    assert truth[:2].min() > 0.4
    for estimate in found.values():
        assert estimate.position_m == approx(truth, abs=0.06)


@pytest.mark.parametrize(
    ("table", "column"), [("links", "joint"), ("links", "parent"), ("feet", "first_shape")]
)
def test_tables_that_point_outside_themselves_are_refused(tables, table, column):
    legs = json.loads(tables)["legs"]
    legs[table][column][-1] = 99
    with pytest.raises(spinal.Refused, match="not this version's tables"):
        legs_from_json(legs, 12)
