"""Identification, against dynamics that only the simulator knows."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import spinal
from spinal.calibration.identify import Masses, analysis, identify
from spinal.calibration.identify.excitation import Excitation
from spinal.calibration.identify.rigid_body import RigidBodyModel
from spinal.calibration.session.bench import Bench
from spinal.calibration.session.partial_robot import with_joints
from spinal.calibration.session.person import Interrupted
from spinal.cli.main import app
from spinal.common.errors import Refused
from spinal.common.files import yaml_text
from spinal.robot.device_entries import Measured
from spinal.runtime.workspace.collision import CollisionChecker
from spinal.runtime.workspace.convex_shapes import with_skeleton
from spinal.sim_harness.plant.miswiring import hide_dynamics, miswire
from spinal.sim_harness.simulator import Simulator
from testkit import linked_limb
from testkit.corpus import CORPUS
from testkit.turntable import MODEL, write_robot

ROBOTS = Path(spinal.__file__).parent / "sim_harness/robots"
QUADRUPED, ARM = ROBOTS / "quadruped/robot.yaml", ROBOTS / "arm/robot.yaml"
WEIGHED_LINKS = Masses(tolerance=0.01)


def bench_of(robot, truth, rope=1.0, **variation):
    varied = spinal.Variation(sensor_noise=1, **variation)
    return Bench.simulated(robot, spinal.Simulation(wiring=truth, rope=rope, variation=varied))


def reported(findings, truth):
    """The keys reported for each joint, once each is shown to be right."""
    assert findings.problems == []
    keys = {}
    for (_, name, _), entry in findings.values.items():
        found, true = Measured.model_validate(entry), truth.joints[name].measured
        keys[name] = set(entry) - {"plus_minus"}
        for key in keys[name]:
            close = {"abs": 1000 / truth.servo_hz} if key == "delay_ms" else {"rel": 0.15}
            assert getattr(found, key) == pytest.approx(getattr(true, key), **close), (name, key)
            assert getattr(found.plus_minus, key) > 0
    return keys


def delayed(robot, delay_ms):
    late = {"delay_ms": delay_ms}
    return with_joints(
        robot,
        {name: {"measured": each.measured.model_copy(update=late)} for name, each in robot.joints.items()},
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_hanging_quadruped_gives_its_dynamics_though_its_masses_are_off():
    robot = spinal.load_robot(QUADRUPED)
    bench = bench_of(robot, truth := hide_dynamics(robot, 2), mass_scatter=0.2)
    findings = identify(bench)
    for keys in reported(findings, truth).values():
        assert keys >= {"delay_ms", "friction_nm", "rotor_inertia_kg_m2", "torque_gain"}
    assert sum("e-stop" in each for each in bench.person.told) == 1
    assert max(motor.peak_torque_nm for motor in bench.simulator.world.motors) < 8
    assert "RR_knee" in findings.page
    assert "<h1>Simulated identification" in findings.page


@pytest.mark.slow
def test_weighing_the_robot_shows_an_error_that_all_links_share():
    robot = spinal.load_robot(QUADRUPED)
    bench = bench_of(robot, truth := hide_dynamics(robot, 3), mass_scale=1.19)
    findings = identify(bench, Masses(1.19 * RigidBodyModel(robot).masses_kg.sum()), seconds=40)
    assert all("torque_gain" in keys for keys in reported(findings, truth).values())


@pytest.mark.slow
def test_a_robot_on_the_floor_gets_no_values():
    robot = spinal.load_robot(QUADRUPED)
    findings = identify(bench_of(robot, robot, rope=0.6), seconds=14)
    assert "does not explain" in findings.problems[0]
    assert findings.values == {}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["damiao", "robstride", "mit", "odrive", "moteus"])
@pytest.mark.long
def test_each_family_is_identified_and_a_wheel_is_skipped(family, tmp_path):
    robot = spinal.write_starter(MODEL, tmp_path / "robot.yaml", family).robot
    robot = robot.model_copy(update={"fixed_base": True})
    truth = delayed(hide_dynamics(robot, 1), 4.3)
    findings = identify(bench_of(robot, truth), WEIGHED_LINKS, seconds=30)
    keys = reported(findings, truth)
    assert keys.pop("wheel") == set()
    assert all("delay_ms" in each for each in keys.values())
    assert findings.details["joints"]["wheel"]["friction_nm"]["withheld"] == analysis.WHEEL


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("product", "case"),
    [("go2", "rl_sar_go2_robot_lab"), ("g1", "unitree_rl_lab_g1"), ("h1", "isaac_lab_h1")],
)
def test_a_unitree_robot_is_identified_within_its_standing_gains(shared, tmp_path, product, case):
    model = CORPUS / case / "robot.xml"
    robot = spinal.write_starter(model, tmp_path / "robot.yaml", f"unitree/{product}", interface="lo").robot
    standing = np.array([entry.stand_gains for entry in robot.joints.values()])
    for each in Excitation(robot, RigidBodyModel(robot), 30).passes():
        assert (np.c_[each.kp, each.kd] <= standing + 1e-9).all()
    truth = delayed(hide_dynamics(robot, 1), 4.3)
    keys = reported(identify(bench_of(robot, truth), WEIGHED_LINKS), truth)
    assert all({"delay_ms", "torque_gain"} <= keys[name] for name in robot.joints)


@pytest.mark.slow
def test_a_guarded_arm_with_a_belt_and_unsure_masses_gives_only_its_delay():
    robot = spinal.load_robot(ARM)
    truth = delayed(hide_dynamics(robot, 1), 7.4)
    findings = identify(bench_of(robot, truth, mass_scatter=0.2), seconds=30)
    assert reported(findings, truth) == {"shoulder": {"delay_ms"}, "elbow": {"delay_ms"}}
    assert any("--mass-tolerance" in note for note in findings.notes)


@pytest.mark.slow
def test_the_command_writes_what_it_measured_and_a_page(tmp_path):
    robot = write_robot(tmp_path / "robot.yaml", fixed_base=True)
    result = CliRunner().invoke(app, ["calibrate", "identify", str(robot), "--sim", "--yes"])
    assert result.exit_code == 0, result.output
    assert spinal.load_robot(robot).joints["elbow"].measured.delay_ms == pytest.approx(0, abs=1)
    assert (tmp_path / "robot.identify-sim.html").exists()


def test_the_planned_motion_keeps_within_range_and_clear_of_a_box():
    robot = spinal.load_robot(ARM)
    workspace = robot.workspace.model_validate(
        {"keep_out": {"post": {"x_m": [0.3, 2], "y_m": [0, 2], "z_m": [0, 2]}}}
    )
    narrow = with_joints(robot, {"elbow": {"range_rad": (-1.3, -0.7)}}, workspace=workspace)
    geometry = CollisionChecker(with_skeleton(narrow))
    for each in Excitation(narrow, RigidBodyModel(narrow), 30).passes():
        assert -1.3 < each.targets_rad[:, 1].min() < each.targets_rad[:, 1].max() < -0.7
        assert np.ptp(each.targets_rad[:, 0]) > 0.1
        assert min(geometry.gaps_m(pose).min() for pose in each.targets_rad[::10]) > workspace.margin_m / 2


@pytest.mark.parametrize(("wrist_rad", "blocked"), [(-1.4, True), (0.4, False), (-0.9, False)])
def test_the_way_to_the_home_pose_is_checked_without_a_workspace(tmp_path, wrist_rad, blocked):
    """At -0.9 rad it leans on the post already."""
    post = '<geom name="post" fromto="0.12 -0.12 0.72 0.12 -0.12 0.9"/>'
    text = MODEL.read_text().replace('contype="0" conaffinity="0"', 'contype="1" conaffinity="0"')
    (model := tmp_path / "model.xml").write_text(text.replace("<worldbody>", f"<worldbody>{post}"))
    robot = spinal.load_robot(write_robot(tmp_path / "robot.yaml", model=str(model), fixed_base=True))
    bench = bench_of(robot, robot)
    bench.person.pose("", {"wrist": wrist_rad})
    bench.read(0.05)

    def move(*_, **__):
        raise Interrupted("It would move")

    bench.move = move
    with pytest.raises(Interrupted, match=r"home pose.*post" if blocked else "would move"):
        identify(bench, seconds=8)


def test_nothing_moves_unless_it_is_allowed(tmp_path):
    robot = spinal.load_robot(write_robot(tmp_path / "robot.yaml", fixed_base=True))
    bench = bench_of(robot, robot)
    bench.person.confirm = lambda _: False
    with pytest.raises(Interrupted):
        identify(bench)
    assert not any(motor.peak_torque_nm for motor in bench.simulator.world.motors)


@pytest.mark.parametrize(
    ("path", "kg", "words"), [(QUADRUPED, 24, "far from"), (ARM, 2, "fixed"), (ARM, -1, "weighed")]
)
def test_a_mass_that_cannot_help_is_refused(path, kg, words):
    with pytest.raises(Refused, match=words):
        identify(Bench(spinal.load_robot(path), None), Masses(kg))


def test_the_simulator_takes_measured_values_as_its_truth():
    truth = miswire(spinal.load_robot(QUADRUPED), 1)
    simulator = Simulator(truth, variation=spinal.Variation(motor_gain=2))
    simulator.faults.switch("delay,ms=10")
    for wire, names in zip(simulator.world.buses, simulator.buses.values(), strict=True):
        for name in names:
            joint, true = simulator.plant.model.joint(name), truth.joints[name].measured
            assert (joint.frictionloss, joint.damping) == (true.friction_nm, true.damping_nm_s_rad)
            assert joint.armature == true.rotor_inertia_kg_m2
            assert simulator.motors[name].strength == 2 * true.torque_gain
            assert wire.wanted_delay_ns == pytest.approx((true.delay_ms + 10) * 1e6)


def test_hidden_dynamics_do_not_depend_on_what_was_measured():
    robot = spinal.load_robot(QUADRUPED)
    assert hide_dynamics(hide_dynamics(robot, 5), 1) == hide_dynamics(robot, 1) != hide_dynamics(robot, 2)


@pytest.mark.slow
def test_the_joints_of_a_linkage_give_at_most_their_delay(tmp_path):
    (tmp_path / "limb.xml").write_text(linked_limb.model_text(closed=False))
    (tmp_path / "limb.yaml").write_text(yaml_text(linked_limb.ROBOT | {"model": "limb.xml"}))
    robot = spinal.load_robot(tmp_path / "limb.yaml")
    truth = delayed(hide_dynamics(robot, 1), 3.2)
    keys = reported(identify(bench_of(robot, truth), WEIGHED_LINKS, seconds=30), truth)
    assert keys["pitch"] | keys["roll"] | keys["bend"] | keys["twist"] <= {"delay_ms"}
    assert "torque_gain" in keys["knee"]
