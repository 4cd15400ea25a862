"""Several policies in one connection, on virtual time."""

import shutil
import socket
import threading

import numpy as np
import pytest

import spinal
from spinal.runtime import policy_registry
from spinal.runtime.policy_host import loader
from spinal.runtime.recording.recorder import Recorder, RecordingExtras
from spinal.sim_harness import robots
from testkit.policies import faulty_networks
from testkit.processes import BRISK
from testkit.turntable import SPEC, linear_policy, scripted_policy, swaying_policy, write_robot

QUADRUPED = robots.FOLDER / "quadruped"
LOCKSTEP = spinal.Simulation(lockstep=True)
SHOULDER, ELBOW, WRIST, WHEEL = SPEC["joints"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, swaying):
    """`other` has fewer joints in another order, and another rate, pose, limit and observation."""
    folder = tmp_path_factory.mktemp("policies")
    write_robot(folder / "robot.yaml", safety=BRISK, joints={"wrist": {"hold_rad": 0.4}})
    shutil.copy(swaying, folder)
    joints = [WHEEL, ELBOW | {"default_rad": 0.5, "kp": 15, "torque_limit_nm": 6}, SHOULDER]
    weights, ranges = [[5, 0, 0], *[[0] * 3] * 2], [[-0.4, 0.4]] * 3
    linear_policy(
        folder / "other.onnx", ["command"], weights, joints=joints, rate_hz=100, command_ranges=ranges
    )
    return folder


def connect(folder, *names, **options):
    policies = [folder / f"{name}.onnx" for name in names or ("swaying", "other")]
    return spinal.connect(folder / "robot.yaml", policies, LOCKSTEP, **options)


def walk(connection):
    connection.wait_for("idle")
    connection.wait(0.7)
    connection.arm()
    connection.wait_for("ready")
    connection.start()
    assert connection.wait_for("running"), connection.stop_message
    connection.wait(0.1)


def test_a_switch_changes_joints_pose_limits_and_command_and_resets_the_policy(folder):
    with connect(folder) as connection:
        assert (list(connection.policies), connection.policy) == (["swaying", "other"], "swaying")
        walk(connection)
        connection.command(0.9, 0, 0, hold=True)
        connection.wait(0.3)
        connection.switch("other")
        assert (connection.policy, connection.spec.rate_hz) == ("other", 100)
        with pytest.raises(spinal.Refused, match="outside the policy's range"):
            connection.command(0.9, 0, 0)
        connection.wait(1.5)
        joints = connection.joints
        assert joints["wheel"].velocity_rad_s == pytest.approx(5 * 0.4, abs=0.4)
        assert [joints[name].target_rad for name in ("wrist", "elbow")] == [0.4, 0.5]
        assert joints["elbow"].torque_limit_nm == 6
        connection.switch("swaying")
        connection.wait(0.005)
        assert list(connection._servo.io.observation[:2]) == [0, 1]  # its clock begins again
        assert connection.state == "running"


def test_names_must_differ_and_be_known(folder, swaying):
    twice = [folder / "swaying.onnx", swaying]
    with (
        pytest.raises(spinal.Refused, match="same name"),
        spinal.connect(folder / "robot.yaml", twice, LOCKSTEP),
    ):
        pass
    with connect(folder) as connection:
        with pytest.raises(spinal.Refused, match="did you mean 'other'"):
            connection.switch("othr")
        with pytest.raises(spinal.Refused, match="loadable=True"):
            connection.load(swaying)


def posed_policy(folder):
    start = {"poses": [{"joints": {"shoulder": [-1.2, -1.1]}}], "in_place": False}
    swaying_policy(folder / "posed.onnx", start=start)


