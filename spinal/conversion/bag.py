"""Writes a run as a ROS 2 bag of standard messages."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from spinal.common.libc import SECOND
from spinal.common.records import Floats
from spinal.common.ros1 import Rows
from spinal.conversion.bag_file import BagFile, MessageTemplate
from spinal.conversion.bag_frames import FrameWriter
from spinal.conversion.selection import RecordedRun, SelectedBlock, is_commanded
from spinal.reports.analysis.commands import RecordedCommands, has_policy
from spinal.robot import ros_messages
from spinal.robot.ros_messages import Fields, header, vector
from spinal.runtime.loop.states import Phase

# No program takes orders from these topics, so playing a bag moves no robot.
TARGETS, SPEEDS, TIP_TARGET = "/recorded/joint_targets", "/recorded/velocity_command", "/recorded/tip_target"
INFO, LOG_LEVELS = 20, {"warning": 30, "gap": 30, "stop": 40}  # of rcl_interfaces/Log
OK, ERROR = 0, 2  # of diagnostic_msgs/DiagnosticStatus


class BagWriter:
    """Turns each block into messages."""

    def __init__(self, run: RecordedRun, frames: FrameWriter, file: BinaryIO) -> None:
        self._run, self._frames, self._bag = run, frames, BagFile(file, run.about.epoch_ns)
        self._commands = RecordedCommands([])
        self._commands.declare(run.specs)
        self._last_second = -1
        names, base = run.about.joints, frames.base_frame
        self._joints = MessageTemplate(
            "sensor_msgs/msg/JointState",
            3 * len(names),
            lambda ns, row: ros_messages.joint_state(ns, names, *np.split(row, 3)),
        )
        self._imu = MessageTemplate(
            "sensor_msgs/msg/Imu", 10, lambda ns, row: ros_messages.imu(ns, base, *np.split(row, [4, 7]))
        )
        self._speeds = MessageTemplate("geometry_msgs/msg/TwistStamped", 3, partial(_twist, base))
        self._tip = MessageTemplate(
            "geometry_msgs/msg/PointStamped",
            3,
            lambda ns, row: {"header": header(ns, base), "point": vector(row)},
        )

    def write(self, blocks: Iterable[SelectedBlock]) -> None:
        for number, block in enumerate(blocks):
            ticks = block.ticks
            if number == 0:
                self._frames.add_static(self._bag, block.every_tick["time_ns"][0])
            self._frames.add(self._bag, block)
            self._add_readings(ticks, block.replied[block.kept])
            self._add_commands(ticks[has_policy(ticks)])
            self._add_diagnostics(ticks)
            for event in block.events:
                self._bag.add("/rosout", "rcl_interfaces/msg/Log", event["time_ns"], partial(_log, event))
            self._bag.flush()
        self._bag.finish()

    def _add_readings(self, ticks: Rows, replied: Rows) -> None:
        measured = ticks[replied.all(axis=1)]  # a drive that is missing would show as a joint at zero
        for topic, known, fields in (
            ("/joint_states", measured, ("position", "velocity", "torque")),
            (TARGETS, ticks[is_commanded(ticks)], ("target_position", "target_velocity", "commanded_torque")),
        ):
            self._bag.add_many(topic, self._joints, *(known[name] for name in ("time_ns", *fields)))
        if self._run.robot.imu:
            known = ticks[ticks["acceleration"].any(axis=1)]
            fields = ("orientation", "angular_velocity", "acceleration")
            self._bag.add_many("/imu", self._imu, *(known[name] for name in ("time_ns", *fields)))

    def _add_commands(self, ticks: Rows) -> None:
        speeds = self._commands.speeds(ticks)
        if self._commands.has_speeds:
            given = np.isfinite(speeds).any(axis=1)
            self._bag.add_many(SPEEDS, self._speeds, ticks["time_ns"][given], np.nan_to_num(speeds[given]))
        self._bag.add_many(TIP_TARGET, self._tip, ticks["time_ns"], self._commands.targets(ticks))

    def _add_diagnostics(self, ticks: Rows) -> None:
        """Add the state and the temperatures once a second."""
        seconds = ticks["time_ns"] // SECOND
        for tick in ticks[np.diff(seconds, prepend=self._last_second) > 0]:
            self._last_second = tick["time_ns"] // SECOND
            kind = "diagnostic_msgs/msg/DiagnosticArray"
            self._bag.add("/diagnostics", kind, tick["time_ns"], partial(self._diagnostics, tick))

    def _diagnostics(self, tick: Any, time_ns: int) -> Fields:
        run = self._run
        state, cause = Phase(tick["phase"]).name.lower(), run.cause_name(tick["cause"])
        values = {"state": state, "stop_cause": cause or "", "policy": run.policy_names[tick["policy"]]}
        for name, degrees in zip(run.about.joints, tick["temperature_c"], strict=True):
            values[f"{name} temperature_c"] = f"{degrees:g}"
        status = {
            "level": ERROR if cause else OK,
            "name": "spinal: robot",
            "message": f"{state}: {cause}" if cause else state,
            "hardware_id": run.robot.name,
            "values": [{"key": key, "value": value} for key, value in values.items()],
        }
        return {"header": header(time_ns), "status": [status]}


def _twist(frame: str, time_ns: int, speeds: Floats) -> Fields:
    forward, left, turning = speeds
    twist = {"linear": vector((forward, left, 0)), "angular": vector((0, 0, turning))}
    return {"header": header(time_ns, frame), "twist": twist}


def _log(event: Mapping[str, Any], time_ns: int) -> Fields:
    level, source = LOG_LEVELS.get(event["kind"], INFO), {"file": "", "function": "", "line": 0}
    name = f"spinal.{event['kind']}"
    return {"stamp": header(time_ns)["stamp"], "level": level, "name": name, "msg": event["text"], **source}
