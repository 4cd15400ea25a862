"""Writes a starter robot file from a model. What the model does not state is marked as guessed."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from spinal.common import rotations
from spinal.common.errors import Refused
from spinal.common.files import refuse_input_as_output, write_keeping_backup, yaml_text
from spinal.common.truncation import with_end_mark
from spinal.drivers.family import CAN, Family
from spinal.drivers.imu import ImuFamily
from spinal.drivers.links.link import LinkConfig
from spinal.drivers.links.ros2.family import NAME as ROS2
from spinal.drivers.links.unitree.family import NAME as UNITREE
from spinal.drivers.registry import DRIVES, IMUS, find_model
from spinal.robot.model.feet import find_feet
from spinal.robot.model.joint_repairs import FREE
from spinal.robot.model.kinematics import Kinematics
from spinal.robot.model.loading import LoadedModel
from spinal.robot.model.parts import base_body, is_sliding, load_with_masses
from spinal.robot.model.repair_notes import RepairNotes
from spinal.robot.robot_file import FORMAT, Robot, parse_robot
from spinal.robot_init.bus_assignment import SERVO_HZ, assign_buses, bus_entry, bus_kind, ids_by_bus
from spinal.robot_init.drive_choice import joint_entry
from spinal.robot_init.grippers import gripping_joints
from spinal.robot_init.joint_limits import WHEEL_WORDS, StatedLimits, driven_joints, joint_limits
from spinal.robot_init.ros2_entries import ControlTags, ros2_entries
from spinal.robot_init.sliding_limits import sliding_limits
from spinal.robot_init.unitree_entries import find_slots, unitree_entries
from spinal.sim_harness.plant.plant import Plant, PlantOptions

IMU_BAUDS = {"witmotion": 115_200}  # most of its models cannot go as high as the others
LIGHT_STEP_RAD_S = 100.0  # that full torque adds in a millisecond, on a joint too light to simulate
LEANING_RAD = 0.5
SETTLE_GUESSES = "settle each field in a `guessed` list with `spinal calibrate` or `spinal confirm`"
SETTLE_UNITREE = "run `spinal confirm` on its gaps: what the robot cannot guarantee"
SETTLE_ON_LINK = {
    UNITREE: SETTLE_UNITREE,
    ROS2: "and before Gazebo, run `spinal confirm` on its guesses and gaps",
}
HEADER = """\
# Written by `spinal init`. It simulates as it is.
# Before hardware, {settle}.
# A normal stop ends in the pose that the robot was armed in, unless its joints state rest_rad.
"""


@dataclass(frozen=True)
class Starter:
    """The robot file that was written, with a note for each repair and guess."""

    robot: Robot
    notes: list[str]


def write_starter(
    model_path: Path,
    output: Path,
    drive: str,
    buses: int | None = None,
    fixed_base: bool | None = None,
    imu: str = "hipnuc",
    interface: str | None = None,
    adapter: str | None = None,
    can_fd: bool = False,
) -> Starter:
    """Write a robot file for a model, with drives of one family, and with every guess marked.

    `interface` is the network interface of a Unitree robot. `adapter` is the `interface` of each CAN bus,
    and `can_fd` says that the drives are set to CAN FD.
    """
    try:
        family, sensor = _family_named(drive), IMUS.find(imu)
    except ValueError as error:
        raise Refused(f"--drive {drive} --imu {imu}: {error}") from None
    _check_options(family, sensor, buses, interface)
    if family.link != CAN and (adapter or can_fd):
        which = "a Unitree robot" if family.link == UNITREE else f"a {family.link} link"
        raise Refused(f"{'--adapter' if adapter else '--can-fd'}: {which} has no CAN bus; leave it out")
    loaded, found = load_with_masses(model_path), RepairNotes()
    if family.link == UNITREE:
        content = _unitree_robot(loaded, next(iter(family.models)), fixed_base, interface, found)
    elif family.link == ROS2:
        content = _ros2_robot(loaded, family, fixed_base, found)
    else:
        content = _can_robot(
            loaded, family, sensor, bus_kind(family, adapter, can_fd), buses, fixed_base, found
        )
    name = loaded.model.names.split(b"\0")[0].decode().strip() or model_path.stem
    content = {"format": FORMAT, "name": name, "model": _reference(model_path, output), **content}
    notes = loaded.notes + found.lines()
    try:
        robot = parse_robot(content, output)
    except Refused as error:
        reason = str(error).removeprefix(f"{output}: ").splitlines()[0]
        raise Refused(
            f"{model_path}: gives a value that no robot file takes ({reason}); check its units and limits"
        ) from None
    refuse_input_as_output(output, [model_path])
    header = HEADER.format(settle=SETTLE_ON_LINK.get(family.link, SETTLE_GUESSES))
    if backup := write_keeping_backup(output, with_end_mark(header + yaml_text(content)).encode()):
        notes.append(f"the earlier {output} is kept as {backup}")
    return Starter(robot, notes)


def _check_options(family: Family, sensor: ImuFamily, buses: int | None, interface: str | None) -> None:
    if family.link != UNITREE:
        if interface is not None:
            raise Refused(f"--interface: is for Unitree's robots, not for {family.name}; leave it out")
        if sensor.link and sensor.link != family.link:
            raise Refused(f"--imu {sensor.name}: is part of a robot of that make; name another IMU")
        if family.link == ROS2 and buses not in (None, 1):
            raise Refused("--buses: each bus is a controller; leave it out, and add further ones to the file")
    elif len(family.models) > 1:
        raise Refused(f"--drive {UNITREE}: name the robot, as {UNITREE}/go2; or {', '.join(family.models)}")
    elif buses not in (None, 1):
        raise Refused("--buses: a Unitree robot is one bus; leave it out")


def _unitree_robot(
    loaded: LoadedModel, product: str, fixed_base: bool | None, interface: str | None, found: RepairNotes
) -> dict[str, Any]:
    slots = find_slots(loaded, driven_joints(loaded, found), product, found)
    has_legs = 0 in slots.values()
    plant, _ = _build_plant(loaded, list(slots), not has_legs if fixed_base is None else fixed_base, found)
    limits = joint_limits(loaded, plant, list(slots), [], RepairNotes())  # the vendor's replace its guesses
    entries = unitree_entries(loaded, plant, limits, slots, product, interface, found)
    return {"fixed_base": not plant.floating, **entries}


def _ros2_robot(
    loaded: LoadedModel, family: Family, fixed_base: bool | None, found: RepairNotes
) -> dict[str, Any]:
    tags = ControlTags(loaded)
    names = tags.commanded(driven_joints(loaded, found), found)
    plant, guessed = _build_plant(loaded, names, fixed_base, found)
    fingers = gripping_joints(loaded.model, names, found)
    limits = _stated_limits(loaded, plant, names, fingers, found)
    return _base_entries(plant, names, guessed) | ros2_entries(tags, plant, limits, fingers, family, found)


def _stated_limits(
    loaded: LoadedModel, plant: Plant, names: list[str], fingers: list[str], found: RepairNotes
) -> dict[str, StatedLimits]:
    sliding = [name for name in names if is_sliding(loaded.model, name)]
    limits = joint_limits(loaded, plant, [name for name in names if name not in sliding], fingers, found)
    limits |= {name: sliding_limits(loaded, plant, name, name in fingers, found) for name in sliding}
    return {name: limits[name] for name in names}


def _base_entries(plant: Plant, names: list[str], guessed: list[str]) -> dict[str, Any]:
    return {
        "fixed_base": not plant.floating,
        "needs_support": plant.floating and _count_legs(plant, names) <= 2,
        "guessed": [*guessed, "needs_support"] if plant.floating else guessed,
    }


def _can_robot(
    loaded: LoadedModel,
    family: Family,
    sensor: ImuFamily,
    kind: LinkConfig,
    buses: int | None,
    fixed_base: bool | None,
    found: RepairNotes,
) -> dict[str, Any]:
    model, names = loaded.model, driven_joints(loaded, found)
    plant, guessed = _build_plant(loaded, names, fixed_base, found)
    fingers, sliding = (
        gripping_joints(model, names, found),
        [name for name in names if is_sliding(model, name)],
    )
    limits = _stated_limits(loaded, plant, names, fingers, found)
    for name in sliding:
        found.add("no model states a sliding joint's ratio; enter the motor's radians for each metre", name)
    servo_hz, members = assign_buses(names, kind, buses)
    joints = {}
    for (bus, group), ids in zip(members.items(), ids_by_bus(members, family), strict=True):
        for can_id, name in zip(ids, group, strict=True):
            joints[name] = joint_entry(
                limits[name],
                plant.inertia_at(name),
                family,
                {"bus": bus, "id": can_id},
                servo_hz,
                name in fingers,
            )
            is_light = limits[name].torque_nm / plant.inertia_at(name) / SERVO_HZ > LIGHT_STEP_RAD_S
            if is_light and name not in sliding:
                joints[name]["guessed"].append("inertia_kg_m2")
                found.add(
                    "these have almost no inertia, so their simulation may diverge; "
                    "give them their rotor's, as armature in MJCF or as measured.rotor_inertia_kg_m2",
                    name,
                )
    if widened := [name for name, joint in joints.items() if "drive_ranges" in joint]:
        found.add(
            f"no {family.name} model covers {', '.join(widened)}; "
            "their drive_ranges are wider than any real one"
        )
    content: dict[str, Any] = {
        "servo_hz": servo_hz,
        **_base_entries(plant, names, guessed),
        "buses": {bus: bus_entry(kind, number) for number, bus in enumerate(members)},
    }
    if plant.floating:
        taken = sum("ttyUSB" in bus["channel"] for bus in content["buses"].values())
        stated = {
            "driver": sensor.name,
            "port": f"/dev/ttyUSB{taken}",
            "baud": IMU_BAUDS.get(sensor.name, 921_600),
            "rate_hz": round(sensor.rate_hz),
            "mount_rpy_deg": [0, 0, 0],
        }
        content["imu"] = {**stated, "guessed": list(stated)}
    return content | {"joints": joints}


def _family_named(name: str) -> Family:
    """Return the drive family. For a `family/model`, it has that model alone."""
    if "/" not in name:
        return DRIVES.find(name)
    family, model = find_model(name)
    return replace(family, models={model: family.models[model]})


def _reference(model_path: Path, output: Path) -> str:
    """Return the model's path, relative if it is in or below the robot file's folder."""
    relative = os.path.relpath(model_path.resolve(), output.parent.resolve())
    return str(model_path.resolve()) if relative.startswith("..") else relative


def _build_plant(
    loaded: LoadedModel, names: list[str], fixed_base: bool | None, notes: RepairNotes
) -> tuple[Plant, list[str]]:
    """Decide whether the base floats. Return the simulated robot, and the fields that are guessed."""
    model, base = loaded.model, base_body(loaded.model, names[0])
    own_joints = [model.joint(joint) for joint in np.flatnonzero(model.jnt_bodyid == base)]
    is_free = any(joint.type[0] == FREE.value for joint in own_joints)
    # A joint without a motor comes before the first that has one.
    has_passive_base = not is_free and model.dof_parentid[model.joint(names[0]).dofadr[0]] >= 0
    # A robot whose base carries several limbs probably walks.
    parents = model.body_parentid[
        [model.joint(name).bodyid[0] for name in names if not is_sliding(model, name)]
    ]
    has_limbs = (
        not own_joints
        and ((model.body_weldid[parents] == 0) & (model.body_rootid[parents] == base)).sum() > 1
    )
    has_limbs = has_limbs and not _only_reaches_up(model, base, names)
    floating = (
        is_free or (loaded.is_urdf and has_limbs and not loaded.fixed_to_world)
        if fixed_base is None
        else not fixed_base
    )
    plant = Plant(PlantOptions(loaded.path, dict.fromkeys(names, 1.0), floating=bool(floating)), 1e-3, {})
    how = "give it a floating joint" if loaded.is_urdf else "give it a <freejoint/>"
    fix = f"{how}{' in place of its joints' if own_joints else ''}"
    if floating and not plant.floating:
        raise Refused(f"{loaded.path}: --floating-base: the base '{model.body(base).name}' is held; {fix}")
    if plant.floating:
        _note_posture(plant, notes)
    elif fixed_base is None and (has_passive_base or (has_limbs and not loaded.is_urdf)):
        notes.add(
            f"the base is not free, so fixed_base is a guess and no tilt is checked; if it can fall, {fix}"
        )
    was_held = is_free and not model.eq_active0[model.eq_type == mujoco.mjtEq.mjEQ_WELD.value].all()
    is_doubtful = was_held if is_free else loaded.is_urdf or has_passive_base or has_limbs
    return plant, ["fixed_base"] if is_doubtful and fixed_base is None else []


def _only_reaches_up(model: Any, base: int, names: list[str]) -> bool:
    """Return whether all limbs are above the base, as a hand's fingers or two arms on a table are."""
    kinematics = Kinematics(model, names)
    limb_centres = kinematics.centres_of_mass()[kinematics.addresses.bodies]
    trunk = (model.body_weldid == 0) & (model.body_rootid == base)
    height_m = np.average(kinematics.data.xipos[trunk, 2], weights=model.body_mass[trunk] + 1e-9)
    rolls = any(word in name.lower() for name in names for word in WHEEL_WORDS)
    return bool(limb_centres[:, 2].min() > height_m + 1e-3 and not rolls)


def _note_posture(plant: Plant, notes: RepairNotes) -> None:
    tilt_rad = rotations.tilt_rad(plant.data.qpos[plant.base_qpos + 3 : plant.base_qpos + 7])
    if tilt_rad > LEANING_RAD:
        notes.add(
            f"the base starts tilted by {math.degrees(tilt_rad):.0f}°; if that is upright, "
            "turn its frame so that z points up, since tilt is measured from that axis"
        )
    if not plant.can_stand:
        notes.add("it has no collision shapes, so it simulates only with --rope 1; add them to its feet")


def _count_legs(plant: Plant, names: list[str]) -> int:
    """Count the limbs that have a foot. A heel and a toe on one limb are one leg."""
    feet = find_feet(Kinematics(plant.model, names, start=plant.data.qpos))
    return len({foot.joints[:1] for foot in feet})
