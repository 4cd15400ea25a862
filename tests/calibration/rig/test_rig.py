import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import spinal
from spinal.api.demo import DEMOS
from spinal.calibration.rig import reduced_limits
from spinal.calibration.rig.fingerprint import changes, differences, facts_of, voids
from spinal.calibration.rig.outcome import Metric
from spinal.calibration.rig.session import RigSession, RigTrial
from spinal.calibration.rig.stages.stage_list import STAGES
from spinal.calibration.rig.tolerances import IN_THE_AIR, ON_THE_FLOOR
from spinal.calibration.session.bench import Bench
from spinal.calibration.session.partial_robot import with_joints
from spinal.policies.pipeline.user_terms import load_terms
from spinal.robot.device_entries import Measured
from spinal.runtime.loop.states import Phase
from testkit.corpus import CORPUS, policy_path
from testkit.turntable import write_robot

QUADRUPED, ARM = DEMOS["quadruped"], DEMOS["arm"]
ROUGH = spinal.Variation(mass_scatter=0.2, sensor_noise=1)
SIM = spinal.Simulation()


@pytest.fixture(scope="module")
def robot():
    return spinal.load_robot(QUADRUPED.robot)


@pytest.fixture(scope="module")
def walk():
    return spinal.load_policy(QUADRUPED.policy())


@pytest.fixture(scope="module")
def script(scripted):
    return spinal.load_policy(scripted)


@pytest.fixture
def arm(tmp_path):
    return shutil.copytree(ARM.folder, tmp_path / "arm") / "robot.yaml"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def simulation_with(robot, **joints):
    return spinal.Simulation(wiring=with_joints(robot, joints), variation=ROUGH)


def session_of(robot, policy, sim=SIM, terms=None):
    return RigSession(Bench.simulated(robot, replace(sim, rope=1.0)), policy, terms or {}, False, None)


def attempt(stage, session):
    outcome = session.begin(stage)
    STAGES[stage].run(session)
    return outcome


def states(ladder):
    return [stage.state for stage in ladder.stages]


@pytest.mark.slow
@pytest.mark.long
def test_a_healthy_quadruped_passes_every_stage_with_the_estimator_and_step_actions(robot):
    sim = simulation_with(robot, **{name: {"zero_rad": 0.01} for name in robot.joints})
    ladder = spinal.rig(robot, QUADRUPED.policy("walk-delta"), sim, keep=False)
    assert (ladder.problems, ladder.ran, ladder.passed, ladder.fell) == ([], list(STAGES), True, False)
    assert ladder.progress is ladder.report is None


@pytest.mark.parametrize(
    ("joints", "words"),
    [
        ({"RL_hip": {"sign": 1}}, ["RL_hip", "flipped", "calibrate wiring"]),
        ({"FR_knee": {"zero_rad": 0.3}}, ["FR_knee", "0.20 rad", "calibrate zero"]),
        (
            {"FL_thigh": {"bus": "rear_left"}, "RL_thigh": {"bus": "front_left"}},
            ["RL_thigh moved in its place"],
        ),
    ],
)
def test_a_miswired_joint_is_named_before_anything_is_enabled(robot, walk, joints, words):
    ladder = spinal.rig(robot, walk, simulation_with(robot, **joints), keep=False)
    assert ladder.ran == [ladder.failed] == ["unpowered"]
    assert all(each in ladder.problems[0] for each in words)


def test_an_imu_that_is_turned_about_the_vertical_is_caught(robot, walk):
    imu = robot.imu.model_copy(update={"mount_rpy_deg": (0, 0, 90)})
    ladder = spinal.rig(
        robot, walk, spinal.Simulation(wiring=robot.model_copy(update={"imu": imu})), keep=False
    )
    assert ladder.failed == "unpowered"
    assert "calibrate imu" in ladder.problems[0]


def test_a_slow_bus_is_caught_before_anything_is_enabled(robot, walk):
    session = session_of(robot, walk, simulation_with(robot, RR_hip={"measured": Measured(delay_ms=60)}))
    assert "delay is 61 ms" in attempt("shadow", session).problems[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("measured", "faults", "words"),
    [
        (Measured(torque_gain=0.5), [], "FR_knee: torque to shake it"),
        (Measured(friction_nm=100), [], "FR_knee: "),
        (Measured(), ["delay,ms=60"], "The delay is"),
    ],
)
def test_playback_catches_a_weak_a_blocked_and_a_late_motor(robot, walk, measured, faults, words):
    sim = replace(simulation_with(robot, FR_knee={"measured": measured}), faults=faults)
    assert attempt("playback", session_of(robot, walk, sim)).problems[0].startswith(words)


