"""Whole validations of small robots."""

import json
import shlex

import pytest
from typer.testing import CliRunner

import spinal
from spinal.api.connection import as_policy
from spinal.api.validate import run_episode, validate
from spinal.cli.main import app
from spinal.sim_harness.validation.host_gains import host_gain_notes
from spinal.sim_harness.validation.scenario import Scenario, load_scenario
from testkit.turntable import MODEL, scripted_policy, write_robot
from testkit.validation_cases import NO_SWEEPS, SHORT, write_arm, write_scenario
from tests.reports.page_reader import Page, read_report

pytestmark = pytest.mark.slow
FRICTIONS = NO_SWEEPS | {"episodes": 1, "joint_friction_nm": [0.1, 25]}


class Interrupted(Exception):
    pass


def interrupt_after(count):
    def progress(done, _total):
        if done >= count:
            raise Interrupted

    return progress


def spinal_command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    return write_arm(tmp_path_factory.mktemp("arm"))


def test_an_arm_is_scored_on_reaching_and_torque_alone(arm, tmp_path):
    sweeps = NO_SWEEPS | {"episodes": 1, "ground_friction": [1], "joint_friction_nm": [0.1, 25]}
    result = spinal_command(
        "validate", *arm, "--scenario", write_scenario(tmp_path, sweeps=sweeps), "-o", tmp_path, "--json"
    )
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["episodes"]) == (0, True, 6)
    assert list(found["scores"]) == ["reaching", "torque"]
    assert list(found["sweeps"]) == ["delay_ms", "joint_friction_nm"]
    assert found["sweeps"]["joint_friction_nm"]["breaks_above"] == 25
    assert [(each["episode"], each["cause"]) for each in found["failures"]] == [
        ("joint_friction_nm=25-0", "ramp_not_followed")
    ]
    assert json.loads((tmp_path / "validation.json").read_text()) == found


def test_an_arm_without_a_range_gets_targets_that_it_can_reach(tmp_path):
    validation = validate(*write_arm(tmp_path, target=None), write_scenario(tmp_path), workers=1)
    assert validation.passed, validation.problems
    assert "no range of targets" in validation.notes[0]


def test_a_failure_exits_1_and_its_command_reproduces_it_with_a_recording(tmp_path):
    folder = tmp_path / "it's $here"
    folder.mkdir()
    files, scenario = write_arm(folder, gain=-0.5), write_scenario(folder)
    result = spinal_command(
        "validate", *files, "--scenario", scenario, "--seed", 5, "-o", folder, "--workers", 1
    )
    failure = json.loads((folder / "validation.json").read_text())["failures"][1]
    assert (result.exit_code, failure["episode"]) == (1, "random-0")
    assert failure["reproduce"] in result.stdout
    again = spinal_command(*shlex.split(failure["reproduce"])[1:], "--json")
    found = json.loads(again.stdout)
    assert (again.exit_code, found["message"], found["time_s"]) == (1, failure["message"], failure["time_s"])
    assert len(spinal.load_recording(found["recording"]).ticks) > 1000


def test_recording_an_episode_changes_nothing(arm, tmp_path):
    episode = (*arm, "nominal-0", write_scenario(tmp_path, nominal={"delay_ms": 7, "sensor_noise": 1}))
    assert run_episode(*episode, record=tmp_path / "run.mcap") == run_episode(*episode)


def test_the_report_of_an_episode_names_its_delay_pushes_and_conditions(swaying, tmp_path):
    scenario = write_scenario(tmp_path, nominal={"delay_ms": 7, "push_m_s": 0.1, "mass_scale": 1.1})
    robot = write_robot(tmp_path / "robot.yaml", safety={"ramp_s": 0.3})
    run_episode(robot, swaying, "nominal-0", scenario, record=tmp_path / "run.mcap")
    _, page = read_report(tmp_path, tmp_path / "run.mcap")
    for words in ("Episode nominal-0", "delay (ms=7)", "push (for_s=0.2", "mass_scale=1.1"):
        assert words in page.text


@pytest.mark.parametrize("pd", ["drive", "host"])
def test_the_result_says_when_the_delay_is_inside_a_pd_loop_on_the_host(tmp_path, pd):
    files = write_arm(tmp_path, joints={"shoulder": {"pd": pd, "inertia_kg_m2": 0.07}})
    notes = validate(*files, write_scenario(tmp_path), episodes=1, workers=1).notes
    assert ["gains of shoulder act on the host" in note for note in notes] == [True] * (pd == "host")


def test_the_result_says_that_a_drive_without_gains_has_its_pd_on_the_host(swaying, tmp_path):
    robot = spinal.write_starter(MODEL, tmp_path / "robot.yaml", "odrive").robot
    assert "act on the host" in host_gain_notes(robot, as_policy(swaying).spec)[0]


def test_the_delay_margin_is_the_last_delay_before_the_first_failure(tmp_path):
    search = {"delay_search": {"up_to_ms": 40}, "thresholds": {"delay_margin_ms": 40}}
    validation = validate(
        *write_arm(tmp_path, gain=5), write_scenario(tmp_path, **search), episodes=1, workers=1
    )
    survived = {point.value: point.survived for point in validation.sweeps["delay_ms"].points}
    margin_ms = validation.delay_margin_ms
    assert 0 < margin_ms < 40
    assert all(count for delay_ms, count in survived.items() if delay_ms <= margin_ms)
    assert survived[margin_ms + 2] == 0
    assert f"the delay margin is {margin_ms:g} ms, below 40 ms" in validation.problems
    assert "the delay is outside the range" in validation.likeliest_cause


