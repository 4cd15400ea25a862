"""Ramps, limits on targets, and the torque bound."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx

from spinal.runtime import targets, torque
from spinal.runtime.states import Phase
from tests.safety.devices import V_MAX
from tests.safety.rig import HIP, KNEE, WHEEL, at

TICK_S = 0.005
TORQUE_HIP = {"hip": {"mode": "torque", "default_rad": 0.5, "kp": 0, "kd": 0}}


def trace(rig, index, follow=False):
    """A joint's target in each tick of the present phase, and in the first of the next."""
    phase, seen = rig.phase, [rig.target(index)]
    while rig.phase == phase:
        if follow:
            rig.motors[index].position = seen[-1].position
        rig.tick()
        seen.append(rig.target(index))
        assert len(seen) < 400 and not rig.cause
    fields = ("position", "velocity", "torque", "kp", "kd")
    return {field: np.array([getattr(target, field) for target in seen]) for field in fields}


def is_smooth_ramp(values, start, end, ticks):
    """It goes one way from start to end in that many ticks, and begins and ends gently."""
    steps = np.diff(values[: ticks + 1]) / (end - start) * ticks
    arrived = values[0] == approx(start, abs=1e-3) and values[ticks:] == approx(
        end, abs=0.02 * abs(end - start)
    )
    return arrived and steps.min() >= 0 and steps.max() <= 1.51 and max(steps[0], steps[-1]) < 3.1 / ticks


def rising_from(position, **changes):
    rig = at(Phase.IDLE, **changes)
    rig.hip.position, rig.wheel.position = position, 1.0
    rig.arm()
    rig.until_phase(Phase.RISING)
    return rig


@pytest.mark.parametrize("start", [0.3, 0.7])
def test_rising_ramps_from_the_measured_pose_at_a_gentle_speed_with_the_gains_first(start):
    rig = rising_from(start)
    hip = trace(rig, HIP)
    assert np.abs(np.diff(hip["position"])).max() / TICK_S == approx(1.5, abs=0.01)
    assert hip["position"][[0, 20, -1]] == approx(
        [start, 0.5, 0.5] - np.array([0, 0.25 - start / 2, 0]), abs=1e-3
    )
    assert is_smooth_ramp(hip["kp"], 0, 60, 10) and hip["kp"][5] == approx(30, abs=1)
    assert is_smooth_ramp(hip["kd"], 0, 2, 10)
    assert not hip["velocity"].any() and not hip["torque"].any()


def test_a_short_move_still_takes_the_time_that_the_robot_file_asks_for():
    assert rising_from(0.45).until_phase(Phase.READY) == 100


def test_a_joint_that_was_damped_while_others_enabled_keeps_its_damping_as_it_rises():
    rig = at(Phase.ARMING)
    rig.knee.ignores = {"enable"}
    rig.until_phase(Phase.ENABLING)
    rig.run(10)
    rig.knee.ignores = set()
    rig.until_phase(Phase.RISING)
    assert (rig.sent[HIP].kp, rig.sent[HIP].kd) == approx((0, 2), abs=0.01)


def test_a_wheel_is_left_where_it_is_and_does_not_prolong_a_ramp():
    rig = rising_from(0.5)
    assert [rig.sent[WHEEL].torque for _ in rig.ticks(100)] == approx([0] * 20, abs=0.01)
    assert rig.phase == Phase.READY


@pytest.mark.parametrize("limits", [{"speed_rad_s": 0.5}, {"acceleration_rad_s2": 8}])
def test_a_ramp_is_slowed_so_that_it_arrives_within_the_limits_on_targets(limits):
    position = trace(rising_from(0.43, hip={"target_limits": limits}), HIP)["position"]
    order, limit = (1, 0.5) if "speed_rad_s" in limits else (2, 8)
    assert np.abs(np.diff(position, order)).max() / TICK_S**order == approx(0.95 * limit, rel=0.053)
    assert (len(position) - 1) * TICK_S == approx(0.21 if order == 1 else 0.23, abs=0.006)
    assert position[-1] == approx(0.5, abs=2e-3)


