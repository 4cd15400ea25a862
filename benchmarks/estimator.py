"""Measures the state estimator's error and its cost: `python -m benchmarks.estimator`."""

import tempfile
from pathlib import Path

import spinal
from benchmarks.support.timing import now_ns, percentiles, sleep_until
from spinal.common.files import read_yaml, yaml_text
from spinal.sim_harness.plant.variation import Variation
from testkit.corpus import CORPUS, facts, policy_path
from testkit.estimator_comparison import EstimatorComparison, started

OBSERVING = ("playground_go1", "mjlab_anymal_c", "isaac_lab_h1")
WATCHED = ("rl_sar_go2_himloco", "rl_sar_go2w_robot_lab", "unitree_rl_gym_g1")
PUSH_M_S = 0.5  # that a push of 0.2 s would give the robot if it were free
CONDITIONS = {
    "plain": {},
    "delay_10_ms": {"faults": ["delay,ms=10"]},
    "delay_20_ms": {"faults": ["delay,ms=20"]},
    "delay_30_ms": {"faults": ["delay,ms=30"]},
    "20_percent_heavier": {"mass_scale": 1.2},
    "20_percent_lighter": {"mass_scale": 0.8},
    "motors_20_percent_weaker": {"motor_gain": 0.8},
    "slippery": {"ground_friction": 0.3},
    "pushes": {"pushed": True},
    "sensor_noise": {"sensor_noise": 1},
    "imu_3_degrees_off": {"imu": {"mount_rpy_deg": [3, 3, 3]}},
}
DEGRADED = {
    "joints_30_ms_old": {"late_joints": 30},
    "imu_10_ms_old": {"late_imu": 10},
    "imu_30_ms_old": {"late_imu": 30},
    "imu_bias": {"imu_bias": (0.2, -0.2, 0.2)},
    "imu_17_cm_away": {"imu_offset_m": (0.1, -0.1, 0.1)},
}


def _files(folder, case):
    if not (robot := folder / f"{case}.yaml").is_file():
        spinal.write_starter(CORPUS / case / "robot.xml", robot, "damiao")
    return robot, policy_path(case, folder)


def _walk(folder, case, faults=(), pushed=False, imu=None, truth=False, degraded=None, **variation):
    """Walk for ten seconds at 0.5 m/s. The conditions change the simulated robot, not the runtime's files."""
    robot, policy = _files(folder, case)
    wiring = read_yaml(robot)
    wiring["imu"] |= imu or {}
    (folder / "truth.yaml").write_text(yaml_text(wiring))
    sim = spinal.Simulation(True, folder / "truth.yaml", faults, truth, variation=Variation(**variation))
    with spinal.connect(robot, policy, sim) as connection:
        model, comparison = (
            connection.simulator.plant.model,
            None if truth else EstimatorComparison(connection),
        )
        others = {name: EstimatorComparison(connection, **how) for name, how in (degraded or {}).items()}
        force = model.body_mass.sum() * PUSH_M_S / 0.2
        started(connection).command(0.5, 0, 0, hold=True)
        for push in (f"push,y={force}", f"push,x={-force}", f"push,x={force}", f"push,y={-force}"):
            connection.wait(2.3)
            if pushed:
                connection.inject(push)
            connection.wait(0.2)
            connection.lift(push)
        speed = connection.result().simulated.mean_velocity
        found = {"speed_m_s": speed and round(speed[0], 3), "stop": connection.stop_cause}
    if comparison:
        figures = {
            "rms_m_s": comparison.rms_m_s,
            "first_m_s": comparison.errors_m_s[0],
            "contacts": comparison.agreement,
        }
        figures |= {f"rms_{name}": other.rms_m_s for name, other in others.items()}
        found |= {name: round(value, 3) for name, value in figures.items()}
    return found


def accuracy(folder):
    found = {}
    for case in OBSERVING:
        for name, condition in CONDITIONS.items():
            on_truth = _walk(folder, case, **condition, truth=True)
            row = _walk(folder, case, **condition, degraded=DEGRADED if name == "plain" else None)
            found[f"{case} {name}"] = row | {f"{key}_on_truth": value for key, value in on_truth.items()}
        found[f"{case} plain"]["reference_m_s"] = facts(case)["reference"]["runs"][0]["mean_vx"]
    return found | {f"{case} plain": _walk(folder, case) for case in WATCHED}


def cost(folder):
    """Time the estimator during a walk, at 50 Hz after a sleep and a warm-up, as in the policy's process."""
    found = {}
    for case in ("playground_go1", "isaac_lab_h1"):
        with spinal.connect(*_files(folder, case), spinal.Simulation(lockstep=True)) as connection:
            deployment, durations = connection.wait.__self__.deployment, []
            [estimator] = deployment.active.before_step

            def timed(io, estimator=estimator, deployment=deployment, durations=durations):
                sleep_until((due := now_ns() + 20_000_000) - 400_000)
                deployment.active.policy.rehearse()
                while (start := now_ns()) < due:
                    pass
                estimator(io)
                durations.append(now_ns() - start)

            deployment.active.before_step[0] = timed
            started(connection).command(0.5, 0, 0, hold=True)
            connection.wait(8)
        found[case] = percentiles(durations[1:]) | {"first_us": durations[0] / 1000}
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for measure in (accuracy, cost):
            for label, figures in measure(Path(scratch)).items():
                print(f"{label:42}", "  ".join(f"{key} {value}" for key, value in figures.items()))
