"""Set-up brings emulated drives from the box to their joints. What it sends is judged from the wire."""

import json

import pytest

import spinal
from spinal.calibration.session.raw_buses import new_frame
from spinal.calibration.setup.adapter import COMMON_RATES
from spinal.calibration.setup.device_writes import log_path
from spinal.common.records import fill
from spinal.sim_harness.emulators import damiao, robstride
from spinal.sim_harness.emulators.factory import reset_to_factory
from spinal.sim_harness.transport import can_bus
from tests.calibration.miswired_turntable import joints
from tests.setup.workbench import GUESSED, Interruption, Workbench
from tests.support.drive_families import fitted

pytestmark = pytest.mark.slow
long = pytest.mark.long

DAMIAO, ROBSTRIDE = "damiao/DM8009", "robstride/RS02"
DRIVES = [DAMIAO, ROBSTRIDE, "mit/AK80-9", "odrive/S1", "moteus/r4"]
both_families = pytest.mark.parametrize("drive", [DAMIAO, ROBSTRIDE])
ONE_BUS = {"buses": {"right": None}, **joints(shoulder=None, wheel=None)}
ONE_JOINT = {"buses": {"right": None}, **joints(shoulder=None, wheel=None, wrist=None)}
FD = {"buses": {"left": {"data_bitrate": 5_000_000}}}
EXTENDED = 1 << 31
LIMP = {bytes.fromhex("fffffffffffffffd"), bytes.fromhex("7fff7ff0000007ff")}  # disable; no gains, no torque


def meaning(can_id, data):
    """Name a frame as Damiao's and RobStride's manuals do."""
    if can_id & EXTENDED:
        kinds = {0: "read", 17: "read", 7: "ID", 18: "write", 22: "save", 23: "rate"}
        return "disable" if can_id >> 24 & 31 == 4 and not data[0] else kinds.get(can_id >> 24 & 31, "other")
    if can_id != 0x7FF:
        return "disable" if data in LIMP else "other"
    if (data[0], data[3]) == (0xAA, 0x55):
        return "other"  # sets the IDs of all drives
    if data[2] == 0x55:
        return {8: "ID", 7: "write", 10: "write", 35: "rate"}.get(data[3], "other")
    return {0x33: "read", 0xCC: "read", 0xAA: "save"}.get(data[2], "other")


def changing_frames(bench):
    meanings = (meaning(can_id, data) for _, can_id, data in bench.sent)
    return [each for each in meanings if each not in ("read", "disable")]


def filed_ids(bench):
    return {name: entry.id for name, entry in bench.robot.joints.items()}


@pytest.mark.parametrize("drive", [DAMIAO, pytest.param(ROBSTRIDE, marks=long)])
def test_new_drives_get_their_ids_and_a_second_run_changes_nothing(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS]).unbox()
    assert bench.run().problems == []
    assert bench.addresses() == {"wrist": 3, "elbow": 2}
    assert changing_frames(bench) == (["ID", "write", "save"] if drive == DAMIAO else ["ID", "save"]) * 2
    logged = [json.loads(line) for line in log_path(bench.path).read_text().splitlines()]
    saved = [(each["old"], each["read_back"]) for each in logged if each["state"] == "saved"]
    expected = [(1, 3), ("0x00", "0x13"), (1, 2), ("0x00", "0x12")]
    assert saved == (expected if drive == DAMIAO else [(127, 3), (127, 2)])
    assert {"sign", "zero_rad"} <= set(bench.robot.joints["elbow"].guessed)
    content, bench.sent = bench.path.read_bytes(), []
    assert content.startswith(b"# Mine.\n")
    assert bench.run().problems == changing_frames(bench) == []
    assert bench.path.read_bytes() == content


@long
@both_families
@pytest.mark.parametrize("start", ["unplugged", "all plugged in", "one at a time"])
def test_each_bus_finds_its_adapter_whatever_is_plugged_in(tmp_path, drive, start):
    bench = Workbench(tmp_path, [fitted(drive), GUESSED]).unbox()
    bench.adapters.reverse()
    bench.power(start == "all plugged in")
    bench.keeps_others = start != "one at a time"
    assert bench.run().problems == []
    assert bench.addresses() == filed_ids(bench)
    assert {name: (bus.channel, bus.guessed) for name, bus in bench.robot.buses.items()} == {
        "left": ("left", ()),
        "right": ("right", ()),
    }
    assert bench.robot.servo_hz == 850  # what two slcan adapters carry
    assert "other" not in changing_frames(bench)


