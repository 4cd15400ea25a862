"""The route that describes the robot. This module is also the program that reads the model for it."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import APIRouter, Response

from spinal.common.errors import Refused
from spinal.drivers.links.ros2 import family as ros2_family
from spinal.robot.robot_file import Robot, parse_robot
from spinal.service.models import Denied, RobotDescription

if TYPE_CHECKING:
    from spinal.service.web.ipc_client import IpcClient

ROOT = Path(__file__).parents[3]
TIMEOUT_S = 300.0


def description_routes(ipc: "IpcClient", robot: Robot) -> APIRouter:
    router = APIRouter()
    reading: asyncio.Task[bytes] | None = None

    @router.get("/api/robot", response_model=RobotDescription)
    async def robot_description() -> Response:
        """The robot's joints and its URDF. The first request waits while the model is read."""
        nonlocal reading
        standing_rad = (await ipc.status()).standing_rad
        if reading is None:
            if not standing_rad:
                raise Denied("state", "robot: the devices are not open yet; ask again in a moment")
            reading = asyncio.create_task(asyncio.to_thread(_read_elsewhere, robot, standing_rad))
        return Response(await asyncio.shield(reading), media_type="application/json")

    return router


def _read_elsewhere(robot: Robot, standing_rad: Mapping[str, float]) -> bytes:
    """Describe the robot in another process, because MuJoCo must never delay the one that takes e-stops."""
    note = "the robot file names no model"
    if robot.model:
        command = [sys.executable, "-m", __name__, str(robot.path.absolute())]
        text = json.dumps([robot.model_dump(mode="json", exclude_none=True), standing_rad]).encode()
        try:
            # In the web process's session, it would run ahead of the recorder.
            return subprocess.check_output(
                command, input=text, cwd=ROOT, timeout=TIMEOUT_S, start_new_session=True
            )
        except (OSError, subprocess.SubprocessError):
            note = "the robot's model could not be read; see the service's log"
    description = _without_model(robot)
    description.notes.append(f"no URDF and no odometry: {note}")
    return description.model_dump_json().encode()


def _without_model(robot: Robot) -> RobotDescription:
    return RobotDescription(
        name=robot.name,
        joints=list(robot.joints),
        fixed_base=robot.fixed_base,
        servo_hz=robot.servo_hz,
        command_timeout_s=robot.safety.command_timeout_ms / 1000,
        is_on_ros=robot.link_driver.name == ros2_family.NAME,
    )


def describe(robot: Robot, standing_rad: Mapping[str, float]) -> RobotDescription:
    """Describe a robot that has a model. Its feet are found in the pose `standing_rad`."""
    from spinal.robot.model.urdf_writer import robot_description
    from spinal.runtime.estimator.legs import read_legs
    from spinal.runtime.estimator.odometry import legs_as_json

    description = _without_model(robot)
    try:
        description.urdf, description.base_frames = robot_description(robot)
    except Refused as refusal:
        description.notes.append(f"no URDF: {refusal}")
    if not robot.fixed_base:
        try:
            description.legs = legs_as_json(read_legs(robot, (), standing_rad))
        except Refused as refusal:
            description.notes.append(f"no odometry: {str(refusal).partition('; train the policy')[0]}")
    return description


if __name__ == "__main__":
    os.nice(10)
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # MuJoCo prints its warnings
    fields, standing = json.load(sys.stdin)
    with output:
        output.write(describe(parse_robot(fields, Path(sys.argv[1])), standing).model_dump_json())
