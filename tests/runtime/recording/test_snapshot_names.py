"""The stored names of a replay snapshot cover the servo and its policy, and match earlier releases'."""

from pathlib import Path

import numpy as np
import pytest

import spinal
from spinal.common.records import as_array
from spinal.policies.pipeline.tables import build_memory
from spinal.runtime.policy_host import saved_state
from spinal.runtime.policy_host.stored_names import (
    arrays_of,
    inside,
    packed,
    restore,
    unpacked,
)
from spinal.runtime.recording import snapshot_names
from spinal.runtime.recording.reader import Recording, read_chunks
from spinal.runtime.setup.servo_memory import lay_out

SAMPLE = Path(__file__).parents[2] / "stored" / "format2" / "switch.mcap"
SERVO_LEFT_OUT = {
    # Each tick's inputs, and the rings that the recording is made from.
    *("mailbox", "inbox", "imu_bytes", "results", "tick_samples", "joint_samples", "rings"),
    *("stream.queue", "stream.inbox", "stream.status.waypoints"),
    "io.signals",  # stored signal by signal
    # What the robot file and the policy decide.
    *("settings", "profiles", "joint_profiles", "hinges", "joint_of_drive", "status.policy.sizes"),
    *inside("drives", "actuation stop_method stiffness").values(),
    *inside("joints motors", "per_rad").values(),
    *("gravity", "joints.floats", "motors.floats"),
    *inside("joints motors", "stream").values(),
    *inside("codec", "has_choice_of_fd buses.format.expects_fd").values(),
    # What only messages read.
    *inside("codec.buses.format", "has_replies damaged_frames").values(),
    # What each tick writes before it reads it.
    *("drives.heard", "drives.feedback_requests", "imu.from_link", "imu.from_other_links"),
    *inside("joints motors", "gravity.own_target").values(),
    # Addresses and indices.
    *("drives.encoder", "drives.decoder", "imu.reader.scanner"),
    *("linkages.first", "linkages.count", "members.joint", "outbox.bus"),
    *inside("links", "number first count").values(),
    *inside("codec", "frames_per_tick buses.first_frame buses.frame_count buses.trial_length").values(),
    *inside("joints motors", "drive link_number member policy_index").values(),
}
POLICY_LEFT_OUT = {
    # Tables and indices.
    *inside("memory", "elements slots action_table default_position").values(),
    *inside("memory", "outputs.joint outputs.mode context.imu_yaw_joint context.tip_index").values(),
    *inside("memory", "outputs.action_index outputs.is_binary outputs.threshold").values(),
    # What each step computes afresh.
    *inside("memory", "user_values frame observation action next_state").values(),
}


def paths_in(dtype, path):
    return (
        [leaf for name in dtype.names for leaf in paths_in(dtype[name], f"{path}.{name}")]
        if dtype.names
        else [path]
    )


@pytest.fixture(scope="module")
def tables():
    """By column of the snapshot: the arrays, their stored names, and the paths that are left out."""
    run = spinal.load_recording(SAMPLE)
    servo, memory = lay_out(run.robot, run.policy.spec), build_memory(run.policy.spec, 0)
    return {
        "servo": (
            arrays_of(servo) | {"recent": as_array(servo.joint_samples)},
            snapshot_names.servo_names(servo),
            SERVO_LEFT_OUT,
        ),
        "policy": (
            arrays_of({"memory": memory, "io": {"action": servo.io.action}}),
            saved_state.POLICY,
            POLICY_LEFT_OUT,
        ),
    }


@pytest.mark.parametrize("column", ["servo", "policy"])
def test_every_field_is_either_stored_or_left_out_on_purpose(tables, column):
    arrays, names, left_out = tables[column]
    fields = {leaf for path, array in arrays.items() for leaf in paths_in(array.dtype, path)}
    skipped = {each: {leaf for leaf in fields if f"{leaf}.".startswith(f"{each}.")} for each in left_out}
    assert [each for each, leaves in skipped.items() if not leaves] == []
    assert sorted(names.values()) == sorted(fields.difference(*skipped.values()))


def columns_of(path, column):
    states = (chunk.state for chunk in read_chunks(Recording(path)))
    state = next(each for each in states if each and len(each["policy"]))
    return {(name, values.dtype) for name, values in unpacked(state[column].tobytes()).items()}


@pytest.mark.parametrize("column", ["servo", "policy"])
def test_each_column_of_an_earlier_snapshot_keeps_its_name_and_type(recorded, column):
    assert len(columns_of(SAMPLE, column)) > 30
    assert columns_of(SAMPLE, column) - columns_of(recorded, column) == set()


def test_restoring_names_the_fields_that_the_snapshot_lacks_and_leaves_them_alone():
    fields = {"old": np.zeros(2), "new": np.ones(2), "empty": np.zeros(0)}
    assert restore(fields, packed({"old": np.array([3.0, 4.0]), "gone": np.zeros(1)})) == {"new"}
    assert (fields["old"].tolist(), fields["new"].tolist()) == ([3, 4], [1, 1])
