"""The scenario file, and the episodes that follow from it."""

import pytest

from spinal import Refused, load_policy, load_robot
from spinal.sim_harness.validation.episodes import EpisodePlan
from spinal.sim_harness.validation.outcome import EpisodeOutcome
from spinal.sim_harness.validation.result_text import breaks
from spinal.sim_harness.validation.scenario import Scenario, load_scenario, scenario_text
from spinal.sim_harness.validation.task import STAND, UNKNOWN_RANGES, task_of
from spinal.sim_harness.validation.verdict import Sweep, SweepPoint, conclude, rate_of
from testkit.turntable import write_robot


@pytest.fixture
def plan(tmp_path, swaying):
    robot, spec = load_robot(write_robot(tmp_path / "robot.yaml")), load_policy(swaying).spec

    def make(ranges=spec.command_ranges, **sections):
        scenario, changed = Scenario(format=1, **sections), spec.model_copy(update={"command_ranges": ranges})
        return EpisodePlan(
            scenario, task_of(robot, changed, scenario.commands, "scenario.yaml"), floating=True
        )

    return make


def segments_of(plan, group):
    return [segment for name in plan.names(group) for segment in plan.episode(name).segments]


def test_a_written_scenario_reads_back_the_same(tmp_path):
    changed = {
        "commands": {"target_m": [0.1, [0, 1], 0.3]},
        "nominal": {"ground_friction": 0.5, "delay_ms": 1e-5},
    }
    for scenario in Scenario(format=1), Scenario(format=1, **changed):
        (tmp_path / "s.yaml").write_text(scenario_text(scenario))
        assert load_scenario(tmp_path / "s.yaml") == scenario


def test_a_file_as_people_type_it_reads_as_a_clean_one(tmp_path):
    typed = "\ufeffFormat: 1\r\n\r\nsweeps:\r\nnominal:\r\nCommands:\r\n  VX: [5e-1, 1.2]\r\n  vy: 0\r\n"
    (tmp_path / "s.yaml").write_bytes(typed.encode())
    assert load_scenario(tmp_path / "s.yaml") == Scenario(format=1, commands={"vx": (0.5, 1.2), "vy": (0, 0)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1", "format: is missing"),
        ("format: 3", "reads formats 1 to 2"),
        ("format: 1\nrandomized: {}", "did you mean 'randomised'"),
        ("format: 1\ncommands: {vx: [1, 0]}", r"commands.vx: 1 is above 0"),
        ("format: 1\ncommands: {vx: [0, 1, 2]}", r"commands.vx: should be \[low, high\]"),
        ("format: 1\ncommands: {hold_s: [2, 8]}", "make it 4 or more"),
        ("format: 1\nrandomised: {delay_ms: [10, 500]}", "randomised: delay_ms: 500 should be less"),
        ("format: 1\nrandomised: {episodes: 1000000}", "randomised.episodes"),
        ("format: 1\nsweeps: {mass_scale: [0, 1]}", "sweeps: mass_scale: 0 should be greater"),
        ("format: 1\nthresholds: {success_rate: 90}", "thresholds.success_rate"),
        ("format: 1\nthresholds: {delay_margin_ms: 150}", "beyond the search"),
    ],
)
def test_a_bad_scenario_is_refused_by_file_and_field(tmp_path, text, message):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(Refused, match=rf"s\.yaml: .*{message}"):
        load_scenario(tmp_path / "s.yaml")


def test_commands_switch_every_5_to_8_seconds_within_the_narrowed_range(plan):
    segments = segments_of(plan(commands={"vx": (0.5, 0.9)}), "random")
    assert all(5 <= round(segment.end_s - segment.start_s, 6) <= 8 for segment in segments)
    moves = [segment.command for segment in segments if segment.command != STAND]
    assert all(0.5 <= vx <= 0.9 and abs(vy) <= 1 and abs(yaw) <= 1 for vx, vy, yaw in moves)
    assert 0.05 < 1 - len(moves) / len(segments) < 0.3