def test_flailing_stops_the_robot_while_the_stage_runs(tmp_path, script):
    robot = spinal.load_robot(write_robot(tmp_path / "robot.yaml"))
    size = script.spec.action_size()
    scripts = iter([lambda _: np.zeros(size), lambda inputs: np.full(size, np.sin(inputs.step / 2))])
    trial = RigTrial(script, lambda: (lambda run: run.lasting(5), {"script": next(scripts)}), 1.0, IN_THE_AIR)
    session = session_of(robot, script)
    run = session.run_on_robot(trial, session.run_reference(trial))
    assert (run.connection.stop_cause, run.connection.phase) == ("estop", Phase.LATCHED)
    assert run.connection.policy_time_s < 1
    assert any("above the limit" in problem for problem in session.outcome.problems)


@pytest.mark.slow
def test_a_humanoid_beyond_a_limit_keeps_its_balance_until_it_is_held(shared, tmp_path):
    case = "unitree_rl_gym_g1"
    spinal.write_starter(CORPUS / case / "robot.xml", tmp_path / "robot.yaml", "damiao")
    robot, policy = (
        spinal.load_robot(tmp_path / "robot.yaml"),
        spinal.load_policy(policy_path(case, tmp_path)),
    )
    strict = ON_THE_FLOOR | {"speed": ON_THE_FLOOR["speed"]._replace(times=0.0, more=0.01)}
    trial = RigTrial(policy, lambda: (lambda run: run.lasting(2), {}), 0.0, strict)
    session = session_of(robot, policy)
    run = session.run_on_robot(trial, session.run_reference(trial))
    assert robot.needs_support
    assert (run.stopped_at_a_limit, run.connection.stop_cause, session.outcome.fell) == (True, None, False)
    assert run.connection.diagnostics.is_support_confirmed
    assert any("press y" in line for line in session.person.told)


def test_nothing_moves_unless_the_person_agrees(arm, monkeypatch):
    monkeypatch.setattr("spinal.calibration.session.person.SimulatedPerson.confirm", lambda *_: False)
    ladder = spinal.rig(arm, ARM.policy(), SIM, keep=False)
    assert (ladder.ran, ladder.next, ladder.ok) == (["unpowered", "shadow"], "playback", False)
    assert "Nothing was moved" in ladder.problems[0]


@pytest.mark.slow
def test_an_arm_passes_fewer_stages_that_are_remembered_recorded_and_voided(arm):
    def see(policy="dqn", **options):
        return spinal.rig(arm, ARM.policy(policy), SIM, **{"stage": "status"} | options)

    assert see(stage="next").ran == ["unpowered"]
    ladder = see(stage="all")
    assert ladder.ran == ["shadow", "playback", "steps", "suspended"]
    assert ladder.passed
    assert spinal.replay(ladder.stages[-1].attempt.recordings[0]).identical
    assert "Each joint, turned by hand" in arm.with_name("robot.rig-sim.html").read_text()
    assert states(spinal.rig(arm, ARM.policy(), stage="status")) == ["untried"] * 5
    edit(arm, "format: 1", "# A remark.\nformat: 1")
    assert (see().passed, see().changes) == (True, [])
    assert states(see("q-table")) == ["passed"] + ["void"] * 4
    edit(arm, "max_torque_nm: 7", "max_torque_nm: 6")
    assert states(see()) == ["passed"] * 2 + ["void"] * 3
    assert "2 of 5 stages passed" in arm.with_name("robot.rig-sim.html").read_text()
    assert see().as_json()["warning"] is None
    edit(arm, "ratio: 1.75", "ratio: 1.75\n    sign: -1")
    assert see().changes == [
        "joint max_torque_nm of elbow: from 7.0 to 6.0",
        "joint sign of shoulder: from its default to -1",
    ]
    assert "2 things changed" in see().as_json()["warning"]
    assert states(see()) == ["void"] * 5


