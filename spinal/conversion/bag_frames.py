"""Adds to a bag what places the robot in space: its description, its transforms and its odometry."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.conversion.bag_file import BagFile, MessageTemplate
from spinal.conversion.base_poses import BaseEstimator, BaseStates, true_states
from spinal.conversion.link_transforms import read_joints
from spinal.conversion.selection import RecordedRun, SelectedBlock
from spinal.reports.analysis.legs import SAMPLE_NS
from spinal.reports.drawing.model_source import find_model
from spinal.reports.drawing.posable_robot import PosableRobot
from spinal.robot import ros_messages
from spinal.robot.model.loading import LoadedModel
from spinal.robot.model.urdf_writer import BASE_LINK, UrdfDescription, robot_description
from spinal.robot.ros_messages import ODOM_FRAME, Fields
from spinal.runtime.recording.format import MODEL

MAP_FRAME = "map"  # the fixed frame with which RViz starts
TF = "tf2_msgs/msg/TFMessage"
POSE_SIZE = 7
NO_MOTION = np.array([0.0, 0, 0, 1, 0, 0, 0])
URDF_MESHES = "Some meshes are not on this computer, so the URDF names them as the robot's own file did."
MJCF_MESHES = "Some meshes are not on this computer, so the URDF lacks them. Pass the model with --model."


def _transforms(time_ns: int, frames: Iterable[tuple[str, str]], poses: Floats) -> Fields:
    return {
        "transforms": [
            ros_messages.transform(time_ns, *pair, pose[:3], pose[3:])
            for pair, pose in zip(frames, poses.reshape(-1, POSE_SIZE), strict=True)
        ]
    }


def _describe(run: RecordedRun, loaded: LoadedModel) -> UrdfDescription:
    """Describe the robot. A URDF that is only in the recording keeps its visuals, which ROS may find."""
    if not loaded.is_urdf or loaded.path.is_file():
        return robot_description(run.robot, loaded)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / MODEL).write_bytes(run.head.attachments[MODEL])
        return robot_description(run.robot, replace(loaded, path=path))


class FrameWriter:
    """Writes `/robot_description`, `/tf_static`, `/tf` and `/odom`, at up to 50 Hz."""

    def __init__(self, run: RecordedRun, model: Path | None) -> None:
        self._run, robot = run, run.robot
        source = find_model(run.head, model)
        self._urdf, self.base_frame, self._estimator = "", BASE_LINK, None
        self._floats, self._last_period = not robot.fixed_base, -1
        if source.note:
            lacking = URDF_MESHES if source.is_urdf else MJCF_MESHES
            run.notes.append(lacking if source.loaded else source.note)
        if loaded := source.loaded:
            self._urdf, (self.base_frame, *_) = _describe(run, loaded)
            trained = [joint for spec in run.specs.values() if spec for joint in spec.resolved_joints()]
            drawing = PosableRobot(source, robot, {joint.name: joint.default_rad for joint in trained[::-1]})
            self._floats = drawing.floating
            if self._floats and robot.imu and not run.is_simulated:
                self._estimator = BaseEstimator(drawing, robot)
        self._joints = read_joints(self._urdf, run.about.joints) if self._urdf else []
        self._moving = [joint for joint in self._joints if joint.measured is not None]
        links = [(joint.parent, joint.child) for joint in self._moving]
        base = ODOM_FRAME, self.base_frame
        self._links = MessageTemplate(TF, POSE_SIZE * len(links), lambda ns, row: _transforms(ns, links, row))
        self._base = MessageTemplate(TF, POSE_SIZE, lambda ns, row: _transforms(ns, [base], row))
        self._odometry = MessageTemplate(
            "nav_msgs/msg/Odometry",
            POSE_SIZE + 6,
            lambda ns, row: ros_messages.odometry(
                ns, ODOM_FRAME, self.base_frame, row[:3], row[3:7], row[7:10], row[10:]
            ),
        )

    def add_static(self, bag: BagFile, time_ns: int) -> None:
        is_placed = self._floats and (self._estimator or self._run.is_simulated)
        poses = {(MAP_FRAME, ODOM_FRAME if is_placed else self.base_frame): NO_MOTION}
        for joint in self._joints:
            if joint.measured is None:
                poses[joint.parent, joint.child] = joint.poses(np.zeros((1, 0)))[0]
        rows = np.array(list(poses.values()))
        bag.add("/tf_static", TF, time_ns, lambda ns: _transforms(ns, poses, rows), latched=True)
        if self._urdf:
            text = {"data": self._urdf}
            bag.add("/robot_description", "std_msgs/msg/String", time_ns, lambda _: text, latched=True)

    def add(self, bag: BagFile, block: SelectedBlock) -> None:
        # The estimator needs its usual rate, even where fewer ticks are kept.
        periods = block.every_tick["time_ns"] // SAMPLE_NS
        sampled = np.diff(periods, prepend=self._last_period) > 0
        self._last_period = periods[-1]
        is_slower = block.kept.sum() < sampled.sum()
        shown = block.kept if is_slower else sampled
        is_known = block.replied.all(axis=1) & np.isfinite(block.every_tick["position"]).all(axis=1)
        ticks = block.every_tick[shown & is_known]
        if self._moving and len(ticks):
            poses = [joint.poses(ticks["position"].astype(float)) for joint in self._moving]
            bag.add_many("/tf", self._links, ticks["time_ns"], *poses)
        if states := self._base_states(block, sampled | shown, shown):
            bag.add_many("/tf", self._base, *states[:3])
            bag.add_many("/odom", self._odometry, *states)

    def _base_states(self, block: SelectedBlock, sampled: Rows, shown: Rows) -> BaseStates | None:
        if not self._estimator:
            return true_states(block, shown) if self._floats else None
        if (states := self._estimator.states(block, sampled)) is None:
            return None
        rows = np.isin(states.time_ns, block.every_tick["time_ns"][shown])
        return BaseStates(*(column[rows] for column in states))