def test_a_switch_that_is_not_safe_is_refused_with_its_reason(folder):
    swaying_policy(folder / "far.onnx", joints=[SHOULDER | {"default_rad": 1.0}, ELBOW, WRIST, WHEEL])
    swaying_policy(folder / "dial.onnx", joints=[SHOULDER, ELBOW, WRIST, WHEEL | {"mode": "offset", "kp": 5}])
    posed_policy(folder)
    with connect(folder, "swaying", "other", "far", "dial", "posed") as connection:
        walk(connection)
        for name, reason in {"posed": "shoulder is at", "dial": "wind wheel back"}.items():
            with pytest.raises(spinal.Refused, match=reason):
                connection.switch(name)
        connection.stop()
        connection.wait(0.01)
        with pytest.raises(spinal.Refused, match="is stopping"):
            connection.switch("other")
        assert connection.policy == "swaying"
        assert connection.wait_for("idle")
        connection.switch("far")
        walk(connection)
        assert connection.joints["shoulder"].position_rad == pytest.approx(1.0, abs=0.3)


def test_a_start_cannot_slip_between_the_check_of_a_switch_and_its_request(folder, monkeypatch):
    swaying_policy(folder / "far.onnx", joints=[SHOULDER | {"default_rad": 1.0}, ELBOW, WRIST, WHEEL])
    posed_policy(folder)
    with connect(folder, "swaying", "posed", "far") as connection:
        connection.wait_for("idle")
        connection.arm()
        connection.wait_for("ready")
        starter, objection = threading.Thread(target=connection.start), connection._registry._why_not_switch

        def overtaken(policy):
            reason = objection(policy)
            starter.start()
            starter.join(0.05)
            connection.wait(0.01)
            return reason

        with monkeypatch.context() as patch:
            patch.setattr(connection._registry, "_why_not_switch", overtaken)
            connection.switch("far")
            starter.join()
            connection.wait(0.05)
        with pytest.raises(spinal.Refused, match="shoulder is at"):  # the start may be let go at any tick
            connection.switch("posed")
        assert connection.wait_for("running")
        assert connection.joints["shoulder"].position_rad > 0.8


def test_the_word_that_the_robot_is_in_one_default_pose_settles_no_turn_for_another(folder, tmp_path):
    geared = {"drive": "robstride/RS03", "id": 9, "drive_ranges": {"turn_rad": 0.7}}
    robot = write_robot(tmp_path / "robot.yaml", safety=BRISK, joints={"shoulder": geared})
    turned = SHOULDER | {"default_rad": SHOULDER["default_rad"] + 0.7}  # by a turn of the rotor
    far = swaying_policy(tmp_path / "far.onnx", joints=[turned, ELBOW, WRIST, WHEEL])
    with spinal.connect(robot, [folder / "swaying.onnx", far], LOCKSTEP) as connection:
        connection.wait_for("idle")
        connection.confirm_at_rest()
        connection.switch("far")
        connection.arm()
        assert not connection.wait_for("ready")
        assert connection.stop_cause == "turn_unknown"


def test_a_policy_that_is_dropped_while_the_servo_still_has_it_is_recorded_on(folder, tmp_path):
    with connect(folder, record=tmp_path / "run.mcap") as connection:
        connection.recorder.policy_files.drop(0)  # as one that hung is
        for name in ("swaying", "other", "other", "other"):
            connection.wait(0.01)
            connection.recorder.flush()
            connection.switch(name)
        assert connection.recorder.problem is None
        assert list(connection.recorder.policy_files.by_number) == [1]


@pytest.mark.slow
def test_the_reply_to_an_interrupted_load_never_passes_for_the_next(folder, swaying, monkeypatch):
    def interrupt(pipe, *_):
        pipe.recv(1, socket.MSG_PEEK)
        raise KeyboardInterrupt

    with connect(folder, loadable=True) as connection:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(socket, "recv_fds", interrupt)
            connection.load(swaying, "first")
        with pytest.raises(spinal.Refused, match="an earlier load was interrupted"):
            connection.load(swaying, "second")


