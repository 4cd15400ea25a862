import json
import math

import numpy as np
import pytest

from spinal.common.records import fill, record
from spinal.drivers import damiao, mit_frames
from spinal.drivers.drive import Drive, Heard, Order, assign
from spinal.drivers.frames import ERROR, EXTENDED, REMOTE, Frame
from spinal.sim_harness.emulators.mit import read_command

FIELDS = ("position", "velocity", "torque", "kp", "kd")


@pytest.fixture(scope="module")
def vectors(shared):
    return json.loads((shared / "protocols/damiao.vectors.json").read_text())


def drive_of(motor_id, model="DM4310", **values):
    drive = record(Drive)
    fill(drive, can_id=motor_id, reply_id=motor_id + 16, **values)
    damiao.FAMILY.prepare(drive, damiao.MODELS[model], None)
    return drive


def frame_of(can_id, data):
    frame = record(Frame)
    fill(frame, can_id=can_id, length=len(data), payload=bytearray(data.ljust(64, b"\0")))
    return frame


def encoded(drive):
    frame = record(Frame)
    damiao.encode(drive, frame, 0)
    return frame.can_id, frame.payload[:8].tobytes()


def codes(data):
    word = int.from_bytes(data)
    return np.array([word >> 48, *(word >> shift & 0xFFF for shift in (36, 24, 12, 0))])


def test_ranges_match_the_vendors(vectors):
    for model, ranges in vectors["ranges"].items():
        assert tuple(vars(damiao.MODELS[model]).values())[:5] == tuple(ranges.values())


def test_commands_match_the_vendors_bytes(vectors):
    for case in vectors["commands"]:
        drive = drive_of(case["motor_id"], case["model"], order=Order.COMMAND)
        assign(drive.setpoint, case["q"], case["dq"], case["tau"], case["kp"], case["kd"])
        can_id, data = encoded(drive)
        exact = case["case"] in ("zero", "max", "min", "ends", "out_of_range")
        assert can_id == case["can_id"]
        assert abs(codes(data) - codes(bytes.fromhex(case["data_hex"]))).max() <= (not exact), case


def test_feedback_matches_the_vendors_decoder(vectors):
    for case in vectors["feedback"]:
        drive = drive_of(case["motor_id"], case["model"])
        assert (
            damiao.decode(drive, frame_of(case["can_id"], bytes.fromhex(case["data_hex"]))) == Heard.FEEDBACK
        )
        expected = case["q"], case["dq"], case["tau"]
        assert (drive.position, drive.velocity, drive.torque) == pytest.approx(expected, abs=1e-4)
        assert (drive.error or drive.enabled) == case["status"]
        assert drive.temperature_c == max(case["temp_mos_c"], case["temp_coil_c"])


def test_special_and_register_frames_match_the_vendors_bytes(vectors):
    orders = {"enable": Order.ENABLE, "disable": Order.DISABLE, "clear_fault": Order.CLEAR_FAULT}
    operations = {"read_register": damiao.READ, "write_register": damiao.WRITE}
    compared = set()
    for case in vectors["special"]:
        expected, frame = bytes.fromhex(case["data_hex"]), record(Frame)
        if case["name"] in orders:
            assert encoded(drive_of(case["motor_id"], order=orders[case["name"]])) == (
                case["can_id"],
                expected,
            )
            compared.add(case["name"])
        elif case["name"] in operations and isinstance(case.get("value", 0), int):
            operation = operations[case["name"]]
            damiao.put_register(frame, case["motor_id"], operation, case["register"], case.get("value", 0))
            assert frame.payload[:8].tobytes() == expected
            compared.add(case["name"])
    assert compared == {*orders, *operations}


def test_register_replies_are_settings_and_never_joint_state(vectors):
    for case in vectors["register_replies"]:
        frame = frame_of(case["can_id"], bytes.fromhex(case["data_hex"]))
        assert damiao.decode(drive_of(case["motor_id"], order=Order.COMMAND), frame) == Heard.NOTHING
        step = list(zip(damiao.SETUP_OPERATIONS, damiao.SETUP_REGISTERS, strict=True)).index(
            (damiao.READ, case["register"])
        )
        drive = drive_of(case["motor_id"], "DM3507", order=Order.CONFIGURE, setup_step=step)
        assert damiao.decode(drive, frame) == Heard.SETTING
        read = {9: drive.objection_value / 0.05, 21: drive.scales.position.high, 23: drive.scales.torque.high}
        assert read[case["register"]] == pytest.approx(case["value"])


@pytest.mark.parametrize("model", damiao.MODELS)
def test_any_setpoint_arrives_as_the_nearest_that_fits_and_never_as_a_special_frame(model):
    rng = np.random.default_rng(0)
    host, motor = drive_of(1, model, order=Order.COMMAND), drive_of(1, model)
    for _ in range(100):
        for name in FIELDS:
            high = host.scales[name].high
            choices = [rng.uniform(-1.2, 1.2) * high, high, math.inf, -math.inf, math.nan]
            host.setpoint[name] = rng.choice(choices, p=[0.5, 0.35, 0.05, 0.05, 0.05])
        frame = frame_of(*encoded(host))
        assert not mit_frames.is_special(frame)
        read_command(motor, frame, motor.setpoint)
        for name in FIELDS:
            scale, wanted = host.scales[name], np.nan_to_num(host.setpoint[name])
            assert abs(motor.setpoint[name] - np.clip(wanted, scale.low, scale.high)) <= 0.51 * scale.step


@pytest.mark.parametrize("counts_below", [1, 2, 3, 4])
def test_a_saturated_command_does_not_set_the_zero(counts_below):
    drive = drive_of(1, order=Order.COMMAND)
    assign(drive.setpoint, 99, 99, 10 - counts_below * drive.scales.torque.step, 999, 99)
    assert encoded(drive)[1] == b"\xff" * 7 + b"\xfa"


def test_only_a_whole_standard_frame_from_the_drive_is_feedback():
    data = bytes.fromhex("117fff7ff7ff1919")
    assert damiao.decode(drive_of(1), frame_of(17, data)) == Heard.FEEDBACK
    strays = [(17 | flag, data) for flag in (ERROR, EXTENDED, REMOTE)]
    strays += [(17, data[:length]) for length in range(8)] + [(18, data), (17, b"\x12" + data[1:])]
    assert {damiao.decode(drive_of(1), frame_of(*stray)) for stray in strays} == {Heard.NOTHING}


def test_no_position_of_an_enabled_drive_looks_like_a_register_reply():
    for low_byte in (damiao.READ, damiao.WRITE, damiao.SAVE):
        frame = frame_of(17, bytes([0x11, 0, low_byte, 9, 0, 0, 0, 0]))
        assert damiao.decode(drive_of(1), frame) == Heard.FEEDBACK