def test_ready_holds_the_default_pose_with_the_gains_for_standing():
    rig = at(Phase.READY)
    assert rig.sent[HIP][1:6] == approx((0.5, 0, 60, 2, 0), abs=0.1)


def test_the_gains_move_smoothly_to_those_of_training_before_the_policy_starts():
    hip = trace(at(Phase.SOFTENING), HIP)
    assert is_smooth_ramp(hip["kp"], 60, 40, 40) and is_smooth_ramp(hip["kd"], 2, 1.2, 40)
    assert hip["position"] == approx([0.5] * 41) and not hip["velocity"].any() and not hip["torque"].any()


def test_gains_as_low_as_those_of_a_finger_are_reached_smoothly_too():
    rig = at(Phase.RUNNING, trained={"hip": {"mode": "offset", "default_rad": 0.5, "kp": 0.5, "kd": 0.1}})
    assert rig.target(HIP).kp == approx(0.5, abs=0.2)


def test_a_joint_driven_by_torque_is_held_until_the_first_answer():
    rig = at(Phase.RUNNING, trained=TORQUE_HIP)
    assert (rig.sent[HIP].kp, rig.sent[HIP].kd) == approx((60, 2), abs=0.1)
    rig.answer("hip", torque=7.0)
    rig.tick()
    assert (rig.sent[HIP].kp, rig.sent[HIP].kd, rig.sent[HIP].torque) == approx((0, 0, 7), abs=0.02)


def test_a_joint_driven_by_torque_comes_to_rest_from_where_it_is_whatever_position_the_policy_named():
    rig = at(Phase.BALANCING, trained=TORQUE_HIP)
    rig.answer("hip", position=-30.0, torque=7.0)
    rig.until_phase(Phase.RESTING)
    hip = trace(rig, HIP)
    assert hip["position"] == approx([0.5] * 21, abs=1e-3) and is_smooth_ramp(hip["torque"], 7, 0, 5)


def test_resting_starts_from_the_policys_target_and_lets_its_lead_fade_as_the_gains_rise():
    rig = at(Phase.BALANCING, hip={"rest_rad": 0.1})
    rig.answer("hip", 0.8, 1.0, 2.0)
    rig.until_phase(Phase.RESTING)
    hip = trace(rig, HIP)
    assert [hip[field][0] for field in hip] == approx([0.8, 1.0, 2.0, 40, 1.2])
    assert is_smooth_ramp(hip["velocity"], 1, 0, 20) and is_smooth_ramp(hip["torque"], 2, 0, 20)
    assert (np.diff(hip["position"]) <= 0).all() and np.diff(hip["position"]).min() > -0.03
    assert hip["position"][[40, -1]] == approx([0.3, 0.1], abs=2e-3)


def test_without_a_rest_pose_the_robot_returns_to_where_it_was_armed():
    rig = rising_from(0.42)
    trace(rig, HIP, follow=True)
    rig.controls.stop()
    rig.tick()
    assert trace(rig, HIP)["position"][-1] == approx(0.42, abs=2e-3)


def test_a_continuous_joint_with_stiffness_rests_where_it_is():
    rig = at(Phase.READY, wheel={"stand_kp": 2})
    rig.wheel.position = 0.2
    rig.tick()
    rig.controls.stop()
    rig.tick()
    assert trace(rig, WHEEL)["position"][-1] == approx(0.2, abs=1e-3)


def test_stiffness_fades_before_the_drives_are_disabled():
    hip = trace(at(Phase.RELEASING), HIP)
    assert is_smooth_ramp(hip["kp"], 60, 0, 100) and hip["kd"] == approx([2] * 101, abs=0.01)


