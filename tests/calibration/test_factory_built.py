"""`init`, `check`, calibration and the rig on Unitree's robots, whose maker has fixed wiring and zeros."""

import pytest

import spinal
from spinal.calibration.rig.outcome import KINDS, Metric
from spinal.calibration.session.bench_setup import open_bench, simulation
from spinal.calibration.steps.watch import watch
from spinal.drivers.links.unitree.gains import vendor_gains
from spinal.drivers.links.unitree.robots import ROBOTS
from spinal.runtime.setup.compatibility import guesses, review
from spinal.runtime.setup.gravity import review_gravity
from testkit.corpus import CORPUS, policy_path

G1 = [motor.joint for motor in ROBOTS["g1"].motors.values()]
BODY = (
    '<body pos="0 {y} 0"><joint name="{name}_joint" range="-1 1"/><geom size=".04" mass=".5"/>{more}</body>'
)


def starter(folder, joints, product="g1", hand="", **options):
    """Run `init` on a trunk that carries these joints side by side, with any `hand` on the elbow."""
    more = {"left_elbow": BODY.format(y=0.1, name=hand, more="")} if hand else {}
    bodies = "".join(BODY.format(y=i / 10, name=n, more=more.get(n, "")) for i, n in enumerate(joints))
    (folder / "model.xml").write_text(
        '<mujoco><compiler angle="radian"/><worldbody><body pos="0 0 1"><freejoint/>'
        f'<geom size=".1" pos="0 0 .3" mass="22"/>{bodies}</body></worldbody></mujoco>'
    )
    options = {"interface": "lo"} | options
    return spinal.write_starter(folder / "model.xml", folder / "robot.yaml", f"unitree/{product}", **options)


def test_init_finds_the_slots_in_any_order_guesses_nothing_and_holds_all_but_the_legs(tmp_path):
    written = starter(tmp_path, G1[::-1], hand="thumb")
    joints = written.robot.joints
    assert [(name, each.id) for name, each in joints.items()] == [(f"{n}_joint", i) for i, n in enumerate(G1)]
    assert [each.hold_rad for each in joints.values()] == [None] * 12 + [0.0] * 17
    assert guesses(written.robot) == []
    assert any("a hand" in note and "thumb" in note for note in written.notes)


def test_init_notes_a_model_of_the_legs_alone(tmp_path):
    assert any("lacks up to 17 joints" in note for note in starter(tmp_path, G1[:12]).notes)


def test_init_writes_the_vendors_gains(tmp_path):
    knee = starter(tmp_path, G1).robot.joints["left_knee_joint"]
    assert (*knee.stand_gains, knee.damping_kd) == (150, 4, 3)


def test_a_file_without_gains_gets_the_vendors(tmp_path):
    knee = starter(tmp_path, G1).robot.joints["left_knee_joint"]
    bare = knee.model_copy(update=dict.fromkeys(["stand_kp", "stand_kd", "damping_kd"]))
    assert (*bare.stand_gains, bare.fault_damping_kd(4)) == (150, 4, 3)
    assert bare.model_copy(update={"stand_kp": 200}).stand_gains == (200, 4)


@pytest.mark.parametrize("product", ROBOTS)
def test_each_motor_but_a_wheel_has_gains_that_the_vendor_uses(product):
    for slot, motor in ROBOTS[product].motors.items():
        gains = vendor_gains(product, slot)
        if motor.is_wheel:
            assert not gains
        else:
            assert 20 <= gains.stand_kp <= 300
            assert max(gains.stand_kd, gains.damping_kd) <= 8


def test_the_rig_advises_no_step_that_is_skipped():
    for kind in KINDS:
        text = Metric(kind=kind, value=2, limit=1).problem_text(is_factory_built=True)
        assert not any(f"calibrate {step}" in text for step in ("imu", "wiring", "zero"))


def test_init_guesses_the_interface_unless_it_is_named(tmp_path):
    (line,) = guesses(starter(tmp_path, G1, interface=None).robot)
    assert line.startswith("buses.*.channel")


@pytest.mark.parametrize(
    ("joints", "product", "words"), [(G1, "go2", "no slot in a Go2"), (G1[1:], "g1", "lacks the joint")]
)
def test_init_refuses_the_model_of_another_robot(tmp_path, joints, product, words):
    with pytest.raises(spinal.Refused, match=words):
        starter(tmp_path, joints, product)
    assert not (tmp_path / "robot.yaml").exists()