def test_a_loaded_policy_that_steps_in_every_tick_is_recorded_whole(folder, tmp_path):
    robot = write_robot(tmp_path / "robot.yaml", safety=BRISK, imu={"rate_hz": 1000, "baud": 2_000_000})
    options = {"loadable": True, "record": tmp_path / "run.mcap"}
    with spinal.connect(robot, folder / "swaying.onnx", LOCKSTEP, **options) as connection:
        connection.load(swaying_policy(tmp_path / "quick.onnx", rate_hz=connection.robot.servo_hz))
        connection.switch("quick")
        walk(connection)
        connection.wait(1.5)
        assert connection.state == "running"
    assert connection.recorder.dropped_ticks == 0


def test_a_guarded_arm_switches_only_while_it_is_disabled():
    policies = [robots.FOLDER / "arm" / name for name in ("dqn.onnx", "q-table.onnx")]
    with spinal.connect(robots.FOLDER / "arm/robot.yaml", policies, LOCKSTEP) as connection:
        connection.wait_for("idle")
        connection.switch("q-table")
        with pytest.raises(spinal.Refused, match="arm again"):
            connection.arm()
        connection.wait(0.02)
        connection.confirm_at_rest()
        connection.arm()
        with pytest.raises(spinal.Refused, match="workspace guard"):
            connection.switch("dqn")
        connection.wait_for("ready")
        connection.start()
        connection.wait(1)
        assert connection.state == "running"
        assert connection._servo.exchange.policy == 1


@pytest.mark.slow
def test_a_bad_file_is_refused_and_changes_nothing(folder, swaying, monkeypatch):
    monkeypatch.setattr(loader, "MAX_CPU_S", 0.3)
    (folder / "cut.onnx").write_bytes(swaying.read_bytes()[:200])
    strange = [SHOULDER | {"name": "tail"}, ELBOW, WRIST, WHEEL]
    wide = [{"term": "command", "history": {"ages": list(range(700)), "layout": "by_term", "fill": "copies"}}]
    bad = {
        folder / "none.onnx": "cannot be read",
        folder / "cut.onnx": "truncated",
        faulty_networks.altered(swaying, folder / "altered.onnx"): "does not repeat",
        faulty_networks.looping(swaying, folder / "endless.onnx", 1 << 60): "does it loop",
        faulty_networks.filling(swaying, folder / "hungry.onnx", 1 << 29): "alloc",
        swaying_policy(folder / "strange.onnx", joints=strange): "uses 'tail'",
        scripted_policy(folder / "code.onnx"): "user term 'script'",
        linear_policy(folder / "wide.onnx", wide, np.zeros((2100, 4))): "2,100 observed values",
    }
    with connect(folder, loadable=True) as connection:
        walk(connection)
        before = (
            connection.policies,
            connection._servo.joint_profiles.tobytes(),
            connection._servo.profiles.tobytes(),
        )
        for path, reason in bad.items():
            with pytest.raises(spinal.Refused, match=reason) as refusal:
                connection.load(path, "other")
            assert path.name in str(refusal.value)
        assert (
            connection.policies,
            connection._servo.joint_profiles.tobytes(),
            connection._servo.profiles.tobytes(),
        ) == before
        connection.switch("other")
        connection.wait(0.2)
        assert connection.state == "running"


def test_a_load_replaces_any_but_the_active_policy_up_to_a_limit(folder, swaying, monkeypatch):
    monkeypatch.setattr(policy_registry, "MAX_POLICIES", 3)
    with connect(folder, loadable=True) as connection:
        walk(connection)
        connection.load(spinal.load_policy(swaying), "other")
        connection.load(folder / "other.onnx", "third")
        assert [spec.rate_hz for spec in connection.policies.values()] == [50, 50, 100]
        assert connection.policies["other"] == connection.policies["swaying"]
        for request, reason in [
            (lambda: connection.load(swaying), "is the active policy"),
            (lambda: connection.unload("swaying"), "is the active policy"),
            (lambda: connection.load(swaying, "fourth"), "3 policies are loaded"),
            (lambda: connection.load(swaying, "two\nlines"), "printable"),
            (lambda: (connection.switch("third"), connection.unload("swaying")), "not yet handed over"),
        ]:
            with pytest.raises(spinal.Refused, match=reason):
                request()
        connection.wait(0.01)
        connection.unload("swaying")
        connection.wait(0.1)
        assert (list(connection.policies), connection.state) == (["other", "third"], "running")