@pytest.mark.parametrize(
    ("gain", "changes", "cause", "command", "tile"),
    [
        (
            5,
            {"nominal": {"delay_ms": 80}, "delay_search": {"up_to_ms": 40}},
            "the nominal delay of 80 ms exceeds the margin",
            "spinal calibrate identify",
            "delay margin",
        ),
        (
            0.5,
            {"nominal": {"joint_friction_nm": 25}, "sweeps": FRICTIONS},
            "the nominal joint friction is 25 N·m",
            "--episode nominal-0",
            "nominal success",
        ),
        (
            0.5,
            {"randomised": {"joint_friction_nm": [24, 25]}, "sweeps": FRICTIONS},
            "in 1 of the 1 failed randomised episodes, the joint friction",
            "--episode random-0",
            "randomised success",
        ),
        (-0.5, {"nominal": {"delay_ms": 5}}, "the policy fails on this model", "nominal-0", "reaching"),
        (
            0.5,
            {"thresholds": {"rated_torque_share": 1e-4}},
            "the torque score",
            "episode nominal-0",
            "torque",
        ),
    ],
)
def test_a_failed_verdict_leads_with_its_cause_and_the_next_command(
    tmp_path, gain, changes, cause, command, tile
):
    files = *write_arm(tmp_path, gain), write_scenario(tmp_path, **changes)
    validation = validate(*files, output=tmp_path, episodes=1, workers=1)
    assert validation.likeliest_cause.startswith(cause)
    assert command in validation.next_command
    source = (tmp_path / "report.html").read_text()
    text = Page(source).text
    assert text.index(cause) < text.index(validation.next_command) < text.index("All that failed")
    assert f'<dt>{tile}</dt><dd class="fail"' in source
    assert "its sign" not in text


def test_results_depend_on_neither_workers_nor_what_a_term_remembers(tmp_path):
    scripted = scripted_policy(tmp_path / "policy.onnx", command_ranges=None)
    term = "calls = []\ndef script(inputs):\n    calls.append(1)\n    return [len(calls) / 150, 0, 0, 0]\n"
    (tmp_path / "terms.py").write_text(term)
    files = write_robot(tmp_path / "robot.yaml"), scripted, write_scenario(tmp_path)
    one, three = (
        validate(*files, terms=[f"script={tmp_path}/terms.py:script"], workers=count) for count in (1, 3)
    )
    assert one == three
    assert list(one.scores) == ["posture", "torque"]  # no command to follow, and no feet
    assert one.passed


def test_an_interrupted_validation_resumes_even_from_a_torn_line(arm, tmp_path):
    arguments, options = (*arm, write_scenario(tmp_path)), {"output": tmp_path, "workers": 1}
    whole, counts = validate(*arguments, **options), []
    with pytest.raises(Interrupted):
        validate(*arguments, **options, progress=interrupt_after(3))
    (journal,) = tmp_path.glob("unfinished-*")
    journal.write_bytes(journal.read_bytes()[:-20])
    assert validate(*arguments, **options, progress=lambda done, _: counts.append(done)) == whole
    assert counts[0] == 2
    assert not journal.exists()


def test_it_never_resumes_from_another_model(tmp_path):
    model = tmp_path / "model.xml"
    model.write_text(spinal.load_robot(write_robot(tmp_path / "robot.yaml")).model_path.read_text())
    arguments, counts = (*write_arm(tmp_path, model=str(model)), write_scenario(tmp_path)), []
    with pytest.raises(Interrupted):
        validate(*arguments, output=tmp_path, workers=1, progress=interrupt_after(1))
    model.write_text(model.read_text().replace('mass="2"', 'mass="3"'))
    validate(*arguments, output=tmp_path, workers=1, progress=lambda done, _: counts.append(done))
    assert counts[0] == 0


def test_a_robot_that_never_starts_fails_with_a_report(tmp_path, swaying):
    robot = write_robot(tmp_path / "robot.yaml", name="<script>alert(1)</script>")
    wiring = write_robot(tmp_path / "true.yaml", joints={"wrist": {"id": 9}})
    validation = validate(robot, swaying, Scenario(**SHORT), wiring=wiring, output=tmp_path, workers=1)
    assert not any(score.passed for score in validation.scores.values())
    assert (validation.passed, validation.delay_margin_ms, validation.randomised.rate) == (False, 0, 0)
    words = shlex.split(validation.failures[0].reproduce)
    used, given = load_scenario(words[words.index("--scenario") + 1]), Scenario(**SHORT)
    assert used.model_dump(exclude={"sweeps": {"payload_kg"}}) == given.model_dump(
        exclude={"sweeps": {"payload_kg"}}
    )
    assert str(wiring) in words
    assert "<script>alert" not in (tmp_path / "report.html").read_text()


def test_a_fixed_base_without_a_target_is_scored_on_torque_alone(tmp_path, swaying):
    robot = write_robot(tmp_path / "robot.yaml", fixed_base=True)
    validation = validate(robot, swaying, write_scenario(tmp_path), output=tmp_path, workers=1)
    assert (validation.passed, list(validation.scores)) == (True, ["torque"])


def test_the_default_scenario_is_written_but_over_no_file(tmp_path):
    assert spinal_command("validate", "--write-scenario", tmp_path / "s.yaml").exit_code == 0
    assert load_scenario(tmp_path / "s.yaml") == Scenario(format=2)
    with pytest.raises(spinal.Refused, match="exists"):
        spinal_command("validate", "--write-scenario", tmp_path / "s.yaml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes"),
        ({"workers": 0}, "--workers 0"),
        ({"ray": "local"}, "HOST:PORT"),
        ({"scenario": Scenario(format=1, commands={"vx": 0.5})}, "commands.vx: does not apply"),
    ],
)
def test_bad_options_are_refused_with_nothing_written(arm, tmp_path, options, message):
    with pytest.raises(spinal.Refused, match=message):
        validate(*arm, output=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
