"""The terrain that a report draws, held against the simulator's."""

import mujoco
import numpy as np
import pytest

import spinal
from spinal.api.demo import DEMOS
from spinal.reports.analysis.digest import RunDigest
from spinal.reports.run_page.frames import animation_frames
from spinal.reports.run_page.timeline import Timeline


@pytest.mark.slow
def test_the_drawn_ground_lies_on_the_simulators(tmp_path):
    demo, path = DEMOS["quadruped"], tmp_path / "run.mcap"
    variation = spinal.Variation(slope_deg=-10, step_m=0.05, rough_m=0.04)
    sim = spinal.Simulation(lockstep=True, seed=3, variation=variation)
    with spinal.connect(demo.robot, demo.policy(), sim, record=path) as connection:
        connection.wait(0.3)
        plant = connection.simulator.plant
    timeline = Timeline([RunDigest(path)])
    corners = animation_frames(timeline, next(iter(timeline))).ground[:, 0]
    corners = corners[np.abs(corners[:, 1]) > 0.4]  # beside the robot
    down, hit = np.array([0, 0, -1.0]), np.zeros(1, np.int32)
    depths = [mujoco.mj_ray(plant.model, plant.data, at - down, down, None, True, -1, hit) for at in corners]
    assert np.ptp(corners[:, 2]) > 0.4
    assert depths == pytest.approx(np.ones(len(corners)), abs=0.002)
