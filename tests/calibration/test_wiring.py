"""The wiring step finds each joint's drive and sign, or asks, and moves only within safe limits."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import spinal
from spinal.api.connection import Simulation
from spinal.calibration.session.bench import Bench
from spinal.calibration.session.partial_robot import with_joints
from spinal.calibration.session.person import Interrupted
from spinal.calibration.steps.rough_zero import default_pose, take_rough_zero
from spinal.calibration.wiring import wiring
from spinal.calibration.wiring.inertia import InertiaModel
from spinal.calibration.wiring.motion_text import describe
from spinal.calibration.wiring.motions import explore
from spinal.calibration.wiring.safe_limits import SafeLimits
from spinal.common.errors import Refused
from spinal.robot.calibration_progress import RoughZero
from spinal.robot.device_entries import RangesEntry
from spinal.robot.drive_ratings import with_real_ranges
from spinal.robot.linkages.linkage_entry import LinkageEntry
from spinal.robot.pd_stability import is_stable
from spinal.sim_harness import robots
from spinal.sim_harness.emulators.motor import wake
from spinal.sim_harness.lockstep import Lockstep
from spinal.sim_harness.plant.miswiring import as_assembled, miswire
from tests.calibration.miswired_turntable import bench_of, robot_of

FOLDER = Path(robots.__file__).parent
slow = pytest.mark.slow


def quadruped(**fields):
    return spinal.load_robot(FOLDER / "quadruped/robot.yaml").model_copy(update={"servo_hz": 500.0} | fields)


def arm():
    return spinal.load_robot(FOLDER / "arm/robot.yaml")


def hang(robot, seed=1, turn=None, **told):
    """A miswired robot whose file has the IMU right, unless `turn` spoils that."""
    truth = miswire(robot, seed)
    imu = truth.imu
    if turn:
        mount = Rotation.from_euler(*turn, degrees=True) * Rotation.from_euler("xyz", imu.mount_rpy_deg, True)
        imu = imu.model_copy(update={"mount_rpy_deg": tuple(mount.as_euler("xyz", degrees=True))})
    variation = spinal.Variation(mass_scatter=0.2, sensor_noise=1)
    sim = Simulation(wiring=truth, rope=1, seed=seed, variation=variation)
    bench = Bench.simulated(robot.model_copy(update={"imu": imu, **told}), sim)
    return bench, take_rough_zero(bench, error_rad=0.1)


def assert_right(bench, findings):
    assert findings.problems == []
    for name, entry in bench.simulator.wiring.joints.items():
        for key in ("bus", "id", "sign"):
            assert findings.values["joints", name, key] == getattr(entry, key)
        assert (
            abs(math.remainder(findings.rough["joints", name, "zero_rad"] - entry.zero_rad, entry.turn_rad))
            < 0.21
        )


def assert_fails(findings, text):
    assert text in findings.problems[0]
    assert not findings.values
    assert not findings.rough


def aided(findings):
    return sum(each["aided"] for each in findings.details["joints"].values())


@slow
def test_a_quadruped_is_found_unaided_and_gently_by_a_late_imu_far_from_the_origin():
    bench, reference = hang(quadruped())
    move = bench.move

    def displaced(*arguments, **options):
        trace = move(*arguments, **options)
        turning = np.gradient(trace.ticks["angular_velocity"], axis=0) * bench.robot.servo_hz
        trace.ticks["acceleration"] += np.cross(turning, [0.1, -0.05, 0.08])
        for name in ("acceleration", "angular_velocity"):
            trace.ticks[name] = np.roll(trace.ticks[name], 10, axis=0)
        return trace

    bench.move = displaced
    findings = wiring(bench, reference)
    assert_right(bench, findings)
    assert aided(findings) == 0
    assert bench.person.asked == []
    assert findings.details["imu_lag_s"] == pytest.approx(0.02, abs=0.003)
    assert sum("e-stop" in text for text in bench.person.told) == 1
    assert max(motor.peak_torque_nm for motor in bench.simulator.world.motors) < 10


@slow
def test_linkages_ratios_and_lost_turns_give_no_wrong_answer():
    belt = LinkageEntry(joints=("FL_thigh", "FL_knee"), matrix=((1, 0), (1, 1)))
    changes = {"RR_knee": {"ratio": 1.5}, "RL_knee": {"drive_ranges": RangesEntry(turn_rad=0.7)}}
    bench, reference = hang(with_joints(quadruped(linkages={"belt": belt}), changes), 2)
    for motor in bench.simulator.world.motors:
        wake(motor)
    findings = wiring(bench, reference)
    assert_right(bench, findings)
    assert aided(findings) == 0


@slow
def test_an_imu_that_faces_backwards_is_noticed():
    assert_fails(wiring(*hang(quadruped(), turn=("z", 180))), "off by 180°")


def test_an_imu_on_its_side_is_noticed_before_anything_moves():
    bench, reference = hang(quadruped(), turn=("x", 90))
    assert_fails(wiring(bench, reference), "imu.mount_rpy_deg")
    assert max(motor.peak_torque_nm for motor in bench.simulator.world.motors) == 0


@slow
@pytest.mark.parametrize("fault", ["blocked", "dead"])
def test_a_motor_that_cannot_move_is_named(fault):
    bench, reference = hang(quadruped())
    motor = bench.simulator.world.motors[0]
    if fault == "dead":
        motor.strength = 1e-6
    else:
        bench.simulator.plant.model.dof_frictionloss[motor.dof] = 1000
    assert_fails(wiring(bench, reference), f"Drive front_left/{motor.drive.can_id} hardly moved")


@slow
@pytest.mark.parametrize("after_s", [0, 3])
def test_an_encoder_that_freezes_stops_the_step_within_250_ms_of_half_the_torque(after_s):
    bench = bench_of(robot := robot_of(), faults=[f"frozen_encoder@{after_s},joint=elbow"])
    limits = SafeLimits(robot, InertiaModel(robot, dict.fromkeys(robot.joints, 0.0)))
    motor, strong_ticks = bench.simulator.motors["elbow"], []
    half_nm = limits.torque_nm[list(robot.joints).index("elbow")] / 2
    advance = Lockstep.advance

    def watched(lockstep, seconds):
        for _ in range(round(seconds * 200)):
            advance(lockstep, 0.005)
            if motor.encoder_frozen and abs(motor.drive.torque) > half_nm:
                strong_ticks.append(lockstep.time_s)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted, match="encoder is frozen"):
        patch.setattr(Lockstep, "advance", watched)
        explore(bench, limits, np.ones(4))
    assert strong_ticks[-1] - strong_ticks[0] < 0.25


def test_a_motion_whose_readings_were_lost_is_not_used(monkeypatch):
    bench = bench_of(robot := robot_of())
    limits = SafeLimits(robot, InertiaModel(robot, dict.fromkeys(robot.joints, 0.0)))
    advance = Lockstep.advance

    def with_a_stall(lockstep, seconds):
        advance(lockstep, 4 if 10 < lockstep.time_s < 12 else seconds)

    monkeypatch.setattr(Lockstep, "advance", with_a_stall)
    with pytest.raises(Interrupted, match=r"lost 3\.\d s of this motion's readings"):
        explore(bench, limits, np.ones(4))


@slow
def test_motors_that_lean_on_hard_stops_are_not_taken_for_frozen():
    bench = bench_of(robot := robot_of())
    data = bench.simulator.plant.data
    data.joint("elbow").qpos, data.joint("wrist").qpos, data.joint("shoulder").qpos = 2.5, -1.5, 1.9
    limits = SafeLimits(robot, InertiaModel(robot, dict.fromkeys(robot.joints, 0.0)))
    assert len(explore(bench, limits, np.ones(4))) == 2


@slow
@pytest.mark.parametrize("fault", ["clamped", "other model"])
def test_a_robot_that_does_not_react_as_its_model_is_left_to_the_operator(fault, tmp_path):
    other = tmp_path / "other.xml"
    other.write_text(quadruped().model_path.read_text().replace('axis="1 0 0"', 'axis="0 0 1"'))
    bench, reference = hang(quadruped(), **({"model": str(other)} if fault == "other model" else {}))
    if fault == "clamped":
        bench.simulator.plant.model.dof_armature[:6] = 50
    bench.person.choose = lambda *_: None
    findings = wiring(bench, reference)
    assert_fails(findings, "Nobody could tell")
    assert "does not react as its model" in findings.notes[0]


def test_on_a_fixed_base_every_motor_is_asked_about():
    bench, reference = hang(arm())
    findings = wiring(bench, reference)
    assert_right(bench, findings)
    assert aided(findings) == len(bench.robot.joints)
    showings = [at for at, text in enumerate(bench.person.told) if text.startswith("Watch")]
    assert len(showings) > 1
    assert all("e-stop" in bench.person.told[at + 1] for at in showings[1:])


@slow
@pytest.mark.parametrize(
    ("truly", "guessed", "rough_rad"),
    [({}, (), None), ({"sign": -1}, (), 0.0), ({"zero_rad": 0.5}, (), 0.5), ({}, ("zero_rad",), 0.0)],
)
def test_a_confirmed_zero_stays_unless_the_pose_or_the_wiring_casts_doubt_on_it(truly, guessed, rough_rad):
    robot = with_joints(arm(), {"elbow": {"guessed": guessed}})
    bench = Bench.simulated(robot, Simulation(wiring=with_joints(robot, {"elbow": truly}), rope=1))
    found = wiring(bench, take_rough_zero(bench)).rough.get(("joints", "elbow", "zero_rad"))
    assert found == pytest.approx(rough_rad, abs=0.05)
    assert (found == 0) == ("sign" in truly)


def test_nothing_moves_without_the_operators_permission():
    bench, reference = hang(arm())
    bench.person.confirm = lambda _: False
    assert_fails(wiring(bench, reference), "Nothing was moved")
    assert max(motor.peak_torque_nm for motor in bench.simulator.world.motors) == 0


def test_a_rough_zero_of_other_drives_is_refused():
    with pytest.raises(Refused, match="calibrate rough"):
        wiring(hang(arm())[0], RoughZero(pose_rad={}, motors_rad={}))


@pytest.mark.parametrize(
    ("joint", "sign", "words"),
    [
        (0, 1, "FL_hip turns anticlockwise, seen from the robot's front"),
        (1, 1, "FL_thigh turns anticlockwise, seen from the robot's left"),
        (2, -1, "FL_knee turns clockwise, seen from the robot's left, and so swings forward"),
    ],
)
def test_a_motion_is_described_without_the_models_axes(joint, sign, words):
    robot = quadruped()
    body = InertiaModel(robot, default_pose(robot))
    assert words in describe(body, np.array([0, 0.5, -0.5] * 4), joint, sign, False)


@pytest.mark.parametrize("pd", ["drive", "host"])
@pytest.mark.parametrize("seed", range(5))
def test_any_motor_may_be_on_the_weakest_and_lightest_joint(seed, pd):
    random, robot = np.random.default_rng(seed), quadruped(servo_hz=100.0 * (seed + 1), pd=pd)
    changes = {
        name: {
            "drive": str(random.choice(["mit/AK10-9", "mit/AK70-10"])),
            "ratio": random.uniform(0.5, 4),
            "max_torque_nm": random.uniform(2, 12),
            "inertia_kg_m2": random.uniform(0.002, 0.1),
        }
        for name in robot.joints
    }
    robot = with_joints(robot, changes)
    limits = SafeLimits(robot, InertiaModel(robot, default_pose(robot)))
    for sent in limits.robot_around(np.zeros(12)).joints.values():
        for entry in robot.joints.values():
            torque_nm = sent.max_torque_nm / sent.ranges.torque_nm * entry.ranges.torque_nm * entry.ratio
            assert torque_nm <= entry.max_torque_nm / 2 + 1e-9
    for entry in robot.joints.values():
        inertia = entry.inertia_kg_m2 / entry.ratio**2
        gains = np.array([limits.kp.max(), limits.kd.max()])
        for on_host in (1.0,) if pd == "host" else (0.0, 0.25, 0.5):
            assert is_stable(inertia, 1 / robot.servo_hz, (1 - on_host) * gains, on_host * gains)
        assert limits.torque_nm.max() / inertia * 3 / robot.servo_hz <= 8 * limits.ratio.max() + 1e-9


@slow
@pytest.mark.long
def test_a_quadruped_is_found_unaided_at_100_hz():
    bench, reference = hang(quadruped(servo_hz=100.0))
    findings = wiring(bench, reference)
    assert_right(bench, findings)
    assert aided(findings) == 0
    assert max(motor.peak_torque_nm for motor in bench.simulator.world.motors) < 10


@slow
@pytest.mark.long
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_legs_that_hang_turned_backwards_give_no_wrong_answer(shared, tmp_path, is_shuffled):
    model = shared / "corpus/unitree_rl_gym_g1/robot.xml"
    robot = spinal.write_starter(model, tmp_path / "robot.yaml", "robstride/RS04", buses=2).robot
    robot = robot.model_copy(
        update={"joints": {name: with_real_ranges(each) for name, each in robot.joints.items()}}
    )
    truth = miswire(robot, 0) if is_shuffled else as_assembled(robot, 0)
    robot = robot.model_copy(update={"imu": truth.imu})
    bench = Bench.simulated(robot, Simulation(wiring=truth, rope=1))
    reference = take_rough_zero(bench, error_rad=0.0)
    bench.person.pose("", reference.pose_rad | {"left_hip_yaw_joint": 2.75, "right_hip_yaw_joint": -2.75})
    assert_right(bench, wiring(bench, reference))