@long
def test_two_families_on_adapters_that_are_not_known_yet(tmp_path):
    drives = {"wrist": DAMIAO, "shoulder": ROBSTRIDE, "elbow": DAMIAO, "wheel": ROBSTRIDE}
    bench = Workbench(tmp_path, [fitted(drives), GUESSED, joints(elbow=None, wheel=None)]).unbox()
    assert bench.run().problems == []
    assert bench.addresses() == filed_ids(bench)
    assert [each.channel for each in bench.robot.buses.values()] == ["left", "right"]
    assert changing_frames(bench) == ["ID", "write", "save", "ID", "save"]


@long
@both_families
def test_a_drive_that_must_have_the_factory_id_comes_last(tmp_path, drive):
    factory_id = 1 if drive == DAMIAO else 127
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS, joints(wrist={"id": factory_id})]).unbox()
    assert bench.run().problems == []
    assert bench.addresses() == {"wrist": factory_id, "elbow": 2}


@long
@both_families
@pytest.mark.parametrize("dies_at", [1, 2])
@pytest.mark.parametrize("is_switched_off", [False, True])
def test_set_up_goes_on_after_the_host_died_at_any_write(tmp_path, drive, dies_at, is_switched_off):
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS]).unbox()
    bench.dies_before = lambda *frame: (
        meaning(*frame) not in ("read", "disable") and len(changing_frames(bench)) == dies_at
    )
    with pytest.raises(Interruption):
        bench.run()
    if is_switched_off:
        bench.power(True, *(name for name, motor in bench.motors.items() if motor.powered))
    assert bench.run().problems == []
    assert bench.addresses() == {"wrist": 3, "elbow": 2}
    assert drive != DAMIAO or [each.drive.reply_id for each in bench.motors.values()] == [0x13, 0x12]


@pytest.mark.parametrize("drive", [pytest.param(DAMIAO, marks=long), ROBSTRIDE])
def test_nothing_is_written_without_a_yes(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_JOINT]).unbox()
    bench.power(True)
    content, result = bench.path.read_bytes(), bench.run(accept=lambda _: False)
    assert "left as they are" in result.problems[0]
    assert {each.state for each in result.writes} == {"declined"}
    assert changing_frames(bench) == []
    assert bench.path.read_bytes() == content


@long
@both_families
def test_two_drives_with_one_id_are_named_and_not_written_to(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS]).unbox()
    bench.power(True)
    assert "drives have ID 1" in bench.run(wait_s=0).problems[0]
    assert changing_frames(bench) == []


@long
@both_families
def test_a_drive_that_is_plugged_in_during_the_question_stops_the_write(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS]).unbox()
    result = bench.run(accept=lambda _: bench.power(True) or True)
    assert "several drives have ID" in result.problems[0]
    assert changing_frames(bench) == []


@long
@both_families
def test_a_replaced_motor_takes_its_joints_id_and_only_that_joint_loses_its_zero(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS])
    assert bench.run().problems == []
    reset_to_factory(bench.simulator, joints=["elbow"])
    bench.motors["elbow"].drive.identity += 1
    assert bench.run().problems == []
    assert bench.addresses() == {"wrist": 3, "elbow": 2}
    assert [set(each.guessed) for each in bench.robot.joints.values()] == [set(), {"sign", "zero_rad"}]


@long
@pytest.mark.parametrize(("drive", "bitrate"), [(DAMIAO, 125_000), (ROBSTRIDE, 500_000)])
def test_drives_at_another_bit_rate_are_found_and_set_to_the_files(tmp_path, drive, bitrate):
    filed = [fitted(drive), ONE_BUS]
    bench = Workbench(tmp_path, filed, [*filed, {"buses": {"left": {"bitrate": bitrate}}}])
    result = bench.run()
    assert result.problems == []
    assert [(each.old, each.read_back) for each in result.writes] == [
        (f"{bitrate // 1000} kbit/s", "1 Mbit/s")
    ]
    assert bench.addresses() == {"wrist": 3, "elbow": 2}
    assert [each.bitrate for each in bench.motors.values()] == [1_000_000] * 2