def test_the_record_shows_no_gains_and_no_torque_once_the_drives_are_disabled():
    rig = at(Phase.DAMPING)
    rig.hip.velocity = 1.0
    rig.run(10)
    damping = rig.target(HIP)
    assert (damping.position, damping.velocity, damping.torque, damping.kp) == approx(
        (0.5, 0, 0, 0), abs=1e-3
    )
    rig.tick(300)
    assert (rig.target(HIP).kp, rig.target(HIP).kd, rig.joint(HIP).commanded_torque) == (0, 0, 0)


def limited(**limits):
    rig = at(Phase.RUNNING, hip={"target_limits": {"position_rad": [0.2, 0.9]}})
    for name, value in limits.items():
        setattr(rig.joint(HIP).limits, f"target_{name}", value)
    return rig.joint(HIP)


def pursue(joint, position, velocity, ticks):
    joint.from_policy.position, joint.from_policy.velocity = position, velocity
    seen = [(joint.target.position, joint.target.velocity)]
    for _ in range(ticks):
        targets.follow_policy(joint, TICK_S)
        seen.append((joint.target.position, joint.target.velocity))
    return np.array(seen).T


@pytest.mark.parametrize(("wanted", "kept"), [(5.0, 0.9), (-5.0, 0.2), (0.3, 0.3)])
def test_a_target_is_clipped_only_to_limits_that_the_robot_file_states(wanted, kept):
    assert pursue(limited(), wanted, 0, 1)[0][-1] == kept
    assert pursue(at(Phase.RUNNING).joint(HIP), wanted, 0, 1)[0][-1] == wanted


@pytest.mark.parametrize("side", [1, -1])
def test_a_target_moves_at_its_speed_limit_and_stops_on_its_goal(side):
    position, velocity = pursue(limited(speed_rad_s=2.0), 0.5 + 0.095 * side, 9.0 * side, 12)
    assert np.diff(position) * side / TICK_S == approx([2] * 9 + [1, 0, 0])
    assert velocity[1:] == approx([2 * side] * 12)


@pytest.mark.parametrize("side", [1, -1])
def test_a_target_keeps_its_acceleration_limit_and_brakes_neither_late_nor_early(side):
    goal = 0.5 + 0.25 * side
    position, velocity = pursue(limited(acceleration_rad_s2=100.0), goal, 2.0 * side, 30)
    assert np.abs(np.diff([0.5, *position], 2)).max() / TICK_S**2 <= 100 + 1e-6
    assert ((position - goal) * side).max() <= 100 * TICK_S**2 / 8  # at most what one tick cannot resolve
    assert position[20:] == approx([goal] * 11, abs=4e-4)  # 0.1 s is the least that it can take
    assert velocity[:6] * side == approx([0, 0.5, 1, 1.5, 2, 2])


def test_the_limits_on_targets_hold_at_the_servos_rate():
    rig = at(Phase.RUNNING, hip={"target_limits": {"speed_rad_s": 0.5}})
    rig.answer("hip", 0.9)
    assert [rig.sent[HIP].position for _ in rig.ticks(10)] == approx([0.5025, 0.505], abs=5e-4)


def test_a_target_that_was_moving_at_an_estop_starts_the_next_run_at_rest():
    rig = at(Phase.RUNNING, hip={"target_limits": {"acceleration_rad_s2": 8}})
    rig.answer("hip", 0.9, 1.0, 3.0)
    rig.run(60)
    rig.controls.estop()
    rig.tick()
    rig.tick(300)
    rig.recover()
    rig.arm()
    rig.until_phase(Phase.RISING)
    hip = trace(rig, HIP)
    assert hip["position"] == approx([0.5] * 21, abs=3e-4) and not hip["velocity"].any()


def frame_for(rig, index, position, velocity=0.0, torque=0.0):
    """The frame of the next policy step, for a target relative to the joint's position."""
    rig.answer(["hip", "knee", "wheel"][index], rig.motors[index].position + position, velocity, torque)
    rig.policy_step()
    return rig.sent[index]


