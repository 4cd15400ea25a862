"""Takes the rough zero, which is what each drive reads in a known pose, and computes zeros from it."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from spinal.calibration.session.bench import Bench
from spinal.calibration.session.partial_robot import address
from spinal.calibration.session.person import Interrupted
from spinal.common.records import Floats
from spinal.robot.calibration_progress import RoughZero
from spinal.robot.device_entries import JointEntry
from spinal.robot.joint_arrays import default_pose
from spinal.robot.robot_file import Robot
from spinal.runtime.linkages.linkage_layout import linkage_geometries, motor_entries
from spinal.runtime.loop.transmission import joint_angle

BY_EYE_RAD = 0.05  # how far a simulated person misses a pose
ROUGH_RAD = 0.15  # the most that a rough zero may be off
HOLD_S, SLICES, STILL_RAD, TRIES = 0.5, 5, 0.02, 3
AGAIN = "Move each joint well away, then take the same pose once more."


def take_rough_zero(
    bench: Bench,
    pose: Mapping[str, float] | None = None,
    how: str = "by eye",
    error_rad: float = BY_EYE_RAD,
    only: Collection[str] = (),
    again: bool = False,
) -> RoughZero:
    """Have the person pose the limp robot, or `only` some joints, then read it and have it let go."""
    robot = bench.robot
    pose = default_pose(robot) | dict(pose or {})
    width = max(map(len, pose))
    lines = [
        f"  {name:{width}} {angle:7.4f} m   {angle * 1000:7.1f} mm"
        if robot.joints[name].slides
        else f"  {name:{width}} {angle:7.3f} rad {math.degrees(angle):7.1f}°"
        for name, angle in pose.items()
        if not robot.joints[name].continuous and name in (only or pose)
    ]
    first_time = [f"The motors stay off. Put the joints at the model's angles below, {how}:", *lines]
    instruction = AGAIN if again else "\n".join(first_time)
    for _ in range(TRIES):
        bench.person.pose(instruction, pose, error_rad=error_rad)
        angles, moved = read_motors(bench)
        if not moved:
            bench.person.let_go("The pose is measured. Take away any jig, and let the limbs down gently.")
            addresses = map(address, robot.joints.values())
            return RoughZero(pose_rad=pose, motors_rad=dict(zip(addresses, angles.tolist(), strict=True)))
        instruction = f"These drives moved: {', '.join(moved)}. Hold the same pose still."
    raise Interrupted(f"The pose was not held still, in {TRIES} tries; prop the limbs up")


def read_motors(bench: Bench) -> tuple[Floats, list[str]]:
    """Return the drives' own angles, and the addresses of those that did not keep still."""
    angles = bench.read(HOLD_S)["position"].astype(float)
    spread = np.ptp([part.mean(axis=0) for part in np.array_split(angles, SLICES)], axis=0)
    entries = bench.robot.joints.values()
    moved = [
        address(each)
        for each, rad in zip(entries, spread, strict=True)
        if rad > STILL_RAD * each.per_rad * each.ratio
    ]
    return angles.mean(axis=0).round(5), moved


def on_present_turns(bench: Bench, reference: RoughZero) -> RoughZero | None:
    """Return a stored rough zero on the turns that the drives are on now, or None if any is in doubt.

    Drives forget whole turns when they are switched off.
    """
    with bench.connect_read_only() as connection:
        turns = connection.diagnostics.drive_turns_rad.tolist()
    robot = bench.robot
    motors = {}
    posed = motor_angles(robot, reference.pose_rad)
    farthest = max(  # that any motor can be from the pose, since it is not known which is which
        entry.ratio * (abs(end - posed[name]) + robot.safety.range_margin_rad * entry.per_rad)
        for name, entry in motor_entries(robot).items()
        for end in entry.range_rad or [posed[name]]
    )
    for entry, turn, now in zip(robot.joints.values(), turns, read_motors(bench)[0].tolist(), strict=True):
        apart = math.remainder(reference.motors_rad[address(entry)] - now, turn)
        if turn - abs(apart) <= farthest:
            return None
        motors[address(entry)] = now + apart
    return RoughZero(pose_rad=reference.pose_rad, motors_rad=motors)


def motor_angles(robot: Robot, pose: Mapping[str, float]) -> dict[str, float]:
    """Return each motor's angle after sign, zero and ratio: its joint's, except in a linkage."""
    angles = dict(pose)
    for linkage in linkage_geometries(robot):
        names = linkage.entry.joints
        angles |= zip(names, linkage.angles([pose[name] for name in names]).tolist(), strict=True)
    return angles


def raw_zeros(robot: Robot, reference: RoughZero) -> dict[str, float]:
    """Return the zeros for the wiring that `robot` states, on the turn that each drive was on."""
    angles = motor_angles(robot, reference.pose_rad)
    return {
        name: angles[name] - joint_angle(0.0, entry.gear, reference.motors_rad[address(entry)])
        for name, entry in robot.joints.items()
    }


def nearest_zero(entry: JointEntry, zero_rad: float) -> float:
    """Of the zeros that lie whole turns from this one, return the nearest to the file's."""
    change = 0.0 if entry.continuous else math.remainder(zero_rad - entry.zero_rad, entry.turn_rad)
    return round(entry.zero_rad + change, 6 if entry.slides else 4) + 0.0


def zeros_from(robot: Robot, reference: RoughZero) -> dict[str, float]:
    """Return the zeros to write for a rough zero."""
    return {name: nearest_zero(robot.joints[name], rad) for name, rad in raw_zeros(robot, reference).items()}
