"""ROS 2 bags, read back with `rosbags` and with rclpy, and held against MuJoCo's kinematics."""

from collections import defaultdict
from pathlib import Path

import mujoco
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation

import spinal
from spinal.common.phase import Phase
from spinal.conversion.bag_file import MessageTemplate, serialize
from spinal.conversion.link_transforms import read_joints
from spinal.drivers.ros import import_ros
from spinal.robot import ros_messages
from spinal.robot.model.urdf_writer import robot_description
from testkit.recordings import rewritten

STORED = Path(__file__).parents[1] / "stored"


def read_bag(recording, folder, **options):
    spinal.convert(recording, folder / "bag.mcap", **options)
    topics = defaultdict(list)
    with AnyReader([folder / "bag.mcap"]) as reader:
        for connection, _, content in reader.messages():
            topics[connection.topic].append(reader.deserialize(content, connection.msgtype))
    return dict(topics)


@pytest.fixture(scope="module")
def bag(walked, tmp_path_factory):
    return read_bag(walked, tmp_path_factory.mktemp("bag"), rate_hz=50)


def stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def row_of(rows, message, original):
    [row] = rows[rows["time_ns"] + original.about["epoch_ns"] == stamp_ns(message)]
    return row


def xyz(vector):
    return np.array([vector.x, vector.y, vector.z])


def turn(quaternion):
    return Rotation.from_quat([*xyz(quaternion), quaternion.w])


def newest_transforms(topics):
    messages = topics["/tf_static"] + topics.get("/tf", [])
    return {each.child_frame_id: each for message in messages for each in message.transforms}


def pose_in(root, frame, transforms):
    if frame == root:
        return np.zeros(3), Rotation.identity()
    place, rotation = pose_in(root, transforms[frame].header.frame_id, transforms)
    own = transforms[frame].transform
    return place + rotation.apply(xyz(own.translation)), rotation * turn(own.rotation)


def test_readings_are_exact_and_stamped_with_their_tick(bag, original):
    joints, imu = bag["/joint_states"][200], bag["/imu"][200]
    tick = row_of(original.ticks, joints, original)
    assert joints.name == original.joints
    assert np.array_equal([joints.position, joints.effort], [tick["position"], tick["torque"]])
    tick = row_of(original.ticks, imu, original)
    assert [imu.orientation.w, *xyz(imu.orientation)] == tick["orientation"].tolist()
    assert imu.header.frame_id == "base_link"
    assert [each.msg for each in bag["/rosout"]] == [each["text"] for each in original.events]


def test_the_transforms_place_every_link_where_mujoco_does(bag, original):
    transforms, model = newest_transforms(bag), mujoco.MjModel.from_xml_path(str(original.robot.model_path))
    data, tick = mujoco.MjData(model), row_of(original.ticks, transforms[model.body(2).name], original)
    truth = row_of(original.truth, transforms["base_link"], original)
    data.qpos[:7] = *truth["position"], *truth["orientation"]
    for name, angle in zip(original.joints, tick["position"], strict=True):
        data.joint(name).qpos = angle
    mujoco.mj_kinematics(model, data)
    for body in range(1, model.nbody):
        place, rotation = pose_in("map", model.body(body).name, transforms)
        assert place == pytest.approx(data.xpos[body], abs=1e-6)
        assert rotation.as_matrix().ravel() == pytest.approx(data.xmat[body], abs=1e-6)


@pytest.mark.parametrize("rate_hz", [2, 60])
def test_odometry_from_what_hardware_records_follows_the_true_path(on_hardware, original, tmp_path, rate_hz):
    odometry = read_bag(on_hardware, tmp_path, rate_hz=rate_hz, from_s=0, to_s=5)["/odom"]
    assert len(odometry) == pytest.approx(5 * min(rate_hz, 50), abs=2)
    epoch_ns = original.about["epoch_ns"]
    ends = np.searchsorted(original.truth["time_ns"] + epoch_ns, [stamp_ns(odometry[k]) for k in (0, -1)])
    start, end = original.truth["position"][ends]
    found = xyz(odometry[-1].pose.pose.position) - xyz(odometry[0].pose.pose.position)
    assert np.linalg.norm(end - start) > 1.5
    assert np.linalg.norm(found - (end - start)) < 0.1 * np.linalg.norm(end - start)


def test_no_topic_is_one_that_commands_a_robot(bag):
    readings = {"/joint_states", "/imu", "/odom", "/tf", "/tf_static", "/diagnostics", "/rosout"}
    assert {each for each in bag if not each.startswith("/recorded/")} == readings | {"/robot_description"}


def test_a_span_has_the_description_too_and_it_is_latched(walked, tmp_path):
    assert "<robot" in read_bag(walked, tmp_path, from_s=4, to_s=4.1)["/robot_description"][0].data
    with AnyReader([tmp_path / "bag.mcap"]) as reader:
        qualities = {each.topic: each.ext.offered_qos_profiles[0] for each in reader.connections}
    latched = {topic for topic, each in qualities.items() if each.durability.name == "TRANSIENT_LOCAL"}
    assert latched == {"/tf_static", "/robot_description"}


