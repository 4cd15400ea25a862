"""The tick chooses between classic and FD frames by what the drives answer."""

import pytest

from spinal.common.records import as_array
from spinal.drivers.frames import ERROR
from spinal.drivers.links.can.frame_format import PROTOCOL
from spinal.runtime.loop.states import Phase
from tests.runtime.loop.support.tick_harness import TickHarness

FD_BUSES = {name: {"channel": f"none-{name}", "data_bitrate": 5_000_000} for name in ("front", "rear")}


def fd_flags_until(harness, condition):
    """Return the FD flags of the first frame of each tick that sent any."""
    flags = []
    for _ in harness.ticks(2000):
        if harness.sent:
            flags.append(int(harness.servo.outbox[0].fd_flags))
        if condition():
            return flags
    raise AssertionError(f"still {harness.phase.name}, with {harness.fault}")


def test_frames_are_classic_until_a_drive_has_answered_in_fd():
    harness = TickHarness(buses=FD_BUSES)
    as_array(harness.memory.inbox)["fd_flags"] = 1
    first, *_, last = fd_flags_until(harness, lambda: harness.phase == Phase.IDLE)
    assert first == 0
    assert last != 0


def test_drives_that_answer_in_classic_frames_are_never_sent_an_fd_frame():
    harness = TickHarness(buses=FD_BUSES)
    assert set(fd_flags_until(harness, lambda: harness.cause or harness.phase == Phase.IDLE)) == {0}


@pytest.mark.parametrize(("can_id", "count"), [(ERROR | PROTOCOL, 1), (ERROR, 0)])
def test_only_a_damaged_frame_from_another_node_is_counted(can_id, count):
    harness = TickHarness()
    harness.hear(0, can_id)
    harness.tick()
    assert harness.servo.codec.buses[0].format.damaged_frames == count


def test_a_drive_without_a_choice_of_fd_is_not_judged_by_its_frames():
    harness = TickHarness()
    for index in range(len(harness.motors)):
        harness.servo.codec.has_choice_of_fd[index] = False
    as_array(harness.memory.inbox)["fd_flags"] = 1
    harness.until_phase(Phase.IDLE)
    assert harness.try_arming() is None