@pytest.mark.parametrize("side", [1, -1])
def test_the_gains_fade_from_half_the_limit_and_feed_forward_makes_up_the_torque(side):
    rig = at(Phase.RUNNING)
    for wanted, share in ((9, 1), (15, 0.5), (19, 0.1), (21, 0), (1e8, 0)):
        sent = frame_for(rig, KNEE, side * wanted / 25)
        assert sent.torque == approx(side * min(wanted, 20), abs=0.02)
        assert (sent.kp / 25, sent.kd / 0.8) == approx((share, share), abs=0.02)
        assert rig.joint(KNEE).commanded_torque == approx(sent.torque)
    assert rig.joint(KNEE).saturated_ticks == 5 and rig.counters.peak_torque_ratio == approx(1, abs=1e-3)


def test_saturation_outside_a_run_is_not_counted_against_the_policy():
    rig = at(Phase.BALANCING)
    assert frame_for(rig, KNEE, 5.0).torque > 19.9 and rig.joint(KNEE).saturated_ticks == 0


def test_a_joint_that_is_blocked_in_mid_move_stays_within_its_limit():
    for predicted, damping in itertools.product(
        (-12, -9, -4, 0, 4, 9, 9.9, 12), (-30, -2, -0.5, 0, 0.5, 2, 30)
    ):
        share, faded = torque.gain_share(predicted, damping, 10.0), min(1, max(0, 2 - abs(predicted) / 5))
        blocked = abs(predicted + share * damping)
        assert 0 <= share <= faded + 1e-9 and (share == 0 or blocked <= 10 + 1e-9)
        assert share == approx(faded) or blocked == approx(10)  # and no more is taken away than that needs


def test_the_bound_for_a_blocked_joint_uses_the_measured_speed():
    rig = at(Phase.BALANCING)
    rig.hip.velocity = 18.0
    sent = frame_for(rig, HIP, (12 + 1.2 * 18) / 40)
    assert sent.torque == approx(12, abs=0.05) and sent.torque + sent.kd * 18 == approx(30, abs=0.1)


def test_with_pd_on_the_host_a_frame_carries_torque_alone():
    sent = frame_for(at(Phase.RUNNING, hip={"pd": "host"}), HIP, 0.1, 1.0)
    assert (sent.kp, sent.kd, sent.torque) == approx((0, 0, 5.2), abs=0.03)


def test_gains_beyond_the_frame_are_made_up_by_feed_forward_and_still_fade():
    rig = at(Phase.RUNNING, trained={"hip": {"mode": "offset", "default_rad": 0.5, "kp": 800, "kd": 8}})
    for wanted, share in ((12, 1), (22.5, 0.5)):
        sent = frame_for(rig, HIP, (wanted - 4) / 800, 0.5)
        assert (sent.kp, sent.kd, sent.torque) == approx((500 * share, 5 * share, wanted), rel=0.03)


@pytest.mark.parametrize("side", [1, -1])
def test_terms_that_cancel_beyond_the_frames_torque_range_are_sent_as_torque_alone(side):
    sent = frame_for(at(Phase.RUNNING), HIP, 2.0 * side, torque=-75.0 * side)
    assert (sent.kp, sent.kd, sent.torque) == approx((0, 0, 5 * side), abs=0.03)


@pytest.mark.parametrize("side", [1, -1])
def test_near_and_past_the_end_of_the_position_field_stiffness_moves_to_the_host(side):
    rig = at(Phase.IDLE, safety={"encoder_jump_rad": 5})
    rig.knee.lost_turns = -2 * side  # the motor reads 12.57 rad where the joint is at -0.4
    rig.knee.position = -0.4 - 0.3 * side
    rig.arm()
    rig.until_phase(Phase.READY)
    for angle, kp in ((11.9, 50), (12.1, 0), (13.3, 0), (11.9, 50)):
        rig.knee.position = -0.4 + side * (angle - 2 * math.tau) / 2.5
        rig.joint(KNEE).ramp_to.position = rig.knee.position + 0.1
        rig.run(10)
        assert (rig.sent[KNEE].kp, rig.sent[KNEE].torque) == approx((kp, 5), abs=0.4)