@pytest.mark.slow
def test_switches_loads_and_stops_make_one_recording(folder, tmp_path):
    with connect(folder, loadable=True, record=tmp_path / "run.mcap") as connection:
        for _ in range(2):
            walk(connection)
            connection.load(folder / "other.onnx", "new")
            for name in ("other", "new", "swaying"):
                connection.switch(name)
                connection.wait(0.113)
            connection.estop()
            connection.wait_for("stopped")
            connection.reset()
    recording = spinal.load_recording(tmp_path / "run.mcap")
    found = [(each.name, each.steps["observation"].shape[1]) for each in recording.policies.values()]
    assert found == [("swaying", 8), ("other", 3), ("new", 3), ("new", 3)]
    assert set(recording.ticks["policy"]) == set(recording.policies)
    told = [event["text"] for event in recording.events if event["kind"] == "policy"]
    assert told.count("switched to new") == told.count("loaded new") == 2
    assert "unloaded new" in told
    replayed = spinal.replay(recording.path, folder / "other.onnx")
    assert replayed.identical
    assert replayed.policy_steps == sum(len(each.steps) for each in recording.policies.values())
    assert replayed.other.by_joint()["wrist"]["max_difference"] > 0.4
    spinal.report(recording.path, output=tmp_path / "run.html")
    assert "Active policy" in (tmp_path / "run.html").read_text()


@pytest.mark.slow
def test_parts_replay_across_switches_and_the_recorder_stays_as_small(folder, tmp_path, recordings):
    robot = write_robot(
        tmp_path / "robot.yaml", joints={"wrist": {"hold_rad": 0.4}}, recording={"max_gb": 0.001}
    )
    with spinal.connect(robot, folder / "swaying.onnx", LOCKSTEP, loadable=True) as connection:
        connection._registry._recorder = recorder = Recorder(
            connection._registry._deployment, None, RecordingExtras()
        )
        sizes = []
        for turn in range(24):  # more than there are slots
            connection.load(folder / "other.onnx", f"p{turn % 2}")
            connection.switch(f"p{turn % 2}")
            connection.wait(0.6)
            recorder.flush(settled=True)
            sizes.append(len(recorder.policy_files.by_number))
        recorder.finish()
    assert max(sizes) == 3
    assert len(list(recordings.iterdir())) > 2
    assert spinal.replay(recorder.path).identical
    assert spinal.load_recording(recorder.path).policy.spec.rate_hz == 100


@pytest.mark.slow
def test_the_quadruped_switches_100_times_while_walking_with_a_settled_estimate():
    policies = [QUADRUPED / "walk.onnx", QUADRUPED / "walk-delta.onnx"]
    with spinal.connect(QUADRUPED / "robot.yaml", policies, LOCKSTEP) as connection:
        walk(connection)
        connection.command(0.8, 0, 0, hold=True)
        connection.wait(1)
        errors = []
        for turn in range(1, 101):
            connection.switch(policies[turn % 2].stem)
            connection.wait(0.002)
            errors.append(
                np.linalg.norm(
                    connection._servo.io.signals[:3] - connection.simulator.world.measures.linear_velocity
                )
            )
            connection.wait(0.331)
        result = connection.result()
    assert result.stop_cause is None
    assert not result.simulated.fell
    assert result.simulated.mean_velocity[0] == pytest.approx(0.8, abs=0.1)
    assert max(errors[::2]) < 0.1