def test_a_recording_without_a_model_gives_its_readings_and_says_what_is_missing(walked, tmp_path):
    bare = rewritten(walked, tmp_path / "bare.mcap", hardware=True, model=None, chunks=slice(8))
    assert "--model" in spinal.convert(bare, tmp_path / "bag.mcap").notes[0]
    topics = read_bag(bare, tmp_path, rate_hz=10)
    assert "/joint_states" in topics
    assert not {"/robot_description", "/odom"} & set(topics)


def test_a_urdf_whose_file_has_gone_keeps_its_meshes_and_its_frames(walked, original, tmp_path):
    mesh = '<visual><geometry><mesh filename="package://dog/trunk.dae"/></geometry></visual>'
    urdf = robot_description(original.robot).urdf.replace("</inertial>", f"</inertial>{mesh}", 1)
    moved = rewritten(walked, tmp_path / "moved.mcap", model=urdf, chunks=slice(3))
    topics = read_bag(moved, tmp_path, rate_hz=10)
    assert 'filename="package://dog/trunk.dae"' in topics["/robot_description"][0].data
    for joint in read_joints(urdf, []):
        assert np.isfinite(pose_in("map", joint.child, newest_transforms(topics))[0]).all()


def test_a_drive_that_never_replied_is_not_shown_at_zero_and_a_joint_at_zero_is(walked, tmp_path):
    def at_zero(ticks):
        for name in ("position", "torque", "temperature_c"):
            ticks[name][:, 0] = 0

    def missing(ticks):
        at_zero(ticks)
        ticks["phase"] = Phase.CHECKING

    for edit, is_shown in ((at_zero, True), (missing, False)):
        edited = rewritten(walked, tmp_path / f"{edit.__name__}.mcap", edit=edit, chunks=slice(3))
        assert ("/joint_states" in read_bag(edited, tmp_path, rate_hz=10)) == is_shown


@pytest.mark.parametrize("name", ["format1/switch.mcap", "format2/gravity.mcap"])
def test_each_link_of_a_stored_recording_has_a_path_to_the_map(name, tmp_path):
    topics = read_bag(STORED / name, tmp_path)
    joints = read_joints(topics["/robot_description"][0].data, [])
    assert joints
    for joint in joints:
        assert np.isfinite(pose_in("map", joint.child, newest_transforms(topics))[0]).all()


def test_a_follower_of_a_follower_moves_with_the_measured_joint():
    ends = '<parent link="a"/><child link="b"/><axis xyz="0 2 0"/><origin rpy="0 0 1.5707963268"/>'
    urdf = f"""<robot><joint name="lead" type="prismatic">{ends}</joint>
        <joint name="one" type="prismatic">{ends}<mimic joint="lead" multiplier="-1" offset="0.1"/></joint>
        <joint name="two" type="prismatic">{ends}<mimic joint="one" multiplier="2" offset="0.01"/></joint>
        </robot>"""
    [pose] = read_joints(urdf, ["lead"])[2].poses(np.array([[0.03]]))
    assert pose[:3] == pytest.approx([-0.15, 0, 0], abs=1e-9)


def test_a_template_gives_the_bytes_of_serializing_each_message():
    random, kind = np.random.default_rng(0), "sensor_msgs/msg/JointState"
    for count in (1, 2, 7, 120):
        names = ["膝" * random.integers(9) + str(each) for each in range(count)]

        def build(time_ns, row, names=names):
            return ros_messages.joint_state(time_ns, names, *np.split(row, 3))

        times_ns, rows = random.integers(2 * 10**18, size=3), random.normal(size=(3, 3 * count))
        expected = [serialize(kind, build(*each)) for each in zip(times_ns, rows, strict=True)]
        assert MessageTemplate(kind, 3 * count, build).serialize(times_ns, rows) == expected


def test_rclpy_reads_the_messages(walked, tmp_path, ros_domain):
    spinal.convert(walked, tmp_path / "bag.mcap", from_s=0, to_s=0.05)
    read = {}
    with AnyReader([tmp_path / "bag.mcap"]) as reader:
        for connection, _, content in reader.messages():
            package, _, name = connection.msgtype.split("/")
            if package != "tf2_msgs":  # the wheels of rclpy lack it
                kind = getattr(import_ros(f"{package}.msg"), name)
                read[connection.topic] = import_ros("rclpy.serialization").deserialize_message(content, kind)
    assert len(read["/joint_states"].effort) == 12
    assert read["/odom"].child_frame_id == "base_link"
    assert read["/imu"].linear_acceleration.z > 5
    assert read["/diagnostics"].status[0].message == "running"
    assert read["/rosout"].msg == "running"
