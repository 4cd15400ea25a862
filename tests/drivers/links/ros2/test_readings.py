"""What the bridge makes of `JointState` messages and of a simulation's clock."""

import math
from contextlib import ExitStack

import pytest

from spinal.drivers.links.ros2 import packets
from spinal.drivers.links.ros2.bridge.readings import MessageOrigin, StateReadings
from spinal.drivers.links.ros2.bridge.simulated_time import SLACK_PERIODS, SimulatedTime
from spinal.drivers.links.shared_clock import open_waiting_clock
from testkit.ros2_control.messages import joint_state

PERIOD_NS = 10_000_000


def slot(readings, number):
    """Return a slot's count, position and velocity."""
    return readings.words[packets.FIRST_JOINT + packets.JOINT_WORDS * number :][:3].tolist()


def test_joints_are_found_by_name_in_any_order_and_among_others():
    readings = StateReadings({"a": 1, "b": 0})
    readings.take_joints(joint_state(1, {"other": 9, "a": 1}, {"other": 9, "a": 2}), 0)
    readings.take_joints(joint_state(1, {"b": 3}, {"b": 4}), 0)
    assert [slot(readings, 0), slot(readings, 1)] == [[1, 3, 4], [1, 1, 2]]


@pytest.mark.parametrize(("time_ns", "position"), [(1, 0.6), (2, math.nan), (2, math.inf)])
def test_a_repeated_stamp_or_no_number_is_no_measurement(time_ns, position):
    readings = StateReadings({"a": 0})
    readings.take_joints(joint_state(1, {"a": 0.5}, {"a": 0}), 0)
    readings.take_joints(joint_state(time_ns, {"a": position}, {"a": 0}), 0)
    assert slot(readings, 0) == [1, 0.5, 0]


@pytest.mark.parametrize(
    "origins", [[("x", None), ("y", None), ("x", None)], [(None, 80), (None, 1), (None, 81)]]
)
def test_a_second_publisher_is_told_by_its_identity_or_by_its_count_and_is_ignored(origins):
    readings = StateReadings({"a": 0})
    for time_ns, (position, origin) in enumerate(zip([0.5, 0.0, 0.6], origins, strict=True), 1):
        readings.take_joints(joint_state(time_ns, {"a": position}, {"a": 0}), 0, MessageOrigin(*origin))
    assert (slot(readings, 0), readings.doubled) == ([2, 0.6, 0], {"a"})


@pytest.mark.parametrize("is_stamped", [True, False])
def test_a_missing_velocity_comes_from_two_positions(is_stamped):
    readings = StateReadings({"a": 0})
    for count, position in enumerate([0.5, 0.52], 1):
        readings.take_joints(joint_state(count * PERIOD_NS * is_stamped, {"a": position}), count * PERIOD_NS)
    assert slot(readings, 0) == pytest.approx([1, 0.52, 2.0])


@pytest.fixture
def simulated():
    with ExitStack() as stack:
        simulated = SimulatedTime(open_waiting_clock(stack), PERIOD_NS)
        simulated.advance([50 * PERIOD_NS])
        simulated.clock.heartbeats, simulated.clock.tick_ns = 1, 0
        yield simulated


def test_time_waits_for_the_oldest_joint_but_not_for_a_silent_one(simulated):
    simulated.take_topic(52 * PERIOD_NS)
    simulated.advance([51 * PERIOD_NS, 52 * PERIOD_NS])
    assert simulated.clock.devices_ns // PERIOD_NS == 1
    simulated.take_topic(60 * PERIOD_NS)
    simulated.advance([51 * PERIOD_NS, 60 * PERIOD_NS])
    assert simulated.clock.devices_ns // PERIOD_NS == 10 - SLACK_PERIODS


def test_time_goes_on_and_never_back_when_the_simulation_is_reset(simulated):
    assert not simulated.take_topic(50 * PERIOD_NS)
    assert simulated.take_topic(0)
    for periods in range(3):
        simulated.advance([periods * PERIOD_NS])
        assert simulated.clock.devices_ns // PERIOD_NS == periods
