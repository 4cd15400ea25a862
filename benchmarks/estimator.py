"""The state estimator against the simulator's truth, and what it costs: `python -m benchmarks.estimator`."""

import tempfile
from pathlib import Path

import numpy as np

import spinal
from benchmarks.timing import now_ns, percentiles, sleep_until
from spinal.common.files import read_yaml, yaml_text
from spinal.runtime.policy_process import LEAD_NS
from tests.corpus import CORPUS, facts, policy_path
from tests.watch import Watch, started

OBSERVING = ("playground_go1", "mjlab_anymal_c", "isaac_lab_h1")
WATCHED = ("rl_sar_go2_himloco", "rl_sar_go2w_robot_lab", "unitree_rl_gym_g1")
PUSH_M_S = 0.5  # that a push of 0.2 s would give the robot if it were free
CONDITIONS = {
    "plain": {},
    "delay_10_ms": {"faults": ["delay,ms=10"]},
    "delay_20_ms": {"faults": ["delay,ms=20"]},
    "delay_30_ms": {"faults": ["delay,ms=30"]},
    "20_percent_heavier": {"mass": 1.2},
    "20_percent_lighter": {"mass": 0.8},
    "pushes": {"pushed": True},
    "100_times_imu_noise": {"faults": ["imu_noise,times=100"]},
    "imu_3_degrees_off": {"imu": {"mount_rpy_deg": [3, 3, 3]}},
}


def _files(folder, case):
    if not (robot := folder / f"{case}.yaml").is_file():
        spinal.write_starter(CORPUS / case / "robot.xml", robot, "damiao")
    return robot, policy_path(case, folder)


def _walk(folder, case, faults=(), mass=1.0, pushed=False, imu=None, truth=False):
    """Ten seconds at 0.5 m/s. The conditions change the simulated robot, and never the runtime's files."""
    robot, policy = _files(folder, case)
    wiring = read_yaml(robot)
    wiring["imu"] |= imu or {}
    (folder / "truth.yaml").write_text(yaml_text(wiring))
    with spinal.connect(robot, policy, spinal.Simulation(True, folder / "truth.yaml", faults, truth)) as link:
        model, watch = link.simulator.plant.model, Watch(link)
        model.body_mass[:] *= mass
        model.body_inertia[:] *= mass
        force = model.body_mass.sum() * PUSH_M_S / 0.2
        started(link).command(0.5, 0, 0, hold=True)
        for push in (f"push,y={force}", f"push,x={-force}", f"push,x={force}", f"push,y={-force}"):
            link.wait(2.3)
            if pushed:
                link.inject(push)
            link.wait(0.2)
            link.lift(push)
        speed = link.result().simulated.mean_velocity
        return {
            "rms_m_s": round(watch.rms_m_s, 3),
            "first_m_s": round(watch.errors_m_s[0], 3),
            "contacts": round(watch.agreement, 3),
            "speed_m_s": speed and round(speed[0], 3),
            "stop": link.stop_cause,
        }


def accuracy(folder):
    found = {}
    for case in OBSERVING:
        for name, condition in CONDITIONS.items():
            found[f"{case} {name}"] = row = _walk(folder, case, **condition)
            on_truth = _walk(folder, case, **condition, truth=True)
            row |= {"speed_on_truth_m_s": on_truth["speed_m_s"], "stop_on_truth": on_truth["stop"]}
        found[f"{case} plain"]["reference_m_s"] = facts(case)["reference"]["runs"][0]["mean_vx"]
    return found | {f"{case} plain": _walk(folder, case) for case in WATCHED}


def cost(folder):
    """Paced at 50 Hz after a sleep and a rehearsal, as in the policy's process, on the readings of a walk."""
    found = {}
    for case in ("playground_go1", "isaac_lab_h1"):
        with spinal.connect(*_files(folder, case), spinal.Simulation(lockstep=True)) as link:
            deployment, durations = link.wait.__self__.deployment, []
            [estimator] = deployment.before_step

            def timed(io, estimator=estimator, deployment=deployment, durations=durations):
                sleep_until((due := now_ns() + 20_000_000) - LEAD_NS)
                deployment.policy.rehearse()
                while (start := now_ns()) < due:
                    pass
                estimator(io)
                durations.append(now_ns() - start)

            deployment.before_step[0] = timed
            started(link).command(0.5, 0, 0, hold=True)
            link.wait(8)
        found[case] = percentiles(durations[1:]) | {"first_us": durations[0] / 1000}
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (accuracy, cost):
            for label, figures in measure(Path(scratch)).items():
                print(f"{label:42}", "  ".join(f"{key} {value}" for key, value in figures.items()))
