"""`spinal init`: a starter robot file from a model. What the model does not state is marked as guessed."""

import itertools
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mujoco

from spinal.common.errors import Refused
from spinal.common.files import refuse_input_as_output, write_keeping_backup, yaml_text
from spinal.drivers.families import DRIVES, IMUS, find_model
from spinal.drivers.family import Family
from spinal.runtime.budget import highest_rate_hz
from spinal.runtime.model import FREE, base_body, compile_model, hinge_names, read_model, read_xml
from spinal.runtime.robot_file import FD_BITRATE, FORMAT, Robot, parse_robot
from spinal.runtime.robot_parts import STAND_KD_PER_KP, STAND_KP_PER_NM
from spinal.sim_harness.plant import Fitting, Plant, joint_actuators

SERVO_HZ, BITRATE = 1000, 1_000_000
GUESSED_SPEED_RAD_S = 40.0  # healthy legged robots reach 38
GUESSED_WHEEL_SPEED_RAD_S = 95.0  # a wheel spins up in the air
GUESSED_LEVER_M = 0.2  # of the robot's weight, for a torque that the model does not state
SPEED_HEADROOM = 0.95  # of a frame's range: faster than that could not be seen
HOST_KD_SHARE = 0.2  # of inertia times rate: well inside what a loop two ticks late bears
FOOT_REACH_M = 0.05
HEADER = """\
# Written by `spinal init`. It simulates as it is.
# Before hardware, confirm each field in a `guessed` list, then take it out of the list.
# A normal stop ends in the pose that the robot was armed in, unless its joints state rest_rad.
"""


@dataclass(frozen=True)
class Starter:
    robot: Robot
    notes: list[str]


def write_starter(
    model_path: Path,
    output: Path,
    drive: str,
    buses: int | None = None,
    fixed_base: bool | None = None,
    imu: str = "hipnuc",
) -> Starter:
    try:
        family, sensor = _family_named(drive), IMUS.find(imu)
    except ValueError as error:
        raise Refused(f"--drive {drive} --imu {imu}: {error}") from None
    model = compile_model(read_model(model_path), model_path)
    names, notes = _driven_joints(model, model_path)
    urdf = read_xml(model_path) if read_xml(model_path).tag == "robot" else None
    guessed = ["fixed_base"] if fixed_base is None and urdf is not None else []
    if fixed_base is None:
        fixed_base = not _looks_floating(model, names, urdf is not None)
    plant = Plant(Fitting(model_path, dict.fromkeys(names, 1.0), floating=not fixed_base), 1e-3, {})
    speeds = {} if urdf is None else _urdf_speeds(urdf, model_path)
    servo_hz, members = _spread(names, family, buses)
    joints = {}
    for (bus, group), ids in zip(members.items(), _ids_by_bus(members, family), strict=True):
        for can_id, name in zip(ids, group, strict=True):
            joints[name] = _joint(model, plant, name, family, speeds.get(name), {"bus": bus, "id": can_id})
    if widened := [name for name, joint in joints.items() if "drive_ranges" in joint]:
        notes.append(
            f"no {family.name} model covers {', '.join(widened)}; "
            "their drive_ranges are wider than any real one"
        )
    content: dict[str, Any] = {
        "format": FORMAT,
        "name": model.names.split(b"\0")[0].decode().strip() or model_path.stem,
        "model": _reference(model_path, output),
        "servo_hz": servo_hz,
        "fixed_base": not plant.floating,
        "needs_support": plant.floating and _count_legs(plant) <= 2,
        "guessed": guessed + ["needs_support"] * plant.floating,
        "buses": {
            bus: {
                "interface": "socketcan",
                "channel": f"can{number}",
                "bitrate": BITRATE,
                "guessed": ["channel"],
            }
            for number, bus in enumerate(members)
        },
    }
    if plant.floating:
        stated = {
            "driver": sensor.name,
            "port": "/dev/ttyUSB0",
            "baud": 921_600,
            "rate_hz": round(sensor.rate_hz),
            "mount_rpy_deg": [0, 0, 0],
        }
        content["imu"] = {**stated, "guessed": list(stated)}
    content["joints"] = joints
    robot = parse_robot(content, output)
    refuse_input_as_output(output, [model_path])
    if backup := write_keeping_backup(output, (HEADER + yaml_text(content)).encode()):
        notes.append(f"the earlier {output} is kept as {backup}")
    return Starter(robot, notes)