def test_the_page_sums_up_a_failed_stage_by_its_fault_and_sets_commands_as_code(arm, tmp_path, monkeypatch):
    def fail(session):
        session.outcome.judge(Metric(kind="tracking", joint="shoulder", value=0.1, limit=0.2))
        session.outcome.problems.append("elbow is silent. Run `spinal calibrate wiring`.")

    monkeypatch.setitem(STAGES, "unpowered", replace(STAGES["unpowered"], run=fail))
    spinal.rig(arm, ARM.policy(), SIM, keep=False, report=tmp_path / "rig.html")
    overview = (tmp_path / "rig.html").read_text().partition("<table")[2].partition("</table>")[0]
    assert "elbow is silent. Run <code>spinal calibrate wiring</code>." in overview
    assert "shoulder" not in overview


def test_a_failure_voids_the_stages_above_it(arm, monkeypatch):
    for _ in range(2):
        spinal.rig(arm, ARM.policy(), SIM, stage="next")
    with monkeypatch.context() as patch:
        patch.setattr("spinal.calibration.session.person.SimulatedPerson.pose", lambda *_, **__: None)
        assert spinal.rig(arm, ARM.policy(), SIM, stage="unpowered").failed == "unpowered"
    assert states(spinal.rig(arm, ARM.policy(), SIM, stage="unpowered"))[:2] == ["passed", "void"]


@pytest.mark.parametrize(
    ("change", "lowest"),
    [
        ({"guessed": (), "identity": 7}, None),
        ({"zero_rad": 0.1}, "unpowered"),
        ({"id": 9}, "unpowered"),
        ({"stand_kp": 9.0}, "playback"),
    ],
)
def test_a_change_voids_from_the_lowest_stage_that_depends_on_it(robot, walk, change, lowest):
    before, after = (
        facts_of(each, walk, {}, None) for each in (robot, with_joints(robot, {"FL_hip": change}))
    )
    void = (stage for stage in STAGES for thing in differences(before, after) if voids(thing, stage))
    assert next(void, None) == lowest


def test_a_term_counts_by_its_code_and_not_by_its_comments(tmp_path, robot, script):
    def facts(source):
        (tmp_path / "term.py").write_text(f"{source}\ndef term(inputs):\n    return SIZE\n")
        return facts_of(robot, script, load_terms([f"script={tmp_path}/term.py:term"]), None)

    assert changes(facts("SIZE = 1"), facts("SIZE = 1  # why")) == []
    assert changes(facts("SIZE = 1"), facts("SIZE = 2")) == ["term of script"]


def test_a_weakened_policy_has_a_share_of_the_gains_and_the_actions(walk):
    full, weak = (each.spec.resolved_joints()[1] for each in (walk, reduced_limits.weakened(walk, 0.25, 0.5)))
    assert (weak.kp, weak.kd, weak.scale) == (full.kp / 4, full.kd / 2, full.scale / 2)
    assert weak.default_rad == full.default_rad


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sim": SIM, "stage": "steps"}, "comes after unpowered"),
        ({"sim": SIM, "stage": "standing"}, "has no 'standing'"),
        ({"sim": SIM, "report": ARM.policy()}, "is an input"),
        ({"keep": False}, "always remembered"),
        ({}, "terminal"),
    ],
)
def test_a_refusal_leaves_no_file(arm, options, words):
    with pytest.raises(spinal.Refused, match=words):
        spinal.rig(arm, ARM.policy(), **options)
    assert not list(arm.parent.glob("*.rig*"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps({"format": 1, "simulated": True}), "never stand in"),
        (json.dumps({"format": 2}), "upgrade"),
        ('{"format": 1, "simul', "Delete it"),
    ],
)
def test_progress_that_is_not_this_robots_own_is_refused(arm, content, words):
    arm.with_name("robot.rig.json").write_text(content)
    with pytest.raises(spinal.Refused, match=words):
        spinal.rig(arm, ARM.policy(), stage="status")


@pytest.mark.slow
def test_a_user_term_runs_in_every_stage_and_a_robot_that_does_not_walk_fails_the_last(tmp_path, script):
    robot, size = write_robot(tmp_path / "robot.yaml"), script.spec.action_size()
    terms = {"script": lambda inputs: np.full(size, 0.2 * np.sin(inputs.step / 10))}
    ladder = spinal.rig(robot, script, SIM, terms=terms, keep=False)
    assert ladder.failed == "commands"
    assert "not seen to walk" in ladder.problems[0]
    broken = spinal.rig(robot, script, SIM, terms={"script": lambda _: 1 / 0}, keep=False)
    assert broken.failed == "shadow"
    assert "ZeroDivisionError" in broken.problems[0]
