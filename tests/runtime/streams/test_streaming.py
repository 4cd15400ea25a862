"""`spinal.Stream` and `send`, as a program uses them."""

import itertools
import math
import threading

import numpy as np
import pytest
from pytest import approx

import spinal
from spinal.runtime.recording import snapshot
from spinal.runtime.recording.reader import Recording, read_chunks
from spinal.sim_harness import robots
from testkit.estimator_comparison import started
from testkit.streamed_wave import MIDDLE, following_error
from tests.runtime.recording import copies

MANIPULATOR, ARM = (robots.FOLDER / name / "robot.yaml" for name in ("manipulator", "arm"))
QUADRUPED = robots.FOLDER / "quadruped"
LOCKSTEP = spinal.Simulation(lockstep=True)


@pytest.fixture(scope="module")
def arm():
    with spinal.connect(MANIPULATOR, spinal.Stream(start=MIDDLE), LOCKSTEP) as connection:
        yield started(connection)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A run with single targets, a chunk and a lost sender: its recording and the errors of following."""
    path = tmp_path_factory.mktemp("stream") / "run.mcap"
    with spinal.connect(MANIPULATOR, spinal.Stream(start=MIDDLE), LOCKSTEP, record=path) as robot:
        errors = following_error(started(robot), seconds=3)
        assert robot.stream_delay_s == approx(2 / 30, abs=0.002)
        robot.send({"waist": np.linspace(0, 1, 300)}, dt_s=0.01)
        robot.wait(2.5)
        robot.lose_sender()
        assert robot.wait_for("holding")
    return path, errors


def test_the_arm_follows_30_hz_after_its_stated_delay(recorded):
    assert recorded[1].max() < 0.02


def test_a_stream_replays_identically_also_from_a_snapshot_within_a_chunk(recorded, tmp_path, monkeypatch):
    path, resumed, resume = recorded[0], [], snapshot.resume
    assert spinal.replay(path).identical
    chunks = list(read_chunks(Recording(path)))
    last = max(index for index, chunk in enumerate(chunks) if chunk.state)
    assert chunks[last].wire["waypoint_due_ns"].all()
    monkeypatch.setattr(snapshot, "resume", lambda *given: resumed.append(1) or resume(*given))
    part = copies.rewritten(
        path, tmp_path / "part.mcap", lambda index, batch: None if index < last else batch
    )
    assert (spinal.replay(part).difference.where, resumed) == ("ticks", [1])


def test_a_recording_whose_waypoint_names_no_joint_is_damaged(recorded, tmp_path):
    def spoil(_, batch):
        return batch._replace(wire=batch.wire | {"waypoint_joint": batch.wire["waypoint_joint"] + 1})

    with pytest.raises(spinal.Refused, match="is damaged"):
        spinal.replay(copies.rewritten(recorded[0], tmp_path / "spoiled.mcap", spoil))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "there is no target"),
        ({"position": [0, 1]}, r"shape \(2,\); give 7 numbers"),
        ({"position": [0, 1, math.nan, 0, 0, 0, 0]}, "position of elbow is nan"),
        ({"position": np.ones(8)}, r"shape \(8,\); give 7 numbers"),
        ({"position": np.ones(0)}, r"shape \(0,\); give 7 numbers"),
        ({"position": np.array([0, 1, math.nan, 0, 0, 0, 0])[::-1]}, "position of wrist_yaw is nan"),
        ({"position": MIDDLE + 1, "torque": {"elbow": math.inf}}, "torque of elbow is inf"),
        ({"position": {"elbwo": 1}}, "unknown joint 'elbwo'.*elbow"),
        ({"position": {"elbow": "1"}}, "only numbers"),
        ({"position": {"elbow": [1, 2], "waist": [1]}, "dt_s": 0.1}, "as many for each joint"),
        ({"position": [MIDDLE, MIDDLE]}, "give dt_s"),
        ({"position": [MIDDLE], "velocity": [MIDDLE] * 2, "dt_s": 0.1}, "number of rows"),
        ({"position": [MIDDLE], "dt_s": 0}, "dt_s is 0"),
        ({"position": np.zeros((100_001, 7)), "dt_s": 0.1}, "give 1 to 100,000"),
        ({"position": np.ma.masked_equal(MIDDLE + 1, 2)}, "masked values"),
        ({"position": MIDDLE, "age_s": -1}, "age_s is -1"),
    ],
)
def test_bad_targets_are_refused_and_move_nothing(arm, arguments, words):
    before = arm.read_state().target.tolist()
    with pytest.raises(spinal.Refused, match=words):
        arm.send(**arguments)
    arm.wait(0.01)
    assert arm.read_state().target.tolist() == before


@pytest.mark.parametrize("kind", [list, tuple, np.float32, lambda row: np.repeat(row, 2)[::2]])
def test_any_sequence_of_numbers_is_a_target_and_a_dict_leaves_the_other_joints_alone(arm, kind):
    assert arm.send(kind(MIDDLE + 0.01))
    assert arm.send({"elbow": 1})
    arm.wait(0.3)
    assert arm.read_state().target == approx(np.where(MIDDLE == 1, 1, MIDDLE + 0.01))
    arm.send(MIDDLE)
    arm.wait(0.3)


class Series(list):
    """Numbers with labels that are no `Mapping`, like those of pandas."""

    def keys(self):
        return ["gripper", "wrist_roll", "wrist_yaw", "wrist_pitch", "elbow", "shoulder", "waist"]

    def __getitem__(self, key):
        return super().__getitem__(self.keys().index(key))


def test_labelled_numbers_go_by_their_labels_and_not_by_their_order(arm):
    assert arm.send(Series(MIDDLE[::-1]))
    arm.wait(0.3)
    assert arm.read_state().target == approx(MIDDLE)


def test_states_come_at_the_rate_that_is_asked_for(arm):
    assert np.diff([state.tick for state in itertools.islice(arm.states(), 5)]).tolist() == [1] * 4
    times = [state.time_ns for state in itertools.islice(arm.states(30), 16)]
    assert times[-1] - times[0] == approx(0.5e9, abs=arm.diagnostics.period_ns)
    with pytest.raises(spinal.Refused, match="hz is 0"):
        arm.states(0)


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (spinal.Stream(kp=[1, 2, 3]), "kp has 3 values"),
        (spinal.Stream(kd={"elbwo": 1}), "kd: unknown joint 'elbwo'"),
        (spinal.Stream(kp=-1), "cannot be negative"),
        (spinal.Stream(start={"elbow": 9}), "start of elbow is 9"),
        (spinal.Stream(max_speed=0), "max_speed"),
        (spinal.Stream(on_stale="go on"), "should be hold, stop"),
        (spinal.Stream(name="a/b"), "name should be"),
    ],
)
def test_a_bad_stream_is_refused(stream, words):
    with pytest.raises(spinal.Refused, match=words):
        stream.for_robot(ARM)


def test_a_saved_stream_is_a_policy_file_and_no_network_can_become_one(tmp_path):
    spinal.Stream(kp={"elbow": 20}).save(ARM, tmp_path / "stream.onnx")
    checked = spinal.check(tmp_path / "stream.onnx", robot=ARM)
    assert checked.ok, checked.problems
    spec = checked.policy.spec
    assert spec.resolved_joints()[1].kp == 20
    with pytest.raises(ValueError, match="cannot be added to a network"):
        spinal.PolicySpec.model_validate(spec.model_dump() | {"observations": ["joint_velocity"]})


def test_one_gain_is_for_the_turning_joints_unless_it_is_zero():
    for kp, gripper in ((60, 5000), (0, 0)):
        joints = spinal.Stream(kp=kp).for_robot(MANIPULATOR).spec.resolved_joints()
        assert [joint.kp for joint in joints] == [kp] * 6 + [gripper]


def test_a_stream_is_not_compared_with_another_policy(recorded):
    with pytest.raises(spinal.Refused, match="only networks can be compared"):
        spinal.replay(recorded[0], spinal.load_recording(recorded[0]).policy)


def test_a_connection_without_a_stream_refuses_targets(lockstep_robot):
    with pytest.raises(spinal.Refused, match="has no stream"):
        lockstep_robot().connection.send([0, 0, 0, 0])


def test_arming_and_starting_leave_the_arm_where_it_is():
    with spinal.connect(MANIPULATOR, spinal.Stream(), LOCKSTEP) as robot:
        robot.wait_for("idle")
        robot.place_joints({"waist": 0.7})
        assert not robot.send(MIDDLE)
        assert "arm and start first" in robot.warnings[0]
        started(robot).wait(0.3)
        assert robot.read_state().position[:6] == approx([0.7, 0, 0, 0, 0, 0], abs=0.005)


def test_the_workspace_guard_stops_a_stream_before_the_wall_and_finds_the_way_to_rest(tmp_path):
    text = (
        ARM.read_text()
        .replace("[-1.3, -1.1]", "[-1.3, -0.5]")
        .replace("arm.xml", str(ARM.parent / "arm.xml"))
    )
    (path := tmp_path / "robot.yaml").write_text(text)
    with spinal.connect(path, spinal.Stream(), LOCKSTEP, record=tmp_path / "run.mcap") as robot:
        started(robot).send([math.pi, 0])
        robot.wait(2)
        assert 1.7 < robot.read_state().position[0] < math.acos(-0.5)  # the arm is 1 m long
        assert any("'wall'" in line for line in robot.warnings)
        robot.lose_sender()
        robot.wait(1)
        robot.stop()
        assert robot.wait_for("stopped")
        assert robot.read_state().position == approx([-1.047, -1.047], abs=0.05)
    assert spinal.replay(tmp_path / "run.mcap").identical


@pytest.mark.slow
def test_a_quadruped_switches_to_a_stream_and_back_when_that_ceases(tmp_path):
    policies = [QUADRUPED / "walk.onnx", spinal.Stream(on_stale={"switch": "walk"})]
    with spinal.connect(QUADRUPED / "robot.yaml", policies, LOCKSTEP, record=tmp_path / "run.mcap") as robot:
        started(robot).wait(0.5)
        robot.switch("stream")
        robot.wait(0.3)
        assert robot.send(robot.read_state().target)
        robot.wait(1)
        assert (robot.policy, robot.state) == ("walk", "running")
    assert not robot.result().simulated.fell
    assert spinal.replay(tmp_path / "run.mcap").identical


@pytest.mark.slow
@pytest.mark.live
def test_live_states_wake_threads_until_the_connection_ends_and_the_run_replays(tmp_path):
    sim, ticks = spinal.Simulation(clock="waiting"), []
    with spinal.connect(MANIPULATOR, spinal.Stream(start=MIDDLE), sim, record=tmp_path / "run.mcap") as robot:
        reader = threading.Thread(target=lambda: ticks.extend(state.tick for state in robot.states()))
        reader.start()
        assert following_error(started(robot), seconds=2).max() < 0.02
        robot.estop()
    reader.join(10)
    assert not reader.is_alive()
    assert len(ticks) > 100
    assert ticks == sorted(set(ticks))
    assert spinal.replay(tmp_path / "run.mcap").identical