def _family_named(name: str) -> Family:
    """Of a `family/model`, with that model alone."""
    if "/" not in name:
        return DRIVES.find(name)
    family, model = find_model(name)
    return replace(family, models={model: family.models[model]})


def _reference(model_path: Path, output: Path) -> str:
    """Relative if the model is in or below the robot file's folder, so that the two can move together."""
    relative = os.path.relpath(model_path.resolve(), output.parent.resolve())
    return str(model_path.resolve()) if relative.startswith("..") else relative


def _driven_joints(model: Any, path: Path) -> tuple[list[str], list[str]]:
    hinges, actuated = hinge_names(model), joint_actuators(model)
    names = [name for name in hinges if name in actuated] or hinges
    if not names or "" in names:
        raise Refused(f"{path}: needs at least one hinge joint, and a name on each that a motor drives")
    left = [model.joint(index).name for index in range(model.njnt) if model.jnt_type[index] != FREE]
    left = [name for name in left if name not in names]
    return names, [f"left passive, as they are not hinges with an actuator: {', '.join(left)}"] * bool(left)


def _looks_floating(model: Any, names: list[str], is_urdf: bool) -> bool:
    base = base_body(model, names[0])
    if model.body_jntnum[base] and model.jnt_type[model.body_jntadr[base]] == FREE:
        return True
    # URDF does not say. A robot whose base carries several limbs probably walks.
    bodies = (model.joint(name).bodyid[0] for name in names)
    return is_urdf and sum(model.body_weldid[model.body_parentid[body]] == 0 for body in bodies) > 1


def _count_legs(plant: Plant) -> int:
    heights, model = plant.heights_above_floor(), plant.model
    legs = set()
    for geom, height in heights.items():
        body = model.geom_bodyid[geom]
        while model.body_weldid[model.body_parentid[body]] not in (plant.base, 0):
            body = model.body_parentid[body]
        if height < min(heights.values()) + FOOT_REACH_M:
            legs.add(body)
    return len(legs)


def _urdf_speeds(urdf: Any, path: Path) -> dict[str, float]:
    limits = ((joint.get("name"), joint.find("limit")) for joint in urdf.findall("joint"))
    try:
        return {name: float(limit.get("velocity", 0)) for name, limit in limits if limit is not None}
    except ValueError as error:
        raise Refused(f"{path}: a joint's limit velocity should be a number ({error})") from None


def _spread(names: list[str], family: Family, buses: int | None) -> tuple[int, dict[str, list[str]]]:
    ids = len(family.ids) - (0 in family.ids)
    exchange_ns = family.exchange_ns(family.ids[-1], BITRATE, FD_BITRATE)
    fit = max((n for n in range(1, ids + 1) if highest_rate_hz(n * exchange_ns) >= SERVO_HZ), default=1)
    buses = math.ceil(len(names) / fit) if buses is None else buses
    if not (fewest := math.ceil(len(names) / ids)) <= buses <= len(names):
        raise Refused(f"--buses: {len(names)} drives need from {fewest} to {len(names)} buses, not {buses}")
    members: dict[str, list[str]] = {}
    for index, name in enumerate(names):
        members.setdefault(f"bus{index * buses // len(names)}", []).append(name)
    return min(SERVO_HZ, highest_rate_hz(math.ceil(len(names) / buses) * exchange_ns)), members