def test_a_scenario_cannot_widen_the_policys_range(plan):
    with pytest.raises(Refused, match=r"scenario.yaml: commands.vx: .* stay within -1 to 1"):
        plan(commands={"vx": (0.5, 1.2)})


def test_nominal_episodes_visit_each_end_of_an_assumed_range_and_say_so(plan):
    unknown = plan(ranges=None)
    commands = [segment.command for segment in segments_of(unknown, "nominal")]
    assert [(min(axis), max(axis)) for axis in zip(*commands, strict=True)] == list(UNKNOWN_RANGES)
    assert STAND in commands
    assert "vx -0.5 to 1" in unknown.task.notes[0]


def test_randomised_conditions_fill_their_ranges(plan):
    default = plan()
    drawn = [default.episode(name).conditions for name in default.names("random")]
    for variable in default.variables():
        low, high = getattr(default.scenario.randomised, variable) or (0, 0)  # without a range, it is nominal
        values, slack = [getattr(each, variable) for each in drawn], (high - low) / 5
        assert low <= min(values) <= low + slack
        assert high - slack <= max(values) <= high


def test_an_episode_depends_on_its_name_and_the_seed_alone(plan):
    episode = plan().episode("random-7")
    assert plan(randomised={"episodes": 8}, nominal_episodes=1).episode("random-7") == episode
    assert plan(seed=1).episode("random-7").segments != episode.segments


def test_a_sweep_changes_one_variable_of_a_nominal_episode(plan):
    default = plan(nominal={"motor_gain": 0.9})
    nominal, swept = default.episode("nominal-1"), default.episode("mass_scale=1.5-1")
    assert (swept.segments, swept.seed) == (nominal.segments, nominal.seed)
    assert swept.conditions == nominal.conditions.model_copy(update={"mass_scale": 1.5})


@pytest.mark.parametrize("value", [1e-05, 0.1 + 0.2, 30, 30.0])
def test_a_name_carries_its_value_exactly(plan, value):
    assert plan().episode(plan().names("delay_ms", value)[0]).conditions.delay_ms == value


@pytest.mark.parametrize(
    "name", ["7", "random", "randum-1", "random=1-1", "delay_ms-1", "delay_ms=900-0", "delay_ms=e-0"]
)
def test_an_unknown_episode_is_refused(plan, name):
    with pytest.raises(Refused, match=f"episode {name}"):
        plan().episode(name)


@pytest.mark.parametrize(("survived", "episodes"), [(0, 1), (54, 60), (60, 60), (3, 1000)])
def test_the_interval_is_wilsons(survived, episodes):
    from scipy.stats import binomtest

    rate, known = rate_of(survived, episodes), binomtest(survived, episodes).proportion_ci(method="wilson")
    assert (rate.low, rate.high) == pytest.approx(known, abs=1e-9)


@pytest.mark.parametrize("highest_m", [0.05, 0.06])
def test_validation_fails_unless_the_robot_gets_across_the_nominal_terrain(plan, tmp_path, highest_m):
    made = plan(nominal={"rough_m": 0.06})

    class Outcomes(dict):
        def __missing__(self, name):
            episode = made.episode(name)
            is_stuck = episode.group == "rough_m" and episode.conditions.rough_m > highest_m
            return EpisodeOutcome(name, "stuck" if is_stuck else None, "", 1.0, max_tilt_rad=0.0, error=None)

    validation = conclude(made, Outcomes(), load_robot(tmp_path / "robot.yaml"), str)
    problem = "the robot does not get across the terrain: rough_m is 0.06, and it manages 0.045"
    assert validation.problems == ([problem] if highest_m < 0.06 else [])


def test_a_sweep_tells_where_the_robot_stays_up_but_tracks_badly():
    points = [SweepPoint(value, up, 1, 0.1, None, value == 1) for value, up in ((0.1, 0), (0.2, 1), (1, 1))]
    assert breaks("ground_friction", Sweep(tuple(points), 0.1, None)) == "breaks at 0.1; tracks badly at 0.2"