@long
@pytest.mark.parametrize("has_fd_already", [False, True])
def test_new_drives_end_on_can_fd_if_their_bus_has_it(tmp_path, has_fd_already):
    bench = Workbench(tmp_path, [ONE_BUS, FD], rates=COMMON_RATES)
    reset_to_factory(bench.simulator, has_fd_already)
    bench.power(False)
    assert bench.run().problems == []
    assert bench.addresses() == {"wrist": 3, "elbow": 2}
    assert [each.data_bitrate for each in bench.motors.values()] == [5_000_000] * 2


@long
def test_a_kit_that_has_can_fd_keeps_it_and_a_classic_adapter_is_blamed(tmp_path):
    bench = Workbench(tmp_path, [ONE_BUS], [ONE_BUS, FD])
    assert "CAN FD" in bench.run(wait_s=0).problems[0]
    bench = Workbench(tmp_path, [ONE_BUS], [ONE_BUS, FD], COMMON_RATES)
    assert bench.run().problems == changing_frames(bench) == []
    assert bench.robot.buses["left"].data_bitrate == 5_000_000


@long
@both_families
def test_a_wrong_mode_is_corrected(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_BUS])
    right, bench.motors["elbow"].mode = int(bench.motors["elbow"].mode), 2
    result = bench.run()
    assert result.problems == []
    assert [each.setting for each in result.writes] == ["mode"]
    assert bench.motors["elbow"].mode == right


def _with_release_41(bench):
    bench.motors["elbow"].own[damiao.VERSION_TEXT] = int.from_bytes(b"5041", "little")


def _with_another_protocol(bench):
    bench.motors["elbow"].own[robstride.PROTOCOL] = 1


@long
@pytest.mark.parametrize(
    ("drive", "spoil", "words"),
    [
        (DAMIAO, "old_firmware", "V13"),
        (DAMIAO, "boot_fault", "start-up fault"),
        (DAMIAO, _with_release_41, "release 41"),
        (ROBSTRIDE, "old_firmware", "firmware"),
        (ROBSTRIDE, _with_another_protocol, "CANopen or MIT protocol"),
    ],
)
@pytest.mark.parametrize("is_new", [False, True])
def test_what_stands_in_the_way_is_named_and_nothing_is_written(tmp_path, drive, spoil, words, is_new):
    bench = Workbench(tmp_path, [fitted(drive), ONE_JOINT])
    reset_to_factory(bench.simulator, joints=["elbow"] * is_new)
    spoil(bench) if callable(spoil) else bench.simulator.faults.switch(f"{spoil},joint=elbow")
    assert words in bench.run(wait_s=0).problems[0]
    assert changing_frames(bench) == []


@long
@pytest.mark.parametrize("filed", ["robstride/CyberGear", ROBSTRIDE])
def test_a_cybergear_gets_no_save_which_it_would_take_for_a_bit_rate(tmp_path, filed):
    bench = Workbench(tmp_path, [fitted(filed), ONE_JOINT], [fitted("robstride/CyberGear"), ONE_JOINT])
    reset_to_factory(bench.simulator)
    bench.run()
    assert changing_frames(bench) == ["ID"]
    assert bench.addresses() == {"elbow": 2}


@long
@pytest.mark.parametrize("filed", DRIVES)
@pytest.mark.parametrize("true", DRIVES)
def test_no_frame_reaches_a_family_that_could_mishear_it(tmp_path, filed, true):
    bench = Workbench(tmp_path, [fitted(filed), ONE_BUS], [fitted(true), ONE_BUS], COMMON_RATES[:2])
    before, result = bench.settings(), bench.run(wait_s=0)
    assert bool(result.problems) == (filed != true)
    assert (bench.settings(), result.writes) == (before, [])
    heard = [(can_id, data) for _, can_id, data in bench.heard]
    if true.startswith("odrive"):  # node 63 is every node, and its command 31 starts the boot loader
        assert [each for each in heard if each[0] == 0x7FF or each[1] in LIMP] == []
    if true.startswith(("damiao", "mit")):  # any eight bytes to its ID are a command
        assert {data for can_id, data in heard if can_id < 0x7FF and can_id & 0xFF in (2, 3)} <= LIMP