def test_a_policy_for_the_legs_fits_the_whole_robot_and_no_zero_is_doubted(tmp_path):
    robot = starter(tmp_path, G1).robot
    joints = [
        {"name": name, "default_rad": 0, "kp": 20, "kd": 1, "scale": 1, "mode": "offset"}
        for name in robot.joints
    ]
    spec = spinal.PolicySpec(
        format=1, rate_hz=50, joints=joints[:12], observations=[{"term": "joint_position"}]
    )
    found = review(robot, spec)
    assert found.problems == []
    assert not any("zero_rad" in note for note in found.notes)
    arms = robot.model_copy(update={"fixed_base": True})
    assert not any("zero_rad" in line or ".sign" in line for line in review_gravity(arms).unconfirmed)


@pytest.mark.parametrize("step", ["imu", "rough", "wiring", "zero"])
def test_a_step_that_the_maker_has_done_is_skipped_with_a_reason_even_when_named(tmp_path, step):
    path = starter(tmp_path, G1[:12]).robot.path
    before = path.read_bytes()
    result = spinal.calibrate(step, path, yes=True, echo=lambda _: None)
    (outcome,) = result.steps
    assert (result.ok, outcome.skipped, result.standing[step]) == (True, True, "skipped")
    assert "the maker has" in outcome.notes[0]
    assert path.read_bytes() == before


@pytest.mark.slow
def test_scan_lists_the_motors_and_watch_shows_a_joint_that_a_person_holds(tmp_path):
    robot = starter(tmp_path, G1[:12]).robot
    result = spinal.calibrate("next", robot.path, simulation(robot, True), yes=True, echo=lambda _: None)
    assert [row["id"] for row in result.steps[0].details["buses"]["robot"]["drives"]] == list(range(12))
    assert result.standing["scan"] == "done"
    bench = open_bench(robot, simulation(robot, True), lambda _: None)
    bench.person.pose("", {"left_knee_joint": 0.1})
    readings = watch(bench)
    next(readings)
    bench.person.pose("", {"left_knee_joint": 0.4}, (0.966, 0.0, 0.259, 0.0))
    knee = next(readings)["left_knee_joint"]
    assert (knee.angle_rad, knee.moved_rad) == pytest.approx((0.4, 0.3), abs=1e-3)
    assert bench.simulator.plant.data.qpos[3:7] == pytest.approx((0.966, 0.0, 0.259, 0.0), abs=1e-3)
    readings.close()


def corpus_robot(folder, case, product):
    model = CORPUS / case / "robot.xml"
    return spinal.write_starter(model, folder / "robot.yaml", f"unitree/{product}", interface="lo").robot


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("product", "model", "case"),
    [
        ("go2", "rl_sar_go2_robot_lab", "rl_sar_go2_robot_lab"),
        ("g1", "unitree_rl_lab_g1", "unitree_rl_lab_g1"),
        ("g1", "unitree_rl_lab_g1", "unitree_rl_gym_g1"),  # a policy of the legs, with the arms held
        ("h1", "isaac_lab_h1", "isaac_lab_h1"),
    ],
)
def test_a_published_policy_passes_every_stage_of_the_rig(shared, tmp_path, product, model, case):
    robot = corpus_robot(tmp_path, model, product)
    ladder = spinal.rig(robot.path, policy_path(case, tmp_path), spinal.Simulation(), keep=False)
    assert ladder.problems == []
    assert (len(ladder.ran), ladder.passed, ladder.fell) == (8, True, False)


@pytest.mark.slow
@pytest.mark.long
def test_the_rig_finds_a_zero_that_is_off_and_names_the_makers_calibration(shared, tmp_path):
    case = "rl_sar_go2_robot_lab"
    robot = corpus_robot(tmp_path, case, "go2")
    joints = robot.joints | {
        "FL_calf_joint": robot.joints["FL_calf_joint"].model_copy(update={"zero_rad": 0.4})
    }
    sim = spinal.Simulation(wiring=robot.model_copy(update={"joints": joints}))
    ladder = spinal.rig(robot.path, policy_path(case, tmp_path), sim, keep=False)
    assert ladder.failed == "unpowered"
    assert ladder.problems[0].startswith("FL_calf_joint")
    assert "the maker's own calibration" in ladder.problems[0]


@pytest.mark.slow
@pytest.mark.long
def test_the_waist_is_held_firmly_enough_for_a_policy_of_the_legs(shared, tmp_path):
    robot, policy = (
        corpus_robot(tmp_path, "unitree_rl_lab_g1", "g1"),
        policy_path("unitree_rl_gym_g1", tmp_path),
    )
    result = spinal.run(robot, policy, spinal.Simulation(lockstep=True), command=(0.5, 0, 0), duration_s=8)
    assert (result.stop_cause, result.simulated.fell) == (None, False)
    assert result.simulated.mean_velocity[0] == pytest.approx(0.5, abs=0.07)