def _ids_by_bus(members: dict[str, list[str]], family: Family) -> list[list[int]]:
    """Buses get different IDs where they can, so that two swapped adapters cannot go unnoticed."""
    ids, chosen = itertools.cycle(filter(None, family.ids)), list[list[int]]()
    for group in members.values():
        for _ in family.ids:
            if (taken := sorted(itertools.islice(ids, len(group)))) not in chosen:
                break
            next(ids)
        chosen.append(taken)
    return chosen


def _stated_torque(model: Any, name: str) -> float | None:
    joint = model.joint(name).id
    limits = [abs(model.jnt_actfrcrange[joint]).min()] if model.jnt_actfrclimited[joint] else []
    for actuator in joint_actuators(model).get(name, []):
        gear, control = abs(model.actuator_gear[actuator, 0]), model.actuator_ctrladr[actuator]
        if model.actuator_forcelimited[actuator]:
            limits.append(gear * abs(model.actuator_forcerange[actuator]).min())
        # Only a plain motor's control is a torque.
        if (
            model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
            and model.actuator_ctrllimited[control]
        ):
            limits.append(
                gear * abs(model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[control]).min()
            )
    return min((float(f"{limit:.6g}") for limit in limits if limit > 0), default=None)


def _joint(
    model: Any, plant: Plant, name: str, family: Family, speed: float | None, address: dict[str, Any]
) -> dict[str, Any]:
    stated_torque, joint = _stated_torque(model, name), model.joint(name)
    torque = stated_torque or math.ceil(
        model.body_subtreemass[base_body(model, name)] * 9.81 * GUESSED_LEVER_M
    )
    span = [round(float(end), 6) for end in joint.range] if joint.limited[0] else None
    needs = {
        "torque_nm": torque,
        "speed_rad_s": (speed or (GUESSED_SPEED_RAD_S if span else GUESSED_WHEEL_SPEED_RAD_S))
        / SPEED_HEADROOM,
        "position_rad": max(map(abs, span or [0.0])),
    }

    def shortfalls(choice: str) -> dict[str, int]:
        return {
            key: math.ceil(need) for key, need in needs.items() if getattr(family.models[choice], key) < need
        }

    def rank(choice: str) -> tuple[float, ...]:
        ranges = family.models[choice]
        return (
            max(0, torque - ranges.torque_nm),
            len(shortfalls(choice)),
            len(ranges.gaps),
            ranges.torque_nm,
            -ranges.speed_rad_s,
            -ranges.turn_rad,
        )

    drive = min(family.models, key=rank)
    # A real drive is better than a guessed speed.
    if span and not speed and set(shortfalls(drive)) == {"speed_rad_s"}:
        needs["speed_rad_s"] = family.models[drive].speed_rad_s
    entry = {"bus": address["bus"], "drive": f"{family.name}/{drive}", "id": address["id"]}
    entry |= {"drive_ranges": shortfalls(drive)} if shortfalls(drive) else {}
    entry |= {"sign": 1, "zero_rad": 0.0, "ratio": 1.0}
    entry |= {"range_rad": span} if span else {"continuous": True}
    entry |= {
        "max_speed_rad_s": speed or round(needs["speed_rad_s"] * SPEED_HEADROOM, 2),
        "max_torque_nm": torque,
        "rated_torque_nm": torque / 2,
        "inertia_kg_m2": float(f"{plant.inertia_at(name):.3g}"),
    }
    if not family.models[drive].kd:  # all gains act on the host, where a light joint bears little
        kd = min(
            STAND_KD_PER_KP * STAND_KP_PER_NM * torque, HOST_KD_SHARE * entry["inertia_kg_m2"] * SERVO_HZ
        )
        entry |= {
            "stand_kp": float(f"{kd / STAND_KD_PER_KP * bool(span):.3g}"),
            "stand_kd": float(f"{kd:.3g}"),
        }
        entry["damping_kd"] = entry["stand_kd"]
    unstated = ["max_speed_rad_s"] * (not speed) + ["max_torque_nm"] * (not stated_torque)
    return entry | {
        "guessed": ["bus", "drive", "id", "sign", "zero_rad", "ratio", "rated_torque_nm", *unstated]
    }