def test_nothing_is_sent_on_a_bus_that_another_program_commands(tmp_path):
    bench, frame = Workbench(tmp_path, [ONE_BUS]), new_frame()
    fill(frame, can_id=3, length=8)
    for tick in range(1, 200):
        can_bus.post(bench.simulator.world, frame, 0, tick * 20_000_000, 1)
    assert "carries commands already" in bench.run().problems[0]
    assert bench.sent == []


@long
def test_swapped_adapters_are_told_apart_by_their_drives(tmp_path):
    swapped = {"left": {"interface": "slcan", "channel": "right"}}
    swapped["right"] = {"interface": "slcan", "channel": "left"}
    bench = Workbench(tmp_path, [{"buses": swapped}], [])
    assert bench.run().problems == changing_frames(bench) == []
    assert [each.channel for each in bench.robot.buses.values()] == ["left", "right"]


@long
@pytest.mark.parametrize("true", [ROBSTRIDE, "mit/AK80-9"])
@pytest.mark.parametrize("filed", [None, DAMIAO])
@pytest.mark.parametrize("confirm", [None, lambda _: False], ids=["no terminal", "not supported"])
def test_a_standing_robot_is_not_disabled_unless_a_person_allows_it(tmp_path, true, filed, confirm):
    bench = Workbench(
        tmp_path, [fitted(filed or true), ONE_BUS], [fitted(true), ONE_BUS], COMMON_RATES[:1]
    ).stand("elbow")
    result = bench.run(wait_s=0, confirm=confirm)
    assert ("terminal" if confirm is None else "Support the robot") in result.problems[0]
    assert {meaning(*frame[1:]) for frame in bench.sent} <= {"read", "other"}
    assert all(each.drive.enabled for each in bench.motors.values())


@long
def test_without_a_terminal_a_robstride_that_carries_no_load_is_set_up(tmp_path):
    bench = Workbench(tmp_path, [fitted(ROBSTRIDE), ONE_JOINT]).unbox()
    bench.power(True)
    assert bench.run(confirm=None).problems == []
    assert bench.addresses() == {"elbow": 2}


@long
def test_a_drive_that_is_smaller_than_was_guessed_lowers_the_continuous_torque(tmp_path):
    guess = joints(elbow={"rated_torque_nm": 8, "max_torque_nm": 10, "guessed": ["drive"]})
    bench = Workbench(tmp_path, [fitted(DAMIAO), ONE_JOINT, guess], [fitted("damiao/DM4310"), ONE_JOINT])
    assert bench.run().problems == []
    elbow = bench.robot.joints["elbow"]
    assert (elbow.drive, elbow.rated_torque_nm) == ("damiao/DM4310", 3.0 * elbow.ratio)


@long
def test_limbs_whose_adapters_cannot_be_told_apart_need_wiring_whatever_is_confirmed(tmp_path):
    twins = joints(wrist=None, wheel=None, shoulder={"id": 2})
    bench = Workbench(tmp_path, [twins])  # the file names neither adapter, as after both were moved
    assert bench.run().problems == []
    left = spinal.confirm(bench.path, "devices", yes=True).left
    assert ["spinal calibrate wiring" in each for each in left if each.startswith("joints.*.bus")] == [True]


@long
@both_families
def test_a_drive_that_loses_power_during_a_write_is_not_saved_and_is_asked_for_again(tmp_path, drive):
    bench = Workbench(tmp_path, [fitted(drive), ONE_JOINT]).unbox()
    bench.dies_before = lambda *frame: meaning(*frame) == "ID" and bench.power(False)
    result = bench.run()
    assert "no longer answers" in result.problems[0]
    assert ([each.state for each in result.writes], changing_frames(bench)) == (["failed"], ["ID"])
    bench.dies_before = None
    assert bench.run().problems == []
    assert bench.addresses() == {"elbow": 2}
