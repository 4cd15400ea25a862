"""The robot's state in ROS's conventions, as the fields of standard messages. It needs no ROS.

Spinal's frames are ROS's: x forward, y left and z up, in SI units. Only the order of a quaternion differs.
"""

from collections.abc import Iterable, Sequence
from typing import Any

Fields = dict[str, Any]  # nested as the message is
ODOM_FRAME = "odom"


def header(time_ns: int, frame: str = "") -> Fields:
    seconds, nanoseconds = divmod(int(time_ns), 10**9)
    return {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame}


def vector(values: Iterable[float]) -> Fields:
    return dict(zip("xyz", map(float, values), strict=True))


def quaternion(wxyz: Iterable[float]) -> Fields:
    """Name the values of one of Spinal's quaternions, which have w first."""
    w, x, y, z = map(float, wxyz)
    return {"x": x, "y": y, "z": z, "w": w}


def covariance(variances: Sequence[float]) -> list[float]:
    """Return a diagonal matrix, row after row. ROS takes all zeros as unknown."""
    matrix = [0.0] * len(variances) ** 2
    matrix[:: len(variances) + 1] = map(float, variances)
    return matrix


def joint_state(
    time_ns: int,
    names: Iterable[str],
    position: Iterable[float],
    velocity: Iterable[float],
    torque: Iterable[float],
) -> Fields:
    """Return a `sensor_msgs/JointState`."""
    arrays = {"position": position, "velocity": velocity, "effort": torque}
    return {"header": header(time_ns), "name": list(names)} | {
        key: list(map(float, values)) for key, values in arrays.items()
    }


def imu(
    time_ns: int,
    frame: str,
    orientation: Iterable[float],
    angular_velocity: Iterable[float],
    acceleration: Iterable[float],
) -> Fields:
    """Return a `sensor_msgs/Imu`. At rest the acceleration points up, in Spinal as in ROS."""
    measured = {
        "orientation": quaternion(orientation),
        "angular_velocity": vector(angular_velocity),
        "linear_acceleration": vector(acceleration),
    }
    return {"header": header(time_ns, frame), **measured} | {
        f"{key}_covariance": [0.0] * 9 for key in measured
    }


def transform(
    time_ns: int, parent: str, child: str, position: Iterable[float], orientation: Iterable[float]
) -> Fields:
    """Return a `geometry_msgs/TransformStamped`, with the child's pose in the parent."""
    pose = {"translation": vector(position), "rotation": quaternion(orientation)}
    return {"header": header(time_ns, parent), "child_frame_id": child, "transform": pose}


def odometry(
    time_ns: int,
    parent: str,
    child: str,
    position: Iterable[float],
    orientation: Iterable[float],
    linear_velocity: Iterable[float],
    angular_velocity: Iterable[float],
    pose_variances: Sequence[float] = (0.0,) * 6,
    twist_variances: Sequence[float] = (0.0,) * 6,
) -> Fields:
    """Return a `nav_msgs/Odometry`. The pose is in the parent's frame, and the velocities in the child's."""
    pose = {"position": vector(position), "orientation": quaternion(orientation)}
    twist = {"linear": vector(linear_velocity), "angular": vector(angular_velocity)}
    return {
        "header": header(time_ns, parent),
        "child_frame_id": child,
        "pose": {"pose": pose, "covariance": covariance(pose_variances)},
        "twist": {"twist": twist, "covariance": covariance(twist_variances)},
    }