def test_a_continuous_joint_gets_its_stiffness_from_the_host():
    rig = at(Phase.READY, wheel={"stand_kp": 2})
    rig.wheel.position = 0.2
    rig.run(10)
    assert (rig.sent[WHEEL].kp, rig.sent[WHEEL].torque) == approx((0, -0.4), abs=0.01)


@pytest.mark.parametrize("side", [1, -1])
def test_a_wheels_position_is_unwrapped(side):
    rig = at(Phase.READY, safety={"encoder_jump_rad": 5})
    for _ in range(8):
        rig.wheel.position += 4.0 * side
        rig.tick()
    rig.tick()
    assert rig.joint(WHEEL).position == approx(32 * side, abs=2e-3) and not rig.cause


def spin(rig, speeds, moved_at=None):
    """The wheel's speed as the servo knows it, after a tick at each speed."""
    for speed in speeds:
        rig.wheel.velocity = speed
        rig.wheel.position += TICK_S * (speed if moved_at is None else moved_at)
        rig.tick()
    return rig.joint(WHEEL).velocity


@pytest.mark.parametrize("side", [1, -1])
def test_a_speed_past_the_feedbacks_range_is_unwrapped_and_a_rebound_or_a_jump_is_not(side):
    rig = at(Phase.IDLE)
    rig.wheel.registers[V_MAX] = 15.0  # 10 rad/s at the joint
    rig.arm()
    rig.until_phase(Phase.ENABLING)
    rig.controls.stop()
    rig.until_phase(Phase.IDLE)
    for speeds, moved_at in (
        ([9, 11, 11], None),
        ([18, 18], None),
        ([9, 9], None),
        ([-3, -3], 3),
        ([3, 3], 30),
    ):
        seen = spin(rig, [speed * side for speed in speeds], moved_at and moved_at * side)
        assert seen == approx(speeds[-1] * side, abs=0.02)


def test_a_rebound_after_lost_replies_is_no_wrapped_speed():
    rig = at(Phase.READY)
    spin(rig, [20, 20])
    rig.wheel.mute = True
    spin(rig, [20, 20])
    rig.wheel.mute = False
    assert spin(rig, [-15, -15]) == approx(-15, abs=0.02)


@pytest.mark.parametrize(("index", "kd"), [(HIP, 2), (KNEE, 3)])
def test_damping_has_the_joints_own_kd_up_to_four_fifths_of_the_limit(index, kd):
    rig = at(Phase.DAMPING)
    motor = rig.motors[index]
    for speed in (0.7 * motor.limit / kd, -0.9 * motor.limit / kd, 1.1 * motor.top_speed):
        motor.velocity = speed
        rig.run(10)
        sent = rig.sent[index]
        assert sent.kind == "damp" and sent.kd == approx(min(kd, 0.8 * motor.limit / abs(speed)), abs=0.01)
        assert rig.joint(index).commanded_torque == approx(sent.torque, abs=0.05)
        assert rig.target(index).kd == approx(sent.kd)


def test_damping_beyond_the_frame_is_recorded_as_what_the_frame_carries():
    rig = at(Phase.RISING, hip={"damping_kd": 9})
    rig.controls.estop()
    rig.tick()
    assert rig.sent[HIP].kd == approx(5, abs=0.01) and rig.target(HIP).kd == approx(5, abs=0.01)


@pytest.mark.parametrize(("speed", "assumed"), [(0, 20), (24, 24)])
def test_a_joint_that_missed_three_replies_is_damped_as_if_at_top_speed(speed, assumed):
    rig = at(Phase.DAMPING)
    rig.hip.velocity = speed
    rig.tick()
    rig.hip.mute = True
    fresh = min(2, 24 / max(speed, 1))
    assert [rig.sent[HIP].kd for _ in rig.ticks(20)] == approx([fresh] * 3 + [24 / assumed], abs=0.01)
