"""Passes commands and joint targets from topics to the service. Each message is sent once, with its age."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spinal.common.errors import Refused, suggest
from spinal.service.client import Client
from spinal.service.ros import trajectories
from spinal.service.ros.bridge import Bridge, check_frame, checked_age_s, stamp_age_s
from spinal.service.ros.lease_holder import LeaseHolder
from spinal.service.ros.newest_jobs import NewestJobs

COMMAND = ("",)  # in the place of the joints for which the lease is kept
LONGEST_COMMAND_S = 2.0
TARGETS_S = 0.5  # for which the lease is kept after the last target
TOO_OLD = "it was too old when it reached the service; check its stamp, and the computers' clocks"
NOT_TAKEN = "it was too old, or no stream is running; check its stamp, and serve the robot with --stream"
SAME_FRAME = "give --same-frame with that name if it is the base's frame"


class CommandTopics:
    """The callbacks of the topics that move the robot. Each takes a message and the ROS time."""

    def __init__(self, bridge: Bridge, lease: LeaseHolder) -> None:
        self._bridge, self._lease = bridge, lease
        self._jobs = NewestJobs(bridge)

    def run(self) -> None:
        try:
            self._jobs.run(self._lease.release_if_unused)
        finally:
            self._lease.close()

    def velocity(self, message: Any, now_ns: int) -> None:
        """Take a `Twist` or a `TwistStamped`."""
        twist, status = getattr(message, "twist", message), self._bridge.status
        if hasattr(message, "header"):  # a velocity in the plane is the same in the frame below the base
            frames = [*self._bridge.base_frames, f"{self._bridge.settings.frame_prefix}base_footprint"]
            check_frame(message.header.frame_id, frames, SAME_FRAME)
        if not all(
            math.isfinite(getattr(part, axis)) for part in (twist.linear, twist.angular) for axis in "xyz"
        ):
            raise Refused("it holds a NaN or an infinity; give finite numbers")
        speeds = {"vx": twist.linear.x, "vy": twist.linear.y, "yaw_rate": twist.angular.z}
        moves = any(speeds.values())
        if status and not status.steerable:
            if moves:
                raise Refused(f"the policy {status.policy} takes no velocity")
            return
        known = status.command_names if status else speeds
        named = {name: speed for name, speed in speeds.items() if speed or name in known}
        self._command("cmd_vel", (), named, checked_age_s(message, now_ns), moves)

    def pose(self, message: Any, now_ns: int) -> None:
        """Take a pose or a point. A policy that takes only a position gets no orientation."""
        if hasattr(message, "header"):
            check_frame(message.header.frame_id, self._bridge.base_frames, SAME_FRAME)
        pose, status = getattr(message, "pose", message), self._bridge.status
        point = message.point if hasattr(message, "point") else getattr(pose, "position", pose)
        named = {axis: getattr(point, axis) for axis in "xyz"}
        if hasattr(pose, "orientation") and not (status and status.command_kind == "position"):
            named |= {f"q{axis}": getattr(pose.orientation, axis) for axis in "wxyz"}
        self._command("pose", (), named, checked_age_s(message, now_ns))

    def values(self, message: Any, _: int) -> None:
        """Take a `Float64MultiArray` with a command of any kind, in order."""
        self._command("command", list(message.data), {}, 0.0)

    def _command(
        self,
        source: str,
        values: Sequence[float],
        named: Mapping[str, float],
        age_s: float,
        moves: bool = True,
    ) -> None:
        given_s = time.monotonic() - age_s
        until_s = given_s + min(self._bridge.described().command_timeout_s, LONGEST_COMMAND_S)

        def request(client: Client) -> None:
            if not client.relay_command(values, named, time.monotonic() - given_s):
                raise Refused(TOO_OLD)

        def job() -> None:
            # An idle joystick sends zeros. They neither take the lease nor keep it.
            if moves or self._lease.is_held:
                self._lease.call(request, True, COMMAND if moves else (), until_s)

        self._jobs.put(source, job)

    def targets(self, message: Any, now_ns: int) -> None:
        """Take a `JointState` as the stream's next target."""
        names, given_s = self._known_joints(message.name), time.monotonic() - checked_age_s(message, now_ns)
        fields: list[Any] = []
        for key in ("position", "velocity", "effort"):
            if len(values := getattr(message, key)) not in (0, len(names)):
                raise Refused(
                    f"{key}: has {len(values)} values for {len(names)} names; give as many, or none"
                )
            fields.append(dict(zip(names, values, strict=False)) or None)
        position, velocity, torque = fields

        def request(client: Client) -> None:
            if not client.send(position, velocity, torque, age_s=time.monotonic() - given_s):
                raise Refused(NOT_TAKEN)

        self._send("joint_targets", names, request, given_s + TARGETS_S)

    def trajectory(self, message: Any, now_ns: int) -> None:
        """Take a `JointTrajectory`. One without points ends the one that plays."""
        if not message.points:
            return self._jobs.put("joint_trajectory", self._lease.release)
        names, age_s = self._known_joints(message.joint_names), stamp_age_s(message, now_ns)
        came_s, points = time.monotonic(), trajectories.read_points(message.points, len(names), age_s)
        places = list(map(self._bridge.described().joints.index, names))

        def request(client: Client) -> None:
            state = client.read_state()
            start = np.where(np.isfinite(state.target), state.target, state.position)[places]
            position, torque, dt_s = trajectories.sample(points, start, -age_s)
            by_name = [
                None if rows is None else dict(zip(names, rows.T, strict=True)) for rows in (position, torque)
            ]
            if not client.send(by_name[0], None, by_name[1], dt_s, age_s=time.monotonic() - came_s):
                raise Refused(NOT_TAKEN)

        return self._send("joint_trajectory", names, request, came_s + points.times_s[-1] + TARGETS_S)

    def _send(self, source: str, names: list[str], request: Any, until_s: float) -> None:
        # An arm and its gripper may have publishers of their own, so neither replaces the other's message.
        self._jobs.put(source, lambda: self._lease.call(request, True, names, until_s), min(names))

    def _known_joints(self, names: Sequence[str]) -> list[str]:
        joints = self._bridge.described().joints
        for name in names:
            if name not in joints:
                raise Refused(f"the robot has no joint {name!r:.80}; {suggest(name[:80], joints)}")
        if not names or len(set(names)) < len(names):
            raise Refused("it names no joint, or one twice; name each joint once")
        return list(names)
